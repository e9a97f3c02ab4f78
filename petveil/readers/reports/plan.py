"""The report of a plan. It names no reader and no image, so it may be shared."""

from typing import Any

import numpy as np

from petveil.pipeline.readers.planning.plan import Plan
from petveil.pipeline.readers.ratings import rows_of
from petveil.report.page import COLOURS, embed, new_figure, render_page

MEANINGS = {
    "low_peak": "Lower peak of true scores",
    "high_peak": "Upper peak",
    "low_sd": "SD of the lower peak",
    "high_sd": "SD of the upper peak",
    "low_share": "Share of pairs in the lower peak",
    "noise": "Noise SD of a typical reader",
    "noise_spread": "SD of log noise between readers",
    "bias_sd": "SD of readers' biases",
    "image_sd": "SD of an image's effect on its pairs",
    "reader_image_sd": "SD of a reader's own view of an image",
}


def plan_page(plan: Plan, summary: dict[str, Any]) -> str:
    return render_page(
        "readers_plan.html",
        **summary,
        meanings=MEANINGS,
        reader_effects=list(rows_of(plan.readers)),
        curve_figure=_curve(plan, summary["settings"]["target"], summary["settings"]["assurance"]),
        fit_figure=_fit(plan, summary["pilot"]["scale"]),
    )


def _curve(plan: Plan, target: float, assurance: float) -> str:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    shown = slice(plan.needed.high and max(10, plan.needed.high * 3 // 2))
    curve = {name: values[shown] for name, values in plan.curve.items()}
    figure, (reach, mean) = new_figure(2)
    for axis, name, goal in ((reach, "reach", assurance), (mean, "agt", target)):
        axis.fill_between(curve["readers"], curve[f"{name}_low"], curve[f"{name}_high"], alpha=0.2, linewidth=0)
        axis.plot(curve["readers"], curve[name], ".-")
        axis.axhline(goal, color="grey", linestyle="--")
        if plan.needed.readers:
            axis.axvline(plan.needed.readers, color=COLOURS[1])
        axis.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    reach.set(title=f"Studies that reach {target:g}", xlabel="Readers", ylim=(-0.03, 1.03))
    reach.yaxis.set_major_formatter(PercentFormatter(1))
    mean.set(title="Mean agreement with the truth", xlabel="Readers", ylabel="Weighted kappa")
    return embed(figure)


def _fit(plan: Plan, scale: list[int]) -> str:
    observed, expected, low, high = plan.level_shares
    levels = np.arange(scale[0], scale[1] + 1)
    figure, (axis,) = new_figure(height=2.4)
    axis.bar(levels, observed, color="#b9d5e8", label="Pilot")
    axis.errorbar(levels, expected, [expected - low, high - expected], fmt="o", color=COLOURS[1], label="Model")
    axis.set(xlabel="Rating", ylabel="Share of ratings", xticks=levels[:: len(levels) // 21 + 1])
    figure.legend(loc="outside right upper", frameon=False)
    return embed(figure)

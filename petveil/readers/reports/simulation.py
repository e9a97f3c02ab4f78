"""The report of a simulated sweep, with the paper's Figs. 5 and 6."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from petveil.pipeline.readers.simulation import Sweep
from petveil.report.page import embed, new_figure, render_page
from petveil.settings.readers import Simulation

PAPER_NOISE = (1.5, 2.0, 2.5)
MOST_CURVES = 6


def simulation_page(settings: Simulation, sweep: Sweep, summary: dict[str, Any]) -> str:
    return render_page(
        "readers_simulation.html",
        **summary,
        by_noise_figure=_by_noise(settings, sweep, summary["panel"]),
        by_readers_figure=_by_readers(settings, sweep),
    )


def _by_noise(settings: Simulation, sweep: Sweep, panel: int) -> str:
    figure, axes = new_figure(2, sharey=True)
    titles = {"agt": "a. Readers' mean against the truth (AGT)", "ira": "b. Between readers (IRA)"}
    column = settings.readers.index(panel)
    for axis, (name, title) in zip(axes, titles.items(), strict=True):
        axis.errorbar(settings.noise, sweep[name][:, column], sweep[f"{name}_sd"][:, column], marker="o", capsize=3)
        axis.set(title=title, xlabel="Noise SD")
    axes[0].axhline(settings.target, color="grey", linestyle="--")
    axes[0].set(ylabel="Weighted kappa", ylim=(min(0, axes[0].get_ylim()[0]), 1.03))
    return embed(figure)


def _by_readers(settings: Simulation, sweep: Sweep) -> str:
    levels = sorted(set(np.linspace(0, len(settings.noise) - 1, MOST_CURVES).round().astype(int)))
    if len(settings.noise) > MOST_CURVES and set(PAPER_NOISE) <= set(settings.noise):
        levels = [settings.noise.index(noise) for noise in PAPER_NOISE]
    figure, (mean, reach) = new_figure(2)
    for level in levels:
        mean.plot(settings.readers, sweep["agt"][level], ".-", label=f"Noise SD {settings.noise[level]:g}")
        reach.plot(settings.readers, sweep["agt_reach"][level], ".-")
    mean.axhline(settings.target, color="grey", linestyle="--")
    mean.set(title="Mean AGT", xlabel="Readers", ylabel="Weighted kappa")
    mean.legend(frameon=False, loc="lower right")
    reach.set(title=f"Studies whose AGT reaches {settings.target:g}", xlabel="Readers", ylim=(-0.03, 1.03))
    reach.yaxis.set_major_formatter(PercentFormatter(1))
    if settings.readers[-1] > 10:
        ticks = [count for count in (1, 2, 3, 5, 10, 20, 50, 100, 200, 500) if count <= settings.readers[-1]]
        reach.set(xscale="log", xticks=ticks, xticklabels=ticks)
        reach.minorticks_off()
    for axis in (mean,) if settings.readers[-1] > 10 else (mean, reach):
        axis.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return embed(figure)

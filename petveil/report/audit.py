"""The audit's report, from its summary alone."""

from collections.abc import Sequence

from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.report import findings, pairings
from petveil.report.headline import main_entries, strongest
from petveil.report.objectives import objective_figures
from petveil.report.page import COLOURS, embed, new_figure, render_page
from petveil.report.summary import (
    AuditSummary,
    MatchRates,
    Separation,
)
from petveil.report.top_plots import plot_chance, plot_top


def audit_report(summary: AuditSummary) -> str:
    entries = main_entries(summary)
    best = strongest(entries)
    return render_page(
        "audit.html",
        summary["run"]["date"],
        summary=summary,
        findings=findings,
        pairings=pairings,
        matchers=MATCHERS,
        best=best,
        matching_figure=_matching_figure(entries, summary["separation"]) if best else None,
        figures=objective_figures(summary),
    )


def _label_of(entry: MatchRates) -> str:
    return entry["matcher"] if entry["denoiser"] == Denoiser.NONE else f"{entry['matcher']}, {entry['denoiser']}"


def _matching_figure(entries: Sequence[MatchRates], separation: Separation | None) -> str:
    figure, panels = new_figure(2 if separation else 1)
    matchers = dict.fromkeys(entry["matcher"] for entry in entries)
    shown = [best for name in matchers if (best := strongest([e for e in entries if e["matcher"] == name]))]
    for entry in shown:
        plot_top(panels[0], entry["top"], _label_of(entry))
    plot_chance(panels[0], shown[0])
    panels[0].set(ylabel="PETs (%)", title="How often a PET finds its own CT")
    panels[0].legend(fontsize="small")
    if separation:
        for counts, label, colour in (
            (separation["own"], "own CT", COLOURS[0]),
            (separation["stranger"], "nearest other patient", COLOURS[-1]),
        ):
            panels[1].stairs(counts, separation["edges_mm"], fill=True, alpha=0.55, color=colour, label=label)
        panels[1].set(
            xlabel="Gap between the two faces' skin (mm)", ylabel="PETs", title="Own CT against the nearest stranger's"
        )
        panels[1].yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        panels[1].legend(fontsize="small")
    return embed(figure)

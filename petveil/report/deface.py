"""The report on a defacing, from its summary alone."""

from collections.abc import Sequence

from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.report import findings
from petveil.report.headline import best_of_stage, is_measured, main_entries
from petveil.report.page import COLOURS, embed, new_figure, render_page
from petveil.report.summary import (
    DefaceSummary,
    MatchRates,
    Stage,
)
from petveil.report.top_plots import plot_chance, plot_top
from petveil.terms import Modality

#: The same in every panel, though not every matcher compares the originals.
COLOUR_OF = {
    (Stage.BEFORE, Modality.PET): COLOURS[0],
    (Stage.AFTER, Modality.PET): COLOURS[1],
    (Stage.AFTER, Modality.CT): COLOURS[2],
}


def deface_report(summary: DefaceSummary) -> str:
    entries = [entry for entry in main_entries(summary) if entry["denoiser"] == Denoiser.NONE]
    table: dict[str, dict[str, MatchRates]] = {}
    for entry in entries:
        table.setdefault(entry["matcher"], {})[f"{entry['stage']} {entry['query']}"] = entry
    return render_page(
        "deface.html",
        summary["run"]["date"],
        summary=summary,
        findings=findings,
        matchers=MATCHERS,
        entries=entries,
        table=table,
        face_before=best_of_stage(entries, Stage.BEFORE),
        face_after=best_of_stage(entries, Stage.AFTER),
        head_after=best_of_stage(entries, Stage.AFTER, by_head=True),
        figure=_figure(entries),
    )


def _figure(entries: Sequence[MatchRates]) -> str | None:
    measured = {
        matcher.panel: shown
        for name, matcher in MATCHERS.items()
        if matcher.panel and (shown := [entry for entry in entries if entry["matcher"] == name and is_measured(entry)])
    }
    if not measured:
        return None
    figure, panels = new_figure(len(measured), sharey=True)
    for panel, (title, shown) in zip(panels, measured.items(), strict=True):
        for entry in shown:
            label = f"{'original' if entry['stage'] == Stage.BEFORE else 'defaced'} {entry['query']}"
            plot_top(panel, entry["top"], label, color=COLOUR_OF[entry["stage"], entry["query"]])
        plot_chance(panel, shown[0])
        panel.set(title=title)
        panel.legend(fontsize="small")
    panels[0].set(ylabel="Scans (%)")
    return embed(figure)

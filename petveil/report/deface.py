"""The report on a defacing, from its summary alone."""

from collections.abc import Sequence
from typing import Any

from petveil.report import findings
from petveil.report.headline import Entry, best_of_stage, is_measured, main_entries
from petveil.report.page import embed, new_figure, render_page
from petveil.report.top_plots import plot_chance, plot_top


def deface_report(summary: dict[str, Any]) -> str:
    entries = [entry for entry in main_entries(summary) if entry["denoiser"] == "none"]
    table: dict[str, dict[str, Entry]] = {}
    for entry in entries:
        table.setdefault(entry["matcher"], {})[f"{entry['stage']} {entry['query']}"] = entry
    return render_page(
        "deface.html",
        summary.get("run", {}).get("date"),
        summary=summary,
        findings=findings,
        entries=entries,
        table=table,
        face_before=best_of_stage(entries, "before"),
        face_after=best_of_stage(entries, "after"),
        head_after=best_of_stage(entries, "after", by_head=True),
        figure=_figure(entries),
    )


def _figure(entries: Sequence[Entry]) -> str | None:
    measured = {
        title: shown
        for matcher, title in (("surface", "By the face"), ("head", "By the whole head"))
        if (shown := [entry for entry in entries if entry["matcher"] == matcher and is_measured(entry)])
    }
    if not measured:
        return None
    figure, panels = new_figure(len(measured), sharey=True)
    for panel, (title, shown) in zip(panels, measured.items(), strict=True):
        for entry in shown:
            plot_top(panel, entry["top"], f"{'original' if entry['stage'] == 'before' else 'defaced'} {entry['query']}")
        plot_chance(panel, shown[0])
        panel.set(title=title)
        panel.legend(fontsize="small")
    panels[0].set(ylabel="Scans (%)")
    return embed(figure)

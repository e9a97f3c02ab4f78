"""The audit's report, from its summary alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from petveil.report.page import COLOURS, embed, new_figure, render_page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Entry = dict[str, Any]


def audit_report(summary: dict[str, Any]) -> str:
    entries = summary["matching"] or summary["matching_other_studies"]
    return render_page(
        "audit.html",
        summary=summary,
        best=strongest(entries),
        matching_figure=_matching_figure(entries, summary["separation"]) if entries else None,
    )


def strongest(entries: Sequence[Entry]) -> Entry | None:
    """An audit answers for the best that anyone could do, not for the average matcher."""
    return max(entries, key=lambda entry: entry["top"]["1"]["rate"] - entry["top"]["1"]["chance"], default=None)


def label_of(entry: Entry) -> str:
    return entry["matcher"] if entry["denoiser"] == "none" else f"{entry['matcher']}, {entry['denoiser']}"


def plot_top(panel: "Axes", top: dict[str, Entry], label: str, **style: Any) -> None:
    places = list(map(int, top))
    rate, low, high = ([100 * row[name] for row in top.values()] for name in ("rate", "low", "high"))
    (line,) = panel.plot(places, rate, marker=".", label=label, **style)
    panel.fill_between(places, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    panel.set(xlabel="Own CT is among the n nearest", xticks=[1, 5, 10, 15], ylim=(-2, 102))


def plot_chance(panel: "Axes", entry: Entry) -> None:
    chance = [100 * row["chance"] for row in entry["top"].values()]
    panel.plot(list(map(int, entry["top"])), chance, ":", color="black", label=f"chance, 1 in {entry['gallery']:,}")


def _matching_figure(entries: Sequence[Entry], separation: dict[str, list[float]] | None) -> str:
    figure, panels = new_figure(2 if separation else 1)
    shown = [entry for entry in entries if entry["denoiser"] == "none"]
    for entry in shown:
        plot_top(panels[0], entry["top"], label_of(entry))
    plot_chance(panels[0], shown[0])
    panels[0].set(ylabel="PETs (%)", title="How often a PET finds its own CT")
    panels[0].legend(fontsize="small")
    if separation:
        for name, label, colour in (("own", "own CT", COLOURS[0]), ("stranger", "nearest other patient", COLOURS[-1])):
            panels[1].stairs(separation[name], separation["edges_mm"], fill=True, alpha=0.55, color=colour, label=label)
        panels[1].set(
            xlabel="Gap between the two faces' skin (mm)", ylabel="PETs", title="Own CT against the nearest stranger's"
        )
        panels[1].yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        panels[1].legend(fontsize="small")
    return embed(figure)

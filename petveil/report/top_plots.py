"""Top-n accuracy, drawn the same way in every report."""

from typing import TYPE_CHECKING, Any

from petveil.report.headline import Entry

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_top(panel: Axes, top: dict[str, Entry], label: str, **style: Any) -> None:
    places = list(map(int, top))
    rate, low, high = ([100 * row[name] for row in top.values()] for name in ("rate", "low", "high"))
    (line,) = panel.plot(places, rate, marker=".", label=label, **style)
    panel.fill_between(places, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    panel.set(xlabel="Own CT is among the n nearest", xticks=[1, 5, 10, 15], ylim=(-2, 102))


def plot_chance(panel: Axes, entry: Entry, label: str | None = None) -> None:
    chance = [100 * row["chance"] for row in entry["top"].values()]
    panel.plot(
        list(map(int, entry["top"])), chance, ":", color="black", label=label or f"chance, 1 in {entry['gallery']:,}"
    )

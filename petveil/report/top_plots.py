"""Top-n accuracy, drawn the same way in every report."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from petveil.pipeline.matching.ranks import Rate, TopRates
from petveil.report.paper_summary import (
    InGallery,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def percentages(rates: Iterable[Rate]) -> np.ndarray:
    """Three rows: the rates, and the low and high ends of their intervals."""
    return 100 * np.array([(row["rate"], row["low"], row["high"]) for row in rates]).T


def plot_top(panel: Axes, top: TopRates, label: str, **style: Any) -> None:
    places = list(map(int, top))
    rate, low, high = percentages(top.values())
    (line,) = panel.plot(places, rate, marker=".", label=label, **style)
    panel.fill_between(places, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    panel.set(xlabel="Own CT is among the n nearest", xticks=[1, 5, 10, 15], ylim=(-2, 102))


def plot_chance(panel: Axes, entry: InGallery, label: str | None = None) -> None:
    chance = [100 * row["chance"] for row in entry["top"].values()]
    panel.plot(
        list(map(int, entry["top"])), chance, ":", color="black", label=label or f"chance, 1 in {entry['gallery']:,}"
    )

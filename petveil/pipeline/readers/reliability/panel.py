"""One figure for the whole panel: intraclass correlations and Krippendorff's alpha, with intervals."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from petveil.pipeline.readers.ratings import Columns, Ratings
from petveil.pipeline.readers.reliability.alpha import krippendorff_alpha
from petveil.pipeline.readers.reliability.icc import FisherScale, Icc, UndefinedError, intraclass, of_mean


class Measure(StrEnum):
    ICC_SINGLE = "icc_single"
    ICC_MEAN = "icc_mean"
    ALPHA_ORDINAL = "alpha_ordinal"
    ALPHA_INTERVAL = "alpha_interval"


class Figure(NamedTuple):
    """`low` and `high` allow for other images and other readers; the next two, for other images alone."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    same_readers_low: float = np.nan
    same_readers_high: float = np.nan
    reason: str = ""


def panel(ratings: Ratings) -> Columns:
    """A row for each attribute and measure. `readers_per_item` is the k of ICC(2,k)."""
    rows = []
    for attribute in ratings.attributes:
        scores = ratings.of(attribute)
        counts = (~np.isnan(scores)).sum(axis=0)
        per_item = 1 / np.mean(1 / counts[counts > 0]) if counts.any() else np.nan
        for measure, figure in panel_figures(scores, ratings.images).items():
            rows.append((attribute, measure.value, *figure[:-1], per_item, figure.reason))
    names = ("attribute", "measure", *Figure._fields[:-1], "readers_per_item", "reason")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def panel_figures(scores: np.ndarray, images: np.ndarray | None) -> dict[Measure, Figure]:
    scale, by_readers = FisherScale(2), (np.nan, np.nan)
    try:
        icc = intraclass(scores, images)
        figures, scale, by_readers = icc_figures(icc), icc.scale, icc.by_readers
    except UndefinedError as error:
        figures = dict.fromkeys((Measure.ICC_SINGLE, Measure.ICC_MEAN), Figure(reason=f"undefined: {error}"))
    for measure in (Measure.ALPHA_ORDINAL, Measure.ALPHA_INTERVAL):
        try:
            alpha, margin = krippendorff_alpha(scores, images, ordinal=measure is Measure.ALPHA_ORDINAL)
            # Alpha estimates the same ratio as ICC(2,1), so other readers would move it as far.
            figures[measure] = _with_intervals(alpha, margin, scale, by_readers)
        except UndefinedError as error:
            figures[measure] = Figure(reason=f"undefined: {error}")
    return figures


def icc_figures(icc: Icc) -> dict[Measure, Figure]:
    single = _with_intervals(icc.single, icc.margin, icc.scale, icc.by_readers)
    mean = Figure(reason="undefined: the items' means vary far less than noise alone would make them")
    if 1 + (icc.per_item - 1) * icc.single > 1e-9:
        mean = Figure._make([*(of_mean(value, icc.per_item) for value in single[:-1]), single.reason])
    return {Measure.ICC_SINGLE: single, Measure.ICC_MEAN: mean}


def _with_intervals(value: float, margin: float, scale: FisherScale, by_readers: tuple[float, float]) -> Figure:
    if not np.isfinite(margin):
        return Figure(value, reason="no interval: too few items")
    if not scale.holds(value):
        return Figure(value, reason="no interval: the measure is at its limit")
    step = scale.stretch(value, margin)
    below, above = np.hypot(step, by_readers)
    reason = "no interval for other readers: these share too few items" if np.isnan(below) else ""
    return Figure._make([value, *(scale.moved(value, by) for by in (-below, above, -step, step)), reason])

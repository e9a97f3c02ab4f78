"""Intraclass correlations of absolute agreement, with items and readers both random: ICC(2,1) and ICC(2,k).

The variances come from fitting constants (Henderson's method III), which uses every rating of a table with gaps,
and on a full table gives the mean squares of Shrout and Fleiss (1979).
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri, stdtrit

from petveil.pipeline.readers.gold_standard import reader_offsets
from petveil.pipeline.readers.jackknife import LEVEL, estimate_with_margin


class UndefinedError(Exception):
    """The ratings do not define a measure. The message says why."""


@dataclass(frozen=True)
class FisherScale:
    """Fisher's z for an intraclass correlation among `readers`, on which its errors are nearly symmetric."""

    readers: float

    def z(self, single: float) -> float:
        return float(np.log((1 + (self.readers - 1) * single) / (1 - single)) / 2)

    def holds(self, single: float) -> bool:
        return -1 / (self.readers - 1) + 1e-9 < single < 1 - 1e-9

    def stretch(self, single: float, margin: float) -> float:
        """A margin about `single`, in z."""
        return margin * self.readers / (2 * (1 + (self.readers - 1) * single) * (1 - single))

    def moved(self, single: float, step: float) -> float:
        ratio = np.exp(2 * np.clip(self.z(single) + step, -15, 15))
        return float((ratio - 1) / (ratio + self.readers - 1))


@dataclass(frozen=True)
class Icc:
    """`single` is ICC(2,1), and `margin` the half-width that resampling images gives it, or NaN.

    `per_item` is the harmonic mean of the items' numbers of readers, which sets the mean error of their means.
    `by_readers` is how far below and above, on `scale`, another draw of readers could put the truth.
    """

    single: float
    margin: float
    per_item: float
    by_readers: tuple[float, float]

    @property
    def scale(self) -> FisherScale:
        return FisherScale(max(self.per_item, 2))


def of_mean(single: float, readers: float) -> float:
    """The reliability of the mean of that many readers, by Spearman and Brown's formula."""
    return readers * single / (1 + (readers - 1) * single)


def intraclass(scores: np.ndarray, images: np.ndarray | None, level: float = LEVEL) -> Icc:
    """`scores` is (reader, item), NaN where not rated, and `images` is (item, 2). `level` is that of the margin."""
    rated = ~np.isnan(scores)
    kept = rated.any(axis=0)
    scores, images = scores[np.ix_(rated.any(axis=1), kept)], None if images is None else images[kept]
    rated = ~np.isnan(scores)
    reader, item = rated.nonzero()
    values, counts = scores[rated], rated.sum(axis=0)
    (readers, items), ratings = scores.shape, len(values)
    if ratings == items:
        raise UndefinedError("no item has ratings from two readers")
    if np.ptp(values) == 0:
        raise UndefinedError("every rating is the same")
    reader_df = readers - connected_components(rated.astype(np.float32) @ rated.T, return_labels=False)
    error_df = ratings - items - reader_df
    if error_df == 0:
        raise UndefinedError("readers share too few items to tell their offsets from their noise")

    residuals = centred(values - reader_offsets(scores)[reader], item)
    # Offsets and means minimise these sums, so the jackknife may hold them still: its error is of second order.
    squares = (
        residuals**2 * (ratings - items) / error_df,
        centred(values, item) ** 2,
        centred(values, reader) ** 2 * ratings / (ratings - readers),
    )
    terms = np.column_stack([np.ones(items), counts, *(np.bincount(item, part) for part in squares)])
    noise, error, between = _variances(terms.sum(axis=0))
    if between + error < 1e-12:
        raise UndefinedError("the items vary too little")
    single, margin = np.ravel(
        estimate_with_margin(_single, terms[:, None], images, cautious=True, level=level)
    ).tolist()
    per_item = float(1 / np.mean(1 / counts))
    scale, by_readers = FisherScale(max(per_item, 2)), np.zeros(2)
    if scale.holds(single) and between > 0:
        offsets = max(error - noise * error_df / (ratings - items), 0)
        limits = (
            offsets * reader_df / chdtri(reader_df, np.array([1 + LEVEL, 1 - LEVEL]) / 2) - offsets + error,
            error * np.exp(np.array([1, -1]) * min(_noise_margin(residuals, reader, counts[item]) / error, 5)),
        )
        steps = [[scale.z(between / (between + end)) - scale.z(single) for end in ends] for ends in limits]
        by_readers = np.linalg.norm(steps, axis=0)
    return Icc(single, margin, per_item, (by_readers[0], by_readers[1]))


def centred(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each value less the mean of its group."""
    return values - np.bincount(group, values)[group] / np.bincount(group)[group]


def _variances(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of noise; of noise and readers' offsets together; and of the items' true scores."""
    items, ratings, residual, within_items, within_readers = np.moveaxis(totals, -1, 0)
    noise = residual / (ratings - items)
    return noise, within_items / (ratings - items), within_readers / ratings - noise


def _single(totals: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        _, error, between = _variances(totals)
        return between / (between + error)


def _noise_margin(residuals: np.ndarray, reader: np.ndarray, panel: np.ndarray) -> float:
    """How far the mean noise variance of other readers may lie, as far as these differ by more than chance.

    `panel` is the number of readers of each residual's item. Two readers cannot show which of them is the noisier.
    """
    shared = panel > 1
    _, reader, counts = np.unique(reader[shared], return_inverse=True, return_counts=True)
    if (readers := len(counts)) < 3:
        return 0.0
    panel = panel[shared]
    squares = residuals[shared] ** 2 * panel / (panel - 1)
    # A residual holds some of the other readers' noise, which blurs the differences between them.
    contrast = np.mean(1 - readers / (readers - 1) / panel)
    weights = counts / counts.sum()
    spread = weights @ (np.bincount(reader, squares) / counts - squares.mean()) ** 2 * readers / (readers - 1)
    by_chance = np.mean(centred(squares, reader) ** 2) / counts.mean()
    variance = max(spread - by_chance, 0) / contrast**2 * (weights @ weights)
    return float(np.sqrt(variance) * stdtrit(readers - 1, (1 + LEVEL) / 2))

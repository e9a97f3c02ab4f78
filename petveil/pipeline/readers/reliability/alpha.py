"""Krippendorff's alpha, for interval and for ordinal ratings."""

import numpy as np

from petveil.pipeline.readers.jackknife import estimate_with_margin
from petveil.pipeline.readers.reliability.icc import UndefinedError, centred


def krippendorff_alpha(scores: np.ndarray, images: np.ndarray | None, *, ordinal: bool) -> tuple[float, float]:
    """Alpha and its margin, from scores shaped (reader, item). Items with one rating do not count.

    The ordinal distance between two levels is the interval distance between their mid-ranks.
    """
    pairable = (~np.isnan(scores)).sum(axis=0) > 1
    if not pairable.any():
        raise UndefinedError("no item has ratings from two readers")
    scores = scores[:, pairable]
    reader, item = np.nonzero(~np.isnan(scores))
    places, level, uses = np.unique(scores[reader, item], return_inverse=True, return_counts=True)
    if len(places) == 1:
        raise UndefinedError("every rating of the items that readers share is the same")
    if ordinal:
        places = (uses.cumsum() - uses / 2) / len(level)
    values = places[level] - places[level].mean()
    counts, departures = np.bincount(item), centred(values, item)
    weighted = departures * (counts / (counts - 1))[item]
    within, total = weighted * departures, values**2
    if ordinal:
        within += _through_ranks(2 * weighted, level, places)
        total += _through_ranks(2 * values, level, places)
    terms = np.column_stack([counts > 0, counts, *(np.bincount(item, part) for part in (within, values, total))])
    images = None if images is None else images[pairable]
    alpha, margin = estimate_with_margin(_alpha, terms[:, None], images, cautious=True)
    return float(alpha[0]), float(margin[0])


def _through_ranks(slopes: np.ndarray, level: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """What each rating adds to a sum of squares by moving all ranks. These cancel, until some are left out.

    `slopes` are the sum's derivatives by each rating's rank.
    """
    by_level = np.bincount(level, slopes)
    return (by_level[::-1].cumsum()[::-1] - by_level / 2 - by_level @ ranks)[level] / len(level)


def _alpha(totals: np.ndarray) -> np.ndarray:
    _, ratings, within, values, squares = np.moveaxis(totals, -1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return 1 - (ratings - 1) * within / (ratings * squares - values**2)

"""While ratings come in: how reliable the gold standard is, whether to stop, and which pairs to rate next."""

from bisect import bisect_left
from dataclasses import dataclass
from math import ceil

import numpy as np

from petveil.pipeline.readers.gold_standard import mean_rating
from petveil.pipeline.readers.reliability.icc import FisherScale, Icc, UndefinedError, intraclass, of_mean
from petveil.pipeline.readers.reliability.overlap import FEWEST_SHARED
from petveil.pipeline.readers.reliability.panel import Measure, icc_figures
from petveil.settings.readers import MOST_READERS

LEVEL = 0.9


@dataclass(frozen=True)
class Standing:
    """`value` is ICC(2,k) of the pairs rated so far, and its interval is for these readers.

    `more` is the ratings that should bring `low` to the target if they go to the pairs with fewest, and
    `per_pair` the readers that a pair would then have. Both are None where no panel is likely to get there.
    """

    target: float
    unrated: int
    reached: bool = False
    value: float | None = None
    low: float | None = None
    high: float | None = None
    more: int | None = None
    per_pair: int | None = None
    reason: str = ""


def assess(scores: np.ndarray, images: np.ndarray | None, target: float) -> Standing:
    """`scores` is (reader, pair) over every pair of the study, NaN where not yet rated.

    The target is reached once every pair has a rating and the interval's lower end is at the target. A study that
    stopped on the estimate would stop on its first lucky one.
    """
    counts = (~np.isnan(scores)).sum(axis=0)
    unrated, wanted = int((counts == 0).sum()), min(FEWEST_SHARED, len(counts))
    if (shared := int((counts > 1).sum())) < wanted:
        return Standing(target, unrated, reason=f"it takes {wanted} pairs with two ratings, and there are {shared}")
    try:
        icc = intraclass(scores, images, LEVEL)
    except UndefinedError as error:
        return Standing(target, unrated, reason=str(error))
    mean = icc_figures(icc)[Measure.ICC_MEAN]
    low, high = mean.same_readers_low, mean.same_readers_high
    if mean.value > 1 - 1e-9 and shared >= FEWEST_SHARED:
        return Standing(target, unrated, not unrated, 1.0, 1.0, 1.0, unrated, 1)
    if np.isnan(low):
        return Standing(target, unrated, reason=mean.reason.partition(": ")[2])
    reached = not unrated and low >= target
    more, per_pair = (0, ceil(icc.per_item - 1e-9)) if reached else _still_needed(icc, counts, target)
    return Standing(target, unrated, reached, mean.value, low, high, more, per_pair)


def neediest(scores: np.ndarray, held: np.ndarray, reader: int, count: int, random: np.random.Generator) -> np.ndarray:
    """The pairs for this reader to rate next: those with fewest ratings, and of those the most disputed.

    Dispute only breaks ties. If it led, a pair whose first readers agreed by luck would keep its error for good.
    `held` counts the readers whom each pair already awaits. They may never come, so they too only break ties.
    """
    free = random.permutation(np.flatnonzero(np.isnan(scores[reader])))
    scores = scores[:, free]
    dispute = np.nansum((scores - mean_rating(scores)) ** 2, axis=0)
    return free[np.lexsort((-dispute, held[free], (~np.isnan(scores)).sum(axis=0)))[:count]]


def _still_needed(icc: Icc, counts: np.ndarray, target: float) -> tuple[int | None, int | None]:
    """Raise the least-rated pairs a level at a time, until the interval foreseen for that design clears the target."""
    if icc.single <= 0:
        return None, None
    pairs, step = len(counts), icc.scale.stretch(icc.single, icc.margin)
    doubt_now = _doubt(int((counts > 0).sum()), int(counts.sum()))

    def foreseen(ratings: int, reciprocals: float) -> float:
        per_item = pairs / reciprocals
        narrower = step * np.sqrt(_doubt(pairs, ratings) / doubt_now)
        return of_mean(FisherScale(max(per_item, 2)).moved(icc.single, -narrower), per_item)

    for level in range(max(counts.min(), 1), MOST_READERS):
        raised = np.maximum(counts, level)
        ratings, reciprocals, lowest = int(raised.sum()), np.sum(1 / raised), int((raised == level).sum())
        gain = 1 / level - 1 / (level + 1)
        if foreseen(ratings + lowest, reciprocals - lowest * gain) >= target:
            extra = bisect_left(range(lowest), target, key=lambda n: foreseen(ratings + n, reciprocals - n * gain))
            return max(ratings + extra - int(counts.sum()), 1), level + (extra > 0)
    return None, None


def _doubt(pairs: int, ratings: int) -> float:
    """The variance of Fisher's z goes with the reciprocals of the degrees of freedom between and within pairs."""
    return 1 / (pairs - 1) + 1 / (ratings - pairs)

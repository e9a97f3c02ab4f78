"""An estimate of how top-1 falls as the gallery grows, from distances that are likelihood ratios.

Such a distance means the same for every query. So the nearest strangers of all queries are a sample of how near the
nearest of one more gallery of this size would come. A query that is first must also beat each added gallery.
"""

from collections.abc import Sequence

import numpy as np

from petveil.pipeline.matching.ranks import Rate, rate

#: The larger the gallery, the fewer of the nearest strangers decide the estimate. It is checked up to this growth.
MOST_GROWTH = 10
FEWEST_TO_ESTIMATE_FROM = 50
RESAMPLES = 1000


def larger_galleries(gallery: int) -> list[int]:
    """Round sizes, up to the largest for which there is an estimate."""
    sizes = (step * 10**power for power in range(1, 8) for step in (1, 2, 5))
    return [size for size in sizes if gallery < size <= MOST_GROWTH * gallery]


def top_1_among(
    sizes: Sequence[int],
    own: Sequence[float | None],
    stranger: Sequence[float | None],
    patients: Sequence[str],
    gallery: int,
) -> list[Rate]:
    """For each size, from each query's distances to its own scan (None is a miss) and to the nearest stranger's.

    The 95% interval comes from resampling patients. It is no narrower than Wilson's, since resampling sees no doubt in
    a cohort without a miss.
    """
    to_own, to_stranger = (np.nan_to_num(np.array(x, float), nan=np.inf) for x in (own, stranger))
    is_first, was_compared = np.isfinite(to_own) & (to_own <= to_stranger), np.isfinite(to_stranger)
    numbers = np.unique(patients, return_inverse=True)[1]
    order = np.argsort(to_stranger, kind="stable")
    nearer = np.searchsorted(to_stranger[order], to_own)
    added = (np.array(sizes)[:, None] - gallery) / (gallery - 1)

    def stays_first(weights: np.ndarray) -> np.ndarray:
        running = np.concatenate([[0], (weights * was_compared)[order].cumsum()])
        return is_first * (1 - running[nearer] / max(running[-1], 1e-9)) ** added

    scans = np.bincount(numbers)
    random, resampled = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        weights = (np.bincount(random.integers(len(scans), size=len(scans)), minlength=len(scans)) / scans)[numbers]
        resampled.append(stays_first(weights) @ weights / len(scans))
    lows, highs = np.quantile(resampled, [0.025, 0.975], axis=0).clip(0, 1).tolist()
    rates = (rate(chances, patients) for chances in stays_first(1 / scans[numbers]))
    return [
        {"rate": found["rate"], "low": min(found["low"], low), "high": max(found["high"], high)}
        for found, low, high in zip(rates, lows, highs, strict=True)
    ]

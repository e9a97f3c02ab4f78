"""Intervals for statistics of pairs, by leaving out one image at a time.

Pairs that share an image are not independent, so images are what is resampled. Each pair then leaves twice, once
with each image, and its own variance counts twice; the jackknife over single pairs measures that excess, and is
also the least that the variance is taken to be.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

LEVEL = 0.95
FEWEST_UNITS = 4
FEW_IMAGES = 30

Statistic = Callable[[np.ndarray], np.ndarray]


def estimate_with_margin(
    statistic: Statistic, terms: np.ndarray, images: np.ndarray | None, *, cautious: bool = False, level: float = LEVEL
) -> tuple[np.ndarray, np.ndarray]:
    """A statistic of summed terms, and the half-width of its interval.

    `terms` is (item, case, term), where the first term is 1 if the item counts for that case and all are 0 if not.
    `statistic` turns sums shaped (..., case, term) into values shaped (..., case) or (..., case, value).
    A ratio of variances hangs on the rare unusual image, which a few images often lack. So a `cautious` margin
    keeps all of the excess up to `FEW_IMAGES`, and ever less of it beyond.
    """
    totals = terms.sum(axis=0)
    estimate = statistic(totals)

    def leave_out(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        units = (parts[..., 0] > 0).sum(axis=0).reshape((-1,) + (1,) * (estimate.ndim - 1))
        squares = np.nansum((statistic(totals - parts) - estimate) ** 2, axis=0)
        return squares * (1 - 1 / np.maximum(units, 1)), units

    variance, units = leave_out(terms)
    if images is not None:
        by_image, image_count = leave_out(_sum_by_image(terms, images))
        excess = variance * (1 - FEW_IMAGES / np.maximum(image_count, FEW_IMAGES) if cautious else 1)
        variance, units = np.maximum(by_image - excess, variance), np.minimum(units, image_count)
    margin = np.sqrt(variance) * stdtrit(np.maximum(units - 1, 1), (1 + level) / 2)
    return estimate, np.where((units >= FEWEST_UNITS) & ~np.isnan(estimate), margin, np.nan)


def correlation_interval(estimate: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric on Fisher's z scale, so within −1 to 1; NaN at either end, where resampling sees no variation."""
    inside = np.where(np.abs(estimate) < 1 - 1e-9, estimate, np.nan)
    centre, reach = np.arctanh(inside), margin / (1 - inside**2)
    return np.tanh(centre - reach), np.tanh(centre + reach)


def _sum_by_image(terms: np.ndarray, images: np.ndarray) -> np.ndarray:
    distinct = np.flatnonzero(images[:, 0] != images[:, 1])
    image = np.concatenate([images[:, 0], images[distinct, 1]])
    item = np.concatenate([np.arange(len(images)), distinct])
    order = np.argsort(image, kind="stable")
    return np.add.reduceat(terms[item[order]], np.flatnonzero(np.diff(image[order], prepend=-1)), axis=0)

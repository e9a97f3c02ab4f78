"""Two Gaussian peaks fitted to histograms of ratings by expectation maximisation."""

from itertools import combinations

import numpy as np

from petveil.pipeline.readers.ratings import Columns

# A peak that shrinks onto one level has unbounded likelihood. At this SD its height is 1, so it can claim no more
# for that level than a probability could.
NARROWEST = 1 / np.sqrt(2 * np.pi)
STARTS = np.array(list(combinations((0, 0.3, 0.5, 0.7, 1), 2)))
MOST_STEPS = 2000


def fit_peaks(counts: np.ndarray, scale: tuple[int, int]) -> Columns:
    """For each histogram in `counts` (histogram, level), the likeliest fit from ten starts."""
    levels = np.arange(scale[0], scale[1] + 1.0)
    fitted = (counts > 0).sum(axis=1) >= 2
    shares = np.repeat(counts[fitted] / counts[fitted].sum(axis=1, keepdims=True), len(STARTS), axis=0)
    lowest, highest = levels[(shares > 0).argmax(axis=1)], levels[::-1][(shares[:, ::-1] > 0).argmax(axis=1)]
    span = (highest - lowest)[:, None]
    peaks = lowest[:, None] + span * np.tile(STARTS, (int(fitted.sum()), 1))
    sds, weights = np.maximum(span / 5, NARROWEST) * np.ones(2), np.full(peaks.shape, 0.5)
    likelihood, moving = np.full(len(peaks), -np.inf), np.arange(len(peaks))
    for _ in range(MOST_STEPS):
        if not len(moving):
            break
        density = peak_densities(levels, peaks[moving], sds[moving], weights[moving]) + 1e-300
        total = density.sum(axis=1)
        claimed = density * (shares[moving] / total)[:, None]
        weights[moving] = claimed.sum(axis=2)
        peaks[moving] = claimed @ levels / weights[moving]
        variance = np.vecdot(claimed, (levels - peaks[moving, :, None]) ** 2) / weights[moving]
        sds[moving] = np.maximum(np.sqrt(variance), NARROWEST)
        before = likelihood[moving]
        likelihood[moving] = np.vecdot(shares[moving], np.log(total))
        moving = moving[likelihood[moving] - before > 1e-10]

    best = likelihood.reshape(-1, len(STARTS)).argmax(axis=1) + len(STARTS) * np.arange(fitted.sum())
    result = np.full((3, len(counts), 2), np.nan)
    result[:, fitted] = np.array([peaks, sds, weights])[:, best[:, None], peaks[best].argsort(axis=1)]
    peak, sd, weight = result
    reasons = {
        "undefined: fewer than two different ratings": ~fitted,
        "a peak sits on one level, and is held at the narrowest SD": (sd == NARROWEST).any(axis=1),
        "a peak sits on the ratings piled at an end of the scale": (peak[:, 0] < scale[0] + 0.5)
        | (peak[:, 1] > scale[1] - 0.5),
    }
    return {
        "n": counts.sum(axis=1),
        "low_peak": peak[:, 0],
        "low_sd": sd[:, 0],
        "high_peak": peak[:, 1],
        "high_sd": sd[:, 1],
        "low_share": weight[:, 0],
        "reason": np.select(list(reasons.values()), list(reasons), ""),
    }


def peak_densities(points: np.ndarray, peaks: np.ndarray, sds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each peak's weighted density, with `points` along a new last axis."""
    heights = weights / (sds * np.sqrt(2 * np.pi))
    return heights[..., None] * np.exp(-(((points - peaks[..., None]) / sds[..., None]) ** 2) / 2)

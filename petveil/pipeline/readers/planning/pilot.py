"""Fit the planner's model of readers to a pilot.

    truth  = a draw from one of two Gaussian peaks + an effect of each of the pair's two images
    rating = round(clip(truth + reader's bias + reader's own view of each image + reader's noise))

The peaks describe the truth alone, so noise is counted once. A few readers say little about how readers differ,
so the fit is Bayesian, and hands on what it does not know as a spread of draws.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from petveil.pipeline.readers.planning.sampler import Grouping, run_chain

CHAINS = 2
DRAWS = 400
# Small pilots mix slowly and cheaply; large ones cost more per sweep, and need fewer.
RATING_SWEEPS = 2_000_000
SWEEPS_PER_DRAW = (2, 10)


class Model(NamedTuple):
    """One set of parameters, in points of the scale. Readers' noise SDs are log-normal around `noise`."""

    low_peak: float
    high_peak: float
    low_sd: float
    high_sd: float
    low_share: float
    noise: float
    noise_spread: float = 0
    bias_sd: float = 0
    image_sd: float = 0
    reader_image_sd: float = 0


@dataclass(frozen=True)
class Pilot:
    """`scores` is (reader, item), NaN where not rated; `images` is (item, 2), or None where items stand alone."""

    scores: np.ndarray
    images: np.ndarray | None
    scale: tuple[int, int]


@dataclass(frozen=True)
class Fit:
    """Posterior draws, chain after chain: of the model, and of the pilot's own readers (draw, reader)."""

    models: list[Model]
    bias: np.ndarray
    noise: np.ndarray

    def chains_agree(self) -> bool:
        """Gelman and Rubin's split R-hat is under 1.2 for the noise and the truth's variance, which set the plan."""
        # Rounding adds a twelfth, and hides any noise far below that.
        halves = np.log(self._variances() + 1 / 12).reshape(2, 2 * CHAINS, -1)
        return bool((halves.mean(axis=2).var(axis=1, ddof=1) < 0.44 * halves.var(axis=2).mean(axis=1)).all())

    def agreement(self) -> float:
        """The typical correlation between two readers' scores, before clipping and rounding."""
        noise, truth = self._variances()
        return float(np.median(truth / (truth + noise)))

    def _variances(self) -> np.ndarray:
        """Of the noise and of the truth, in each draw."""
        draws = Model(*np.transpose(self.models))
        share = draws.low_share
        variance = share * draws.low_sd**2 + (1 - share) * draws.high_sd**2 + 2 * draws.image_sd**2
        variance += share * (1 - share) * (draws.high_peak - draws.low_peak) ** 2
        return np.array([draws.noise**2, variance])


def fit_pilot(pilot: Pilot, random: np.random.Generator) -> Fit:
    reader, item = np.nonzero(~np.isnan(pilot.scores))
    images = np.empty((pilot.scores.shape[1], 0), int) if pilot.images is None else pilot.images
    groupings = (
        _group(reader[:, None]),
        _group(reader[:, None] * (images.max(initial=0) + 1) + images[item]),
        _group(images),
    )
    low, high = map(float, pilot.scale)
    thinning = int(np.clip(RATING_SWEEPS // (DRAWS * len(item)), *SWEEPS_PER_DRAW))
    rows = pilot.scores[reader, item], item.astype(np.uint32), *groupings

    def chain(own: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return run_chain(own, *rows, low, high, DRAWS // CHAINS, thinning)

    with ThreadPoolExecutor(CHAINS) as pool:
        chains = list(pool.map(chain, random.spawn(CHAINS)))
    models, bias, noise = map(np.concatenate, zip(*chains, strict=True))
    swapped = models[:, 0] > models[:, 1]
    models[swapped, :5] = models[swapped][:, [1, 0, 3, 2, 4]] * [1, 1, 1, 1, -1] + [0, 0, 0, 0, 1]
    return Fit([Model(*row) for row in models.tolist()], bias, noise)


def _group(labels: np.ndarray) -> Grouping:
    """From the labels that each row carries, the rows that carry each label."""
    order = np.argsort(labels, axis=None, kind="stable")
    starts = np.unique(labels.ravel()[order], return_index=True)[1]
    return Grouping(
        np.append(starts, labels.size).astype(np.uint32), (order // max(labels.shape[1], 1)).astype(np.uint32)
    )

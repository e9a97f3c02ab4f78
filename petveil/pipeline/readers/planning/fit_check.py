"""Does the fitted model make pilots like the real one? Posterior predictive checks."""

from typing import NamedTuple

import numpy as np

from petveil.pipeline.readers.agreement import pairwise_sums
from petveil.pipeline.readers.gold_standard import mean_rating
from petveil.pipeline.readers.planning.forecast import draw_truth
from petveil.pipeline.readers.planning.pilot import Fit, Pilot
from petveil.pipeline.readers.ratings import histograms

ALARM = 0.01
MOST_ITEMS = 1000
MOST_READERS = 40
CHECKS = (
    "each reader's use of the scale",
    "which readers agree with which",
    "the sizes of disagreements",
    "the spread of the items' mean ratings",
)


class Check(NamedTuple):
    """`p` is the share of simulated pilots that stray from the model's typical one at least as far as the real."""

    name: str
    p: float

    @property
    def failed(self) -> bool:
        return self.p < ALARM


def check_fit(pilot: Pilot, fit: Fit, random: np.random.Generator) -> tuple[list[Check], np.ndarray]:
    """The checks, and the model's share of ratings at each level, for each draw.

    A large pilot is checked on a sample, so that a departure too small to matter raises no alarm.
    """
    readers = np.argsort(np.isnan(pilot.scores).sum(axis=1), kind="stable")[:MOST_READERS]
    items = random.permutation(np.flatnonzero(~np.isnan(pilot.scores[readers]).all(axis=0)))[:MOST_ITEMS]
    real = pilot.scores[np.ix_(readers, items)]
    features, shares = [_describe(real, pilot.scale)], []
    images = None if pilot.images is None else np.unique(pilot.images[items], return_inverse=True)[1].reshape(-1, 2)
    for model, bias, noise in zip(fit.models, fit.bias[:, readers], fit.noise[:, readers], strict=True):
        scores = bias[:, None] + noise[:, None] * random.standard_normal(real.shape)
        scores += draw_truth(model, random.standard_normal(len(items)), random)
        if images is not None:
            effects = random.standard_normal((len(readers) + 1, images.max() + 1))[:, images].sum(axis=2)
            scores += model.image_sd * effects[0] + model.reader_image_sd * effects[1:]
        scores = np.where(np.isnan(real), np.nan, np.rint(scores.clip(*pilot.scale)))
        features.append(_describe(scores, pilot.scale))
        shares.append(histograms(scores, pilot.scale).sum(axis=0) / (~np.isnan(real)).sum())
    checks = []
    for name, rows in zip(CHECKS, zip(*features, strict=True), strict=True):
        values = np.array(rows)
        distance = ((values - values.mean(axis=0)) ** 2 / (values.var(axis=0) + 1e-12)).sum(axis=1)
        checks.append(Check(name, float((distance >= distance[0]).mean())))
    return checks, np.array(shares)


def _describe(scores: np.ndarray, scale: tuple[int, int]) -> list[np.ndarray]:
    """One list of numbers for each check. Counts are rooted, which evens out their variances."""
    means = mean_rating(scores)
    departures = np.rint(np.abs(scores - means)).reshape(1, -1)
    return [
        np.sqrt(histograms(scores, scale).ravel() + 1),
        np.nan_to_num(pairwise_sums(scores).kappa()[np.tril_indices(len(scores), -1)]),
        np.sqrt(histograms(departures, (0, scale[1] - scale[0]))[0] + 1),
        np.sqrt(histograms(np.rint(means)[None], scale)[0] + 1),
    ]

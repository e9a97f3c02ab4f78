"""The face's skin, and the floor of a defacing, under a metric that is learned from the cohort's original pairs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from petveil.pipeline.matching.matchers.base import Learner, Matcher, Proof, Runs
from petveil.pipeline.matching.matchers.floor import FLOOR
from petveil.pipeline.matching.matchers.surface import FACE


def _cells(depths: np.ndarray) -> np.ndarray:
    from petveil.pipeline.matching.cells import cell_depths

    return cell_depths(depths)


def _fit(queries: np.ndarray, partners: np.ndarray, gallery: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    from petveil.pipeline.matching.face_model import LearnedDistance

    return LearnedDistance(queries, partners, gallery)


LEARNED = Matcher(
    name="learned",
    version=1,
    queries=FACE,
    gallery=FACE,
    learner=Learner(prepare=_cells, fit=_fit),
    unit="nats of evidence against a match",
    description="the same skin as surface, weighted by what tells this cohort's patients apart. No scan is ranked by a "
    "model that learned from its patient, and none learns from defaced scans",
    runs=Runs.IN_EVERY_DEFACING,
    proof=Proof.MEASURED_AT_CHANCE,
)
LEARNED_FLOOR = replace(
    LEARNED,
    name="learned_floor",
    queries=FLOOR.queries,
    description="the floor laid bare, weighted as learned weights the skin",
    runs=Runs.ONLY_AFTER_DEFACING,
)

"""How well landmarks were placed. It is not registered, since only the distance to a PET's own CT is read."""

import numpy as np

from petveil.pipeline.matching.matchers.base import Matcher
from petveil.pipeline.matching.matchers.by_landmarks import LANDMARKS, as_sets


def _errors(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    from petveil.pipeline.matching.placement import placement_errors

    return placement_errors(as_sets(queries), as_sets(gallery))


PLACEMENT = Matcher(
    name="placement",
    version=1,
    queries=LANDMARKS,
    gallery=LANDMARKS,
    distance=_errors,
    unit="distances between the eyes",
    description="where landmarks lie on a PET's picture with where they lie on its CT's",
)

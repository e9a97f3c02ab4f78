"""The shape of the face's skin, as depths along the average head's rays."""

import numpy as np

from petveil.pipeline.matching.matchers.base import MILLIMETRES, Feature, Matcher, Proof, Runs

FACE = Feature("surface", array="face_depths", result="head", needs_face=True)


def face_distances(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    from petveil.pipeline.matching.depths import depth_distances
    from petveil.pipeline.surfaces.template import face_rays

    return depth_distances(queries, gallery, face_rays())


SURFACE = Matcher(
    name="surface",
    version=1,
    queries=FACE,
    gallery=FACE,
    distance=face_distances,
    unit=MILLIMETRES,
    description="the shape of the skin from brow to chin and from ear to ear, with no landmarks",
    panel="By the face",
    runs=Runs.IN_EVERY_DEFACING,
    proof=Proof.MEASURED_AT_CHANCE,
)

"""The shape of the whole head. The scalp links scans too, and a defacing keeps it."""

import numpy as np

from petveil.pipeline.matching.matchers.base import MILLIMETRES, Feature, Matcher, Proof, Runs

WHOLE_HEAD = Feature("head", array="head_depths", result="head")


def head_distances(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    from petveil.pipeline.matching.depths import depth_distances
    from petveil.pipeline.surfaces.template import head_rays

    return depth_distances(queries, gallery, head_rays())


HEAD = Matcher(
    name="head",
    version=1,
    queries=WHOLE_HEAD,
    gallery=WHOLE_HEAD,
    distance=head_distances,
    unit=MILLIMETRES,
    description="the shape of the whole head, scalp included; after defacing, only where it was not replaced",
    subject="the head's shape",
    panel="By the whole head",
    runs=Runs.IN_EVERY_DEFACING,
    proof=Proof.NONE,
)

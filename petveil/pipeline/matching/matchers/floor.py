"""The surface on which a defacing's fill lies. Anyone can peel the fill off, so it must not have the face's shape."""

from petveil.pipeline.matching.matchers.base import Feature, Matcher, Proof, Runs
from petveil.pipeline.matching.matchers.surface import SURFACE

FLOOR = Matcher(
    name="floor",
    version=SURFACE.version,
    queries=Feature("floor", array="floor_depths", result="head", only_with_key="floor"),
    gallery=SURFACE.gallery,
    distance=SURFACE.distance,
    unit=SURFACE.unit,
    description="the floor laid bare: what is left if the fill is peeled off",
    panel="By the floor laid bare",
    runs=Runs.ONLY_AFTER_DEFACING,
    proof=Proof.MEASURED_AT_CHANCE,
)

"""What the surface matchers compare: how far, in true millimetres, the skin lies beyond the unscaled template's."""

import numpy as np

from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.surface import REACH_MM, Skin, size_of, smoothed_over
from petveil.pipeline.surfaces.template import CENTRE, FACE_GRID, face_rays, head_rays

STEP_MM = 1.5
OFFSETS_MM = np.arange(-12, 12.1, STEP_MM)


def head_depths(skin: Skin, pose: np.ndarray, reach: float = REACH_MM) -> np.ndarray:
    return skin.probe(pose, head_rays(), reach=reach)[0] * size_of(pose) - head_rays().radii


def face_depths(skin: Skin, pose: np.ndarray, reach: float, *, patchy_over: float | None) -> np.ndarray:
    """`patchy_over` is the value of air, in a scan whose tissue varies from place to place, as a PET's does."""
    radii = skin.probe(pose, face_rays(), reach=reach)[0]
    if patchy_over is not None:
        radii = _at_local_level(skin, pose, radii, patchy_over)
    return radii * size_of(pose) - face_rays().radii


def _at_local_level(skin: Skin, pose: np.ndarray, radii: np.ndarray, air: float) -> np.ndarray:
    """A blurred edge lies halfway to the tissue just beneath it, so one level puts a warm cheek too far out."""
    rays = face_rays()
    middle = smoothed_over(FACE_GRID, radii - rays.radii, 2) + rays.radii
    profiles = skin.grid.at(
        transform(pose, CENTRE + rays.directions[:, None] * (middle[:, None] + OFFSETS_MM)[..., None])
    )
    beneath = smoothed_over(FACE_GRID, profiles[:, :4].mean(1), 2)
    level = 0.75 * (air + beneath) / 2 + 0.25 * skin.level  # the local estimate is noisy itself
    leaves = (profiles[:, :-1] > level[:, None]) & (profiles[:, 1:] <= level[:, None])
    last, rows = leaves.shape[1] - 1 - leaves[:, ::-1].argmax(1), np.arange(len(radii))
    inside, outside = profiles[rows, last], profiles[rows, last + 1]
    with np.errstate(divide="ignore", invalid="ignore"):
        refined = middle + OFFSETS_MM[last] + STEP_MM * (inside - level) / (inside - outside)
    return np.where(leaves.any(1), refined, radii)

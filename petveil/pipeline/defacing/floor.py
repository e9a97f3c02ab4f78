"""Place the floor of a shallow defacing just beneath a face's skin.

The floor is one surface for everyone. All that is chosen for a person is its rigid place, and one step of depth.
"""

from functools import cache

import cv2
import numpy as np

from petveil.pipeline.defacing.replacements import featureless_head
from petveil.pipeline.defacing.shapes import Radial, angles, normals_at
from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.cuts import uncut_radii
from petveil.pipeline.surfaces.surface import Skin, motions, smoothed_over, turned
from petveil.pipeline.surfaces.template import CENTRE, FACE_GRID, Rays, face_rays

#: How far each step lies beneath the featureless head. The coarser they are, the less they tell of a person.
STEPS_MM = (0, 4, 8, 12, 16, 20)
#: Faces differ most around the nose, the mouth and the chin, so the floor is sunk there. It is raised at the temples,
#: or the braincase, which has its person's shape, would stand out through it.
SUNK_IN_THE_MIDDLE_MM, SUNK_AT_THE_JAW_MM, RAISED_AT_THE_TEMPLES_MM = 6, 2, 3
#: A blurred scan shows the skin's shape for about this far beneath it. Over the brain there is room only for less.
CLEARANCE_MM, CLEARANCE_OVER_BRAIN_MM = 3.0, 1.0
#: The share of rays that may end beneath the floor, as those into a nostril or between the lips do.
STRAY_RAYS = 0.01
#: Over the brain, depth that is not needed costs this many times as much, and clearance that is lacking half as much.
BRAIN_WEIGHT = 4
#: Moving the floor by this far costs as much as a millimetre of depth, which keeps the zone over the face.
MOVE_MM = 11


@cache
def floor_at(step_mm: float) -> Radial:
    head, (up, around) = featureless_head(), angles()
    middle = _ease(np.abs(around), 55, 12) * _ease(up, 25, 12)
    temples = _ease(np.abs(around), 15, 50) * _ease(up, -15, 10)
    sunk = (
        SUNK_IN_THE_MIDDLE_MM * middle + SUNK_AT_THE_JAW_MM * _ease(up, -15, -45) - RAISED_AT_THE_TEMPLES_MM * temples
    )
    return Radial.of(head.radii - (step_mm + sunk) / head.slants.clip(0.6))


def fit_floor(skin: Skin, pose: np.ndarray, anchor: np.ndarray) -> tuple[np.ndarray, Radial]:
    """The anchor, moved so that the floor can lie as high as possible; and the floor."""
    rays = face_rays()
    radii = rays.radii + smoothed_over(FACE_GRID, uncut_radii(skin, pose, rays, FACE_GRID) - rays.radii, 0.8)
    seen = np.isfinite(radii)
    points = transform(pose, CENTRE + rays.directions[seen] * radii[seen, None])
    _, ahead, up = rays.points[seen].T
    over_brain = up > np.interp(ahead, [50, 70], [-5, 27])
    step: float = STEPS_MM[1]
    for _ in range(2 * seen.any()):
        floor, local = floor_at(step), transform(np.linalg.inv(anchor), points)
        lengths = np.linalg.norm(local - CENTRE, axis=1)
        basis = motions(Rays((local - CENTRE) / lengths[:, None], lengths, normals_at(floor.depth, local)))
        basis[:, 6] = 1
        move = _lower_envelope(basis, -floor.depth(local) - CLEARANCE_MM, over_brain)
        anchor = turned(anchor, cv2.Rodrigues(move[3:6] / 100)[0], move[:3])
        step = STEPS_MM[np.abs(np.array(STEPS_MM) - (step - move[6])).argmin()]
    local, needed = (
        transform(np.linalg.inv(anchor), points),
        np.where(over_brain, CLEARANCE_OVER_BRAIN_MM, CLEARANCE_MM),
    )
    clear = (
        one for one in STEPS_MM if np.count_nonzero(floor_at(one).depth(local) > -needed) <= STRAY_RAYS * len(local)
    )
    return anchor, floor_at(next(clear, STEPS_MM[-1]))


def _lower_envelope(basis: np.ndarray, heights: np.ndarray, over_brain: np.ndarray) -> np.ndarray:
    """The six motions and the rise that leave nearly all heights above: quantile regression, by reweighted squares."""
    too_deep, too_high = np.where(over_brain, BRAIN_WEIGHT, 1) * STRAY_RAYS, np.where(over_brain, 0.5, 1)
    stiffness = np.diag([*[2 * len(heights) * STRAY_RAYS / MOVE_MM**2] * 6, 1e-6])
    move = np.array([*np.zeros(6), np.quantile(heights, STRAY_RAYS)])
    for _ in range(20):
        misfit = heights - basis @ move
        weighted = basis.T * (np.where(misfit > 0, too_deep, too_high) / np.maximum(np.abs(misfit), 0.3))
        move = np.linalg.solve(weighted @ basis + stiffness, weighted @ heights)
    return move


def _ease(values: np.ndarray, zero_at: float, one_at: float) -> np.ndarray:
    share = ((values - zero_at) / (one_at - zero_at)).clip(0, 1)
    return share**2 * (3 - 2 * share)

"""Tell a head's skin from the faces of a cut, which padding or another defacing tool has left inside the view."""

import cv2
import numpy as np

from petveil.pipeline.grid import Grid
from petveil.pipeline.surfaces.surface import EMPTY, Skin
from petveil.pipeline.surfaces.template import Rays, feature_rays

#: No face's skin lies further than this from the average head's, once that has been fitted.
FURTHEST_MM = 26.0
#: A cut falls away by more than this from one ray to the next, 3 mm on, and starts at least as far in.
STEEP_MM = 3.0
#: A head that ends by itself tapers. One that is cut has this much tissue in its last plane, and not twice as much
#: a little further in.
SMALLEST_CUT_MM2, FURTHER_IN_MM = 3000, 7


def without_padding(grid: Grid, level: float) -> Grid:
    """Crop the empty planes beyond a flat cut, which lie outside the true field of view."""
    tissue, spacing = grid.values > level, grid.lattice.spacing
    box = []
    for axis, others in enumerate(((1, 2), (0, 2), (0, 1))):
        areas = np.count_nonzero(tissue, axis=others) * spacing.prod() / spacing[axis]
        step = max(2, round(FURTHER_IN_MM / spacing[axis]))
        box.append(slice(_padding(areas, step), len(areas) - _padding(areas[::-1], step)))
    cropped = grid.cropped((box[0], box[1], box[2]))
    return cropped if min(cropped.values.shape) > 1 else grid


def _padding(areas: np.ndarray, step: int) -> int:
    """The cut may pass through a plane, so the one after it is judged."""
    first = int((areas > 0).argmax())
    if not 0 < first < len(areas) - step - 1:
        return 0
    return first + 1 if areas[first + 1] > max(SMALLEST_CUT_MM2, 0.75 * areas[first + 1 + step]) else 0


def uncut_radii(skin: Skin, pose: np.ndarray, rays: Rays, grid: tuple[int, int]) -> np.ndarray:
    """`Skin.probe`'s radii on a grid of rays, but NaN where the surface falls steeply away into nothing."""
    radii = skin.probe(pose, rays, reach=FURTHEST_MM)[0]
    gaps = (radii - rays.radii).reshape(grid)
    is_missing, known = np.isnan(gaps), np.nan_to_num(gaps, nan=-FURTHEST_MM).astype(np.float32)
    steps = cv2.morphologyEx(known, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / 2
    _, pieces = cv2.connectedComponents((is_missing | ((steps > STEEP_MM) & (known < -STEEP_MM))).view(np.uint8))
    return np.where(np.isin(pieces, pieces[is_missing]).ravel(), np.nan, radii)


def is_cut_out(skin: Skin, pose: np.ndarray) -> bool:
    """Whether the view holds the place of the nose, and of the middle of the face much is missing there."""
    rays = feature_rays()[np.abs(feature_rays().points[:, 0]) < 35]
    radii, met = skin.probe(pose, rays, reach=FURTHEST_MM)
    is_missing = (met == EMPTY) | (radii < rays.radii - FURTHEST_MM / 2)
    return bool(is_missing.mean() > 0.25)

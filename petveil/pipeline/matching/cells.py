"""A face's depths, smoothed and averaged into a few hundred cells, which is what a cohort can teach."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from petveil.pipeline.surfaces.surface import motions, slant, smoothed_over
from petveil.pipeline.surfaces.template import FACE_GRID, face_rays

#: A cell is 2 rays high. It is 2 rays wide over the eyes, nose and mouth, and 4 wide over the smooth cheeks.
MIDDLE_RAYS = 12
#: Two fits of one head differ a little, which slides sharp detail from ray to ray. No linear model undoes that.
SMOOTHING_RAYS = 1.2


@dataclass(frozen=True)
class Cells:
    """`shares` (rays, cells) averages rays into cells. `mirrored` is each cell's twin across the midline.

    `motions` (cells, 7) are the small rigid motions and an even swelling, none of which says whose face it is.
    """

    shares: np.ndarray
    rays: np.ndarray
    points: np.ndarray
    mirrored: np.ndarray
    motions: np.ndarray


@cache
def face_cells() -> Cells:
    height, width = FACE_GRID
    across = np.arange(width) - width // 2
    inner = np.minimum(np.abs(across), MIDDLE_RAYS)
    columns = np.sign(across) * ((inner + 1) // 2 + (np.abs(across) - inner + 3) // 4)
    columns -= columns.min()
    numbers = np.arange((height + 1) // 2 * (columns.max() + 1)).reshape(-1, columns.max() + 1)
    holds = numbers[np.ix_(np.arange(height) // 2, columns)].reshape(-1, 1) == numbers.ravel()
    shares = holds / holds.sum(0)
    moves = np.hstack([motions(face_rays())[:, :6], np.ones((len(holds), 1))])
    return Cells(shares, holds.sum(0), shares.T @ face_rays().points, numbers[:, ::-1].ravel(), shares.T @ moves)


def cell_depths(depths: np.ndarray) -> np.ndarray:
    """(faces, cells) in mm along the normals, from (faces, rays). A cell is NaN unless most of its rays were seen."""
    smooth, shares = smoothed_over(FACE_GRID, depths, SMOOTHING_RAYS) * slant(face_rays()), face_cells().shares
    seen = np.isfinite(smooth) @ shares
    return np.where(seen > 0.51, np.nan_to_num(smooth) @ shares / seen.clip(0.5), np.nan).astype(np.float32)

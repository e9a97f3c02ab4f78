"""Where a face could lie in a piece too small or thin to have a head's outline: a cut-out, a cast, a patch of skin."""

import numpy as np

from petveil.pipeline.faces.search import nose_first, pose_gap
from petveil.pipeline.grid import Grid, transform
from petveil.pipeline.surfaces.sculpt import ANATOMY
from petveil.pipeline.surfaces.surface import Skin, relief_scores
from petveil.pipeline.surfaces.template import feature_rays, sphere

LARGEST_ML, LONGEST_MM, NARROWEST_MM = 2500, 360, 60
MOST_COMPARED, MOST_POSES = 120, 8


def fragment_in(solid: Grid) -> np.ndarray | None:
    """The world points of the solid, if it is of a size to be a face and little else."""
    if not 60 < np.count_nonzero(solid.values) < LARGEST_ML / solid.lattice.voxel_ml:
        return None
    points = transform(solid.affine, np.argwhere(solid.values))
    _, width, length = np.ptp(points @ np.linalg.eigh(np.cov(points.T))[1], axis=0)
    return points if width > NARROWEST_MM and length < LONGEST_MM else None


def face_poses(skin: Skin, points: np.ndarray) -> list[np.ndarray]:
    """Of many poses, the few at which the skin lies close and its relief is most like a face's."""
    poses, rays = _starts(points), feature_rays()[::29]
    gaps = np.array([skin.probe(pose, rays)[0] for pose in poses]) - rays.radii
    # Faces differ most in fullness, and a start is a few degrees off, so a gentle slope or bulge is no misfit.
    across, _, up = rays.directions.T
    gentle = np.stack([np.ones_like(up), across, up, across**2], 1)
    gaps -= np.nan_to_num(gaps) @ np.linalg.pinv(gentle).T @ gentle.T
    close = poses[np.argsort(-np.nansum(1 / (1 + (gaps / 4) ** 2), axis=1), kind="stable")[:MOST_COMPARED]]
    best: list[np.ndarray] = []
    for pose in close[np.argsort(-relief_scores(skin, close), kind="stable")[:40]]:
        if len(best) < MOST_POSES and all(pose_gap(pose, other) > 20 for other in best):
            best.append(pose)
    return best


def _starts(points: np.ndarray) -> np.ndarray:
    """The nose's tip is the furthest point in its direction; or, between full cheeks, the furthest near the middle."""
    forwards, around = sphere(60), points - points.mean(0)
    ahead = around @ (0.75 * forwards).T  # shortened, so `aside` also grows with the distance from the middle
    aside = np.sqrt(np.maximum((around**2).sum(1, keepdims=True) - ahead**2, 0))
    tips = points[np.stack([ahead.argmax(0), (ahead - 0.4 * aside).argmax(0)])]
    return nose_first(tips, forwards, np.array([0, 0, 1]), np.array(ANATOMY["nose_tip"])).reshape(-1, 4, 4)

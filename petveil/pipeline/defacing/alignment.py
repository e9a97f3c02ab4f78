"""Whether a pose is confirmed by landmarks, and whether the heads of two scans lie together."""

import numpy as np

from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.sculpt import ANATOMY
from petveil.pipeline.surfaces.surface import Skin, motions, slant
from petveil.pipeline.surfaces.template import CENTRE, feature_rays, head_rays, joined

FEWEST_RAYS = 120
TOGETHER_MM = 2.5
#: The brow lies this close to the spared braincase, so a face that has moved further needs a region of its own.
MOST_MOVED_MM = 3.0


def confirm_pose(landmarks: np.ndarray, pose: np.ndarray) -> bool:
    """Whether MediaPipe's nose tip, nasion and mouth, in the world, are where the template has them."""
    found = transform(np.linalg.inv(pose), landmarks[[4, 168, 13]])
    expected = np.array([ANATOMY[name] for name in ("nose_tip", "nasion", "mouth")])
    return bool((np.linalg.norm(found - expected, axis=1) < 14).all())


def lie_together(first: Skin, second: Skin, pose: np.ndarray) -> bool:
    """Whether the two skins lie together around the head at this pose, but for an even difference of level."""
    rays = joined(head_rays(), feature_rays()[::2])
    one, other = (skin.probe(pose, rays)[0] for skin in (first, second))
    both = np.isfinite(one - other)
    if both.sum() < max(FEWEST_RAYS, 0.6 * min(np.isfinite(one).sum(), np.isfinite(other).sum())):
        return False
    rays, gaps = rays[both], (one - other)[both]
    level = np.median(gaps)
    if abs(level) > 2 * TOGETHER_MM or np.median(np.abs(gaps - level)) > TOGETHER_MM:
        return False
    # A round head slides along itself, so small gaps can still mean a large move. Fit that move.
    basis = np.hstack([motions(rays)[:, :6], np.ones((len(gaps), 1))])
    along_normals, misfit = gaps * slant(rays), gaps - level
    for _ in range(4):  # the first round takes the rays that moved most for outliers, and finds half the move
        weighted = basis.T / (1 + (misfit / 6) ** 2) ** 2
        move = np.linalg.solve(weighted @ basis + 5 * np.eye(7), weighted @ along_normals)
        misfit = along_normals - basis @ move
    face = feature_rays().points[::20] - CENTRE
    return bool(np.linalg.norm(move[:3] + np.cross(move[3:6] / 100, face), axis=1).mean() < MOST_MOVED_MM)

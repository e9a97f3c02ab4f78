"""Whether two scans share a frame, and whether a defaced scan may be released."""

import numpy as np

from petveil.pipeline.defacing.region import Region
from petveil.pipeline.faces.sculpt import ANATOMY
from petveil.pipeline.faces.surface import OUT_OF_VIEW, Skin, motions, size_of, slant
from petveil.pipeline.faces.template import CENTRE, feature_rays, head_rays, joined
from petveil.pipeline.grid import transform

FEWEST_RAYS = 60
TOGETHER_MM = 2.5
#: The brow lies this close to the spared braincase, so a face that has moved further needs a region of its own.
MOST_MOVED_MM = 3.0
MOST_UNDER_LESIONS = 0.25
LESIONS_COVER = "the lesions of its study, which are kept, cover too much of the face"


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
    if both.sum() < max(2 * FEWEST_RAYS, 0.6 * min(np.isfinite(one).sum(), np.isfinite(other).sum())):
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


def fault_in(before: Skin, after: Skin, region: Region, kept: np.ndarray, voxel_mm: float) -> str | None:
    """Why a defaced scan must be withheld, or None.

    Nothing here rests on a fit or a detector failing: at the pose where the face was, the old skin must lie within the
    region, and the new skin must be found, on the fixed shape and away from the old. Rays that pass a `kept` point, of
    a lesion, are excused; `lesions_cover_face` says if they are too many.
    """
    pose, shape = region.fixed_pose, region.shape_along(feature_rays())
    old = before.probe(region.pose, feature_rays())[0] * size_of(region.pose) / size_of(pose)
    new, met = after.probe(pose, shape, reach=14)
    excused = _through_lesions(region, kept, voxel_mm)
    was_seen = np.isfinite(old) & ~excused
    # The old skin is gone once the air upon it is filled, and a blurred skin is placed only to within its blur.
    old_points = transform(pose, CENTRE + shape.directions[was_seen] * (old[was_seen, None] + 2))
    if was_seen.sum() < FEWEST_RAYS:
        return "too little of its face could be measured to prove that it is gone"
    held = region.holds(old_points)
    # Brow and temples border the braincase, and in a PET cold bone can put their apparent skin within it.
    x, _, z = feature_rays().points[was_seen].T
    if held.mean() < 0.8 or (~held & (z < np.where(np.abs(x) < 48, 24, -15))).mean() > 0.02:
        return "part of its face lies outside the region that can be replaced"
    checked = (met != OUT_OF_VIEW) & ~excused & region.holds(transform(pose, shape.points))
    on_shape = np.abs(new - shape.radii) < max(1.5, 0.6 * voxel_mm)
    if checked.sum() < FEWEST_RAYS or on_shape[checked].mean() < 0.9:
        return "its new surface does not fit the fixed shape"
    telling = was_seen & (np.abs(old - shape.radii) > 4)  # a full cheek can lie on the shape by chance
    if not telling.any() or (np.abs(new - old) < 2)[telling].mean() > 0.1:
        return "its new surface still fits its original"
    return None


def lesions_cover_face(region: Region, kept: np.ndarray, voxel_mm: float) -> bool:
    return bool(_through_lesions(region, kept, voxel_mm).mean() > MOST_UNDER_LESIONS)


def _through_lesions(region: Region, kept: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Which of the face's rays pass within a voxel and some blur of a kept point that is near the skin."""
    points, directions = transform(np.linalg.inv(region.fixed_pose), kept) - CENTRE, feature_rays().directions
    distances = np.linalg.norm(points, axis=1)
    shallow = (distances > 70) & (distances < 160)
    toward = np.unique((points[shallow] / distances[shallow, None] * 50).round(), axis=0)
    closest = (directions @ (toward / np.linalg.norm(toward, axis=1, keepdims=True)).T).max(1, initial=-1)
    return closest > np.cos((voxel_mm + 3) / 100)

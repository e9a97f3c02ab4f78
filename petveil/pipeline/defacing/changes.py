"""What a defacing changed, and what it left: how deep it went, the floor beneath its fill, and attenuation."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from petveil.pipeline.defacing.braincase import brain_points
from petveil.pipeline.defacing.region import Region
from petveil.pipeline.grid import Grid, transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.sculpt import ANATOMY
from petveil.pipeline.surfaces.surface import Skin, size_of
from petveil.pipeline.surfaces.template import CENTRE, Rays, cast, face_rays, sphere

#: How far from the average head's skin a face, or what is left of one, is looked for.
REACH_MM = 40
WATER_HU = 1000


def deepest_change(before: Skin, region: Region) -> float:
    """In mm, from the nearest point of the original skin."""
    from scipy.spatial import KDTree

    rays = _all_round()
    radii = before.probe(region.pose, rays, reach=REACH_MM)[0]
    directions, radii = rays.directions[np.isfinite(radii)], radii[np.isfinite(radii)]
    skin = transform(region.pose, CENTRE + directions * radii[:, None])
    is_changed = region.holds(skin)
    shares = np.linspace(1, 0, 80)
    beneath = skin[is_changed, None] + (transform(region.pose, CENTRE) - skin[is_changed, None]) * (1 - shares[:, None])
    held = region.holds(beneath.reshape(-1, 3)).reshape(beneath.shape[:2]) & np.isfinite(before.grid.at(beneath))
    innermost = beneath[np.arange(len(beneath)), len(shares) - 1 - held[:, ::-1].argmax(1)][held.any(1)]
    return float(KDTree(skin).query(innermost)[0].max(initial=0)) if len(innermost) else 0.0


def floor_depths(after: Skin, pose: np.ndarray, region: Region) -> np.ndarray:
    """As `face_depths`, of what anyone would find who peeled the fill off the written scan."""
    rays = face_rays()
    radii = rays.radii[:, None] + np.arange(REACH_MM / 2, -REACH_MM, -0.75)
    points = transform(pose, CENTRE + rays.directions[:, None] * radii[..., None])
    is_left = after.grid.at(points) > after.level
    is_left[is_left] = ~region.holds(points[is_left])
    outermost = radii[np.arange(len(radii)), is_left.argmax(1)]
    return np.where(is_left.any(1), outermost * size_of(pose) - rays.radii, np.nan)


def thickness_change(difference: Grid, region: Region) -> float:
    """The largest change, in mm of water, along any axial line through the brain. `difference` is in HU."""
    starts = brain_points(above_base_mm=10)
    starts = starts[(starts[:, :2] % 24 == starts[0, :2] % 24).all(1)]
    turns, along = np.radians(np.arange(0, 180, 15)), np.arange(-200, 201, 3.0)
    directions = np.stack([np.cos(turns), np.sin(turns), np.zeros_like(turns)], 1)
    lines = starts[:, None, None] + directions[:, None] * along[:, None]
    sums = np.nansum(difference.at(transform(region.pose, lines)), -1)
    return float(np.abs(sums).max() * (along[1] - along[0]) * size_of(region.pose) / WATER_HU)


def slices_through_the_face(grids: Sequence[Grid], region: Region, levels: Levels) -> np.ndarray:
    """A row of grey pictures: down the midline, across the orbits and across the mouth; each of every grid in turn."""
    down, across = np.mgrid[1:-1:128j, -1:1:128j] * 90
    level = np.zeros_like(down)
    planes = (
        np.stack([level, 45 + across, down - 32], -1),
        np.stack([across, 45 + down, level + ANATOMY["right_eye"][2]], -1),
        np.stack([across, 45 + down, level + ANATOMY["mouth"][2]], -1),
    )
    values = np.hstack([grid.at(transform(region.pose, plane)) for plane in planes for grid in grids])
    # The square root shows soft tissue well beside bone or brain.
    shares = (np.nan_to_num(values, nan=levels.air) - levels.air) / (3 * (levels.tissue - levels.air))
    return (255 * np.sqrt(shares.clip(0, 1))).astype(np.uint8)


@cache
def _all_round() -> Rays:
    return cast(sphere(7000))

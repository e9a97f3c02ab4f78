"""The named checks of a defaced surface. Each gives why the scan must be withheld, or None.

None rests on a fit or a detector failing. At the pose where the face was, the old skin must lie within the region, and
the new skin must be found, on the replacement and away from the old.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from petveil.pipeline.defacing.region import Region
from petveil.pipeline.defacing.replacements import surface_along
from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.cuts import uncut_radii
from petveil.pipeline.surfaces.surface import OUT_OF_VIEW, Skin
from petveil.pipeline.surfaces.template import CENTRE, FEATURE_GRID, feature_rays

FEWEST_RAYS = 60
MOST_UNDER_LESIONS = 0.25
LESIONS_COVER = "the lesions of its study, which are kept, cover too much of the face"
#: A blurred skin is placed only to within this.
BLUR_MM = 2


@dataclass(frozen=True)
class Surfaces:
    """A face before and after, along each of the template's rays. Rays that pass a kept lesion are in neither.

    `old` are world points just outside the old skin, and NaN where it was not seen. `misfit` is how far the new skin
    lies from the replacement, where that is `in_view`, and NaN if there is none.
    """

    region: Region
    old: np.ndarray
    misfit: np.ndarray
    in_view: np.ndarray
    tolerance_mm: float

    @classmethod
    def measure(cls, before: Skin, after: Skin, region: Region, kept: np.ndarray, voxel_mm: float) -> Self:
        """`kept` are the world points of lesions."""
        rays, shape = feature_rays(), surface_along(region.replacement, feature_rays())
        radii = uncut_radii(before, region.pose, rays, FEATURE_GRID)
        radii[_through_lesions(region.pose, kept, voxel_mm)] = np.nan
        old = transform(region.pose, CENTRE + rays.directions * (radii[:, None] + BLUR_MM))
        new, met = after.probe(region.anchor, shape, reach=14)
        in_view = (met != OUT_OF_VIEW) & region.holds(transform(region.anchor, shape.points))
        in_view &= ~_through_lesions(region.anchor, kept, voxel_mm)
        return cls(region, old, new - shape.radii, in_view, max(1.5, 0.6 * voxel_mm))

    @property
    def was_seen(self) -> np.ndarray:
        return np.isfinite(self.old[:, 0])


def old_face_was_measured(surfaces: Surfaces) -> str | None:
    is_enough = surfaces.was_seen.sum() >= FEWEST_RAYS
    return None if is_enough else "too little of its face could be measured to prove that it is gone"


def old_face_lay_in_the_region(surfaces: Surfaces) -> str | None:
    held = surfaces.region.holds(surfaces.old[surfaces.was_seen])
    # Brow and temples border the braincase, and in a PET cold bone can put their apparent skin within it.
    x, _, z = feature_rays().points[surfaces.was_seen].T
    is_inside = held.mean() >= 0.8 and (~held & (z < np.where(np.abs(x) < 48, 24, -15))).mean() <= 0.02
    return None if is_inside else "part of its face lies outside the region that can be replaced"


def new_skin_is_the_replacement(surfaces: Surfaces) -> str | None:
    fits = np.abs(surfaces.misfit[surfaces.in_view]) < surfaces.tolerance_mm
    return None if len(fits) >= FEWEST_RAYS and fits.mean() >= 0.9 else "its new surface does not fit the fixed shape"


def new_skin_is_not_the_old(surfaces: Surfaces) -> str | None:
    """The replacement could pass for a face that has been smoothed away, if that were all that it was compared with."""
    region = surfaces.region
    apart = region.replacement.depth(transform(np.linalg.inv(region.anchor), surfaces.old[surfaces.was_seen])) + BLUR_MM
    is_another = (np.abs(apart) > BLUR_MM).mean() > 0.1
    return None if is_another else "its new surface still fits its original"


#: Each may rely on those before it.
CHECKS: tuple[Callable[[Surfaces], str | None], ...] = (
    old_face_was_measured,
    old_face_lay_in_the_region,
    new_skin_is_the_replacement,
    new_skin_is_not_the_old,
)


def faults_in(surfaces: Surfaces) -> Iterator[str]:
    return filter(None, (check(surfaces) for check in CHECKS))


def lesions_cover_face(region: Region, kept: np.ndarray, voxel_mm: float) -> bool:
    return bool(_through_lesions(region.anchor, kept, voxel_mm).mean() > MOST_UNDER_LESIONS)


def _through_lesions(pose: np.ndarray, kept: np.ndarray, voxel_mm: float) -> np.ndarray:
    """Which of the face's rays pass within a voxel and some blur of a kept point that is near the skin."""
    points, directions = transform(np.linalg.inv(pose), kept) - CENTRE, feature_rays().directions
    distances = np.linalg.norm(points, axis=1)
    shallow = (distances > 70) & (distances < 160)
    toward = np.unique((points[shallow] / distances[shallow, None] * 50).round(), axis=0)
    closest = (directions @ (toward / np.linalg.norm(toward, axis=1, keepdims=True)).T).max(1, initial=-1)
    return closest > np.cos((voxel_mm + 3) / 100)

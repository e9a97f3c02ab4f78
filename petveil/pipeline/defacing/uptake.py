"""Find focal uptake that defacing would change, and that may be a lesion which no mask marks."""

import math
from dataclasses import dataclass

import numpy as np

from petveil.pipeline.defacing.region import KEEP, Region
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Grid, corners, transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.surface import HEAD_BOX

VOXEL_MM, SMOOTHING_MM = 2.5, 2.5
#: Times the face's soft tissue, whose SUV is about 0.6 with FDG. So this is about the customary SUV of 2.5.
FOCAL = 4.0
#: The palate, the floor of the mouth and the nose's lining have no other side, and often reach an SUV of 3.5.
FOCAL_IN_THE_MIDLINE = 6.0
#: A pair of glands or eyes differs by less than this factor, at places this close to each other's mirror image.
UNEVEN, MIRROR_MM = 2.0, 12.0
#: A peak this close to a marked lesion is that lesion's, as is half its height this close to the peak.
BLUR_MM = 8.0
#: A lesion's customary edge, as a share of its peak; and how far it is followed, since it may touch the brain.
EDGE, FARTHEST_MM = 0.4, 40.0


@dataclass(frozen=True)
class Focus:
    """An uptake's peak in the world, and the voxels joined to it that reach 40% of its height."""

    peak: np.ndarray
    voxels: Voxels
    times_soft_tissue: float = math.nan


def unmarked_foci(source: Source, region: Region, levels: Levels, marked: np.ndarray) -> list[Focus]:
    """The highest first. `marked` are the world points of the lesions that are kept."""
    from scipy.ndimage import maximum_filter
    from scipy.spatial import KDTree

    if not (pet := _smoothed(source, levels, transform(region.pose, HEAD_BOX))):
        return []
    tissue = pet.values[(region.paint(pet.lattice) != KEEP) & (pet.values > levels.skin - levels.air)]
    if not tissue.size:
        return []
    soft_tissue = np.median(tissue)
    places = np.argwhere((pet.values > FOCAL * soft_tissue) & (pet.values == maximum_filter(pet.values, 3)))
    peaks = transform(pet.affine, places[np.argsort(-pet.values[tuple(places.T)], kind="stable")])
    if len(marked):
        peaks = peaks[KDTree(marked).query(peaks)[0] > BLUR_MM]

    def highest_replaced(centre: np.ndarray, radius: float) -> float:
        """Only what would be replaced counts, since the brain beside it is brighter than any lesion."""
        points = centre + _ball(radius)
        return float(np.nanmax(pet.at(points[region.holds(points)]), initial=0))

    mirror = region.pose @ np.diag([-1, 1, 1, 1]) @ np.linalg.inv(region.pose)
    foci: list[Focus] = []
    for peak, is_spared in zip(peaks, region.spares_for_the_brain(peaks), strict=True):
        height, opposite = highest_replaced(peak, BLUR_MM), transform(mirror, peak)
        if height < max(FOCAL * soft_tissue, pet.at(peak) / 2):
            continue
        if np.linalg.norm(opposite - peak) > MIRROR_MM + BLUR_MM:
            is_focal = height > UNEVEN * highest_replaced(opposite, MIRROR_MM)
        else:
            is_focal = height > FOCAL_IN_THE_MIDLINE * soft_tissue and not is_spared
        if is_focal and not any(np.linalg.norm(one.voxels.points - peak, axis=1).min() < VOXEL_MM for one in foci):
            foci.append(Focus(peak, _blob(pet, peak), height / float(soft_tissue)))
    return foci


def focus_at(source: Source, levels: Levels, point: np.ndarray) -> Focus | None:
    """The uptake that a person pointed at, whether or not it is focal. None if there is none there."""
    if not (pet := _smoothed(source, levels, corners(point - FARTHEST_MM - 20, point + FARTHEST_MM + 20))):
        return None
    near = Voxels.at(pet.lattice, point + _ball(BLUR_MM / 2))
    if not (values := pet.values.ravel()[near.indices]).max(initial=0):
        return None
    return Focus(peak := near.points[values.argmax()], _blob(pet, peak))


def _smoothed(source: Source, levels: Levels, around: np.ndarray) -> Grid | None:
    box = source.lattice.box_around(around)
    if any(part.start >= part.stop for part in box):
        return None
    pet = source.pooled(box, VOXEL_MM, (levels.air, 1e30), levels.air).smoothed(SMOOTHING_MM)
    return Grid(pet.values - np.float32(levels.air), pet.affine)


def _blob(pet: Grid, peak: np.ndarray) -> Voxels:
    from scipy.ndimage import label

    (at,) = Voxels.at(pet.lattice, peak[None]).indices
    above = Voxels(pet.lattice, np.flatnonzero(pet.values >= EDGE * pet.values.flat[at]))
    inside = np.zeros(pet.values.shape, bool)
    inside.flat[above.indices[np.linalg.norm(above.points - peak, axis=1) < FARTHEST_MM]] = True
    pieces = label(inside)[0]
    return Voxels(pet.lattice, np.flatnonzero(pieces == pieces.flat[at]))


def _ball(radius: float) -> np.ndarray:
    steps = np.moveaxis(np.mgrid[-4:5, -4:5, -4:5], 0, -1).reshape(-1, 3) / 4
    return radius * steps[(steps**2).sum(1) <= 1]

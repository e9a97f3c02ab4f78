"""Find focal uptake that defacing would change, and that may be a lesion which no mask marks."""

import numpy as np

from petveil.pipeline.defacing.region import KEEP, Region
from petveil.pipeline.faces.modality import Levels
from petveil.pipeline.faces.source import Source
from petveil.pipeline.faces.surface import HEAD_BOX
from petveil.pipeline.grid import Grid, transform

VOXEL_MM, SMOOTHING_MM = 2.5, 2.5
#: Times the face's soft tissue, whose SUV is about 0.6 with FDG. So this is about the customary SUV of 2.5.
FOCAL = 4.0
#: The palate, the floor of the mouth and the nose's lining have no other side, and often reach an SUV of 3.5.
FOCAL_IN_THE_MIDLINE = 6.0
#: A pair of glands or eyes differs by less than this factor, at places this close to each other's mirror image.
UNEVEN, MIRROR_MM = 2.0, 12.0
#: A peak this close to a marked lesion is that lesion's, as is half its height this close to the peak.
BLUR_MM = 8.0


def has_unmarked_focus(source: Source, region: Region, levels: Levels, marked: np.ndarray) -> bool:
    """`marked` are the world points of the lesions that are kept."""
    from scipy.ndimage import maximum_filter
    from scipy.spatial import KDTree

    box = source.lattice.box_around(transform(region.pose, HEAD_BOX))
    if any(part.start >= part.stop for part in box):
        return False
    pet = source.pooled(box, VOXEL_MM, (levels.air, 1e30), levels.air).smoothed(SMOOTHING_MM)
    pet = Grid(pet.values - np.float32(levels.air), pet.affine)
    tissue = pet.values[(region.paint(pet.lattice) != KEEP) & (pet.values > levels.skin - levels.air)]
    if not tissue.size:
        return False
    soft_tissue = np.median(tissue)
    places = np.argwhere((pet.values > FOCAL * soft_tissue) & (pet.values == maximum_filter(pet.values, 3)))
    peaks = transform(pet.affine, places)
    if len(marked):
        peaks = peaks[KDTree(marked).query(peaks)[0] > BLUR_MM]

    def highest_replaced(centre: np.ndarray, radius: float) -> float:
        """Only what would be replaced counts, since the brain beside it is brighter than any lesion."""
        points = centre + _ball(radius)
        return float(np.nanmax(pet.at(points[region.holds(points)]), initial=0))

    mirror = region.pose @ np.diag([-1, 1, 1, 1]) @ np.linalg.inv(region.pose)
    for peak, is_spared in zip(peaks, region.spares_for_the_brain(peaks), strict=True):
        height, opposite = highest_replaced(peak, BLUR_MM), transform(mirror, peak)
        if height < max(FOCAL * soft_tissue, pet.at(peak) / 2):
            continue
        if np.linalg.norm(opposite - peak) > MIRROR_MM + BLUR_MM:
            if height > UNEVEN * highest_replaced(opposite, MIRROR_MM):
                return True
        elif height > FOCAL_IN_THE_MIDLINE * soft_tissue and not is_spared:
            return True
    return False


def _ball(radius: float) -> np.ndarray:
    steps = np.moveaxis(np.mgrid[-4:5, -4:5, -4:5], 0, -1).reshape(-1, 3) / 4
    return radius * steps[(steps**2).sum(1) <= 1]

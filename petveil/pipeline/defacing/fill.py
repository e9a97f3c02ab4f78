"""Write the fixed shape into a scan's slabs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petveil.pipeline.defacing.region import AIR, KEEP, TISSUE, Region
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.grid import Box, Lattice, transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.surface import Skin
from petveil.pipeline.surfaces.template import CENTRE, feature_rays
from petveil.terms import Modality

MOST_VOXELS_REMEMBERED = 64_000_000


@dataclass(frozen=True)
class Patch:
    """A region on one scan's lattice, less the voxels that must be kept."""

    region: Region
    lattice: Lattice
    kept: Voxels

    def painted(self, start: int, depth: int) -> tuple[Box, np.ndarray]:
        """The part of a slab that the region reaches, and `Region.paint` there."""
        planes, rows, columns = self._box
        first = max(planes.start, start)
        last = max(first, min(planes.stop, start + depth))
        if np.prod(self.lattice.cropped(self._box).shape) <= MOST_VOXELS_REMEMBERED:
            painted = self._whole[first - planes.start : last - planes.start]
        else:
            painted = self._paint(first, last)
        return (slice(first - start, last - start), rows, columns), painted

    def apply(self, start: int, stored: np.ndarray, palette: np.ndarray) -> np.ndarray:
        """The slab with the region replaced; the slab itself where the region does not reach it."""
        box, painted = self.painted(start, len(stored))
        if not painted.any():
            return stored
        result = stored.copy()
        np.copyto(result[box], palette[painted], where=painted != KEEP)
        return result

    @cached_property
    def _box(self) -> Box:
        return self.region.box(self.lattice)

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._paint(self._box[0].start, self._box[0].stop)

    def _paint(self, first: int, last: int) -> np.ndarray:
        _, rows, columns = self._box
        painted = self.region.paint(self.lattice.cropped((slice(first, last), rows, columns)))
        kept = np.unravel_index(self.kept.indices[self.kept.within(first, last - first)[0]], self.lattice.shape)
        places = np.stack(kept, 1) - [first, rows.start, columns.start]
        painted[tuple(places[((places >= 0) & (places < painted.shape)).all(1)].T)] = KEEP
        return painted


def palette(levels: Levels, dtype: np.dtype, slope: float, intercept: float, *, is_label: bool) -> np.ndarray:
    """The stored value for each value of `Region.paint`."""
    share = ((np.arange(256) - AIR) / (TISSUE - AIR)).clip(0)
    stored = (levels.air + (share.round() if is_label else share) * (levels.tissue - levels.air) - intercept) / slope
    if dtype.kind == "f":
        return stored.astype(dtype)
    return stored.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def level_points(region: Region, skin: Skin | None) -> tuple[np.ndarray, np.ndarray]:
    """World points in the air before the face, and in the tissue beneath it, from which to take a fill's two values."""
    rays = feature_rays()[::2]
    air, tissue = (
        transform(region.pose, CENTRE + rays.directions[:, None] * (rays.radii[:, None] + offsets)[..., None]).reshape(
            -1, 3
        )
        for offsets in (np.array([18, 24, 30]), np.array([-4, -8, -12, -16]))
    )
    tissue = tissue[region.holds(tissue)]
    # A sinus, or what another tool has cut away, would darken the fill. A skull's mask has no skin.
    return air, tissue[skin.grid.at(tissue) > skin.level] if skin else tissue


def fill_levels(modality: Modality, air: np.ndarray, tissue: np.ndarray, usual: Levels) -> Levels:
    """One value for air and one for tissue, so that the fill has no texture to carry a shape.

    They are this frame's own where `air` and `tissue` hold enough of its values to tell, and otherwise the usual ones.
    """
    if modality == Modality.LABEL:
        return Levels(_commonest(air), _commonest(tissue))
    return Levels(
        float(np.percentile(air, 40)) if len(air) >= 20 else usual.air,
        float(np.median(tissue)) if len(tissue) >= 20 else usual.tissue,
    )


def _commonest(labels: np.ndarray) -> float:
    values, counts = np.unique(labels, return_counts=True)
    return float(values[counts.argmax()]) if len(values) else 0

"""What defacing did to the brain's mean, each lesion's uptake and attenuation, from the files before and after."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from petveil.pipeline.defacing.braincase import brain_points
from petveil.pipeline.defacing.changes import slices_through_the_face, thickness_change
from petveil.pipeline.defacing.voxels import Gauge, Voxels, union, uptake
from petveil.pipeline.grid import Grid, Pool, transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.surface import DETAIL_MM
from petveil.stages.deface.plan import Placement
from petveil.terms import Modality


@dataclass
class Changes:
    """What was replaced. Contours can change where no voxel does, and then only `is_any` says so."""

    voxels: int = 0
    ml: float = 0
    tissue_ml: float = 0
    is_any: bool = False

    def add(self, was: np.ndarray, levels: Levels, voxel_ml: float) -> None:
        """`was` has the earlier values of the voxels that changed."""
        self.voxels += len(was)
        self.ml += len(was) * voxel_ml
        self.tissue_ml += int(np.count_nonzero(was > levels.skin)) * voxel_ml
        self.is_any |= len(was) > 0


class Measurements:
    def __init__(self, placements: Sequence[Placement], marked: Sequence[Voxels], lesions: Sequence[Voxels]) -> None:
        """`marked` are the lesions as their masks have them, and `lesions` the same on this scan's lattice."""
        file, self._region = placements[0].part, placements[0].region
        self._is_pet = file.result.modality == Modality.PET
        self._lesions = list(zip(marked, lesions, strict=True))
        self._marked = union(file.lattice, lesions)
        # The brain moves with the head, so each placement has its own.
        self._brains = [
            (one.part.frames, Voxels.at(file.lattice, transform(one.region.pose, brain_points()))) for one in placements
        ]
        self._gauged = [(range(file.volume.layout.frames), self._marked), *self._brains]
        self._before, self._after = ([Gauge(voxels, frames) for frames, voxels in self._gauged] for _ in range(2))
        self._file, self._box = file, self._region.box(file.lattice)
        window = (-1000 if file.result.modality == Modality.CT else -1e30, 1e30)
        self._pools = [
            Pool(file.lattice.cropped(self._box), DETAIL_MM, window=window, fill=file.levels.air) for _ in range(2)
        ]

    def add_before(self, frame: int, start: int, values: np.ndarray) -> None:
        self._pool(self._pools[0], frame, start, values)
        for gauge in self._before:
            gauge.add(frame, start, values)

    def add_all_before(self) -> None:
        """From the store, of which only the slices that matter are read."""
        volume, (_, rows, columns) = self._file.volume, self._file.lattice.shape
        gauged = (voxels.indices for _, voxels in self._gauged if len(voxels.indices))
        ends = [int(index) // (rows * columns) for indices in gauged for index in indices[[0, -1]]]
        first, stop = min([self._box[0].start, *ends]), max([self._box[0].stop, *(end + 1 for end in ends)])
        for frame, start, stored in volume.slabs((slice(first, stop), slice(0, rows), slice(0, columns))):
            self.add_before(frame, first + start, volume.layout.real(stored, (frame, first + start)))

    def add_after(self, frame: int, start: int, values: np.ndarray) -> None:
        self._pool(self._pools[1], frame, start, values)
        for gauge in self._after:
            gauge.add(frame, start, values)

    def _pool(self, pool: Pool, frame: int, start: int, values: np.ndarray) -> None:
        planes, rows, columns = self._box
        first = max(planes.start, start)
        if (
            frame in self._file.frames
            and (part := values[first - start : max(0, planes.stop - start), rows, columns]).size
        ):
            pool.add(first - planes.start, part)

    def water_equivalent_mm(self) -> float | None:
        if self._file.result.modality != Modality.CT:
            return None
        before, after = (pool.result() for pool in self._pools)
        return round(thickness_change(Grid(after.values - before.values, before.affine), self._region), 1)

    def slices(self) -> np.ndarray:
        return slices_through_the_face([pool.result() for pool in self._pools], self._region, self._file.levels)

    def is_unchanged(self) -> bool:
        return all(np.array_equal(old.means, new.means) for old, new in zip(self._before, self._after, strict=True))

    def brain(self) -> list[float] | None:
        weights = [len(frames) * len(brain.indices) for frames, brain in self._brains]
        if not all(weights):
            return None
        means = ([gauge.means.mean() for gauge in gauges[1:]] for gauges in (self._before, self._after))
        return [float(np.average(own, weights=weights)) for own in means]

    def lesions(self) -> list[dict[str, Any]]:
        rows = []
        for number, (marked, lesion) in enumerate(self._lesions, 1):
            if not len(lesion.indices):
                continue
            row = {"lesion": number, "in_face": bool(self._region.holds(marked.points).any()), "mask_ml": marked.ml}
            if self._is_pet:
                gauges = self._before[0], self._after[0]
                before, after = (uptake(gauge.values(lesion), lesion.lattice.voxel_ml) for gauge in gauges)
                for name in before:
                    row |= {f"{name}_before": before[name], f"{name}_after": after[name]}
                    row[f"{name}_change"] = after[name] - before[name]
            rows.append(row)
        return rows

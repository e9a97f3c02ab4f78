"""What defacing did to the science: the brain's mean and each lesion's uptake, from the files before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from petveil.pipeline.defacing.region import Region, brain_points
from petveil.pipeline.defacing.voxels import Gauge, Voxels, union, uptake
from petveil.stages.deface_plan import Original


class Measurements:
    def __init__(self, original: Original, region: Region, marked: Sequence[Voxels], lesions: Sequence[Voxels]) -> None:
        """`marked` are the lesions as their masks have them, and `lesions` the same on this scan's lattice."""
        lattice, frames = original.lattice, original.volume.layout.frames
        self._is_pet = original.result.modality == "PET"
        self._region, self._lesions = region, list(zip(marked, lesions, strict=True))
        self._brain = Voxels.at(lattice, brain_points(region))
        gauged = union(lattice, [self._brain, *lesions])
        self.before, self.after = Gauge(gauged, frames), Gauge(gauged, frames)
        self._gauged = gauged

    def is_unchanged(self) -> bool:
        return np.array_equal(self.before.values(self._gauged), self.after.values(self._gauged))

    def brain(self) -> list[float] | None:
        if not len(self._brain.indices):
            return None
        return [float(gauge.values(self._brain).mean()) for gauge in (self.before, self.after)]

    def lesions(self) -> list[dict[str, Any]]:
        rows = []
        for number, (marked, lesion) in enumerate(self._lesions, 1):
            if not len(lesion.indices):
                continue
            row = {"lesion": number, "in_face": bool(self._region.holds(marked.points).any()), "mask_ml": marked.ml}
            if self._is_pet:
                before, after = (uptake(g.values(lesion), lesion.lattice.voxel_ml) for g in (self.before, self.after))
                for name in before:
                    row |= {f"{name}_before": before[name], f"{name}_after": after[name]}
                    row[f"{name}_change"] = after[name] - before[name]
            rows.append(row)
        return rows

"""What defacing did to the science: the brain's mean and each lesion's uptake, from the files before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from petveil.pipeline.defacing.braincase import brain_points
from petveil.pipeline.defacing.voxels import Gauge, Voxels, union, uptake
from petveil.pipeline.grid import transform
from petveil.stages.deface.plan import Placement
from petveil.terms import Modality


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

    def add_before(self, frame: int, start: int, values: np.ndarray) -> None:
        for gauge in self._before:
            gauge.add(frame, start, values)

    def add_after(self, frame: int, start: int, values: np.ndarray) -> None:
        for gauge in self._after:
            gauge.add(frame, start, values)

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

"""Write one file of a study to staging, with or without a new face, read it back, and audit it again."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
import xxhash

from petveil.errors import ScanError
from petveil.pipeline.defacing.fill import Patch, fill_levels, level_points, palette
from petveil.pipeline.defacing.region import KEEP
from petveil.pipeline.defacing.voxels import Voxels, union
from petveil.settings import Settings
from petveil.stages.deface_jobs import StudyJob
from petveil.stages.deface_plan import Original, StudyPlan, Treatment
from petveil.stages.measure import Measurements
from petveil.stages.second_audit import audit_again
from petveil.storage.cohort import beside
from petveil.storage.digests import content_digest
from petveil.storage.files import Location, replacing
from petveil.storage.nifti import open_nifti
from petveil.storage.nifti_writer import write_clean
from petveil.storage.release import Release, Shelf

#: Takes a slab's frame, first slice and stored values, and gives the values to write.
Change = Callable[[int, int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FileWriter:
    shelf: Shelf
    cohort: Location
    job: StudyJob
    original: Original
    settings: Settings

    def write(self, staged: tuple[Location, ...], plan: StudyPlan) -> Release:
        """Unless the outcome is `withheld`, `staged` now holds a file that has passed its own proof."""
        result = self.original.result
        treatment = plan.treatments[result.scan.id]
        if treatment.refusal:
            return Release.withheld(result, treatment.refusal)
        inputs = {result.scan.path: self._unchanged_sha256()}
        release = self._defaced(staged, treatment, plan) if treatment.region else self._copied(staged)
        return release if release.outcome == "withheld" else replace(release, inputs=inputs)

    @property
    def _parts(self) -> tuple[Location, ...]:
        return tuple(beside(self.cohort, part) for part in self.original.result.scan.parts)

    def _unchanged_sha256(self) -> str:
        own, sha256 = beside(self.cohort, self.original.result.scan.path), hashlib.sha256()
        if content_digest(self._parts, also={own: sha256}) != self.original.stored.facts["digest"]:
            raise ScanError("it changed after it was audited; run the same command again")
        return sha256.hexdigest()

    def _copied(self, staged: tuple[Location, ...]) -> Release:
        """The same voxels get the same verdict, so the second audit only has to show that they are the same."""
        written, read = xxhash.xxh3_128(), xxhash.xxh3_128()

        def unchanged(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            written.update(stored.data)
            return stored

        self._write(staged, unchanged)
        with open_nifti(staged) as stream:
            for _, _, stored in stream.slabs():
                read.update(stored.data)
        if stream.hidden or read.digest() != written.digest():
            raise OSError("the copy did not read back as it was written")
        return Release(self.original.result, "no_head", "its voxels are unchanged", verdict_after="no_head")

    def _defaced(self, staged: tuple[Location, ...], treatment: Treatment, plan: StudyPlan) -> Release:
        assert treatment.region
        original, layout = self.original, self.original.volume.layout
        lesions = [lesion.on(layout.lattice) for lesion in plan.lesions]
        kept = union(layout.lattice, lesions).between(treatment.region.box(layout.lattice)[0])
        patch = Patch(treatment.region, layout.lattice, kept)
        palettes = self._palettes(patch)
        measurements = Measurements(original, treatment.region, plan.lesions, lesions)
        changed = 0

        def replaced(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            nonlocal changed
            measurements.before.add(start, layout.real(stored))
            new = patch.apply(start, stored, palettes[frame])
            if new is not stored:
                changed += int(np.count_nonzero((new != stored) & (new == new)))  # a NaN that stays is no change
            return new

        header = self._write(staged, replaced)
        if not changed and not original.result.has_head:
            return self._copied(staged)
        group = self.shelf.store.root / "defaced" / original.result.scan.id
        release = audit_again(group, staged, original, treatment, patch, palettes, measurements, self.settings)
        if release.outcome != "withheld":
            self._write_mask(header, patch)
        ml_changed = changed * layout.lattice.voxel_ml / layout.frames
        return replace(release, voxels_changed=changed, ml_changed=ml_changed)

    def _palettes(self, patch: Patch) -> list[np.ndarray]:
        """One for each frame."""
        layout, modality = self.original.volume.layout, self.original.result.modality
        box = patch.region.box(layout.lattice)
        places = [Voxels.at(layout.lattice.cropped(box), points) for points in level_points(patch.region)]
        found: list[list[list[np.ndarray]]] = [[[np.zeros(0)], [np.zeros(0)]] for _ in range(layout.frames)]
        # A CT's levels are known, unless its other frames are channels of another kind.
        for frame, start, stored in self.original.volume.slabs(box) if modality != "CT" or layout.frames > 1 else ():
            for values, voxels in zip(found[frame], places, strict=True):
                sampled = layout.real(stored.ravel()[voxels.within(start, len(stored))[1]])
                values.append(sampled[np.isfinite(sampled)])
        levels = [fill_levels(modality, np.concatenate(a), np.concatenate(t), self.original.levels) for a, t in found]
        return [
            palette(one, layout.dtype, layout.slope, layout.intercept, is_label=modality == "label") for one in levels
        ]

    def _write(self, staged: tuple[Location, ...], change: Change) -> Any:
        """Gives the input's header. The voxels come from the store, which is quicker than inflating them again."""
        with open_nifti(self._parts) as stream:
            header = stream.header
        for target in staged:
            with replacing(target, private=False) as file:
                write_clean(file, header, starmap(change, self.original.volume.slabs()), name=target.name)
        self.original.volume.evict()
        return header

    def _write_mask(self, header: Any, patch: Patch) -> None:
        header = header.copy()
        header.set_data_dtype(np.uint8)
        header.set_slope_inter(1, 0)
        header["dim"][0], header["intent_code"] = 3, 0
        depth, step = patch.lattice.shape[0], self.original.volume.layout.slab_depth

        def slabs() -> Iterator[np.ndarray]:
            for start in range(0, depth, step):
                slab = np.zeros((min(step, depth - start), *patch.lattice.shape[1:]), np.uint8)
                box, painted = patch.painted(start, len(slab))
                slab[box] = painted != KEEP
                yield slab

        target = self.shelf.masks / self.job.masks[self.original.result.scan.id]
        with replacing(target) as file:
            write_clean(file, header, slabs(), name=target.name)

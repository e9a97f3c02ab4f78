"""Write one file of a study to staging, with or without a new face, read it back, and audit it again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np
import xxhash

from petveil.errors import ScanError
from petveil.pipeline.defacing.fill import Patch, fill_levels, level_points
from petveil.pipeline.defacing.region import KEEP
from petveil.pipeline.defacing.voxels import Voxels, union
from petveil.pipeline.faces.modality import Levels
from petveil.settings import Settings
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.measure import Measurements
from petveil.stages.deface.original import Original
from petveil.stages.deface.plan import StudyPlan, Treatment
from petveil.stages.deface.second_audit import Fill, audit_again
from petveil.storage.cohort.scans import beside
from petveil.storage.digests import content_digest
from petveil.storage.files import Location, replacing
from petveil.storage.formats.nifti import open_nifti
from petveil.storage.formats.nifti_writer import write_clean
from petveil.storage.release.folder import OutputFolder, Release
from petveil.terms import Modality, Outcome, Verdict

#: Takes a slab's frame, first slice and stored values, and gives the values to write.
Change = Callable[[int, int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FileWriter:
    output: OutputFolder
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
        release = self._defaced(staged, treatment, plan) if treatment.placements else self._copied(staged)
        return release if release.outcome == Outcome.WITHHELD else replace(release, inputs=inputs)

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
        return Release(self.original.result, Outcome.NO_HEAD, "its voxels are unchanged", verdict_after=Verdict.NO_HEAD)

    def _defaced(self, staged: tuple[Location, ...], treatment: Treatment, plan: StudyPlan) -> Release:
        original, layout = self.original, self.original.volume.layout
        lesions = [lesion.on(layout.lattice) for lesion in plan.lesions]
        marked, fills = union(layout.lattice, lesions), []
        for one in treatment.placements:
            # A mask does not say in which frames it was drawn, so its lesions are kept both there and where they moved.
            moved = marked.moved(one.region.moved_from(treatment.placements[0].region)).on(layout.lattice)
            kept = union(layout.lattice, [marked, moved]).between(one.region.box(layout.lattice)[0])
            patch = Patch(one.region, layout.lattice, kept)
            fills.append(Fill(one.part, patch, _fill_levels(one.part, patch)))
        fill_of = {frame: fill for fill in fills for frame in fill.part.frames}
        measurements = Measurements(treatment.placements, plan.lesions, lesions)
        changed = 0

        def replaced(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            nonlocal changed
            measurements.add_before(frame, start, layout.real(stored))
            new = fill_of[frame].patch.apply(start, stored, fill_of[frame].palettes[frame])
            if new is not stored:
                changed += int(np.count_nonzero((new != stored) & (new == new)))  # a NaN that stays is no change
            return new

        header = self._write(staged, replaced)
        if not changed and not original.result.has_head:
            return self._copied(staged)
        group = self.output.store.root / "defaced" / original.result.scan.id
        release = audit_again(group, staged, fills, measurements, self.settings, has_no_skin=treatment.has_no_skin)
        if release.outcome != Outcome.WITHHELD:
            self._write_mask(header, [fill.patch for fill in fills])
        ml_changed = changed * layout.lattice.voxel_ml / layout.frames
        return replace(release, voxels_changed=changed, ml_changed=ml_changed)

    def _write(self, staged: tuple[Location, ...], change: Change) -> Any:
        """Gives the input's header. The voxels come from the store, which is quicker than inflating them again."""
        with open_nifti(self._parts) as stream:
            header = stream.header
        for target in staged:
            with replacing(target, private=False) as file:
                write_clean(file, header, starmap(change, self.original.volume.slabs()), name=target.name)
        self.original.volume.evict()
        return header

    def _write_mask(self, header: Any, patches: Sequence[Patch]) -> None:
        """All that was replaced in any frame."""
        header = header.copy()
        header.set_data_dtype(np.uint8)
        header.set_slope_inter(1, 0)
        header["dim"][0], header["intent_code"] = 3, 0
        (depth, *plane), step = self.original.lattice.shape, self.original.volume.layout.slab_depth

        def slabs() -> Iterator[np.ndarray]:
            for start in range(0, depth, step):
                slab = np.zeros((min(step, depth - start), *plane), np.uint8)
                for patch in patches:
                    box, painted = patch.painted(start, len(slab))
                    slab[box] |= painted != KEEP
                yield slab

        target = self.output.masks / self.job.masks[self.original.result.scan.id]
        with replacing(target) as file:
            write_clean(file, header, slabs(), name=target.name)


def _fill_levels(part: Original, patch: Patch) -> dict[int, Levels]:
    """One for each of its frames."""
    layout, modality = part.volume.layout, part.result.modality
    box = patch.region.box(layout.lattice)
    skin = part.skin if part.locates_face else part.skin_around(patch.region.pose)
    places = [Voxels.at(layout.lattice.cropped(box), points) for points in level_points(patch.region, skin)]
    found: dict[int, list[list[np.ndarray]]] = {frame: [[np.zeros(0)], [np.zeros(0)]] for frame in part.frames}
    # A CT's levels are known, unless its other frames are channels of another kind.
    for frame, start, stored in (
        part.volume.slabs(box, part.frames) if modality != Modality.CT or layout.frames > 1 else ()
    ):
        for values, voxels in zip(found[frame], places, strict=True):
            sampled = layout.real(stored.ravel()[voxels.within(start, len(stored))[1]])
            values.append(sampled[np.isfinite(sampled)])
    return {
        frame: fill_levels(modality, np.concatenate(air), np.concatenate(tissue), part.levels)
        for frame, (air, tissue) in found.items()
    }

"""Write one file of a study to staging, with or without a new face, read it back, and audit it again."""

from dataclasses import dataclass, replace

import numpy as np

from petveil.pipeline.defacing.fill import Patch, fill_levels, level_points
from petveil.pipeline.defacing.voxels import Voxels, union
from petveil.pipeline.faces.modality import Levels
from petveil.settings import Settings
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.measure import Measurements
from petveil.stages.deface.original import Original
from petveil.stages.deface.plan import StudyPlan, Treatment
from petveil.stages.deface.second_audit import Fill, audit_again
from petveil.stages.deface.writing import SourceFiles
from petveil.storage.files import Location
from petveil.storage.release.folder import OutputFolder, Release
from petveil.terms import Modality, Outcome, Verdict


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
        inputs = self._source.unchanged_sha256()
        release = self._defaced(staged, treatment, plan) if treatment.placements else self._copied(staged)
        return release if release.outcome == Outcome.WITHHELD else replace(release, inputs=inputs)

    @property
    def _source(self) -> SourceFiles:
        return SourceFiles(self.cohort, self.original)

    def _copied(self, staged: tuple[Location, ...]) -> Release:
        """The same voxels get the same verdict, so the second audit only has to show that they are the same."""
        self._source.copy(staged)
        result = self.original.result
        if result.verdict == Verdict.DEFACED:
            self._source.write_mask(self.output.masks / self.job.masks[result.scan.id], [])
            reason = "it was defaced before, and its voxels are unchanged"
            return Release(
                result, Outcome.DEFACED, reason, verdict_after=result.verdict, extent=self.original.head.defaced
            )
        return Release(result, Outcome.NO_HEAD, "its voxels are unchanged", verdict_after=Verdict.NO_HEAD)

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
        changed = of_tissue = 0

        def replaced(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            nonlocal changed, of_tissue
            measurements.add_before(frame, start, real := layout.real(stored))
            new = fill_of[frame].patch.apply(start, stored, fill_of[frame].palettes[frame])
            if new is not stored:
                was = real[(new != stored) & (new == new)]  # a NaN that stays is no change
                changed += len(was)
                of_tissue += int(np.count_nonzero(was > fill_of[frame].levels[frame].skin))
            return new

        self._source.write(staged, replaced)
        if not changed and not original.result.has_head:
            return self._copied(staged)
        group = self.output.store.root / "defaced" / original.result.scan.id
        release = audit_again(group, staged, fills, measurements, self.settings, has_no_skin=treatment.has_no_skin)
        if release.outcome != Outcome.WITHHELD:
            mask = self.output.masks / self.job.masks[original.result.scan.id]
            self._source.write_mask(mask, [fill.patch for fill in fills])
        ml = layout.lattice.voxel_ml / layout.frames
        tissue_ml = None if original.is_mask or release.outcome == Outcome.WITHHELD else round(of_tissue * ml, 1)
        return replace(release, voxels_changed=changed, ml_changed=changed * ml, tissue_ml=tissue_ml)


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

"""Write one file of a study to staging, with or without a new face, read it back, and audit it again."""

from dataclasses import dataclass, replace

import numpy as np

from petveil.pipeline.defacing.fill import Patch, fill_levels, level_points
from petveil.pipeline.defacing.voxels import Voxels, union
from petveil.pipeline.modality import Levels
from petveil.settings import Settings
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.measure import Measurements
from petveil.stages.deface.original import Original
from petveil.stages.deface.plan import Placement, StudyPlan, Treatment
from petveil.stages.deface.second_audit import audit_again
from petveil.stages.deface.writing import Fill, NotAsWrittenError, Staged, StagedFile
from petveil.storage.files import Location
from petveil.storage.release.folder import OutputFolder, Release
from petveil.terms import Modality, Outcome, Verdict

SCAN_WITHHELD = (
    "the scan that it belongs to was not shown to be free of a face, nor defaced, so it is not known where the face is"
)


@dataclass(frozen=True)
class FileWriter:
    output: OutputFolder
    cohort: Location
    job: StudyJob
    original: Original
    settings: Settings

    def write(self, folder: Location, plan: StudyPlan) -> Release:
        """Stage it in `folder`. Unless it is withheld, it has passed its own proof, and now waits for the cohort's."""
        result, treatment = self.original.result, self._treatment(plan)
        if treatment.refusal:
            return Release.withheld(result, treatment.refusal)
        staged = self._staged(folder)
        try:
            release = self._defaced(staged, treatment, plan) if treatment.placements else self._copied(staged)
        except NotAsWrittenError as error:
            return Release.withheld(result, str(error))
        if release.outcome == Outcome.WITHHELD:
            return release
        release = replace(release, path=staged.path, files=staged.finish(release.extent), inputs=staged.inputs)
        self.output.wait(staged.files, release)
        return release

    def _staged(self, folder: Location) -> Staged:
        scan = self.original.result.scan
        if not scan.series:
            return StagedFile(self.cohort, self.original, folder, self.job.paths[scan.id])
        from petveil.stages.deface.dicom_writing import staged_series

        staged = staged_series(
            self.cohort, self.original, folder, self.job.paths[scan.id], self.job.identities[scan.id]
        )
        staged.to_keep = self.job.decisions[scan.id].labels if scan.id in self.job.decisions else {}
        return staged

    def _treatment(self, plan: StudyPlan) -> Treatment:
        """Contours that cover no voxel, and a dose without an edge, can still draw the face of their scan."""
        own, series = plan.treatments[self.original.result.scan.id], self.original.result.scan.series
        if own.refusal or own.by_decision or not (series and series.reference):
            return own
        scans = {one.scan.series.id: one.scan.id for one in self.job.results if one.scan.series}
        scan = plan.treatments.get(scans.get(series.reference.id, ""))
        if scan is None or scan.refusal or (scan.by_decision and not own.placements):
            return Treatment(refusal=SCAN_WITHHELD)
        if own.placements or not scan.placements:
            return own
        return Treatment([Placement(self.original, scan.placements[0].region)], has_no_skin=True)

    def _copied(self, staged: Staged) -> Release:
        """The same voxels get the same verdict, so the second audit only has to show that they are the same."""
        staged.copy()
        result = self.original.result
        if result.verdict == Verdict.DEFACED:
            staged.write_mask(self.output.masks / self.job.masks[result.scan.id], [])
            reason = "it was defaced before, and its voxels are unchanged"
            return Release(
                result, Outcome.DEFACED, reason, verdict_after=result.verdict, extent=self.original.head.defaced
            )
        return Release(result, Outcome.NO_HEAD, "its voxels are unchanged", verdict_after=Verdict.NO_HEAD)

    def _defaced(self, staged: Staged, treatment: Treatment, plan: StudyPlan) -> Release:
        original, layout = self.original, self.original.volume.layout
        lesions = [lesion.on(layout.lattice) for lesion in plan.lesions]
        marked, fills = union(layout.lattice, lesions), []
        for one in treatment.placements:
            # A mask does not say in which frames it was drawn, so its lesions are kept both there and where they moved.
            moved = marked.moved(one.region.moved_from(treatment.placements[0].region)).on(layout.lattice)
            kept = union(layout.lattice, [marked, moved]).between(one.region.box(layout.lattice)[0])
            patch = Patch(one.region, layout.lattice, kept)
            fills.append(Fill(one.part, patch, _fill_levels(one.part, patch, has_no_skin=treatment.has_no_skin)))
        measurements = Measurements(treatment.placements, plan.lesions, lesions)
        fill_of = {frame: fill for fill in fills for frame in fill.part.frames}
        changes = staged.deface(fill_of, measurements, has_no_skin=treatment.has_no_skin)
        if not changes.is_any and not original.result.has_head:
            return self._copied(staged)
        group = self.output.store.root / "defaced" / original.result.scan.id
        has_no_skin = treatment.has_no_skin or staged.is_outline
        release = audit_again(group, staged, fills, measurements, self.settings, has_no_skin=has_no_skin)
        if release.outcome != Outcome.WITHHELD:
            mask = self.output.masks / self.job.masks[original.result.scan.id]
            staged.write_mask(mask, [fill.patch for fill in fills])
        tissue_ml = None if original.is_mask or release.outcome == Outcome.WITHHELD else round(changes.tissue_ml, 1)
        return replace(release, voxels_changed=changes.voxels, ml_changed=changes.ml, tissue_ml=tissue_ml)


def _fill_levels(part: Original, patch: Patch, *, has_no_skin: bool) -> dict[int, Levels]:
    """One for each of its frames."""
    layout, modality = part.volume.layout, part.result.modality
    box = patch.region.box(layout.lattice)
    skin = None if has_no_skin else part.skin if part.locates_face else part.skin_around(patch.region.pose)
    places = [Voxels.at(layout.lattice.cropped(box), points) for points in level_points(patch.region, skin)]
    found: dict[int, list[list[np.ndarray]]] = {frame: [[np.zeros(0)], [np.zeros(0)]] for frame in part.frames}
    # A CT's levels are known, unless its other frames are channels of another kind.
    for frame, start, stored in (
        part.volume.slabs(box, part.frames) if modality != Modality.CT or layout.frames > 1 else ()
    ):
        real = layout.real(stored, (frame, box[0].start + start))
        for values, voxels in zip(found[frame], places, strict=True):
            sampled = real.ravel()[voxels.within(start, len(stored))[1]]
            values.append(sampled[np.isfinite(sampled)])
    return {
        frame: fill_levels(modality, np.concatenate(air), np.concatenate(tissue), part.levels)
        for frame, (air, tissue) in found.items()
    }

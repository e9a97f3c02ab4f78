"""Apply what people said of a study's scans: where a face is, and which uptakes are lesions."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from petveil.pipeline.defacing.uptake import BLUR_MM, Focus, focus_at
from petveil.pipeline.faces.examination import modality_of, overview_of
from petveil.pipeline.faces.marked import fit_marked_face
from petveil.pipeline.modality import Levels, estimate_levels
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.labels import SOFT_EDGE, Judgement
from petveil.stages.deface.original import Original
from petveil.storage.release.review.decisions import Act, Decision
from petveil.storage.release.review.findings import Finding
from petveil.storage.store.groups import Group
from petveil.storage.store.heads import HeadFacts
from petveil.storage.store.volume import Volume
from petveil.terms import Modality


def store_bare_head(group: Group, key: str, claimed: Modality | None) -> None:
    """For a scan that was read but not assessed: its modality and levels, which are all that writing it needs."""
    stored = (group / "volume").receipt()
    assert stored
    source = Volume.of(group / "volume", stored).source()
    modality = modality_of(source, preview := source.preview(), claimed)
    overview = overview_of(source, preview, modality)
    levels = estimate_levels(overview, modality)[0] if np.ptp(overview.values) else Levels(0, 1)
    (group / "head").write(key, HeadFacts(modality, levels, blank=False).stored())


def with_marked_face(file: Original, mark: Decision) -> Original | None:
    """The file with its head where the marks put it, or None if no face fits there."""
    if not (face := fit_marked_face(file.source, file.result.modality, file.levels, np.array(mark.points))):
        return None
    marked = copy(file)
    vars(marked).pop("skin", None)
    bare = HeadFacts(file.head.modality, file.levels, blank=False, is_located=True, shows_face=True)
    marked.head = replace(
        bare, pose=face.pose, skin_level=face.skin.level, closeness=face.closeness, likeness=face.likeness
    )
    marked.locates_face = True
    return marked


def uptake_rulings(job: StudyJob) -> list[tuple[str, Decision]]:
    """Each with its scan's id."""
    own = (result.scan.id for result in job.results if result.scan.id in job.decisions)
    return [(scan_id, ruling) for scan_id in own for ruling in job.decisions[scan_id].rulings if ruling.points]


def kept_foci(job: StudyJob, files: Sequence[Original]) -> list[Focus]:
    by_id = {file.result.scan.id: file for file in files}
    kept = [(by_id[scan_id], ruling) for scan_id, ruling in uptake_rulings(job) if ruling.act == Act.KEEP]
    return [focus for file, ruling in kept if (focus := focus_at(file.source, file.levels, np.array(ruling.points[0])))]


def is_near(focus: Focus, points: Sequence[Sequence[float]]) -> bool:
    """A ruling on an uptake holds for each PET of the study that shows it."""
    return any(np.linalg.norm(focus.peak - point) <= BLUR_MM for point in points)


def findings_of(job: StudyJob, judged: Mapping[str, Judgement], foci: Sequence[tuple[str, Focus]]) -> Iterator[Finding]:
    for scan_id, focus in foci:
        name = f"Uptake of {focus.times_soft_tissue:.0f} times the soft tissue, {focus.voxels.ml:.1f} ml"
        yield Finding(scan_id, name, None, point=focus.peak.round(1).tolist())
    for scan_id, ruling in uptake_rulings(job):
        yield Finding(scan_id, "Uptake", ruling.act == Act.KEEP, point=ruling.points[0])
    scans = {r.scan.id: r.scan for results in (job.results, job.nearby, *job.other_studies) for r in results}
    for scan_id, judgement in judged.items():
        scan = scans[scan_id]
        for (frame, value), is_kept in sorted(judgement.labels.items()):
            name = judgement.names.get(value) or ("The soft edge" if value == SOFT_EDGE else f"Label {value:g}")
            where = f"{scan.path.rpartition('/')[2]}{f', frame {frame}' if frame else ''}"
            yield Finding(scan_id, f"{name} of {where}", is_kept, label=(frame, value))

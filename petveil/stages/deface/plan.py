"""Decide what becomes of each file of a study: which region it gets, if any, and which lesions are kept."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from petveil.pipeline.defacing.checks import LESIONS_COVER, lesions_cover_face
from petveil.pipeline.defacing.extents import EXTENTS
from petveil.pipeline.defacing.region import Region
from petveil.pipeline.defacing.uptake import Focus, unmarked_foci
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.defacing.wrap import wraps_around
from petveil.pipeline.faces.remaining import SAME_HEAD_MM
from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.surface import tissue_level
from petveil.pipeline.surfaces.template import feature_rays
from petveil.settings import Settings
from petveil.stages.deface.guidance import findings_of, is_near, kept_foci, uptake_rulings, with_marked_face
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.labels import Judgement
from petveil.stages.deface.motion import split_by_motion
from petveil.stages.deface.original import Original
from petveil.stages.deface.study_masks import UnreadMaskError, judge_masks
from petveil.storage.release.review.findings import Findings, write_findings
from petveil.storage.store.groups import Store
from petveil.terms import Modality, Verdict

OUT_OF_PLACE = "no head was found in it, yet its view takes in the place where its study has a face; check its affine"
HOLLOW = "it is a hollow mask, in which a new face can be neither placed nor checked; fill it, or leave it out"
NO_FACE = "part of a head is in view, but no face was found to replace, here or in a file in which it lies alike"
MOVED = "the head moves, and in some frames its face cannot be placed; correct the motion, or leave those frames out"
WRAPPED = "its face runs out of the view and comes back in on the other side; undo the wrap"
TOO_SHALLOW = "it was defaced before, with a smaller extent than this; deface its original instead"
NO_LESION_MASK = "its study's mask could not be read, so its lesions could not be kept"
UNMARKED = "a PET of its study has focal uptake in the face that no mask marks; look at it, and mark what is to be kept"
NOT_AT_MARKS = "no face fits where its nose and eyes were marked; mark them again"


@dataclass(frozen=True)
class Placement:
    """A file, or those of its frames in which the head lay still, and the region to replace there."""

    part: Original
    region: Region


@dataclass(frozen=True)
class Treatment:
    """With placements, the file is defaced; with a refusal, withheld; with neither, its voxels are copied.

    A mask that `has_no_skin`, such as a skull's, has no surface to check, so its region is checked to be featureless.
    A file that is copied `by_decision` may hold a face.
    """

    placements: Sequence[Placement] = ()
    refusal: str | None = None
    has_no_skin: bool = False
    by_decision: bool = False


@dataclass
class StudyPlan:
    """`frames` counts the places in which the study's files have the head."""

    treatments: dict[str, Treatment] = field(default_factory=dict)
    lesions: list[Voxels] = field(default_factory=list)
    frames: int = 0


def plan_study(store: Store, job: StudyJob, originals: Sequence[Original], settings: Settings) -> StudyPlan:
    """Also stores the study's findings, for the person who reviews it."""
    marked = {
        file.result.scan.id: with_marked_face(file, standing.face)
        for file in originals
        if (standing := job.decisions.get(file.result.scan.id)) and standing.face
    }
    originals = [marked.get(file.result.scan.id) or file for file in originals]
    parts = {file: split_by_motion(file) for file in originals if file.result.verdict != Verdict.DEFACED}
    led = {scan_id for scan_id, file in marked.items() if file}
    leaders, regions = _place_regions([part for own in parts.values() for part in own], led, settings)
    placed = [Placement(part, region) for part, region in regions.items()]
    plan, judged, doubt = StudyPlan(frames=len(leaders)), {}, None
    try:
        judged = judge_masks(store, job, [one.part for one in placed], [one.region for one in leaders])
    except UnreadMaskError:
        doubt = NO_LESION_MASK
    plan.lesions = [lesion for judgement in judged.values() for lesion in judgement.lesions]
    plan.lesions += [focus.voxels for focus in kept_foci(job, originals)]
    foci = _open_foci(job, plan.lesions, placed)
    if any(judgement.is_too_large for judgement in judged.values()) or _lesions_cover(plan.lesions, placed):
        doubt = doubt or LESIONS_COVER
    doubt = doubt or (UNMARKED if foci else None)
    findings = Findings(list(findings_of(job, judged, foci)), plan.lesions, [focus.voxels for _, focus in foci])
    write_findings(store, min(job.paths), findings)
    for file, own in parts.items():
        if all(part in regions for part in own):
            treatment = _treat_scan([Placement(part, regions[part]) for part in own])
        elif len(own) > 1:
            treatment = Treatment(refusal=MOVED)
        elif judgement := judged.get(file.result.scan.id):
            same_grid = (one.region for one in placed if one.part.lattice.is_like(file.lattice))
            treatment = _treat_mask(file, next(same_grid, leaders[0].region), judgement)
        elif file.result.has_head:
            treatment = Treatment(refusal=HOLLOW if _is_hollow(file) else NO_FACE)
        else:
            is_suspect = not file.head.blank and any(_has_in_view(file, one.region) for one in leaders)
            treatment = Treatment(refusal=OUT_OF_PLACE if is_suspect else None)
        # A lesion's mask takes its outline from the skin, so it waits with the scans.
        is_concerned = treatment.placements or file.is_mask or file.result.has_head
        plan.treatments[file.result.scan.id] = Treatment(refusal=doubt) if doubt and is_concerned else treatment
    for file in (file for file in originals if file.head.defaced and file not in parts):
        is_enough = file.head.defaced and file.head.defaced.rank >= settings.defacing.extent.rank
        plan.treatments[file.result.scan.id] = Treatment(refusal=None if is_enough else TOO_SHALLOW)
    for scan_id in plan.treatments.keys() & job.decisions.keys():
        if job.decisions[scan_id].releases_unchanged:
            plan.treatments[scan_id] = Treatment(by_decision=True)
        elif scan_id in marked and not marked[scan_id]:
            plan.treatments[scan_id] = Treatment(refusal=NOT_AT_MARKS)
    return plan


def _place_regions(
    parts: Sequence[Original], marked: Collection[str], settings: Settings
) -> tuple[list[Placement], dict[Original, Region]]:
    """A marked face leads, or else the sharpest and surest in each place. All that lie as it does get its region."""
    leaders: list[Placement] = []
    regions = {}
    for part in sorted(parts, key=lambda part: (part.result.scan.id in marked, _fitness(part)), reverse=True):
        if leader := next((leader for leader in leaders if part.lies_as(leader.part)), None):
            regions[part] = leader.region
        elif part.locates_face and not _is_hollow(part) and not any(_is_inside(part, one.region) for one in leaders):
            assert part.pose is not None
            regions[part] = EXTENTS[settings.defacing.extent](part.skin, part.pose)
            leaders.append(Placement(part, regions[part]))
    return leaders, regions


def _lesions_cover(lesions: Sequence[Voxels], placed: Sequence[Placement]) -> bool:
    return any(lesions_cover_face(p.region, _near(lesions, p.region), p.part.lattice.spacing.max()) for p in placed)


def _open_foci(job: StudyJob, lesions: Sequence[Voxels], placed: Sequence[Placement]) -> list[tuple[str, Focus]]:
    """The focal uptakes that neither a mask nor a person has spoken for, each with the id of a PET that shows it."""
    settled, found = [ruling.points[0] for _, ruling in uptake_rulings(job)], []
    for one in (one for one in placed if one.part.result.modality == Modality.PET):
        largest = next(other for other in placed if other.part.result is one.part.result)
        kept = _near(lesions, one.region)
        kept = np.vstack([kept, transform(one.region.moved_from(largest.region), kept)])
        for focus in unmarked_foci(one.part.source, one.region, one.part.levels, kept):
            if not is_near(focus, settled):
                settled.append(tuple(focus.peak))
                found.append((one.part.result.scan.id, focus))
    return found


def _near(lesions: Sequence[Voxels], region: Region) -> np.ndarray:
    points = [lesion.between(region.box(lesion.lattice)[0]).points for lesion in lesions]
    return np.concatenate([np.zeros((0, 3)), *points])


def _treat_scan(placements: Sequence[Placement]) -> Treatment:
    is_wrapped = any(wraps_around(one.part.source, one.region, one.part.levels) for one in placements)
    return Treatment(refusal=WRAPPED) if is_wrapped else Treatment(placements)


def _treat_mask(file: Original, region: Region, judgement: Judgement) -> Treatment:
    """For a mask that does not follow the skin."""
    if file.result.has_head:
        assert file.pose is not None
        # A skull's or brain's outline fits the template at any turn, so only where it lies can be compared.
        if region.mm_from_head_at(file.pose) > SAME_HEAD_MM:
            return Treatment(refusal=HOLLOW if _is_hollow(file) else NO_FACE)
    elif not judgement.anatomy_in:
        return Treatment()
    if not all(lattice.is_like(file.lattice) for lattice in judgement.anatomy_in):
        return Treatment(refusal=OUT_OF_PLACE)
    return Treatment([Placement(file, region)], has_no_skin=True)


def _fitness(part: Original) -> tuple[bool, bool, bool, int, float, str]:
    sureness = round(part.head.likeness + part.head.coverage, 1)
    is_ct = part.result.modality == Modality.CT
    return part.locates_face, not part.is_mask, is_ct, len(part.frames), sureness, part.result.scan.path


def _is_hollow(file: Original) -> bool:
    """A mask of the air around a face, or of a thin shell of it."""
    if file.is_mask and file.locates_face and file.pose is not None:
        return (tissue_level(file.skin, file.pose) or 0) < 0.5
    return file.head.is_hollow


def _is_inside(file: Original, region: Region) -> bool:
    """Whether it is a mask whose face, below the eyes, lies in the region or beneath it, as a skull's does."""
    assert file.pose is not None
    points = transform(file.pose, feature_rays().points[feature_rays().points[:, 2] < 10])
    is_beneath = region.replacement.depth(transform(np.linalg.inv(region.anchor), points)) > 0
    return file.is_mask and bool((region.holds(points) | is_beneath).mean() > 0.98)


def _has_in_view(file: Original, region: Region) -> bool:
    points = transform(region.pose, feature_rays().points[::9])
    indices = transform(np.linalg.inv(file.lattice.affine), points)
    return bool(((indices > 0) & (indices < file.lattice.shape)).all(1).mean() > 0.5)

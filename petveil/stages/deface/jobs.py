"""Group audited files into studies to deface."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from petveil.settings import Settings
from petveil.stages.audit.mask_names import marks_lesions
from petveil.storage.cohort.scans import Cohort
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.release.earlier_names import Earlier
from petveil.storage.release.folder import Release
from petveil.storage.release.pseudonyms import identities, released_paths
from petveil.storage.release.review.decisions import Standing
from petveil.storage.store.groups import key_of
from petveil.storage.store.results import ScanResult
from petveil.terms import Outcome, Verdict

DEFACE_VERSION = 4
NO_SCAN = "it belongs to no scan, so what it marks was not kept in any; a manifest can say whose it is"


@dataclass(frozen=True)
class StudyJob:
    """`paths` and `masks` say, by scan id, where a file and the mask of its region go.

    Other files may mark its lesions too. `nearby` are its own unassessed files, and masks in no study with a scan, of
    this patient or below this study's folder. `other_studies` are the files of the patient's that have masks and scans.
    `identities` give each DICOM series its new UIDs and dates.
    """

    patient: str
    key: str
    results: list[ScanResult]
    paths: dict[str, str]
    masks: dict[str, str]
    nearby: list[ScanResult]
    other_studies: list[list[ScanResult]]
    identities: dict[str, Identity] = field(default_factory=dict, kw_only=True)
    #: By scan id, what people have decided of any of these files.
    decisions: dict[str, Standing] = field(default_factory=dict)


def plan_jobs(
    cohort: Cohort, results: Sequence[ScanResult], key: bytes | None, earlier: Earlier, settings: Settings
) -> tuple[list[StudyJob], list[Release]]:
    """The studies to work on, and the files that are withheld without trying."""
    paths = released_paths(cohort, key, earlier, settings.defacing.format == "nifti")
    keyed = identities(cohort, key, earlier) if any(scan.series for scan in cohort.scans) else {}
    masks = {scan_id: mask_name(path) for scan_id, path in released_paths(cohort, None).items()}
    studies = defaultdict(list)
    for result in results:
        studies[result.scan.patient, result.scan.study].append(result)
    strays: defaultdict[object, list[ScanResult]] = defaultdict(list)
    with_masks = defaultdict(list)
    for (patient, _), files in studies.items():
        if all(map(may_be_mask, files)):
            for mask in files:
                for owner in (patient, *PurePosixPath(mask.scan.path).parents[1:-1]):
                    strays[owner].append(mask)
        elif any(map(may_be_mask, files)):
            with_masks[patient].append(files)
    jobs = []
    for (patient, _), files in studies.items():
        if not (usable := [result for result in files if result.verdict != Verdict.UNASSESSED]):
            continue
        unassessed = [
            r for r in files if r.verdict == Verdict.UNASSESSED and (r.scan.claimed is None or may_be_mask(r))
        ]
        owners = (patient, *(PurePosixPath(result.scan.path).parent for result in files))
        filed_apart = {mask.scan.id: mask for owner in owners for mask in strays[owner]}.values()
        nearby = [] if all(map(may_be_mask, files)) else [*unassessed, *filed_apart]
        others = [study for study in with_masks[patient] if study is not files]
        ids = [result.scan.id for result in usable]
        inputs = list(map(_as_input, (*usable, *nearby, *(result for study in others for result in study))))
        # A file of an nnU-Net case that cannot be read holds back the rest, but only while it is there.
        broken = [result.scan.id for result in files if result.scan.is_of_case and result.verdict == Verdict.UNASSESSED]
        recipe = DEFACE_VERSION, settings.defacing.extent, settings.defacing.format
        job_key = key_of(*recipe, [paths[i] for i in ids], inputs, broken)
        own_paths, own_masks = {i: paths[i] for i in ids}, {i: masks[i] for i in ids}
        own_identities = {result.scan.id: keyed[result.scan.id] for result in usable if result.scan.series}
        jobs.append(StudyJob(patient, job_key, usable, own_paths, own_masks, nearby, others, identities=own_identities))
    return jobs, [
        Release.withheld(result, f"not assessed: {result.reason}", f"not assessed: {result.public_reason}")
        for result in results
        if result.verdict == Verdict.UNASSESSED
    ]


def note_unheeded_masks(jobs: Sequence[StudyJob], releases: Sequence[Release]) -> tuple[list[Release], int]:
    """Say which masks belong to no scan, and so may mark a lesion that was not kept; and count them."""
    if not any(release.outcome == Outcome.DEFACED and not may_be_mask(release.original) for release in releases):
        return list(releases), 0
    with_scans = {release.original.scan.patient for release in releases if not may_be_mask(release.original)}
    used = {mask.scan.id for job in jobs for mask in job.nearby}

    def noted(release: Release) -> Release:
        scan = release.original.scan
        is_stray = release.original.is_mask and scan.patient not in with_scans and scan.id not in used
        is_unheeded = is_stray and release.outcome == Outcome.NO_HEAD
        return replace(release, reason=f"{release.reason}; {NO_SCAN}") if is_unheeded else release

    told = list(map(noted, releases))
    return told, sum(new is not old for new, old in zip(told, releases, strict=True))


def may_be_mask(result: ScanResult) -> bool:
    is_unread = result.verdict == Verdict.UNASSESSED and result.scan.claimed is None
    return result.is_mask or (is_unread and marks_lesions(result.scan))


def _as_input(result: ScanResult) -> tuple[object, ...]:
    """All of a file that a defacing depends on."""
    scan = result.scan
    if result.verdict == Verdict.UNASSESSED:
        return scan.id, scan.stamp, result.public_reason, scan.structures
    return scan.id, result.keys["head"], result.keys.get("landmarks-none"), result.verdict, scan.structures


def mask_name(path: str) -> str:
    """The file's own name, so that two files never share a mask."""
    return path if split_ending(path)[1].lower() == ".nii.gz" else f"{path}.nii.gz"

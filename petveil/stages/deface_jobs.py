"""Group audited files into studies to deface."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from petveil.settings import Settings
from petveil.stages.mask_names import marks
from petveil.storage.cohort import Cohort
from petveil.storage.file_kinds import split_ending
from petveil.storage.pseudonyms import released_paths
from petveil.storage.release import Release
from petveil.storage.results import ScanResult
from petveil.storage.store import key_of

DEFACE_VERSION = 2
NO_LESION_MASK = "its study's mask was not assessed, so its lesions could not be kept"
NO_SCAN = "it belongs to no scan, so what it marks was not kept in any; a manifest can say whose it is"
AS_ANATOMY = "it was defaced as anatomy, so none of its labels was kept as a lesion; give lesions a mask of their own"


@dataclass(frozen=True)
class StudyJob:
    """`paths` and `masks` say, by scan id, where a file and the mask of its region go.

    `strays` may mark its lesions: masks in no study with a scan, of this patient or below this study's folder.
    """

    patient: str
    key: str
    results: list[ScanResult]
    paths: dict[str, str]
    masks: dict[str, str]
    strays: list[ScanResult]


def plan_jobs(
    cohort: Cohort, results: Sequence[ScanResult], key: bytes | None, settings: Settings
) -> tuple[list[StudyJob], list[Release]]:
    """The studies to work on, and the files that are withheld without trying."""
    paths = released_paths(cohort, key)
    masks = {scan_id: mask_name(path) for scan_id, path in released_paths(cohort, None).items()}
    studies = defaultdict(list)
    for result in results:
        studies[result.scan.patient, result.scan.study].append(result)
    strays: defaultdict[object, list[ScanResult]] = defaultdict(list)
    for (patient, _), files in studies.items():
        if all(map(_is_mask, files)):
            for mask in files:
                for owner in (patient, *PurePosixPath(mask.scan.path).parents[1:-1]):
                    strays[owner].append(mask)
    jobs, withheld = [], []
    for (patient, _), files in studies.items():
        owners = (patient, *(PurePosixPath(result.scan.path).parent for result in files))
        filed_apart = {mask.scan.id: mask for owner in owners for mask in strays[owner]}.values()
        lacks_mask = any(r.verdict == "unassessed" and _is_mask(r) for r in (*files, *filed_apart))
        nearby = [stray for stray in filed_apart if stray.verdict != "unassessed"]
        usable = []
        for result in files:
            if result.verdict == "unassessed":
                withheld.append(
                    Release.withheld(result, f"not assessed: {result.reason}", f"not assessed: {result.public_reason}")
                )
            elif lacks_mask and any(other.has_head for other in files):
                withheld.append(Release.withheld(result, NO_LESION_MASK))
            else:
                usable.append(result)
        if usable:
            ids = [result.scan.id for result in usable]
            inputs = [
                (
                    r.scan.id,
                    paths[r.scan.id],
                    r.keys["head"],
                    r.keys.get("landmarks-none"),
                    r.verdict,
                    r.scan.structures,
                )
                for r in (*usable, *nearby)
            ]
            # A file of an nnU-Net case that cannot be read holds back the rest, but only while it is there.
            broken = [result.scan.id for result in files if result.scan.is_of_case and result not in usable]
            job_key = key_of(DEFACE_VERSION, settings.defacing.extent, inputs, broken)
            jobs.append(
                StudyJob(patient, job_key, usable, {i: paths[i] for i in ids}, {i: masks[i] for i in ids}, nearby)
            )
    return jobs, withheld


def note_unheeded_masks(jobs: Sequence[StudyJob], releases: Sequence[Release]) -> tuple[list[Release], int]:
    """Say which masks may mark a lesion that was not kept, and count them."""
    if not any(release.outcome == "defaced" and not _is_mask(release.original) for release in releases):
        return list(releases), 0
    with_scans = {release.original.scan.patient for release in releases if not _is_mask(release.original)}
    used = {stray.scan.id for job in jobs if job.patient in with_scans for stray in job.strays}

    def noted(release: Release) -> Release:
        scan = release.original.scan
        if release.original.modality != "label":
            return release
        if release.outcome == "defaced" and marks(scan.path, scan.structures) == "lesions":
            return replace(release, reason=f"{release.reason}; {AS_ANATOMY}")
        if release.outcome == "no_head" and scan.patient not in with_scans and scan.id not in used:
            return replace(release, reason=f"{release.reason}; {NO_SCAN}")
        return release

    told = list(map(noted, releases))
    return told, sum(new is not old for new, old in zip(told, releases, strict=True))


def _is_mask(result: ScanResult) -> bool:
    is_unread = result.verdict == "unassessed" and result.scan.claimed is None
    return result.modality == "label" or (is_unread and marks(result.scan.path, result.scan.structures) == "lesions")


def mask_name(path: str) -> str:
    """The file's own name, so that two files never share a mask."""
    return path if split_ending(path)[1].lower() == ".nii.gz" else f"{path}.nii.gz"

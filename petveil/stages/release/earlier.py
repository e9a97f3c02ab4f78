"""What a run does about scans that were released before it: stop, keep them as they are, or let them go."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from petveil.errors import ScanError
from petveil.settings import Defacing, Settings
from petveil.stages.audit.plan import stored_result
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.release.withdrawn import some_of, withdrawn_among
from petveil.storage.cohort.content import sha256_by_file
from petveil.storage.cohort.scans import Cohort, ScanFile
from petveil.storage.files import Location, StopError
from petveil.storage.formats import NIFTI, format_of
from petveil.storage.release import manifest
from petveil.storage.release.companions.credits import check_description, is_description
from petveil.storage.release.folder import Release
from petveil.storage.release.key import check_key
from petveil.storage.release.register import Register, Registered
from petveil.storage.store.groups import Store
from petveil.storage.store.results import ScanResult
from petveil.terms import Verdict

LACKS_SCANS = "the source lacks scans that were released earlier; set defacing.add to keep them, or defacing.prune"
SAME_PATHS = "the source has other scans at the paths of some released earlier; `petveil status` gives the cause"
DICOM_NEEDS_A_KEY = "DICOM is released under pseudonyms, keyed UIDs and moved dates; leave out --keep-names"
MASK_ELSEWHERE = (
    "its study's mask was released from another batch, so its lesions could not be kept; give them together"
)


def check_rerun(
    key_file: Location | None, defacing: Defacing, store: Store, register: Register, cohort: Cohort
) -> None:
    """Stop a run that would rename, delete or overwrite what the folder has released."""
    out, entries = store.root.location.parent, register.scans.values()
    if not key_file and any(scan.series and not scan.unreadable for scan in cohort.scans):
        raise StopError(DICOM_NEEDS_A_KEY)
    check_key(out, key_file, register.key, ((e.scan.patient, e.scan.path, e.path) for e in entries))
    for path in filter(is_description, register.shared_companions()):
        check_description(out / "cohort" / path)
    if defacing.prune:
        return
    present = {scan.id: scan for scan in cohort.scans}
    withdrawn = withdrawn_among(store, [entry.scan for entry in entries])
    standing = [entry for entry in entries if entry.scan.id not in withdrawn]
    at_hand = [(present[entry.scan.id], entry) for entry in standing if entry.scan.id in present]
    if others := _of_another_batch(store, cohort.root, at_hand):
        raise StopError(
            f"{cohort.root}: it has other scans at paths from which {out} released some earlier: {some_of(others)}. "
            "Nothing was changed. To keep both with --add, give this batch's patients folders or names of their own; "
            "to replace the earlier scans, give --prune",
            SAME_PATHS,
        )
    if not defacing.add and (absent := [entry.scan.path for entry in standing if entry.scan.id not in present]):
        raise StopError(
            f"{cohort.root}: it lacks {len(absent):,} of the scans that {out} released earlier: {some_of(absent)}. "
            "Nothing was changed. Give --add to keep them in the release, or --prune to remove them; "
            "if they lie on a mounted drive, check that it is mounted",
            LACKS_SCANS,
        )


def absent_scans(store: Store, register: Register, source: Cohort) -> list[Registered]:
    """The released scans that are not in `source`, other than those of patients who withdrew."""
    gone = withdrawn_among(store, [entry.scan for entry in register.scans.values()])
    gone |= {scan.id for scan in source.scans}
    return [entry for scan_id, entry in register.scans.items() if scan_id not in gone]


def kept_releases(
    store: Store, register: Register, results: Sequence[ScanResult], absent: Sequence[Registered]
) -> dict[str, Release]:
    """By id, the releases that stay as they are: of scans that this run cannot read, and of those that rest on them.

    Defaced again without its study's CT or its patient's mask, a scan could lose a lesion that it has now.
    """
    earlier = [(result, register.scans[result.scan.id]) for result in results if result.scan.id in register.scans]
    unread = [(result, entry) for result, entry in earlier if result.verdict == Verdict.UNASSESSED]
    lacking = [*((entry.scan, entry) for entry in absent), *((result.scan, entry) for result, entry in unread)]
    studies = {(scan.patient, scan.study) for scan, _ in lacking}
    studies |= {(entry.scan.patient, entry.scan.study) for _, entry in lacking}
    patients = {name for scan, entry in lacking if _is_mask(entry) for name in (scan.patient, entry.scan.patient)}

    def rests_on_them(result: ScanResult, entry: Registered) -> bool:
        names = (result.scan, entry.scan)
        is_near = any(scan.patient in patients or (scan.patient, scan.study) in studies for scan in names)
        return is_near and entry.digest in (None, digest_of(store, result.scan.id))

    return {entry.scan.id: entry.release for entry in absent} | {
        result.scan.id: replace(entry.release, original=result)
        for result, entry in earlier
        if result.verdict == Verdict.UNASSESSED or rests_on_them(result, entry)
    }


def without_their_masks(results: Sequence[ScanResult], absent: Sequence[Registered]) -> list[Release]:
    """Withhold each head whose study has a mask that this source lacks."""
    studies = {(entry.scan.patient, entry.scan.study) for entry in absent if _is_mask(entry)}
    return [
        Release.withheld(result, MASK_ELSEWHERE)
        for result in results
        if result.has_head and (result.scan.patient, result.scan.study) in studies
    ]


def moved_scans(store: Store, jobs: Sequence[StudyJob], entries: Sequence[Registered]) -> set[str]:
    """The ids of those entries whose very scans this source releases at the same place, from another path."""
    taking = {path: scan_id for job in jobs for scan_id, path in job.paths.items()}
    return {e.scan.id for e in entries if e.path in taking and e.digest == digest_of(store, taking[e.path])}


def check_places(jobs: Sequence[StudyJob], kept: Mapping[str, Release]) -> None:
    taken = {release.path for release in kept.values()}
    new = ((result.scan, job) for job in jobs for result in job.results if result.scan.id not in kept)
    if clashing := [scan.path for scan, job in new if job.paths[scan.id] in taken]:
        raise StopError(
            f"{some_of(clashing)}: this would take the released name of another scan, which is kept. The release was "
            "not changed. Give this batch's patients or studies names of their own, or replace that scan with --prune",
            SAME_PATHS,
        )


def is_stored(store: Store, release: Release, settings: Settings) -> bool:
    """Whether the store still has the results by which a kept scan is matched and shown."""
    audited = stored_result(store, release.original.scan, settings)
    receipt = (store.root / "defaced" / release.original.scan.id).receipt()
    return bool(audited and audited.keys == release.original.keys and receipt and receipt.facts["keys"] == release.keys)


def digest_of(store: Store, scan_id: str) -> str | None:
    receipt = (store.root / "scans" / scan_id / "volume").receipt(whole=False)
    return receipt.facts["digest"] if receipt else None


def _is_mask(entry: Registered) -> bool:
    return entry.release.original.is_mask


def _of_another_batch(store: Store, root: Location, pairs: Sequence[tuple[ScanFile, Registered]]) -> list[str]:
    """The paths that hold other scans now. In the same folder, that is a correction, unless it is so of them all."""
    scans = [(scan, entry) for scan, entry in pairs if not _is_mask(entry)]
    if len(scans) > 1 and all(_is_another_scan(root, *pair) for pair in scans):
        return [scan.path for scan, _ in scans]
    moved = [(scan, entry) for scan, entry in pairs if entry.source != str(root)]
    differs = store.each(lambda pair: _is_another_scan(root, *pair), moved)
    return [scan.path for (scan, _), is_other in zip(moved, differs, strict=True) if is_other]


def _is_another_scan(root: Location, scan: ScanFile, entry: Registered) -> bool:
    if scan.unreadable or scan.stamp == entry.scan.stamp:
        return False
    try:
        found = sha256_by_file(root, scan)
    except PermissionError, FileNotFoundError, ScanError:  # the audit gives the cause, and the release stays
        return False
    # A series is the same whatever its files are called, and also once more of its slices have arrived.
    return not {*entry.release.inputs.values()} <= {*found.values()} if scan.series else found != entry.release.inputs


def with_the_folders_format(settings: Settings, out: Location, register: Register) -> Settings:
    """Unless the user names another, a folder goes on in its format. An interrupted run leaves no manifest to tell."""
    if not register.scans or "format" in settings.defacing.model_fields_set:
        return settings
    if (out / manifest.NAME).exists():
        is_nifti = manifest.read_manifest(out)["settings"].get("defacing", {}).get("format") == "nifti"
    else:
        is_nifti = any(format_of(e.path) == NIFTI != format_of(e.scan.path) for e in register.scans.values())
    defacing = settings.defacing.model_copy(update={"format": "nifti"})
    return settings.model_copy(update={"defacing": defacing}) if is_nifti else settings


def with_the_folders_extent(settings: Settings, register: Register) -> Settings:
    """Unless the user names another, a folder goes on replacing as much as it did."""
    earlier = [entry.release.extent for entry in register.scans.values() if entry.release.extent]
    if not earlier or "extent" in settings.defacing.model_fields_set:
        return settings
    defacing = settings.defacing.model_copy(update={"extent": max(earlier, key=lambda extent: extent.rank)})
    return settings.model_copy(update={"defacing": defacing})


def wholly_replaced(before: Register, after: Register) -> set[str]:
    """The names that now stand for other scans altogether, and so perhaps for another person."""
    old, new = ({(entry.scan.patient, entry.digest) for entry in one.scans.values()} for one in (before, after))
    return {patient for patient, _ in old} - {patient for patient, _ in old & new}

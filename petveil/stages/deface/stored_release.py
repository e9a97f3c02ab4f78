"""Find the releases that still stand. Light enough for a rerun with nothing to do."""

from collections.abc import Sequence
from dataclasses import replace

from petveil.stages.deface.jobs import StudyJob
from petveil.storage.release.folder import OutputFolder, Release
from petveil.storage.release.register import Register
from petveil.storage.store.results import ScanResult
from petveil.terms import Outcome


def stored_release(output: OutputFolder, job: StudyJob, result: ScanResult) -> Release | None:
    receipt = (output.store.root / "defaced" / result.scan.id).receipt(job.key)
    release = Release.read(result, receipt.facts) if receipt else None
    if release and release.outcome == Outcome.DEFACED and not (output.masks / job.masks[result.scan.id]).exists():
        return None
    return release


def standing_releases(output: OutputFolder, register: Register, jobs: Sequence[StudyJob]) -> dict[str, Release]:
    """By id, the stored releases whose files wait, or lie untouched in the cohort."""
    found = output.store.each(lambda job: [stored_release(output, job, result) for result in job.results], jobs)
    stored = {release.original.scan.id: release for releases in found for release in releases if release}
    stamps = output.stamps(path for release in stored.values() for path in release.files)
    standing = {}
    for scan_id, release in stored.items():
        entry, stamp = register.scans.get(scan_id), release.stamp_among(stamps)
        as_published = entry.release.stamp if entry and entry.release.files == release.files else None
        if stamp and stamp in (release.stamp, as_published):
            standing[scan_id] = replace(release, stamp=stamp)
        elif not release.path or output.is_waiting(release):
            standing[scan_id] = release
    return standing

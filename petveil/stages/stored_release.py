"""Find the releases that still stand. Light enough for a rerun with nothing to do."""

from petveil.stages.deface_jobs import StudyJob
from petveil.storage.release import Release, Shelf
from petveil.storage.results import ScanResult


def stored_release(shelf: Shelf, job: StudyJob, result: ScanResult) -> Release | None:
    receipt = (shelf.store.root / "defaced" / result.scan.id).receipt(job.key)
    release = Release(result, **receipt.facts) if receipt else None
    if release and release.outcome == "defaced" and not (shelf.masks / job.masks[result.scan.id]).exists():
        return None
    return release

"""Deface one study: write each file to staging, read it back, audit it again, and release it only if it passes."""

import secrets
from dataclasses import replace

from petveil.settings import Settings
from petveil.stages.deface_file import FileWriter
from petveil.stages.deface_jobs import StudyJob
from petveil.stages.deface_plan import StudyPlan, plan_study
from petveil.stages.models import landmarker
from petveil.stages.original import Original
from petveil.stages.stored_release import stored_release
from petveil.storage.digests import sha256_of
from petveil.storage.files import Location
from petveil.storage.page_cache import evict
from petveil.storage.release import Release, Shelf
from petveil.storage.store import remove_folder


def deface_study(shelf: Shelf, cohort: Location, job: StudyJob, settings: Settings) -> list[Release]:
    landmarker(shelf.store)
    originals = [Original(shelf.store, result) for result in job.results]
    plan: StudyPlan | None = None
    releases = []
    for original in originals:
        release = stored_release(shelf, job, original.result)
        if release is None or not _is_in_place(shelf, release):
            plan = plan or plan_study(shelf.store, job, originals, settings)
            release = _treat(FileWriter(shelf, cohort, job, original, settings), plan)
        elif release.path:
            release = replace(release, stamp=shelf.stamps([release.path])[release.path])
        group = shelf.store.root / "defaced" / original.result.scan.id
        group.write(job.key, release.facts(), files=group.holdings(*release.keys))
        releases.append(release)
    return releases


def _is_in_place(shelf: Shelf, release: Release) -> bool:
    if release.path is None:
        return True
    stamp = shelf.stamps([release.path]).get(release.path)
    return stamp == release.stamp or (stamp is not None and sha256_of(shelf.cohort / release.path) == release.sha256)


def _treat(writer: FileWriter, plan: StudyPlan) -> Release:
    shelf, scan = writer.shelf, writer.original.result.scan
    path = writer.job.paths[scan.id]
    (shelf.store.root / "defaced" / scan.id).remove()
    (shelf.cohort / path).unlink(missing_ok=True)
    folder = shelf.staging / secrets.token_hex(8)
    staged = tuple(folder / part.rpartition("/")[2] for part in scan.parts)
    try:
        release = writer.write(staged, plan)
        if release.outcome != "withheld":
            own = staged[scan.parts.index(scan.path)]
            release = replace(release, path=path, sha256=sha256_of(own))
            evict(own)
            release = replace(release, stamp=shelf.publish(own, path))
    finally:
        remove_folder(folder)
    return replace(release, frames=plan.frames, computed=True)

"""Deface one study: write each file to staging, audit it again, and let it wait for release if it passes."""

import secrets
from collections.abc import Collection
from dataclasses import replace

from petveil.settings import Settings
from petveil.stages.audit.models import landmarker
from petveil.stages.deface.file import FileWriter
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.original import Original
from petveil.stages.deface.plan import StudyPlan, plan_study
from petveil.stages.deface.second_audit import FLOOR
from petveil.stages.deface.stored_release import stored_release
from petveil.storage.digests import sha256_of
from petveil.storage.files import Location
from petveil.storage.release.folder import OutputFolder, Release
from petveil.storage.store.groups import remove_folder


def deface_study(
    output: OutputFolder, cohort: Location, job: StudyJob, settings: Settings, passed_over: Collection[str] = ()
) -> list[Release]:
    """Files whose ids are `passed_over` inform the study's plan, and are not written."""
    landmarker(output.store)
    originals = [Original(output.store, result) for result in job.results]
    plan: StudyPlan | None = None
    releases = []
    for original in (one for one in originals if one.result.scan.id not in passed_over):
        release = stored_release(output, job, original.result)
        if release is None or not _is_in_place(output, release):
            plan = plan or plan_study(output.store, job, originals, settings)
            release = _treat(FileWriter(output, cohort, job, original, settings), plan)
        elif release.path and not output.is_waiting(release):
            release = replace(release, stamp=release.stamp_among(output.stamps(release.files)))
        group = output.store.root / "defaced" / original.result.scan.id
        group.write(job.key, release.facts(), files=group.holdings(*release.keys.keys() - {FLOOR}))
        answer = replace(original.result, scan=original.result.scan.without_headers())
        releases.append(replace(release, original=answer))
    return releases


def _is_in_place(output: OutputFolder, release: Release) -> bool:
    if release.path is None or output.is_waiting(release):
        return True
    if (stamp := release.stamp_among(output.stamps(release.files))) is None:
        return False
    return stamp == release.stamp or all(sha256_of(output.cohort / path) == sha for path, sha in release.files.items())


def _treat(writer: FileWriter, plan: StudyPlan) -> Release:
    output, scan = writer.output, writer.original.result.scan
    (output.store.root / "defaced" / scan.id).remove()
    folder = output.staging / secrets.token_hex(8)
    try:
        release = writer.write(folder, plan)
    finally:
        remove_folder(folder)
    return replace(release, frames=plan.frames, computed=True)

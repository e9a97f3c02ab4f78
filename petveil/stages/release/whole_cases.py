"""Release an nnU-Net case whole or not at all: one that lacks a channel or its label stops the whole training."""

from collections.abc import Sequence
from dataclasses import replace

from petveil.stages.deface.jobs import StudyJob
from petveil.storage.release.folder import OutputFolder, Release
from petveil.terms import Outcome

BROKEN_CASE = "another file of its nnU-Net case was withheld, and nnU-Net refuses a case that lacks one"


def withhold_broken_cases(output: OutputFolder, jobs: Sequence[StudyJob], releases: Sequence[Release]) -> list[Release]:
    """The new receipts keep a rerun from defacing these files again, until their study changes."""
    broken = {_case_of(release) for release in releases if release.outcome == Outcome.WITHHELD} - {None}
    keys = {result.scan.id: job.key for job in jobs for result in job.results}

    def withhold(release: Release) -> Release:
        withheld = Release.withheld(release.original, BROKEN_CASE)
        scan_id = release.original.scan.id
        (output.store.root / "defaced" / scan_id).write(keys[scan_id], withheld.facts())
        return replace(withheld, computed=release.computed)

    return [withhold(release) if release.path and _case_of(release) in broken else release for release in releases]


def _case_of(release: Release) -> tuple[str, str] | None:
    scan = release.original.scan
    return (scan.patient, scan.study) if scan.is_of_case else None

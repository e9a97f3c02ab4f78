"""The steps of a defacing that carry out what people have decided."""

from collections.abc import Sequence
from dataclasses import replace

from petveil.flows.run import Run
from petveil.stages.attempt import LazyFunction
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.review.applying import Decided, stored_volume
from petveil.storage.release.folder import Release
from petveil.storage.store.groups import key_of
from petveil.storage.store.results import ScanResult
from petveil.terms import Verdict


def as_decided(run: Run, results: Sequence[ScanResult], decided: Decided) -> list[ScanResult]:
    """For the defacing alone, a scan that a person marked or released is a head, even if it was not assessed."""
    found, futures = [], []
    for result in results:
        if decided.to_be_written(result) and result.has_failed and (volume := stored_volume(run.store, result.scan)):
            group, key = run.store.root / "scans" / result.scan.id, key_of("bare", volume.key, result.scan.claimed)
            if not (group / "head").receipt(key):
                work = LazyFunction("petveil.stages.deface.guidance:store_bare_head")
                futures.append(run.workers.submit(work, group, key, result.scan.claimed))
            result = replace(result, keys={"volume": volume.key, "head": key})
        found.append(result)
    run.all_of("Reading the scans that were decided on", futures)

    def as_head(result: ScanResult) -> ScanResult:
        if not decided.to_be_written(result) or "head" not in result.keys:
            return result
        head = (run.store.root / "scans" / result.scan.id / "head").receipt(whole=False)
        is_raised = result.verdict == Verdict.UNASSESSED or decided.on(result.scan.id).face
        return replace(result, verdict=Verdict.HEAD, modality=head.facts["modality"]) if head and is_raised else result

    return list(map(as_head, found))


def with_decisions_credited(
    run: Run, jobs: Sequence[StudyJob], releases: Sequence[Release], decided: Decided
) -> list[Release]:
    """The receipt of a copy says `no_head`. That of one released by decision is corrected, so that nothing does."""
    keys = {scan_id: job.key for job in jobs for scan_id in job.paths}
    credited = list(map(decided.credited, releases))
    for old, new in zip(releases, credited, strict=True):
        if new.outcome != old.outcome:
            (run.store.root / "defaced" / new.original.scan.id).write(keys[new.original.scan.id], new.facts())
    return credited

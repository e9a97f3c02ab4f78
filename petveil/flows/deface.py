"""The defacing flow: audit, deface each study, audit again against the originals, and write the evidence."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from petveil.errors import PetveilError, ScanError
from petveil.flows.audit import Summary, publish, review, trouble_in
from petveil.flows.matching import match
from petveil.flows.progress import progress
from petveil.flows.run import Choice, Run, futures_in, open_run, public_cause
from petveil.report.deface import deface_report
from petveil.report.headline import faces_still_match, main_entries
from petveil.settings import Settings
from petveil.stages.attempt import Later
from petveil.stages.deface_jobs import StudyJob, note_unheeded_masks, plan_jobs
from petveil.stages.deface_summary import lesion_rows, release_sheets, release_summary, series_after
from petveil.stages.series import MATCH_COLUMNS, audit_series, match_rows, summarise
from petveil.stages.stored_release import stored_release
from petveil.stages.summary import audit_summary, scan_rows
from petveil.stages.whole_cases import withhold_broken_cases
from petveil.storage.companions import companions
from petveil.storage.files import Location, is_inside, locate, write_csv
from petveil.storage.ledger import AS_DEFACED, Ledger
from petveil.storage.manifest import NAME as MANIFEST
from petveil.storage.manifest import write_manifest
from petveil.storage.output_folder import check_output, drop_kept_report
from petveil.storage.pseudonyms import load_key
from petveil.storage.release import LESION_COLUMNS, RELEASE_COLUMNS, Release, Shelf
from petveil.storage.results import SCAN_COLUMNS, ScanResult


def run_deface(cohort: Location, out: Location, settings: Settings, choice: Choice) -> Summary:
    key_file = locate(settings.defacing.key_file) if settings.defacing.key_file else out / "pseudonyms.key"
    if is_inside(out, cohort):
        raise PetveilError(f"{out}: the output folder is inside the cohort, which is never changed; choose one outside")
    check_output(out, {"the cohort": cohort, "the secret key": key_file}, defacing=True)
    # The evidence rests on the default picture, on which landmarks are found most readily.
    kept = {
        name: getattr(settings, name) for name in ("min_confidence", "settle_seconds", "models", "defacing", "compute")
    }
    settings = Settings.model_construct(matchers=tuple(dict.fromkeys(("surface", "head", *settings.matchers))), **kept)
    with open_run("deface", cohort, out, settings) as run:
        shelf = Shelf(out, run.store)
        shelf.claim()
        key = None if settings.defacing.keep_names else load_key(key_file)
        started = run.start_scans(choice)
        audits = futures_in(started)
        has_work = bool(audits) or not (out / MANIFEST).exists()

        def deface() -> Summary:
            with progress("Auditing", audits):
                results = run.finish_scans(started)
            jobs, releases = plan_jobs(run.cohort, results, key, settings)
            releases, set_aside = _release(run, shelf, jobs, releases)
            left_out = _complete(run, shelf, jobs, releases, key)
            releases, unheeded = note_unheeded_masks(jobs, releases)
            return _report(run, results, releases, release_summary(releases, left_out, set_aside, unheeded))

        return run.tracker.flow("deface", deface, trouble=trouble_in, has_work=has_work)


def _release(run: Run, shelf: Shelf, jobs: Sequence[StudyJob], withheld: list[Release]) -> tuple[list[Release], int]:
    stored = run.each(lambda job: [stored_release(shelf, job, result) for result in job.results], jobs)
    standing = [release for found in stored for release in found if release]
    stamps = shelf.stamps(release.path for release in standing if release.path)
    aliases = [run.store.alias(job.patient) for job in jobs]
    shelf.claim(
        scans={path: alias for job, alias in zip(jobs, aliases, strict=True) for path in job.paths.values()},
        masks={path: alias for job, alias in zip(jobs, aliases, strict=True) for path in job.masks.values()},
    )
    ledger = Ledger(run.store)
    ledger.list_scans(ledger.scans(), AS_DEFACED)
    shelf.clear_staging()
    # Whatever no longer has a receipt leaves the shared folder before anything else happens.
    set_aside = shelf.keep_only([*(release.path for release in standing if release.path), *shelf.claimed("companions")])
    run.store.section("defaced").keep_only(result.scan.id for job in jobs for result in job.results)

    def finish(job: StudyJob, future: Future[list[Release]]) -> list[Release]:
        try:
            return future.result()
        except ScanError as error:
            return [
                replace(Release.withheld(result, str(error), public_cause(error)), computed=True)
                for result in job.results
            ]

    waits: defaultdict[str, list[Callable[[], Any]]] = defaultdict(list)
    futures: list[Future[list[Release]]] = []
    busy = set()
    for job, found in zip(jobs, stored, strict=True):
        if all(release and (not release.path or stamps.get(release.path) == release.stamp) for release in found):
            waits[job.patient].append(partial(list, found))
            continue
        if not futures:
            (run.out / MANIFEST).unlink(missing_ok=True)
        work = Later("petveil.stages.deface:deface_study")
        timeout = run.settings.compute.timeout_seconds * len(job.results)
        futures.append(run.workers.submit(work, shelf, run.cohort.root, job, run.settings, timeout=timeout))
        waits[job.patient].append(partial(finish, job, futures[-1]))
        busy.add(job.patient)
    with progress("Defacing", futures):
        studies = run.by_patient("Defacing", waits, busy, trouble=_causes)
    shelf.clear_staging()
    releases = sorted([*withheld, *(r for study in studies for r in study)], key=lambda r: r.original.scan.path)
    releases = withhold_broken_cases(shelf, jobs, releases)
    _note_withheld(ledger, releases)
    return releases, set_aside


def _note_withheld(ledger: Ledger, releases: Sequence[Release]) -> None:
    noted = ledger.failures()
    for release in releases:
        scan_id = release.original.scan.id
        if release.outcome != "withheld":
            if scan_id in noted:
                ledger.clear_failure(scan_id)
        elif release.original.verdict != "unassessed":
            ledger.note_failure(scan_id, f"withheld: {release.reason}", release.public_reason, withheld=True)


def _causes(releases: Sequence[Release]) -> str:
    return "; ".join(dict.fromkeys(release.public_reason for release in releases if release.outcome == "withheld"))


def _complete(run: Run, shelf: Shelf, jobs: Sequence[StudyJob], releases: Sequence[Release], key: bytes | None) -> int:
    """Add the files that keep the layout valid, and write the manifest. Gives the number of files left out."""
    released = {release.original.scan.id: release.path for release in releases if release.path}
    extra = companions(run.cohort, released, key)
    masks = {scan_id: path for job in jobs for scan_id, path in job.masks.items()}
    files = shelf.settle(
        {release.path: release.sha256 for release in releases if release.path and release.sha256},
        [masks[release.original.scan.id] for release in releases if release.outcome == "defaced"],
        extra.files,
    )
    inputs = {path: digest for release in releases for path, digest in release.inputs.items()}
    write_manifest(run.out, files=files, inputs=inputs, settings=run.settings.shareable())
    left_out = [(r.original.scan.path, f"withheld: {r.reason}") for r in releases if not r.path] + extra.left_out
    write_csv(run.out / "left_out.csv", ("path", "reason"), ({"path": p, "reason": why} for p, why in sorted(left_out)))
    return len(extra.left_out)


def _report(run: Run, results: list[ScanResult], releases: list[Release], released: dict[str, Any]) -> Summary:
    before = audit_series(results, run.settings)
    stages = [("before", "PET", series) for series in before] + [
        ("after", *pair) for pair in series_after(releases, run.settings)
    ]
    matched = list(zip(stages, match(run, [series for _, _, series in stages]), strict=True))
    review(run, release_sheets(releases), results)
    rows = [row | release.row() for row, release in zip(scan_rows(results), releases, strict=True)]
    write_csv(run.out / "scans.csv", (*SCAN_COLUMNS, *RELEASE_COLUMNS), rows)
    write_csv(run.out / "lesions.csv", LESION_COLUMNS, lesion_rows(releases))
    rows = [row | {"stage": stage} for (stage, _, series), found in matched for row in match_rows(series, found)]
    write_csv(run.out / "matches.csv", (*MATCH_COLUMNS, "stage"), rows)
    summary = audit_summary(
        run.cohort, results, [(s, m) for (stage, _, s), m in matched if stage == "before"], run.settings
    )
    for name, other_studies in (("matching", False), ("matching_other_studies", True)):
        summary[name] = [
            entry | {"stage": stage, "query": modality}
            for (stage, modality, series), found in matched
            if (entry := summarise(series, found, other_studies=other_studies))
        ]
    summary |= released | {"faces_still_match": faces_still_match(main_entries(summary))}
    drop_kept_report(run.out)
    return publish(run, summary, list(map(_as_counted, releases)), deface_report(summary))


def _as_counted(release: Release) -> ScanResult:
    """To an operator, a withheld file is a failed one."""
    result = release.original
    if release.outcome == "withheld" and result.verdict != "unassessed":
        result = replace(result, verdict="unassessed", reason=release.reason, public_reason=release.public_reason)
    return replace(result, computed=result.computed or release.computed)

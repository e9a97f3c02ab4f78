"""The audit flow: verdicts, matching, review sheets and report."""

import time
from collections.abc import Sequence
from typing import Any

from petveil.flows.matching import match
from petveil.flows.progress import progress
from petveil.flows.run import Choice, Run, futures_in, open_run
from petveil.report.audit import audit_report
from petveil.settings import Settings
from petveil.stages.review import Sheet, audit_sheets, draw_sheet, tidy_review, write_review_index
from petveil.stages.series import MATCH_COLUMNS, audit_series, match_rows
from petveil.stages.summary import audit_summary, run_counts, scan_rows
from petveil.storage.files import Location, write_csv, write_file, write_json
from petveil.storage.results import SCAN_COLUMNS, ScanResult

Summary = dict[str, Any]


def run_audit(cohort: Location, out: Location, settings: Settings, choice: Choice) -> Summary:
    with open_run("audit", cohort, out, settings) as run:
        started = run.start_scans(choice)
        jobs = futures_in(started)

        def audit() -> Summary:
            with progress("Auditing", jobs):
                results = run.finish_scans(started)
            series = audit_series(results, settings)
            matched = list(zip(series, match(run, series), strict=True))
            review(run, audit_sheets(results), results)
            write_csv(out / "scans.csv", SCAN_COLUMNS, scan_rows(results))
            write_csv(out / "matches.csv", MATCH_COLUMNS, (row for pair in matched for row in match_rows(*pair)))
            summary = audit_summary(run.cohort, results, matched, settings)
            return publish(run, summary, results, audit_report(summary))

        return run.tracker.flow("audit", audit, trouble=trouble_in, has_work=bool(jobs))


def review(run: Run, sheets: Sequence[Sheet], results: Sequence[ScanResult]) -> None:
    drawing = [run.workers.submit(draw_sheet, run.store, run.out, sheet) for sheet in tidy_review(run.out, sheets)]
    run.all_of("Drawing review sheets", drawing)
    write_review_index(run.out, sheets, results)


def publish(run: Run, summary: Summary, results: Sequence[ScanResult], report: str) -> Summary:
    """Write the two shareable files, and show Prefect's UI what may be shown there."""
    summary["run"] = run_counts(results) | {
        "tiles": run.tiles_computed,
        "seconds": round(time.monotonic() - run.started, 1),
    }
    write_file(run.out / "report.html", report, private=False)
    write_json(run.out / "summary.json", summary, private=False)
    if run.tracker.is_watched:
        from petveil.flows.artifacts import show_run

        failures = [(run.store.alias(r.scan.patient), r.modality, r.public_reason) for r in results if r.has_failed]
        show_run(summary, failures)
    return summary


def trouble_in(summary: Summary) -> str | None:
    failed = summary["run"]["failed"]
    return f"{failed} of {summary['cohort']['files']} files failed; see the table of failures." if failed else None

"""The audit flow: verdicts, matching, review sheets and report."""

import json
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import cast

from petveil.errors import PetveilError
from petveil.flows.matching import match
from petveil.flows.paper.denoising import denoise_deep
from petveil.flows.paper.objectives import score_objectives
from petveil.flows.paper.photos import landmark_photos
from petveil.flows.run import Choice, Run, futures_in, open_run
from petveil.flows.runtime.progress import progress
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.report.audit import audit_report
from petveil.report.paper_summary import Training
from petveil.report.summary import AuditSummary, RunFacts, Summary, is_defacing
from petveil.settings import Exclusions, Settings
from petveil.stages.audit.comparisons import MATCH_COLUMNS, Photos, audit_comparisons, match_rows, why_no_matching
from petveil.stages.audit.pairings import other_comparisons, pairing_rates
from petveil.stages.audit.review import Sheet, audit_sheets, draw_sheet, tidy_review, write_review_index
from petveil.stages.audit.summary import at_scale, audit_summary, run_counts, scan_rows
from petveil.stages.paper.denoiser_sheets import denoiser_sheets
from petveil.stages.paper.exclusions import exclude, study_of
from petveil.stages.paper.folds import imported_models
from petveil.stages.paper.objectives import OBJECTIVE_COLUMNS, objective_rows
from petveil.storage.files import Location, locate, write_csv, write_file, write_json
from petveil.storage.paper.exclusions import read_exclusions
from petveil.storage.paper.photos import find_photos
from petveil.storage.release.overwriting import check_output
from petveil.storage.release.withdrawals import read_withdrawals
from petveil.storage.store.results import SCAN_COLUMNS, ScanResult, representatives
from petveil.terms import Modality


def run_audit(cohort: Location, out: Location, settings: Settings, choice: Choice) -> AuditSummary:
    is_deep = Denoiser.DEEP in settings.denoise
    if is_deep and not settings.compute.scheduler and not (find_spec("torch") and find_spec("safetensors")):
        raise PetveilError(
            "the deep denoiser needs torch: pip install torch safetensors, or give --denoise none,classic"
        )
    check_output(out, {"the cohort": cohort}, defacing=False)
    with open_run("audit", cohort, out, settings) as run:
        # What the user named is checked before any scan is worked on.
        photo_files = find_photos(locate(settings.photos), run.store) if settings.photos else None
        imported = imported_models(run.store, settings) if settings.training.weights else []
        listed = set()
        if settings.exclusions.file:
            forgotten = read_withdrawals(run.store)
            listed = read_exclusions(locate(settings.exclusions.file), run.cohort.scans, run.store.alias, forgotten)
        started = run.start_scans(choice)
        jobs = futures_in(started)

        def audit() -> AuditSummary:
            with progress("Auditing", jobs):
                results = run.finish_scans(started)
            excluded = exclude(run.store, results, settings.exclusions, listed)
            kept, training = excluded.kept(results), None
            if is_deep and representatives(kept, Modality.PET):
                kept, training = denoise_deep(run, kept, imported)
            review(run, audit_sheets(results) + denoiser_sheets(kept, settings.denoise), results)
            photos = landmark_photos(run, *photo_files) if photo_files and not why_no_matching(kept) else None
            comparisons = audit_comparisons(results, settings, kept, photos or Photos())
            everything = [*comparisons, *other_comparisons(results, settings)]
            all_matched = list(zip(everything, match(run, everything), strict=True))
            matched = all_matched[: len(comparisons)]
            reasons = ({"excluded": excluded.reasons.get(study_of(result))} for result in results)
            write_csv(
                out / "scans.csv",
                (*SCAN_COLUMNS, "excluded"),
                map(dict.__or__, scan_rows(results), reasons, strict=True),
            )
            write_csv(out / "matches.csv", MATCH_COLUMNS, (row for pair in matched for row in match_rows(*pair)))
            summary: AuditSummary = {
                **audit_summary(run.cohort, results, matched, settings, kept),
                "pairings": pairing_rates(all_matched),
                "at_scale": at_scale(all_matched),
                "exclusions": excluded.summary(results) if settings.exclusions != Exclusions() else None,
                "objectives": score_objectives(run, kept, matched) if settings.wants_objectives else None,
                "training": cast(Training | None, training),
                "photos": photos.summary() if photos else None,
                "run": run_facts(run, results),
            }
            if objectives := summary["objectives"]:
                rows = objective_rows(objectives, summary["matching"])
                write_csv(out / "objectives.csv", OBJECTIVE_COLUMNS, rows, private=False)
            return publish(run, summary, results, audit_report)

        return run.tracker.flow("audit", audit, trouble=trouble_in)


def review(run: Run, sheets: Sequence[Sheet], results: Sequence[ScanResult]) -> None:
    drawing = [run.workers.submit(draw_sheet, run.store, run.out, sheet) for sheet in tidy_review(run.out, sheets)]
    run.all_of("Drawing review sheets", drawing)
    write_review_index(run.out, sheets, results)


def run_facts(run: Run, results: Sequence[ScanResult]) -> RunFacts:
    return {
        **run_counts(results),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "tiles": run.tiles_computed,
        "seconds": round(time.monotonic() - run.started, 1),
    }


def publish[S: Summary](run: Run, summary: S, results: Sequence[ScanResult], report: Callable[[S], str]) -> S:
    """Write the two shareable files, and show Prefect's UI what may be shown there."""
    write_file(run.out / "report.html", report(summary), private=False)
    write_json(run.out / "summary.json", summary, private=False)
    if run.tracker.is_watched:
        from petveil.flows.runtime.artifacts import show_run

        failures = [(run.store.alias(r.scan.patient), r.modality, r.public_reason) for r in results if r.has_failed]
        show_run(summary, failures)
    return json.loads(json.dumps(summary))  # as the file has it, with plain text in place of enums


def trouble_in(summary: Summary) -> str | None:
    run, files = summary["run"], summary["cohort"]["files"]
    if is_defacing(summary) and summary["faces_still_match"]:
        return "The defaced files were held back: their faces still match more often than chance."
    if is_defacing(summary) and summary["matching_unmeasured"]:
        return "The defaced files were held back: their faces could not be compared with the originals."
    if run["waiting"] == files:
        return "Nothing was assessed."
    return f"{run['failed']} of {files} files failed; see the table of failures." if run["failed"] else None

"""Match a defaced cohort against its originals, and write the tables and the report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from petveil.flows.audit import publish, review, run_facts
from petveil.flows.matching import match
from petveil.flows.run import Run
from petveil.report.deface import deface_report
from petveil.report.summary import DefaceSummary, MatchRates, ReleaseFacts, Stage
from petveil.stages.audit.comparisons import MATCH_COLUMNS, Comparison, Match, audit_comparisons, match_rows, summarise
from petveil.stages.audit.summary import audit_summary, scan_rows
from petveil.stages.deface.summary import (
    comparisons_after,
    lesion_rows,
    release_sheets,
)
from petveil.stages.review.applying import Decided
from petveil.storage.files import write_csv
from petveil.storage.release.folder import LESION_COLUMNS, RELEASE_COLUMNS, Release
from petveil.storage.store.results import SCAN_COLUMNS, ScanResult
from petveil.terms import Modality, Outcome, Verdict


class Matched(NamedTuple):
    stage: Stage
    query: Modality
    comparison: Comparison
    matches: list[Match]


def match_before_and_after(run: Run, releases: Sequence[Release]) -> list[Matched]:
    before = audit_comparisons([release.original for release in releases], run.settings)
    stages = [(Stage.BEFORE, Modality.PET, comparison) for comparison in before]
    stages += [(Stage.AFTER, *pair) for pair in comparisons_after(releases, run.settings)]
    found = match(run, [comparison for _, _, comparison in stages])
    return [Matched(*stage, matches) for stage, matches in zip(stages, found, strict=True)]


def rates_of(matched: Sequence[Matched], *, other_studies: bool = False) -> list[MatchRates]:
    return [
        entry | {"stage": stage, "query": modality}
        for stage, modality, comparison, found in matched
        if (entry := summarise(comparison, found, other_studies=other_studies))
    ]


def release_rows(releases: Sequence[Release], unstored: set[str], decided: Decided) -> list[dict[str, Any]]:
    rows = zip(scan_rows([release.original for release in releases]), releases, strict=True)
    return [
        row | release.row() | decided.row(row["id"]) | ({"in_matching": "no"} if row["id"] in unstored else {})
        for row, release in rows
    ]


def write_results(
    run: Run,
    releases: list[Release],
    scans: list[dict[str, Any]],
    unstored: set[str],
    matched: Sequence[Matched],
    released: ReleaseFacts,
    decided: Decided,
) -> DefaceSummary:
    results = [release.original for release in releases]
    review(run, release_sheets([r for r in releases if r.original.scan.id not in unstored]), results)
    write_csv(run.out / "scans.csv", (*SCAN_COLUMNS, *RELEASE_COLUMNS), scans)
    write_csv(run.out / "lesions.csv", LESION_COLUMNS, lesion_rows(releases))
    rows = [{**row, "stage": stage} for stage, _, comparison, found in matched for row in match_rows(comparison, found)]
    write_csv(run.out / "matches.csv", (*MATCH_COLUMNS, "stage"), rows)
    before = [(comparison, found) for stage, _, comparison, found in matched if stage == Stage.BEFORE]
    counted = [_as_counted(release, decided.on(release.original.scan.id).is_rejected) for release in releases]
    summary: DefaceSummary = {
        **audit_summary(run.cohort, results, before, run.settings),
        "matching": rates_of(matched),
        "matching_other_studies": rates_of(matched, other_studies=True),
        **released,
        "run": run_facts(run, counted),
    }
    return publish(run, summary, counted, deface_report)


def _as_counted(release: Release, is_rejected: bool) -> ScanResult:
    """To an operator, a withheld file is a failed one, and one that a person has settled is not."""
    result = release.original
    if is_rejected or (release.path and release.decisions):
        result = replace(result, verdict=Verdict.HEAD)
    elif release.outcome == Outcome.WITHHELD and result.verdict != Verdict.UNASSESSED:
        result = replace(result, verdict=Verdict.UNASSESSED, reason=release.reason, public_reason=release.public_reason)
    return replace(result, computed=result.computed or release.computed)

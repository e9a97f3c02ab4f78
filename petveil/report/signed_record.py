"""The page that a custodian signs. It names scans by their paths, so it is private."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from petveil.report import findings
from petveil.report.headline import best_of_stage, main_entries
from petveil.report.page import render_page
from petveil.report.summary import DefaceSummary, Stage

#: More scans than this would push the signature beyond a second page, so they go in an annex.
MOST_LISTED = 20


class DecisionRow(NamedTuple):
    """One decision, on one scan or several. `ended` says why it no longer stands, or is empty."""

    ended: str
    wording: str
    by: str
    day: str
    reason: str
    paths: Sequence[str]


def signed_record(
    summary: DefaceSummary, by: str, date: str, manifest: str, files: int, patients: int, rows: Sequence[DecisionRow]
) -> str:
    """`manifest` is its SHA-256; `files` and `patients` count those in the copy."""
    entries = main_entries(summary)
    linkage = {
        "By the face, before": best_of_stage(entries, Stage.BEFORE),
        "By the face, after": best_of_stage(entries, Stage.AFTER),
        "By the rest of the head, after": best_of_stage(entries, Stage.AFTER, by_head=True),
    }
    is_long = sum(len(row.paths) for row in rows) > MOST_LISTED
    tally = Counter((row.by, row.wording) for row in rows if is_long and not row.ended for _ in row.paths)
    facts = {"by": by, "manifest": manifest, "files": files, "patients": patients, "rows": rows, "linkage": linkage}
    return render_page("signed_record.html", date, summary=summary, findings=findings, tally=tally, **facts)

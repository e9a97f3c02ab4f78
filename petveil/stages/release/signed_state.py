"""Keep the defacing's report and summary true to whether the release is signed."""

from typing import cast

from petveil.report.summary import DefaceSummary, SignatureFacts
from petveil.storage.cohort.scans import read_json
from petveil.storage.files import Location, write_file, write_json
from petveil.storage.release.overwriting import KEPT_REPORT, SHAREABLE_FILES
from petveil.storage.release.review.signatures import latest_signature, why_void


def signature_facts(out: Location) -> SignatureFacts | None:
    if not (signature := latest_signature(out)):
        return None
    return {"date": signature.date, "manifest": signature.manifest, "void": why_void(out, signature)}


def defacing_summary(out: Location) -> tuple[DefaceSummary, tuple[str, str]] | None:
    """With the names of its report and of its own file, which a later audit changes."""
    for names in (SHAREABLE_FILES, KEPT_REPORT):
        if isinstance(summary := read_json(out / names[1]), dict) and "outcomes" in summary:
            return cast(DefaceSummary, summary), names
    return None


def note_signature(out: Location) -> None:
    """Call after anything that may have made or voided a signature."""
    if not (facts := signature_facts(out)) or not (found := defacing_summary(out)):
        return
    summary, (report, own_file) = found
    if summary.get("signature") != facts:
        from petveil.report.deface import deface_report

        summary["signature"] = facts
        write_file(out / report, deface_report(summary), private=False)
        write_json(out / own_file, summary, private=False)

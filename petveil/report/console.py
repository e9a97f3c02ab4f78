"""What the commands print."""

from collections.abc import Sequence
from typing import Any

MOST_FAILURES_LISTED = 40


def summary_text(summary: dict[str, Any], out: str) -> str:
    from petveil.report.audit import strongest
    from petveil.report.page import count_of, percent

    cohort, run = summary["cohort"], summary["run"]
    lines = [
        f"{count_of(cohort['files'], 'image file')} of {count_of(cohort['patients'], 'patient')} "
        f"({run['computed']} computed, {run['reused']} reused)",
        f"Verdicts: {_counts(summary['verdicts'])}",
    ]
    if "outcomes" in summary:
        lines.append(f"Outcomes: {_counts(summary['outcomes'])}")
    for stage, heading in (("before", "Before"), ("after", "After"), (None, "Matching")):
        entries = summary["matching"] or summary["matching_other_studies"]
        by_face = [e for e in entries if e.get("stage") == stage and (not stage or e["matcher"] != "head")]
        if best := strongest(by_face):
            first = best["top"]["1"]
            lines.append(
                f"{heading}: {percent(first['rate'])} of {best.get('query', 'PET')}s find their own CT first, among "
                f"{best['gallery']:,} ({best['matcher']} matcher; chance {percent(first['chance'])})"
            )
    if linked := strongest([e for e in summary["matching"] if e.get("stage") == "after" and e["matcher"] == "head"]):
        lines.append(
            f"Still linked by the rest of the head: {percent(linked['top']['1']['rate'])} of {linked['query']}s"
        )
    if summary["no_matching"]:
        lines.append(f"No matching. {summary['no_matching']}")
    if summary["verdicts"]["unassessed"] or summary.get("outcomes", {}).get("withheld"):
        lines.append(f"Not assessed is not safe. For the causes, run: petveil status {_quoted(out)}")
    if "outcomes" in summary:
        lines.append(f"To share: {out.rstrip('/')}/cohort")
    return "\n".join([*lines, f"Report: {out.rstrip('/')}/report.html"])


def status_text(status: dict[str, Any], patients: Sequence[str], everything: bool) -> str:
    run = status["run"]
    lines = [f"The {run['command']} that started {run['started']}: {run['state']}" if run else "No run has started."]
    if run.get("cause"):
        lines.append(f"  {_printable(run['cause'])}. Run the same command again to go on.")
    lines += [f"Files: {_counts(status['files'])}", f"Verdicts: {_counts(status['verdicts'])}"]
    if patients:
        listed = [scan for scan in status["scans"] if scan["patient"] in patients or scan["opaque_id"] in patients]
        lines += [] if listed else ["No patient has that name or id."]
    else:
        listed = [scan for scan in status["scans"] if everything or scan["state"] == "failed"]
    most = None if patients or everything else MOST_FAILURES_LISTED
    for scan in listed[:most]:
        lines += ["", _printable(f"{scan['path']}  (patient {scan['patient']}, {scan['opaque_id']})")]
        lines.append(_printable(f"  {scan['state']}, {scan['verdict']}: {scan['reason'] or 'not reached yet'}"))
    if most and len(listed) > most:
        lines += ["", f"And {len(listed) - most} more; --all lists every file."]
    return "\n".join(lines)


def verify_text(faults: Sequence[str], out: str) -> str:
    if not faults:
        return f"{out.rstrip('/')}/cohort holds exactly the files that passed."
    return "\n".join([*map(_printable, faults), "Do not share this folder. Running petveil deface again restores it."])


def forget_text(removed: dict[str, Any]) -> str:
    return "\n".join(map(_printable, removed["notes"]))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _printable(text: str) -> str:
    """File names can hold terminal escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _quoted(text: str) -> str:
    import shlex

    return shlex.quote(text)

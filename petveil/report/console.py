"""What the commands print."""

import shlex
from collections.abc import Sequence
from typing import Any

MOST_FAILURES_LISTED = 40


def has_gaps(summary: dict[str, Any]) -> bool:
    return bool(summary["verdicts"]["unassessed"] or summary.get("outcomes", {}).get("withheld"))


def summary_text(summary: dict[str, Any], out: str) -> str:
    from petveil.report.headline import best_of_stage, main_entries, strongest
    from petveil.report.page import count_of, percent

    cohort, run, entries, folder = summary["cohort"], summary["run"], main_entries(summary), out.rstrip("/")
    lines = [
        f"{count_of(cohort['files'], 'image file')} of {count_of(cohort['patients'], 'patient')} "
        f"({run['computed']} computed, {run['reused']} reused)",
        f"Verdicts: {_counts(summary['verdicts'])}",
    ]
    headlines = {"Matching": strongest(entries)}
    if outcomes := summary.get("outcomes"):
        lines.append(f"Outcomes: {_counts(outcomes)}")
        headlines = {
            "Before": best_of_stage(entries, "before"),
            "After": best_of_stage(entries, "after"),
            "After, by the rest of the head": best_of_stage(entries, "after", by_head=True),
        }
    for heading, best in headlines.items():
        if best:
            first = best["top"]["1"]
            lines.append(
                f"{heading}: {percent(first['rate'])} of {best.get('query', 'PET')}s find their own CT first, among "
                f"{best['gallery']:,} ({best['matcher']} matcher; chance {percent(first['chance'])})"
            )
    if summary["no_matching"] and not entries:
        lines.append(f"No matching. {summary['no_matching']}")
    if unheeded := summary.get("unheeded_masks"):
        lines.append(f"{count_of(unheeded, 'mask')} may mark a lesion that was not kept; {folder}/scans.csv says why")
    if has_gaps(summary):
        lines.append(f"Not assessed is not safe. For the causes, run: petveil status {shlex.quote(out)}")
    if summary.get("faces_still_match"):
        lines.append(f"Do not share {folder}/cohort: its faces still match more often than chance")
    elif outcomes and (outcomes["defaced"] or outcomes["no_head"]):
        lines.append(f"To share: {folder}/cohort")
    return "\n".join([*lines, f"Report: {folder}/report.html"])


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

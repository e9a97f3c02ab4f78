"""What the commands print."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from petveil.report.status import FileState, ReleaseStatus, ScanState, SignatureStatus, Status
from petveil.terms import Outcome, Verdict

if TYPE_CHECKING:
    from petveil.report.summary import Summary

MOST_FAILURES_LISTED = 40


def has_gaps(summary: Summary) -> bool:
    """Whether some scan is unassessed or withheld, and no person has settled it."""
    from petveil.report.findings import awaiting
    from petveil.report.summary import is_defacing

    if is_defacing(summary) and "decisions" in summary:
        return bool(awaiting(summary) or summary["decisions"]["unread"])
    return bool(summary["verdicts"][Verdict.UNASSESSED] or (is_defacing(summary) and awaiting(summary)))


def next_step(release: ReleaseStatus | None, out: str, cohort: str = "COHORT") -> str:
    """What is left to do, with the command that does it."""
    folder = _printable(shlex.quote(out))
    if not release:
        return f"Next, write a copy without faces: petveil deface {_printable(shlex.quote(cohort))} --out {folder}"
    if release["awaiting"]:
        scans = "scan that awaits" if release["awaiting"] == 1 else "scans that await"
        return f"Next, look at the {release['awaiting']:,} {scans} a decision: petveil review {folder}"
    if release["to_apply"] or not release["is_current"]:
        what = "apply the decisions" if release["to_apply"] else "bring the release up to date"
        return f"Next, {what}: petveil apply {folder}"
    if release["held_back"]:
        return f"Next, look at the scans that are held back, and reject any that match: petveil review {folder}"
    if not release["proven"] + release["by_decision"]:
        return f"No scan is released, so there is nothing to sign. To look again: petveil review {folder}"
    if not release["signature"] or release["signature"]["void"]:
        return f"Next, sign the release{' again' * bool(release['signature'])}: petveil sign {folder} --by NAME"
    return f"Nothing is left to do. Just before sharing, check it once more: petveil verify {folder}"


def signature_text(signature: SignatureStatus) -> str:
    signed = f"Signed by {signature['by']} on {signature['date'][:10]}"
    return _printable(
        f"{signed}; void, as {signature['void']}." if signature["void"] else f"{signed}: {signature['record']}"
    )


def release_lines(release: ReleaseStatus) -> list[str]:
    counts = {
        "proven": release["proven"],
        "released by decision": release["by_decision"],
        "rejected": release["rejected"],
        "held back": release["held_back"],
        "awaiting a decision": release["awaiting"],
    }
    return [
        f"Release: {_counts(counts)}",
        *([f"Decisions not yet applied: {release['to_apply']:,}"] if release["to_apply"] else []),
        signature_text(release["signature"]) if release["signature"] else "Not signed.",
    ]


def decision_text(decision: Mapping[str, Any]) -> str:
    stands = "; ".join(decision["standing"]) or "none, so petveil's own finding does"
    recorded = f"{decision['path']}: recorded that {decision['by']} {decision['wording']}."
    return "\n".join(map(_printable, [recorded, f"Decisions that stand: {stands}."]))


def summary_text(summary: Summary, out: str) -> str:
    from petveil.report import findings
    from petveil.report.page import count_of
    from petveil.report.pairings import further_lines
    from petveil.report.summary import is_defacing

    run, folder = summary["run"], out.rstrip("/")
    lines = [
        findings.headline(summary),
        findings.held_back(summary),
        f"{findings.extent_of(summary)} ({run['computed']} computed, {run['reused']} reused)",
        f"Verdicts: {_counts(summary['verdicts'])}",
        f"Outcomes: {_counts(summary['outcomes'])}" if is_defacing(summary) else None,
        *findings.of_earlier_runs(summary),
        *findings.of_decisions(summary),
        *map(_printable, findings.of_the_table(summary)),
        findings.of_the_signature(summary),
        *_matching_lines(summary),
        *further_lines(summary),
        findings.guessed_grouping(summary, f"{folder}/"),
    ]
    if is_defacing(summary) and (unheeded := summary["unheeded_masks"]):
        lines.append(f"{count_of(unheeded, 'mask')} may mark a lesion that was not kept; {folder}/scans.csv says why")
    if has_gaps(summary):
        lines.append(f"Not assessed is not safe. For the causes, run: petveil status {shlex.quote(out)}")
    if not is_defacing(summary):
        if with_text := summary["hidden_text"]["files"]:
            lines.append(f"Headers or sidecars could hold a name or date in {count_of(with_text, 'file')}.")
        lines.append("Do not share the cohort as anonymous." if findings.may_identify(summary) else None)
    elif cause := findings.refusal(summary):
        lines.append(f"Do not share {folder}/cohort: {cause}")
    elif cause := findings.doubt(summary):
        lines.append(f"Look first: {cause}. See rank 1 after defacing in {folder}/matches.csv")
    elif findings.released(summary):
        lines.append(f"To share: {folder}/cohort (another scan of a patient can still be matched to it)")
    return "\n".join([*filter(None, lines), f"Report: {folder}/report.html"])


def _matching_lines(summary: Summary) -> Iterator[str]:
    from petveil.report import findings
    from petveil.report.headline import beats_guessing, best_of_stage, main_entries, shows_link, strongest
    from petveil.report.page import percent
    from petveil.report.summary import Stage, is_defacing

    if not (entries := main_entries(summary)):
        if not summary.get("pairings"):
            yield f"No matching. {findings.why_unmeasured(summary)}"
        return
    if not is_defacing(summary):
        leading = {"Matching": strongest(entries)}
    else:
        leading = {"Before": best_of_stage(entries, Stage.BEFORE)}
        if summary["outcomes"][Outcome.DEFACED] or summary.get("held_back"):
            leading["After"] = best_of_stage(entries, Stage.AFTER)
            leading["After, by the rest of the head"] = best_of_stage(entries, Stage.AFTER, by_head=True)
    for heading, best in leading.items():
        if not best:
            yield f"{heading}: not measured"
            continue
        luck = "So few matches can be luck." if beats_guessing(best) and not shows_link(best) else None
        rate = (
            f"{heading}: {findings.top_rate(best)} of {best.get('query', 'PET')}s find their own CT first, among "
            f"{best['gallery']:,} ({best['matcher']} matcher; chance {percent(best['top']['1']['chance'])})."
        )
        yield " ".join(filter(None, [rate, findings.misses(best), luck]))


def status_text(status: Status, patients: Sequence[str], everything: bool) -> str:
    run = status["run"]
    lines = [f"The {run['command']} that started {run['started']}: {run['state']}" if run else "No run has started."]
    if cause := run.get("cause"):
        lines.append(f"  {_printable(cause)}. Run the same command again to go on.")
    lines += [f"Files: {_counts(status['files'])}", f"Verdicts: {_counts(status['verdicts'])}"]
    lines += release_lines(status["release"]) if status["release"] else []
    if patients:
        listed = [scan for scan in status["scans"] if scan["patient"] in patients or scan["opaque_id"] in patients]
        lines += [] if listed else ["No patient has that name or id."]
    else:
        listed = [scan for scan in status["scans"] if everything or _needs_a_look(scan)]
    most = None if patients or everything else MOST_FAILURES_LISTED
    for scan in listed[:most]:
        lines += ["", _printable(f"{scan['path']}  (patient {scan['patient']}, {scan['opaque_id']})")]
        lines.append(_printable(f"  {scan['state']}, {scan['verdict']}: {scan['reason'] or 'not reached yet'}"))
    if most and len(listed) > most:
        lines += ["", f"And {len(listed) - most} more; --all lists every file."]
    return "\n".join(lines)


def _needs_a_look(scan: ScanState) -> bool:
    """It failed, or waits for a reason."""
    return scan["state"] == FileState.FAILED or bool(scan["state"] == FileState.TO_DO and scan["reason"])


def verify_text(faults: Sequence[str], out: str, release: ReleaseStatus | None = None) -> str:
    if not faults:
        lines = [f"{out.rstrip('/')}/cohort holds exactly the files that passed."]
        if release and release["signature"] and not release["awaiting"]:
            return "\n".join([*lines, signature_text(release["signature"]), "Nothing is left to do: it can be shared."])
        return "\n".join([*lines, *([next_step(release, out)] if release else [])])
    lines = list(map(_printable, faults))
    if all(fault.startswith(("signature void", "decision not applied")) for fault in faults):
        return "\n".join([*lines, "Do not share this folder yet.", next_step(release, out)])
    lines.append("Do not share this folder. Running petveil deface again restores it, or says why not.")
    return "\n".join([*lines, next_step(release and release | {"awaiting": 0, "is_current": False}, out)])


def forget_text(removed: dict[str, Any]) -> str:
    return "\n".join(map(_printable, removed["notes"]))


def _counts[Name: str](counts: Mapping[Name, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _printable(text: str) -> str:
    """File names can hold terminal escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)

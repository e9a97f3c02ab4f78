"""Verify a finished release, and write the dated record of who agreed to it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from petveil.errors import PetveilError
from petveil.report.page import count_of
from petveil.report.signed_record import DecisionRow, signed_record
from petveil.report.status import SignatureStatus
from petveil.stages.release.signed_state import defacing_summary, note_signature
from petveil.stages.release.withdrawn import some_of
from petveil.stages.review.deciding import checked_name
from petveil.stages.review.standing import applied_decisions, release_faults, signature_status, status_of
from petveil.storage.files import Location, output_errors
from petveil.storage.release import manifest
from petveil.storage.release.review.cases import Cases, CaseState, read_cases
from petveil.storage.release.review.decisions import Act, Decision, Standing, histories, not_withdrawn, read_decisions
from petveil.storage.release.review.signatures import Signature, decisions_digest, latest_signature, write_signature
from petveil.storage.store.groups import Store
from petveil.storage.store.lock import exclusive


def sign(out: Location, by: str) -> SignatureStatus:
    by = checked_name(by)
    with output_errors(out):
        store = Store.open(out)
        with exclusive(out):
            cases, found, decisions = read_cases(store), defacing_summary(out), read_decisions(out)
            if not cases or not found:
                raise PetveilError(f"{out}: it holds no finished defacing to sign; run `petveil deface` first")
            if cause := next(_objections(out, cases, decisions), None):
                raise PetveilError(f"{out}: not signed, since {cause}")
            last, date = latest_signature(out), datetime.now(UTC).isoformat(timespec="seconds")
            number = last.number + 1 if last else 1
            signature = Signature(number, by, date, cases.manifest, decisions_digest(list(decisions)))
            files = len(manifest.read_manifest(out)["files"])
            patients = len({case.patient for case in cases.scans.values() if case.row["released_path"]})
            page = signed_record(found[0], by, date, cases.manifest, files, patients, _rows(cases, decisions))
            write_signature(out, signature, page)
            note_signature(out)
            status = signature_status(out)
    assert status
    return status


def _objections(out: Location, cases: Cases, decisions: Mapping[str, Decision]) -> Iterator[str]:
    status = status_of(out, cases, decisions, applied_decisions(out))
    if awaiting := status["awaiting"]:
        paths = [case.path for case in cases.scans.values() if case.state == CaseState.AWAITING]
        which = f" ({some_of(paths)})" if len(paths) == awaiting else ""
        scans = count_of(awaiting, "scan awaits", "scans await")
        yield f"{scans} a decision{which}; run: petveil review {_quoted(out)}"
    if status["to_apply"] or not status["is_current"]:
        yield f"it has changed since the last defacing, or a decision is not applied; run: petveil apply {_quoted(out)}"
    if status["held_back"]:
        yield "the matching of the defaced faces did not pass; report.html says what to look at"
    if not status["proven"] + status["by_decision"]:
        yield "no scan is released"
    if faults := release_faults(out):
        yield f"it does not verify ({some_of(faults)}); run: petveil apply {_quoted(out)}"


def _quoted(out: Location) -> str:
    return shlex.quote(str(out))


def _rows(cases: Cases, decisions: Mapping[str, Decision]) -> list[DecisionRow]:
    """Decisions that differ only in their scan share a row. Those that no longer stand come last."""
    found, paths = histories(decisions.values(), cases.contents), defaultdict(list)
    left, placed = set(not_withdrawn(list(decisions.values()))), {one for own in found.values() for one in own}

    def add(one: Decision, path: str, ended: str) -> None:
        if one.act != Act.UNDO:
            paths[ended if one in left else "withdrawn", one.wording, one.by, one.date[:10], one.reason].append(path)

    for scan_id, history in found.items():
        case = cases.scans[scan_id]
        standing = Standing.of(history, case.content).decisions
        for one in history:
            add(one, case.path, "" if one in standing else "replaced" if one.holds_for(case.content) else "lapsed")
    for one in set(decisions.values()) - placed:
        add(one, one.path, "gone from the source")
    return [DecisionRow(*facts, sorted(own)) for facts, own in sorted(paths.items())]

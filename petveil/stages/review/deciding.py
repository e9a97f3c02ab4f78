"""Record a person's decision on a scan. It takes no lock, so it can be made while a run is under way."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from itertools import combinations

from petveil.errors import PetveilError
from petveil.stages.release.signed_state import note_signature
from petveil.stages.review.applying import with_a_face
from petveil.storage.cohort.scans import ScanFile, id_of
from petveil.storage.files import Location, output_errors
from petveil.storage.release.review.cases import Case, CaseState, read_cases
from petveil.storage.release.review.decisions import (
    Act,
    Decision,
    Point,
    Standing,
    histories,
    not_withdrawn,
    read_decisions,
    write_decision,
)
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import Ledger
from petveil.storage.store.results import ScanResult
from petveil.terms import Modality, Verdict

LONGEST_NAME, LONGEST_REASON = 200, 2000
#: Between a nose and an eye, or two eyes, from a newborn's to the largest adult's.
MARKS_APART_MM = 15, 110


@dataclass(frozen=True)
class Wish:
    """What a person asks for. An undo withdraws the decision that `undoes` names, by default the scan's latest."""

    act: Act
    by: str
    reason: str = ""
    with_face: bool = False
    points: tuple[Point, ...] = ()
    label: tuple[int, float] | None = None
    undoes: str | None = None


def decide(out: Location, path: str, wish: Wish) -> tuple[Decision, Standing]:
    """Also gives what now stands for the scan."""
    with output_errors(out):
        store = Store.open(out)
        scans = _audited(store) | (cases.scans if (cases := read_cases(store)) else {})
        case = _named(out, scans, path)
        contents = {scan_id: one.content for scan_id, one in scans.items()}
        history = histories(read_decisions(out).values(), contents).get(case.id, [])
        decision = record(out, store, case, history, wish)
        return decision, Standing.of([*history, decision], case.content)


def record(out: Location, store: Store, case: Case, history: Sequence[Decision], wish: Wish) -> Decision:
    decision = Decision(
        *(case.id, case.path, case.patient, case.content),
        number=max((one.number for one in history), default=0) + 1,
        act=wish.act,
        by=checked_name(wish.by),
        reason=_checked(wish.reason, "a reason, with --reason", LONGEST_REASON, is_needed=wish.act != Act.UNDO),
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        was_withheld=was_withheld(case, history),
    )
    only_agrees = wish.act == Act.RELEASE and not (decision.was_withheld or wish.with_face)
    if not (only_agrees or wish.act in (Act.REJECT, Act.UNDO) or was_read(store, case)):
        raise PetveilError(f"{case.path}: it could not be read, so no clean copy can be written; reject or mend it")
    if wish.act == Act.RELEASE:
        if needs_with_face(case, history) and not wish.with_face:
            raise PetveilError(
                f"{case.path}: a face was found in it, and it would be released with that face. To do so, add "
                "--with-face; to have it defaced, see why it is withheld in `petveil review`"
            )
        decision = replace(decision, with_face=wish.with_face)
    elif wish.act == Act.UNDO:
        standing = [one.name for one in not_withdrawn(history) if one.holds_for(case.content)]
        if not standing or wish.undoes not in (None, *standing):
            raise PetveilError(f"{case.path}: there is no such decision on it to withdraw")
        decision = replace(decision, undoes=wish.undoes or standing[-1])
    elif wish.act != Act.REJECT:
        _check_place(case, wish)
        decision = replace(decision, points=wish.points, label=wish.label)
    decision = write_decision(out, decision)
    note_signature(out)
    return decision


def was_read(store: Store, case: Case) -> bool:
    return (store.root / "scans" / case.id / "volume").receipt(whole=False) is not None


def was_withheld(case: Case, history: Sequence[Decision]) -> bool:
    """Whether petveil itself withholds it. Once a decision has been applied, only that decision still says."""
    if case.state in (CaseState.REJECTED, CaseState.BY_DECISION):
        return bool(history) and history[-1].was_withheld
    return case.state == CaseState.AWAITING


def needs_with_face(case: Case, history: Sequence[Decision]) -> bool:
    """Whether to release it is to release a face."""
    return was_withheld(case, history) and bool(case.has_face or Standing.of(history, case.content).face)


def checked_name(by: str) -> str:
    return _checked(by, "your name, with --by", LONGEST_NAME, is_needed=True)


def _checked(text: str, what: str, longest: int, *, is_needed: bool) -> str:
    text = " ".join(text.encode(errors="replace").decode().split())
    if (is_needed and not text) or len(text) > longest:
        raise PetveilError(f"give {what}, of 1 to {longest:,} characters")
    return text


def _check_place(case: Case, wish: Wish) -> None:
    if not all(len(point) == 3 and all(map(math.isfinite, point)) for point in wish.points):
        raise PetveilError("a point is three numbers, x,y,z, in the scan's world millimetres (RAS)")
    if wish.act == Act.MARK_FACE:
        least, most = MARKS_APART_MM
        if len(wish.points) != 3 or not all(least <= math.dist(*pair) <= most for pair in combinations(wish.points, 2)):
            raise PetveilError(f"mark the tip of the nose and then each eye; they lie {least} to {most} mm apart")
    elif len(wish.points) + bool(wish.label) != 1:
        raise PetveilError(f"say what to {wish.act}: an uptake with --at X,Y,Z, or a mask's label with --label N")
    elif wish.points and case.row["modality"] != Modality.PET:
        raise PetveilError(f"{case.path}: it is not a PET, so it has no uptake to {wish.act}")
    elif wish.label and case.row["modality"] not in (Modality.LABEL, Modality.UNKNOWN):
        raise PetveilError(f"{case.path}: it is not a mask, so it has no label to {wish.act}")


def _named(out: Location, scans: dict[str, Case], path: str) -> Case:
    """Also by its id, or as a spreadsheet or a shell's completion gives the path."""
    tidy = path.removeprefix("'").replace("\\", "/").removeprefix("./").rstrip("/")
    if case := scans.get(id_of(path)) or scans.get(id_of(tidy)) or scans.get(path):
        return case
    near = get_close_matches(tidy, [one.path for one in scans.values()], n=1)
    hint = f"did you mean {near[0]!r}?" if near else "give a `path` from scans.csv"
    raise PetveilError(f"{out}: it has no scan {path!r}; {hint}")


def _audited(store: Store) -> dict[str, Case]:
    """The scans that an audit has read and no defacing has met."""
    known, results, contents = cases.scans if (cases := read_cases(store)) else {}, [], {}
    for scan in Ledger(store).scans():
        group = store.root / "scans" / scan["id"]
        if scan["id"] not in known and (volume := (group / "volume").receipt(whole=False)):
            file = ScanFile(scan["id"], scan["path"], (), scan["patient"], "", None, "", 0, None, None)
            receipt, failure = group.receipt(whole=False), (store.root / "failures" / file.id).attributes() or {}
            unassessed = ScanResult.unassessed(file, failure.get("reason", ""))
            results.append(ScanResult(file, **receipt.facts) if receipt else unassessed)
            contents[file.id] = volume.facts["digest"]
    faces = with_a_face(results)
    return {
        r.scan.id: Case(
            *(r.scan.id, r.scan.path, r.scan.patient, "", "", contents[r.scan.id]),
            state=CaseState.PROVEN if r.verdict in (Verdict.NO_HEAD, Verdict.DEFACED) else CaseState.AWAITING,
            reason=r.reason,
            has_face=r.scan.id in faces,
            row=r.row(),
        )
        for r in results
    }

"""The record of what people decided about scans.

Each decision is a file of its own, written once. So no writer needs a lock, and none can overwrite another's.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path

from petveil.storage.files import Location, StopError, confirm_lock
from petveil.storage.listing import REQUESTS_AT_ONCE
from petveil.storage.release.records import DECISIONS, UNREADABLE, read_record, record_names, write_record

Point = tuple[float, float, float]
NAME = re.compile(r"[0-9a-f]{20}\.json")


class Act(StrEnum):
    RELEASE = "release"
    REJECT = "reject"
    MARK_FACE = "mark-face"
    KEEP = "keep"
    REPLACE = "replace"
    UNDO = "undo"


@dataclass(frozen=True)
class Decision:
    """`content` is the digest of the scan's files, or None if they could not be opened. `number` orders its history.

    `was_withheld` says that petveil itself had not passed the scan, so that to release it is to release it unchanged.
    `points` are in world mm: a face's nose and eyes, or an uptake's peak. `label` is a mask's frame and value.
    """

    scan: str
    path: str
    patient: str
    content: str | None
    number: int
    act: Act
    by: str
    reason: str
    date: str
    was_withheld: bool = False
    with_face: bool = False
    points: tuple[Point, ...] = ()
    label: tuple[int, float] | None = None
    undoes: str | None = None
    name: str = ""

    def __post_init__(self) -> None:
        """Stored facts hold plain text and lists."""
        points, label = tuple(map(tuple, self.points)), self.label and tuple(self.label)
        vars(self).update(act=Act(self.act), points=points, label=label)

    def holds_for(self, content: str | None) -> bool:
        """A file that cannot be opened is not known to have changed."""
        return content in (None, self.content)

    @property
    def releases_unchanged(self) -> bool:
        return self.act == Act.RELEASE and (self.was_withheld or self.with_face)

    @property
    def wording(self) -> str:
        if self.act in (Act.KEEP, Act.REPLACE):
            what = "a label" if self.label else "an uptake"
            return f"kept {what} as a lesion" if self.act == Act.KEEP else f"had {what} replaced as anatomy"
        if self.releases_unchanged:
            return "released it with its face" if self.with_face else "released it unproven"
        return {Act.RELEASE: "agreed to its release", Act.REJECT: "rejected it", Act.MARK_FACE: "marked its face"}.get(
            self.act, "withdrew a decision"
        )


@dataclass(frozen=True)
class Standing:
    """The decisions that hold for one scan. `fate` releases or rejects it; `rulings` keep or replace parts of it."""

    fate: Decision | None = None
    face: Decision | None = None
    rulings: tuple[Decision, ...] = ()

    @classmethod
    def of(cls, history: Sequence[Decision], content: str | None) -> Standing:
        """A later decision replaces an earlier one on the same matter. To mark a face reopens the scan's fate."""
        standing = cls()
        for one in not_withdrawn(history):
            if not one.holds_for(content):
                continue
            if one.act == Act.MARK_FACE:
                standing = replace(standing, face=one, fate=None)
            elif one.act in (Act.RELEASE, Act.REJECT):
                standing = replace(standing, fate=one)
            else:
                others = (
                    ruling for ruling in standing.rulings if (ruling.label, ruling.points) != (one.label, one.points)
                )
                standing = replace(standing, rulings=(*others, one))
        return standing

    @property
    def decisions(self) -> list[Decision]:
        return [one for one in (self.face, *self.rulings, self.fate) if one]

    @property
    def is_rejected(self) -> bool:
        return bool(self.fate and self.fate.act == Act.REJECT)

    @property
    def releases_unchanged(self) -> bool:
        return bool(self.fate and self.fate.releases_unchanged)

    @property
    def labels(self) -> dict[tuple[int, float], bool]:
        """Whether each label that was decided on is kept."""
        return {ruling.label: ruling.act == Act.KEEP for ruling in self.rulings if ruling.label}

    @property
    def shaping(self) -> list[str]:
        """The names of those that bear on what is written of the scan."""
        return [one.name for one in self.decisions if one is not self.fate or one.releases_unchanged]


def not_withdrawn(history: Sequence[Decision]) -> list[Decision]:
    withdrawn = {one.undoes for one in history}
    return [one for one in history if one.act != Act.UNDO and one.name not in withdrawn]


def histories(decisions: Iterable[Decision], contents: Mapping[str, str | None]) -> dict[str, list[Decision]]:
    """For those of the scans in `contents` that have any, by id, the oldest first. They follow a moved file."""
    found, holders = defaultdict(list), defaultdict(list)
    for scan_id, content in contents.items():
        if content:
            holders[content].append(scan_id)
    for one in sorted(decisions, key=lambda one: (one.number, one.date, one.name)):
        for scan_id in [one.scan] if one.scan in contents else holders.get(one.content or "", []):
            found[scan_id].append(one)
    return dict(found)


def decision_names(out: Location) -> list[str]:
    return record_names(out / DECISIONS, NAME)


def read_decisions(out: Location, known: Mapping[str, Decision] = {}) -> dict[str, Decision]:
    """By name. Those already `known` are not read again."""

    def read(name: str) -> Decision | None:
        record = read_record(out / DECISIONS / name)
        return Decision(**record, name=name) if record else None

    names = decision_names(out)
    new = [name for name in names if name not in known]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        found = {one.name: one for one in (map if isinstance(out, Path) else pool.map)(read, new) if one}
    return {name: known[name] for name in names if name in known} | found


def check_none_is_lost(out: Location, applied: Collection[str], found: Collection[str]) -> None:
    """Without this, deleting a rejection would release its scan."""
    if lost := sorted(set(applied) - set(found)):
        message = f"{out / DECISIONS / lost[0]}: this decision was applied, and is missing; restore it from a backup"
        raise StopError(message + (f", with {len(lost) - 1:,} more" if lost[1:] else ""), UNREADABLE)


def write_decision(out: Location, decision: Decision) -> Decision:
    """When this returns, the decision survives a crash."""
    name = f"{secrets.token_hex(10)}.json"
    write_record(out / DECISIONS / name, {field: value for field, value in asdict(decision).items() if field != "name"})
    return replace(decision, name=name)


def erase_decisions(out: Location, names: Iterable[str]) -> None:
    for name in names:
        confirm_lock(out / DECISIONS / name)
        (out / DECISIONS / name).unlink(missing_ok=True)

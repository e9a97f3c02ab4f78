"""The record of what a folder has released: enough to keep, list and forget a scan without its source or the store."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from petveil.storage.cohort.scans import ScanFile
from petveil.storage.files import Location
from petveil.storage.release.clinical.table import Clinical
from petveil.storage.release.companions.credits import Credits, credited
from petveil.storage.release.companions.kept import without_scans
from petveil.storage.release.folder import Release
from petveil.storage.release.records import REGISTER, read_record, write_record
from petveil.storage.store.groups import Store
from petveil.storage.store.results import ScanResult

#: By a scan's path in the source, its patient and study.
Names = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Registered:
    """One released scan. `source` is the cohort it last came from, and `digest` that of its content there.

    One that `is_held` was taken out of the shared folder again, because the cohort's matching failed. `pseudonym` is
    its patient's, whose dates move by `days`.
    """

    release: Release
    mask: str | None
    digest: str | None
    source: str | None
    is_held: bool = False
    pseudonym: str = ""
    days: int = 0

    @property
    def scan(self) -> ScanFile:
        return self.release.original.scan

    @property
    def path(self) -> str:
        assert self.release.path
        return self.release.path


@dataclass(frozen=True)
class Register:
    """`scans` are by id. `key` tells the key that named them, unless that is still to be worked out.

    `first_names` are what the pseudonyms were made from, and outlast a pruned scan.
    `companions` are as petveil built them, before the credits. While they are
    being written, `superseded` has the digests of those that they replace, which are thus known to be no user's edits.
    `decisions` names all that had been recorded when the release was made.
    """

    key: str | None = None
    scans: dict[str, Registered] = field(default_factory=dict)
    first_names: Names = field(default_factory=dict)
    companions: dict[str, bytes] = field(default_factory=dict)
    credits: Credits = field(default_factory=Credits)
    superseded: dict[str, str] = field(default_factory=dict)
    clinical: Clinical = field(default_factory=Clinical)
    decisions: list[str] = field(default_factory=list)

    def shared_scans(self) -> list[Registered]:
        return [entry for entry in self.scans.values() if not entry.is_held]

    def shared_companions(self) -> dict[str, bytes]:
        shared = {entry.path for entry in self.shared_scans()}
        held = {entry.path for entry in self.scans.values()} - shared
        return credited(without_scans(self.companions, held, shared), self.credits) if shared else {}

    def without(self, ids: set[str]) -> Register:
        """Without these scans and all that describes them."""
        kept = {scan_id: entry for scan_id, entry in self.scans.items() if scan_id not in ids}
        gone = {self.scans[scan_id].path for scan_id in ids & self.scans.keys()}
        companions = without_scans(self.companions, gone, {entry.path for entry in kept.values()})
        return replace(self, scans=kept, companions=companions)


def read_register(out: Location) -> Register | None:
    if (record := read_record(out / REGISTER)) is None:
        return None
    entries = (registered(**entry) for entry in record["scans"])
    return Register(
        record["key"],
        {entry.scan.id: entry for entry in entries},
        {path: (patient, study) for path, (patient, study) in record["first_names"].items()},
        {path: text.encode(errors="surrogateescape") for path, text in record["companions"].items()},
        Credits(**record["credits"]),
        record["superseded"],
        Clinical(**record.get("clinical", {})),
        record.get("decisions", []),
    )


def write_register(out: Location, store: Store, register: Register) -> None:
    record = {
        "secret": store.secret,
        "key": register.key,
        "scans": list(map(_stored, register.scans.values())),
        "first_names": register.first_names,
        "companions": {path: content.decode(errors="surrogateescape") for path, content in register.companions.items()},
        "credits": vars(register.credits),
        "superseded": register.superseded,
        "clinical": vars(register.clinical),
        "decisions": register.decisions,
    }
    write_record(out / REGISTER, record)


def registered(*, scan: dict[str, Any], result: dict[str, Any], release: dict[str, Any], **rest: Any) -> Registered:
    """From the stored form."""
    unread: dict[str, Any] = {"parts": (scan["path"],), "modified": 0, "unreadable": None, "sidecar": None}
    original = ScanResult(ScanFile(**unread | scan), **_known(ScanResult, result))
    return Registered(Release.read(original, release), **rest)


def _stored(entry: Registered) -> dict[str, Any]:
    scan = {name: getattr(entry.scan, name) for name in ("id", "path", "patient", "study", "claimed", "stamp")}
    return vars(entry) | {"scan": scan, "result": entry.release.original.facts(), "release": entry.release.facts()}


def _known(kind: Any, facts: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier release may have noted facts that this one has no use for."""
    return {one.name: facts[one.name] for one in fields(kind) if one.name in facts}

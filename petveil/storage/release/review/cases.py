"""What the latest defacing made of each scan, as a person needs it in order to decide. It outlasts a later audit."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from petveil.storage.store.groups import METADATA, Group, Store


class CaseState(StrEnum):
    #: Withheld, and nobody has settled what becomes of it.
    AWAITING = "awaiting"
    #: It passed its own checks, and the matching of the cohort did not.
    HELD_BACK = "held_back"
    PROVEN = "proven"
    BY_DECISION = "by_decision"
    REJECTED = "rejected"


@dataclass(frozen=True)
class Case:
    """`row` is its row of `scans.csv`, and `mask` the path of its region. `findings` names those of its study."""

    id: str
    path: str
    patient: str
    study: str
    stamp: str
    content: str | None
    state: CaseState
    reason: str
    has_face: bool
    row: dict[str, Any]
    mask: str | None = None
    findings: str | None = None


@dataclass(frozen=True)
class Cases:
    """`scans` are by id, the worst first. `source` and `settings` repeat the run, and `manifest` is its digest."""

    scans: dict[str, Case]
    source: str
    settings: dict[str, Any]
    manifest: str

    @property
    def contents(self) -> dict[str, str | None]:
        return {scan_id: case.content for scan_id, case in self.scans.items()}


def read_cases(store: Store) -> Cases | None:
    if not (noted := _group(store).attributes()):
        return None
    scans = {case["id"]: Case(**case | {"state": CaseState(case["state"])}) for case in noted["scans"]}
    return Cases(scans, noted["source"], noted["settings"], noted["manifest"])


def write_cases(store: Store, cases: Cases) -> None:
    _group(store).describe(vars(cases) | {"scans": [vars(case) for case in cases.scans.values()]})


def drop_cases(store: Store, ids: Collection[str]) -> None:
    """The run's summary still counts them, so it is no longer taken to describe the manifest."""
    if cases := read_cases(store):
        write_cases(store, replace(cases, scans={i: c for i, c in cases.scans.items() if i not in ids}, manifest=""))


def cases_stamp(store: Store) -> tuple[float, int] | None:
    """Changes when they do."""
    try:
        found = (_group(store).location / METADATA).stat()
    except FileNotFoundError:
        return None
    return found.st_mtime, found.st_size


def _group(store: Store) -> Group:
    return store.root / "cases"

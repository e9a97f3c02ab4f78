"""The store's note of the latest run: what it set out to do, what failed, and how it ended."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from petveil.storage.store.groups import Store

#: The lists of scans: the latest run's, and the latest defacing's, whose outputs outlast later audits.
LATEST, AS_DEFACED = "inventory", "inventory-defaced"


@dataclass(frozen=True)
class Ledger:
    store: Store

    def begin(self, command: str) -> None:
        """The last run's list of scans stands until this one lists its own."""
        (self.store.root / "run").describe({"command": command, "state": "running", "started": _now(), "cause": None})

    def end(self, cause: str | None = None) -> None:
        self.amend(state="stopped" if cause else "finished", ended=_now(), cause=cause)

    def amend(self, **facts: Any) -> None:
        (self.store.root / "run").describe(self.run() | facts)

    def run(self) -> dict[str, Any]:
        return (self.store.root / "run").attributes() or {}

    def list_scans(self, scans: Iterable[dict[str, str]], inventory: str = LATEST) -> None:
        """`scans` are rows of id, path, patient and the key that the scan's receipt will have.

        A scan that is kept in the release without its source has a verdict in place of a key.
        """
        (self.store.root / inventory).describe({"scans": list(scans)})

    def scans(self, inventory: str = LATEST) -> list[dict[str, str]]:
        return ((self.store.root / inventory).attributes() or {}).get("scans", [])

    def unlist(self, ids: Collection[str]) -> None:
        for inventory in (AS_DEFACED, LATEST):
            self.list_scans((scan for scan in self.scans(inventory) if scan["id"] not in ids), inventory)
        self.note_waiting({scan_id: reason for scan_id, reason in self.waiting().items() if scan_id not in ids})

    def note_failure(self, scan_id: str, reason: str, public_reason: str | None, *, withheld: bool = False) -> None:
        """`withheld` marks a scan that was assessed, but could not be released."""
        note = {"reason": reason, "public_reason": public_reason, "withheld": withheld}
        (self.store.section("failures") / scan_id).describe(note)

    def clear_failure(self, scan_id: str) -> None:
        (self.store.root / "failures" / scan_id).remove()

    def failures(self) -> dict[str, dict[str, str]]:
        section = self.store.root / "failures"
        return {scan_id: note for scan_id in section.children() if (note := (section / scan_id).attributes())}

    def note_progress(self, step: str, done: int = 0, total: int = 0) -> None:
        (self.store.root / "progress").describe({"step": step, "done": done, "total": total, "at": _now()})

    def progress(self) -> dict[str, Any]:
        """The step that a defacing was last at, for someone who watches it from another process."""
        return (self.store.root / "progress").attributes() or {}

    def note_waiting(self, reasons: Mapping[str, str]) -> None:
        """By id, why the latest run left a scan for a later one."""
        (self.store.root / "waiting").describe(reasons)

    def waiting(self) -> dict[str, str]:
        return (self.store.root / "waiting").attributes() or {}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")

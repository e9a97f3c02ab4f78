"""What the app knows of a folder. It is checked against the disk at each use, since others may be deciding too."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from petveil.errors import PetveilError
from petveil.report.console import next_step
from petveil.stages.review import deciding
from petveil.stages.review.standing import answered_scans, applied_decisions, required_cases, status_of
from petveil.storage.files import Location, output_errors
from petveil.storage.release.review.cases import Case, Cases, cases_stamp
from petveil.storage.release.review.decisions import Act, Decision, Standing, histories, not_withdrawn, read_decisions
from petveil.storage.release.review.findings import Finding, read_findings
from petveil.storage.release.review.signatures import latest_signature
from petveil.storage.store.groups import Store, key_of


class OvertakenError(PetveilError):
    """The page did not show all that has happened to the scan."""


@dataclass(frozen=True)
class Edition:
    """The latest defacing's scans, and the decisions that it applied."""

    stamp: str
    cases: Cases
    applied: set[str]

    @cached_property
    def contents(self) -> dict[str, str | None]:
        return self.cases.contents

    @cached_property
    def studies(self) -> dict[tuple[str, str], list[Case]]:
        studies: dict[tuple[str, str], list[Case]] = {}
        for case in sorted(self.cases.scans.values(), key=lambda case: case.path):
            studies.setdefault((case.patient, case.study), []).append(case)
        return studies


class Desk:
    def __init__(self, out: Location) -> None:
        with output_errors(out):
            self.out, self.store = out, Store.open(out)
        self._lock = threading.RLock()
        self._edition: Edition | None = None
        self._decisions: dict[str, Decision] = {}
        self._histories: dict[str, list[Decision]] = {}
        self._progress: dict[str, Any] = {}
        self._refresh()

    def case(self, scan_id: str) -> Case:
        if not (case := (self._edition or self._refresh()).cases.scans.get(scan_id)):
            raise OvertakenError("This scan is no longer in the folder.")
        return case

    def overview(self, edition: str, revision: str, run: object) -> dict[str, Any]:
        """Only what differs from the `edition` and `revision` that the page has."""
        with self._lock:
            now = self._refresh()
            current = key_of(now.stamp, len(self._decisions), run, repr(latest_signature(self.out)))
            if self._progress.get("revision") != current:
                self._progress = {"revision": current, **self._progress_of(now)}
            found = {"edition": now.stamp, **(self._progress if revision != current else {})}
        if edition != now.stamp:
            found["scans"] = [
                [c.id, c.path, c.patient, c.state, c.row["modality"], bool(c.mask)] for c in now.cases.scans.values()
            ]
        return found

    def describe(self, scan_id: str) -> dict[str, Any]:
        with self._lock:
            now = self._refresh()
            case, history = self.case(scan_id), self._histories.get(scan_id, [])
            standing, left = Standing.of(history, case.content), not_withdrawn(history)
            study = now.studies[case.patient, case.study]
            return {
                **{name: getattr(case, name) for name in ("id", "path", "state", "reason", "row")},
                "seen": self._seen(case),
                "was_read": deciding.was_read(self.store, case),
                "was_withheld": deciding.was_withheld(case, history),
                "needs_with_face": deciding.needs_with_face(case, history),
                "has_region": bool(case.mask),
                "marks": standing.face.points if standing.face else [],
                "history": [
                    {
                        **{name: getattr(one, name) for name in ("name", "by", "date", "reason", "wording")},
                        "stands": one in standing.decisions,
                        "has_lapsed": one in left and not one.holds_for(case.content),
                        "is_applied": one.name in now.applied,
                    }
                    for one in history
                ],
                "study": [[other.id, other.path, other.state] for other in study if other is not case],
                "findings": self._findings(case, study),
            }

    def decide(self, scan_id: str, wish: deciding.Wish, seen: str) -> Decision:
        """`seen` is the scan's as the page had it, so that nobody overrules a decision unawares."""
        with self._lock, output_errors(self.out):
            self._refresh()
            if seen != self._seen(case := self.case(scan_id)):
                raise OvertakenError("This scan has changed meanwhile, or was decided on elsewhere. Look again.")
            return deciding.record(self.out, self.store, case, self._histories.get(scan_id, []), wish)

    def _seen(self, case: Case) -> str:
        return key_of(case.content, case.state, case.reason, [one.name for one in self._histories.get(case.id, [])])

    def _refresh(self) -> Edition:
        with self._lock, output_errors(self.out):
            stamp, before = key_of(cases_stamp(self.store)), (self._edition, self._decisions.keys())
            if not self._edition or self._edition.stamp != stamp:
                self._edition = Edition(stamp, required_cases(self.out), applied_decisions(self.out))
            self._decisions = read_decisions(self.out, self._decisions)
            if self._edition is not before[0] or self._decisions.keys() != before[1]:
                self._histories = histories(self._decisions.values(), self._edition.contents)
            return self._edition

    def _progress_of(self, now: Edition) -> dict[str, Any]:
        notes = dict.fromkeys(answered_scans(now.cases, self._decisions, now.applied), "its study was decided on")
        for scan_id, history in self._histories.items():
            standing = Standing.of(history, now.contents[scan_id]).decisions
            # A decision that was applied, and still left its scan withheld, has not settled it.
            if standing and (scan_id in notes or now.cases.scans[scan_id].state != "awaiting"):
                notes[scan_id] = standing[-1].wording
        status = status_of(self.out, now.cases, self._decisions, now.applied)
        return {"notes": notes, "status": status, "next": next_step(status, str(self.out))}

    def _findings(self, case: Case, study: list[Case]) -> list[dict[str, Any]]:
        """As the last run found them, with what has been said since."""
        listed = read_findings(self.store, case.findings).listed
        owners = (self._edition.cases.scans if self._edition else {}).keys() & {one.scan for one in listed}
        found = {_matter(one): one for one in listed if one.scan in owners}
        for owner in map(self.case, owners | {other.id for other in study}):
            history = self._histories.get(owner.id, [])
            for word in (one for one in history if one.act in (Act.KEEP, Act.REPLACE)):
                said = Finding(owner.id, "Uptake", None, word.points[0] if word.points else None, word.label)
                if word in Standing.of(history, owner.content).rulings:
                    name = found.get(_matter(said), said).name
                    found[_matter(said)] = Finding(said.scan, name, word.act == Act.KEEP, said.point, said.label)
        return [vars(one) | {"seen": self._seen(self.case(one.scan))} for one in found.values()]


def _matter(finding: Finding) -> tuple[object, ...]:
    return finding.scan, *(finding.point or ()), "label", *(finding.label or ())

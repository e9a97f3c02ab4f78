"""Where a run stands, read from the store alone, so that it is true during a run and after a crash."""

import json
from collections import Counter
from typing import cast

from petveil.report.status import FileState, RunState, ScanState, Status
from petveil.stages.review.standing import status_in
from petveil.storage.files import Location, output_errors
from petveil.storage.release.review.cases import CaseState, read_cases
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import Ledger
from petveil.storage.store.lock import is_held
from petveil.terms import Verdict


def read_status(out: Location) -> Status:
    with output_errors(out):
        return json.loads(json.dumps(_read_status(out)))  # plain text in place of enums


def _read_status(out: Location) -> Status:
    store = Store.open(out)
    ledger = Ledger(store)
    run, failures, waiting = cast(RunState, ledger.run()), ledger.failures(), ledger.waiting()
    if run.get("state") == "running" and not is_held(out):
        run |= {"state": "stopped", "cause": "its process ended before it had finished"}
    cases = read_cases(store)
    decided = [case for case in cases.scans.values() if case.row["decision"]] if cases else []
    is_open = (CaseState.AWAITING, CaseState.HELD_BACK)
    settled = {case.id: case for case in decided if case.state not in is_open and run.get("command") == "deface"}

    def row(scan: dict[str, str]) -> ScanState:
        receipt = (store.root / "scans" / scan["id"]).receipt(scan["key"]) if "key" in scan else None
        failure = failures.get(scan["id"])
        reason: str | None
        if case := settled.get(scan["id"]):
            state, reason = FileState.DONE, case.reason
        elif failure and (not receipt or failure.get("withheld")):
            state, reason = FileState.FAILED, failure["reason"]
        elif "verdict" in scan:
            state, reason = FileState.DONE, "it is not in this source, and is kept as it was released"
        else:
            state, reason = (
                (FileState.DONE, receipt.facts["reason"]) if receipt else (FileState.TO_DO, waiting.get(scan["id"]))
            )
        return {
            "id": scan["id"],
            "path": scan["path"],
            "patient": scan["patient"],
            "opaque_id": store.alias(scan["patient"]),
            "state": state,
            "verdict": Verdict(receipt.facts["verdict"] if receipt else scan.get("verdict", Verdict.UNASSESSED)),
            "reason": reason,
        }

    scans = store.each(row, ledger.scans())
    states, verdicts = Counter(scan["state"] for scan in scans), Counter(scan["verdict"] for scan in scans)
    return {
        "run": run,
        "release": status_in(out, cases),
        "files": {state: states[state] for state in FileState},
        "verdicts": {verdict: verdicts[verdict] for verdict in Verdict},
        "scans": scans,
    }

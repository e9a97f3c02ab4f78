"""Where a run stands, read from the store alone, so that it is true during a run and after a crash."""

from collections import Counter
from typing import Any

from petveil.storage.files import Location, output_errors
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import Ledger
from petveil.storage.store.lock import is_held
from petveil.terms import Verdict


def read_status(out: Location) -> dict[str, Any]:
    with output_errors(out):
        return _read_status(out)


def _read_status(out: Location) -> dict[str, Any]:
    store = Store.open(out)
    ledger = Ledger(store)
    run, failures, waiting = ledger.run(), ledger.failures(), ledger.waiting()
    if run.get("state") == "running" and not is_held(out):
        run |= {"state": "stopped", "cause": "its process ended before it had finished"}

    def row(scan: dict[str, str]) -> dict[str, Any]:
        receipt = (store.root / "scans" / scan["id"]).receipt(scan["key"]) if "key" in scan else None
        failure = failures.get(scan["id"])
        reason: str | None
        if failure and (not receipt or failure.get("withheld")):
            state, reason = "failed", failure["reason"]
        elif "verdict" in scan:
            state, reason = "done", "it is not in this source, and is kept as it was released"
        else:
            state, reason = ("done", receipt.facts["reason"]) if receipt else ("to_do", waiting.get(scan["id"]))
        return {name: scan[name] for name in ("id", "path", "patient")} | {
            "opaque_id": store.alias(scan["patient"]),
            "state": state,
            "verdict": receipt.facts["verdict"] if receipt else scan.get("verdict", Verdict.UNASSESSED),
            "reason": reason,
        }

    scans = store.each(row, ledger.scans())
    states, verdicts = (Counter(scan[name] for scan in scans) for name in ("state", "verdict"))
    return {
        "run": run,
        "files": {state: states[state] for state in ("done", "failed", "to_do")},
        "verdicts": {verdict: verdicts[verdict] for verdict in Verdict},
        "scans": scans,
    }

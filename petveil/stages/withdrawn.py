"""Keep patients who withdrew out of every later run, also when a manifest or a new layout renames them."""

from datetime import datetime

from petveil.storage.cohort import Cohort, without_patients
from petveil.storage.files import StopError
from petveil.storage.ledger import Ledger
from petveil.storage.store import Store

MOST_NAMED = 10


def without_withdrawn(store: Store, cohort: Cohort) -> Cohort:
    """A patient is known by their name, or by any path that was theirs."""
    ledger = Ledger(store)
    if not (forgotten := ledger.forgotten()):
        return cohort
    whose = {file: alias for alias, files in forgotten.items() for file in files or ()}
    gone = {scan.patient: whose[file] for scan in cohort.scans if (file := store.alias(scan.path)) in whose}
    gone |= {
        name: alias for name in {scan.patient for scan in cohort.scans} if (alias := store.alias(name)) in forgotten
    }
    known = {alias: set(files or ()) for alias, files in forgotten.items() if files is not None}
    for scan in cohort.scans:
        if scan.patient in gone:
            known.setdefault(gone[scan.patient], set()).add(store.alias(scan.path))
    kept = without_patients(cohort, gone.__contains__)
    if lost := forgotten.keys() - known.keys():
        _refuse_lookalikes(ledger, kept, min(lost))
    ledger.set_forgotten({alias: sorted(known.get(alias, ())) for alias in forgotten})
    return kept


def _refuse_lookalikes(ledger: Ledger, cohort: Cohort, alias: str) -> None:
    """Release 0.1.0 noted only a name. If no one has it now, any file that its last run passed over may be theirs."""
    listed, started = (
        {scan["path"] for scan in ledger.scans()},
        datetime.fromisoformat(ledger.run()["started"]).timestamp(),
    )
    names = sorted({scan.patient for scan in cohort.scans if scan.path not in listed and scan.modified < started + 1})
    if names:
        raise StopError(
            f"a patient who withdrew ({alias}) is no longer found by name, and may be among: "
            f"{', '.join(names[:MOST_NAMED])}{' and more' if names[MOST_NAMED:] else ''}. Take their files out of the "
            f"cohort if they are still there, then run: petveil forget DIR {alias} --undo",
            "a patient who withdrew may be back under another name; `petveil status` gives the cause",
        )

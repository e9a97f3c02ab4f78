"""Keep patients who withdrew out of every later run, also when a manifest or a new layout renames them."""

from collections.abc import Collection

from petveil.storage.cohort import Cohort, without_patients
from petveil.storage.files import StopError
from petveil.storage.ledger import Ledger
from petveil.storage.store import Store

MOST_NAMED = 10
IN_DOUBT = "it is not clear which files are of a patient who withdrew; `petveil status` gives the cause"


def without_withdrawn(store: Store, cohort: Cohort) -> Cohort:
    """A patient is known by their name, or by any path that was theirs."""
    ledger = Ledger(store)
    if not (forgotten := ledger.forgotten()):
        return cohort
    whose = {file: alias for alias, files in forgotten.items() for file in files or ()}
    patient_of = {store.alias(scan.path): scan.patient for scan in cohort.scans}
    by_path = {patient: whose[file] for file, patient in patient_of.items() if file in whose}
    by_name = {patient: alias for patient in {*patient_of.values()} if (alias := store.alias(patient)) in forgotten}
    gone, listed = by_path | by_name, {scan["path"] for scan in ledger.scans()}
    if merged := {scan.patient for scan in cohort.scans if scan.path in listed} & by_path.keys() - by_name.keys():
        raise StopError(
            f"{_some(merged)}: this patient now holds files of one who withdrew and of one who did not; "
            "take the first out of the cohort, or tell them apart in a manifest",
            IN_DOUBT,
        )
    kept = without_patients(cohort, gone.__contains__)
    # Release 0.1.0 noted only the name, so any file that its last run did not take in may be theirs.
    unsure = [alias for alias, files in forgotten.items() if files is None]
    if unsure and (new := {scan.patient for scan in kept.scans if scan.path not in listed}):
        raise StopError(
            f"a withdrawal was noted by name alone, names may have changed since, and there are new files, of: "
            f"{_some(new)}. Take out any that are of a patient who withdrew, then confirm with: "
            + "; ".join(f"petveil forget DIR {alias}" for alias in unsure),
            IN_DOUBT,
        )
    known = {alias: set(files or ()) for alias, files in forgotten.items()}
    for file, patient in patient_of.items():
        if patient in gone:
            known[gone[patient]].add(file)
    if (noted := {alias: sorted(files) for alias, files in known.items()}) != forgotten:
        ledger.set_forgotten(noted)
    return kept


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:MOST_NAMED]) + (" and more" if len(names) > MOST_NAMED else "")

"""Keep patients who withdrew out of every later run, also when they or their files are renamed."""

from collections.abc import Collection
from contextlib import suppress

from petveil.storage.cohort import Cohort, ScanFile, beside, without_patients
from petveil.storage.digests import content_digest
from petveil.storage.files import StopError
from petveil.storage.ledger import Ledger
from petveil.storage.store import Store

MOST_NAMED = 10
IN_DOUBT = "it is not clear which files are of a patient who withdrew; `petveil status` gives the cause"


def without_withdrawn(store: Store, cohort: Cohort) -> Cohort:
    """A patient is known by their name, by any path that was theirs, or by the content of one of their scans."""
    ledger = Ledger(store)
    if not (forgotten := ledger.forgotten()):
        return cohort
    whose = {file: alias for alias, files in forgotten.items() for file in files or ()}
    patient_of = {store.alias(scan.path): scan.patient for scan in cohort.scans}
    by_path = {patient: whose[file] for file, patient in patient_of.items() if file in whose}
    by_name = {patient: alias for patient in {*patient_of.values()} if (alias := store.alias(patient)) in forgotten}
    listed = {scan["path"] for scan in ledger.scans()}
    for scan in cohort.scans:
        is_new = scan.path not in listed and scan.patient not in by_path and scan.patient not in by_name
        if is_new and _size_mark(store, scan.stamp) in whose and (mark := _content_mark(store, cohort, scan)) in whose:
            by_path[scan.patient] = whose[mark]
    gone = by_path | by_name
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


def marks_of_content(store: Store, scan_id: str) -> list[str]:
    """Opaque ids by which to know a stored scan again. Masks have none, since two patients' can be the same."""
    volume, head = ((store.root / "scans" / scan_id / name).receipt(whole=False) for name in ("volume", "head"))
    if not volume or not head or head.facts["modality"] == "label" or head.facts["blank"]:
        return []
    return [_size_mark(store, volume.facts["stamp"]), store.alias(volume.facts["digest"])]


def _size_mark(store: Store, stamp: str) -> str:
    """Saves reading files that cannot be the same."""
    return store.alias(f"{stamp.partition(':')[0]} bytes")


def _content_mark(store: Store, cohort: Cohort, scan: ScanFile) -> str:
    with suppress(OSError):  # the audit gives the cause
        return store.alias(content_digest(tuple(beside(cohort.root, part) for part in scan.parts)))
    return ""


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:MOST_NAMED]) + (" and more" if len(names) > MOST_NAMED else "")

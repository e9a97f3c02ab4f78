"""Keep patients who withdrew out of every later run, also when they or their files are renamed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from petveil.errors import ScanError
from petveil.storage.cohort.content import scan_digest
from petveil.storage.cohort.scans import SERIES_PATH, Cohort, ScanFile, without_patients
from petveil.storage.files import Location, StopError
from petveil.storage.release.register import Register
from petveil.storage.release.withdrawals import read_withdrawals, write_withdrawals
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import Ledger
from petveil.terms import Modality

MOST_NAMED = 10
CONTENT = "content-of-"
IN_DOUBT = "it is not clear which files are of a patient who withdrew; `petveil status` gives the cause"


def without_withdrawn(store: Store, cohort: Cohort) -> Cohort:
    """A patient is known by their name, by any path that was theirs, or by the content of their scans."""
    ledger = Ledger(store)
    if not (forgotten := read_withdrawals(store)):
        return cohort
    whose = {file: alias for alias, files in forgotten.items() for file in files or ()}
    # A stray document is nobody's, so it takes no other file with it.
    cohort = replace(cohort, scans=[s for s in cohort.scans if s.patient or store.alias(s.path) not in whose])
    patient_of = {store.alias(scan.path): scan.patient for scan in cohort.scans if scan.patient}
    patient_of |= {store.alias(scan.dicom_patient): scan.patient for scan in cohort.scans if scan.dicom_patient}
    by_path = {patient: whose[file] for file, patient in patient_of.items() if file in whose}
    by_name = {patient: alias for patient in {*patient_of.values()} if (alias := store.alias(patient)) in forgotten}
    listed = {scan["path"] for scan in ledger.scans()}
    # A corrected name or birth date makes a newcomer of one who withdrew, under the same PatientID.
    stayed = {scan.patient for scan in cohort.scans if scan.path in listed}
    newcomers = {s.patient: s.series.facts.patient_id for s in cohort.scans if s.series and s.patient not in stayed}
    by_name |= {patient: alias for patient, own in newcomers.items() if (alias := store.alias(own)) in forgotten}
    new = [
        scan
        for scan in cohort.scans
        if scan.path not in listed and not (scan.patient in by_path or scan.patient in by_name)
    ]
    by_path |= _known_by_content(store, cohort.root, new, whose)
    gone = by_path | by_name
    if merged := {scan.patient for scan in cohort.scans if scan.path in listed} & by_path.keys() - by_name.keys():
        now = {scan.path for scan in cohort.scans if scan.patient in merged}
        names = {scan["patient"] for scan in ledger.scans() if scan["path"] in now}
        raise StopError(
            f"{some_of(merged)}: this patient now holds files of one who withdrew and of one who did not; "
            "take the first out of the cohort, or tell them apart in a manifest. "
            f"If they are one person, run `petveil forget` for the name that the second had: {some_of(names)}",
            IN_DOUBT,
        )
    kept = without_patients(cohort, gone.__contains__)
    # Release 0.1.0 noted only the name, so any file that its last run did not take in may be theirs.
    unsure = [alias for alias, files in forgotten.items() if files is None]
    if unsure and (arrived := {scan.patient for scan in kept.scans if scan.path not in listed}):
        raise StopError(
            f"a withdrawal was noted by name alone, names may have changed since, and there are new files, of: "
            f"{some_of(arrived)}. Take out any that are of a patient who withdrew, then confirm with: "
            + "; ".join(f"petveil forget DIR {alias}" for alias in unsure),
            IN_DOUBT,
        )
    known = {alias: set(files or ()) for alias, files in forgotten.items()}
    for file, patient in patient_of.items():
        if patient in gone:
            known[gone[patient]].add(file)
    if (noted := {alias: sorted(files) for alias, files in known.items()}) != forgotten:
        write_withdrawals(store, noted)
    return kept


def withdrawn_among(store: Store, scans: Iterable[ScanFile]) -> set[str]:
    """The ids of those whose path, or whose patient's name, is of one who withdrew."""
    marks = {mark for alias, files in read_withdrawals(store).items() for mark in (alias, *(files or ()))}
    return {s.id for s in scans if marks and not marks.isdisjoint(map(store.alias, (s.path, s.patient)))}


def marks_of_content(store: Store, register: Register, own: Collection[str], others: Iterable[str]) -> set[str]:
    """Opaque ids by which to know these stored scans again. A mask or a shared template says nothing of whose it is."""

    def facts(scan_id: str, result: str) -> dict[str, Any]:
        receipt = (store.root / "scans" / scan_id / result).receipt(whole=False)
        return receipt.facts if receipt else {}

    heads = {scan_id: facts(scan_id, "head") for scan_id in own}
    scans = [
        facts(scan_id, "volume")
        for scan_id, head in heads.items()
        if head and head["modality"] != Modality.LABEL and not head["blank"]
    ]
    released = [register.scans[scan_id] for scan_id in own if scan_id in register.scans]
    scans += [
        {"stamp": entry.scan.stamp, "digest": entry.digest}
        for entry in released
        if entry.digest and entry.release.original.has_head and not entry.release.original.is_mask
    ]
    shared = {facts(scan_id, "volume").get("digest") for scan_id in others} if scans else set()
    shared |= {entry.digest for scan_id, entry in register.scans.items() if scan_id not in own}
    telling = [scan for scan in scans if scan and scan["digest"] not in shared]
    paths = [*(entry.scan.path for entry in released), *(s["path"] for s in Ledger(store).scans() if s["id"] in own)]
    return {store.alias(found[1]) for found in map(SERIES_PATH.fullmatch, paths) if found} | {
        mark for scan in telling for mark in (_size_mark(store, scan["stamp"]), _content_mark(store, scan["digest"]))
    }


def _known_by_content(store: Store, root: Location, new: Iterable[ScanFile], whose: dict[str, str]) -> dict[str, str]:
    """The patients who hold every marked scan of one who withdrew, with that one's id. Only some is an error."""
    held: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for scan in new:
        if _size_mark(store, scan.stamp) in whose and not (scan.series and scan.unreadable):
            with suppress(OSError, ScanError):  # the audit gives the cause
                mark = _content_mark(store, scan_digest(root, scan))
                if mark in whose:
                    held[scan.patient, whose[mark]][mark] = scan.path
    counts = Counter(alias for mark, alias in whose.items() if mark.startswith(CONTENT))
    if partly := [path for (_, alias), files in held.items() if len(files) < counts[alias] for path in files.values()]:
        raise StopError(
            f"{some_of(partly)}: this is a scan of a patient who withdrew; take it out of the cohort", IN_DOUBT
        )
    return dict(held.keys())


def _content_mark(store: Store, digest: str) -> str:
    return CONTENT + store.alias(digest)


def _size_mark(store: Store, stamp: str) -> str:
    """Saves reading files that cannot be the same."""
    return store.alias(f"{stamp.partition(':')[0]} bytes")


def some_of(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:MOST_NAMED]) + (" and more" if len(names) > MOST_NAMED else "")

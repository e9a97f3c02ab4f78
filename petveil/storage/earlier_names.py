"""Keep pseudonyms steady when a cohort's patients come to be grouped or named in another way."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count, takewhile
from types import MappingProxyType

from petveil.storage.cohort import Cohort, ScanFile

Names = tuple[str, str]
#: By a scan's source path, the patient and study under which it was released.
Earlier = Mapping[str, Names]
NOTHING_EARLIER: Earlier = MappingProxyType({})


def lasting_names(cohort: Cohort, earlier: Earlier = NOTHING_EARLIER) -> dict[str, Names]:
    """The patient and study from which each scan's pseudonyms are made, by path: the next run's `earlier`.

    A released scan keeps its names, and a new scan follows its patient's. A name that covered several patients stays
    with one of them.
    """
    by_patient = defaultdict(list)
    for scan in cohort.scans:
        by_patient[scan.patient].append(scan)
    holders: dict[str, str] = {}
    for scan in sorted(cohort.scans, key=lambda scan: scan.path):
        if scan.path in earlier and scan.patient:
            name = earlier[scan.path][0]
            if name not in holders or scan.patient == name:
                holders[name] = scan.patient
    taken = {patient for patient, _ in earlier.values()} | by_patient.keys()

    names = {}
    for patient, scans in sorted(by_patient.items()):
        kept = {
            s.path: earlier[s.path] for s in scans if s.path in earlier and holders.get(earlier[s.path][0]) == patient
        }
        if kept:
            names |= _following(scans, kept)
        else:
            name = _unused(patient, taken) if patient in holders else patient
            names |= {scan.path: (name, scan.study) for scan in scans}
    return names


def _following(scans: list[ScanFile], kept: dict[str, Names]) -> dict[str, Names]:
    """Of a patient who was released under several names, a new scan takes the name of the one filed nearest to it."""
    by_study = defaultdict(list)
    for scan in scans:
        if scan.path in kept:
            by_study[scan.study].append(scan.path)
    names, taken = dict(kept), {study for _, study in kept.values()}
    new_studies: dict[str, Names] = {}
    for scan in (scan for scan in scans if scan.path not in kept):
        nearest = max(by_study.get(scan.study) or kept, key=lambda path: _shared_folders(path, scan.path))
        if scan.study in by_study:
            names[scan.path] = kept[nearest]
        else:
            study = _unused(scan.study, taken) if scan.study in taken else scan.study
            names[scan.path] = new_studies.setdefault(scan.study, (kept[nearest][0], study))
    return names


def _shared_folders(path: str, other: str) -> int:
    pairs = zip(path.split("/"), other.split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _unused(name: str, taken: set[str]) -> str:
    return next(other for number in count(2) if (other := f"{name}#{number}") not in taken)

"""Keep pseudonyms steady when a cohort's patients come to be grouped or named in another way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import count, takewhile
from types import MappingProxyType

from petveil.storage.cohort.layouts import place_files
from petveil.storage.cohort.layouts.base import Place, Source
from petveil.storage.cohort.scans import Cohort, ScanFile

Names = tuple[str, str]
#: By a scan's source path, the patient and study under which it was released.
Earlier = Mapping[str, Names]
NOTHING_EARLIER: Earlier = MappingProxyType({})


def lasting_names(cohort: Cohort, earlier: Earlier = NOTHING_EARLIER) -> dict[str, Names]:
    """The patient and study from which each scan's pseudonyms are made, by path: the next run's `earlier`.

    A released scan keeps its names, and a new scan follows its patient's. A name that covered several patients stays
    with one of them. Only a manifest that corrects the grouping moves a released scan to another pseudonym.
    A DICOM series is named by its tags alone, and its patient's other files follow it.
    """
    by_patient = defaultdict(list)
    by_tags = {scan.patient: scan.dicom_patient for scan in cohort.scans if scan.dicom_patient}
    for scan in (scan for scan in cohort.scans if not scan.dicom_patient):
        by_patient[scan.patient].append(scan)
    holders: dict[str, str] = {}
    for scan in sorted(cohort.scans, key=lambda scan: scan.path):
        if scan.path in earlier and scan.patient and not scan.series:
            name = earlier[scan.path][0]
            if name not in holders or scan.patient == name:
                holders[name] = scan.patient
    taken = {patient for patient, _ in earlier.values()} | by_patient.keys()

    @cache
    def guess() -> dict[str, Place]:
        paths = [scan.path for scan in cohort.scans if not scan.unreadable and not scan.series]
        return place_files(paths, Source(cohort.root.name, lambda _: None))

    names = {scan.path: (scan.dicom_patient, scan.study) for scan in cohort.scans if scan.dicom_patient}
    for patient, scans in sorted(by_patient.items()):
        kept = {
            s.path: earlier[s.path] for s in scans if s.path in earlier and holders.get(earlier[s.path][0]) == patient
        }
        if kept and cohort.layout == "manifest" and _is_corrected(scans, kept, guess):
            name = min((name for name, _ in kept.values()), key=lambda name: (name != patient, name))
            names |= {scan.path: (name, scan.study) for scan in scans}
        elif kept:
            names |= _following(scans, kept)
        else:
            name = by_tags.get(patient) or (_unused(patient, taken) if patient in holders else patient)
            names |= {scan.path: (name, scan.study) for scan in scans}
    return names


def _is_corrected(scans: list[ScanFile], kept: dict[str, Names], guess: Callable[[], dict[str, Place]]) -> bool:
    """Whether a manifest groups a patient's released scans neither as they were released, nor as petveil would now."""
    released = [scan for scan in scans if scan.path in kept and not scan.unreadable]
    listed = _grouping((scan.patient, scan.study) for scan in released)
    if listed == _grouping(kept[scan.path] for scan in released):
        return False
    return listed != _grouping(guess()[scan.path][1:3] for scan in released)


def _grouping(names: Iterable[Names]) -> list[tuple[int, int]]:
    """Patients and studies numbered as they first appear, which leaves only what goes with what."""
    patients: dict[str, int] = {}
    studies: dict[Names, int] = {}
    return [(patients.setdefault(name[0], len(patients)), studies.setdefault(name, len(studies))) for name in names]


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

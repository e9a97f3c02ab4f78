"""Name a defaced cohort's files: each in its source's layout, from keyed pseudonyms and a few known fields."""

import hashlib
from collections import defaultdict
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from petveil.storage.cohort import layouts
from petveil.storage.cohort.layouts.base import Owner
from petveil.storage.cohort.layouts.nnunet import nnunet_path
from petveil.storage.cohort.scans import Cohort, ScanFile
from petveil.storage.cohort.words import tokens_of
from petveil.storage.digests import keyed_digest
from petveil.storage.formats import NIFTI, format_of, own_files
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.release.earlier_names import NOTHING_EARLIER, Earlier, lasting_names
from petveil.terms import Modality

if TYPE_CHECKING:
    from petveil.storage.formats.dicom.series import Series

#: What a series is called as NIfTI, by its DICOM modality.
NIFTI_STEMS = {"CT": "CT", "PT": "PET", "MR": "MR", "NM": "NM", "RTDOSE": "dose", "RTSTRUCT": "labels", "SEG": "labels"}


def released_paths(
    cohort: Cohort, key: bytes | None, earlier: Earlier = NOTHING_EARLIER, as_nifti: bool = False
) -> dict[str, str]:
    """Where each scan would lie in the released cohort, by id. Without a key, names are kept.

    A DICOM series has a folder of its own, and this is its first file.
    """
    owned = {} if key is None else owners(cohort, key, earlier)
    released = {}
    formats: dict[str, str] = {}
    sources: dict[str, str] = {}
    headers: dict[str, str] = {}

    def precedence(scan: ScanFile) -> tuple[bool, bool, bool, str]:
        return bool(scan.unreadable), scan.path not in earlier, as_nifti and format_of(scan.path) != NIFTI, scan.path

    # Names are given to stems, so a pair's halves and their sidecar stay together.
    for scan in sorted(cohort.scans, key=precedence):
        if scan.series:
            released[scan.id] = _series_path(scan.series, owned[scan.id], as_nifti) if key else scan.path
            continue
        is_listed = cohort.layout == "manifest"
        path = scan.path if is_listed else nnunet_path(scan.path, cohort.root.name)
        source, ending = split_ending(path)
        if key is None:
            stem = _inside(source)
        else:
            stem = (layouts.LOOSE if is_listed else layouts.layout_of(source)).released(source, owned[scan.id])
            if found := format_of(path):
                ending = found.ending_of(path)  # 3D Slicer knows a segmentation by all of `.seg.nrrd`
            else:
                source, ending = path, ""
        if as_nifti and format_of(path) not in (None, NIFTI):
            ending = ".nii.gz"
        # `ct.nrrd` and `ct.mha` cannot both become `ct.nii.gz`.
        if formats.setdefault(source + ending, path) != path:
            source = path
        # A data file takes its header's name, so `ct.nhdr` and `ct.mhd` cannot both keep theirs.
        if len(own_files(scan.parts, scan.path)) > 1 and headers.setdefault(source, path) != path:
            source = path
        if sources.setdefault(stem, source) != source:
            stem += f"_part{keyed_digest(key or b'', 'twin', source)[:8]}"
        released[scan.id] = stem + ending
    return released


def released_names(cohort: Cohort, key: bytes | None, earlier: Earlier = NOTHING_EARLIER) -> dict[str, tuple[str, str]]:
    """Each scan's patient and study as a released manifest gives them, by id."""
    if key is None:
        return {scan.id: (scan.patient, scan.study) for scan in cohort.scans}
    owned = owners(cohort, key, earlier)
    names = {scan_id: (owner.pseudonyms[0], "".join(owner.pseudonyms[1:])) for scan_id, owner in owned.items()}
    for scan in cohort.scans:
        if scan.series:
            patient, study, *_ = _series_path(scan.series, owned[scan.id], as_nifti=False).split("/")
            names[scan.id] = patient, study
    return names


def identities(cohort: Cohort, key: bytes | None, earlier: Earlier = NOTHING_EARLIER) -> dict[str, Identity]:
    """By each scan's id, its patient's `pseudonym`, and the `shift` by which their dates move. None without a key."""
    return {scan_id: _identity(owner) for scan_id, owner in owners(cohort, key, earlier).items()} if key else {}


def _identity(owner: Owner) -> Identity:
    return Identity(owner.key, owner.pseudonyms[0])


def _series_path(series: Series, owner: Owner, as_nifti: bool) -> str:
    name = f"{NIFTI_STEMS.get(series.facts.modality, 'scan')}.nii.gz" if as_nifti else "000001.dcm"
    return f"{_identity(owner).folder(series.facts.study, series.id)}/{name}"


def owners(cohort: Cohort, key: bytes, earlier: Earlier) -> dict[str, Owner]:
    """What each scan's released name is built from, by id."""
    names = lasting_names(cohort, earlier)
    found = defaultdict(set)
    for scan in cohort.scans:
        if scan.claimed not in (None, Modality.LABEL):
            found[scan.patient].update(tokens_of(split_ending(scan.path)[0].casefold()))
    words = defaultdict(frozenset, {patient: frozenset(own) for patient, own in found.items()})
    return {
        scan.id: Owner(key, *names[scan.path], (scan.patient, scan.study), scan.claimed, words[scan.patient])
        for scan in cohort.scans
    }


def _inside(stem: str) -> str:
    path = PurePosixPath(stem)
    if not path.is_absolute() and ".." not in path.parts:
        return stem
    folder = hashlib.sha256(str(path.parent).encode(errors="surrogateescape")).hexdigest()[:8]
    return f"part{folder}/{path.name.strip('.') or 'scan'}"

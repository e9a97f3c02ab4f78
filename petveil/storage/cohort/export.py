"""Place the series of a DICOM export. Each gets a path made from its tags, which holds wherever its files lie."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from petveil.storage.formats.dicom.index import Indexed
from petveil.storage.formats.dicom.records import Kind, Record
from petveil.storage.formats.dicom.series import OUTLINES, Series, drawn_on, group
from petveil.storage.formats.recognition import Found
from petveil.terms import Modality

NO_REFERENCE = "the scan that it belongs to is not in this export, so it cannot be assessed; export them together"
UNREAD_REFERENCE = "the scan that it belongs to cannot be read"
MIXED_ZIP = "it is an archive that also holds files that are not DICOM, which were not read; unpack it"
MOST_FILES_NAMED = 20
#: Scans whose lengths round to the same multiple of this, in mm, cover a mask equally well.
ALIKE_MM = 50


class Placed(NamedTuple):
    path: str
    #: Empty for a series whose files do not say.
    study: str
    series: Series


class Contents(NamedTuple):
    """`files` are all that are DICOM. `left_out` has the reason for each object that is no scan, by its path."""

    series: list[Placed]
    left_out: dict[str, str]
    unreadable: dict[str, Found]
    files: set[str]


def contents_of(index: Mapping[str, Indexed]) -> Contents:
    kinds = {path: {record.facts.kind for record in indexed.records} for path, indexed in index.items()}
    files = {path for path, own in kinds.items() if own - {Kind.FOREIGN}}
    mixed = {path: Found((path,), MIXED_ZIP) for path in files if Kind.FOREIGN in kinds[path]}
    left_out = {path: "a DICOMDIR names patients" for path, own in kinds.items() if own == {Kind.EXPECTED}}
    del kinds
    by_patient = defaultdict(list)
    for series in group(record for indexed in index.values() for record in indexed.records):
        by_patient[series.patient].append(series)
    placed = []
    for own in by_patient.values():
        for one in _placed(own):
            if one.series.kind == Kind.LEFT_OUT:
                left_out[one.path] = f"{one.series.facts.left_out_as}: {_names(one.series.records)}"
            else:
                placed.append(one)
    return Contents(placed, left_out, mixed, files)


def _placed(own: list[Series]) -> Iterator[Placed]:
    """One patient's. A mask is of its scan's study, whichever study its file names."""
    for series in own:
        if series.kind in OUTLINES and not series.cause:
            reference = max(drawn_on(series, own), key=lambda scan: _fitness(scan, series), default=None)
            if reference and not reference.cause:
                series = replace(series, reference=reference)
            else:
                series = replace(series, cause=UNREAD_REFERENCE if reference else NO_REFERENCE)
            study = (reference or series).facts.study
        else:
            study = series.facts.study
        facts = series.facts
        if not facts.series:
            yield Placed(series.id, "", series)
            continue
        patient = f"{_plain(facts.patient_id)[:64]}-{_code(series.patient)}"
        yield Placed(f"{patient}/study-{_code(facts.study)}/{_plain(facts.modality)}-{_code(series.id)}", study, series)


def _fitness(scan: Series, mask: Series) -> tuple[bool, int, bool, float]:
    """The longest. Then a CT for a dose; and thick slices for contours, since thin ones would lie between them."""
    if scan.cause:
        return False, 0, False, 0
    images = scan.frames[0]
    length = float(np.linalg.norm(np.subtract(images[-1].plane.position, images[0].plane.position)))
    return True, round(length / ALIKE_MM), mask.kind == Kind.DOSE and scan.modality == Modality.CT, length / len(images)


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text) or "none"


def _code(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


def _names(records: Iterable[Record]) -> str:
    names = sorted(record.name for record in records)
    more = f" and {len(names) - MOST_FILES_NAMED:,} more" if len(names) > MOST_FILES_NAMED else ""
    return ", ".join(names[:MOST_FILES_NAMED]) + more

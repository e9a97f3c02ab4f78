"""Give a mask that is filed away from its scans, as `tumor/001` or `masks/anna_liver` is, their patient and study."""

import re
from collections import defaultdict

from petveil.storage.cohort.layouts.base import Place
from petveil.storage.cohort.words import read_name, split_structure
from petveil.storage.formats.file_kinds import stem_of
from petveil.terms import Modality

OUTLINES = re.compile(
    r"(?<![^\W_])(ground[\W_]?truths?|rt[\W_]?structs?|structures|contours?|delineations?|predictions?"
    r"|tumou?rs|gtvs|metastas[ei]s|(lymph[\W_]?)?nodes?|nodules?)(?![^\W_])",
    re.IGNORECASE,
)
Words = tuple[str, ...]


def with_their_scans(places: dict[str, Place]) -> dict[str, Place]:
    """Only a mask whose patient has no scan moves, and only to the one patient whom the rest of its path spells."""
    with_scans = {place.patient for place in places.values() if place.claimed not in (None, Modality.LABEL)}
    lost = {
        path: words
        for path, place in places.items()
        if place.layout == "folder" and place.patient not in with_scans and (words := _whose_mask(path, place))
    }
    if not lost:
        return places
    owners: defaultdict[Words, set[tuple[str, str]]] = defaultdict(set)
    for owner in {(place.patient, place.study) for place in places.values() if place.patient in with_scans}:
        for words in (_words(owner[0]), _words("/".join(owner))):
            owners[words].add(owner)
    moved = {}
    for path, words in lost.items():
        if len({patient for patient, _ in owners[words]}) == 1:
            (patient, study), *others = owners[words]
            moved[path] = places[path]._replace(patient=patient, study="" if others else study)
    return places | moved


def _whose_mask(path: str, place: Place) -> Words:
    """The words that are left without those for what it marks; none if nothing says that it is a mask."""
    names = [*path.split("/")[:-1], stem_of(path)]
    rests = [split_structure(OUTLINES.sub("", _identity(name)).strip("_- "), sided=True)[0] for name in names]
    is_mask = place.claimed == Modality.LABEL or rests != list(map(_identity, names))
    return _words("/".join(rests)) if is_mask else ()


def _words(path: str) -> Words:
    return tuple(word for name in path.split("/") for word in re.findall(r"[^\W_]+", _identity(name).casefold()))


def _identity(name: str) -> str:
    return read_name(name).identity

"""What the names of a mask and of its labels say that they mark."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING

from petveil.storage.cohort import vocabulary
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.cohort.words import words_of
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.formats.recognition import Role

if TYPE_CHECKING:
    from petveil.storage.formats.base import NamedLabel

#: HECKTOR's lesion mask has only the name of its patient's folder.
HECKTOR_MASK = re.compile(r"(?:.*/)?([A-Z]{3,4}-\d{3})/\1")
LESION_FOLDER = r"labels(t|va)|lesion|(tumou?rs?|gtvs?|metastas[ei]s)$"
#: These run all round the head. A small label that is named for one marks something in it, such as a tumour.
LAYERS = frozenset({"body", "bone", "bones", "face", "facial", "fat", "head", "muscle", "skin", "skull"})
SIDES = frozenset({"l", "r"})
DEFAULT_NAMES = frozenset({"contour", "new", "region", "segment", "struct", "structure", "target", "tissue", "voi"})


class Meaning(Enum):
    LESION = auto()
    ORGAN = auto()
    LAYER = auto()
    UNKNOWN = auto()


def marks_lesions(scan: ScanFile, labels: Sequence[NamedLabel] = ()) -> bool:
    """Whether some of its labels are likely to be lesions. Of the folders, only the file's own counts."""
    if (labelled := {*map(_of_label, scan.structures), *map(meaning_of_label, labels)}) & {Meaning.LESION}:
        return True
    if labelled - {Meaning.UNKNOWN} or scan.series:
        return False
    stem = split_ending(scan.path)[0]
    folder, _, name = stem.rpartition("/")
    words = words_of(name)
    if any(map(_is_lesion, words)) or HECKTOR_MASK.fullmatch(stem):
        return True
    folder = folder.rpartition("/")[2].lower()
    is_usual = vocabulary.SEGMENTATIONS.intersection(words) or re.match(LESION_FOLDER, folder)
    return bool(is_usual) and not vocabulary.FACE.intersection(words)


def meaning_of_label(label: NamedLabel) -> Meaning:
    """A lesion's name overrules the role. So does a name like `ROI_1`, whose role is only an editor's default."""
    by_name = _of_label(label.name)
    if label.role == Role.LESION or by_name is Meaning.LESION:
        return Meaning.LESION
    is_nameless = set(words_of(label.name)) <= vocabulary.MASKS | DEFAULT_NAMES
    is_declared = label.role in (Role.BODY, Role.DEVICE) or (label.role == Role.ORGAN and not is_nameless)
    return Meaning.ORGAN if is_declared else by_name


def meaning_of(scan: ScanFile, value: float, *, is_only_label: bool) -> Meaning:
    """By the label's own name where it has one. The file's name speaks only for a label that is alone in it."""
    if value.is_integer() and 0 < value < len(scan.structures) and scan.structures[int(value)]:
        return _of_label(scan.structures[int(value)])
    if scan.series:  # its path is made from UIDs
        return Meaning.UNKNOWN
    words = words_of(name := split_ending(scan.path)[0].rpartition("/")[2])
    if is_only_label and any(map(_is_lesion, words)):
        return Meaning.LESION
    own = words_of(f"{scan.patient} {scan.study}")
    words = [word for word in words if word not in own]
    # `tongue_roi` may well be a cancer of the tongue, but `skull_mask` is a skull if it lies as one does.
    meaning = _of_words([word for word in words if word not in vocabulary.MASKS])
    # So may `larynx_12`, the twelfth case of a collection.
    is_alone = is_only_label and vocabulary.MASKS.isdisjoint(words) and not re.search(r"[\W_]\d+$", name)
    return meaning if meaning is Meaning.LAYER or is_alone else Meaning.UNKNOWN


def _of_label(name: str) -> Meaning:
    """In a file's name, a disease may only be the collection's. In a label's it is what the label marks."""
    words = words_of(name)
    is_lesion = any(_is_lesion(word) or vocabulary.DISEASE.search(word) for word in words)
    return Meaning.LESION if is_lesion else _of_words(words)


def _of_words(words: list[str]) -> Meaning:
    """Anatomy only if every word is known: the one that is not may be the disease's, as in `skin_melanoma`."""
    structures = set(words) - vocabulary.QUALIFIERS - SIDES
    if not structures or not structures <= vocabulary.ORGANS | LAYERS or any(map(vocabulary.DISEASE.search, words)):
        return Meaning.UNKNOWN
    return Meaning.LAYER if structures <= LAYERS else Meaning.ORGAN


def _is_lesion(word: str) -> bool:
    has_stem = any(stem in word for stem in vocabulary.LESION_STEMS)
    return has_stem or word in vocabulary.LESIONS or word.startswith(vocabulary.TARGET_VOLUMES)

"""Name the attributes of a header that may identify the patient, without quoting them."""

import re
from functools import lru_cache

from pydicom.datadict import keyword_for_tag

from petveil.storage.formats.dicom.elements import TAGS, Header, decoded, is_private
from petveil.storage.formats.dicom.private_tags import SAFE_PRIVATE
from petveil.storage.formats.dicom.release.headers import DUMMY, METHOD
from petveil.storage.formats.dicom.release.rules import RULES, Action, is_identifying
from petveil.storage.formats.dicom.release.words import known_words, words_in

_ICON, _METHOD = TAGS["IconImageSequence"], TAGS["DeidentificationMethod"]
_SAFE_PRIVATE = {tag for each in SAFE_PRIVATE for tag in (each.usual_tag, each.group << 16 | 0x10)}


def identifying_tags(header: Header) -> set[str]:
    """The keywords of those with a value, at any depth. Private attributes count as one, as a creator is free text.

    In a file that petveil released, only what a release would not have written counts.
    """
    return _found_in(header, header.text(_METHOD) == METHOD)


def _found_in(header: Header, is_released: bool) -> set[str]:
    found: set[str] = set()
    for tag, (vr, value) in header.items():
        name = _name_of(tag, vr)
        if isinstance(value, list):
            if not is_private(tag):
                found.update(*(_found_in(item, is_released) for item in value))
            if name and value:
                found.add(name)
        elif name and value.strip(b" \0^") and not (is_released and _is_as_released(tag, vr, value)):
            found.add(name)
    return found


@lru_cache(maxsize=4096)
def _name_of(tag: int, vr: str) -> str:
    """Empty for an attribute that identifies nobody."""
    if not tag & 0xFFFF or not (is_identifying(tag, vr) or tag == _ICON):
        return ""
    return "private attributes" if is_private(tag) else keyword_for_tag(tag) or "unknown attributes"


@lru_cache(maxsize=256)
def _is_as_released(tag: int, vr: str, value: bytes) -> bool:
    text = decoded(value)
    match RULES.get(tag):
        case Action.PSEUDONYM:
            return bool(re.fullmatch(r"(pat)?[0-9a-f]{12}\^?", text))
        case Action.UID:
            return text.startswith("2.25.")
        case Action.DUMMY:
            return text == DUMMY
        case Action.WORDS:  # a code string has lost the capitals that parted its words
            return text == DUMMY or vr == "CS" or all(map(str.isdigit, words_in(text) - words_in(known_words(text))))
        case action:
            return action == Action.DATE or tag == _METHOD or tag in _SAFE_PRIVATE

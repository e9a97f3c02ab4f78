"""Build a released header from a source's."""

import re
from functools import lru_cache

from pydicom.datadict import dictionary_VM

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import BINARY, TAGS, VRS, Element, Header, decoded
from petveil.storage.formats.dicom.encoding import element_of, header_of
from petveil.storage.formats.dicom.private_tags import SAFE_PRIVATE
from petveil.storage.formats.dicom.records import is_standard
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.rules import OLDEST_AGE, PROFILE, RULES, Action
from petveil.storage.formats.dicom.release.words import known_words, words_in

DUMMY = "REMOVED"
METHOD = "petveil allow-list and defacing"
_DECIMAL = r" *(?:[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)? *)?+"
_CODE_STRING = r"[A-Za-z0-9 _]{0,32}+"
_FORMS = {
    vr: re.compile(rf"{one}(?:\\{one})*+") for vr, one in {"DS": _DECIMAL, "IS": _DECIMAL, "CS": _CODE_STRING}.items()
}
_TIME = re.compile(r"[0-2][0-9](?:[0-5][0-9](?:[0-6][0-9](?:\.[0-9]{1,6})?)?)?|[+-][01][0-9][0-5][0-9]")
_SNOMED_RT = "[A-Z][A-Z0-9]?-[0-9A-F]{4,5}"
_UNIT = r"(?:[kmMuc]?(?:Bq|g|l|m|s|Gy|mol)2?|min|1|%|/|\.|\[hnsf'U\]|\{(?:SUV[a-z]{2,3}|counts|ratio)\})+"
#: The standard schemes, and what their codes look like.
_SCHEMES = {"DCM": "[0-9]{6}", "SCT": "[0-9]{6,18}", "UCUM": _UNIT, "NCIt": "C[0-9]{1,7}", "FMA": "[0-9]{1,6}"}
_SCHEMES |= dict.fromkeys(("SRT", "SNM3", "99SDM"), _SNOMED_RT)
_CODES = tuple(TAGS[keyword] for keyword in ("CodeValue", "LongCodeValue", "URNCodeValue", "CodeMeaning"))
_SEX, _BODY_PART, _PRESENTATION = TAGS["PatientSex"], TAGS["BodyPartExamined"], TAGS["PixelPresentation"]
#: These must have a value, even if none of their words is known.
_NEVER_EMPTY = {TAGS[keyword] for keyword in ("SegmentLabel", "LUTLabel", "LUTExplanation")}
_DECLARATION = header_of(
    PatientIdentityRemoved="YES",
    DeidentificationMethod=METHOD,
    DeidentificationMethodCodeSequence=[
        header_of(CodeValue=code, CodingSchemeDesignator="DCM", CodeMeaning=name) for code, name in PROFILE.items()
    ],
    LongitudinalTemporalInformationModified="MODIFIED",
    RecognizableVisualFeatures="NO",
)


class Cleaner:
    """For the files of one series, which repeat most of their values."""

    def __init__(self, identity: Identity, first: Header) -> None:
        self.identity = identity
        names = " ".join(decoded(value) for vr, value in first.values() if vr == "PN" and isinstance(value, bytes))
        # Initials would otherwise take the L and R from structures' names.
        self._own_words = frozenset(word for word in words_in(f"{names} {first.text('PatientID')}") if len(word) > 1)
        self._remembered = lru_cache(maxsize=2048)(self._element)

    def released(self, source: Header) -> Header:
        header = self._item(source, source.integer("PixelRepresentation") == 1)
        for private in SAFE_PRIVATE:
            text = source.text(private.tag_in(source) or 0)
            if text := self.identity.moved(text) if private.vr == "DT" else _if_well_formed(private.vr, text):
                header[private.group << 16 | 0x10] = element_of("LO", private.creator)
                header[private.usual_tag] = element_of(private.vr, text)
        if not source.text("SOPClassUID") and is_standard(source.text("MediaStorageSOPClassUID")):
            header.update(header_of(SOPClassUID=source.text("MediaStorageSOPClassUID")))
        header.update(_DECLARATION)
        header[TAGS["PatientName"]] = element_of("PN", self.identity.pseudonym + "^")
        header[TAGS["PatientID"]] = element_of("LO", self.identity.pseudonym)
        return header

    def words(self, text: str) -> str:
        return known_words(text, self._own_words)

    def _item(self, source: Header, signed: bool) -> Header:
        item = Header()
        for tag, (vr, value) in source.items():
            if (action := RULES.get(tag)) is None:
                continue
            if isinstance(value, list):
                if action == Action.SEQUENCE:
                    item[tag] = "SQ", [self._item(each, signed) for each in value]
                elif action == Action.EMPTY and VRS[tag] == "SQ":
                    item[tag] = "SQ", []
            elif element := (self._remembered if len(value) < 256 else self._element)(tag, vr, value, signed):
                item[tag] = element
        if not source.keys().isdisjoint(_CODES):
            item.update(self._code(source))
        return item

    def _code(self, source: Header) -> Header:
        code, scheme = source.text("CodeValue"), source.text("CodingSchemeDesignator")
        if scheme not in _SCHEMES or len(code) > 18 or not re.fullmatch(_SCHEMES[scheme], code):
            return header_of(CodeValue=DUMMY, CodingSchemeDesignator="99PETVEIL", CodeMeaning=DUMMY)
        meaning = self.words(source.text("CodeMeaning")[:64]) or code
        return header_of(CodeValue=code, CodingSchemeDesignator=scheme, CodeMeaning=meaning)

    def _element(self, tag: int, stored_as: str, value: bytes, signed: bool) -> Element | None:
        action, vr = RULES[tag], VRS[tag]
        if vr == "US or SS":
            vr = stored_as = stored_as if stored_as in ("US", "SS") else "SS" if signed else "US"
        if action in (Action.SEQUENCE, Action.CODE) or vr == "SQ":
            return None
        if stored_as != vr and BINARY.keys() & {vr, stored_as}:
            return _converted(tag, stored_as, value, vr) if action == Action.KEEP else (vr, b"")
        if vr in BINARY:
            size = int(BINARY[vr][1]) * (2 if vr == "AT" else 1)
            return vr, value[: size * int(min(len(value) // size, _most_values(tag)))]
        text = self._text(tag, action, vr, decoded(value))
        return (vr, text.encode()) if text or tag != _BODY_PART else None

    def _text(self, tag: int, action: Action, vr: str, text: str) -> str:
        match action:
            case Action.DUMMY:
                return DUMMY
            case Action.CLASS if is_standard(text):
                return text
            case Action.UID | Action.CLASS if text:
                return self.identity.uid(text)
            case Action.DATE:
                return self.identity.moved(text)[: 8 if vr == "DA" else None]
            case Action.TIME if _TIME.fullmatch(text.replace(":", "")):
                return text.replace(":", "")
            case Action.AGE if found := re.fullmatch(r"([0-9]{1,3})([DWMY])", text):
                return f"{min(int(found[1]), OLDEST_AGE) if found[2] == 'Y' else int(found[1]):03}{found[2]}"
            case Action.WORDS:
                words = self.words(text[: 64 if vr == "LO" else 16])
                return (words.upper() if vr == "CS" else words) or (DUMMY if tag in _NEVER_EMPTY else "")
            case Action.TEXT if text.isascii() and text.isprintable():
                return text[:256]
            case Action.KEEP if tag == _PRESENTATION:  # a colour palette is not carried over
                return "MONOCHROME"
            case Action.KEEP if text == "PALETTE COLOR":  # as a label map may be
                return "MONOCHROME2"
            case Action.KEEP if tag != _SEX or text in ("M", "F", "O"):
                return _if_well_formed(vr, text)
        return ""


def _if_well_formed(vr: str, text: str) -> str:
    if not _FORMS[vr].fullmatch(text):
        text = "\\".join(part.strip() for part in text.split("\\"))
    return text if _FORMS[vr].fullmatch(text) else ""


def _converted(tag: int, stored_as: str, value: bytes, vr: str) -> Element:
    """Numbers that their writer stored as another type than the standard's."""
    try:
        numbers = Header({tag: (stored_as, value)}).numbers(tag) if vr != "CS" else ()
        return element_of(vr, numbers if vr in ("DS", "FL", "FD") else list(map(int, numbers)))
    except ScanError, OverflowError:
        return vr, b""


def _most_values(tag: int) -> float:
    most = dictionary_VM(tag).rpartition("-")[2]
    return int(most) if most.isdigit() else float("inf")

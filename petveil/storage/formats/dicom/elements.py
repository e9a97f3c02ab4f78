"""Parse a DICOM file into its data elements, within fixed limits.

A study has thousands of headers, and few of their values are ever looked at. So values stay as bytes until they are
asked for, which is several times as fast as building pydicom's objects. The data dictionary is pydicom's.
"""

import math
import struct
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pydicom import uid
from pydicom.datadict import DicomDictionary, keyword_dict

from petveil.errors import ScanError

LARGEST_FILE = 4 << 30
LARGEST_HEADER = 256 << 20
MOST_ELEMENTS = 5_000_000
DEEPEST_NESTING = 16

TAGS: dict[str, int] = keyword_dict
VRS = {tag: entry[0] for tag, entry in DicomDictionary.items()}
PIXEL_DATA = TAGS["PixelData"]
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
UNDEFINED_LENGTH = 0xFFFFFFFF
PREAMBLE = 128
#: Value representations (VRs) that hold binary numbers, with their NumPy types.
BINARY = {"US": "u2", "SS": "i2", "UL": "u4", "SL": "i4", "UV": "u8", "SV": "i8", "FL": "f4", "FD": "f8", "AT": "u2"}
BINARY |= {"OW": "u2", "OL": "u4", "OV": "u8", "OF": "f4", "OD": "f8"}
#: VRs whose length takes four bytes.
LONG = frozenset({"OB", "OD", "OF", "OL", "OV", "OW", "SQ", "SV", "UC", "UN", "UR", "UT", "UV"})
_TEXT = {"AE", "AS", "CS", "DA", "DS", "DT", "IS", "LO", "LT", "PN", "SH", "ST", "TM", "UI"}
_KNOWN_VRS = {vr.encode(): vr for vr in LONG | _TEXT | set(BINARY)}

type Element = tuple[str, bytes | list[Header]]


class CutShortError(ScanError):
    def __init__(self) -> None:
        super().__init__("it is cut short, or still arriving")


class Header(dict[int, Element]):
    """A data set or an item of a sequence: by tag, the VR and the value. Binary numbers are little-endian."""

    def has(self, keyword: str) -> bool:
        return TAGS[keyword] in self

    def text(self, name: str | int) -> str:
        value = self.get(TAGS[name] if isinstance(name, str) else name, ("", b""))[1]
        return decoded(value) if isinstance(value, bytes) else ""

    def terms(self, keyword: str) -> list[str]:
        return [term.strip() for term in self.text(keyword).upper().split("\\")]

    def numbers(self, name: str | int) -> tuple[float, ...]:
        vr, value = self.get(TAGS[name] if isinstance(name, str) else name, ("", b""))
        if isinstance(value, bytes):
            try:
                return (_usual_numbers if len(value) <= 128 else _numbers)(vr, value)
            except ValueError:
                pass
        raise ScanError(f"its {name if isinstance(name, str) else 'private scale factor'} is not a number")

    def number(self, name: str | int, default: float = math.nan) -> float:
        found = self.numbers(name) if (TAGS[name] if isinstance(name, str) else name) in self else ()
        return found[0] if found else default

    def integer(self, keyword: str, default: int = 0) -> int:
        return int(self.number(keyword, default))

    def sequence(self, keyword: str) -> list[Header]:
        value = self.get(TAGS[keyword], ("", b""))[1]
        return value if isinstance(value, list) else []

    def first(self, keyword: str) -> Header:
        """A sequence's first item, or an empty one."""
        return next(iter(self.sequence(keyword)), None) or Header()

    def of_frame(self, frame: int) -> Header:
        """An enhanced image's functional groups for one frame, flattened to read like a classic image's header."""
        each = self.sequence("PerFrameFunctionalGroupsSequence")
        groups = self.sequence("SharedFunctionalGroupsSequence")[:1] + each[frame : frame + 1]
        if not groups:
            return self
        flat = Header(self)
        for group in groups:
            for tag, (_, items) in group.items():
                if isinstance(items, list) and items and not is_private(tag):
                    flat.update(items[0])
        return flat


@dataclass
class Instance:
    """One file. `pixels` is as encoded, and may be only the start of them if only the file's start was parsed."""

    header: Header
    syntax: str = ""
    pixels: memoryview | None = None
    pixels_length: int = 0


def _numbers(vr: str, value: bytes) -> tuple[float, ...]:
    if kind := BINARY.get(vr[:2]):
        found = tuple(np.frombuffer(value, "<" + kind).tolist())
    elif b"_" in value:  # which Python would take as a separator
        raise ValueError
    else:
        found = tuple(map(float, value.split(b"\\"))) if (value := value.strip(b" \0")) else ()
    if not all(abs(number) < 1e30 for number in found):
        raise ValueError
    return found


#: A series' files repeat nearly all of their numbers.
_usual_numbers = lru_cache(maxsize=1024)(_numbers)


def is_private(tag: int) -> bool:
    return bool(tag & 0x10000)


def decoded(value: bytes) -> str:
    """Other character sets come out garbled but distinct, which is enough: their words are never released."""
    try:
        return value.decode().strip(" \0")
    except UnicodeDecodeError:
        return value.decode("latin-1").strip(" \0")


def is_dicom(start: bytes) -> bool:
    """Old files have no preamble, and begin with one of the first elements of group 2 or 8."""
    if start[PREAMBLE : PREAMBLE + 4] == b"DICM":
        return True
    if len(start) < 8:
        return False
    group, element, length = struct.unpack_from("<HHL", start)
    return group in (2, 8) and element <= 0x18 and (start[4:6] in _KNOWN_VRS or 0 < length <= 256)


def parse(content: bytes, into: Instance | None = None) -> Instance:
    """Parse up to the pixel data. On an error, `into` keeps the elements that came before it."""
    instance = into or Instance(Header())
    if not is_dicom(content):
        raise ScanError("it is not a DICOM file")
    at = PREAMBLE + 4 if content[PREAMBLE : PREAMBLE + 4] == b"DICM" else 0
    try:
        at = _Parser(content, "<").read(instance.header, at, len(content), explicit=True, stop=0x00030000)
        instance.syntax = instance.header.text("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
        if instance.syntax == uid.DeflatedExplicitVRLittleEndian:
            content, at = _inflated(content[at:]), 0
        parser = _Parser(content, ">" if instance.syntax == uid.ExplicitVRBigEndian else "<")
        # Some writers declare one VR encoding and use the other.
        explicit = content[at + 4 : at + 6] in _KNOWN_VRS
        at = parser.read(instance.header, at, len(content), explicit=explicit, stop=PIXEL_DATA)
        if at < len(content) and parser.tag_at(at) == PIXEL_DATA:
            at += 12 if explicit else 8
            (instance.pixels_length,) = parser.long(content, at - 4)
            instance.pixels = memoryview(content)[at : at + instance.pixels_length]
    except struct.error:
        raise CutShortError from None
    return instance


def _inflated(content: bytes) -> bytes:
    stream = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        whole = stream.decompress(content, LARGEST_HEADER)
    except zlib.error:
        raise ScanError("its deflated content is damaged") from None
    if len(whole) == LARGEST_HEADER:
        raise ScanError(f"it inflates to more than {LARGEST_HEADER >> 20} MiB, the limit")
    if not stream.eof:
        raise CutShortError
    return whole


class _Parser:
    def __init__(self, content: bytes, order: str) -> None:
        self.content = content
        self.swapped = order == ">"
        self.explicit = struct.Struct(order + "HH2sH").unpack_from
        self.implicit = struct.Struct(order + "HHL").unpack_from
        self.long = struct.Struct(order + "L").unpack_from
        self.count = 0

    def tag_at(self, at: int) -> int:
        group, element, _ = self.implicit(self.content, at)
        return group << 16 | element

    def read(self, header: Header, at: int, end: int, *, explicit: bool, stop: int = ITEM, depth: int = 0) -> int:
        """Add elements to `header`, until `end` or a tag that is `stop` or later. Returns where it stopped."""
        content, previous = self.content, -1
        while at < end:
            if explicit:
                group, element, code, length = self.explicit(content, at)
            else:
                group, element, length = self.implicit(content, at)
            tag = group << 16 | element
            if tag >= stop or (stop < 0x00080000 and group != 2):
                break
            if tag == previous == 0:
                if depth or content[at:].strip(b"\0"):
                    raise ScanError("its header is damaged: part of it is blank")
                return end
            previous = tag
            at += 8
            if not explicit:
                vr = VRS.get(tag, "UN")
            elif (vr := _KNOWN_VRS.get(code, "")) in LONG:
                (length,) = self.long(content, at)
                at += 4
            elif not vr:
                raise ScanError(f"its header is damaged at byte {at - 8:,}: no such value representation")
            # What a sender did not understand (UN) is encoded with implicit VR.
            is_explicit = explicit and vr != "UN"
            if vr == "UN":
                vr = VRS.get(tag, vr)
            if length == UNDEFINED_LENGTH or (vr == "SQ" and not group & 1):
                items, at = self._items(at, length, end, is_explicit, depth + 1, opaque=vr not in ("SQ", "UN"))
                header[tag] = "SQ", items
                continue
            if at + length > end:
                raise self._overrun(at, length, end)
            value = content[at : at + length]
            at += length
            if self.swapped and vr in BINARY and not length % int(BINARY[vr][1]):
                value = np.frombuffer(value, BINARY[vr]).byteswap().tobytes()
            header[tag] = vr, value
            self.count += 1
            if self.count > MOST_ELEMENTS:
                raise ScanError(f"its header has more than {MOST_ELEMENTS:,} elements, the limit")
        return at

    def _items(
        self, at: int, length: int, end: int, explicit: bool, depth: int, *, opaque: bool
    ) -> tuple[list[Header], int]:
        """`opaque` items, such as a compressed icon's fragments, are skipped."""
        if depth > DEEPEST_NESTING:
            raise ScanError(f"its sequences are nested more than {DEEPEST_NESTING} deep, the limit")
        if length != UNDEFINED_LENGTH:
            if at + length > end:
                raise self._overrun(at, length, end)
            end = at + length
        items: list[Header] = []
        while length == UNDEFINED_LENGTH or at < end:
            tag, (size,) = self.tag_at(at), self.long(self.content, at + 4)
            at += 8
            if tag == SEQUENCE_END:
                break
            self.count += 1
            if tag != ITEM or self.count > MOST_ELEMENTS:
                raise ScanError(f"its header is damaged at byte {at - 8:,}: a sequence is broken or endless")
            items.append(item := Header())
            if size == UNDEFINED_LENGTH:
                at = self.read(item, at, end, explicit=explicit, depth=depth)
                if self.tag_at(at) != ITEM_END:
                    raise ScanError(f"its header is damaged at byte {at:,}: an item has no end")
                at += 8
                continue
            if at + size > end:
                raise self._overrun(at, size, end)
            if not opaque:
                self.read(item, at, at + size, explicit=explicit, depth=depth)
            at += size
        return items, at

    def _overrun(self, at: int, length: int, end: int) -> ScanError:
        if at + length > LARGEST_HEADER:
            return ScanError(f"its header claims more than {LARGEST_HEADER >> 20} MiB, the limit")
        if end < len(self.content):
            return ScanError(f"its header is damaged at byte {at:,}: a value is longer than its sequence")
        return CutShortError()

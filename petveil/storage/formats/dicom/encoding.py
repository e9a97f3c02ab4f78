"""Turn data elements into the bytes of a little-endian DICOM file."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydicom import uid

from petveil.storage.formats.dicom.elements import (
    BINARY,
    LONG,
    PIXEL_DATA,
    PREAMBLE,
    TAGS,
    VRS,
    Element,
    Header,
)

IMPLEMENTATION_UID = "2.25.211640375823517930186451427306714385529"
_PADDED_WITH_ZERO = frozenset({"UI", "OB", "OW", "UN"})
_META: dict[int, Element] = {
    TAGS["FileMetaInformationVersion"]: ("OB", b"\0\1"),
    TAGS["ImplementationClassUID"]: ("UI", IMPLEMENTATION_UID.encode()),
    TAGS["ImplementationVersionName"]: ("SH", b"PETVEIL"),
}


def header_of(**values: Any) -> Header:
    """A header from keywords and plain values: text, numbers, lists of either, or lists of headers."""
    return Header({TAGS[keyword]: element_of(VRS[TAGS[keyword]][:2], value) for keyword, value in values.items()})


def element_of(vr: str, value: Any) -> Element:
    if vr == "SQ":
        return vr, list(value)
    if vr in BINARY:
        return vr, np.asarray(value, "<" + BINARY[vr]).tobytes()
    parts = [value] if isinstance(value, str) else np.ravel(value).tolist()
    return vr, "\\".join(f"{part:.10g}" if isinstance(part, float) else str(part) for part in parts).encode("ascii")


def encode_file(header: Header, pixels: bytes | None = None) -> bytes:
    """With a blank preamble and a file meta group of our own."""
    # A contour can outgrow the 64 KiB that explicit VR allows it.
    explicit = pixels is not None
    meta = Header(_META)
    meta[TAGS["MediaStorageSOPClassUID"]] = "UI", header.text("SOPClassUID").encode()
    meta[TAGS["MediaStorageSOPInstanceUID"]] = "UI", header.text("SOPInstanceUID").encode()
    syntax = uid.ExplicitVRLittleEndian if explicit else uid.ImplicitVRLittleEndian
    meta[TAGS["TransferSyntaxUID"]] = "UI", syntax.encode()
    group = _encode(meta, True)
    parts = [bytes(PREAMBLE), b"DICM", struct.pack("<HH2sHL", 2, 0, b"UL", 4, len(group)), group]
    parts.append(_encode(header, explicit))
    if pixels is not None:  # the last element, which is kept out of `_encode` to save copying it
        vr, padding = b"OW" if header.integer("BitsAllocated") > 8 else b"OB", bytes(len(pixels) & 1)
        parts += struct.pack("<HH2s2xL", *divmod(PIXEL_DATA, 1 << 16), vr, len(pixels) + len(padding)), pixels, padding
    return b"".join(parts)


def _encode(header: Mapping[int, Element], explicit: bool) -> bytes:
    parts = []
    for tag in sorted(header):
        vr, value = header[tag]
        if isinstance(value, list):
            items = (_encode(item, explicit) for item in value)
            value = b"".join(struct.pack("<HHL", 0xFFFE, 0xE000, len(item)) + item for item in items)
        elif len(value) & 1:
            value += b"\0" if vr in _PADDED_WITH_ZERO else b" "
        group, element, length = tag >> 16, tag & 0xFFFF, len(value)
        if not explicit:
            parts.append(struct.pack("<HHL", group, element, length))
        elif vr in LONG or length > 0xFFFE:
            parts.append(struct.pack("<HH2s2xL", group, element, vr.encode() if vr in LONG else b"UN", length))
        else:
            parts.append(struct.pack("<HH2sH", group, element, vr.encode(), length))
        parts.append(value)
    return b"".join(parts)

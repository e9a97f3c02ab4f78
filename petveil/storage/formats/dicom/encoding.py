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
    meta = header_of(
        MediaStorageSOPClassUID=header.text("SOPClassUID"),
        MediaStorageSOPInstanceUID=header.text("SOPInstanceUID"),
        TransferSyntaxUID=uid.ExplicitVRLittleEndian if explicit else uid.ImplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName="PETVEIL",
    )
    meta[TAGS["FileMetaInformationVersion"]] = "OB", b"\0\1"
    group = _encode(meta, True)
    if pixels is not None:
        header = Header(header | {PIXEL_DATA: ("OW" if header.integer("BitsAllocated") > 8 else "OB", pixels)})
    length = _encode(header_of(FileMetaInformationGroupLength=len(group)), True)
    return b"".join((bytes(PREAMBLE), b"DICM", length, group, _encode(header, explicit)))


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

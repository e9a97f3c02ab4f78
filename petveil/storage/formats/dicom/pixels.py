"""Decode an image's frames to their stored values."""

import struct
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydicom import uid

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import UNDEFINED_LENGTH, CutShortError, Header, Instance

LARGEST_SIDE = 8192
MOST_FRAMES = 200_000
MOST_PIXELS = 1 << 32
END_OF_FRAGMENTS = b"\xfe\xff\xdd\xe0\0\0\0\0"
NATIVE = frozenset(map(str, uid.UncompressedTransferSyntaxes))
_JPEG = frozenset(map(str, uid.JPEGTransferSyntaxes))
_JPEG_LS = frozenset(map(str, uid.JPEGLSTransferSyntaxes))
_JPEG_2000 = frozenset(map(str, uid.JPEG2000TransferSyntaxes))
READABLE = NATIVE | _JPEG | _JPEG_LS | _JPEG_2000 | {uid.RLELossless}


class PixelFormat(NamedTuple):
    frames: int
    rows: int
    columns: int
    allocated: int
    bits: int
    signed: bool

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"<{'i' if self.signed else 'u'}{max(self.allocated // 8, 1)}")

    @property
    def limits(self) -> tuple[int, int]:
        return (-(1 << self.bits - 1), (1 << self.bits - 1) - 1) if self.signed else (0, (1 << self.bits) - 1)

    @property
    def size(self) -> int:
        """Of all frames, in bytes, uncompressed."""
        return (self.frames * self.rows * self.columns * self.allocated + 7) // 8


def pixel_format(header: Header) -> PixelFormat:
    rows, columns, allocated = header.integer("Rows"), header.integer("Columns"), header.integer("BitsAllocated")
    frames, bits = header.integer("NumberOfFrames", 1) or 1, header.integer("BitsStored", allocated)
    if not (0 < rows <= LARGEST_SIDE and 0 < columns <= LARGEST_SIDE):
        raise ScanError(f"it claims {rows:,} by {columns:,} pixels; each side must be from 1 to {LARGEST_SIDE:,}")
    if not 0 < frames <= MOST_FRAMES or frames * rows * columns > MOST_PIXELS:
        raise ScanError(f"it claims {frames:,} frames; the limits are {MOST_FRAMES:,} and {MOST_PIXELS:,} pixels")
    if allocated not in (1, 8, 16, 32) or not 0 < bits <= allocated or header.integer("HighBit", bits - 1) != bits - 1:
        raise ScanError("its BitsAllocated, BitsStored and HighBit do not fit together")
    return PixelFormat(frames, rows, columns, allocated, bits, header.integer("PixelRepresentation") == 1)


def check_encoding(instance: Instance, form: PixelFormat) -> None:
    """What can be told without reading the pixels."""
    if instance.pixels is None:
        raise ScanError("it has no pixel data: it is cut short, or still arriving")
    if instance.syntax not in READABLE:
        raise ScanError("its transfer syntax is retired, private or for video; export it uncompressed")
    if (instance.syntax in NATIVE) == (instance.pixels_length == UNDEFINED_LENGTH):
        raise ScanError("its pixel data are not encoded as its transfer syntax says")
    # With a whole row to spare, it is the header that is wrong, and the picture would be sheared.
    if instance.syntax in NATIVE and not 0 <= instance.pixels_length - form.size < max(form.columns, 4):
        raise ScanError(f"it has {instance.pixels_length:,} bytes of pixel data, but its header needs {form.size:,}")


class Pixels:
    """The frames of a file that was read whole."""

    def __init__(self, instance: Instance) -> None:
        self.format = pixel_format(instance.header)
        check_encoding(instance, self.format)
        self._syntax, self._content = instance.syntax, instance.pixels or memoryview(b"")
        if self._syntax in NATIVE and len(self._content) < self.format.size:
            raise CutShortError

    def frame(self, index: int) -> np.ndarray:
        """(rows, columns). Bits above BitsStored, where old scanners hid overlays, are dropped."""
        form = self.format
        values = self._native(index) if self._syntax in NATIVE else self._decompressed(index)
        values = values.astype(form.dtype, copy=False).reshape(form.rows, form.columns)
        spare = form.allocated - form.bits
        return values << spare >> spare if spare else values

    def _native(self, index: int) -> np.ndarray:
        count, dtype = self.format.rows * self.format.columns, self.format.dtype
        if self.format.allocated == 1:
            start, skipped = divmod(index * count, 8)
            packed = np.frombuffer(self._content[start : start + count // 8 + 2], "u1")
            return np.unpackbits(packed, bitorder="little")[skipped : skipped + count]
        if self._syntax == uid.ExplicitVRBigEndian:
            dtype = dtype.newbyteorder(">")
        return np.frombuffer(self._content, dtype, count, index * count * dtype.itemsize)

    @cached_property
    def _streams(self) -> list[bytes]:
        from pydicom.encaps import generate_frames

        content = bytes(self._content)
        if END_OF_FRAGMENTS not in content:
            raise CutShortError
        streams = list(generate_frames(content, number_of_frames=self.format.frames))
        if len(streams) != self.format.frames:
            raise ScanError(f"it holds {len(streams):,} frames, but its header says {self.format.frames:,}")
        return streams

    def _decompressed(self, index: int) -> np.ndarray:
        try:
            values = _decode(self._streams[index], self._syntax, self.format)
            if values.shape != (self.format.rows, self.format.columns):
                raise ValueError
        except ValueError, RuntimeError, IndexError, TypeError, OverflowError, struct.error:
            raise ScanError("its compressed pixel data are damaged, or do not match its header") from None
        return values


def _decode(stream: bytes, syntax: str, form: PixelFormat) -> np.ndarray:
    """A stream states its own size, so the decoders are kept from believing a larger one than the header's."""
    import imagecodecs

    room: Any = bytearray(form.rows * form.columns * form.dtype.itemsize)
    if syntax == uid.RLELossless:
        planes = imagecodecs.dicomrle_decode(stream, form.dtype, out=room)
        return np.frombuffer(planes, form.dtype).reshape(form.rows, form.columns)
    if b"\xff\xd9" not in stream[-16:]:  # decoders fill in what is missing without a word
        raise ValueError
    if syntax in _JPEG_2000:
        size_marker = stream.index(b"\xff\x4f\xff\x51")
        right, bottom, left, top = struct.unpack_from(">4L", stream, size_marker + 8)
        if (bottom - top, right - left) != (form.rows, form.columns):
            raise ValueError
        return imagecodecs.jpeg2k_decode(stream)
    return (imagecodecs.jpegls_decode if syntax in _JPEG_LS else imagecodecs.jpeg8_decode)(stream, out=room)

"""MetaImage, ITK's own format: lines of `Key = value`, the last of which says where the voxels are. Its space is LPS.

Its libraries hold the voxels whole and open any data file that a header names, so it is read and written here.
"""

import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO

import numpy as np

from petveil.errors import ScanError
from petveil.storage.files import Location, replacing
from petveil.storage.formats.base import (
    LPS_TO_RAS,
    NO_VOXEL_SIZE,
    BlockImage,
    VoxelLayout,
    affine_of,
    header_lines,
    listed_files,
    numbered_files,
    without_time_of_day,
)
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.formats.streams import Encoding, encoded

TYPES = {"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "LONG": "i4"}
TYPES |= {"ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8"}
SYNONYMS = {"Position": "Offset", "Origin": "Offset", "Rotation": "TransformMatrix", "Orientation": "TransformMatrix"}
SYNONYMS |= {"ElementByteOrderMSB": "BinaryDataByteOrderMSB"}
MILLIMETRES = {"mm": 1, "cm": 10, "um": 1e-3}
DATA_FILE, SLOPE, INTERCEPT = "ElementDataFile", "ElementToIntensityFunctionSlope", "ElementToIntensityFunctionOffset"
#: The fields whose words are kept, with what they may say.
WORDS = {
    "AnatomicalOrientation": r"[RLAPSI?]{2,5}",
    "Modality": r"MET_MOD_(CT|MR|NM|US|OTHER|UNKNOWN)",
    "DistanceUnits": "|".join(MILLIMETRES),
    "ElementType": r"MET_[A-Z_]+",  # checked against TYPES
}
#: Fields that are written anew from what was read, or that hold no text.
STRUCTURE = {"ObjectType", "NDims", "DimSize", "BinaryData", "BinaryDataByteOrderMSB", "CompressedData", DATA_FILE}
STRUCTURE |= {"CompressedDataSize", "TransformMatrix", "Offset", "CenterOfRotation", "ElementSpacing", "ElementSize"}
STRUCTURE |= {"ElementNumberOfChannels", "HeaderSize", "ElementMin", "ElementMax", SLOPE, INTERCEPT}
TEXT_FIELDS = ("Comment", "Name", "AcquisitionDate")
MOST_AXES = 10


class MetaImage(BlockImage):
    def __init__(self, parts: tuple[Location, ...], stack: ExitStack) -> None:
        super().__init__(parts, stack)
        self._open(parts[0])
        self.fields = fields = _read_header(self._file)
        self._words = {key: fields[key] for key in WORDS if re.fullmatch(WORDS[key], fields.get(key, ""))}
        for key in fields:
            if key not in STRUCTURE and key not in self._words:
                self._note(key if key in TEXT_FIELDS else "key/value pairs")
        try:
            self._describe(fields)
            self._skipped = int(fields.get("HeaderSize", 0))
        except ValueError, KeyError:
            raise ScanError("its header is damaged: a field is missing, unknown or of the wrong length") from None
        self._open_data(len(_data_files(fields, self._file)), self._go_to_voxels, detached_ending=".mhd")

    def _go_to_voxels(self) -> None:
        """HeaderSize counts from the start of the file, before any inflating."""
        if self._skipped > 0:
            self._skip(self._skipped - self._file.tell())
        self._decode(min(self._skipped, 0))

    @classmethod
    def data_files(cls, header: IO[bytes]) -> list[str]:
        return _data_files(_read_header(header), header)

    @classmethod
    def names(cls, source: MetaImage, path: str) -> tuple[str, ...]:
        ending = ".zraw" if source.encoding == Encoding.ZLIB else ".raw"
        return (path, split_ending(path)[0] + ending) if len(source.parts) > 1 else (path,)

    @classmethod
    def write(cls, source: MetaImage, targets: tuple[Location, ...], slabs: Iterable[np.ndarray]) -> None:
        fields, blocks = source._clean_fields(), encoded(source.in_file_order(slabs), source.encoding)
        with ExitStack() as stack:
            files = [stack.enter_context(replacing(target, private=False)) for target in targets]
            # ITK needs the compressed size in the header, which comes first.
            spool = stack.enter_context(tempfile.TemporaryFile()) if source.encoding == Encoding.ZLIB else None
            if spool:
                spool.writelines(blocks)
                fields["CompressedDataSize"] = spool.tell()
            fields[DATA_FILE] = "LOCAL" if len(targets) == 1 else _as_file_name(targets[1].name)
            files[0].write("".join(f"{k} = {v}\n" for k, v in fields.items()).encode(errors="surrogateescape"))
            if spool:
                spool.seek(0)
                shutil.copyfileobj(spool, files[-1])
            for block in blocks:
                files[-1].write(block)

    def _describe(self, fields: dict[str, str]) -> None:
        self._sizes = sizes = [int(size) for size in fields["DimSize"].split()]
        if (count := len(sizes)) != int(fields["NDims"]) or not 2 <= count <= MOST_AXES:
            raise ValueError
        if not (spacing := fields.get("ElementSpacing") or fields.get("ElementSize")):
            raise ScanError(NO_VOXEL_SIZE)
        self._spacing = _numbers(spacing, count)
        self._origin = _numbers(fields["Offset"], count) if "Offset" in fields else np.zeros(count)
        turn = fields.get("TransformMatrix")
        self._directions = _numbers(turn, count * count).reshape(count, count) if turn else np.eye(count)
        dtype = np.dtype(TYPES[self._words["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")])
        self.stored_dtype = dtype.newbyteorder(">" if _is_true(fields.get("BinaryDataByteOrderMSB", "")) else "<")
        if not _is_true(fields.get("BinaryData", "True")):
            self.encoding = Encoding.TEXT
        elif _is_true(fields.get("CompressedData", "")):
            self.encoding = Encoding.ZLIB
        self.interleaved = int(fields.get("ElementNumberOfChannels", 1))
        to_ras = np.multiply(LPS_TO_RAS, MILLIMETRES[self._words.get("DistanceUnits", "mm")])
        affine = affine_of((self._directions * self._spacing[:, None])[:3], self._origin, to_ras)
        slope, intercept = _numbers(f"{fields.get(SLOPE, 1)} {fields.get(INTERCEPT, 0)}", 2).tolist()
        shape = [*[*sizes, 1][:3], self.interleaved, *sizes[3:]]
        self.layout = VoxelLayout.of(shape, affine, dtype, slope or 1.0, intercept)

    def _clean_fields(self) -> dict[str, object]:
        scaling = {SLOPE: self.layout.slope, INTERCEPT: self.layout.intercept}
        numbers = {
            "TransformMatrix": self._directions.ravel().tolist(),
            "Offset": without_time_of_day(self._origin).tolist(),
            "ElementSpacing": self._spacing.tolist(),
            "DimSize": self._sizes,
        }
        return {
            "ObjectType": "Image",
            "NDims": len(self._sizes),
            "BinaryData": self.encoding != Encoding.TEXT,
            "BinaryDataByteOrderMSB": self.stored_dtype.str[0] == ">",
            "CompressedData": self.encoding == Encoding.ZLIB,
            **{key: " ".join(map(str, values)) for key, values in numbers.items()},
            **({"ElementNumberOfChannels": self.interleaved} if self.interleaved > 1 else {}),
            **(scaling if scaling != {SLOPE: 1, INTERCEPT: 0} else {}),
            **self._words,
        }


def _read_header(file: IO[bytes]) -> dict[str, str]:
    fields = {}
    for line in filter(None, header_lines(file)):
        key, is_field, value = (part.strip() for part in line.removeprefix("\ufeff").partition("="))
        if not is_field and not line.isprintable():
            break
        fields[SYNONYMS.get(key, key) if is_field else "Comment"] = value
        if key == DATA_FILE and is_field:
            return fields
    raise ScanError("it is not a MetaImage file, whatever its name says, or its header is cut off")


def _data_files(fields: dict[str, str], rest: IO[bytes]) -> list[str]:
    name = fields[DATA_FILE]
    if re.fullmatch(r"LIST( +\dD?)?", name):
        return listed_files(header_lines(rest))
    if found := re.fullmatch(r"(.*%\S*) +(\d{1,9}) +(\d{1,9})(?: +(\d{1,9}))?", name):
        return numbered_files(found[1], int(found[2]), int(found[3]), int(found[4] or 1))
    return [] if name.upper() == "LOCAL" else [name]


def _as_file_name(name: str) -> str:
    """ITK takes any name that starts with LIST for a list of files."""
    return f"./{name}" if name.startswith("LIST") else name


def _numbers(text: str, count: int) -> np.ndarray:
    numbers = np.array([float(word) for word in text.split()]).reshape(count)
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers


def _is_true(text: str) -> bool:
    return text.startswith(("T", "t", "1"))

"""NRRD, as 3D Slicer and ITK write it: https://teem.sourceforge.net/nrrd/format.html

pynrrd parses and formats the header. It would hold the voxels whole, several times over, and open any data file that a
header names, so they are streamed here.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from typing import IO, Any

import nrrd
import numpy as np

from petveil.errors import ScanError
from petveil.storage.files import Location, replacing
from petveil.storage.formats.base import (
    LARGEST_TEXT_HEADER,
    LPS_TO_RAS,
    NO_VOXEL_SIZE,
    BlockImage,
    NamedLabel,
    VoxelLayout,
    affine_of,
    header_lines,
    listed_files,
    numbered_files,
    without_time_of_day,
)
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.formats.streams import Encoding, encoded

TYPES = {
    name: np.dtype(code)
    for code, names in {
        "i1": "signed char,int8,int8_t",
        "u1": "uchar,unsigned char,uint8,uint8_t",
        "i2": "short,short int,signed short,signed short int,int16,int16_t",
        "u2": "ushort,unsigned short,unsigned short int,uint16,uint16_t",
        "i4": "int,signed int,int32,int32_t",
        "u4": "uint,unsigned int,uint32,uint32_t",
        "i8": "longlong,long long,long long int,signed long long,signed long long int,int64,int64_t",
        "u8": "ulonglong,unsigned long long,unsigned long long int,uint64,uint64_t",
        "f4": "float",
        "f8": "double",
    }.items()
    for name in names.split(",")
}
ENCODINGS = {"raw": Encoding.RAW, "gzip": Encoding.GZIP, "gz": Encoding.GZIP, "bzip2": Encoding.BZIP2}
ENCODINGS |= {"bz2": Encoding.BZIP2} | dict.fromkeys(("ascii", "text", "txt"), Encoding.TEXT)
DATA_ENDINGS = {Encoding.RAW: ".raw", Encoding.GZIP: ".raw.gz", Encoding.BZIP2: ".raw.bz2", Encoding.TEXT: ".ascii"}
#: What takes each space to RAS. A space that is not the patient's is taken as LPS, as ITK takes it.
SPACES = {
    **dict.fromkeys(("right-anterior-superior", "ras", "rast"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las", "last"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps", "lpst"), LPS_TO_RAS),
    **dict.fromkeys(("scanner-xyz", "3d-right-handed", "3d-left-handed", ""), LPS_TO_RAS),
}
MILLIMETRES = {"": 1, "mm": 1, "cm": 10, "m": 1000, "um": 1e-3, "micron": 1e-3, "microns": 1e-3}
UNITS = {*MILLIMETRES, "s", "ms", "sec", "msec"}
SPATIAL_KINDS = {"domain", "space", "???", "none"}
KINDS = re.compile(
    r"domain|space|time|list|point|(covariant-|[234]-)?vector|(3-)?normal|3-gradient|stub|scalar|complex|quaternion"
    r"|[23]d-(masked-)?(symmetric-)?matrix|\?\?\?|none",
    re.IGNORECASE,
)
TEXT_FIELDS = ("content", "labels", "sample units", "number")
NUMBER_FIELDS = {"dimension", "space dimension", "sizes", "spacings", "thicknesses", "axis mins", "axis maxs"}
NUMBER_FIELDS |= {"space directions", "space origin", "measurement frame", "min", "max", "old min", "old max"}
FIELDS = {*TEXT_FIELDS, *NUMBER_FIELDS, "type", "encoding", "endian", "space", "space units", "units", "kinds"}
FIELDS |= {"centers", "centerings", "data file", "line skip", "byte skip", "block size"}
SPELLINGS = {name.replace(" ", ""): name for name in FIELDS}
USUAL_COMMENT = re.compile(
    r"#\s*(Complete NRRD file format specification at:|https?://teem\.sourceforge\.net/nrrd/format\.html)?"
)
_NUMBER = r"[-+]?[0-9]{1,5}(\.[0-9]*)?([eE]-[0-9]+)?"
#: Key/value pairs without which Slicer cannot read the layers of a segmentation, or a diffusion scan.
KEPT_PAIR = re.compile(
    r"Segment[0-9]{1,4}_(Layer|LabelValue):=[0-9]{1,5}|Segment[0-9]{1,4}_Color:=([01](\.[0-9]{1,6})? ?){3}"
    r"|Segmentation_ReferenceImageExtentOffset:=(-?[0-9]{1,4}\b ?){3}"
    rf"|modality:=DWMRI|DWMRI_(b-value|NEX_[0-9]{{4}}):=\s*{_NUMBER}|DWMRI_gradient_[0-9]{{4}}:=(\s*{_NUMBER}\b){{3}}"
)
#: What a released segmentation has in place of its segments' names, and the extent that each may have.
NEUTRAL_PAIR = re.compile(r"Segment([0-9]{1,4})_((ID|Name):=Segment_[0-9]{1,4}|Extent:=(-?[0-9]{1,4}\b ?){6})")
SEGMENT = re.compile(r"Segment([0-9]{1,4})_")


class NrrdImage(BlockImage):
    def __init__(self, parts: tuple[Location, ...], stack: ExitStack) -> None:
        super().__init__(parts, stack)
        self._open(parts[0])
        self.fields, self.pairs, self.hidden = _read_header(self._file)
        try:
            self._describe(self.fields)
        except ValueError, KeyError, IndexError, TypeError:
            raise ScanError("its NRRD header is damaged: a field is missing, unknown or of the wrong length") from None
        self.layout = replace(self.layout, labels=tuple(_segments(self.pairs)))
        self._open_data(len(self.fields.get("data file", ())), self._go_to_voxels, detached_ending=".nhdr")

    def _go_to_voxels(self) -> None:
        for _ in range(min(self.fields.get("line skip", 0), LARGEST_TEXT_HEADER)):
            if not self._file.readline(LARGEST_TEXT_HEADER):
                raise EOFError
            self._note("bytes before the voxels")
        self._decode(self.fields.get("byte skip", 0))

    @classmethod
    def data_files(cls, header: IO[bytes]) -> list[str]:
        return _read_header(header)[0].get("data file", [])

    @classmethod
    def names(cls, source: NrrdImage, path: str) -> tuple[str, ...]:
        return (path, split_ending(path)[0] + DATA_ENDINGS[source.encoding]) if len(source.parts) > 1 else (path,)

    @classmethod
    def write(cls, source: NrrdImage, targets: tuple[Location, ...], slabs: Iterable[np.ndarray]) -> None:
        lines = ["NRRD0005", *source._clean_fields(), *source._clean_pairs()]
        lines += [f"data file: ./{targets[1].name}" if len(targets) > 1 else "", ""]
        with ExitStack() as stack:
            files = [stack.enter_context(replacing(target, private=False)) for target in targets]
            files[0].write("\n".join(lines).encode(errors="surrogateescape"))
            for block in encoded(source.in_file_order(slabs), source.encoding):
                files[-1].write(block)

    def _describe(self, fields: dict[str, Any]) -> None:
        sizes = [int(size) for size in fields["sizes"]]
        kinds = [kind.lower() for kind in fields.get("kinds", ["domain"] * len(sizes))]
        if not len(sizes) == len(kinds) == fields["dimension"] or min(sizes) < 1:
            raise ValueError
        if fields["type"] == "block" or any(kind.endswith("color") for kind in kinds):
            raise ScanError("its voxels are colours or blocks, not real numbers; save it as a grey image")
        if fields["encoding"] == "hex":
            raise ScanError("its voxels are in hexadecimal; save it with raw or gzip encoding")
        self.encoding, dtype = ENCODINGS[fields["encoding"]], TYPES[fields["type"]]
        has_order = dtype.itemsize > 1 and self.encoding != Encoding.TEXT
        is_big = has_order and {"big": True, "little": False}[fields["endian"]]
        self.stored_dtype = dtype.newbyteorder(">" if is_big else "<")
        axes, affine = _geometry(fields, kinds)
        if len(axes) not in (2, 3) or axes[-1] - axes[0] >= len(axes):
            raise ScanError("its axes in space are not two or three that follow one another; save it anew with ITK")
        self.interleaved = math.prod(sizes[: axes[0]])
        spatial = [*(sizes[axis] for axis in axes), 1][:3]
        self.layout = VoxelLayout.of([*spatial, self.interleaved, *sizes[axes[-1] + 1 :]], affine, dtype)

    def _clean_fields(self) -> Iterator[str]:
        """In the order that the standard asks for. The words of those that `_describe` looked up are known."""
        fields = self.fields
        for name in ("type", "dimension", "space", "space dimension", "encoding"):
            if name in fields:
                yield f"{name}: {fields[name]}"
        yield f"endian: {'big' if self.stored_dtype.str[0] == '>' else 'little'}"
        for name in ("sizes", "spacings", "thicknesses", "axis mins", "axis maxs"):
            if name in fields and (not name.startswith("axis") or np.nanmax(abs(fields[name]), initial=0) < 1e4):
                yield f"{name}: {nrrd.format_number_list(fields[name])}"
        for name in ("space directions", "measurement frame"):
            if name in fields:
                yield f"{name}: {nrrd.format_optional_matrix(_matrix(fields[name]))}"
        if "space origin" in fields:
            yield f"space origin: {nrrd.format_vector(without_time_of_day(fields['space origin']))}"
        if "kinds" in fields:
            yield "kinds: " + " ".join(kind if KINDS.fullmatch(kind) else "list" for kind in fields["kinds"])
        if "centerings" in fields:
            yield "centerings: " + " ".join(c if c in ("cell", "node") else "???" for c in fields["centerings"])
        for name in ("space units", "units"):
            if name in fields:
                yield f"{name}: " + " ".join(f'"{unit if unit in UNITS else ""}"' for unit in fields[name])

    def _clean_pairs(self) -> Iterator[str]:
        yield from filter(KEPT_PAIR.fullmatch, self.pairs)
        # A replaced face may reach past a segment's old extent, to which Slicer would crop it.
        extent = " ".join(f"0 {size - 1}" for size in self.layout.lattice.shape[::-1])
        for number in sorted({int(found[1]) for found in map(SEGMENT.match, self.pairs) if found}):
            yield from (f"Segment{number}_{key}:=Segment_{number + 1}" for key in ("ID", "Name"))
            yield f"Segment{number}_Extent:={extent}"


def _read_header(file: IO[bytes]) -> tuple[dict[str, Any], list[str], list[str]]:
    """The fields, the lines that are key/value pairs, and the places that hold text."""
    if not re.fullmatch(rb"NRRD000[1-5]\s*", file.readline(16)):
        raise ScanError("it is not a NRRD file, whatever its name says")
    known, pairs, hidden = [], [], []
    data: dict[str, Any] = {}
    for line in (lines := takewhile(bool, header_lines(file))):
        key, _, value = line.partition(":")
        name = SPELLINGS.get(key.lower().replace(" ", ""))
        if line.startswith("#"):
            hidden += [] if USUAL_COMMENT.fullmatch(line) else ["comments"]
        elif value.startswith("="):
            pairs.append(line)
            if not (KEPT_PAIR.fullmatch(line) or NEUTRAL_PAIR.fullmatch(line)):
                hidden.append("segment names and tags" if SEGMENT.match(line) else "key/value pairs")
        elif name == "data file":
            data[name] = _data_files(value.strip(), lines)
        elif name is None or name in TEXT_FIELDS:
            hidden += [name or "unknown fields"] if value.strip('" ') or not name else []
        else:
            known.append(f"{'centerings' if name == 'centers' else name}:{value if name == 'kinds' else value.lower()}")
    try:
        fields = nrrd.read_header(["NRRD0005", *known])
    except nrrd.NRRDError, ValueError, IndexError, OverflowError:  # their messages quote the header
        raise ScanError("its NRRD header is damaged: a field is repeated, or its value cannot be read") from None
    if not {*fields.get("space units", ()), *fields.get("units", ())} <= UNITS:
        hidden.append("units")
    if not all(map(KINDS.fullmatch, fields.get("kinds", ()))):
        hidden.append("kinds")
    return fields | data, pairs, list(dict.fromkeys(hidden))


def _segments(pairs: list[str]) -> Iterator[NamedLabel]:
    """3D Slicer's. Before it shared layers, each segment had a frame of its own, and the value 1."""
    values = {key: value.strip() for key, _, value in (pair.partition(":=") for pair in pairs)}
    for found in filter(None, (re.fullmatch(r"Segment([0-9]{1,4})_Name", key) for key in values)):
        place = values.get(f"Segment{found[1]}_Layer", found[1]), values.get(f"Segment{found[1]}_LabelValue", "1")
        name = values[found[0]][:256]
        if all(re.fullmatch("[0-9]{1,9}", number) for number in place) and not re.fullmatch(r"Segment_\d+", name):
            yield NamedLabel(int(place[0]), int(place[1]), name)


def _data_files(value: str, lines: Iterator[str]) -> list[str]:
    if re.fullmatch(r"LIST( +\d)?", value):
        return listed_files(lines)
    if found := re.fullmatch(r"(\S*%\S*) +(-?\d{1,9}) +(-?\d{1,9}) +(-?\d{1,9})( +\d)?", value):
        return numbered_files(found[1], *map(int, found.group(2, 3, 4)))
    return [value]


def _matrix(rows: Any) -> np.ndarray:
    """With a row of NaN for each `none`."""
    width = max(len(row) for row in rows if row is not None)
    return np.array([[np.nan] * width if row is None else row for row in rows], float)


def _geometry(fields: dict[str, Any], kinds: list[str]) -> tuple[list[int], np.ndarray]:
    """The axes that lie in space, and their affine to RAS."""
    to_ras = np.array(SPACES[fields.get("space", "").removesuffix("-time")], float)
    origin = np.nan_to_num(fields.get("space origin", np.zeros(3)))
    if "space directions" in fields:
        steps = _matrix(fields["space directions"]).reshape(len(kinds), -1)
        axes = np.flatnonzero(np.nan_to_num(steps[:, :3]).any(1)).tolist()
        steps, units = steps[axes], fields.get("space units", [])[:3]
    else:
        axes = [axis for axis, kind in enumerate(kinds) if kind in SPATIAL_KINDS]
        spacings = fields.get("spacings", np.full(len(kinds), np.nan))
        if len(axes := [axis for axis in axes if np.isfinite(spacings[axis])][:3]) < min(3, len(kinds)):
            raise ScanError(NO_VOXEL_SIZE)
        steps, units = np.diag(spacings[axes]), [fields["units"][axis] for axis in axes if "units" in fields]
        if "axis mins" in fields:
            is_cell = [fields.get("centerings", ["cell"] * len(kinds))[axis] != "node" for axis in axes]
            origin = np.nan_to_num(fields["axis mins"][axes] + spacings[axes] * is_cell / 2)
    if not set(units) <= MILLIMETRES.keys():
        raise ScanError("its unit of length is none of mm, cm, m and um")
    to_ras[: len(units)] *= [MILLIMETRES[unit] for unit in units]
    return axes, affine_of(steps[:3], origin, to_ras)

"""Write a NIfTI file that holds voxels and geometry, and nothing else."""

import math
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from petveil.storage.formats.base import LATEST_START, fitting
from petveil.storage.formats.nibabel_alone import nib
from petveil.storage.formats.streams import encoded, gzip_if_named

KEPT_FIELDS = (
    *("datatype", "bitpix", "dim", "pixdim", "scl_slope", "scl_inter", "intent_code", "xyzt_units"),
    *("dim_info", "slice_start", "slice_end", "slice_code", "slice_duration", "toffset"),
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
INTENT_PARAMETERS = ("intent_p1", "intent_p2", "intent_p3")
#: How many parameters each statistic has, by its intent code. A t-map (3) has one: its degrees of freedom.
STATISTICS = dict(enumerate((1, 1, 2, 0, 1, 2, 2, 2, 1, 2, 3, 2, 2, 2, 2, 2, 3, 1, 2, 2), start=2))
LARGEST_PARAMETER = 1e7  # below a date written as a number
SECONDS = {16: 1e-3, 24: 1e-6}  # by NIfTI's code for the unit of time


def write_clean(file: IO[bytes], source_header: Any, slabs: Iterable[np.ndarray], *, name: str) -> None:
    """Stream stored values, in the source's type and order, to a file of the kind that `name` ends in."""
    ending = name.lower().removesuffix(".gz").rpartition(".")[2]
    blocks = _blocks(_clean_header(source_header, single=ending not in ("hdr", "img")), slabs, ending)
    for block in encoded(blocks, gzip_if_named(name)):
        file.write(block)


def _clean_header(source: Any, *, single: bool) -> Any:
    header = nib.Nifti2Header() if source["sizeof_hdr"] == nib.Nifti2Header.sizeof_hdr else nib.Nifti1Header()
    for field in KEPT_FIELDS:
        header[field] = source[field]
    for field in INTENT_PARAMETERS[: STATISTICS.get(int(source["intent_code"]), 0)]:
        header[field] = source[field] if abs(source[field]) < LARGEST_PARAMETER else 0
    if not abs(float(source["toffset"])) * SECONDS.get(int(source["xyzt_units"]) & 0x38, 1) <= LATEST_START:
        header["toffset"] = 0
    axes = int(header["dim"][0])
    header["dim"][axes + 1 :] = 1
    header["pixdim"][max(axes, 4) + 1 :] = 1
    header["xyzt_units"] &= 0x3F
    header["magic"] = header.single_magic if single else header.pair_magic
    header["vox_offset"] = header.single_vox_offset if single else 0
    return header


def _blocks(header: Any, slabs: Iterable[np.ndarray], ending: str) -> Iterator[Any]:
    if ending != "img":
        yield header.binaryblock + bytes(4)  # The four zeros say that no extension follows.
    if ending == "hdr":
        return
    dtype = header.get_data_dtype()
    yield from fitting(slabs, dtype, math.prod(header.get_data_shape()) * dtype.itemsize)

"""Write a NIfTI file that holds voxels and geometry, and nothing else."""

import math
from collections.abc import Iterable, Iterator
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import isal_zlib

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
LATEST_START = 3600  # a later first frame may be a time of day, counted from midnight
# On CT, PET and masks alike, ISA-L's level 2 is as fast as level 1, and its files are the smallest of all four.
GZIP_LEVEL = 2
GZIP_WRAPPER = 31


def write_clean(file: IO[bytes], source_header: Any, slabs: Iterable[np.ndarray], *, name: str) -> None:
    """Stream stored values, in the source's type and order, to a file of the kind that `name` ends in."""
    ending = name.lower().removesuffix(".gz").rpartition(".")[2]
    blocks = _blocks(_clean_header(source_header, single=ending not in ("hdr", "img")), slabs, ending)
    if not name.lower().endswith(".gz"):
        for block in blocks:
            file.write(block)
        return
    packer = isal_zlib.compressobj(GZIP_LEVEL, isal_zlib.DEFLATED, GZIP_WRAPPER)
    for block in blocks:
        file.write(packer.compress(block))
    file.write(packer.flush())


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
    dtype, left = header.get_data_dtype(), math.prod(header.get_data_shape())
    for slab in slabs:
        if slab.dtype != dtype:
            raise ValueError(f"a slab of {slab.dtype} does not fit a header of {dtype}")
        left -= slab.size
        yield np.ascontiguousarray(slab).data.cast("B")
    if left:
        raise ValueError(f"the slabs hold {abs(left):,} voxels {'fewer' if left > 0 else 'more'} than the header says")

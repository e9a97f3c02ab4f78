"""NIfTI-1 and NIfTI-2, as one file or as a header and image pair. A scan of any format can be written as one."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from petveil.errors import ScanError
from petveil.storage.files import Location, replacing
from petveil.storage.formats.base import LARGEST_EXTENSIONS, BlockImage, Image, VoxelLayout
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.formats.nibabel_alone import nib
from petveil.storage.formats.nifti_writer import write_clean

FREE_TEXT = ("descrip", "aux_file", "db_name", "intent_name", "data_type", "unused_str")
QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
QUATERNION_ROUNDING = 1e-3  # how far rounding to three digits can take a half turn past length 1
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for the unit of length


class NiftiImage(BlockImage):
    def __init__(self, parts: tuple[Location, ...], stack: ExitStack) -> None:
        super().__init__(parts, stack)
        self._open_unzipped(parts[0])
        self.header = _read_header(self._file)
        self.layout, self.stored_dtype = _layout(self.header), self.header.get_data_dtype()
        self.hidden += [name for name in FREE_TEXT if name in self.header and self.header[name].tobytes().strip(b"\0 ")]
        offset = float(self.header["vox_offset"])
        if not 0 <= offset <= LARGEST_EXTENSIONS:
            raise ScanError(f"its header puts the voxels at byte {offset:g}, which cannot be")
        if len(parts) > 1:
            self._note_extra("extension", LARGEST_EXTENSIONS)
            self._open_unzipped(parts[1])
            self._note_extra("extension", int(offset))
        elif self.header["magic"].item()[1:2] != b"+":
            raise ScanError("it is a header whose image file (.img) is missing")
        else:
            self._note_extra("extension", max(int(offset) - len(self.header.binaryblock), 4))

    @classmethod
    def names(cls, source: Image, path: str) -> tuple[str, ...]:
        stem, ending = split_ending(path)
        is_pair = not ending.lower().startswith(".nii")
        return tuple(stem + split_ending(part.name)[1] for part in source.parts) if is_pair else (path,)

    @classmethod
    def write(cls, source: Image, targets: tuple[Location, ...], slabs: Iterable[np.ndarray]) -> None:
        if source.layout.slice_scaling is not None:
            raise ValueError("NIfTI has one slope for a whole file; write the real values instead")
        header = _header_of(source)
        for target in targets:
            with replacing(target, private=False) as file:
                write_clean(file, header, slabs, name=target.name)


def write_mask(source: Image | VoxelLayout, target: Location, slabs: Iterable[np.ndarray]) -> None:
    """One private frame of bytes, on the source's grid."""
    header = _header_of(source)
    header.set_data_dtype(np.uint8)
    header.set_slope_inter(1, 0)
    header["dim"][0], header["intent_code"] = 3, 0
    with replacing(target) as file:
        write_clean(file, header, slabs, name=target.name)


def _header_of(source: Image | VoxelLayout) -> Any:
    if isinstance(source, NiftiImage):
        return source.header.copy()
    layout = source if isinstance(source, VoxelLayout) else source.layout
    shape = (*layout.lattice.shape[::-1], *([layout.frames] if layout.frames > 1 else []))
    header = nib.Nifti1Header() if max(shape) < 1 << 15 else nib.Nifti2Header()
    header.set_data_shape(shape)
    header.set_data_dtype(layout.dtype)
    header.set_qform(layout.affine, "scanner")
    header.set_sform(layout.affine, "scanner")
    if not np.allclose(header.get_qform(), layout.affine, atol=1e-3):  # a qform cannot hold a gantry tilt's shear
        header["qform_code"] = 0
    header.set_xyzt_units("mm")
    header.set_slope_inter(layout.slope, layout.intercept)
    return header


def _read_header(file: IO[bytes]) -> Any:
    start = file.read(4)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if len(start) == 4 and kind.sizeof_hdr in (int.from_bytes(start, "little"), int.from_bytes(start, "big")):
            block = start + file.read(kind.sizeof_hdr - 4)
            if len(block) < kind.sizeof_hdr:
                raise EOFError
            header = kind(block, check=False)
            if header["magic"].item() not in (kind.single_magic, kind.pair_magic):
                raise ScanError("it is an Analyze file, or a damaged NIfTI one; convert it to NIfTI, as nibabel can")
            return header
    raise ScanError("it is not a NIfTI file, whatever its name says")


def _mend_geometry(header: Any) -> None:
    """Undo two slips of converters, in the header itself so that a released copy opens in every reader."""
    if header["qform_code"] and not header.get_sform()[:3, :3].any():
        header["sform_code"] = 0
    length = math.hypot(*(float(header[part]) for part in QUATERNION))
    if 1 < length < 1 + QUATERNION_ROUNDING and header["qform_code"]:
        try:
            header.get_qform_quaternion()
        except ValueError:
            for part in QUATERNION:
                header[part] = float(header[part]) / length


def _layout(header: Any) -> VoxelLayout:
    try:
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        # The standard reads only the sign of pixdim[0]. Readers take a negative voxel size as positive.
        header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *abs(header["pixdim"][1:4])]
        for axis in range(len(shape) + 1, 4):  # a single slice may be given no depth
            header["pixdim"][axis] = header["pixdim"][axis] or 1
        _mend_geometry(header)
        affine = header.get_best_affine()
    except (nib.spatialimages.HeaderDataError, KeyError, ValueError) as error:
        raise ScanError(f"its header is damaged: {error!r}") from None
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise ScanError(
            f"its voxels are {header.get_value_label('datatype')}, not real numbers; save it as a grey image"
        )
    affine[:3] *= MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    return VoxelLayout.of(shape, affine, dtype, slope or 1.0, intercept or 0.0)

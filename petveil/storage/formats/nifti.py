"""Read a NIfTI file once, front to back, a few slices at a time."""

import io
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import nibabel as nib
import numpy as np
import xxhash
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from petveil.errors import ScanError
from petveil.pipeline.grid import Lattice
from petveil.storage.files import Location

MOST_BYTES = 64 << 30
MOST_VOXELS_IN_A_SLICE = 4096 * 4096
MOST_FRAMES = 10_000
LONGEST_MM = 3000
COARSEST_MM = 20
LARGEST_EXTENSIONS = 64 << 20
DEFLATE_AT_BEST = 1032
FREE_TEXT = ("descrip", "aux_file", "db_name", "intent_name", "data_type", "unused_str")
QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
QUATERNION_ROUNDING = 1e-3  # how far rounding to three digits can take a half turn past length 1
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's code for the unit of length


@dataclass(frozen=True)
class Layout:
    """How a scan's voxels are stored. Axes are NIfTI's, reversed: the slowest comes first."""

    lattice: Lattice
    frames: int
    dtype: np.dtype
    slope: float
    intercept: float

    @property
    def slab_depth(self) -> int:
        """Slices in about 16 MB, which stays in the processor's cache."""
        slice_bytes = math.prod(self.lattice.shape[1:]) * self.dtype.itemsize
        return even_step(self.lattice.shape[0], max(1, min(32, (16 << 20) // slice_bytes)))

    def real(self, stored: np.ndarray) -> np.ndarray:
        """Stored values in their real units, as float32."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(np.float32, copy=False)
            if (self.slope, self.intercept) == (1, 0):
                return values
            return values * np.float32(self.slope) + np.float32(self.intercept)


def even_step(length: int, most: int) -> int:
    """The step, at most `most`, that cuts `length` into equal parts as nearly as can be."""
    return math.ceil(length / math.ceil(length / most))


class _Hashing(io.RawIOBase):
    def __init__(self, file: IO[bytes], digest: Any) -> None:
        self._file, self._digest = file, digest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self._digest.update(memoryview(buffer)[:count])
        return count


class NiftiStream:
    """An open NIfTI file, or header and image pair. `digest` and `hidden` are complete once `slabs` has ended."""

    def __init__(self, parts: tuple[Location, ...], stack: ExitStack) -> None:
        self.hidden: list[str] = []
        self._digest = xxhash.xxh3_128()
        self._stack = stack
        self._file, room = self._open(parts[0])
        self.header = _read_header(self._file)
        self.layout = _layout(self.header)
        self.hidden += [name for name in FREE_TEXT if name in self.header and self.header[name].tobytes().strip(b"\0 ")]
        offset = float(self.header["vox_offset"])
        if not 0 <= offset <= LARGEST_EXTENSIONS:
            raise ScanError(f"its header puts the voxels at byte {offset:g}, which cannot be")
        if len(parts) > 1:
            self._note_extra("extension", LARGEST_EXTENSIONS)
            self._file, room = self._open(parts[1])
            self._note_extra("extension", int(offset))
        elif self.header["magic"].item()[1:2] != b"+":
            raise ScanError("it is a header whose image file (.img) is missing")
        else:
            self._note_extra("extension", max(int(offset) - len(self.header.binaryblock), 4))
        promised = math.prod(self.layout.lattice.shape) * self.layout.frames * self.layout.dtype.itemsize
        if promised > room:
            raise ScanError(
                f"the file is cut off: its header promises {promised:,} bytes of voxels, more than it holds"
            )
        if promised > MOST_BYTES:
            raise ScanError(f"it holds {promised >> 30} GB of voxels, and the limit is {MOST_BYTES >> 30} GB")

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    def slabs(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """The frame, first slice and stored values of each slab. The values are read-only."""
        depth, height, width = self.layout.lattice.shape
        dtype, step = self.header.get_data_dtype(), self.layout.slab_depth
        for frame in range(self.layout.frames):
            for start in range(0, depth, step):
                count = min(step, depth - start) * height * width * dtype.itemsize
                content = self._file.read(count)
                if len(content) < count:
                    raise EOFError
                slab = np.frombuffer(content, dtype).reshape(-1, height, width)
                yield frame, start, slab.astype(self.layout.dtype, copy=False)
        # Reading to the end also checks gzip's checksum.
        self._note_extra("bytes after the voxels", LARGEST_EXTENSIONS)
        if self._file.read(1):
            raise ScanError("the file holds far more data than its header describes")

    def _open(self, path: Location) -> tuple[Any, int]:
        """The file's content, and the most bytes that this can be."""
        file = io.BufferedReader(_Hashing(self._stack.enter_context(path.open("rb")), self._digest), 1 << 18)
        start = file.peek(10)
        if not start.startswith(b"\x1f\x8b"):
            return file, path.stat().st_size
        if len(start) > 3 and start[3] & (igzip.FNAME | igzip.FCOMMENT | igzip.FEXTRA):
            self.hidden.append("gzip file name or comment")
        if any(start[4:8]):
            self.hidden.append("gzip time")
        return igzip.IGzipFile(fileobj=file, mode="rb"), path.stat().st_size * DEFLATE_AT_BEST

    def _note_extra(self, what: str, count: int) -> None:
        if self._file.read(count).strip(b"\0"):
            self.hidden.append(what)


@contextmanager
def open_nifti(parts: tuple[Location, ...]) -> Iterator[NiftiStream]:
    with ExitStack() as stack:
        try:
            yield NiftiStream(parts, stack)
        except EOFError:
            raise ScanError("the file is cut off before its last voxel") from None
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise ScanError(f"its gzip data is damaged: {error}") from None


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


def _layout(header: Any) -> Layout:
    try:
        shape, dtype = header.get_data_shape(), header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        # The standard reads only the sign of pixdim[0]. Readers take a negative voxel size as positive.
        header["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, *abs(header["pixdim"][1:4])]
        _mend_geometry(header)
        affine = header.get_best_affine()
    except (HeaderDataError, KeyError, ValueError) as error:
        raise ScanError(f"its header is damaged: {error!r}") from None
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise ScanError(
            f"its voxels are {header.get_value_label('datatype')}, not real numbers; save it as a grey image"
        )
    if min(shape, default=0) < 1:
        raise ScanError(f"its header gives an impossible shape, {shape}")
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise ScanError("it is one slice or a table, not a volume; stack a series' slices into one file")
    affine[:3] *= MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    lattice = Lattice(tuple(map(int, shape[2::-1])), affine[:, [2, 1, 0, 3]])
    if not np.isfinite(affine).all() or lattice.voxel_ml * 1000 <= 0.1 * lattice.spacing.prod():
        raise ScanError("its header does not say where the voxels lie: the affine is flat or not a number")
    if shape[0] * shape[1] > MOST_VOXELS_IN_A_SLICE:
        raise ScanError(f"its header promises slices of {shape[0]} × {shape[1]} voxels; the limit is 4096 × 4096")
    if (frames := math.prod(shape[3:])) > MOST_FRAMES:
        raise ScanError(f"its header promises {frames:,} frames; the limit is {MOST_FRAMES:,}")
    if lattice.spacing.max() > COARSEST_MM or lattice.extent.max() > LONGEST_MM:
        sizes = " × ".join(f"{step:g}" for step in lattice.spacing[::-1])
        raise ScanError(
            f"its header promises {' × '.join(map(str, shape[:3]))} voxels of {sizes} mm; the limits are "
            f"{COARSEST_MM} mm for a voxel and {LONGEST_MM} mm for a scan"
        )
    return Layout(lattice, frames, dtype.newbyteorder("="), slope or 1.0, intercept or 0.0)

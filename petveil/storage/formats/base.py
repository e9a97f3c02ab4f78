"""What a format must do once its files are known: read them once, front to back, and write new ones like them."""

import io
import math
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash
from isal import igzip

from petveil.errors import ScanError
from petveil.storage.files import Location
from petveil.storage.formats.recognition import Role
from petveil.storage.formats.streams import GZIP_MAGIC, Encoding, Hashing, Joined, decoding

if TYPE_CHECKING:
    from petveil.pipeline.grid import Lattice

MOST_BYTES = 64 << 30
MOST_VOXELS_IN_A_SLICE = 4096 * 4096
MOST_FRAMES = 10_000
MOST_DATA_FILES = 100_000
LONGEST_MM = 3000
COARSEST_MM = 20
LARGEST_EXTENSIONS = 64 << 20
LARGEST_TEXT_HEADER = 16 << 20
#: A slice of all frames is held at once where a file stores each voxel's frames side by side.
LARGEST_INTERLEAVED_SLICE = 512 << 20
#: In seconds. A later first frame may be a time of day, counted from midnight.
LATEST_START = 3600
AFTER_THE_VOXELS = "bytes after the voxels"
LPS_TO_RAS = (-1, -1, 1)
NO_VOXEL_SIZE = "its header does not give the size of its voxels, so no head can be sought; save it with its spacing"
#: A frame, a first slice, and the stored values of some slices.
Slab = tuple[int, int, np.ndarray]


class NamedLabel(NamedTuple):
    """The voxels of one value in one frame. The name is as typed, so it may name a person."""

    frame: int
    value: int
    name: str
    role: Role = Role.UNDECLARED


@dataclass(frozen=True)
class VoxelLayout:
    """How a scan's voxels are stored. The slowest axis comes first.

    Where each slice has its own slope and intercept, `slice_scaling` holds them, shaped (frames, slices, 2).
    `labels` are those that a mask's own file names.
    """

    lattice: Lattice
    frames: int
    dtype: np.dtype
    slope: float = 1.0
    intercept: float = 0.0
    slice_scaling: np.ndarray | None = None
    labels: tuple[NamedLabel, ...] = ()

    @classmethod
    def of(
        cls, sizes: Sequence[int], affine: np.ndarray, dtype: np.dtype, slope: float = 1.0, intercept: float = 0.0
    ) -> VoxelLayout:
        """From a header's view: three axes in space, fastest first, then any others; and their affine to RAS in mm."""
        from petveil.pipeline.grid import Lattice

        if min(sizes, default=0) < 1:
            raise ScanError(f"its header gives an impossible shape, {tuple(map(int, sizes))}")
        columns, rows, slices, *others = map(int, (*sizes, 1, 1))
        lattice = Lattice((slices, rows, columns), affine[:, [2, 1, 0, 3]])
        return cls(lattice, math.prod(others), dtype.newbyteorder("="), slope, intercept)

    @property
    def affine(self) -> np.ndarray:
        """From the file's own indices, fastest first, to RAS."""
        return self.lattice.affine[:, [2, 1, 0, 3]]

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.lattice.shape) * self.frames * self.dtype.itemsize

    @property
    def slab_depth(self) -> int:
        """Slices in about 16 MB, which stays in the processor's cache."""
        slice_bytes = math.prod(self.lattice.shape[1:]) * self.dtype.itemsize
        return even_step(self.lattice.shape[0], max(1, min(32, (16 << 20) // slice_bytes)))

    def real(self, stored: np.ndarray, at: tuple[int, int] | None = None) -> np.ndarray:
        """Stored values in their real units, as float32. `at` is a slab's frame and first slice."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.slice_scaling is not None:
                if at is None:
                    raise ValueError("each slice has its own scaling, so a slab's place is needed")
                scaling = self.slice_scaling[at[0], at[1] : at[1] + len(stored), :, None, None].astype(np.float32)
                slope, intercept = scaling[:, 0], scaling[:, 1]
            elif (self.slope, self.intercept) == (1, 0):
                return stored.astype(np.float32, copy=False)
            else:
                slope, intercept = np.array([[self.slope], [self.intercept]], np.float32)
            values = stored.astype(np.float32)  # one new array, as fresh memory costs more than the arithmetic
            if np.any(slope != 1):
                values *= slope
            values += intercept
            return values

    def check_is_scan(self) -> None:
        lattice, (slices, rows, columns) = self.lattice, self.lattice.shape
        if min(lattice.shape) < 2:
            raise ScanError("it is one slice or a table, not a volume; stack a series' slices into one file")
        if not np.isfinite(lattice.affine).all() or lattice.voxel_ml * 1000 <= 0.1 * lattice.spacing.prod():
            raise ScanError("its header does not say where the voxels lie: the affine is flat or not a number")
        if rows * columns > MOST_VOXELS_IN_A_SLICE:
            raise ScanError(f"its header promises slices of {columns} × {rows} voxels; the limit is 4096 × 4096")
        if self.frames > MOST_FRAMES:
            raise ScanError(f"its header promises {self.frames:,} frames; the limit is {MOST_FRAMES:,}")
        if lattice.spacing.max() > COARSEST_MM or lattice.extent.max() > LONGEST_MM:
            sizes = " × ".join(f"{step:g}" for step in lattice.spacing[::-1])
            raise ScanError(
                f"its header promises {columns} × {rows} × {slices} voxels of {sizes} mm; the limits are "
                f"{COARSEST_MM} mm for a voxel and {LONGEST_MM} mm for a scan"
            )


def even_step(length: int, most: int) -> int:
    """The step, at most `most`, that cuts `length` into equal parts as nearly as can be."""
    return math.ceil(length / math.ceil(length / most))


class Image(ABC):
    """An open scan, whose header has been read. `digest` and `hidden` are complete once `slabs` has ended.

    `hidden` names, and never quotes, the places where the files hold text. `digest` is of all their bytes, in order.
    """

    layout: VoxelLayout

    def __init__(self, parts: tuple[Location, ...], stack: ExitStack) -> None:
        self.parts = parts
        self.hidden: list[str] = []
        self._digest = xxhash.xxh3_128()
        self._stack = stack

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    @abstractmethod
    def slabs(self) -> Iterator[Slab]:
        """Frame by frame, `layout.slab_depth` slices at a time. The values are read-only."""

    def notes(self) -> list[str]:
        """What else an audit should say of it."""
        return []

    def check_size(self) -> None:
        if self.layout.size > MOST_BYTES:
            raise ScanError(f"it holds {self.layout.size >> 30} GB of voxels, and the limit is {MOST_BYTES >> 30} GB")

    def _note(self, what: str) -> None:
        if what not in self.hidden:
            self.hidden.append(what)


class BlockImage(Image):
    """A header and then one block of voxels, perhaps compressed, perhaps in other files.

    Its constructor leaves `_file` at the first voxel. `stored_dtype` has the file's byte order, and `interleaved` is
    the number of frames that lie side by side in each voxel.
    """

    stored_dtype: np.dtype
    interleaved = 1
    encoding = Encoding.RAW
    _file: Any
    _pieces: Joined | None = None

    @classmethod
    @abstractmethod
    def write(cls, source: Any, targets: tuple[Location, ...], slabs: Iterable[np.ndarray]) -> None:
        """Write slabs of the source's layout, under a header that holds only what this format's allow-list names."""

    @classmethod
    def names(cls, source: Any, path: str) -> tuple[str, ...]:
        """The files that `write` needs in order to write `source` as `path`."""
        return (path,)

    @classmethod
    def data_files(cls, header: IO[bytes]) -> list[str]:
        """The names that a detached header gives for its data."""
        return []

    def check_size(self) -> None:
        if not self._pieces and self.layout.size > self._room:
            raise ScanError(
                f"the file is cut off: its header promises {self.layout.size:,} bytes of voxels, more than it holds"
            )
        super().check_size()
        slice_bytes = math.prod(self.layout.lattice.shape[1:]) * self.interleaved * self.layout.dtype.itemsize
        if self.interleaved > 1 and slice_bytes > LARGEST_INTERLEAVED_SLICE:
            raise ScanError(f"a slice of all its frames is over the limit of {LARGEST_INTERLEAVED_SLICE >> 20} MB")

    def slabs(self) -> Iterator[Slab]:
        layout = self.layout
        depth, height, width = layout.lattice.shape
        file: Any = self._pieces or self._file
        file = file if self.interleaved == 1 else self._frame_by_frame(file)
        for frame in range(layout.frames):
            for start in range(0, depth, layout.slab_depth):
                slab = self._read(file, (min(layout.slab_depth, depth - start), height, width))
                yield frame, start, slab.astype(layout.dtype, copy=False)
        if self._pieces:
            self._pieces.read(1)
        else:
            self._read_footer()
            self._finish_file()

    def _finish_file(self) -> None:
        """Reading to the end also checks a compressed file's checksum."""
        for file in (self._file, self._undecoded):
            self._read_to_end(file, AFTER_THE_VOXELS)
        if b"".join(self._overread).strip(b"\0"):
            self._note(AFTER_THE_VOXELS)

    def in_file_order(self, slabs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The slabs' values as this file would store them."""
        slabs = fitting(slabs, self.layout.dtype, self.layout.size)
        stored = (slab.astype(self.stored_dtype, copy=False) for slab in slabs)
        return stored if self.interleaved == 1 else self._interleaving(stored)

    def _read_footer(self) -> None:
        """For a format that has fields after its voxels."""

    def _open(self, path: Location, stack: ExitStack | None = None) -> None:
        file = (stack or self._stack).enter_context(path.open("rb"))
        self._file = io.BufferedReader(Hashing(file, self._digest), 1 << 18)
        self._undecoded, self._overread = self._file, list[bytes]()
        self._room = path.stat().st_size  # the most bytes that can come of it

    def _open_unzipped(self, path: Location) -> None:
        """For a format that is gzipped whole or not at all, whatever the file's name."""
        self._open(path)
        if self._file.peek(2).startswith(GZIP_MAGIC):
            self._note_gzip_header()
            self._file = igzip.IGzipFile(fileobj=self._file, mode="rb")
            self._room *= Encoding.GZIP.best_ratio

    def _open_data(self, count: int, to_voxels: Callable[[], None], *, detached_ending: str) -> None:
        """After a text header that names `count` data files. Those read are the ones that were found with it."""
        if count != len(self.parts) - 1:
            raise ScanError(f"its header names a data file, so its own name must end in {detached_ending}")
        if count:
            self._read_to_end(self._file, "bytes after the header")
        if count > 1:
            if self.layout.size % (count * self.layout.dtype.itemsize):
                raise ScanError(f"its voxels cannot be shared equally among the {count:,} data files that it names")
            self._pieces = Joined(self._read_pieces(to_voxels))
            return
        if count:
            self._open(self.parts[1])
        to_voxels()

    @property
    def _piece_size(self) -> int:
        return self.layout.size // max(1, len(self.parts) - 1)

    def _read_pieces(self, to_voxels: Callable[[], None]) -> Iterator[bytes]:
        """One data file is open at a time."""
        for part in self.parts[1:]:
            with ExitStack() as stack:
                self._open(part, stack)
                to_voxels()
                for start in range(0, self._piece_size, step := 16 << 20):
                    yield self._read(
                        self._file, (min(step, self._piece_size - start) // self.layout.dtype.itemsize,)
                    ).tobytes()
                self._finish_file()

    def _decode(self, skipped: int) -> None:
        """Go to the first voxel. A skip of -1 means that raw voxels end the file."""
        if skipped == -1 and self.encoding == Encoding.RAW:
            skipped = max(0, self._room - self._file.tell() - self._piece_size)
        if self.encoding in (Encoding.GZIP, Encoding.ZLIB) and self._file.peek(2).startswith(GZIP_MAGIC):
            self._note_gzip_header()
        if self.encoding == Encoding.TEXT:
            self._skip(skipped)
        self._file = decoding(self._file, self.encoding, self.stored_dtype, self._overread)
        self._room *= self.encoding.best_ratio
        if self.encoding != Encoding.TEXT:
            self._skip(skipped)

    def _skip(self, count: int) -> None:
        if not 0 <= count <= LARGEST_EXTENSIONS:
            raise ScanError(f"its header puts the voxels at byte {count:,}, which cannot be")
        self._note_extra("bytes before the voxels", count)

    def _note_gzip_header(self) -> None:
        start = self._file.peek(10)
        if len(start) > 3 and start[3] & (igzip.FNAME | igzip.FCOMMENT | igzip.FEXTRA):
            self._note("gzip file name or comment")
        if any(start[4:8]):
            self._note("gzip time")

    def _note_extra(self, what: str, count: int) -> None:
        if self._file.read(count).strip(b"\0"):
            self._note(what)

    def _read_to_end(self, file: IO[bytes], what: str) -> None:
        if file.read(LARGEST_EXTENSIONS).strip(b"\0"):
            self._note(what)
        if file.read(1):
            raise ScanError("the file holds far more data than its header describes")

    def _read(self, file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        count = math.prod(shape) * self.stored_dtype.itemsize
        if len(content := file.read(count)) < count:
            raise EOFError
        return np.frombuffer(content, self.stored_dtype).reshape(shape)

    def _slice_offsets(self) -> Iterator[range]:
        """For each slice of an interleaved file, where its frames lie once they follow one another."""
        depth, frame_bytes = self.layout.lattice.shape[0], self.layout.size // self.layout.frames
        for first in range(0, self.layout.size, step := self.interleaved * frame_bytes):
            for start in range(first, first + frame_bytes, frame_bytes // depth):
                yield range(start, start + step, frame_bytes)

    def _frame_by_frame(self, file: IO[bytes]) -> IO[bytes]:
        """Through a nameless file, so that memory holds one slice however many frames there are."""
        spool = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        for offsets in self._slice_offsets():
            values = self._read(file, (*self.layout.lattice.shape[1:], self.interleaved))
            for frame, offset in enumerate(offsets):
                spool.seek(offset)
                spool.write(values[..., frame].tobytes())
        spool.seek(0)
        return spool

    def _interleaving(self, slabs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        with tempfile.TemporaryFile() as spool:
            spool.writelines(slab.tobytes() for slab in slabs)
            for offsets in self._slice_offsets():
                values = np.empty((*self.layout.lattice.shape[1:], self.interleaved), self.stored_dtype)
                for frame, offset in enumerate(offsets):
                    spool.seek(offset)
                    values[..., frame] = self._read(spool, values.shape[:2])
                yield values


def fitting(slabs: Iterable[np.ndarray], dtype: np.dtype, size: int) -> Iterator[np.ndarray]:
    """The slabs, checked to be of this type and to fill this many bytes."""
    for slab in slabs:
        if slab.dtype != dtype:
            raise ValueError(f"a slab of {slab.dtype} does not fit a header of {dtype}")
        size -= slab.nbytes
        yield slab
    if size:
        raise ValueError(f"the slabs hold {abs(size):,} bytes {'fewer' if size > 0 else 'more'} than the header says")


def header_lines(file: IO[bytes]) -> Iterator[str]:
    """A text header's lines, without their ends. The file is left after the last one taken."""
    left = LARGEST_TEXT_HEADER
    while line := file.readline(left):
        if not (left := left - len(line)):
            raise ScanError(f"its header does not end within the limit of {LARGEST_TEXT_HEADER >> 20} MB")
        yield line.decode(errors="surrogateescape").rstrip()


def numbered_files(pattern: str, first: int, last: int, step: int) -> list[str]:
    """The names that a pattern such as `slice%03d.raw` stands for."""
    if (
        not re.fullmatch(r"[^%]*%0?[0-9]?[di][^%]*", pattern)
        or not step
        or not 0 <= (last - first) // step < MOST_DATA_FILES
    ):
        raise ScanError(f"its header's pattern of data files is damaged, or names more than {MOST_DATA_FILES:,}")
    return [pattern % number for number in range(first, last + (1 if step > 0 else -1), step)]


def listed_files(lines: Iterable[str]) -> list[str]:
    names = list(filter(None, map(str.strip, lines)))
    if not 0 < len(names) <= MOST_DATA_FILES:
        raise ScanError(f"its header's list of data files is empty, or names more than {MOST_DATA_FILES:,}")
    return names


def affine_of(steps: np.ndarray, origin: np.ndarray, to_ras: Sequence[float] | np.ndarray) -> np.ndarray:
    """`steps` has a row for each axis in space. `to_ras` multiplies each coordinate. One slice gets a depth of 1 mm."""
    steps, affine = steps[:, :3], np.eye(4)
    affine[: steps.shape[1], : len(steps)] = steps.T
    if len(steps) == 2 and (normal := np.cross(affine[:3, 0], affine[:3, 1])).any():
        affine[:3, 2] = normal / np.linalg.norm(normal)
    affine[: len(origin[:3]), 3] = origin[:3]
    affine[:3] *= np.asarray(to_ras)[:, None]
    # At NIfTI's precision, a voxel on a region's very edge falls on the same side in each format.
    with np.errstate(over="ignore"):
        return affine.astype(np.float32).astype(float)


def without_time_of_day(origin: np.ndarray) -> np.ndarray:
    """An origin's fourth coordinate is the start of the first frame."""
    return np.concatenate([origin[:3], np.where(abs(origin[3:]) <= LATEST_START, origin[3:], 0)])

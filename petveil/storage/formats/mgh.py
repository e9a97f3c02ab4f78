"""FreeSurfer's MGH, and MGZ, which is the same gzipped. nibabel lays out its header."""

from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain

import numpy as np
from nibabel.freesurfer.mghformat import DATA_OFFSET, MGHHeader, footer_dtype, header_dtype

from petveil.errors import ScanError
from petveil.storage.files import Location, replacing
from petveil.storage.formats.base import LARGEST_EXTENSIONS, NO_VOXEL_SIZE, BlockImage, VoxelLayout
from petveil.storage.formats.streams import encoded, gzip_if_named

KEPT_FIELDS = ("dims", "type", "delta", "Mdc", "Pxyz_c")
LARGEST_PARAMETER = 1e6  # below a date written as a number


class MghImage(BlockImage):
    def __init__(self, parts: tuple[Location, ...], stack: ExitStack) -> None:
        super().__init__(parts, stack)
        self._open_unzipped(parts[0])
        block = self._file.read(header_dtype.itemsize)
        # The version is 1. FreeSurfer may put what the image is for in the byte above it.
        if block[:2] != bytes(2) or block[3:4] != b"\1":
            raise ScanError("it is not an MGH file, whatever its name says")
        if len(block) < header_dtype.itemsize:
            raise EOFError
        if np.frombuffer(block, header_dtype)["goodRASFlag"][0] <= 0:
            raise ScanError(NO_VOXEL_SIZE)
        self.header = header = MGHHeader(block, check=False)
        try:
            self.stored_dtype = header.get_data_dtype()
        except KeyError:
            raise ScanError("its voxels are not real numbers of a type that MGH has; save it as a grey image") from None
        with np.errstate(all="ignore"):
            affine = header.get_affine().astype(float)
        self.layout = VoxelLayout.of(header["dims"].tolist(), affine, self.stored_dtype)
        self._note_extra("the header's unused bytes", DATA_OFFSET - len(block))
        self._parameters: bytes | None = None

    @classmethod
    def write(cls, source: MghImage, targets: tuple[Location, ...], slabs: Iterable[np.ndarray]) -> None:
        header = MGHHeader()
        for field in KEPT_FIELDS:
            header[field] = source.header[field]
        start = header.binaryblock[: header_dtype.itemsize].ljust(DATA_OFFSET, b"\0")
        blocks = chain([start], source.in_file_order(slabs), [source._scan_parameters()])
        with replacing(targets[0], private=False) as file:
            for block in encoded(blocks, gzip_if_named(targets[0].name)):
                file.write(block)

    def _scan_parameters(self) -> bytes:
        """TR, flip angle, TE, TI and field of view. They follow the voxels."""
        if self._parameters is None:
            deque(self.slabs(), maxlen=0)
        assert self._parameters is not None
        return self._parameters

    def _read_footer(self) -> None:
        footer = self._file.read(footer_dtype.itemsize).ljust(footer_dtype.itemsize, b"\0")
        values = np.frombuffer(footer, ">f4")
        with np.errstate(invalid="ignore"):
            self._parameters = np.where(abs(values) < LARGEST_PARAMETER, values, 0).astype(">f4").tobytes()
        if self._parameters != footer:
            self._note("footer")
        self._note_extra("tags (command lines, paths or a colour table)", LARGEST_EXTENSIONS)

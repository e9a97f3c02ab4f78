"""A scan's voxels in the store: OME-Zarr 0.5, lossless, one shard for each frame."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import blosc
from zarr.codecs import BloscCodec, Crc32cCodec

from petveil.pipeline.faces.examination import Source
from petveil.pipeline.grid import Box, Lattice
from petveil.storage.files import replacing, write_file
from petveil.storage.nifti import Layout, even_step
from petveil.storage.store import METADATA, Group, Receipt
from petveil.storage.variables import VOXELS

CHUNK_SIDE = 128
READ_BYTES = 32 << 20
blosc.use_threads = False


@dataclass(frozen=True)
class Volume:
    group: Group
    layout: Layout

    @classmethod
    def of(cls, group: Group, receipt: Receipt) -> "Volume":
        facts = receipt.facts
        lattice = Lattice(tuple(facts["shape"]), np.array(facts["affine"]))
        return cls(
            group, Layout(lattice, facts["frames"], np.dtype(facts["dtype"]), facts["slope"], facts["intercept"])
        )

    def slabs(self, box: Box | None = None) -> Iterator[tuple[int, int, np.ndarray]]:
        """The frame, first slice within the box, and stored values of each slab. Reads only the chunks in the box."""
        layout = self.layout
        planes, rows, columns = box or tuple(slice(0, length) for length in layout.lattice.shape)
        slab_bytes = (
            layout.slab_depth * (rows.stop - rows.start) * (columns.stop - columns.start) * layout.dtype.itemsize
        )
        step = layout.slab_depth * max(1, (READ_BYTES if box else 0) // max(slab_bytes * 4 // layout.dtype.itemsize, 1))
        for frame in range(layout.frames if slab_bytes else 0):
            for edge in range(planes.start - planes.start % layout.slab_depth, planes.stop, step):
                where = (slice(max(edge, planes.start), min(edge + step, planes.stop)), rows, columns)
                stored = self.group.read(VOXELS, (frame, *where) if layout.frames > 1 else where)
                yield frame, where[0].start - planes.start, stored

    def source(self) -> Source:
        def read(box: Box | None) -> Iterator[tuple[int, np.ndarray]]:
            return ((start, self.layout.real(values)) for _, start, values in self.slabs(box))

        return Source(self.layout.lattice, read)

    def write(self, slabs: Iterable[tuple[int, int, np.ndarray]]) -> dict[str, int]:
        """Store the slabs as they come, and give the files' sizes. They count for nothing until `seal`."""
        self.group.remove()
        layout = self.layout
        chunk = (layout.slab_depth, *(even_step(length, CHUNK_SIDE) for length in layout.lattice.shape[1:]))
        metadata = _array_metadata(layout, chunk)
        write_file(self.group.location / VOXELS.name / METADATA, metadata)
        files = {f"{VOXELS.name}/{METADATA}": len(metadata)}
        for frame, of_frame in itertools.groupby(slabs, key=lambda slab: slab[0]):
            path = f"{VOXELS.name}/c.{frame}.0.0.0" if layout.frames > 1 else f"{VOXELS.name}/c.0.0.0"
            with replacing(self.group.location / path) as file:
                files[path] = _write_shard(file, (values for _, _, values in of_frame), chunk, layout.dtype)
        return files

    def seal(self, key: str, files: dict[str, int], facts: dict[str, Any]) -> Receipt:
        layout = self.layout
        geometry = {"shape": layout.lattice.shape, "affine": layout.lattice.affine.tolist(), "frames": layout.frames}
        values = {"dtype": layout.dtype.name, "slope": layout.slope, "intercept": layout.intercept}
        return self.group.write(key, geometry | values | facts, files=files, attributes={"ome": _ome(layout)})


def _write_shard(file: IO[bytes], slabs: Iterable[np.ndarray], chunk: tuple[int, ...], dtype: np.dtype) -> int:
    """Zarr's sharding format: the chunks, then their offsets and lengths.

    zarr-python assembles a whole shard in memory, with several copies of each chunk. Streaming it takes half the time.
    """
    buffer = np.zeros(chunk, dtype)
    index, position = [], 0
    for slab in slabs:
        for row, column in itertools.product(range(0, slab.shape[1], chunk[1]), range(0, slab.shape[2], chunk[2])):
            part = slab[:, row : row + chunk[1], column : column + chunk[2]]
            if part.shape != chunk:
                buffer[:] = 0
            buffer[tuple(map(slice, part.shape))] = part
            length = _write_checked(file, blosc.compress(buffer, b"lz4", 1, blosc.SHUFFLE))
            index.append((position, length))
            position += length
    return position + _write_checked(file, np.array(index, "<u8").tobytes())


def _write_checked(file: IO[bytes], content: bytes) -> int:
    file.write(content)
    file.write(google_crc32c.value(content).to_bytes(4, "little"))
    return len(content) + 4


def _array_metadata(layout: Layout, chunk: tuple[int, ...]) -> bytes:
    shard = tuple(math.ceil(length / step) * step for length, step in zip(layout.lattice.shape, chunk, strict=True))
    axes = slice(0 if layout.frames > 1 else 1, None)
    scaled = (layout.slope, layout.intercept) != (1, 0)
    encoded: dict[str, Any] = {}
    zarr.create_array(
        encoded,
        shape=(layout.frames, *layout.lattice.shape)[axes],
        dtype=layout.dtype,
        chunks=(1, *chunk)[axes],
        shards=(1, *shard)[axes],
        dimension_names=VOXELS.dims[axes],
        compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        # xarray applies these two, so that it gives real units.
        attributes={"scale_factor": layout.slope, "add_offset": layout.intercept} if scaled else {},
    )
    return encoded[METADATA].to_bytes()


def _ome(layout: Layout) -> dict[str, Any]:
    """OME-Zarr 0.5 knows only scale and shift, so the full affine is in the receipt."""
    skipped = 0 if layout.frames > 1 else 1
    axes = [{"name": "t", "type": "time"}, *({"name": n, "type": "space", "unit": "millimeter"} for n in "zyx")]
    scale = {"type": "scale", "scale": [1.0, *layout.lattice.spacing.tolist()][skipped:]}
    datasets = [{"path": VOXELS.name, "coordinateTransformations": [scale]}]
    return {"version": "0.5", "multiscales": [{"name": "volume", "axes": axes[skipped:], "datasets": datasets}]}

"""A scan's voxels in the store: OME-Zarr 0.5, lossless, one shard for each frame."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Box, Lattice
from petveil.storage.files import read_range, replacing, write_file
from petveil.storage.formats.base import NamedLabel, VoxelLayout, even_step
from petveil.storage.formats.recognition import Role
from petveil.storage.page_cache import evict, written_through
from petveil.storage.store.chunks import Shard, array_metadata, chunk_in
from petveil.storage.store.groups import METADATA, Group, Receipt
from petveil.storage.store.variables import VOXELS

#: Small enough that a head is a few chunks, and air its own; large enough that the largest shard's index is small.
CHUNK_VOXELS = 1 << 17
READ_BYTES = 32 << 20
#: Of a scan this long, only the small part around its head is read again.
LONG_SCAN_MM = 600
ARRAY_METADATA = f"{VOXELS.name}/{METADATA}"


@dataclass(frozen=True)
class Volume:
    group: Group
    layout: VoxelLayout

    @classmethod
    def of(cls, group: Group, receipt: Receipt) -> Volume:
        facts = receipt.facts
        lattice = Lattice(tuple(facts["shape"]), np.array(facts["affine"]))
        by_slice = np.array(facts["slice_scaling"]) if "slice_scaling" in facts else None
        scaling = facts["slope"], facts["intercept"], by_slice
        labels = tuple(NamedLabel(at, value, name, Role(role)) for at, value, name, role in facts.get("labels", ()))
        return cls(group, VoxelLayout(lattice, facts["frames"], np.dtype(facts["dtype"]), *scaling, labels))

    def slabs(self, box: Box | None = None, frames: Sequence[int] = ()) -> Iterator[tuple[int, int, np.ndarray]]:
        """The frame, first slice within the box, and stored values of each slab. Reads only the chunks in the box.

        No box, or no frames, means all.
        """
        layout = self.layout
        planes, rows, columns = box or tuple(slice(0, length) for length in layout.lattice.shape)
        slab_bytes = (
            layout.slab_depth * (rows.stop - rows.start) * (columns.stop - columns.start) * layout.dtype.itemsize
        )
        step = layout.slab_depth * max(1, (READ_BYTES if box else 0) // max(slab_bytes * 4 // layout.dtype.itemsize, 1))
        if not slab_bytes:
            return
        with self.group.reading(VOXELS) as receipt:
            chunk = chunk_in((self.group.location / ARRAY_METADATA).read_bytes())
            shard = Shard(layout.lattice.shape, chunk, layout.dtype)
            for frame in frames or range(layout.frames):
                path = self._shard_path(frame)
                values_in = shard.reader(partial(read_range, self.group.location / path), receipt.files[path])
                for edge in range(planes.start - planes.start % layout.slab_depth, planes.stop, step):
                    part = slice(max(edge, planes.start), min(edge + step, planes.stop))
                    yield frame, part.start - planes.start, values_in((part, rows, columns))

    def source(self, frames: Sequence[int] = ()) -> Source:
        def read(box: Box | None) -> Iterator[tuple[int, np.ndarray]]:
            for frame, start, values in self.slabs(box, frames):
                yield start, self.layout.real(values, (frame, start + (box[0].start if box else 0)))

        return Source(self.layout.lattice, read)

    def write(self, slabs: Iterable[tuple[int, int, np.ndarray]], *, is_temporary: bool = False) -> dict[str, int]:
        """Store the slabs as they come, and give the files' sizes. They count for nothing until `seal`."""
        self.group.remove()
        layout = self.layout
        side = math.isqrt(CHUNK_VOXELS // layout.slab_depth)
        chunk = (layout.slab_depth, *(even_step(length, side) for length in layout.lattice.shape[1:]))
        metadata = _array_metadata(layout, chunk)
        write_file(self.group.location / ARRAY_METADATA, metadata)
        files, shard = {ARRAY_METADATA: len(metadata)}, Shard(layout.lattice.shape, chunk, layout.dtype)
        stays_cached = is_temporary or layout.lattice.extent.max() < LONG_SCAN_MM
        for frame, of_frame in itertools.groupby(slabs, key=lambda slab: slab[0]):
            name, values = self._shard_path(frame), (slab[2] for slab in of_frame)
            with replacing(self.group.location / name) as file:
                parts = values if stays_cached else written_through(file, self.group.location, values)
                files[name] = shard.write(file, parts)
        return files

    def evict(self) -> None:
        for frame in range(self.layout.frames):
            evict(self.group.location / self._shard_path(frame))

    def seal(self, key: str, files: dict[str, int], facts: dict[str, Any]) -> Receipt:
        layout = self.layout
        geometry = {"shape": layout.lattice.shape, "affine": layout.lattice.affine.tolist(), "frames": layout.frames}
        values = {"dtype": layout.dtype.name, "slope": layout.slope, "intercept": layout.intercept}
        if layout.slice_scaling is not None:
            values["slice_scaling"] = layout.slice_scaling.tolist()
        if layout.labels:
            values["labels"] = layout.labels
        return self.group.write(key, geometry | values | facts, files=files, attributes={"ome": _ome(layout)})

    def _shard_path(self, frame: int) -> str:
        return f"{VOXELS.name}/c.{frame}.0.0.0" if self.layout.frames > 1 else f"{VOXELS.name}/c.0.0.0"


def _array_metadata(layout: VoxelLayout, chunk: tuple[int, ...]) -> bytes:
    axes = slice(0 if layout.frames > 1 else 1, None)
    # xarray applies these two, so that it gives real units.
    scaling = (("scale_factor", layout.slope), ("add_offset", layout.intercept))
    return array_metadata(
        (layout.frames, *layout.lattice.shape)[axes],
        layout.dtype,
        VOXELS.dims[axes],
        (1, *chunk)[axes],
        sharded_axes=3,
        attributes=scaling if (layout.slope, layout.intercept) != (1, 0) else (),
    )


def _ome(layout: VoxelLayout) -> dict[str, Any]:
    """OME-Zarr 0.5 knows only scale and shift, so the full affine is in the receipt."""
    skipped = 0 if layout.frames > 1 else 1
    axes = [{"name": "t", "type": "time"}, *({"name": n, "type": "space", "unit": "millimeter"} for n in "zyx")]
    scale = {"type": "scale", "scale": [1.0, *layout.lattice.spacing.tolist()][skipped:]}
    datasets = [{"path": VOXELS.name, "coordinateTransformations": [scale]}]
    return {"version": "0.5", "multiscales": [{"name": "volume", "axes": axes[skipped:], "datasets": datasets}]}

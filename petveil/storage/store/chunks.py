"""Zarr's chunks and shards as bytes: Blosc's LZ4, then a checksum.

zarr-python writes the metadata, and reads all but volumes. It assembles a shard in memory, with several copies of each
chunk, and spends longer handing a chunk between threads than decoding it; streaming takes a quarter of the time.
"""

import itertools
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import google_crc32c
import numpy as np
from numcodecs import blosc

Shape = tuple[int, ...]
CHECKSUM_BYTES = 4
blosc.use_threads = False


@lru_cache(64)
def array_metadata(
    shape: Shape,
    dtype: np.dtype,
    dims: tuple[str, ...],
    chunk: Shape,
    *,
    sharded_axes: int = 0,
    attributes: tuple[tuple[str, float], ...] = (),
) -> bytes:
    """A shard holds all of the last `sharded_axes` axes."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    whole = [math.ceil(length / step) * step for length, step in zip(shape, chunk, strict=True)]
    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=shape,
        dtype=dtype,
        chunks=chunk,
        shards=(*chunk[:-sharded_axes], *whole[-sharded_axes:]) if sharded_axes else None,
        dimension_names=dims,
        compressors=[
            BloscCodec(cname="lz4", clevel=1, shuffle="shuffle" if _is_shuffled(dtype) else "noshuffle"),
            Crc32cCodec(),
        ],
        chunk_key_encoding={"name": "default", "separator": "."},
        attributes=dict(attributes),
    )
    return files["zarr.json"].to_bytes()


def chunk_in(metadata: bytes) -> Shape:
    """Of a sharded array's last three axes."""
    return tuple(json.loads(metadata)["codecs"][0]["configuration"]["chunk_shape"][-3:])


def encoded(chunk: np.ndarray) -> bytes:
    packed = _packed(np.ascontiguousarray(chunk))
    return packed + _checksum(packed)


@dataclass(frozen=True)
class Shard:
    """Three axes of chunks, in order, followed by each one's offset and length."""

    shape: Shape
    chunk: Shape
    dtype: np.dtype

    def write(self, file: IO[bytes], slabs: Iterable[np.ndarray]) -> int:
        """Each slab is one chunk deep. Gives the number of bytes."""
        buffer = np.zeros(self.chunk, self.dtype)
        _, height, width = self.chunk
        index, position = [], 0
        for slab in slabs:
            for row, column in itertools.product(range(0, self.shape[1], height), range(0, self.shape[2], width)):
                part = slab[:, row : row + height, column : column + width]
                if part.shape != self.chunk:
                    buffer[:] = 0
                buffer[tuple(map(slice, part.shape))] = part
                length = _write_checked(file, _packed(buffer))
                index.append((position, length))
                position += length
        return position + _write_checked(file, np.array(index, "<u8").tobytes())

    def reader(self, read: Callable[[int, int], bytes], size: int) -> Callable[[tuple[slice, ...]], np.ndarray]:
        """From a way to read a range of the shard's bytes, a way to read a box. Damage raises ValueError."""
        counts = [math.ceil(length / step) for length, step in zip(self.shape, self.chunk, strict=True)]
        listed = _checked(read(size - 16 * math.prod(counts) - CHECKSUM_BYTES, size))
        index = np.frombuffer(listed, "<u8").reshape(*counts, 2)
        buffer = np.empty(self.chunk, self.dtype)

        def values_in(box: tuple[slice, ...]) -> np.ndarray:
            values = np.empty([part.stop - part.start for part in box], self.dtype)
            planes, rows, columns = (_overlaps(part, step) for part, step in zip(box, self.chunk, strict=True))
            for (plane, *along), (row, *down) in itertools.product(planes, rows):
                entries = index[plane, row, columns[0][0] : columns[-1][0] + 1].tolist()
                first = entries[0][0]
                content = read(first, sum(entries[-1]))  # one request for a row of chunks
                for (offset, length), (_, *across) in zip(entries, columns, strict=True):
                    _unpack(content[offset - first : offset - first + length], buffer)
                    within, into = zip(along, down, across, strict=True)
                    values[into] = buffer[within]
            return values

        return values_in


def _overlaps(wanted: slice, step: int) -> list[tuple[int, slice, slice]]:
    """Each chunk that a range meets: its number, and their overlap as the chunk and as the range count it."""
    found = []
    for edge in range(wanted.start - wanted.start % step, wanted.stop, step):
        start, stop = max(edge, wanted.start), min(edge + step, wanted.stop)
        found.append((edge // step, slice(start - edge, stop - edge), slice(start - wanted.start, stop - wanted.start)))
    return found


def _is_shuffled(dtype: np.dtype) -> bool:
    """Shuffling bytes makes integers smaller. Noisy fractions stay as large, and take half as long again."""
    return dtype.kind != "f"


def _packed(chunk: np.ndarray) -> bytes:
    return blosc.compress(chunk, b"lz4", 1, blosc.SHUFFLE if _is_shuffled(chunk.dtype) else blosc.NOSHUFFLE)


def _unpack(content: bytes, chunk: np.ndarray) -> None:
    packed = _checked(content)
    # Blosc would fill part of a larger buffer, and the metadata that sized it has no checksum.
    if int.from_bytes(packed[4:8], "little") != chunk.nbytes:
        raise ValueError("a chunk is not of the size that its metadata gives")
    blosc.decompress(packed, chunk)


def _checksum(content: bytes) -> bytes:
    return google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little")


def _write_checked(file: IO[bytes], content: bytes) -> int:
    file.write(content)
    file.write(_checksum(content))
    return len(content) + CHECKSUM_BYTES


def _checked(content: bytes) -> bytes:
    body = content[:-CHECKSUM_BYTES]
    if _checksum(body) != content[-CHECKSUM_BYTES:]:
        raise ValueError("a checksum does not match")
    return body

"""Decode and encode voxels as they pass, so that no file is ever held whole."""

import bz2
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from typing import IO, Any

import numpy as np
from isal import igzip, igzip_lib, isal_zlib

from petveil.errors import ScanError

GZIP_MAGIC = b"\x1f\x8b"
# On CT, PET and masks alike, ISA-L's level 2 is as fast as level 1, and its files are the smallest of all four.
DEFLATE_LEVEL = 2
GZIP_WRAPPER, ZLIB_WRAPPER = 31, 15
BLOCK = 1 << 18


class Encoding(Enum):
    RAW = auto()
    GZIP = auto()
    ZLIB = auto()
    BZIP2 = auto()
    TEXT = auto()

    @property
    def best_ratio(self) -> int:
        """The most bytes of voxels that one byte of a file can give."""
        return {Encoding.RAW: 1, Encoding.TEXT: 8, Encoding.BZIP2: 50_000_000}.get(self, 1032)


@contextmanager
def read_errors() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise ScanError("the file is cut off before its last voxel") from None
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise ScanError(f"its gzip data is damaged: {error}") from None


class Hashing(io.RawIOBase):
    def __init__(self, file: IO[bytes], digest: Any) -> None:
        self._file, self._digest = file, digest

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self._digest.update(memoryview(buffer)[:count])
        return count


class Joined:
    """Blocks of bytes, read as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._left = blocks, bytearray()

    def read(self, count: int) -> bytes:
        while len(self._left) < count and (block := next(self._blocks, None)) is not None:
            self._left += block
        content = bytes(memoryview(self._left)[:count])
        del self._left[:count]
        return content


def decoding(file: io.BufferedReader, encoding: Encoding, dtype: np.dtype, after: list[bytes]) -> Any:
    """A file of the voxels' bytes. What it reads past the end of compressed data is added to `after`."""
    match encoding:
        case Encoding.RAW:
            return file
        case Encoding.TEXT:
            return Joined(_parsed(file, dtype))
        case Encoding.BZIP2:
            return Joined(_inflated(file, bz2.BZ2Decompressor, b"BZh", after))
    is_gzip = encoding == Encoding.GZIP or file.peek(2).startswith(GZIP_MAGIC)
    flag = igzip_lib.DECOMP_GZIP if is_gzip else igzip_lib.DECOMP_ZLIB
    return Joined(_inflated(file, partial(igzip_lib.IgzipDecompressor, flag), GZIP_MAGIC, after))


def _inflated(file: IO[bytes], start: Callable[[], Any], magic: bytes, after: list[bytes]) -> Iterator[bytes]:
    """Parallel compressors write several streams, one after another."""
    rest = file.read(BLOCK)
    while True:
        inflater = start()
        while not inflater.eof:
            try:
                block = inflater.decompress(rest, 16 * BLOCK)
            except (OSError, igzip_lib.IsalError) as error:  # type: ignore[misc]
                raise ScanError(f"its compressed data is damaged: {error}") from None
            yield block
            rest = file.read(BLOCK) if inflater.needs_input and not inflater.eof else b""
            if not (block or rest or inflater.eof):
                raise EOFError
        rest = inflater.unused_data + file.read(len(magic))
        if not rest.startswith(magic):
            break
    after.append(rest)


def _parsed(file: IO[bytes], dtype: np.dtype) -> Iterator[bytes]:
    rest = b""
    while (block := file.read(BLOCK)) or rest:
        words = (rest + block).replace(b",", b" ").split()
        rest = words.pop() if words and block[-1:].strip(b", \t\r\n") else b""
        try:
            if len(rest) > BLOCK:
                raise ValueError
            values = np.array(list(map(float if dtype.kind == "f" else int, words)), dtype)
        except ValueError, OverflowError:
            raise ScanError("its voxels are text, and some of it is not a number of their type") from None
        yield values.tobytes()


def encoded(blocks: Iterable[bytes | np.ndarray], encoding: Encoding) -> Iterator[Any]:
    """The same input always gives the same bytes: no name or time is added."""
    if encoding == Encoding.TEXT:
        for block in map(np.asarray, blocks):
            yield from (" ".join(map(str, row)).encode() + b"\n" for row in block.reshape(-1, block.shape[-1]))
        return
    plain = (b if isinstance(b, bytes) else np.ascontiguousarray(b).reshape(-1).view(np.uint8).data for b in blocks)
    if encoding == Encoding.RAW:
        yield from plain
        return
    wrapper = GZIP_WRAPPER if encoding == Encoding.GZIP else ZLIB_WRAPPER
    is_bzip2 = encoding == Encoding.BZIP2
    packer: Any = bz2.BZ2Compressor() if is_bzip2 else isal_zlib.compressobj(DEFLATE_LEVEL, isal_zlib.DEFLATED, wrapper)
    yield from map(packer.compress, plain)
    yield packer.flush()


def gzip_if_named(name: str) -> Encoding:
    return Encoding.GZIP if name.lower().endswith((".gz", ".mgz")) else Encoding.RAW

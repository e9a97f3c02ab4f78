"""Keep a cohort's voxels from filling the kernel's file cache.

Most are written once and not read again soon. In a virtual machine, finding fresh memory for them takes a third of an
audit's time, while pages that are handed back are reused at once.
"""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from petveil.storage.files import Location

#: A smaller file is not worth waiting for the disk.
SMALLEST_BYTES = 16 << 20


def written_through[Part](file: IO[bytes], path: Location, parts: Iterable[Part]) -> Iterator[Part]:
    """As each part is written to `file`, send it on to the disk, and drop those that have arrived."""
    for part in parts:
        yield part
        if _is_cached(path):
            _drop(file)


def evict(path: Location) -> None:
    if _is_cached(path) and path.stat().st_size > SMALLEST_BYTES:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            _drop(file)


def _is_cached(path: Location) -> bool:
    return isinstance(path, Path) and hasattr(os, "posix_fadvise")  # macOS lacks it


def _drop(file: IO[bytes]) -> None:
    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

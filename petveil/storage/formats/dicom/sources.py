"""Read an export's files and the members of its zips, on disk or S3."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from petveil.errors import ScanError
from petveil.storage.files import Location, read_range
from petveil.storage.formats.dicom.elements import LARGEST_FILE
from petveil.storage.formats.dicom.hashes import Hashes
from petveil.storage.formats.recognition import FileError
from petveil.storage.listing import LITTER, REQUESTS_AT_ONCE, look_up

MOST_MEMBERS = 1_000_000
#: Scans shrink 2 to 20 times. Blank ones shrink more, so a small zip is let through whatever its ratio.
LARGEST_RATIO, ANY_RATIO_UP_TO = 200, 1 << 30


class Export:
    """The folder that records' paths start from. Make one for each job: it takes a zip to stay as first seen."""

    def __init__(self, root: Location, hashes: Hashes | None = None) -> None:
        self.root, self.hashes = root, hashes
        self._stamps: dict[str, str] = {}
        self._fetched: dict[tuple[str, int, int], bytes] = {}

    def read(self, path: str, member: str, start: int, stop: int) -> bytes:
        if not member:
            if not isinstance(self.root, Path):
                fetched = self._fetched.pop((path, start, stop), None)
                return fetched or (read_range(self.root / path, start, stop) if stop > start else b"")
            with open(f"{self.root}/{path}", "rb", buffering=0) as file:  # noqa: PTH123 (pathlib doubles the cost)
                file.seek(start)
                return (file.read(stop - start) if stop - start < 1 << 30 else file.readall()) or b""
        with _zip_errors(), self._zip(path).open(member) as packed:
            packed.seek(start)
            return packed.read(stop - start)

    def fetch(self, sizes: Mapping[str, int]) -> None:
        """On S3, get these files side by side, for `read` to give one by one. One byte more shows if one has grown."""
        self._fetched = {}
        if not isinstance(self.root, Path) and len(sizes) > 1:
            ranges = [(path, 0, size + 1) for path, size in sizes.items()]
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool, suppress(OSError):  # `read` then names the file
                found = pool.map(lambda wanted: read_range(self.root / wanted[0], *wanted[1:]), ranges)
                self._fetched = dict(zip(ranges, found, strict=True))

    def members(self, path: str) -> dict[str, int]:
        """The sizes of a zip's files, by name."""
        with _zip_errors():
            found = self._zip(path).infolist()
        return {
            member.filename: member.file_size
            for member in found
            if not member.is_dir() and not any(map(LITTER.fullmatch, member.filename.split("/")))
        }

    def _zip(self, path: str) -> zipfile.ZipFile:
        if path not in self._stamps:
            if not (entry := look_up(self.root, [path]).get(path)):
                raise FileNotFoundError(path)
            self._stamps[path] = entry.stamp
        return _opened_zip(self.root / path, self._stamps[path], os.getpid())


@contextmanager
def naming(path: str, member: str = "") -> Iterator[None]:
    """Put the file's name before a ScanError's cause."""
    try:
        yield
    except ScanError as error:
        raise FileError(f"{path}{'/' if member else ''}{member}", str(error)) from None
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise FileError(path, f"it cannot be opened: {error.strerror or type(error).__name__}") from None


@lru_cache(maxsize=4)
def _opened_zip(path: Location, stamp: str, process: int) -> zipfile.ZipFile:
    """Kept open, as a zip's directory can take longer to read than one of its series. Forks must not share it."""
    archive = zipfile.ZipFile(path if isinstance(path, Path) else path.open("rb"))
    members, size = archive.infolist(), path.stat().st_size
    if len(members) > MOST_MEMBERS:
        raise ScanError(f"this zip holds more than {MOST_MEMBERS:,} files, the limit; unpack it")
    if any(member.flag_bits & 1 for member in members):
        raise ScanError("this zip needs a password; unpack it")
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise ScanError("this zip is packed by a method other than Deflate; unpack it")
    unpacked = [member.file_size for member in members]
    overlaps = sum(member.compress_size for member in members) > size
    if overlaps or sum(unpacked) > max(ANY_RATIO_UP_TO, LARGEST_RATIO * size):
        raise ScanError(f"this zip overlaps itself or unpacks to over {LARGEST_RATIO} times its size, like a zip bomb")
    if max(unpacked, default=0) > LARGEST_FILE:
        raise ScanError(f"this zip holds a file of more than {LARGEST_FILE >> 30} GiB, the limit")
    return archive


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, NotImplementedError, OverflowError:
        raise ScanError("this zip is damaged, cut short or still arriving") from None

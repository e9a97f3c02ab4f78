"""Tell which files make one scan. Light enough for a rerun with nothing to do."""

import io
import pkgutil
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from petveil.errors import ScanError
from petveil.storage.files import Location
from petveil.storage.formats.file_kinds import holds_no_image, split_ending
from petveil.storage.listing import REQUESTS_AT_ONCE, Entry

if TYPE_CHECKING:
    from petveil.storage.formats.base import BlockImage

OUTSIDE = (
    "its header names a data file outside the cohort's folder, or by a full path; "
    "put that file beside the header, and give only its name there"
)


class Role(StrEnum):
    """What a mask's file declares one of its labels to be."""

    LESION = "lesion"
    BODY = "body"
    ORGAN = "organ"
    #: A bolus, a mould, the couch, a marker, or the outline of a dose.
    DEVICE = "device"
    UNDECLARED = "undeclared"


class FileError(ScanError):
    """A fault in one of a scan's many files. `public_cause` lacks the file's name, which may be a patient's."""

    def __init__(self, name: str, public_cause: str) -> None:
        super().__init__(name, public_cause)
        self.public_cause = public_cause

    def __str__(self) -> str:
        return ": ".join(self.args)


class Found(NamedTuple):
    """The files to read for one scan, as paths from the cohort's folder; or why it cannot be read."""

    parts: tuple[str, ...]
    unreadable: str | None = None


@dataclass(frozen=True)
class Format:
    """A format whose scans are one file each. `image` is `module:Class` in this package."""

    name: str
    image: str
    endings: tuple[str, ...]
    headers: tuple[str, ...] = ()
    data: tuple[str, ...] = ()

    @property
    def image_class(self) -> type[BlockImage]:
        return pkgutil.resolve_name(f"{__package__}.{self.image}")

    def ending_of(self, path: str) -> str:
        """As the path spells it. Empty if it is not this format's."""
        low = path.lower()
        return next((path[-len(end) :] for end in self.endings + self.headers + self.data if low.endswith(end)), "")

    def relatives(self, root: Location, paths: Iterable[str]) -> list[str]:
        """Other files to look for, where these were named one by one and no folder was listed."""
        return []

    def recognise(self, root: Location, entries: Mapping[str, Entry]) -> dict[str, Found]:
        """This format's scans among all of a cohort's files, by the path under which each is reported."""
        return {path: Found((path,), e.fault) for path, e in entries.items() if path.lower().endswith(self.endings)}


class Paired(Format):
    """Also holds a scan as a header and a data file of the same name. Each of the two is reported."""

    def relatives(self, root: Location, paths: Iterable[str]) -> list[str]:
        return [
            stem + (half.upper() if ending.isupper() else half)
            for stem, ending in map(split_ending, paths)
            for own, others in ((self.headers, self.data), (self.data, self.headers))
            if ending.lower() in own
            for half in others
        ]

    def recognise(self, root: Location, entries: Mapping[str, Entry]) -> dict[str, Found]:
        found, halves = super().recognise(root, entries), defaultdict[str, dict[str, str]](dict)
        alone = f"it is half of a {self.headers[0]} and {self.data[0]} pair; put the other half beside it"
        for path in (path for path in entries if path.lower().endswith(self.headers + self.data)):
            found[path] = Found((path,), entries[path].fault or alone)
            if not entries[path].fault:
                stem, ending = split_ending(path)
                halves[stem][ending.lower()] = path
        for own in halves.values():
            for header, data in zip(self.headers * 2, self.data + self.data[::-1], strict=True):
                if header in own and data in own:
                    parts = own.pop(header), own.pop(data)
                    found |= dict.fromkeys(parts, Found(parts))
        return found


class Detachable(Format):
    """Also holds a scan as a header that names its data files. Only the header is reported."""

    def relatives(self, root: Location, paths: Iterable[str]) -> list[str]:
        return [part for found in self._read_headers(root, paths).values() for part in found.parts[1:]]

    def recognise(self, root: Location, entries: Mapping[str, Entry]) -> dict[str, Found]:
        found = super().recognise(root, entries)
        found |= {p: Found((p,), e.fault) for p, e in entries.items() if e.fault and p.lower().endswith(self.headers)}
        for path, scan in self._read_headers(root, (path for path in entries if path not in found)).items():
            faults = (entries[part].fault if part in entries else "it is missing" for part in scan.parts[1:])
            fault = next(filter(None, faults), None)
            found[path] = Found((path,), f"its data file cannot be read: {fault}") if fault else scan
        return found

    def _read_headers(self, root: Location, paths: Iterable[str]) -> dict[str, Found]:
        headers = [path for path in paths if path.lower().endswith(self.headers)]
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return dict(zip(headers, pool.map(lambda path: self._with_data(root, path), headers), strict=True))

    def _with_data(self, root: Location, path: str) -> Found:
        try:
            file: Any = (root / path).open("rb")
            with io.BufferedReader(file) as header:  # S3's own readline takes no limit
                names = self.image_class.data_files(header)
            return Found((path, *(self._data_path(root, path, name) for name in names)))
        except ScanError as error:
            return Found((path,), str(error))
        except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
            return Found((path,), f"it cannot be opened: {error.strerror}")

    def _data_path(self, root: Location, header: str, name: str) -> str:
        """It must lie in the cohort's folder; or below its header's, where a manifest or a link puts that elsewhere."""
        from petveil.storage.formats import format_of

        name = posixpath.normpath(name.replace("\\", "/"))
        path = posixpath.normpath(posixpath.join(posixpath.dirname(header), name))
        is_absolute = name.startswith("/") or ":/" in name
        if is_absolute or "\0" in name or (name.split("/")[0] == ".." and path.split("/")[0] in ("..", "")):
            raise ScanError(OUTSIDE)
        if isinstance(root, Path):
            real = (root / path).resolve()
            if not any(map(real.is_relative_to, (root.resolve(), (root / header).resolve().parent))):
                raise ScanError(OUTSIDE)
        # Read as voxels, another scan or a table of patients would be released under this header's name.
        if format_of(path) or (holds_no_image(posixpath.basename(path)) and not path.lower().endswith(".txt")):
            raise ScanError("its header names another scan or a text file as its data; save it as one file")
        return path

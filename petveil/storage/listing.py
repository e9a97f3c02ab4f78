"""List the files of a local or remote folder, with what tells whether each has changed."""

import os
import posixpath
import re
import stat
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from petveil.errors import PetveilError
from petveil.storage.files import Location

MOST_FILES = 5_000_000
REQUESTS_AT_ONCE = 16
LITTER = re.compile(
    r"\._.*|~\$.*|\.~lock\..*|\.nfs[0-9a-f]+|\.trash(es|-\d+)?|\.ds_store|__macosx|\.spotlight-v100|\.fseventsd"
    r"|\.temporaryitems|\.localized|icon\r|e?h?thumbs\.db|desktop\.ini|\$recycle\.bin|system volume information"
    r"|.*:zone\.identifier|lost\+found|\.directory|@eadir|\.snapshots?|\.git|\.datalad",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    stamp: str
    modified: float
    fault: str | None = None


def is_folder(where: Location) -> bool:
    """Unlike `is_dir`, this passes on why a place cannot be reached, and trusts no earlier listing."""
    if isinstance(where, Path):
        return stat.S_ISDIR(where.stat().st_mode)
    where.fs.invalidate_cache()
    return where.fs.info(where.path)["type"] == "directory"


def list_files(root: Location, *, exclude: Location | None = None) -> dict[str, Entry]:
    """Every file under `root`, by relative path. A folder that cannot be listed is an entry with a fault."""
    return _walk(root, exclude) if isinstance(root, Path) else _list_objects(root, exclude)


def look_up(root: Location, paths: Iterable[str]) -> dict[str, Entry]:
    """The entries of those `paths` that exist."""
    if isinstance(root, Path):
        named = ((path, os.path.join(root, path)) for path in paths)  # noqa: PTH118 (five times faster than pathlib)
        return {path: _local_entry(full) for path, full in named if os.path.lexists(full)}

    def entry(path: str) -> Entry | None:
        try:
            info = root.fs.info((root / path).path)
        except FileNotFoundError:
            return None
        except OSError as error:
            return Entry("", 0, f"it cannot be read ({error})")
        return _object_entry(info) if info["type"] == "file" else Entry("", 0, "it is a folder, not a file")

    root.fs.invalidate_cache()
    wanted = list(paths)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return {path: found for path, found in zip(wanted, pool.map(entry, wanted), strict=True) if found}


def _walk(root: Path, exclude: Location | None) -> dict[str, Entry]:
    files: dict[str, Entry] = {}
    real_root = root.resolve()
    excluded = exclude.resolve() if isinstance(exclude, Path) else None
    if excluded and real_root.is_relative_to(excluded):
        excluded = None
    # Linked folders wait until the real ones are done, so a folder with two names is listed once, under its own.
    waiting = deque([("", str(real_root))])
    seen = {str(folder) for folder in (*real_root.parents, excluded) if folder}
    while waiting:
        prefix, folder = waiting.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        try:
            with os.scandir(folder) as found:
                children = sorted(found, key=lambda child: child.name)
        except OSError as error:
            if not prefix:
                raise PetveilError(f"{root}: cannot be listed ({error.strerror})") from error
            files[prefix[:-1]] = Entry("", 0, f"this folder cannot be listed ({error.strerror}), and may hold scans")
            continue
        for child in children:
            if LITTER.fullmatch(child.name):
                continue
            path = prefix + child.name
            if child.is_dir(follow_symlinks=False):
                waiting.appendleft((path + "/", child.path))
            elif child.is_symlink() and os.path.isdir(child):  # noqa: PTH112
                target = Path(child).resolve()
                if not (excluded and target.is_relative_to(excluded)):
                    waiting.append((path + "/", str(target)))
            else:
                files[path] = _local_entry(child.path)
        _check_count(root, len(files))
    return files


def _local_entry(path: str) -> Entry:
    try:
        found = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return Entry("", 0, "it is a link to a file that is not there; fetch or restore that file")
    except OSError as error:
        return Entry("", 0, f"it cannot be read ({error.strerror})")
    if not stat.S_ISREG(found.st_mode):
        return Entry("", 0, f"it is a {'folder' if stat.S_ISDIR(found.st_mode) else 'pipe or device'}, not a file")
    # A copy may keep its source's mtime, even one in the future; ctime says when it arrived.
    modified = found.st_mtime if found.st_ctime < found.st_mtime <= time.time() else found.st_ctime
    return Entry(f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}", modified)


def _list_objects(root: Any, exclude: Location | None) -> dict[str, Entry]:
    prefix = root.path.rstrip("/") + "/"
    excluded: tuple[str, ...] = ()
    if exclude is not None and not isinstance(exclude, Path) and exclude.protocol == root.protocol:
        excluded = () if prefix.startswith(exclude.path.rstrip("/") + "/") else (exclude.path.rstrip("/") + "/",)
    root.fs.invalidate_cache()
    found = root.fs.find(root.path, detail=True)
    _check_count(root, len(found))
    return {
        key[len(prefix) :]: _object_entry(info)
        for key, info in found.items()
        if info["type"] == "file"
        and posixpath.basename(key)
        and key.startswith(prefix)
        and not key.startswith(excluded)
        and not any(map(LITTER.fullmatch, key[len(prefix) :].split("/")))
    }


def _object_entry(info: dict[str, Any]) -> Entry:
    written = info.get("LastModified") or info.get("mtime") or info.get("created") or 0
    modified = written.timestamp() if isinstance(written, datetime) else float(written)
    # The time also moves when the same bytes are put again, as when an upload that timed out lands after its repeat.
    return Entry(f"{info['size']}:{info.get('ETag') or modified}", modified)


def _check_count(root: Location, count: int) -> None:
    if count > MOST_FILES:
        raise PetveilError(f"{root}: holds more than {MOST_FILES:,} files, the limit; name a folder further down")

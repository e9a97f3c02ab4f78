"""Records: what must outlive the store, since no run can compute it again."""

import json
import os
import re
from hashlib import sha256
from pathlib import Path
from typing import Any

from petveil.storage.files import Location, StopError, replacing, write_file
from petveil.storage.store.groups import FORMAT as STORE_FORMAT
from petveil.storage.store.groups import METADATA, Group, Store

FORMAT = 1
WITHDRAWALS, REGISTER = RECORDS = ("withdrawals.json", "register.json")
#: These hold a record in each file.
DECISIONS, SIGNATURES = RECORD_FOLDERS = ("decisions", "signatures")
UNREADABLE = "a record in the output folder cannot be read; `petveil status` gives the cause"


def read_record(path: Location) -> dict[str, Any] | None:
    """None only if there is no such file. One that was emptied, cut short or edited stops the run."""
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise StopError(
                f"{path}: made by a newer petveil (format {record['format']}); upgrade to open it", UNREADABLE
            )
        if record["sha256"] == _checksum(record["content"]):
            return record["content"]
    except FileNotFoundError:
        return None
    except ValueError, KeyError, TypeError:
        pass
    raise StopError(f"{path}: this record is empty, damaged or was edited; restore it from a backup", UNREADABLE)


def write_record(path: Location, content: dict[str, Any]) -> None:
    write_durably(path, json.dumps({"format": FORMAT, "sha256": _checksum(content), "content": content}))


def write_durably(path: Location, text: str) -> None:
    """When this returns, the file survives a power cut."""
    text += "\n"
    if not isinstance(path, Path):
        write_file(path, text)
        return
    is_first = not path.parent.is_dir()
    with replacing(path) as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    for parent in path.parents[: 2 if is_first else 1]:
        folder = os.open(parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def record_names(folder: Location, pattern: re.Pattern[str]) -> list[str]:
    """As they are now, whoever else is writing."""
    if not isinstance(folder, Path):
        folder.fs.invalidate_cache(folder.path)
    return list(filter(pattern.fullmatch, Group(folder).children()))


def has_records(out: Location) -> bool:
    return any((out / name).exists() for name in RECORDS)


def open_store(out: Location) -> Store:
    """The store, made if need be. One that was deleted gets its secret back, so that opaque ids keep their meaning."""
    root = Group(out / "store.zarr")
    if not (root.location / METADATA).exists():
        for record in filter(None, (read_record(out / name) for name in RECORDS)):
            root.describe({"petveil": {"format": STORE_FORMAT, "secret": record["secret"]}})
    return Store.open(out, create=True)


def _checksum(content: Any) -> str:
    return sha256(json.dumps(content).encode()).hexdigest()

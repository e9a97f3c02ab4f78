"""Write whole files, local or remote, so that a reader never meets half of one."""

import csv
import io
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from upath import UPath

Location = Path | UPath
PARTIAL = ".partial"


def locate(where: str | os.PathLike[str] | UPath) -> Location:
    """A URL such as s3://bucket/folder, or an absolute local path that means the same in every process."""
    return UPath(where) if "://" in str(where) else Path(str(where)).expanduser().resolve()


def is_inside(path: Location, folder: Location) -> bool:
    """Also true of the folder itself."""
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def make_folder(folder: Location, *, private: bool = True) -> None:
    """Object stores have no folders, so only local ones are made."""
    if isinstance(folder, Path) and not folder.is_dir():
        make_folder(folder.parent, private=private)
        folder.mkdir(mode=0o700 if private else 0o777, exist_ok=True)


@contextmanager
def replacing(path: Location, *, private: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` only if the block succeeds. Private files are for their owner alone."""
    if not isinstance(path, Path):
        upload = path.fs.open(path.path, "wb", autocommit=False)
        try:
            yield upload
            upload.close()
            upload.commit()
        except BaseException:
            upload.discard()
            upload.closed = True
            raise
        return
    make_folder(path.parent, private=private)
    draft = path.with_name(f".{secrets.token_hex(6)}{PARTIAL}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666), "wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Location, content: str | bytes, *, private: bool = True) -> None:
    with replacing(path, private=private) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def write_json(path: Location, content: Any, *, private: bool = True) -> None:
    write_file(path, json.dumps(content, indent=1, allow_nan=False) + "\n", private=private)


def write_csv(
    path: Location, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], *, private: bool = True
) -> None:
    """None and NaN become empty cells; text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_file(path, text.getvalue(), private=private)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return None if value != value else value

"""Write whole files, local or remote, so that a reader never meets half of one."""

import csv
import errno
import io
import itertools
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from upath import UPath

from petveil.errors import PetveilError

Location = Path | UPath
PARTIAL = ".partial"
DRAFT_NAME = re.compile(rf"\.[0-9a-f]{{12}}{re.escape(PARTIAL)}")
DISK_FULL = "the output's disk is full; free some space and run the same command again"
#: By remote folder, a check that this process still holds its lock. It raises if not.
write_guards: dict[str, Callable[[], None]] = {}
# aiohttp logs a traceback for each request that a dropped connection cuts short, besides raising to its caller.
logging.getLogger("asyncio").addFilter(lambda record: "ClientRequest.write_bytes" not in record.getMessage())


class StopError(PetveilError):
    """A run cannot go on. `public_cause` holds no path or patient id, so Prefect may show it."""

    def __init__(self, message: str, public_cause: str = "") -> None:
        super().__init__(message)
        self.public_cause = public_cause or message


def locate(where: str | os.PathLike[str] | UPath) -> Location:
    """A URL such as s3://bucket/folder, or an absolute local path that means the same in every process."""
    if not str(where).strip():
        raise PetveilError("a path is empty, as an unset variable would leave it; for the current folder, write .")
    if "://" not in str(where):
        return Path(str(where)).expanduser().resolve()
    try:
        if str(where).startswith(("s3://", "s3a://")):
            from petveil.storage.s3 import OPTIONS, S3Location

            return S3Location(str(where).rstrip("/"), **OPTIONS | dict(getattr(where, "storage_options", {})))
        return UPath(where)
    except (ValueError, ImportError, NotImplementedError) as error:
        raise PetveilError(f"{where}: give a local path or s3://bucket/folder ({error})") from None


def is_storage_error(error: BaseException) -> bool:
    """S3's client has errors of its own for missing credentials and dead connections."""
    return isinstance(error, OSError) or type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def output_errors(out: Location) -> Iterator[None]:
    """Turn a failure of the disk or the object store into an error that names the folder."""
    try:
        yield
    except Exception as error:
        if is_disk_full(error):
            raise StopError(f"{out}: {DISK_FULL}", DISK_FULL) from None
        if is_storage_error(error):
            public = f"the output folder cannot be read or written ({type(error).__name__})"
            raise StopError(f"{out}: {error}", public) from None
        raise


def confirm_lock(path: Location) -> None:
    """Call before changing `path`. A lock on S3 can lapse while its holder is paused or cut off."""
    for folder, guard in tuple(write_guards.items()):
        if f"{path}/".startswith(f"{folder.rstrip('/')}/"):
            guard()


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
            confirm_lock(path)
            upload.commit()
        except BaseException:
            with suppress(Exception):  # `sweep_drafts` removes what this cannot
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
    encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if isinstance(path, Path):
        with replacing(path, private=private) as file:
            file.write(encoded)
    else:
        confirm_lock(path)
        path.fs.pipe_file(path.path, encoded)  # one request, where `replacing` makes three


def read_range(path: Location, start: int, stop: int) -> bytes:
    if not isinstance(path, Path):
        return path.fs.cat_file(path.path, start=start, end=stop)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(stop - start)


def sweep_drafts(folder: Location, subfolders: Sequence[str]) -> None:
    """Remove what killed writers left in the folder itself, and anywhere below these subfolders."""
    if isinstance(folder, Path):
        for top in (folder, *(folder / name for name in subfolders)):
            for parent, _, names in itertools.islice(os.walk(top), 1 if top == folder else None):
                for name in filter(DRAFT_NAME.fullmatch, names):
                    Path(parent, name).unlink(missing_ok=True)
        return
    bucket, _, key = folder.path.partition("/")
    prefix = f"{key}/".lstrip("/")
    page: dict[str, Any] = {"IsTruncated": True}
    with suppress(PermissionError):  # a bucket's lifecycle rule can do the same
        while page.get("IsTruncated"):
            markers = {name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker") if f"Next{name}" in page}
            page = folder.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix, **markers)
            for upload in page.get("Uploads", []):
                first, is_deeper, _ = upload["Key"].removeprefix(prefix).partition("/")
                if first in subfolders or not is_deeper:
                    with suppress(FileNotFoundError):
                        folder.fs.abort_mpu(bucket, upload["Key"], upload["UploadId"])


def write_json(path: Location, content: Any, *, private: bool = True) -> None:
    write_file(path, json.dumps(content, indent=1, allow_nan=False) + "\n", private=private)


def write_csv(
    path: Location, columns: Sequence[str], rows: Iterable[Mapping[str, Any]], *, private: bool = True
) -> None:
    """None and NaN become empty cells; text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_cell, columns))
    writer.writerows([spreadsheet_cell(row.get(column)) for column in columns] for row in rows)
    write_file(path, text.getvalue(), private=private)


def spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return None if value != value else value

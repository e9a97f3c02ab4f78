"""A lock on an S3 folder: an object that its holder rewrites every few seconds, each time on condition of its ETag.

Its age is read from the server's clock, so no two machines need agree on the time. An empty object is free.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from upath import UPath

from petveil.errors import PetveilError
from petveil.storage.files import StopError, is_storage_error, write_guards

BEAT_SECONDS = 4
LAPSE_SECONDS = 30
#: How long a holder waits for a store that has gone away, before it gives up.
PATIENCE_SECONDS = 60
CONDITION_NOT_MET = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class _Found(NamedTuple):
    content: str
    etag: str
    age: float

    @property
    def is_live(self) -> bool:
        return bool(self.content) and self.age <= LAPSE_SECONDS


class Lease:
    def __init__(self, path: UPath) -> None:
        if path.protocol not in ("s3", "s3a"):
            raise PetveilError(f"{path.parent}: results can go to a local folder or to s3://, and nowhere else")
        self._path = path
        self._owner = secrets.token_hex(16)
        self._etag = ""
        self._renewed_at = 0.0
        self._is_lost = False
        self._renewing = threading.Lock()

    def is_held(self) -> bool:
        found = self._read()
        return found is not None and found.is_live

    def take(self) -> bool:
        """False if its holder shows a sign of life. One who shows none is waited out."""
        first = found = self._read()
        while found and found.is_live:
            if not first or found.etag != first.etag:
                return False
            time.sleep(0.5)
            found = self._read()
        return self._claim(found.etag if found else None)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew it until the block ends. Meanwhile this process writes to the folder only while the lease is sure."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(BEAT_SECONDS):
                self._renew()

        threading.Thread(target=beat, name="petveil-lease", daemon=True).start()
        write_guards[str(self._path.parent)] = self._confirm
        try:
            yield
        finally:
            ended.set()
            del write_guards[str(self._path.parent)]
            with self._renewing, suppress(Exception):  # if the store is away, the lease lapses by itself
                self._is_lost = True
                self._write("", self._etag)

    def _confirm(self) -> None:
        while self._is_lost or time.time() - self._renewed_at > LAPSE_SECONDS / 2:
            if self._is_lost:
                raise StopError("this run lost touch with the output folder for so long that another has taken it")
            if not self._renew():
                if time.time() - self._renewed_at > PATIENCE_SECONDS:
                    raise StopError("the output's object store cannot be reached; finished work is kept")
                time.sleep(1)

    def _renew(self) -> bool:
        """False if the store gave no answer."""
        with self._renewing:
            try:
                self._is_lost = self._is_lost or not self._claim(self._etag)
            except Exception as error:
                if not is_storage_error(error):
                    raise
                return False
        return True

    def _claim(self, etag: str | None) -> bool:
        asked_at = time.time()
        written = self._write(f"{self._owner} {secrets.token_hex(8)}", etag)
        # An earlier write of ours may have arrived although its answer did not.
        if not written and (found := self._read()) and found.content.startswith(self._owner):
            written = self._write(f"{self._owner} {secrets.token_hex(8)}", found.etag)
        if written:
            self._etag, self._renewed_at = written, asked_at
        return bool(written)

    def _write(self, content: str, etag: str | None) -> str | None:
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        try:
            return self._call("put_object", Body=content.encode(), Metadata={"holder": content}, **condition)["ETag"]
        except OSError as error:
            if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") in CONDITION_NOT_MET:
                return None
            raise

    def _read(self) -> _Found | None:
        try:
            head = self._call("head_object")
        except FileNotFoundError:
            return None
        now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
        holder = {name.lower(): value for name, value in head["Metadata"].items()}.get("holder", "")
        return _Found(holder, head["ETag"], (now - head["LastModified"]).total_seconds())

    def _call(self, method: str, **options: Any) -> Any:
        bucket, _, key = self._path.path.partition("/")
        return self._path.fs.call_s3(method, Bucket=bucket, Key=key, **options)

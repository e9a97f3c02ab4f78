"""One run at a time on an output folder. A run that died holds nothing."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from petveil.errors import PetveilError
from petveil.storage.files import Location, make_folder
from petveil.storage.store.lease import Lease

LOCK = ".lock"


class BusyError(PetveilError):
    """Another run is using the folder."""


@contextmanager
def exclusive(out: Location) -> Iterator[None]:
    busy = BusyError(f"{out}: another petveil run is using this folder; wait for it to end")
    if isinstance(out, Path):
        make_folder(out)
        try:
            held = FileLock(out / LOCK, mode=0o600).acquire(timeout=0.5)
        except Timeout:
            raise busy from None
        with held:
            yield
    else:
        lease = Lease(out / LOCK)
        if not lease.take():
            raise busy
        with lease.kept():
            yield


def is_held(out: Location) -> bool:
    """On S3, a run that died seems to hold the folder until its lease lapses."""
    if not isinstance(out, Path):
        return Lease(out / LOCK).is_held()
    try:
        with FileLock(out / LOCK, mode=0o600, timeout=0.2) if out.is_dir() else nullcontext():
            return False
    except Timeout:
        return True

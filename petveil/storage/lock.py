"""One run at a time on an output folder. A run that died holds nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from petveil.errors import PetveilError
from petveil.storage.files import Location, make_folder


class BusyError(PetveilError):
    """Another run is using the folder."""


@contextmanager
def exclusive(out: Location) -> Iterator[None]:
    assert isinstance(out, Path)
    make_folder(out)
    try:
        held = FileLock(out / ".lock", mode=0o600).acquire(timeout=0.5)
    except Timeout:
        raise BusyError(f"{out}: another petveil run is using this folder; wait for it to end") from None
    with held:
        yield


def is_held(out: Location) -> bool:
    try:
        with exclusive(out):
            return False
    except BusyError:
        return True

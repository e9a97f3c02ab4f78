"""Turn whatever goes wrong on a worker into a value that says whether trying again could help."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.files import DISK_FULL, StopError, is_disk_full, is_storage_error


@dataclass(frozen=True)
class LazyFunction:
    """A function named as `module:name`, so that only the worker pays for importing it."""

    name: str

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*arguments)


@dataclass(frozen=True)
class Fault:
    """Something that may pass, such as a dropped connection. `detail` can hold a path; `cause` never does.

    `is_outside` says that the storage or the network failed, and not the work itself.
    """

    cause: str
    detail: str = ""
    is_outside: bool = False


class Sealed:
    """Arguments that Dask neither looks into nor prints."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments


def attempt(function: Callable[..., Any], sealed: Sealed) -> Any:
    try:
        return function(*sealed.arguments)
    except PetveilError as error:
        return error.with_traceback(None)
    except Exception as error:
        if is_disk_full(error):
            return StopError(DISK_FULL)
        return Fault(f"it was stopped by {type(error).__name__}", f": {error}", is_storage_error(error))

"""Turn whatever goes wrong on a worker into a value that says whether trying again could help."""

import errno
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from petveil.errors import PetveilError


@dataclass(frozen=True)
class Fault:
    """Something that may pass, such as a dropped connection."""

    cause: str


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
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return PetveilError("the output's disk is full; free some space and run the same command again")
        return Fault(f"{type(error).__name__}: {error}")

"""Show on stderr how far a step has come, and the time left."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from petveil.errors import ScanError

LINE_EVERY_SECONDS = 10


@contextmanager
def progress(what: str, futures: Sequence[Future[Any]]) -> Iterator[None]:
    """A bar on a terminal; in a log, a line now and then."""
    if not futures:
        yield
    elif sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        columns = (
            "{task.description}",
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            "left",
        )
        with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
            step = bar.add_task(what, total=len(futures))
            for future in futures:
                future.add_done_callback(lambda done: bar.advance(step, _was_worked_on(done)))
            yield
    else:
        lines = _Lines(what, len(futures))
        for future in futures:
            future.add_done_callback(lines.advance)
        yield


def _was_worked_on(future: Future[Any]) -> bool:
    """A run that stops ends all of its jobs at once."""
    return not future.cancelled() and isinstance(future.exception(), ScanError | None)


class _Lines:
    def __init__(self, what: str, total: int) -> None:
        self._what, self._total, self._done = what, total, 0
        self._first_at = self._printed_at = time.monotonic()
        self._counting = threading.Lock()

    def advance(self, future: Future[Any]) -> None:
        if not _was_worked_on(future):
            return
        with self._counting:
            self._done += 1
            now = time.monotonic()
            if self._done == 1:  # the first also waited for the workers to start
                self._first_at = now
            elif self._done == self._total or now - self._printed_at > LINE_EVERY_SECONDS:
                left = timedelta(seconds=round((now - self._first_at) / (self._done - 1) * (self._total - self._done)))
                print(f"{self._what}: {self._done}/{self._total}, {left} left", file=sys.stderr, flush=True)
                self._printed_at = now

"""Draw phantoms on every core. Threads are enough, since the drawing releases the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from petveil.flows.runtime.progress import progress

#: A whole body takes about half a gigabyte while it is drawn.
MOST_AT_ONCE = 6


def draw_all(jobs: Sequence[Callable[[], None]]) -> None:
    pool = ThreadPoolExecutor(min(MOST_AT_ONCE, os.cpu_count() or 1))
    try:
        futures = [pool.submit(job) for job in jobs]
        with progress("Sculpting", futures):
            for future in futures:
                future.result()
    finally:
        pool.shutdown(cancel_futures=True)

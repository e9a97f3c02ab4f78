"""Choose a run's tracker: Prefect's when someone can watch, and otherwise one that does not even import it."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from petveil.flows.runtime.executor import OBJECTS_BETWEEN_COLLECTIONS
from petveil.flows.runtime.tracker import NO_TELEMETRY, Tracker


def is_watched() -> bool:
    """Whether the environment names a Prefect server, or the caller is itself a Prefect flow.

    A Prefect profile alone does not count: it may point at a cloud account that was set up for other work.
    """
    if os.environ.get("PREFECT_API_URL"):
        return True
    context = sys.modules.get("prefect.context")
    return bool(context and context.FlowRunContext.get())


@contextmanager
def tracking() -> Iterator[Tracker]:
    with ExitStack() as stack:
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            # As from `timeout` or a batch system. By default it would end the process with nothing tidied.
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        if is_watched():
            os.environ.update(NO_TELEMETRY)
            from petveil.flows.runtime.prefect_flows import PrefectTracker

            yield PrefectTracker(stack)
        else:
            yield Tracker()

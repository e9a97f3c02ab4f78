"""One of the processes of `processes.py`. It lives while its parent holds its standard input open."""

import gc
import os
import pickle
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import cloudpickle

from petveil.flows.runtime.executor import OBJECTS_BETWEEN_COLLECTIONS
from petveil.stages.attempt import Sealed, attempt


def _leave_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def _answer(request: bytes) -> bytes:
    return cloudpickle.dumps(attempt(*pickle.loads(request)))


def _do_next_job(pipe: Connection) -> None:
    # This attempt is for a job that cannot be unpickled, or a result that cannot be pickled.
    outcome = attempt(_answer, Sealed((pipe.recv_bytes(),)))
    pipe.send_bytes(outcome if isinstance(outcome, bytes) else cloudpickle.dumps(outcome))


def _serve(pipe: Connection) -> None:
    # The first job imports libraries that stay for good, so searching them for garbage is waste.
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    _do_next_job(pipe)
    gc.collect(1)
    gc.freeze()
    gc.set_threshold(*usual)
    while True:
        _do_next_job(pipe)


if __name__ == "__main__":
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))

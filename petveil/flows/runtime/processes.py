"""Run jobs in child processes, for work too small to repay a cluster's start.

`multiprocessing` would run the caller's script again in each child, or else fork, after which Open3D hangs.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from multiprocessing.connection import Pipe
from typing import Any

import cloudpickle

from petveil.flows.runtime.executor import ALLOCATOR, WORKER_DIED
from petveil.stages.attempt import Sealed, attempt

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class _Child:
    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        environment = os.environ | ONE_THREAD | {name: str(size) for name, size in ALLOCATOR.items()}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "petveil.flows.runtime.child", str(theirs.fileno())],
                env=environment | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
            )

    def kill(self) -> None:
        """A job's writes are atomic, so a child has nothing to tidy."""
        with self.process:
            self.process.kill()


class Processes:
    """Each child starts with the first job that finds no other idle."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._idle: list[_Child] = []
        self._busy: dict[Future[Any], _Child] = {}

    def slots(self) -> int:
        return self._count

    def start(self, function: Callable[..., Any], arguments: Sealed) -> Future[Any]:
        request = cloudpickle.dumps((function, arguments))
        for done in [job for job in self._busy if job.done()]:
            self._idle.append(self._busy.pop(done))
        for dead in [child for child in self._idle if child.process.poll() is not None]:
            self._idle.remove(dead)
            dead.kill()
        job: Future[Any] = Future()
        self._busy[job] = child = self._idle.pop() if self._idle else _Child()
        threading.Thread(target=_exchange, args=(child, request, job), name="petveil-job", daemon=True).start()
        return job

    def stop_if_overdue(self, job: Future[Any], timeout: float) -> float:
        """No job waits for a child, so one that is past its deadline has had its whole time."""
        self._busy.pop(job).kill()
        return 0

    def close(self) -> None:
        for child in (*self._idle, *self._busy.values()):
            child.kill()


@contextmanager
def child_processes(count: int) -> Iterator[Processes]:
    """Call this in a thread of its own: the children inherit from it that they are deaf to Ctrl-C, which is ours."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    processes = Processes(count)
    try:
        yield processes
    finally:
        processes.close()


def _exchange(child: _Child, request: bytes, job: Future[Any]) -> None:
    try:
        child.pipe.send_bytes(request)
        answer = child.pipe.recv_bytes()
    except EOFError, OSError:
        child.kill()
        job.set_result(WORKER_DIED)
    else:
        job.set_result(attempt(pickle.loads, Sealed((answer,))))

"""Reach the Dask cluster that the settings name, or start one on this machine."""

import gc
import hashlib
import logging
import math
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any
from unittest import mock

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security, Worker, WorkerPlugin, metrics
from distributed.system import MEMORY_LIMIT

from petveil.flows.runtime.tracking import OBJECTS_BETWEEN_COLLECTIONS
from petveil.settings import Compute
from petveil.stages.attempt import Sealed
from petveil.storage.files import StopError
from petveil.storage.store.groups import Store

WORKER_BYTES = 1 << 30
WAIT_SECONDS = 120
FIRST_CONTACT_SECONDS = 15
LEFTOVER_JOB_SECONDS = 60
ANSWER_SECONDS = 10
RESTART_SECONDS = 15
LOCAL_CONFIG: dict[str, Any] = {
    "distributed.scheduler.allowed-failures": 0,  # Workers.submit decides what is tried again
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.deploy.lost-worker-timeout": "1h",  # or a worker that is slow to respawn is dropped
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
    # Dask's own threshold hands every freed array back to the kernel, to be paged in again for the next scan.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 128 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}


class _RemoteClient(Client):
    """Workers can join at any time, as in an upgrade, so each job first checks the one that it has come to."""

    def submit(self, func: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return super().submit(_on_same_build, build(), func, *arguments, **options)


class _QuickStart(WorkerPlugin):
    """A worker's first job imports libraries that stay for good, so searching them for garbage is waste."""

    def setup(self, worker: Worker) -> None:
        self._usual: tuple[int, ...] | None = gc.get_threshold()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if start == "executing" and self._usual:
            gc.collect()
            gc.freeze()
            gc.set_threshold(*self._usual)
            self._usual = None

    def teardown(self, worker: Worker) -> None:
        gc.freeze()


@cache
def build() -> str:
    """The version and a digest of the code, since two checkouts can share a version and differ in their results.

    Cached, so that a worker which has loaded the old code does not pass for new once its files are replaced.
    """
    package = Path(__file__).parents[2]
    sources = sorted(package.rglob("[!.]*.py"), key=lambda path: path.relative_to(package).parts)
    digest = hashlib.sha256(b"\0".join(path.read_bytes() for path in sources))
    return f"{version('petveil')}+{digest.hexdigest()[:10]}"


@contextmanager
def connect(compute: Compute, most: int | None = None, *, is_again: bool = False) -> Iterator[Client]:
    """A client with at least one worker. `most` caps a local cluster whose size was left to us.

    A scheduler that was there before is given time to restart.
    """
    with ExitStack() as stack:
        # Whatever matters reaches us as an exception, and Dask would log tracebacks for faults that we get over.
        quiet: dict[str, Any] = {"handlers": [logging.NullHandler()], "propagate": False}
        for name in ("distributed", "distributed.client", "tornado"):
            stack.enter_context(mock.patch.multiple(logging.getLogger(name), **quiet))
        if compute.scheduler:
            yield _join(compute, stack, WAIT_SECONDS if is_again else FIRST_CONTACT_SECONDS)
        else:
            fitting = max(1, min(CPU_COUNT, MEMORY_LIMIT // (2 * WORKER_BYTES), most or CPU_COUNT))
            yield _start(compute.workers or fitting, stack)


def prepare_workers(client: Client, store: Store | None, prefix: str) -> None:
    """Refuse workers that would give other results or put them elsewhere, and outwait a dead run's last jobs."""
    with suppress(OSError):  # a worker or the scheduler has just gone, which the jobs will meet and get over
        for worker in client.nthreads():
            fault = _ask(client, worker, _unfitness, build(), Sealed((store,)))
            if isinstance(fault, str):
                raise StopError(fault)
            if isinstance(fault, ImportError | AttributeError | TypeError):
                raise StopError(f"a Dask worker lacks petveil {build()}; install it there")
        deadline = time.monotonic() + LEFTOVER_JOB_SECONDS
        while busy := [worker for worker in client.nthreads() if seconds_on_job(client, worker, prefix)]:
            if time.monotonic() > deadline:
                restart(client, busy)
                return
            time.sleep(0.2)


def seconds_on_job(client: Client, worker: str, prefix: str) -> float:
    """How long it has been on a job whose key starts so: 0 if it is on none, and for ever if it does not answer.

    The scheduler cannot tell. It counts a queued job as begun, and forgets one whose client has gone.
    """
    answer = _ask(client, worker, _seconds_on_job, prefix)
    return math.inf if isinstance(answer, TimeoutError) else answer if isinstance(answer, float) else 0


def restart(client: Client, workers: list[str]) -> None:
    with suppress(ValueError):  # raised for a worker that has no nanny
        client.restart_workers(workers, timeout=RESTART_SECONDS, raise_for_error=False)


def _ask(client: Client, worker: str, question: Callable[..., Any], *arguments: Any) -> Any:
    """The answer or the exception. A job that hangs in compiled code can silence its whole process."""
    try:
        answers = client.sync(
            client.run, question, *arguments, workers=[worker], on_error="return", callback_timeout=ANSWER_SECONDS
        )
    except TimeoutError as error:
        return error
    return answers.get(worker)


def _seconds_on_job(prefix: str, dask_worker: Worker) -> float:
    begun = [task.start_time for task in dask_worker.state.executing if str(task.key).startswith(prefix)]
    return max((metrics.time() - moment for moment in begun if moment), default=0.0)


def _on_same_build(wanted: str, function: Callable[..., Any], *arguments: Any) -> Any:
    fault = _unfitness(wanted, Sealed((None,)))
    return StopError(fault) if fault else function(*arguments)


def _unfitness(wanted: str, sealed: Sealed) -> str | None:
    if build() != wanted:
        return f"a Dask worker has petveil {build()}, and this is {wanted}; give both the same, and restart the worker"
    (store,) = sealed.arguments
    try:
        if store is None or Store.open(store.root.location.parent).secret == store.secret:
            return None
    except Exception:  # Dask would log it, path and all
        pass
    return "a Dask worker cannot see the output folder; mount it at the same path there, or give it access to S3"


def _join(compute: Compute, stack: ExitStack, patience: float) -> Client:
    tls = compute.tls
    try:
        security = tls and Security(
            require_encryption=True,
            tls_ca_file=str(tls.ca),
            tls_client_cert=str(tls.certificate),
            tls_client_key=str(tls.key),
        )
        client = _RemoteClient(compute.scheduler, security=security, timeout=patience, set_as_default=False)
        stack.callback(_leave, client)
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError:
        public = "the Dask scheduler has no workers"
        raise StopError(f"the Dask scheduler at {compute.scheduler} has no workers", public) from None
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        public = "the Dask scheduler cannot be reached"
        raise StopError(f"cannot reach the Dask scheduler at {compute.scheduler}: {error}", public) from None
    return client


def _leave(client: Client) -> None:
    with suppress(Exception):  # the scheduler may be gone already
        client.close(timeout=5)


def _start(workers: int, stack: ExitStack) -> Client:
    """Call this in a thread of its own: the workers inherit from it that they are deaf to Ctrl-C, which is ours."""
    resource_tracker.ensure_running()  # starting it would lift the block
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="petveil-", ignore_cleanup_errors=True))
    stack.enter_context(dask.config.set(LOCAL_CONFIG | {"temporary-directory": scratch}))
    # A spawned worker would run the caller's script again, unless that looks like an interactive session.
    stack.enter_context(mock.patch.object(sys.modules["__main__"], "__spec__", ModuleSpec("__main__", None)))
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,  # a scheduler runs any code it is sent, and others on this machine can reach loopback
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "http_prefix": "/"},
        memory_limit=0,
        plugins=[_QuickStart()],
        silence_logs=logging.CRITICAL,
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))

"""Reach the Dask cluster that the settings name, or start one on this machine."""

import gc
import hashlib
import logging
import math
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask
import distributed
from distributed import Client, KilledWorker, LocalCluster, Security, Worker, WorkerPlugin, metrics

from petveil.flows.runtime.executor import ALLOCATOR, CONNECTION_LOST, OBJECTS_BETWEEN_COLLECTIONS, WORKER_DIED
from petveil.flows.runtime.machine import fitting_workers
from petveil.settings import Compute
from petveil.stages.attempt import Fault, Sealed, attempt
from petveil.storage.files import StopError
from petveil.storage.store.groups import Store, key_of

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
} | {f"distributed.nanny.pre-spawn-environ.{name}": size for name, size in ALLOCATOR.items()}


class Cluster:
    """The executor of Dask's workers. The keys of this run's jobs start with `prefix`."""

    def __init__(self, client: Client, prefix: str) -> None:
        self._client, self._prefix = client, prefix
        self._remotes: dict[Future[Any], distributed.Future] = {}
        self._slots, self._counted_at = 0, -math.inf

    def slots(self) -> int:
        with self._connected():
            if time.monotonic() - self._counted_at > 2:
                self._slots, self._counted_at = len(self._client.nthreads()), time.monotonic()
        return self._slots

    def start(self, function: Callable[..., Any], arguments: Sealed) -> Future[Any]:
        job: Future[Any] = Future()
        with self._connected():
            # Keys and arguments reach Dask's logs, so the key is random and `attempt` lets no exception out.
            remote = self._client.submit(attempt, function, arguments, key=self._prefix + secrets.token_hex(8))
        self._remotes[job] = remote
        remote.add_done_callback(partial(self._fetch, job))
        return job

    def stop_if_overdue(self, job: Future[Any], timeout: float) -> float:
        """A thread cannot be interrupted, so its worker is restarted. Time spent behind another run's jobs is free."""
        remote = self._remotes.get(job)
        if remote is None or remote.done():  # its result is on the way
            return timeout
        with self._connected():
            workers = [worker for worker, keys in self._client.processing().items() if remote.key in keys]
            spent = max((seconds_on_job(self._client, worker, str(remote.key)) for worker in workers), default=0)
        if spent < timeout:
            return timeout - spent
        with suppress(ConnectionError), self._connected():
            remote.cancel()
            restart(self._client, workers)
        return 0

    def _fetch(self, job: Future[Any], remote: distributed.Future) -> None:
        try:
            outcome = remote.result(timeout=60)
        except KilledWorker:
            outcome = WORKER_DIED
        except CancelledError, OSError:
            outcome = CONNECTION_LOST
        except Exception as error:
            outcome = Fault(f"Dask could not run it ({type(error).__name__})", f": {error}", is_outside=True)
        remote.release()
        del self._remotes[job]
        job.set_result(outcome)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """Dask tells of a lost scheduler by many kinds of exception, or by none."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, OSError) and self._client.status == "running":
                raise
            raise ConnectionError from error
        if self._client.status != "running":
            raise ConnectionError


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
def connect(compute: Compute, most: int | None, store: Store | None, *, is_again: bool) -> Iterator[Cluster]:
    """A cluster with at least one worker. `most` caps a local one whose size was left to us.

    A scheduler that was there before is given time to restart.
    """
    prefix = f"job-{key_of(store.secret)[:8] if store else secrets.token_hex(4)}-"
    with ExitStack() as stack:
        # Whatever matters reaches us as an exception, and Dask would log tracebacks for faults that we get over.
        for logger in map(logging.getLogger, ("distributed", "distributed.client", "tornado")):
            _set_until_exit(stack, logger, handlers=[logging.NullHandler()], propagate=False)
        if compute.scheduler:
            client = _join(compute, stack, WAIT_SECONDS if is_again else FIRST_CONTACT_SECONDS)
            prepare_workers(client, store, prefix)
        else:
            client = _start(compute.workers or fitting_workers(most), stack)
        yield Cluster(client, prefix)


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


def _set_until_exit(stack: ExitStack, owner: object, **values: Any) -> None:
    for name, value in values.items():
        stack.callback(setattr, owner, name, getattr(owner, name, None))
        setattr(owner, name, value)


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
    _set_until_exit(stack, sys.modules["__main__"], __spec__=ModuleSpec("__main__", None))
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

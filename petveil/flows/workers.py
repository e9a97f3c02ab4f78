"""Run functions on Dask workers so that one bad job never harms another."""

import heapq
import itertools
import queue
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, TypeVar

from petveil.errors import PetveilError, ScanError
from petveil.settings import Compute
from petveil.stages.attempt import Fault, Sealed, attempt

if TYPE_CHECKING:
    import distributed

Result = TypeVar("Result")
FAULTS_THAT_MEAN_AN_OUTAGE = 30


class JobError(ScanError):
    """A job kept failing, or ran out of time. `public_cause` may be shown outside the output folder."""

    def __init__(self, public_cause: str, detail: str = "") -> None:
        super().__init__(public_cause + detail)
        self.public_cause = public_cause


@dataclass(order=True)
class _Job:
    not_before: float
    order: int
    function: Callable[..., Any] = field(compare=False)
    arguments: tuple[Any, ...] = field(compare=False)
    timeout: float = field(compare=False)
    future: Future[Any] = field(compare=False, default_factory=Future)
    tries: int = field(compare=False, default=0)
    suspect: bool = field(compare=False, default=False)
    deadline: float = field(compare=False, default=0)


class Workers:
    """A Dask cluster that starts with the first job, if there is one.

    No more jobs are in flight than there are workers, so a crash or a time-out has one suspect. Passing faults are
    tried again with back-off. A job that fails for good raises ScanError from its future; a fault that dooms the
    whole run raises any other PetveilError.
    """

    def __init__(self, compute: Compute, *, most: int | None = None) -> None:
        self.most = most
        self._compute = compute
        self._inbox: queue.SimpleQueue[_Job | distributed.Future | None] = queue.SimpleQueue()
        self._waiting: list[_Job] = []
        self._running: dict[distributed.Future, _Job] = {}
        self._order = itertools.count()
        self._faults_in_a_row = 0
        self._dispatcher: threading.Thread | None = None
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._dispatcher:
            self._inbox.put(None)
            self._dispatcher.join()

    def submit(self, function: Callable[..., Result], *arguments: Any, timeout: float | None = None) -> Future[Result]:
        job = _Job(0, next(self._order), function, arguments, timeout or self._compute.timeout_seconds)
        self._inbox.put(job)
        with self._starting:
            if not self._dispatcher:
                self._dispatcher = threading.Thread(target=self._serve, name="petveil-dispatcher", daemon=True)
                self._dispatcher.start()
        return job.future

    def _serve(self) -> None:
        from petveil.flows.cluster import connect

        try:
            while True:
                with ExitStack() as stack:
                    if self._dispatch(stack.enter_context(connect(self._compute, self.most))):
                        return
                for remote in list(self._running):
                    self._retry(self._running.pop(remote), Fault("the connection to the Dask scheduler was lost"))
        except Exception as error:
            self._fail_all(error)

    def _dispatch(self, client: "distributed.Client") -> bool:
        """True when told to stop, False when the scheduler is gone."""
        slots, counted_at, staffed_at = 0, 0.0, time.monotonic()
        while client.status == "running":
            now = time.monotonic()
            try:
                if now - counted_at > 2:
                    slots, counted_at = len(client.nthreads()), now
                    staffed_at = now if slots else staffed_at
                self._launch(client, slots)
                for remote in [remote for remote, job in self._running.items() if job.deadline < now]:
                    self._time_out(client, remote)
            except OSError:
                break
            if now - staffed_at > 120:
                raise PetveilError("the Dask cluster has had no workers for two minutes")
            with suppress(queue.Empty):
                message = self._inbox.get(timeout=0.25)
                if message is None:
                    return True
                if isinstance(message, _Job):
                    heapq.heappush(self._waiting, message)
                elif message in self._running:
                    self._settle(message)
        return False

    def _launch(self, client: "distributed.Client", slots: int) -> None:
        while self._waiting and self._waiting[0].not_before <= time.monotonic() and len(self._running) < slots:
            if self._running and any(job.suspect for job in (self._waiting[0], *self._running.values())):
                return
            job = self._waiting[0]
            # Keys and arguments reach Dask's logs, so the key is random and `attempt` lets no exception out.
            remote = client.submit(attempt, job.function, Sealed(job.arguments), key=f"job-{secrets.token_hex(8)}")
            job.deadline = time.monotonic() + job.timeout
            self._running[remote] = heapq.heappop(self._waiting)
            remote.add_done_callback(self._inbox.put)

    def _settle(self, remote: "distributed.Future") -> None:
        from distributed import KilledWorker

        job = self._running.pop(remote)
        try:
            outcome = remote.result(timeout=60)
        except KilledWorker:
            job.suspect = True
            outcome = Fault("its worker died while working on it, perhaps for lack of memory")
        except (CancelledError, OSError):
            outcome = Fault("the connection to the Dask cluster was lost")
        finally:
            remote.release()
        if isinstance(outcome, Fault):
            self._retry(job, outcome)
            return
        self._faults_in_a_row = 0
        if isinstance(outcome, ScanError):
            job.future.set_exception(outcome)
        elif isinstance(outcome, PetveilError):
            heapq.heappush(self._waiting, job)
            raise outcome
        else:
            job.future.set_result(outcome)

    def _time_out(self, client: "distributed.Client", remote: "distributed.Future") -> None:
        """A thread cannot be interrupted, so its worker is restarted."""
        stuck = [worker for worker, keys in client.processing().items() if remote.key in keys]
        remote.cancel()
        job = self._running.pop(remote)
        job.future.set_exception(JobError(f"it timed out after {job.timeout:g} s (compute.timeout_seconds)"))
        with suppress(ValueError):  # raised for a worker that has no nanny
            client.restart_workers(stuck, timeout=60, raise_for_error=False)

    def _retry(self, job: _Job, fault: Fault) -> None:
        job.tries += 1
        self._faults_in_a_row += 1
        if job.tries > self._compute.retries:
            job.future.set_exception(JobError(fault.cause, f"{fault.detail} (tried {job.tries} times)"))
        else:
            job.not_before = time.monotonic() + self._compute.retry_seconds * 4 ** (job.tries - 1)
            heapq.heappush(self._waiting, job)
        if self._faults_in_a_row >= FAULTS_THAT_MEAN_AN_OUTAGE:
            raise PetveilError(f"stopped, since every task is failing: {fault.cause}{fault.detail}")

    def _fail_all(self, error: Exception) -> None:
        for job in (*self._waiting, *self._running.values()):
            job.future.set_exception(error)
        while (message := self._inbox.get()) is not None:
            if isinstance(message, _Job):
                message.future.set_exception(error)

"""Run functions on Dask workers so that one bad job never harms another."""

import heapq
import itertools
import queue
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from petveil.errors import PetveilError, ScanError
from petveil.settings import Compute
from petveil.stages.attempt import Fault, Sealed, attempt
from petveil.storage.files import StopError, confirm_lock
from petveil.storage.store.groups import Store, key_of

if TYPE_CHECKING:
    import distributed

JOBS_THAT_MEAN_AN_OUTAGE = 30
NO_WORKERS_SECONDS = 120
CLOSING_SECONDS = 8
CONNECTION_LOST = Fault("the connection to the Dask cluster was lost", is_outside=True)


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

    def end(self, outcome: Any) -> None:
        with suppress(InvalidStateError):  # the run was stopped first
            if isinstance(outcome, BaseException):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)


class Workers:
    """A Dask cluster that starts with the first job, if there is one.

    No more jobs are in flight than there are workers, so a crash or a time-out has one suspect. Passing faults are
    tried again with back-off. A job that fails for good raises ScanError from its future; a fault that dooms the
    whole run raises any other PetveilError. `store` is the one that the jobs write to, if any.
    """

    def __init__(self, compute: Compute, *, most: int | None = None, store: Store | None = None) -> None:
        self.most = most
        #: Whether any job failed in a way that may have cut a write short.
        self.had_faults = False
        self._compute = compute
        self._store = store
        self._prefix = f"job-{key_of(store.secret)[:8] if store else secrets.token_hex(4)}-"
        self._inbox: queue.SimpleQueue[_Job | distributed.Future | None] = queue.SimpleQueue()
        self._open: dict[int, _Job] = {}
        self._waiting: list[_Job] = []
        self._running: dict[distributed.Future, _Job] = {}
        self._order = itertools.count()
        self._failing_outside: set[int] = set()
        self._doom: Exception | None = None
        self._dispatcher: threading.Thread | None = None
        self._changing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._dispatcher:
            self._dispatcher.join(CLOSING_SECONDS)

    def submit[Result](
        self, function: Callable[..., Result], *arguments: Any, timeout: float | None = None
    ) -> Future[Result]:
        job = _Job(0, order := next(self._order), function, arguments, timeout or self._compute.timeout_seconds)
        with self._changing:
            if self._doom:
                job.end(self._doom)
                return job.future
            self._open[order] = job
            job.future.add_done_callback(lambda _: self._open.pop(order))
            self._inbox.put(job)
            if not self._dispatcher:
                self._dispatcher = threading.Thread(target=self._serve, name="petveil-dispatcher", daemon=True)
                self._dispatcher.start()
        return job.future

    def stop(self, cause: Exception | None = None) -> None:
        """End every open job with `cause`, at once, so that nothing is left waiting on one."""
        with self._changing:
            self._doom = self._doom or cause or StopError("the run was interrupted")
        self._inbox.put(None)
        for job in self._open.copy().values():
            job.end(self._doom)

    def _serve(self) -> None:
        try:
            from petveil.flows.runtime.cluster import connect, prepare_workers

            for is_again in itertools.chain([False], itertools.repeat(True)):
                with connect(self._compute, self.most, is_again=is_again) as client:
                    if self._compute.scheduler:
                        prepare_workers(client, self._store, self._prefix)
                    self._dispatch(client)
                if self._doom:
                    return
                for remote in list(self._running):
                    self._retry(self._running.pop(remote), CONNECTION_LOST)
        except Exception as error:
            self.stop(error)

    def _dispatch(self, client: distributed.Client) -> None:
        """Returns when told to stop, or when the scheduler is gone."""
        slots, counted_at, staffed_at = 0, 0.0, time.monotonic()
        while client.status == "running" and not self._doom:
            if self._store and self._waiting:
                confirm_lock(self._store.root.location)
            now = time.monotonic()
            try:
                if now - counted_at > 2:
                    slots, counted_at = len(client.nthreads()), now
                    staffed_at = now if slots else staffed_at
                self._launch(client, slots)
                for remote in [remote for remote, job in self._running.items() if job.deadline < now]:
                    if not remote.done():
                        self._time_out(client, remote)
            except Exception as error:
                if isinstance(error, OSError) or client.status != "running":
                    return
                raise
            if now - staffed_at > NO_WORKERS_SECONDS:
                raise StopError("the Dask cluster has had no workers for two minutes")
            with suppress(queue.Empty):
                self._take(self._inbox.get(timeout=0.25))
                while isinstance(message := self._inbox.get_nowait(), _Job):
                    self._take(message)
                self._take(message)

    def _take(self, message: _Job | distributed.Future | None) -> None:
        if isinstance(message, _Job):
            heapq.heappush(self._waiting, message)
        elif message in self._running:
            self._settle(message)

    def _launch(self, client: distributed.Client, slots: int) -> None:
        while self._waiting and self._waiting[0].not_before <= time.monotonic() and len(self._running) < slots:
            if self._running and any(job.suspect for job in (self._waiting[0], *self._running.values())):
                return
            job = self._waiting[0]
            # Keys and arguments reach Dask's logs, so the key is random and `attempt` lets no exception out.
            key = self._prefix + secrets.token_hex(8)
            remote = client.submit(attempt, job.function, Sealed(job.arguments), key=key)
            job.deadline = time.monotonic() + job.timeout
            self._running[remote] = heapq.heappop(self._waiting)
            remote.add_done_callback(self._inbox.put)

    def _settle(self, remote: distributed.Future) -> None:
        from distributed import KilledWorker

        job = self._running.pop(remote)
        try:
            outcome = remote.result(timeout=60)
        except KilledWorker:
            job.suspect = True
            outcome = Fault("its worker died while working on it, perhaps for lack of memory")
        except CancelledError, OSError:
            outcome = CONNECTION_LOST
        except Exception as error:
            outcome = Fault(f"Dask could not run it ({type(error).__name__})", f": {error}", is_outside=True)
        finally:
            remote.release()
        if isinstance(outcome, Fault):
            self._retry(job, outcome)
        elif isinstance(outcome, PetveilError) and not isinstance(outcome, ScanError):
            self.stop(outcome)
        else:
            self._failing_outside.clear()
            job.end(outcome)

    def _time_out(self, client: distributed.Client, remote: distributed.Future) -> None:
        """A thread cannot be interrupted, so its worker is restarted. Time spent behind another run's jobs is free."""
        from petveil.flows.runtime.cluster import restart, seconds_on_job

        job = self._running[remote]
        workers = [worker for worker, keys in client.processing().items() if remote.key in keys]
        spent = max((seconds_on_job(client, worker, str(remote.key)) for worker in workers), default=0)
        if spent < job.timeout:
            job.deadline = time.monotonic() + job.timeout - spent
            return
        self.had_faults = True
        del self._running[remote]
        try:
            remote.cancel()
            restart(client, workers)
        finally:
            job.end(JobError(f"it timed out after {job.timeout:g} s (compute.timeout_seconds)"))

    def _retry(self, job: _Job, fault: Fault) -> None:
        self.had_faults = True
        job.tries += 1
        if fault.is_outside:
            self._failing_outside.add(job.order)
        if len(self._failing_outside) >= JOBS_THAT_MEAN_AN_OUTAGE:
            cause = f"every task is failing: {fault.cause}"
            self.stop(StopError(f"stopped, since {cause}{fault.detail}", cause))
        elif job.tries > self._compute.retries:
            job.end(JobError(fault.cause, f"{fault.detail} (tried {job.tries} times)"))
        else:
            job.not_before = time.monotonic() + self._compute.retry_seconds * 4 ** (job.tries - 1)
            heapq.heappush(self._waiting, job)

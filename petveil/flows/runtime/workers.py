"""Run functions on workers so that one bad job never harms another."""

import heapq
import itertools
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from petveil.errors import PetveilError, ScanError
from petveil.flows.runtime.executor import CONNECTION_LOST, WORKER_DIED, Executor
from petveil.flows.runtime.machine import fitting_workers
from petveil.settings import Compute
from petveil.stages.attempt import Fault, Sealed, attempt
from petveil.storage.files import StopError, confirm_lock
from petveil.storage.store.groups import Store

JOBS_THAT_MEAN_AN_OUTAGE = 30
NO_WORKERS_SECONDS = 120
CLOSING_SECONDS = 8
#: A local cluster takes as long to start as a few scans do. With more jobs than this, that is lost in the work.
MOST_JOBS_WITHOUT_A_CLUSTER = 32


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
    """The jobs of one run. Their executor starts with the first job, if there is one.

    No more jobs are in flight than there are workers, so a crash or a time-out has one suspect. Passing faults are
    tried again with back-off. A job that fails for good raises ScanError from its future; a fault that dooms the
    whole run raises any other PetveilError. `store` is the one that the jobs write to, if any, and `most` is
    about how many jobs there will be at one time, if that is known.
    """

    def __init__(self, compute: Compute, *, most: int | None = None, store: Store | None = None) -> None:
        self.most = most
        #: Whether any job failed in a way that may have cut a write short.
        self.had_faults = False
        self._compute = compute
        self._store = store
        self._inbox: queue.SimpleQueue[_Job | Future[Any] | None] = queue.SimpleQueue()
        self._open: dict[int, _Job] = {}
        self._waiting: list[_Job] = []
        self._running: dict[Future[Any], _Job] = {}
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
        if self._compute.executor == "inline" and not self._compute.scheduler:
            # A second try is not guarded, so that a bug reaches the caller with its traceback.
            outcome = attempt(function, Sealed(arguments))
            job.end(function(*arguments) if isinstance(outcome, Fault) else outcome)
            return job.future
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

    def _executor(self, *, is_again: bool) -> AbstractContextManager[Executor]:
        compute = self._compute
        is_little = self.most is not None and self.most <= MOST_JOBS_WITHOUT_A_CLUSTER
        if not compute.scheduler and (compute.executor == "processes" or (compute.executor == "auto" and is_little)):
            from petveil.flows.runtime.processes import child_processes

            return child_processes(compute.workers or fitting_workers(self.most))
        from petveil.flows.runtime.cluster import connect

        return connect(compute, self.most, self._store, is_again=is_again)

    def _serve(self) -> None:
        try:
            for is_again in itertools.chain([False], itertools.repeat(True)):
                with self._executor(is_again=is_again) as executor:
                    self._dispatch(executor)
                if self._doom:
                    return
                for started in list(self._running):
                    self._retry(self._running.pop(started), CONNECTION_LOST)
        except Exception as error:
            self.stop(error)

    def _dispatch(self, executor: Executor) -> None:
        """Returns when told to stop, or when the workers are out of reach."""
        staffed_at = time.monotonic()
        while not self._doom:
            if self._store and self._waiting:
                confirm_lock(self._store.root.location)
            now = time.monotonic()
            try:
                slots = executor.slots()
                self._launch(executor, slots)
                for started in [started for started, job in self._running.items() if job.deadline < now]:
                    if not started.done():
                        self._time_out(executor, started)
            except ConnectionError:
                return
            staffed_at = now if slots else staffed_at
            if now - staffed_at > NO_WORKERS_SECONDS:
                raise StopError("the Dask cluster has had no workers for two minutes")
            with suppress(queue.Empty):
                self._take(self._inbox.get(timeout=0.25))
                while isinstance(message := self._inbox.get_nowait(), _Job):
                    self._take(message)
                self._take(message)

    def _take(self, message: _Job | Future[Any] | None) -> None:
        if isinstance(message, _Job):
            heapq.heappush(self._waiting, message)
        elif message in self._running:
            self._settle(self._running.pop(message), message.result())

    def _launch(self, executor: Executor, slots: int) -> None:
        while self._waiting and self._waiting[0].not_before <= time.monotonic() and len(self._running) < slots:
            if self._running and any(job.suspect for job in (self._waiting[0], *self._running.values())):
                return
            job = self._waiting[0]
            started = executor.start(job.function, Sealed(job.arguments))
            job.deadline = time.monotonic() + job.timeout
            self._running[started] = heapq.heappop(self._waiting)
            started.add_done_callback(self._inbox.put)

    def _settle(self, job: _Job, outcome: Any) -> None:
        if isinstance(outcome, Fault):
            job.suspect |= outcome is WORKER_DIED
            self._retry(job, outcome)
        elif isinstance(outcome, PetveilError) and not isinstance(outcome, ScanError):
            self.stop(outcome)
        else:
            self._failing_outside.clear()
            job.end(outcome)

    def _time_out(self, executor: Executor, started: Future[Any]) -> None:
        job = self._running[started]
        if left := executor.stop_if_overdue(started, job.timeout):
            job.deadline = time.monotonic() + left
            return
        self.had_faults = True
        del self._running[started]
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

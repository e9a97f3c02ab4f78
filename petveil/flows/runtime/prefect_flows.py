"""Run work as Prefect flows and tasks, while telling Prefect nothing but names that we made up.

Parameters and exceptions land in Prefect's database, so work is passed in closures, and an exception is replaced by a
bland one there and raised again here.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
import prefect
from prefect import settings
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import LogCreate
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import ObjectNotFound
from prefect.flow_engine import run_flow
from prefect.states import Cancelled, Completed, Crashed, Failed

from petveil.errors import PetveilError
from petveil.flows.runtime.tracker import Tracker

#: Work never fails because it could not be shown.
PREFECT_AWAY = (httpx.HTTPError, ObjectNotFound)
# Where a flow that runs as part of a scheduled one leaves word that it must not look green.
_troubles: ContextVar[list[str]] = ContextVar("troubles")


class PrefectTracker(Tracker):
    is_watched = True

    def __init__(self, stack: ExitStack) -> None:
        super().__init__()
        self._stack = stack
        self._task: Any = None
        self._per_thread = threading.local()

    def flow[Result](
        self,
        name: str,
        body: Callable[[], Result],
        *,
        trouble: Callable[[Result], str | None] = lambda _: None,
    ) -> Result:
        """Inside a flow of the caller's, `body` becomes part of that one."""

        def announced() -> Result:
            context = FlowRunContext.get()
            if context and context.flow_run:
                self.on_start(str(context.flow_run.id))
            return body()

        if FlowRunContext.get():
            result = announced()
            _troubles.get([]).extend(filter(None, [trouble(result)]))
            return result
        outcome = _Outcome(announced)

        def run() -> Any:
            return _ending(outcome.run() or trouble(outcome.value))

        with self._settings():
            try:
                prefect.flow(name=name, retries=0, persist_result=False)(run)(return_state=True)
            except Exception as error:
                if not outcome.has_run:
                    raise PetveilError(f"cannot use the Prefect server that PREFECT_API_URL names: {error}") from None
                print("The work is done, but Prefect could not be told.", file=sys.stderr)
        return outcome.result()

    def task[Result](
        self, label: str, wait: Callable[[], Result], *, trouble: Callable[[Result], str | None] = lambda _: None
    ) -> Result:
        if not FlowRunContext.get():
            return wait()

        def run(label: str) -> Any:
            outcome, trouble = self._per_thread.step
            failure = outcome.run() or trouble(outcome.value)
            if failure:
                _log(logging.ERROR, f"{label}: {failure}")
            return Failed(message=failure) if failure else Completed()

        self._per_thread.step = (outcome := _Outcome(wait)), trouble
        # The store's receipts decide what reruns, so Prefect's cache is off.
        self._task = self._task or prefect.task(
            name="step", task_run_name="{label}", cache_policy=NO_CACHE, retries=0, persist_result=False
        )(run)
        with suppress(*PREFECT_AWAY):
            self._task(label, return_state=True)
        return outcome.result() if outcome.has_run else wait()

    def progress(self, description: str) -> Callable[[float], None]:
        if not FlowRunContext.get():
            return lambda _: None
        try:
            artifact: Any = create_progress_artifact(0, description=description)
        except PREFECT_AWAY:
            return lambda _: None
        due_at = 0.0

        def show(share: float) -> None:
            nonlocal due_at
            if share == 1 or time.monotonic() > due_at:
                due_at = time.monotonic() + 3
                try:
                    update_progress_artifact(artifact, 100 * share, description=description)
                except PREFECT_AWAY:
                    due_at = time.monotonic() + 300  # each try costs the client's whole back-off

        return show

    def end_dead_run(self, run_id: str) -> None:
        with suppress(*PREFECT_AWAY), prefect.get_client(sync_client=True) as client:
            end_run(client, UUID(run_id), "Its process is gone. A later run has gone on from here.")

    @contextmanager
    def _settings(self) -> Iterator[None]:
        if "PREFECT_LOGGING_LEVEL" not in os.environ:
            for logger in map(logging.getLogger, ("prefect", "prefect.client")):
                self._stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        # Prefect reads the environment when it is imported, which in a notebook may have been long ago.
        with settings.temporary_settings({settings.PREFECT_API_URL: os.environ["PREFECT_API_URL"]}):
            yield


def run_scheduled(name: str, run_id: UUID, work: Callable[[dict[str, Any]], str | None]) -> None:
    """Carry out a flow run that Prefect has made from a deployment.

    `work` is given the run's parameters, and may return a remark for the run's page.
    """

    def read() -> Any:
        with prefect.get_client(sync_client=True) as client:
            return client.read_flow_run(run_id)

    def run(**parameters: Any) -> Any:
        troubles: list[str] = []
        _troubles.set(troubles)
        outcome = _Outcome(lambda: work(parameters))
        try:
            return _ending(outcome.run() or " ".join(troubles), outcome.value)
        except KeyboardInterrupt:
            state = read().state
            if state and (state.is_cancelling() or state.is_cancelled()):
                return Cancelled(message="The next run goes on from here.")
            raise

    flow = prefect.flow(name=name, retries=0, persist_result=False, validate_parameters=False)(run)
    scheduled = read()
    run_flow(flow, scheduled, {"parameters": scheduled.parameters}, return_type="state")


def _ending(failure: str | None, remark: str | None = None) -> Any:
    """The flow's last state."""
    message = " ".join(filter(None, [failure, remark])) or "Finished, and nothing failed."
    _log(logging.ERROR if failure else logging.WARNING if remark else logging.INFO, message)
    return Failed(message=message) if failure else Completed(message=remark)


def _log(level: int, message: str) -> None:
    """The UI opens a flow or a task at its log, and not at its state's message, so each outcome is written there."""
    flow, task = FlowRunContext.get(), TaskRunContext.get()
    assert flow and flow.flow_run
    now: Any = datetime.now(UTC)
    line = LogCreate(
        name="petveil",
        level=level,
        message=message,
        timestamp=now,
        flow_run_id=flow.flow_run.id,
        task_run_id=task.task_run.id if task else None,
    )
    with suppress(*PREFECT_AWAY):
        flow.client.create_logs([line])


def end_run(client: Any, run_id: UUID, message: str) -> Any:
    """Close a dead flow run, and the tasks that it left open. Gives its final state."""
    state = client.read_flow_run(run_id).state
    if not state.is_final():
        state = Cancelled(message=message) if state.is_cancelling() else Crashed(message=message)
        client.set_flow_run_state(run_id, state, force=True)
    if not (state.is_crashed() or state.is_cancelled()):
        return state
    for task in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [run_id]}}),
        task_run_filter=TaskRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}),
    ):
        client.set_task_run_state(task.id, Crashed(message=message), force=True)
    return state


class _Outcome:
    """What a closure returned or raised, kept out of Prefect's sight."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.value: Any = None
        self.has_run = False
        self._work = work
        self._error: Exception | None = PetveilError("Prefect did not run the flow")

    def run(self) -> str | None:
        self.has_run = True
        try:
            self.value, self._error = self._work(), None
        except Exception as error:
            self._error = error
            if cause := getattr(error, "public_cause", None):
                return f"Stopped: {cause}."
            return f"Stopped by {type(error).__name__}. For an audit or a defacing, `petveil status` gives the cause."
        return None

    def result(self) -> Any:
        if self._error:
            raise self._error
        return self.value

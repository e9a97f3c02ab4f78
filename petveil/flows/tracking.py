"""Run work as Prefect flows and tasks, while telling Prefect nothing but names that we made up.

Parameters and exceptions land in Prefect's database, so work is passed in closures, and an exception is replaced by a
bland one there and raised again here.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from petveil.errors import PetveilError
from petveil.flows.prefect_server import NO_TELEMETRY, running_server

Result = TypeVar("Result")
# Where a flow that runs as part of a scheduled one leaves word that it must not look green.
_troubles: ContextVar[list[str]] = ContextVar("troubles")


class Tracker:
    """Prefect is imported, and a temporary server started, only when first needed."""

    def __init__(self, stack: ExitStack) -> None:
        self.is_watched = bool(os.environ.get("PREFECT_API_URL"))
        self._stack = stack
        self._server: dict[str, Any] | None = None
        self._task: Any = None
        self._in_flow = False

    def warm_up(self) -> None:
        """Start the temporary server, if one is needed, without waiting for it."""
        os.environ.update(NO_TELEMETRY)
        if not self.is_watched and self._server is None:
            self._server = self._stack.enter_context(running_server(f"petveil:{secrets.token_hex(16)}")).client_settings

    def flow(
        self,
        name: str,
        body: Callable[[], Result],
        *,
        trouble: Callable[[Result], str | None] = lambda _: None,
        has_work: bool = True,
    ) -> Result:
        """Run `body` as a flow, or as part of the flow that called us. It ends failed if `trouble` names any.

        With no work and no one watching, it is not worth a server.
        """
        if not has_work and not self.is_watched:
            return body()
        self.warm_up()
        self._in_flow = True
        import prefect
        from prefect.context import FlowRunContext
        from prefect.states import Completed, Failed

        if FlowRunContext.get():
            result = body()
            _troubles.get([]).extend(filter(None, [trouble(result)]))
            return result
        outcome = _Outcome(body)

        def run() -> Any:
            failure = outcome.run() or trouble(outcome.value)
            return Failed(message=failure) if failure else Completed()

        with self._settings():
            self._check_server()
            prefect.flow(name=name, persist_result=False)(run)(return_state=True)
            _flush()
        return outcome.result()

    def task(
        self, label: str, wait: Callable[[], Result], *, trouble: Callable[[Result], str | None] = lambda _: None
    ) -> Result:
        """Run `wait` as a task called `label`, which must hold no path or patient id."""
        if not self._in_flow:
            return wait()
        import prefect
        from prefect.cache_policies import NO_CACHE
        from prefect.states import Completed, Failed

        def run(label: str) -> Any:
            failure = self._outcome.run() or self._trouble(self._outcome.value)
            return Failed(message=failure) if failure else Completed()

        self._outcome, self._trouble = _Outcome(wait), trouble
        # The store's receipts decide what reruns, so Prefect's cache is off.
        self._task = self._task or prefect.task(
            name="step", task_run_name="{label}", cache_policy=NO_CACHE, persist_result=False
        )(run)
        self._task(label, return_state=True)
        return self._outcome.result()

    def progress(self, description: str) -> Callable[[float], None]:
        """A way to move a progress bar in Prefect's UI, from 0 to 1."""
        if not (self.is_watched and self._in_flow):
            return lambda _: None
        from prefect.artifacts import create_progress_artifact, update_progress_artifact

        artifact: Any = create_progress_artifact(0, description=description)
        shown_at = 0.0

        def show(share: float) -> None:
            nonlocal shown_at
            if share == 1 or time.monotonic() - shown_at > 3:
                update_progress_artifact(artifact, 100 * share)
                shown_at = time.monotonic()

        return show

    @contextmanager
    def _settings(self) -> Iterator[None]:
        from prefect import settings
        from prefect.logging.configuration import setup_logging

        updates = self._server or {"PREFECT_API_URL": os.environ["PREFECT_API_URL"]}
        quiet = {} if "PREFECT_LOGGING_LEVEL" in os.environ else {"PREFECT_LOGGING_LEVEL": "CRITICAL"}
        with settings.temporary_settings({getattr(settings, name): value for name, value in (updates | quiet).items()}):
            setup_logging(incremental=True)
            yield

    def _check_server(self) -> None:
        import httpx
        from prefect import get_client

        try:
            with get_client(sync_client=True) as client:
                client.read_flows(limit=1)
        except httpx.HTTPError as error:
            where = "that PREFECT_API_URL names" if self.is_watched else "that was started for this run"
            raise PetveilError(f"cannot use the Prefect server {where}: {error}") from None


@contextmanager
def tracking() -> Iterator[Tracker]:
    with ExitStack() as stack:
        yield Tracker(stack)


def run_scheduled(name: str, run_id: UUID, work: Callable[[dict[str, Any]], None]) -> None:
    """Carry out a flow run that Prefect has made from a deployment. `work` is given the run's parameters."""
    import prefect
    from prefect.flow_engine import load_flow_run, run_flow
    from prefect.states import Completed, Failed

    def run(**parameters: Any) -> Any:
        _troubles.set(troubles := [])
        failure = _Outcome(lambda: work(parameters)).run() or " ".join(troubles)
        return Failed(message=failure) if failure else Completed()

    flow = prefect.flow(name=name, persist_result=False, validate_parameters=False)(run)
    scheduled = load_flow_run(run_id)
    try:
        run_flow(flow, scheduled, {"parameters": scheduled.parameters}, return_type="state")
    finally:
        _flush()


class _Outcome:
    """What a closure returned or raised, kept out of Prefect's sight."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self.value: Any = None
        self._work = work
        self._error: Exception | None = PetveilError("Prefect did not run the flow")

    def run(self) -> str | None:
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


def _flush() -> None:
    """Hand over the records still queued, which would be lost, noisily, once the server is gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all()
    APILogWorker.drain_all()

"""Start the runs that Prefect has scheduled, one at a time for each output folder, and tell it how they ended.

Prefect's own runner queues by deployment and not by folder, and when killed leaves its runs "Running" for ever.
"""

import pickle
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Pending

from petveil.errors import PetveilError
from petveil.flows.runtime.prefect_flows import end_run
from petveil.service.deployments import deploy, schedules_of
from petveil.settings.service import Job
from petveil.storage.files import locate, output_errors
from petveil.storage.store.lock import is_held

GRACE_SECONDS = 15
SWEEP_EVERY_SECONDS = 10
# Long enough for a run that another `petveil serve` has just started to take its folder's lock.
UNLOCKED_AT_MOST = timedelta(seconds=60)
UNFINISHED = (StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)


@dataclass
class _Child:
    run: UUID
    label: str
    process: subprocess.Popen[bytes]
    kill_at: float = float("inf")

    def stop(self) -> None:
        """The run ends when its standard input does."""
        assert self.process.stdin
        self.process.stdin.close()
        self.kill_at = min(self.kill_at, time.monotonic() + GRACE_SECONDS)


class JobQueue:
    def __init__(self, client: SyncPrefectClient, jobs: Sequence[Job]) -> None:
        self._client = client
        self._jobs = jobs
        self._job_of: dict[UUID | None, Job] = {}
        self._children: dict[str, _Child] = {}
        self._swept_at = -float("inf")
        self._is_cut_off = False

    def poll(self) -> None:
        """One turn. While Prefect is away, runs go on and nothing new starts."""
        try:
            if not self._job_of or (self._is_cut_off and self._has_lost_deployments()):
                self._deploy()
            self._follow_children()
            if time.monotonic() - self._swept_at > SWEEP_EVERY_SECONDS:
                self._swept_at = time.monotonic()
                self._sweep()
            self._start_due()
        except (httpx.HTTPError, ObjectNotFound) as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
                raise PetveilError("Prefect refused the password; set PREFECT_API_AUTH_STRING") from None
            if not self._is_cut_off:
                _say(f"Waiting for the Prefect server ({type(error).__name__})")
            self._is_cut_off = True
        else:
            self._is_cut_off = False

    def close(self) -> None:
        for child in self._children.values():
            child.stop()
        for child in self._children.values():
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(child.kill_at - time.monotonic())
            child.process.kill()
            child.process.wait()
        with suppress(httpx.HTTPError):
            self._follow_children()

    def _deploy(self) -> None:
        made = [(job, deploy(self._client, job)) for job in self._jobs]
        self._job_of = {deployment: job for job, deployments in made for deployment in deployments.values()}
        _say("Serving " + ", ".join(name for _, deployments in made for name in deployments))

    def _has_lost_deployments(self) -> bool:
        """The server may come back with an empty database. Deploying for nothing could drop a run that is near."""
        return len(self._client.read_deployments(deployment_filter=self._ours())) < len(self._job_of)

    def _ours(self) -> DeploymentFilter:
        return DeploymentFilter.model_validate({"id": {"any_": list(self._job_of)}})

    def _follow_children(self) -> None:
        for out, child in list(self._children.items()):
            if time.monotonic() > child.kill_at:
                child.process.kill()
            status = child.process.poll()
            try:
                state = self._client.read_flow_run(child.run).state
            except ObjectNotFound:
                state = Cancelled(message="The run was deleted.")
            assert state
            if status is None:
                if state.is_cancelling() or state.is_cancelled():
                    child.stop()
                continue
            if state.type in UNFINISHED or state.is_crashed():
                cause = "was stopped" if child.kill_at < float("inf") else f"died (status {status})"
                message = f"Its process {cause}. The next run goes on from here."
                if state.is_crashed():  # the run itself knows only that it was interrupted
                    self._client.set_flow_run_state(child.run, Crashed(message=message), force=True)
                state = end_run(self._client, child.run, message)
            child.stop()
            del self._children[out]
            _say(f"{child.label}: {state.name}. {state.message or ''}")

    def _sweep(self) -> None:
        """End the runs that an earlier `petveil serve` left open. A live run holds its folder's lock."""
        ours = {child.run for child in self._children.values()}
        for run in self._client.read_flow_runs(
            deployment_filter=self._ours(),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": list(UNFINISHED)}}}),
        ):
            assert run.state
            if run.id not in ours and datetime.now(UTC) - run.state.timestamp > UNLOCKED_AT_MOST:
                out = locate(self._job_of[run.deployment_id].out)
                with suppress(PetveilError), output_errors(out):  # if it cannot be reached, nobody can tell yet
                    if not is_held(out):
                        end_run(self._client, run.id, "Its process is gone. The next run goes on from here.")

    def _start_due(self) -> None:
        deployments = [deployment for deployment in self._job_of if deployment]
        due: list[FlowRun] = self._client.get_scheduled_flow_runs_for_deployments(deployments, datetime.now(UTC))  # type: ignore[assignment]
        due.sort(key=lambda run: run.next_scheduled_start_time or datetime.now(UTC))
        latest = {run.deployment_id: run.id for run in due if run.auto_scheduled}
        for run in due:
            job = self._job_of[run.deployment_id]
            if run.auto_scheduled and run.id != latest[run.deployment_id]:
                self._client.set_flow_run_state(run.id, Cancelled(name="Skipped", message="A later run is due too."))
            elif job.out not in self._children:
                self._start(run, job)

    def _start(self, run: FlowRun, job: Job) -> None:
        if self._client.set_flow_run_state(run.id, Pending()).status != SetStateStatus.ACCEPT:
            return
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "petveil.service.served_run"], stdin=subprocess.PIPE, start_new_session=True
        )
        child = self._children[job.out] = _Child(run.id, f"{job.command}/{job.name} {run.name}", process)
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps((run.id, job)))
            process.stdin.flush()
        _say(f"{child.label}: Started.")


@contextmanager
def job_queue(jobs: Sequence[Job]) -> Iterator[JobQueue]:
    for job in jobs:
        schedules_of(job)  # refuse a bad one now, not when the server answers
    with get_client(sync_client=True) as client:
        queue = JobQueue(client, jobs)
        try:
            yield queue
        finally:
            queue.close()


def _say(line: str) -> None:
    print(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {line}".rstrip(), file=sys.stderr, flush=True)

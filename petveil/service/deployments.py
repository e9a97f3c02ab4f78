"""Tell Prefect which jobs there are: names and schedules, and nothing else."""

from importlib.metadata import version
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from petveil.errors import PetveilError
from petveil.settings.service import RERUN_SUFFIX, Job

OPAQUE_ID = "^patient-[0-9a-f]{10}$"


def schedules_of(job: Job) -> list[DeploymentScheduleCreate]:
    try:
        schedule = CronSchedule(cron=job.cron or "0 0 * * *", timezone=job.timezone)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        example = '"0 2 * * *"' if key == "cron" else '"Europe/Berlin"'
        raise PetveilError(f"jobs.{job.name}.{key}: {getattr(job, str(key))!r} is not like {example}") from None
    return [DeploymentScheduleCreate(schedule=schedule)] if job.cron else []


def deploy(client: SyncPrefectClient, job: Job) -> dict[str, UUID]:
    """The job's deployments, by `flow/name`. A second one makes rerunning the failures a single action."""
    flow = client.create_flow_from_name(job.command)

    def create(name: str, description: str, schedules: list[DeploymentScheduleCreate], **parameters: Any) -> UUID:
        return client.create_deployment(
            flow,
            name,
            version=version("petveil"),
            description=description,
            schedules=schedules,
            parameters={"job": job.name, **parameters},
            parameter_openapi_schema=_parameter_schema(job),
            enforce_parameter_schema=True,
            tags=["petveil"],
        )

    if job.command == "simulate":
        made = {job.name: create(job.name, "Simulates readers.", schedules_of(job))}
    else:
        rerun = job.name + RERUN_SUFFIX
        made = {
            job.name: create(job.name, "Works on all that is new, changed or failed.", schedules_of(job)),
            rerun: create(rerun, "Works only on the patients who failed last time.", [], only_failed=True),
        }
    return {f"{job.command}/{name}": deployment for name, deployment in made.items()}


def _parameter_schema(job: Job) -> dict[str, Any]:
    """Prefect checks this before it stores a run, so a patient's real name typed into the UI is refused."""
    properties: dict[str, Any] = {"job": {"title": "job", "type": "string", "enum": [job.name], "position": 0}}
    if job.command != "simulate":
        properties["only_failed"] = {"title": "only_failed", "type": "boolean", "default": False, "position": 1}
        properties["patients"] = {
            "title": "patients",
            "description": "Do only these again, from scratch. Give opaque ids, as in patient-0123456789.",
            "type": "array",
            "items": {"type": "string", "pattern": OPAQUE_ID},
            "default": [],
            "position": 2,
        }
    return {"title": "Parameters", "type": "object", "properties": properties, "additionalProperties": False}

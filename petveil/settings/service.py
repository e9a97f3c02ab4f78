"""The jobs that `petveil serve` runs, from a TOML file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from petveil.errors import PetveilError
from petveil.settings import AnyCase, Compute, Section, Settings, load_settings, merged, read_toml, validated
from petveil.settings.readers import Simulation

SETTLE_SECONDS = 300
RERUN_SUFFIX = "-failed"
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _JobTable(Section):
    command: Annotated[Literal["audit", "deface", "simulate"], AnyCase]
    cohort: Text | None = None
    out: Text
    cron: Text | None = None
    timezone: Text = "UTC"
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)


class _JobsFile(Section):
    compute: dict[str, Any] = {}  # noqa: RUF012
    jobs: dict[str, _JobTable]


@dataclass(frozen=True)
class Job:
    """Only `name`, `command` and the schedule are ever told to Prefect. Paths in settings start from `folder`."""

    name: str
    command: str
    cohort: str | None
    out: str
    cron: str | None
    timezone: str
    settings: Settings | Simulation
    compute: Compute
    folder: Path


def load_jobs(config: Path) -> list[Job]:
    """Relative paths start from the file's folder."""
    return parse_jobs(read_toml(config), str(config), config.resolve().parent)


def parse_jobs(values: dict[str, Any], source: str, folder: Path) -> list[Job]:
    file = validated(_JobsFile, values, source)
    if not file.jobs:
        raise PetveilError(f"{source}: names no job; add a table such as [jobs.nightly]")
    load_settings()  # so that a fault in the environment is not blamed on the file
    compute = validated(Settings, {"compute": file.compute}, source).compute
    jobs = [_job(name, table, compute, f"{source}: jobs.{name}", folder) for name, table in file.jobs.items()]
    owners: dict[str, Job] = {}
    for job in jobs:
        if (owner := owners.setdefault(job.out, job)).cohort != job.cohort:
            raise PetveilError(f"{source}: jobs.{owner.name} and jobs.{job.name} would overwrite each other's `out`")
    return jobs


def _job(name: str, table: _JobTable, compute: Compute, source: str, folder: Path) -> Job:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}", name) or name.endswith(RERUN_SUFFIX):
        raise PetveilError(f"{source}: use up to 60 letters, digits, - and _ for a name, not ending in {RERUN_SUFFIX}")
    if (table.command == "simulate") != (table.cohort is None):
        raise PetveilError(f"{source}.cohort: {'a simulation has none' if table.cohort else 'is missing'}")
    settings: Settings | Simulation
    if table.command == "simulate":
        settings = validated(Simulation, table.settings, f"{source}.settings")
    else:
        defaults: dict[str, Any] = {"compute": compute.model_dump()}
        if "settle_seconds" not in load_settings().model_fields_set:
            defaults["settle_seconds"] = SETTLE_SECONDS
        settings = validated(Settings, merged(defaults, table.settings), f"{source}.settings")
        compute = settings.compute
    cohort = table.cohort and _placed(table.cohort, folder)
    out = _placed(table.out, folder)
    return Job(name, table.command, cohort, out, table.cron, table.timezone, settings, compute, folder)


def _placed(where: str, folder: Path) -> str:
    return where.rstrip("/") if "://" in where else str((folder / Path(where).expanduser()).resolve())

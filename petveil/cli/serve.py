"""The command that runs petveil as a service."""

from pathlib import Path
from typing import Annotated

import typer

from petveil.errors import PetveilError

app = typer.Typer()


@app.command()
def serve(
    cohort: Annotated[str | None, typer.Argument(help="Serve one audit of this cohort, with no jobs file.")] = None,
    out: Annotated[str | None, typer.Option(help="That audit's folder for results.", metavar="DIR")] = None,
    cron: Annotated[
        str | None, typer.Option(help='That audit\'s schedule, in UTC, as in "0 2 * * *".', metavar="SCHEDULE")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of jobs.", metavar="JOBS.toml")] = None,
    port: Annotated[
        int, typer.Option(help="The port of the Prefect server that this starts.", metavar="N", min=0, max=65535)
    ] = 4200,
    state: Annotated[
        Path | None,
        typer.Option(help="That server's folder.", metavar="DIR", show_default="petveil in your configuration folder"),
    ] = None,
    health_port: Annotated[
        int | None, typer.Option(help="Answer GET /health here.", metavar="N", min=1, max=65535)
    ] = None,
    health_host: Annotated[
        str, typer.Option(help="The address on which to answer it.", metavar="ADDRESS")
    ] = "127.0.0.1",
) -> None:
    """Run jobs on a schedule, watched in Prefect's UI.

    That is the server at PREFECT_API_URL, or else one started here.
    """
    from petveil.settings.service import load_jobs, parse_jobs

    if config and not (cohort or out or cron):
        jobs = load_jobs(config)
    elif cohort and out and not config:
        job = {"command": "audit", "cohort": cohort, "out": out, "cron": cron}
        jobs = parse_jobs({"jobs": {"cohort": job}}, "settings", Path.cwd())
    else:
        raise PetveilError("give either --config JOBS.toml, or a cohort with --out")

    from petveil.service.serve import serve_jobs

    health = (health_host, health_port) if health_port else None
    serve_jobs(jobs, port=port, state=(state or Path(typer.get_app_dir("petveil"))).resolve(), health=health)

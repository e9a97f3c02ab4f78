"""The `petveil readers` commands that run a study."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from petveil.errors import PetveilError

app = typer.Typer()

Served = Annotated[Path, typer.Argument(help="The study file, or the folder that `collect --out` was given.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
EXAMPLE = Path("petveil-example/study.toml")


@app.command()
def collect(
    study: Annotated[Path | None, typer.Argument(help="The study file, in TOML.")] = None,
    example: Annotated[
        bool, typer.Option("--example", help=f"Write a study of synthetic lesions first, by default at {EXAMPLE}.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="Folder for ratings and links; by default beside the study.")] = None,
    host: Annotated[str, typer.Option(help="Address to listen on. The default is this machine alone.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on; 0 takes a free one.")] = 8471,
    url: Annotated[str | None, typer.Option(help="Address for the links, if a proxy or host name is in front.")] = None,
    certificate: Annotated[Path | None, typer.Option(help="PEM certificate, to serve HTTPS.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
) -> None:
    """Serve the app in which readers rate pairs of images."""
    if study is None and not example:
        raise PetveilError("name a study file, or try `petveil readers collect --example`")
    from petveil.readers.rating import serve

    study = study or EXAMPLE
    if example:
        from petveil.readers.rating.example import write_example

        study = write_example(study)
        print(f"The example study is {study}", file=sys.stderr)
    serve.collect(study, out=out, host=host, port=port, url=url, certificate=certificate, key=key)


@app.command()
def export(
    study: Served,
    out: Annotated[Path | None, typer.Option(help="The CSV file; by default ratings.csv beside the links.")] = None,
) -> None:
    """Write a study's ratings so far as a table. `analyze` and `plan` read it; its path is printed."""
    from petveil.readers.rating import records

    typer.echo(records.export(study, out))


@app.command()
def progress(
    study: Served,
    target: Annotated[float | None, typer.Option(help="Reliability to reach; by default the study's, or 0.8.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how far each reader has come, how reliable the gold standard is, and whether to stop."""
    from petveil.readers.rating import records

    state = records.progress(study, target=target)
    if as_json:
        print(json.dumps(state, indent=1))
        return
    from rich.console import Console
    from rich.table import Column, Table

    numbers = (Column(title, justify="right") for title in ("Rated", "Of", "Median s", "Hours left"))
    table = Table("Reader", *numbers, "Last rating", box=None, pad_edge=False)
    for reader in state["readers"]:
        cells = (reader[name] for name in ("rated", "total", "median_seconds", "hours_left", "last_rated_at"))
        name = reader["reader"] + ("" if reader["active"] else " (left)")
        table.add_row(name, *("–" if cell is None else str(cell) for cell in cells))
    console = Console(markup=False, emoji=False, highlight=False)
    with console.capture() as text:
        console.print(table)
    typer.echo(text.get(), nl=False)
    print(f"{records.ratings_made(state)}, on {state['pairs']:,} pairs.")
    print(state["reliability"]["answer"])


@app.command()
def links(
    study: Served,
    renew: Annotated[str | None, typer.Option(metavar="READER", help="Replace this reader's link.")] = None,
    void_from: Annotated[
        int | None,
        typer.Option(min=1, metavar="POSITION", help="Also void that reader's ratings from here on; 1 voids all."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print each reader's secret link."""
    from petveil.readers.rating import records

    found = records.links(study, renew=renew, void_from=void_from)
    lines = (f"{name}\t{link}" for name, link in found.items())
    typer.echo(json.dumps(found, indent=1) if as_json else "\n".join(lines))

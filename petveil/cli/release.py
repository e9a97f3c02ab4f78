"""The commands that finish a release."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

from petveil import api
from petveil.errors import PetveilError
from petveil.report import console

if TYPE_CHECKING:
    from petveil.report.status import ReleaseStatus

app = typer.Typer()

Results = Annotated[str, typer.Argument(help="The folder that --out named.", metavar="DIR")]
Workers = Annotated[int | None, typer.Option(help="Local worker processes; by default one a core.", metavar="N")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary to stdout as JSON.")]
By = Annotated[str, typer.Option(help="Your name, for the record.", metavar="NAME")]


@app.command()
def review(
    out: Results,
    by: Annotated[str | None, typer.Option(help="Your name; otherwise the page asks.", metavar="NAME")] = None,
    port: Annotated[int, typer.Option(help="On loopback; by default any that is free.", metavar="N")] = 0,
) -> None:
    """Look at the scans in a browser, and decide on those that are withheld."""
    from petveil.review import serve

    serve(out, by=by, port=port)
    print(console.next_step(status_of(out), out))


@app.command()
def decide(
    out: Results,
    path: Annotated[str, typer.Argument(help="The scan's path in scans.csv.")],
    decision: Annotated[str, typer.Argument(help="release, reject or undo; or mark-face, keep or replace.")],
    by: By,
    reason: Annotated[str, typer.Option(help="Why; only an undo needs none.", metavar="TEXT")] = "",
    with_face: Annotated[
        bool, typer.Option("--with-face", help="Release it undefaced, though a face was found in it.")
    ] = False,
    at: Annotated[
        list[str] | None,
        typer.Option(help="In world mm (RAS): an uptake; or, repeated, the nose and each eye.", metavar="X,Y,Z"),
    ] = None,
    label: Annotated[float | None, typer.Option(help="A mask's label to keep or replace.", metavar="N")] = None,
    frame: Annotated[int, typer.Option(help="That label's frame, from 0, in a 4D mask.", metavar="N")] = 0,
    as_json: AsJson = False,
) -> None:
    """Record a decision on one scan. The next defacing applies it."""
    try:
        points = [[float(number) for number in point.split(",")] for point in at or ()]
    except ValueError:
        raise PetveilError("--at takes three numbers, as in --at=-12.5,80,14") from None
    made = api.decide(
        out, path, decision, by=by, reason=reason, with_face=with_face, at=points, label=label, frame=frame
    )
    print(
        json.dumps(made, indent=1)
        if as_json
        else f"{console.decision_text(made)}\n{console.next_step(status_of(out), out)}"
    )


@app.command()
def apply(out: Results, workers: Workers = None, as_json: AsJson = False) -> None:
    """Apply the decisions: deface again, with the last source and settings."""
    show_summary(api.apply(out, workers=workers), out, None, as_json=as_json)


@app.command()
def sign(out: Results, by: By, as_json: AsJson = False) -> None:
    """Verify the release, and write a dated record of it to print."""
    signature = api.sign(out, by=by)
    if as_json:
        print(json.dumps(signature, indent=1))
    else:
        print(f"{console.signature_text(signature)}\nTo share: {shlex.quote(out.rstrip('/') + '/cohort')}")
        print(console.next_step(status_of(out), out))


def status_of(out: str) -> ReleaseStatus | None:
    from petveil.stages.review.standing import release_status
    from petveil.storage.files import locate

    return release_status(locate(out))


def show_summary(summary: Any, out: str, cohort: str | None, *, as_json: bool) -> None:
    """Print how a run ended and what is left to do, and exit. Without a `cohort`, an audit is the demo's."""
    if as_json:
        print(json.dumps(summary, indent=1))
    elif "outcomes" in summary:
        print(console.summary_text(summary, out), console.next_step(status_of(out), out), sep="\n")
    else:
        # The demo's phantoms lie in its own folder, where no defacing may write.
        source, target = (cohort, out) if cohort else (f"{out.rstrip('/')}/phantoms", f"{out.rstrip('/')}-release")
        print(console.summary_text(summary, out), console.next_step(None, target, source), sep="\n")
    raise typer.Exit(1 if console.has_gaps(summary) else 0)

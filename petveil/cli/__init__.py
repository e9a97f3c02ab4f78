"""The commands. Each imports its work when called, so that --help stays quick."""

import gc
import json
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from petveil import api
from petveil.cli import collect, readers, release, serve
from petveil.cli.release import AsJson, Results, Workers, show_summary
from petveil.errors import PetveilError
from petveil.report import console

INTERRUPTED = 130

app = typer.Typer(
    help="Find, measure and remove the faces in a PET/CT cohort; run and size reader studies.\n\n"
    "Exit status: 0 done; 1 finished, but some scan is unassessed or withheld, or defaced faces still match; "
    "2 could not start or go on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # the boxed help is slower, and shows flags as if they took a value
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
readers.app.add_typer(collect.app)
app.add_typer(readers.app, name="readers")
app.add_typer(serve.app)
app.add_typer(release.app)

Cohort = Annotated[
    str, typer.Argument(help="A folder of scans, a DICOM export, a manifest, or one file; local or s3://.")
]
Out = Annotated[str, typer.Option(help="The folder for the results; local or s3://.", metavar="DIR")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of settings.", metavar="FILE")]
Models = Annotated[str | None, typer.Option(help="Read the face models here, and fetch nothing.", metavar="DIR")]
Scheduler = Annotated[str | None, typer.Option(help="Use this Dask scheduler's workers.", metavar="ADDRESS")]
OnlyFailed = Annotated[bool, typer.Option("--only-failed", help="Work only on patients who failed last time.")]
Patients = Annotated[
    list[str] | None, typer.Option("--patient", help="Redo this patient only; may be repeated.", metavar="ID")
]
People = Annotated[int, typer.Option(help="How many synthetic patients.", metavar="N")]
AsDicom = Annotated[bool, typer.Option("--dicom", help="Write the phantoms as a hospital's DICOM export.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"petveil {version('petveil')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def audit(
    cohort: Cohort,
    out: Out,
    matchers: Annotated[str | None, typer.Option(help="Any of surface,learned,head,procrustes,icp,unaligned.")] = None,
    denoise: Annotated[str | None, typer.Option(help="Any of none,classic,deep.")] = None,
    preset: Annotated[str | None, typer.Option(help="paper: redo the published study. Other options win.")] = None,
    photos: Annotated[
        str | None, typer.Option(help="JPEG and PNG files, to join the gallery as nameless distractors.", metavar="DIR")
    ] = None,
    exclude: Annotated[
        str | None,
        typer.Option(help="A list of patients or studies for the landmark matchers to leave out.", metavar="FILE"),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="Denoise with another audit's weights, and train nothing.", metavar="DIR")
    ] = None,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train the deep denoiser again, if the cohort has changed.")
    ] = False,
    config: Config = None,
    models: Models = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    only_failed: OnlyFailed = False,
    patients: Patients = None,
    as_json: AsJson = False,
) -> None:
    """Find which scans show a face, and how well they match.

    Each PET is matched against every patient's CT. The result is DIR/report.html.
    """
    _run(api.audit, **locals())


@app.command()
def deface(
    cohort: Cohort,
    out: Out,
    extent: Annotated[
        str | None, typer.Option(help="skin (the default), face to go deep, or head for the scalp too.")
    ] = None,
    format: Annotated[str | None, typer.Option(help="source (the default), or nifti to convert every scan.")] = None,
    keep_names: Annotated[
        bool, typer.Option("--keep-names", help="Keep paths as they are, without pseudonyms.")
    ] = False,
    key_file: Annotated[
        str | None, typer.Option(help="The secret key for pseudonyms; by default DIR/pseudonyms.key.", metavar="FILE")
    ] = None,
    add: Annotated[bool, typer.Option("--add", help="Keep scans released earlier that this source lacks.")] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove scans released earlier that this source lacks.")
    ] = False,
    authors: Annotated[
        list[str] | None, typer.Option("--author", help="An author of the data set; may be repeated.", metavar="NAME")
    ] = None,
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="The data set's licence, such as CC-BY-4.0.", metavar="NAME"),
    ] = None,
    table: Annotated[str | None, typer.Option(help="A clinical table, as CSV or Excel.", metavar="FILE")] = None,
    columns: Annotated[
        str | None, typer.Option(help="The table's columns to release, as cohort/clinical.csv.", metavar="A,B")
    ] = None,
    id_column: Annotated[
        str | None, typer.Option(help="The table's column of patients; by default it is found.", metavar="NAME")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet to read.", metavar="NAME")] = None,
    dates: Annotated[str | None, typer.Option(help="dmy or mdy, if the table's dates could be either.")] = None,
    config: Config = None,
    models: Models = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    only_failed: OnlyFailed = False,
    patients: Patients = None,
    as_json: AsJson = False,
) -> None:
    """Write a copy without faces, and prove it by a second audit.

    DIR/cohort is the one folder to share.
    """
    _run(api.deface, **locals())


@app.command()
def verify(out: Results, as_json: AsJson = False) -> None:
    """Check that DIR/cohort holds exactly the files that passed, and were signed. Exits 1 if not."""
    faults = api.verify(out)
    print(
        json.dumps({"faults": faults}, indent=1)
        if as_json
        else console.verify_text(faults, out, release.status_of(out))
    )
    raise typer.Exit(1 if faults else 0)


@app.command()
def forget(
    out: Results,
    patient: Annotated[str, typer.Argument(help="The patient's name in scans.csv, or opaque id.")],
    undo: Annotated[bool, typer.Option("--undo", help="Let the next run take this patient in again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove all that was derived from one patient. Later runs pass over their files."""
    removed = api.forget(out, patient, undo=undo)
    print(json.dumps(removed, indent=1) if as_json else console.forget_text(removed))
    if not as_json and (standing := release.status_of(out)):
        print(console.next_step(standing | {"awaiting": 0, "is_current": False}, out))
    elif not as_json:
        print(f"Next, audit again: petveil audit COHORT --out {shlex.quote(out)}")


@app.command()
def status(
    out: Results,
    patients: Annotated[
        list[str] | None,
        typer.Option("--patient", help="List this patient's files, by name or opaque id.", metavar="ID"),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every file, not only those that failed or wait.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what is done, what failed and why; also during a run."""
    found = api.status(out)
    print(json.dumps(found, indent=1) if as_json else console.status_text(found, patients or [], everything))
    if not as_json and found["run"].get("state") == "finished":
        print(f"\n{console.next_step(found['release'], out)}")


@app.command(name="models")
def fetch_models(
    folder: Annotated[str | None, typer.Argument(help="By default, petveil's own folder.", metavar="[DIR]")] = None,
) -> None:
    """Fetch and check the face models, for a machine with no network.

    Bring DIR to that machine, and give it as --models.
    """
    print(f"The face models are in {(found := api.models(folder))}")
    print(f"Next, audit a cohort: petveil audit COHORT --out DIR --models {shlex.quote(found)}")


@app.command()
def phantom(
    folder: Annotated[str, typer.Argument(help="A new folder.", metavar="DIR")],
    patients: People = 12,
    seed: Annotated[int, typer.Option(help="Each seed gives other people.")] = 0,
    visits: Annotated[int, typer.Option(help="Studies for each patient.", metavar="N")] = 1,
    whole_body: Annotated[bool, typer.Option("--whole-body", help="From the crown to the thighs.")] = False,
    cut: Annotated[bool, typer.Option("--cut", help="End the scans between nose and brow.")] = False,
    arms: Annotated[bool, typer.Option("--arms", help="Raise the arms beside the head.")] = False,
    dicom: AsDicom = False,
) -> None:
    """Write a synthetic PET/CT cohort."""
    api.phantom(
        folder, patients=patients, seed=seed, visits=visits, whole_body=whole_body, cut=cut, arms=arms, dicom=dicom
    )
    print(f"Wrote {patients} synthetic patient{'s' * (patients != 1)} to {folder}")
    print(f"Next, audit them: petveil audit {shlex.quote(folder)} --out DIR")


@app.command()
def demo(
    out: Out = "petveil-demo",
    patients: People = 12,
    workers: Workers = None,
    dicom: AsDicom = False,
    as_json: AsJson = False,
) -> None:
    """Make a small synthetic cohort, and audit it."""
    _run(api.demo, **locals())


def _run(verb: Callable[..., Any], *, as_json: bool, **options: Any) -> None:
    """A flag that was not given is left out, so that a settings file can set it."""
    summary = verb(**{name: value for name, value in options.items() if value is not None and value is not False})
    show_summary(summary, options["out"], options.get("cohort"), as_json=as_json)


def main() -> None:
    # Imports and large tables make many objects that all live on, and searching them for cycles finds nothing.
    gc.set_threshold(10_000)
    try:
        app()
    except PetveilError as error:
        print(f"petveil: {error}", file=sys.stderr)
        sys.exit(2)
    except Exception:
        # Python's own status would be 1, which here means that the run finished.
        sys.excepthook(*sys.exc_info())
        sys.exit(2)
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            print("petveil: interrupted; run the same command again to finish", file=sys.stderr)
        raise
    finally:
        gc.freeze()  # spares the search at exit too

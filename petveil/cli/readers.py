"""The `petveil readers` commands."""

import json
import sys
from typing import Annotated, Any

import typer

app = typer.Typer(no_args_is_help=True, help="Collect, analyse, simulate and plan reader studies.")


def _option(text: str, default: object = None) -> Any:
    """The settings hold the defaults, and are slow to import; an option that is not given is None."""
    return typer.Option(help=text if default is None else f"{text}  [default: {default}]")


def _chosen(section: Any, options: dict[str, Any]) -> Any:
    from petveil.settings.readers import choose

    return choose(section, **{name: options[name] for name in section.model_fields})


Ratings = Annotated[str, typer.Argument(help="A CSV or Excel table of ratings.", show_default=False)]
Out = Annotated[str, typer.Option(help="Folder for the report and tables.", metavar="DIR")]
Scale = Annotated[str | None, _option("Lowest and highest rating.", "1-9")]
Sheet = Annotated[str | None, _option("The Excel sheet to read, if several hold ratings.")]
Ignore = Annotated[str | None, _option("Columns that hold no ratings, separated by commas.")]
Target = Annotated[float | None, _option("Kappa that the readers' mean should reach against the truth.", 0.8)]
Seed = Annotated[int | None, _option("Fixes the random draws.", 0)]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]


@app.command()
def simulate(
    out: Out = "petveil-simulation",
    noise: Annotated[str | None, _option("SDs of the readers' noise, as in 1.5,2.", "0.2, then 0.5 to 5")] = None,
    readers: Annotated[str | None, _option("Panel sizes, as in 2,3,50 or 1-10.", "1-50")] = None,
    pairs: Annotated[int | None, _option("Pairs in each study.", 171)] = None,
    scale: Scale = None,
    peaks: Annotated[str | None, _option("The two peaks of true scores.", "3.4,7.8")] = None,
    peak_sd: Annotated[str | None, _option("Their SDs.", "1,0.8")] = None,
    low_share: Annotated[float | None, _option("Share of pairs in the lower peak.", 0.5)] = None,
    iterations: Annotated[int | None, _option("Studies to simulate.", 1000)] = None,
    discretize: Annotated[str | None, _option("round, floor, ceil or none.", "round")] = None,
    target: Target = None,
    alpha: Annotated[float | None, _option("Significance level for power.", 0.05)] = None,
    seed: Seed = None,
    workers: Annotated[int | None, _option("Run on this many local Dask workers.")] = None,
    scheduler: Annotated[str | None, _option("Run on the Dask scheduler at this address.")] = None,
    as_json: AsJson = False,
) -> None:
    """Simulate readers with the published model. With no options, run the paper's sweep."""
    options = locals().copy()
    from petveil.readers.simulation import summarise
    from petveil.readers.sweep import run_simulation
    from petveil.settings import load_settings
    from petveil.settings.readers import Simulation
    from petveil.storage.files import locate

    settings = _chosen(Simulation, options)
    compute = load_settings(compute={"workers": workers, "scheduler": scheduler}).compute
    summary = summarise(settings, run_simulation(settings, locate(out), compute))
    lines = [f"noise    IRA    AGT  (panel of {summary['panel']})"]
    lines += [f"{row['noise']:5g}  {_kappa(row['ira'])}  {_kappa(row['agt'])}" for row in summary["by_noise"]]
    _finish(summary, lines, out, as_json)


@app.command()
def analyze(
    ratings: Ratings,
    out: Out = "petveil-analysis",
    scale: Scale = None,
    sheet: Sheet = None,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Measure agreement between readers.

    Also what explains their overall rating, its two peaks, and the gold standard.
    """
    options = locals().copy()
    from petveil.readers.analysis import run_analysis
    from petveil.settings.readers import RatingTable
    from petveil.storage.files import locate

    _, summary = run_analysis(ratings, _chosen(RatingTable, options), locate(out))
    lines = [f"{summary['readers']} readers, {summary['items']:,} items, {summary['ratings']:,} ratings."]
    lines.append(f"{'ICC(2,1) [95%]':22}{'ICC(2,k)':22}Ordinal alpha")
    for attribute in summary["attributes"]:
        figures = {row["measure"]: _estimate(row) for row in summary["panel"] if row["attribute"] == attribute}
        lines.append(f"{figures['icc_single']:22}{figures['icc_mean']:22}{figures['alpha_ordinal']:22}{attribute}")
    lines.append("Weighted kappa between two readers:")
    lines.append(" mean  lowest  highest")
    lines += [
        f"{_kappa(row['mean'])}   {_kappa(row['lowest'])}    {_kappa(row['highest'])}  {row['attribute']}"
        for row in summary["agreement"]
    ]
    _finish(summary, lines, out, as_json)


@app.command()
def plan(
    ratings: Ratings,
    out: Out = "petveil-plan",
    scale: Scale = None,
    target: Target = None,
    assurance: Annotated[float | None, _option("Share of studies that must reach the target.", 0.9)] = None,
    attribute: Annotated[str | None, _option("The rating to plan for.", "overall")] = None,
    pairs: Annotated[int | None, _option("Pairs in the planned study.", "the pilot's")] = None,
    max_readers: Annotated[int | None, _option("The largest panel to try.", 50)] = None,
    images: Annotated[int | None, _option("Also size the rating of every pair in a database of this many.")] = None,
    pool: Annotated[int | None, _option("Readers who share that database.", "20, or more if needed")] = None,
    seconds: Annotated[float | None, _option("Time to rate one pair.", "the pilot's, or 30")] = None,
    shared: Annotated[float | None, _option("Also answer as if readers shared this much of their noise.", 0.15)] = None,
    sheet: Sheet = None,
    ignore: Ignore = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Find from a pilot how many readers a gold standard needs."""
    options = locals().copy()
    from petveil.readers.analysis import run_plan
    from petveil.settings.readers import Planning, RatingTable
    from petveil.storage.files import locate

    _, summary = run_plan(ratings, _chosen(RatingTable, options), _chosen(Planning, options), locate(out))
    lines = [summary["answer"], *summary["warnings"]]
    lines += [summary[f"{part}_answer"] for part in ("pilot", "shared", "paper", "database")]
    _finish(summary, [line for line in lines if line], out, as_json)


def _estimate(row: dict[str, Any]) -> str:
    interval = "" if row["low"] is None else f" [{row['low']:z.2f}, {row['high']:z.2f}]"
    return "–" if row["value"] is None else f"{row['value']:z.2f}{interval}"


def _kappa(value: float | None) -> str:
    return "    –" if value is None else f"{value:5.3f}"


def _finish(summary: dict[str, Any], lines: list[str], out: str, as_json: bool) -> None:
    typer.echo(json.dumps(summary, indent=1) if as_json else "\n".join(lines))
    print(f"The report is {out.rstrip('/')}/report.html", file=sys.stderr)

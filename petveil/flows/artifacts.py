"""What Prefect's UI shows of a run: counts, rates and opaque ids only."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.context import FlowRunContext

from petveil.flows.tracking import prefect_away
from petveil.report.page import count_of, percent

MOST_ROWS = 2000


def show_run(summary: dict[str, Any], failures: Sequence[tuple[str, str, str]]) -> None:
    """`failures` are rows of opaque id, modality and a cause that holds no path."""
    lines = [
        f"# {count_of(summary['cohort']['patients'], 'patient')}, {count_of(summary['cohort']['files'], 'file')}",
        "",
    ]
    for title, counts in (("This run", "run"), ("Verdicts", "verdicts"), ("Outcomes", "outcomes")):
        if counts in summary:
            lines.append(f"- **{title}:** " + ", ".join(f"`{name}` {count}" for name, count in summary[counts].items()))
    if summary["matching"]:
        lines += ["", "| Matcher | Denoiser | Top-1 | Chance |", "|---|---|---|---|"]
    for entry in summary["matching"]:
        name = " ".join(filter(None, [entry["matcher"], entry.get("stage"), entry.get("query")]))
        first = entry["top"]["1"]
        lines.append(f"| {name} | {entry['denoiser']} | {percent(first['rate'])} | {percent(first['chance'])} |")
    with suppress(*prefect_away()):
        create_markdown_artifact("\n".join(lines), key=_key("summary"), description="What the run found")
        _show_failures(failures)


def _show_failures(failures: Sequence[tuple[str, str, str]]) -> None:
    """Also when there are none, since the UI shows the latest artifact under each key."""
    if not failures:
        create_markdown_artifact("No file failed.", key=_key("failures"))
        return
    rows = [dict(zip(("patient", "modality", "cause"), row, strict=True)) for row in failures[:MOST_ROWS]]
    shown = f"The first {MOST_ROWS:,} of {len(failures):,} failed files" if failures[MOST_ROWS:] else "Failed files"
    create_table_artifact(rows, key=_key("failures"), description=f"{shown}. `petveil status` maps the ids back.")


def _key(name: str) -> str:
    context = FlowRunContext.get()
    job = context and context.flow_run and context.flow_run.parameters.get("job")
    return f"{job}-{name}".lower().replace("_", "-") if job else name

"""What Prefect's UI shows of a run: counts, rates and opaque ids only."""

from collections.abc import Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from petveil.report.page import percent

MOST_ROWS = 2000


def show_run(summary: dict[str, Any], failures: Sequence[tuple[str, str, str]]) -> None:
    """`failures` are rows of opaque id, modality and a cause that holds no path."""
    lines = [f"# {summary['cohort']['patients']} patients, {summary['cohort']['files']} files", ""]
    for title, counts in (("This run", "run"), ("Verdicts", "verdicts"), ("Outcomes", "outcomes")):
        if counts in summary:
            lines.append(f"- **{title}:** " + ", ".join(f"`{name}` {count}" for name, count in summary[counts].items()))
    if summary["matching"]:
        lines += ["", "| Matcher | Denoiser | Top-1 | Chance |", "|---|---|---|---|"]
    for entry in summary["matching"]:
        name = " ".join(filter(None, [entry["matcher"], entry.get("stage"), entry.get("query")]))
        first = entry["top"]["1"]
        lines.append(f"| {name} | {entry['denoiser']} | {percent(first['rate'])} | {percent(first['chance'])} |")
    create_markdown_artifact("\n".join(lines), key="summary", description="What the run found")
    if failures:
        rows = [dict(zip(("patient", "modality", "cause"), row, strict=True)) for row in failures[:MOST_ROWS]]
        create_table_artifact(rows, key="failures", description="Failed files. `petveil status` maps the ids back.")

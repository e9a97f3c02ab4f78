"""What Prefect's UI shows of a run: counts, rates and opaque ids only."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.context import FlowRunContext

from petveil.flows.runtime.prefect_flows import PREFECT_AWAY
from petveil.report import findings
from petveil.report.headline import main_entries
from petveil.report.page import percent
from petveil.report.summary import Summary, is_defacing

MOST_ROWS = 2000


def show_run(summary: Summary, failures: Sequence[tuple[str, str, str]]) -> None:
    """`failures` are rows of opaque id, modality and a cause that holds no path."""
    with suppress(*PREFECT_AWAY):
        create_markdown_artifact(summary_markdown(summary), key=_key("summary"), description="What the run found")
        _show_failures(failures)


def summary_markdown(summary: Summary) -> str:
    notes = [findings.extent_of(summary), findings.held_back(summary), findings.guessed_grouping(summary)]
    if not is_defacing(summary) and findings.may_identify(summary):
        notes.append("Do not share the cohort as anonymous.")
    lines = [f"# {findings.headline(summary)}", "", *(f"- {note}" for note in notes if note)]
    counts: dict[str, Any] = {"This run": summary["run"], "Verdicts": summary["verdicts"]}
    for title, own in (counts | ({"Outcomes": summary["outcomes"]} if is_defacing(summary) else {})).items():
        lines.append(f"- **{title}:** " + ", ".join(f"`{name}` {count}" for name, count in own.items()))
    if entries := main_entries(summary):
        lines += ["", "| Matcher | Denoiser | Top-1 | Misses | Chance |", "|---|---|---|---|---|"]
    for entry in entries:
        name = " ".join(filter(None, [entry["matcher"], entry.get("stage"), entry.get("query")]))
        chance = percent(entry["top"]["1"]["chance"] if entry["gallery"] else None)
        cells = [name, entry["denoiser"], findings.top_rate(entry), f"{entry['misses']} of {entry['queries']}", chance]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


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

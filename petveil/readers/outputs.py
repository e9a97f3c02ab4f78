"""Save what a reader-study command made, and lose nothing that the folder held."""

import json
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from petveil.errors import PetveilError
from petveil.pipeline.readers.analysis import Analysis
from petveil.pipeline.readers.ratings import Columns, rows_of
from petveil.storage.files import Location, make_folder, output_errors, write_csv, write_file, write_json

FORMAT = 1
REPORT, SUMMARY = "report.html", "summary.json"
TABLES = {
    "analyze": tuple(f"{name}.csv" for name in Analysis._fields),
    "plan": ("curve.csv", "model.csv", "reader_effects.csv"),
    "simulate": ("simulation.csv",),
}
#: The others name readers or images.
SHAREABLE_TABLES = ("panel.csv", "curve.csv", "model.csv", "simulation.csv")


def stamp(command: str, **summary: Any) -> dict[str, Any]:
    return {"format": FORMAT, "petveil": version("petveil"), "command": f"readers {command}", **summary}


def prepare(out: Location, command: str, source: Location | None = None) -> None:
    """Find out before the work, not after it, that the results have nowhere to go. `source` holds the ratings."""
    try:
        make_folder(out, private=False)
    except OSError as error:
        raise PetveilError(f"{out}: cannot be made a folder ({error.strerror})") from error
    with output_errors(out):
        last = _author(out / SUMMARY)
        replaced = [] if last else [REPORT, SUMMARY]
        if last not in (None, command) and not _has_kept(out, last):
            replaced += [f"{last}-{REPORT}", f"{last}-{SUMMARY}"]
        if last != command and not _has_kept(out, command):
            replaced += TABLES[command]
        elif command == "analyze" and "panel" not in _read(
            out / (SUMMARY if last == command else f"analyze-{SUMMARY}")
        ):
            # That analysis is from before there was a panel.csv, so a file of that name is the user's.
            replaced.append("panel.csv")
        for path in (out / name for name in (*replaced, *TABLES[command])):
            if path == source or (path.name in replaced and path.exists()):
                raise PetveilError(f"{path}: `readers {command}` would replace it with a result; choose another --out")


def save(out: Location, command: str, summary: dict[str, Any], page: str, tables: Sequence[Columns]) -> None:
    """`tables` are in the order of `TABLES`. Another command's report and summary stay, under its name."""
    with output_errors(out):
        if (last := _author(out / SUMMARY)) not in (None, command):
            for name in (SUMMARY, REPORT):
                if (out / name).exists():
                    write_file(out / f"{last}-{name}", (out / name).read_bytes(), private=False)
            print(f"The report of `readers {last}` is now {out / f'{last}-{REPORT}'}", file=sys.stderr)
        # The summary is what marks the other files as ours, so it goes first.
        write_json(out / SUMMARY, summary, private=False)
        write_file(out / REPORT, page, private=False)
        for name, table in zip(TABLES[command], tables, strict=True):
            write_csv(out / name, list(table), rows_of(table), private=name not in SHAREABLE_TABLES)
        if _has_kept(out, command):
            for name in (REPORT, SUMMARY):
                (out / f"{command}-{name}").unlink(missing_ok=True)


def _has_kept(out: Location, command: str | None) -> bool:
    return _author(out / f"{command}-{SUMMARY}") == command


def _author(summary: Location) -> str | None:
    """The reader command that wrote this summary, if one did."""
    stamped = _read(summary).get("command")
    return next((command for command in TABLES if stamped == f"readers {command}"), None)


def _read(summary: Location) -> dict[str, Any]:
    try:
        content = json.loads(summary.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}

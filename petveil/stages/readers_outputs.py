"""Save what a reader-study command made."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from petveil.errors import PetveilError
from petveil.pipeline.readers.ratings import Columns, rows_of
from petveil.storage.files import Location, make_folder, write_csv, write_file, write_json

FORMAT = 1


def stamp(command: str, **summary: Any) -> dict[str, Any]:
    return {"format": FORMAT, "petveil": version("petveil"), "command": f"readers {command}", **summary}


def prepare(out: Location) -> None:
    """Find out before the work, not after it, that the results have nowhere to go."""
    try:
        make_folder(out, private=False)
    except OSError as error:
        raise PetveilError(f"{out}: cannot be made a folder ({error.strerror})") from error


def save(
    out: Location,
    summary: dict[str, Any],
    page: str,
    *,
    shareable: Mapping[str, Columns],
    private: Mapping[str, Columns],
    source: Location | None = None,
) -> None:
    """`private` tables name readers or images. The ratings at `source` are never written over."""
    tables = {out / f"{name}.csv": (table, name in private) for name, table in {**shareable, **private}.items()}
    if source in tables:
        raise PetveilError(f"{source}: a result of the same name would replace it; choose another --out")
    try:
        for path, (table, is_private) in tables.items():
            write_csv(path, list(table), rows_of(table), private=is_private)
        write_file(out / "report.html", page, private=False)
        write_json(out / "summary.json", summary, private=False)
    except OSError as error:
        raise PetveilError(f"{out}: cannot write the results ({error.strerror})") from error

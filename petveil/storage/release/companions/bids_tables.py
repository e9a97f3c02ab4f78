"""Rebuild BIDS's tables of blood samples, sessions and participants from their known, numeric columns."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.cohort import vocabulary
from petveil.storage.files import Location
from petveil.storage.release.companions import sidecars
from petveil.storage.release.companions.times import DAY, HOUR
from petveil.storage.tables import read_table

Row = dict[str, str]
LARGEST_TABLE = 16 << 20
MISSING = ("", "n/a", "na", "nan")
BLOOD_COLUMN = re.compile(
    r"time|(plasma|whole_blood)_radioactivity|metabolite_(parent|polar|lipophilic)_fraction|hplc_recovery_fractions"
)
#: What SUV needs.
WEIGHT_COLUMNS = ("weight", "body_weight", "weight_kg")
HEAVIEST = 1000
_NUMBER = re.compile(r"[-+]?([0-9]{1,9}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


def read_rows(path: Location, first_column: str) -> list[Row]:
    """No rows where the table cannot be read: a scan's release never depends on it."""
    try:
        if path.stat().st_size > LARGEST_TABLE:
            return []
        table = read_table(path, is_header=lambda columns: first_column in columns)
    except PetveilError, OSError:
        return []
    return [dict(zip(table.columns, cells, strict=True)) for _, cells in table.rows]


def as_tsv(rows: Sequence[Row]) -> bytes:
    """Columns in which nothing is known are left out."""
    columns = [*dict.fromkeys(column for row in rows for column, cell in row.items() if cell)]
    lines: Iterable[Iterable[str]] = [columns, *([row.get(column) or "n/a" for column in columns] for row in rows)]
    return "".join("\t".join(line) + "\n" for line in lines).encode(errors="backslashreplace")


def weights(row: Row) -> Row:
    given = {column: row.get(column, "") for column in WEIGHT_COLUMNS}
    return {column: cell for column, cell in given.items() if _NUMBER.fullmatch(cell) and 0 < float(cell) < HEAVIEST}


def blood_samples(rows: list[Row], shift: float) -> list[Row]:
    """Their times move as their scan's did, by `shift` seconds. No rows if a known column holds text."""
    samples = []
    for row in rows:
        sample = {"time": ""} | {column: cell for column, cell in row.items() if BLOOD_COLUMN.fullmatch(column)}
        for column, cell in sample.items():
            if cell.lower() in MISSING:
                sample[column] = "n/a"
            elif not _NUMBER.fullmatch(cell) or (column == "time" and abs(float(cell)) >= sidecars.LARGEST_NUMBER):
                return []
        samples.append(sample)
    timed = [sample for sample in samples if sample["time"] != "n/a"]
    # Samples that start hours before the scan's first event are counted from that event already.
    if shift and timed and float(timed[0]["time"]) >= shift - HOUR:
        for sample in timed:
            at = float(sample["time"]) - shift
            sample["time"] = f"{at + DAY * (at < -HOUR):.6f}".rstrip("0").rstrip(".")
    return samples


def blood_sidecar(content: dict[str, Any]) -> dict[str, Any]:
    described = {
        key: value for key, value in content.items() if BLOOD_COLUMN.fullmatch(key) and isinstance(value, dict)
    }
    units = {key: value.get("Units") for key, value in described.items()}
    return sidecars.scrub(content) | {
        key: {"Units": unit} for key, unit in units.items() if vocabulary.is_made_of(unit, vocabulary.UNITS)
    }

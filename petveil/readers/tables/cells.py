"""What the cells of a rating table mean, in the ways that programs and locales write them."""

import re
from unicodedata import normalize

import numpy as np

from petveil.errors import PetveilError
from petveil.storage.tables import Table

MISSING = frozenset(
    ("", "na", "n/a", "<na>", "#n/a", "#null!", "nan", "null", "none", "-", "–", "—", ".", "skip", "skipped")
)
# A form's choice, such as "1 - Very similar". Not "3-Apr", which is what a spreadsheet makes of 3-4.
LABELLED = re.compile(r"(-?\d+)(?: ?[=:(] ?| [-–—] |[,)] )[^\W\d]\D*")
_SECONDS = r"((?=[.,]?\d)(?:[1-9]\d{0,2}(?:[%s '’]\d{3})+|\d*)(?:[%s]\d+)?(?:e[-+]?\d\d?)?) ?(?:s|secs?|seconds?)?"
SECONDS_BY_DECIMAL_MARK = {".": re.compile(_SECONDS % (",", ".")), ",": re.compile(_SECONDS % (".", ","))}


def number(cell: str) -> float | None:
    """No rating reaches a thousand, so a comma is a decimal mark."""
    text = normalize("NFKC", cell).replace("−", "-")
    labelled = LABELLED.fullmatch(text)
    try:
        return float(labelled[1] if labelled else text.replace(",", ".").replace("_", " "))
    except ValueError:
        return None


def column_ratings(table: Table, column: int, scale: tuple[int, int], source: str) -> np.ndarray:
    """NaN where there is none."""
    meanings: dict[str, float] = {}
    for line, cells in table.rows:
        if (cell := cells[column]) not in meanings:
            value = np.nan if cell.lower() in MISSING else number(cell)
            if value is None or not (np.isnan(value) or (scale[0] <= value <= scale[1] and value.is_integer())):
                raise PetveilError(
                    f"{source}, line {line}: {table.titles[column]} is {cell[:40]!r}, but a rating is a whole number "
                    f"from {scale[0]} to {scale[1]}; correct the row, give the right --scale, or --ignore the column"
                )
            meanings[cell] = value
    return np.array([meanings[cells[column]] for _, cells in table.rows], np.float32)


def parse_seconds(lines: list[int], cells: list[str]) -> np.ndarray:
    """The times of the cells that have one. The column as a whole says whether 1,200 is 1.2 or 1200."""
    readings = {cell: _seconds_by_mark(cell) for cell in dict.fromkeys(cells) if cell.lower() not in MISSING}
    marks = [mark for mark in ".," if all(mark in found for found in readings.values())] or [".", ","]
    values = {cell: {found[mark] for mark in marks if mark in found} for cell, found in readings.items()}
    # Where every time is like 12.345, they are not all thousands of seconds.
    most_meanings = 2 if all(len(meanings) == 2 for meanings in values.values()) else 1
    for cell, meanings in values.items():
        if not 0 < len(meanings) <= most_meanings:
            cause = f"may be {min(meanings):g} or {max(meanings):g}" if meanings else "is not a number"
            line = lines[cells.index(cell)]
            raise PetveilError(f"line {line}: seconds is {cell[:40]!r}, which {cause}; correct it, or give --seconds")
    seconds = np.array([min(values[cell]) for cell in cells if cell in values])
    return seconds[seconds > 0]


def _seconds_by_mark(cell: str) -> dict[str, float]:
    text = normalize("NFKC", cell).lower()
    return {
        mark: float(re.sub(rf"[^\de+{mark}-]", "", found[1]).replace(",", "."))
        for mark, pattern in SECONDS_BY_DECIMAL_MARK.items()
        if (found := pattern.fullmatch(text))
    }

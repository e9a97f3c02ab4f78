"""Read a CSV, TSV or Excel table as people save it."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from unicodedata import normalize

from petveil.errors import PetveilError
from petveil.storage.files import Location

LARGEST_FILE = 512 << 20
MOST_ROWS = 5_000_000
MOST_CELLS = 120_000_000
HEADER_WITHIN = 50  # filled rows
SEPARATORS = (",", ";", "\t", "|")
#: What spreadsheets and data frames leave where a name is missing.
NO_NAME = re.compile(r"|[-–.?]|[nN]/[aA]|nan|NaN|null|NULL|#N/A|#[A-Z/0]+[!?]")
#: A long number that a spreadsheet has rounded, which may stand for several names.
ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+[1-9]\d")
_INVISIBLE = re.compile("[\0\u200b\u200e\u200f\ufeff]")
_WHOLE_NUMBER = re.compile(r"(?!\d{1,3}[.,]000$)\d{1,15}[.,]0+|\d([.,]\d+[eE]\+?|[eE]\+)0?\d")

Row = tuple[int, list[str]]
HeaderTest = Callable[[list[str]], bool]


class NoHeaderError(PetveilError):
    """No row passed the header test. The caller knows which columns it wanted, and can add that."""


@dataclass(frozen=True)
class Table:
    """`columns` are normalised names and `titles` the same names as typed; an unnamed column has the name "".

    Each row is the line number that users see, and one trimmed cell for each column.
    """

    columns: list[str]
    titles: list[str]
    rows: list[Row]


def read_table(path: Location, *, is_header: HeaderTest, sheet: str | None = None) -> Table:
    """The table under the first row whose normalised cells satisfy `is_header`."""
    try:
        _check_bytes(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise PetveilError(f"{path}: cannot be read ({error.strerror or 'no such file'})") from error
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise PetveilError(f"{path}: {suffix} files are not read; save the table as .xlsx or CSV")
    is_workbook = suffix in (".xlsx", ".xlsm")
    rows = _sheet_rows(path, content, is_header, sheet) if is_workbook else _text_rows(path, content, is_header)
    return tabulate(rows, is_header=is_header, source=str(path))


def tabulate(rows: Iterable[Row], *, is_header: HeaderTest, source: str) -> Table:
    """Make a table of numbered rows of text, wherever they came from."""
    filled = _filled(rows)
    titles = _take_header(filled, is_header, source)
    columns = [normalise(title) for title in titles]
    for name, count in Counter(columns).items():
        if name and count > 1:
            raise PetveilError(f"{source}: {count} columns are named {name!r}; give each its own name")
    body: list[Row] = []
    repeated_header = [title.casefold() for title in titles]
    for line, cells in filled:
        # Files joined end to end repeat their header.
        if cells[0].casefold() == repeated_header[0] and [cell.casefold() for cell in cells] == repeated_header:
            continue
        if (len(body) + 1) * len(columns) > MOST_CELLS:
            raise PetveilError(f"{source}: a table may hold {MOST_CELLS:,} cells at most; remove unused columns")
        if len(cells) > len(columns):
            raise PetveilError(
                f"{source}, line {line}: {len(cells)} cells under {len(columns)} column names; "
                "name every column, and quote any cell that holds the separator"
            )
        body.append((line, cells + [""] * (len(columns) - len(cells))))
    return Table(columns, titles, body)


def normalise(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def tidy_name(name: str) -> str:
    """Undo what typing and spreadsheets do to a name. 1.0 and 1E+00 are 1; but 1.10 is not 1.1, nor 1,000 1."""
    name = " ".join(_INVISIBLE.sub("", normalize("NFKC", name)).split()).rstrip(".").removesuffix(" 00:00:00")
    return cell_text(float(name.replace(",", "."))) if _WHOLE_NUMBER.fullmatch(name) else name


def cell_text(value: object) -> str:
    """A typed cell as a spreadsheet shows it: 3 rather than 3.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def _check_bytes(path: Location, count: int) -> None:
    if count > LARGEST_FILE:
        raise PetveilError(f"{path}: a table may hold {LARGEST_FILE >> 20} MB at most, unpacked")


def _check_rows(path: Location, count: int) -> None:
    if count > MOST_ROWS + HEADER_WITHIN:
        raise PetveilError(f"{path}: a table may hold {MOST_ROWS:,} rows at most")


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    for line, raw in rows:
        # files.write_csv guards text that a spreadsheet would run as a formula with an apostrophe.
        cells = [
            (cell[1:] if cell.startswith(("'=", "'+", "'-", "'@", "'\t", "'\r")) else cell).strip() for cell in raw
        ]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _take_header(filled: Iterator[Row], is_header: HeaderTest, source: str) -> list[str]:
    first = None
    for _, cells in islice(filled, HEADER_WITHIN):
        if is_header([normalise(cell) for cell in cells]):
            return cells
        first = first or cells
    if first is None:
        raise NoHeaderError(f"{source}: the table is empty")
    raise NoHeaderError(f"{source}: no row has the expected column names (the first is {', '.join(first)[:120]!r})")


def _header_width(rows: Iterable[Row], is_header: HeaderTest) -> int:
    try:
        return len(_take_header(_filled(rows), is_header, ""))
    except PetveilError:  # also the wrong separator's trouble with quotes
        return 0


def _text_rows(path: Location, content: bytes, is_header: HeaderTest) -> Iterator[Row]:
    _check_rows(path, max(content.count(b"\n"), content.count(b"\r")))
    try:
        start = content.decode("utf-8-sig")[: 2**20]
    except UnicodeDecodeError as error:
        raise PetveilError(f'{path}: not UTF-8 text (byte {error.start}); save it as "CSV UTF-8" or .xlsx') from error

    def split(lines: Iterable[str], separator: str) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise PetveilError(f"{path}, line {line}: {error}; check its quotes") from error

    # The separator is the one that yields the header, which title rows and decimal commas cannot mislead.
    widths = {sign: _header_width(split(io.StringIO(start, newline=""), sign), is_header) for sign in SEPARATORS}
    return split(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=""), max(widths, key=widths.__getitem__))


def _sheet_rows(path: Location, content: bytes, is_header: HeaderTest, wanted: str | None) -> Iterator[Row]:
    """Of the other sheets, only the first rows are read."""
    import openpyxl

    def rows_of(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # Some programs record a wrong extent, which would hide rows.
        for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
            _check_rows(path, line)
            yield line, list(map(cell_text, row))

    try:
        _check_bytes(path, sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if wanted is not None and wanted not in sheets:
            raise PetveilError(f"{path}: no sheet is named {wanted!r}; it has {', '.join(sheets)}")
        names = [wanted] if wanted else [name for name in sheets if _header_width(rows_of(sheets[name]), is_header)]
        if len(names) > 1:
            raise PetveilError(f"{path}: the sheets {', '.join(names)} each hold a table; keep or name the one to read")
        for name in names or list(sheets)[:1]:
            yield from rows_of(sheets[name])
    except PetveilError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, XML or cell code, each with its own error.
        raise PetveilError(f"{path}: not a readable Excel workbook ({error})") from error

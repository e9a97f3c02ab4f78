"""Read a CSV, TSV or Excel table as people save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from petveil.errors import PetveilError
from petveil.storage.files import Location

LARGEST_FILE = 256 * 2**20
HEADER_WITHIN = 50  # filled rows
SEPARATORS = (",", ";", "\t", "|")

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
        if path.stat().st_size > LARGEST_FILE:
            raise PetveilError(f"{path}: a table may hold {LARGEST_FILE >> 20} MB at most")
        content = path.read_bytes()
    except OSError as error:
        raise PetveilError(f"{path}: cannot be read ({error.strerror or 'no such file'})") from error
    suffix = path.suffix.lower()
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise PetveilError(f"{path}: {suffix} files are not read; save the table as .xlsx or CSV")
    if suffix in (".xlsx", ".xlsm"):
        return tabulate(_sheet_rows(path, content, is_header, sheet), is_header=is_header, source=str(path))
    return tabulate(_text_rows(path, content, is_header), is_header=is_header, source=str(path))


def tabulate(rows: Iterable[Row], *, is_header: HeaderTest, source: str) -> Table:
    """Make a table of numbered rows of text, wherever they came from."""
    filled = _filled(rows)
    titles = _take_header(filled, is_header, source)
    columns = [normalise(title) for title in titles]
    for name, count in Counter(columns).items():
        if name and count > 1:
            raise PetveilError(f"{source}: {count} columns are named {name!r}; give each its own name")
    body = []
    for line, cells in filled:
        if len(cells) > len(columns):
            raise PetveilError(
                f"{source}, line {line}: {len(cells)} cells under {len(columns)} column names; "
                "name every column, and quote any cell that holds the separator"
            )
        body.append((line, cells + [""] * (len(columns) - len(cells))))
    return Table(columns, titles, body)


def normalise(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def cell_text(value: object) -> str:
    """A typed cell as a spreadsheet shows it: 3 rather than 3.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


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
    except PetveilError:
        return 0


def _text_rows(path: Location, content: bytes, is_header: HeaderTest) -> Iterator[Row]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PetveilError(f'{path}: not UTF-8 text (byte {error.start}); save it as "CSV UTF-8" or .xlsx') from error

    def split(lines: str, separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(lines, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise PetveilError(f"{path}, line {line}: {error}; check its quotes") from error

    # The separator is the one that yields the header, which title rows and decimal commas cannot mislead.
    return split(text, max(SEPARATORS, key=lambda separator: _header_width(split(text[: 2**20], separator), is_header)))


def _sheet_rows(path: Location, content: bytes, is_header: HeaderTest, wanted: str | None) -> list[Row]:
    import openpyxl

    sheets = {}
    try:
        for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs record a wrong extent, which would hide rows.
            values = sheet.iter_rows(values_only=True)
            sheets[sheet.title] = [(line, list(map(cell_text, row))) for line, row in enumerate(values, 1) if row]
    except Exception as error:  # A damaged workbook fails in the zip, XML or cell code, each with its own error.
        raise PetveilError(f"{path}: not a readable Excel workbook ({error})") from error
    if wanted is not None:
        if wanted not in sheets:
            raise PetveilError(f"{path}: no sheet is named {wanted!r}; it has {', '.join(sheets)}")
        return sheets[wanted]
    names = [name for name, rows in sheets.items() if _header_width(rows, is_header)]
    if len(names) > 1:
        raise PetveilError(f"{path}: the sheets {', '.join(names)} each hold a table; keep or name the one to read")
    return sheets[names[0]] if names else next(iter(sheets.values()), [])

"""Read the chosen columns of a clinical table, and tell whose each row is."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from petveil.errors import PetveilError
from petveil.settings import Defacing
from petveil.storage.files import Location, StopError, locate
from petveil.storage.release.clinical import columns, dates
from petveil.storage.tables import ROUNDED, NoHeaderError, Table, normalise, read_table, tidy_name

UNUSABLE = "the clinical table cannot be released; `petveil status` gives the cause"


@dataclass(frozen=True)
class Clinical:
    """The released columns alone. `rows` are by patient, with ages pooled, and the `dates` columns not yet moved.

    `unmatched` are the lines of the rows whose patient has no scan.
    """

    columns: list[str] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    rows: dict[str, list[list[str]]] = field(default_factory=dict)
    unmatched: list[int] = field(default_factory=list)

    def only(self, patients: Collection[str]) -> Clinical:
        return replace(self, rows={patient: own for patient, own in self.rows.items() if patient in patients})


def next_clinical(defacing: Defacing, before: Clinical, present: set[str], absent: set[str]) -> Clinical:
    """A folder keeps its table until it is given another. Then only the rows of earlier batches are carried over."""
    if defacing.table is None:
        return Clinical() if defacing.columns == () else before
    try:
        new = _read(locate(defacing.table), defacing, present | absent)
    except PetveilError as error:
        raise StopError(str(error), UNUSABLE) from None
    if not (earlier := before.only(absent - new.rows.keys()).rows):
        return new
    if new.columns != before.columns:
        cause = f"it lacks patients of earlier batches, whose columns are {','.join(before.columns)}"
        raise StopError(f"{defacing.table}: {cause}; give those columns, or a table of all patients", UNUSABLE)
    return replace(new, rows=earlier | new.rows, dates=sorted({*new.dates, *before.dates}))


def _read(path: Location, defacing: Defacing, patients: set[str]) -> Clinical:
    wanted = list(dict.fromkeys(map(normalise, defacing.columns or ())))
    table = _table_with(path, [*wanted, *([normalise(defacing.id_column)] if defacing.id_column else [])], defacing)
    id_column, owners = _owners(path, table, patients, defacing.id_column)
    _check_namesakes(path, {owner for owner in owners if owner}, patients)
    lines = [line for (line, _), owner in zip(table.rows, owners, strict=True) if owner]
    cells = {
        name: [row[at] for (_, row), owner in zip(table.rows, owners, strict=True) if owner]
        for at, name in enumerate(table.columns)
    }
    titles = dict(zip(table.columns, table.titles, strict=True))
    of_names = [name for name in cells if columns.is_titled_as_names(titles[name])]
    names = {word for name in of_names for cell in cells[name] for word in columns.name_words(cell)}
    ids = {tidy_name(cell).casefold() for cell in cells[id_column]}
    refusals = {
        titles[name]: "it holds the patients' ids, for which the pseudonyms stand"
        if name == id_column
        else columns.why_refused(titles[name], cells[name], names, ids)
        for name in wanted
    }
    if refused := [f"the column {title!r} is refused, since {why}" for title, why in refusals.items() if why]:
        raise PetveilError(f"{path}: {'; '.join(refused)}. Leave it out of --columns")
    dated = [name for name in wanted if columns.holds_dates(titles[name], cells[name])]
    if dated and defacing.keep_names:
        raise PetveilError(f"{path}: with --keep-names there is no key to move the dates in {titles[dated[0]]!r} by")
    shown = dates.orders_shown(cell for _, row in table.rows for cell in row)
    order = defacing.dates or (shown.pop() if len(shown) == 1 else None)
    released = [
        _dates(path, titles[name], lines, cells[name], order)
        if name in dated
        else [columns.pooled_age(titles[name], cell) for cell in columns.with_decimal_points(cells[name])]
        for name in wanted
    ]
    rows = defaultdict(list)
    for owner, *row in zip(filter(None, owners), *released, strict=True):
        rows[owner].append(row)
    unmatched = [line for (line, _), owner in zip(table.rows, owners, strict=True) if not owner]
    # The titles are as the user typed them for --columns, which is how they will look for them.
    typed = {normalise(title): title for title in defacing.columns or ()}
    return Clinical([typed[name] for name in wanted], [typed[name] for name in dated], dict(rows), unmatched)


def _check_namesakes(path: Location, named: set[str], patients: set[str]) -> None:
    """The second of two patients with one PatientID has a code after it. A row under the bare id may be either's."""
    for other in sorted(patients - named):
        if (found := re.fullmatch(r"(.+)-[0-9a-f]{12}", other)) and found[1] in named:
            raise PetveilError(
                f"{path}: two patients have the id {found[1]}. Give the later one a row of their own, under {other}"
            )


def _table_with(path: Location, wanted: Sequence[str], defacing: Defacing) -> Table:
    nearest: list[str] = []

    def is_header(names: list[str]) -> bool:
        nonlocal nearest
        nearest = max(nearest, names, key=lambda names: (len(set(wanted) & set(names)), len(names)))
        return len(names) > 1 and set(wanted) <= set(names)

    try:
        return read_table(path, is_header=is_header, sheet=defacing.sheet)
    except NoHeaderError:
        if not (nearest and (lacking := [name for name in wanted if name not in nearest])):
            raise
        has = ", ".join(filter(None, nearest))[:600]
        raise PetveilError(f"{path}: it has no column {', '.join(map(repr, lacking))}; it has {has}") from None


def _owners(path: Location, table: Table, patients: set[str], given: str | None) -> tuple[str, list[str | None]]:
    """The column of ids, and each row's patient. Row numbers and ages can pass for ids, so numbers need a title."""
    found = {}
    for at, (name, title) in enumerate(zip(table.columns, table.titles, strict=True)):
        if given and name != normalise(given):
            continue
        cells = [row[at] for _, row in table.rows]
        owners, is_titled = _matched(cells, patients), bool(given) or columns.is_titled_as_patients(title)
        if is_titled and (rounded := next(filter(ROUNDED.fullmatch, cells), None)):
            raise PetveilError(f"{path}: a spreadsheet has rounded an id to {rounded}; save {title!r} as text")
        if any(owner and (is_titled or not tidy_name(c).isdigit()) for c, owner in zip(cells, owners, strict=True)):
            found[name] = owners
    if not found:
        like = ", ".join(sorted(patients)[:3])
        raise PetveilError(f"{path}: no column was found with the patients' ids, such as {like}; see --id-column")
    best = max(found, key=lambda name: len(list(filter(None, found[name]))))
    if any(
        other not in (None, own) for owners in found.values() for other, own in zip(owners, found[best], strict=True)
    ):
        raise PetveilError(f"{path}: {' and '.join(found)} could each hold the patients' ids; choose with --id-column")
    return best, found[best]


def _matched(cells: Sequence[str], patients: Collection[str]) -> list[str | None]:
    """A cell that is not exactly a patient's name counts only if no other spelling or patient could be meant."""
    spellings, holders = defaultdict(set), defaultdict(list)
    for cell in cells:
        spellings[_bare(cell)].add(tidy_name(cell).casefold())
    for patient in patients:
        holders[_bare(patient)].append(patient)

    def owner(cell: str) -> str | None:
        if cell in patients:
            return cell
        near = holders.get(bare := _bare(cell), [])
        same = [patient for patient in near if tidy_name(patient).casefold() == tidy_name(cell).casefold()]
        fitting = same or (near if len(spellings[bare]) == 1 else [])
        return fitting[0] if cell and len(fitting) == 1 else None

    return list(map({cell: owner(cell) for cell in set(cells)}.get, cells))


def _bare(name: str) -> str:
    """Without what a layout puts before an id, and the leading zeros that a spreadsheet drops."""
    return re.sub(r"^(sub-|petct_)?(0+(?=\d+$))?", "", tidy_name(name).casefold())


def _dates(path: Location, title: str, lines: list[int], cells: list[str], order: dates.Order | None) -> list[str]:
    is_birth, read = bool(columns.title_words(title) & columns.BIRTH), []
    for line, cell in zip(lines, cells, strict=True):
        try:
            read.append(dates.read_date(cell, order, is_birth=is_birth) if re.search(r"\d", cell) else cell)
        except ValueError as error:
            raise PetveilError(f"{path}, line {line}: {cell!r} under {title!r} {error}") from None
    return ["" if is_birth and columns.is_too_long_ago(cell) else cell for cell in read]

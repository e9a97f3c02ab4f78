"""Read a table of ratings, in any of its forms."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.readers.ratings import Columns, Ratings
from petveil.readers.tables.cells import column_ratings, parse_seconds
from petveil.readers.tables.columns import (
    FORMS,
    Layout,
    find_layout,
    find_overall,
    is_bare_header,
    is_form_header,
    is_header,
)
from petveil.settings.readers import MOST_READERS, PAPER_SCALE, RatingTable
from petveil.storage.files import Location
from petveil.storage.tables import (
    NO_NAME,
    ROUNDED,
    NoHeaderError,
    Table,
    cell_text,
    normalise,
    read_table,
    tabulate,
    tidy_name,
)

MOST_ATTRIBUTES = 50
MOST_CELLS = 10**8  # attributes × readers × items, rated or not
SUMMARY_ROW = re.compile(r"(grand )?(totals?|sum|mean|average|median):?", re.IGNORECASE)
SECOND_READING = re.compile(
    r"session|round|repe[at]|replicat|reading|trial|date|time(?!_?point)|note|comment|confidence"
)


def read_ratings(path: Location, settings: RatingTable) -> Ratings:
    try:
        with suppress(NoHeaderError):
            return _parse(read_table(path, is_header=_is_any_header, sheet=settings.sheet), settings, str(path))
        return _parse(read_table(path, is_header=is_form_header, sheet=settings.sheet), settings, str(path))
    except NoHeaderError as error:
        raise PetveilError(f"{error}; {FORMS}") from None


def frame_ratings(frame: Any, settings: RatingTable) -> Ratings:
    """From a pandas DataFrame, read as the file that it would save. Its header is line 1."""
    has_row_names = any(frame.index.names) or frame.index.inferred_type == "string"
    frame = frame.reset_index(drop=not has_row_names, col_level=-1)
    titles = list(map(cell_text, frame.columns.get_level_values(-1)))
    rows = [titles, *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]
    names = list(map(normalise, titles))
    if not (is_header(names) or is_form_header(names)):
        if has_row_names:
            titles[0] = "item"
        elif not is_bare_header(names):
            rows = [[line or "item", *row] for line, row in enumerate(rows)]
    numbered = ((line, list(map(cell_text, row))) for line, row in enumerate(rows, 1))
    return _parse(tabulate(numbered, is_header=bool, source="the data frame"), settings, "the data frame")


def _is_any_header(cells: list[str]) -> bool:
    return is_header(cells) or is_bare_header(cells)


def _parse(table: Table, settings: RatingTable, source: str) -> Ratings:
    if not table.rows:
        raise PetveilError(f"{source}: there are no ratings under the header")
    scale = settings.scale or PAPER_SCALE
    layout = find_layout(table, scale, settings.ignore, source)
    notes: list[str] = []
    values = np.array([column_ratings(table, column, scale, source) for column in layout.values])
    rated = ~np.isnan(values).all(axis=0)
    if not rated.any():
        raise PetveilError(f"{source}: every rating is empty")
    if not rated.all():
        notes.append(f"Rows that hold no rating are left out: {(~rated).sum():,}.")
    table, values = Table(table.columns, table.titles, list(compress(table.rows, rated))), values[:, rated]
    items, item, images = _items(table, layout, source, notes)
    titles = [table.titles[column] for column in layout.values]
    by_column = np.arange(len(titles))[:, None]
    if layout.reader is None:
        readers, reader = _encode(titles)
        reader = reader[:, None]
    else:
        readers, (reader,) = _names(table, [layout.reader], source, notes)
    if layout.attribute is not None:
        attributes, (attribute,) = _names(table, [layout.attribute], source, notes)
    elif layout.columns_are != "attributes":
        attributes, attribute = ["rating"], np.zeros((), int)
    else:
        attributes, attribute = [table.columns[column] for column in layout.values], by_column
    shape = (len(attributes), len(readers), item.max() + 1)
    _check_size(shape, source)

    scores, repeats = _first_ratings(values, (attribute, reader, item), shape)
    seen = (~np.isnan(scores)).any(axis=0)
    if seen.any(axis=1).sum() < 2:
        raise PetveilError(f"{source}: all ratings are by one reader, so there is no agreement to measure")
    if layout.reader is None and repeats.sum() >= (~np.isnan(scores)).sum():
        raise PetveilError(f"{source}: items have several rows, but no column is named reader; {FORMS}")

    if repeats.any():
        _check_repeats(table, layout, source)
        notes.append(
            f"Where a reader rated an item again, the first rating counts; {repeats.sum():,} later ones do not."
        )
    notes += _describe_gaps(scores, seen)
    counts = seen.sum(axis=1)
    if strays := int((counts * 10 <= np.median(counts)).sum()):
        notes.append(f"Readers with under a tenth of the usual ratings: {strays}. Is a name misspelt?")
    return Ratings(
        scale=scale,
        attributes=attributes,
        readers=readers,
        items=items,
        scores=scores,
        images=images,
        overall=find_overall(attributes),
        repeats=repeats,
        seconds=_seconds(table, layout),
        notes=notes,
        ignored=[table.titles[column] or f"column {column + 1}" for column in layout.ignored],
        columns_are=layout.columns_are,
    )


def _describe_gaps(scores: np.ndarray, seen: np.ndarray) -> list[str]:
    """`seen` is (reader, item). A table cannot tell whether a reader was meant to see an item, so that is no gap."""
    notes, panels = [], seen.sum(axis=0)
    if panels.max() < 2:
        notes.append("No item has ratings from two readers, so there is a gold standard but no measure of agreement.")
    elif panels.min() < len(seen):
        span = f"{panels.min()}" if panels.min() == panels.max() else f"{panels.min()} to {panels.max()}"
        notes.append(f"Each item has {span} of the {len(seen)} readers; each figure uses the ratings that there are.")
    if gaps := int((np.isnan(scores) & seen).sum()):
        notes.append(f"Scores missing where the reader scored the item's other attributes: {gaps:,}.")
    return notes


def _first_ratings(
    values: np.ndarray, places: tuple[np.ndarray, ...], shape: tuple[int, int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The first rating of each attribute, reader and item; and by attribute and reader, how many came later."""
    scores = np.full(shape, np.nan, np.float32)
    totals = np.zeros(shape[0] * shape[1], int)
    # One column at a time, which bounds the memory that sorting takes.
    for column, *place in zip(*np.broadcast_arrays(values, *places), strict=True):
        given = ~np.isnan(column)
        cells = np.ravel_multi_index(tuple(place), shape)[given]
        totals += np.bincount(cells // shape[2], minlength=len(totals))
        filled, first = np.unique(cells, return_index=True)
        is_new = np.isnan(scores.flat[filled])
        scores.flat[filled[is_new]] = column[given][first[is_new]]
    return scores, totals.reshape(shape[:2]) - (~np.isnan(scores)).sum(axis=2)


def _check_repeats(table: Table, layout: Layout, source: str) -> None:
    """Rows are no second readings if a column such as `modality` splits the items, in one way for all readers."""

    def distinct(*columns: int | None) -> int:
        return len({tuple(cells[at] for at in columns if at is not None) for _, cells in table.rows})

    what = (layout.attribute, *layout.item)
    unsplit = distinct(layout.reader, *what)
    if len(table.rows) < 1.5 * unsplit:
        return
    for column in (at for at in layout.ignored if table.columns[at] and not SECOND_READING.search(table.columns[at])):
        parts_for_one = distinct(layout.reader, *what, column) / unsplit
        if parts_for_one >= 1.5 and distinct(*what, column) / distinct(*what) <= 1.2 * parts_for_one:
            raise PetveilError(
                f"{source}: an item has a row for each {table.titles[column]}; rename that column attribute, join it "
                f"to the item's name, or --ignore {table.columns[column]} to keep only each reader's first rating"
            )


def _check_size(shape: tuple[int, int, int], source: str) -> None:
    limits = {
        "attributes": (shape[0], MOST_ATTRIBUTES),
        "readers": (shape[1], MOST_READERS),
        "attributes × readers × items": (shape[0] * shape[1] * shape[2], MOST_CELLS),
    }
    for what, (count, most) in limits.items():
        if count > most:
            raise PetveilError(f"{source}: {what} come to {count:,}; {most:,} is the most")


def _items(
    table: Table, layout: Layout, source: str, notes: list[str]
) -> tuple[Columns, np.ndarray, np.ndarray | None]:
    """The items' names, each row's item, and each item's two images. A pair is the same in either order."""
    if layout.columns_are == "items":
        found, item = _encode([table.titles[column] for column in layout.values])
        return {"item": np.array(found, object)}, item[:, None], None
    if not layout.item:
        return {"item": np.array([line for line, _ in table.rows])}, np.arange(len(table.rows)), None
    found, codes = _names(table, layout.item, source, notes)
    names = np.array(found, object)
    if len(codes) == 1:
        return {"item": names}, codes[0], None
    pairs, item = np.unique(codes.min(axis=0) * len(names) + codes.max(axis=0), return_inverse=True)
    images = np.column_stack(np.divmod(pairs, len(names)))
    return {"image_a": names[images[:, 0]], "image_b": names[images[:, 1]]}, item, images


def _names(table: Table, columns: list[int], source: str, notes: list[str]) -> tuple[list[str], np.ndarray]:
    """The names that some columns share, and each cell's number among them, shaped (column, row)."""
    typed = [cells[column] for column in columns for _, cells in table.rows]
    spellings = dict.fromkeys(typed)
    for name in spellings:
        if NO_NAME.fullmatch(name) or SUMMARY_ROW.fullmatch(name):
            cause = f"is {repr(name) if name else 'empty'}; name it, or remove the row if it is a summary"
        elif ROUNDED.fullmatch(name):
            cause = f"is {name}, a long number that a spreadsheet has rounded; export the column again as text"
        else:
            continue
        column, row = divmod(typed.index(name), len(table.rows))
        raise PetveilError(f"{source}, line {table.rows[row][0]}: {table.titles[columns[column]]} {cause}")
    names, codes = _encode(typed)
    if merged := len(spellings) - len(names):
        notes.append(
            f"Names that differ only in how they are typed, such as in case, count as one; {merged:,} were merged."
        )
    if twins := len(names) - len({name.lstrip("0") for name in names}):
        notes.append(f"Names that differ only in leading zeros stay apart: {twins:,}. Did a spreadsheet drop some?")
    return names, codes.reshape(len(columns), -1)


def _encode(typed: list[str]) -> tuple[list[str], np.ndarray]:
    """Distinct names in natural order, so that results do not follow the order of rows or columns."""
    tidy = {name: tidy_name(name) for name in dict.fromkeys(typed)}
    shown = {name.casefold(): name for name in reversed(tidy.values())}
    order = {key: code for code, key in enumerate(_natural_order(shown))}
    codes = {name: order[tidied.casefold()] for name, tidied in tidy.items()}
    return [shown[key] for key in order], np.array([codes[name] for name in typed])


def _natural_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def _seconds(table: Table, layout: Layout) -> Callable[[], np.ndarray]:
    if (column := layout.seconds) is None:
        return partial(parse_seconds, [], [])
    return partial(parse_seconds, [line for line, _ in table.rows], [cells[column] for _, cells in table.rows])

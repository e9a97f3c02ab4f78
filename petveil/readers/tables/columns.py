"""Work out what each column of a rating table is."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from petveil.errors import PetveilError
from petveil.pipeline.readers.ratings import ColumnsAre
from petveil.readers.tables.cells import MISSING, number
from petveil.storage.tables import Table, normalise

ID = "(_?(id|name|no|number))?"
READER = f"(reader|rater|observer|annotator|judge|radiologist){ID}"
RESPONDENT = "(your_|full_|user)?name|e_?mail(_address)?"
# These may number the items, or just the rows.
ROW_ID = "(record_)?id"
# Where several columns could name the item, the first pattern that matches wins.
ITEMS = (f"item{ID}", f"pair{ID}", f"(image|lesion){ID}", f"(case|scan){ID}", f"(subject|patient){ID}", ROW_ID)
NUMBERED_ITEM = r"(item|pair|image|lesion|case|scan|question|q)_?\d+"
IMAGE_A = "(image|lesion|item)_?(a|1|left)|left_image"
IMAGE_B = "(image|lesion|item)_?(b|2|right)|right_image"
RATING = "rating|score|value"
OVERALL = "overall(_(similarity|rating|score))?"
ATTRIBUTE = "attribute"
BOOKKEEPING = ("position", "seconds", "rated_at")
# Numbers that people keep beside their ratings, and that could pass for ratings.
SUMMARY = r"(mean|average|avg|median|total|sum)(_(rating|score))?"
NOT_RATINGS = (
    rf"{SUMMARY}|(consensus|truth|ground_truth|gold(_standard)?)(_(rating|score))?|notes?|comments?|confidence"
    r"|count|session|round|repeat|order|trial|row|index|no|number|#|block|batch|site|group|version|unnamed:_\d+|.*_id"
)
# These are also people's names and initials, so they are statistics only in the company of others.
STATISTICS = "min|max|sd|std|se|n"
# What REDCap, SPSS and timers add.
TOOL_COLUMNS = (
    r"redcap_.*|repeat_instance|filter_\$"
    r"|(reading_|response_)?(time|duration|seconds)(_\(?(in_)?(s|sec|seconds)\)?)?"
)
FORMS = (
    "a rating table has the columns reader, item (or image_a and image_b) and rating (or one for each attribute, "
    "and overall); or item (or image_a and image_b) and one column for each reader; or reader and one for each item"
)


@dataclass(frozen=True)
class Layout:
    """Column numbers. `values` hold the ratings, and `columns_are` says what each of those stands for."""

    reader: int | None
    item: list[int]
    attribute: int | None
    seconds: int | None
    values: list[int]
    columns_are: ColumnsAre
    ignored: list[int]


def is_header(cells: list[str]) -> bool:
    """A line of export details such as "Reader,Ann" has too few cells."""
    names_item = _find(cells, "|".join(ITEMS)) or _pair(cells)
    return sum(map(bool, cells)) >= 3 and bool(names_item or (_find(cells, READER) and _find(cells, RATING)))


def is_form_header(cells: list[str]) -> bool:
    """The header of a table with a row for each reader. A title can look like this, so it is the last resort."""
    return sum(map(bool, cells)) >= 3 and bool(_respondent(cells))


def is_bare_header(cells: list[str]) -> bool:
    """The header of a wide table with no item column: numbered readers, such as reader_1 and reader_2."""
    return len(_find(cells, rf"({READER}_?|r)([a-z]|\d+)")) >= 2


def find_layout(table: Table, scale: tuple[int, int], ignore: tuple[str, ...], source: str) -> Layout:
    skipped = [normalise(name) for name in ignore]
    if unknown := [name for name in skipped if name not in table.columns]:
        raise PetveilError(f"{source}: there is no column {unknown[0]!r} to ignore")
    columns = ["" if name in skipped else name for name in table.columns]
    attribute, rating, overall = (_find(columns, pattern) for pattern in (ATTRIBUTE, RATING, OVERALL))
    is_form = not (attribute or rating or overall) and _has_row_for_each_reader(table, columns)
    reader = _respondent(columns) if is_form else _find(columns, READER)[:1]
    item = [] if is_form else _item_columns(table, columns, source)
    if reader and not item and not is_form:
        raise PetveilError(f"{source}: no column says which item was rated; {FORMS}")
    if not reader and (rating or overall or _is_form_without_readers(columns, item)):
        raise PetveilError(f"{source}: no column says which reader rated; {FORMS}")
    if len(rating) > 1 and not overall:
        raise PetveilError(f"{source}: {' and '.join(table.titles[at] for at in rating)} could each be the rating")

    roles = {*reader, *item, *attribute, *_find(columns, "|".join(BOOKKEEPING))}
    others = [at for at in range(len(columns)) if at not in roles]
    if reader and rating and not overall:
        values = rating
    else:
        barred = _not_ratings(table, columns)
        values = [at for at in others if at in overall or (at not in barred and _holds_ratings(table, at, scale))]
    if not values:
        raise PetveilError(f"{source}: no column holds ratings from {scale[0]} to {scale[1]}; {FORMS}")
    if reader and attribute and len(values) > 1:
        raise PetveilError(f"{source}: beside an attribute column there must be one column of ratings, named rating")
    if not reader and _join_two_names([columns[at] for at in values]):
        raise PetveilError(
            f"{source}: columns such as {table.titles[values[0]]} seem to name both a reader and an attribute; "
            "give each attribute its own rows, with a column named attribute, or else rename them"
        )
    return Layout(
        reader=next(iter(reader), None),
        item=item,
        attribute=next(iter(attribute), None),
        seconds=None if is_form else next(iter(_find(columns, "seconds")), None),
        values=values,
        columns_are="items" if is_form else "attributes" if reader else "readers",
        ignored=[at for at in others if at not in values and table.columns[at] not in skipped],
    )


def find_overall(attributes: list[str]) -> str | None:
    """The attribute that the others may explain, or the only one."""
    found = _find(list(map(normalise, attributes)), OVERALL)
    return attributes[found[0]] if found else attributes[0] if len(attributes) == 1 else None


def _find(columns: list[str], pattern: str) -> list[int]:
    """R writes a dot for each space."""
    return [at for at, name in enumerate(columns) if re.fullmatch(pattern, name.strip(".").replace(".", "_"))]


def _join_two_names(columns: list[str]) -> bool:
    """Whether they hold each pairing of two sets of names. `resident_1` and `fellow_2` are only numbered readers."""
    for split in (str.partition, str.rpartition):
        firsts, _, lasts = map(set, zip(*(split(name.replace(".", "_"), "_") for name in columns), strict=True))
        are_names = all(any(len(name) > 1 and not name.isdecimal() for name in side) for side in (firsts, lasts))
        is_grid = min(len(firsts), len(lasts)) > 1 and len(firsts) * len(lasts) == len(columns)
        if is_grid and (are_names or "overall" in firsts | lasts):
            return True
    return False


def _pair(columns: list[str]) -> list[int]:
    """Image 1 and image 2 are no pair where there is an image 3."""
    series = _find(columns, NUMBERED_ITEM) if _find(columns, "(image|lesion|item)_?3") else []
    return [at for side in (IMAGE_A, IMAGE_B) for at in _find(columns, side)[:1] if at not in series]


def _respondent(columns: list[str]) -> list[int]:
    """Outside an export of Google's or Microsoft's forms, a name could as well be an item's."""
    stamps = {"start_time", "completion_time"} if "id" in columns else {"timestamp"}
    people = _find(columns, RESPONDENT) if stamps <= set(columns) else []
    return (_find(columns, READER) or sorted(people, key=lambda at: "mail" in columns[at]))[:1]


def _has_row_for_each_reader(table: Table, columns: list[str]) -> bool:
    """A few may have sent the form twice."""
    if not (reader := _respondent(columns)) or _pair(columns) or _find(columns, "|".join(ITEMS[:-1])):
        return False
    return 2 * len({cells[reader[0]] for _, cells in table.rows}) > len(table.rows)


def _is_form_without_readers(columns: list[str], item: list[int]) -> bool:
    """Read as a wide table, its readers would pass for items and its items for readers."""
    looks_like_form = len(_find(columns, NUMBERED_ITEM)) >= 2 or _respondent(columns)
    return bool(looks_like_form) and set(item) <= set(_find(columns, f"{ROW_ID}|"))


def _item_columns(table: Table, columns: list[str], source: str) -> list[int]:
    if len(pair := _pair(columns)) == 1:
        raise PetveilError(f"{source}: {table.titles[pair[0]]} names one image of a pair, but no column the other")
    if pair:
        return pair
    if naming := [found for pattern in ITEMS for found in _find(columns, pattern)]:
        _check_item_is_enough(table, naming[0], [at for at in naming[1:] if at not in _find(columns, ROW_ID)], source)
        return naming[:1]
    # R and pandas save their row names under no heading.
    may_be_row_names = not table.columns[0] and not _find(columns, READER)
    return [0] if may_be_row_names and len({cells[0] for _, cells in table.rows} - {""}) == len(table.rows) else []


def _not_ratings(table: Table, columns: list[str]) -> list[int]:
    """In an export of `readers collect`, every column beside its own is an attribute, whatever its name."""
    if set(BOOKKEEPING) <= set(columns):
        return _find(columns, "")
    has_statistics = _find(columns, SUMMARY) or {"min", "max"} <= set(columns)
    names = (NOT_RATINGS, TOOL_COLUMNS, READER, *ITEMS, STATISTICS if has_statistics else "", "")
    # REDCap ends each form with its status.
    statuses = [at for at in _find(columns, ".*_complete") if {cells[at] for _, cells in table.rows} <= {*"012", ""}]
    return _find(columns, "|".join(names)) + statuses


def _numbers_the_rows(table: Table, column: int, scale: tuple[int, int]) -> bool:
    """It rises in every row, and there are more rows than the scale has levels."""
    numbers = (number(cells[column]) for _, cells in table.rows)
    rises = all(before is not None and after is not None and before < after for before, after in pairwise(numbers))
    return rises and len(table.rows) > scale[1] - scale[0] + 1


def _check_item_is_enough(table: Table, item: int, others: list[int], source: str) -> None:
    """Lesion 1 of one patient is not lesion 1 of another."""
    for other in others:
        seen: dict[str, str] = {}
        for line, cells in table.rows:
            if cells[other] and seen.setdefault(cells[item], cells[other]) != cells[other]:
                raise PetveilError(
                    f"{source}, line {line}: one {table.titles[item]} has more than one {table.titles[other]}; "
                    f"join the two into a column named item, or --ignore {table.columns[other]}"
                )


def _holds_ratings(table: Table, column: int, scale: tuple[int, int]) -> bool:
    """Mostly numbers, and some on the scale. Any other cell in such a column is then an error, not a silent gap."""
    if _numbers_the_rows(table, column, scale):
        return False
    filled = Counter(cells[column] for _, cells in table.rows)
    counted = [(number(cell), count) for cell, count in filled.items() if cell.lower() not in MISSING]
    numbers = [(value, count) for value, count in counted if value is not None]
    mostly_numbers = 2 * sum(count for _, count in numbers) >= sum(count for _, count in counted)
    return mostly_numbers and any(scale[0] <= value <= scale[1] for value, _ in numbers)

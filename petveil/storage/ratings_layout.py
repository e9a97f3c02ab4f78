"""Work out what each column of a rating table is."""

import re
from collections import Counter
from dataclasses import dataclass
from unicodedata import normalize

from petveil.errors import PetveilError
from petveil.storage.tables import Table, normalise

ID = "(_?(id|name|no|number))?"
READER = f"(reader|rater|observer|annotator|judge|radiologist){ID}"
# Where several columns could name the item, the first pattern that matches wins.
ITEMS = (f"item{ID}", f"pair{ID}", f"(image|lesion){ID}", f"(case|scan){ID}", f"(subject|patient){ID}", "id")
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
MISSING = frozenset(("", "na", "n/a", "nan", "null", "none", "-", "–", ".", "skip", "skipped"))
FORMS = (
    "a rating table has the columns reader, item (or image_a and image_b) and rating (or one for each attribute, "
    "and overall); or item (or image_a and image_b) and one column for each reader"
)


@dataclass(frozen=True)
class Layout:
    """Column numbers. With no `reader` the table is wide, and each of `values` is a reader's column."""

    reader: int | None
    item: list[int]
    attribute: int | None
    values: list[int]
    ignored: list[int]


def is_header(cells: list[str]) -> bool:
    """A line of export details such as "Reader,Ann" has too few cells, or a number in one."""
    names_item = any(_find(cells, pattern) for pattern in (*ITEMS, IMAGE_A, IMAGE_B))
    return sum(map(bool, cells)) >= 3 and bool(names_item or (_find(cells, READER) and _find(cells, RATING)))


def is_bare_header(cells: list[str]) -> bool:
    """The header of a wide table with no item column: numbered readers, such as reader_1 and reader_2."""
    return len(_find(cells, rf"({READER}_?|r)([a-z]|\d+)")) >= 2


def number(cell: str) -> float | None:
    try:
        return float(normalize("NFKC", cell).replace(",", ".").replace("−", "-").replace("_", " "))
    except ValueError:
        return None


def find_layout(table: Table, scale: tuple[int, int], ignore: tuple[str, ...], source: str) -> Layout:
    skipped = [normalise(name) for name in ignore]
    if unknown := [name for name in skipped if name not in table.columns]:
        raise PetveilError(f"{source}: there is no column {unknown[0]!r} to ignore")
    columns = ["" if name in skipped else name for name in table.columns]
    reader, attribute = _find(columns, READER)[:1], _find(columns, ATTRIBUTE)
    rating, overall = _find(columns, RATING), _find(columns, OVERALL)
    item = _find(columns, IMAGE_A)[:1] + _find(columns, IMAGE_B)[:1]
    if len(item) == 1:
        raise PetveilError(f"{source}: {table.titles[item[0]]} names one image of a pair, but no column the other")
    naming = [found for pattern in ITEMS for found in _find(columns, pattern)]
    item = item or naming[:1]
    if reader and not item:
        raise PetveilError(f"{source}: no column says which item was rated; {FORMS}")
    if not reader and (rating or overall):
        raise PetveilError(f"{source}: no column says which reader rated; {FORMS}")
    if len(item) == 1:
        _check_item_is_enough(table, item[0], [at for at in naming[1:] if columns[at] != "id"], source)
    if len(rating) > 1 and not overall:
        raise PetveilError(f"{source}: {' and '.join(table.titles[at] for at in rating)} could each be the rating")

    roles = {*reader, *item, *attribute, *_find(columns, "|".join(BOOKKEEPING))}
    others = [at for at in range(len(columns)) if at not in roles]
    if reader and rating and not overall:
        values = rating
    else:
        barred = _not_ratings(columns)
        values = [at for at in others if at in overall or (at not in barred and _holds_ratings(table, at, scale))]
    if not values:
        raise PetveilError(f"{source}: no column holds ratings from {scale[0]} to {scale[1]}; {FORMS}")
    if reader and attribute and len(values) > 1:
        raise PetveilError(f"{source}: beside an attribute column there must be one column of ratings, named rating")
    ignored = [at for at in others if at not in values and table.columns[at] not in skipped]
    return Layout(next(iter(reader), None), item, next(iter(attribute), None), values, ignored)


def _find(columns: list[str], pattern: str) -> list[int]:
    return [at for at, name in enumerate(columns) if re.fullmatch(pattern, name)]


def _not_ratings(columns: list[str]) -> list[int]:
    """In an export of `readers collect`, every column beside its own is an attribute, whatever its name."""
    if set(BOOKKEEPING) <= set(columns):
        return _find(columns, "")
    has_statistics = _find(columns, SUMMARY) or {"min", "max"} <= set(columns)
    return _find(columns, "|".join((NOT_RATINGS, READER, *ITEMS, STATISTICS if has_statistics else "", "")))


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
    filled = Counter(cells[column] for _, cells in table.rows)
    counted = [(number(cell), count) for cell, count in filled.items() if cell.lower() not in MISSING]
    numbers = [(value, count) for value, count in counted if value is not None]
    mostly_numbers = 2 * sum(count for _, count in numbers) >= sum(count for _, count in counted)
    return mostly_numbers and any(scale[0] <= value <= scale[1] for value, _ in numbers)

"""Read the dates in a table's cells, as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Literal

Order = Literal["dmy", "mdy"]
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)"
)
_DAY, _YEAR, _GAP = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<year>\d{4}|\d\d)", r"[-/., ]{0,2}"
_TIME = (
    r"(?:,?[ T](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:\.\d+)?)? ?(?P<half>[ap]m)?"
    r"(?:Z|[+-]\d\d:?\d\d)?)?"
)
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})[-/.] ?(?P<month>\d\d?)[-/.] ?(?P<day>\d\d?)\.?",
        r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-2]\d|3[01])",
        rf"(?P<first>\d\d?)(?P<sign>[-/.]) ?(?P<next>\d\d?)(?P=sign) ?{_YEAR}",
        rf"{_DAY}{_GAP}(?P<month>{_MONTH}){_GAP}{_YEAR}",
        rf"(?P<month>{_MONTH}){_GAP}{_DAY}[-/., ]{{1,2}}{_YEAR}",
    )
]
#: A date, or a month of a year, anywhere in a text.
PART_OF_A_DATE = re.compile(
    rf"\d\d?([-/.])\d\d?\1\d\d|(?<![\d.,])(?:(?:19|20)\d\d[-/]\d\d?|\d\d?[-/](?:19|20)\d\d)(?!\d)"
    rf"|(?<![a-z]){_MONTH}{_GAP}\d|\d{_GAP}{_MONTH}(?![a-z])|[a-z] \(?(?:19|20)\d\d\b",
    re.IGNORECASE,
)
#: A spreadsheet's count of days, from 1927 to 2091, which shows where a cell has lost its format.
SERIAL = re.compile(r"[1-6]\d{4}(?:\.\d+)?")
SERIAL_ZERO = datetime(1899, 12, 30)


def parts_of(cell: str) -> dict[str, str] | None:
    found = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    return found.groupdict("") if found else None


def orders_shown(cells: Iterable[str]) -> set[Order]:
    """What these cells show of whether the day or the month comes first. Nobody puts a month first before a dot."""
    shown: set[Order] = set()
    for parts in filter(None, map(parts_of, cells)):
        if "first" in parts and int(parts["next"]) > 12:
            shown.add("mdy")
        elif "first" in parts and (int(parts["first"]) > 12 or parts["sign"] == "."):
            shown.add("dmy")
    return shown


def read_date(cell: str, order: Order | None, *, is_birth: bool) -> str:
    """In ISO 8601, with the time of day if it has one. A ValueError says what is wrong with the cell."""
    if not (parts := parts_of(cell)):
        if not SERIAL.fullmatch(cell):
            raise ValueError("is not a whole date, so it cannot be moved; write it as 2024-03-31, or clear it")
        return _iso(SERIAL_ZERO + timedelta(seconds=round(float(cell) * 86400)))
    if "first" in parts:
        if not order and int(parts["first"]) != int(parts["next"]):
            raise ValueError("could have the day or the month first; say which with --dates dmy or --dates mdy")
        parts["day"], parts["month"] = (
            (parts["next"], parts["first"]) if order == "mdy" else (parts["first"], parts["next"])
        )
    month = int(parts["month"]) if parts["month"].isdigit() else MONTHS.index(parts["month"][:3].lower()) + 1
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        if is_birth:
            raise ValueError("has no century; save the years with four digits")
        year += 2000 if 2000 + year <= date.today().year + 1 else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    try:
        moment = datetime(year, month, int(parts["day"]), hour, int(parts["minute"] or 0), int(parts["second"] or 0))
    except ValueError:
        raise ValueError("is no date that exists") from None
    if not 1880 < year < 2200:
        raise ValueError("seems to stand for no date, and once moved would give the shift away; clear it")
    return _iso(moment)


def moved(cell: str, days: int) -> str:
    """Of a cell as `read_date` gave it, or one that holds a word such as `unknown`."""
    return _iso(datetime.fromisoformat(cell) + timedelta(days=days)) if cell[:1].isdigit() else cell


def _iso(moment: datetime) -> str:
    return moment.date().isoformat() if moment.time() == time() else moment.isoformat(" ")

"""Put a patient's visits in order, since their pseudonyms do not sort. No date or hour of the day is kept."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import NamedTuple

from petveil.storage.release.companions.times import DAY, moment

#: Where a subject's first session is put. BIDS marks shifted dates by a year before 1925.
FIRST_SESSION = datetime(1900, 1, 1)
#: In days. A longer gap is from a made-up date, and would give the true one away.
LONGEST_FOLLOW_UP = 25 * 365
_YEAR_FIRST = re.compile(r"(?<!\d)((?:18|19|20)\d\d)[-_./]?([01]\d)[-_./]?([0-3]\d)(?:[T_ ]?(\d{6}))?(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)([0-3]?\d)[-_./]([0-3]?\d)[-_./]((?:18|19|20)\d\d)(?!\d)")
#: The Cancer Imaging Archive puts the month first.
_TCIA = re.compile(r"\d\d-\d\d-\d{4}-.*-\d{5}")
_STAGES = ("screening", "baseline bl pre test first", "interim mid second", "post retest third", "followup fu")
_STAGE = {word: rank for rank, words in enumerate(_STAGES) for word in words.split()}
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}


class Visit(NamedTuple):
    """`number` counts from 1. `days` have passed since the first visit, where dates tell."""

    number: int
    days: int | None = None


def order_visits(studies: list[str], acquired: Mapping[str, str]) -> dict[str, Visit]:
    """By the times at which they were `acquired`, or else by their names. Empty where neither gives one order."""
    moments = {study: found for study in studies if (found := moment(acquired.get(study)))}
    if len(moments) == len(studies):
        return _by_date({study: (day, second or 0) for study, (day, second) in moments.items()})
    is_tcia = all(map(_TCIA.fullmatch, studies))
    dated = [_dates(studies, month_first=month_first) for month_first in ((True,) if is_tcia else (True, False))]
    if readings := [_by_date(dates) for dates in dated if dates]:
        first, last = readings[0], readings[-1]
        if any(first[study].number != last[study].number for study in studies):
            return {}
        return {study: visit if visit == last[study] else Visit(visit.number) for study, visit in first.items()}
    return _by_name(studies)


def shifted_times(acquired: Mapping[str, str]) -> dict[str, str]:
    """BIDS's `acq_time`s, with the first at FIRST_SESSION. One bare date among them makes all count in whole days."""
    moments = {study: found for study, text in acquired.items() if (found := moment(text))}
    is_shifted = (FIRST_SESSION.toordinal(), 0) in moments.values()
    is_exact = is_shifted or all(second for _, second in moments.values())
    seconds = {study: day * DAY + (second or 0) * is_exact for study, (day, second) in moments.items()}
    start = min(seconds.values(), default=0)
    gaps = {study: at - start for study, at in seconds.items()}
    if max(gaps.values(), default=0) > LONGEST_FOLLOW_UP * DAY:
        return {}
    return {study: (FIRST_SESSION + timedelta(seconds=gap)).isoformat() for study, gap in gaps.items()}


def _dates(studies: list[str], *, month_first: bool) -> dict[str, tuple[int, int]]:
    dates = {}
    for study in studies:
        with suppress(ValueError):
            if found := _YEAR_FIRST.search(study):
                dates[study] = date(*map(int, found.groups()[:3])).toordinal(), int(found[4] or 0)
            elif found := _YEAR_LAST.search(study):
                month, day = (found[1], found[2]) if month_first else (found[2], found[1])
                dates[study] = date(int(found[3]), int(month), int(day)).toordinal(), 0
    return dates if len(dates) == len(studies) else {}


def _by_date(dates: dict[str, tuple[int, int]]) -> dict[str, Visit]:
    order = sorted(set(dates.values()))
    is_true = order[-1][0] - order[0][0] <= LONGEST_FOLLOW_UP
    return {s: Visit(order.index(at) + 1, at[0] - order[0][0] if is_true else None) for s, at in dates.items()}


def _by_name(studies: list[str]) -> dict[str, Visit]:
    """`visit2` precedes `visit10`, and `baseline` precedes `week6`; nothing says whether `a7` precedes `b2`."""
    keys, series = {}, set()
    for study in studies:
        name = re.sub(r"^ses-|[\W_]", "", study.casefold())
        if not (found := re.fullmatch(r"([a-z]*)([0-9]{0,4})([a-z]*)", name)):
            return {}
        word, number = found[1] + found[3], int(found[2] or 0)
        if word in _STAGE:
            keys[study] = _STAGE[word], number
        elif found[2]:
            unit = _DAYS_IN.get(word.removesuffix("s"))
            keys[study] = _STAGE["interim"], number * (unit or 1)
            series.add("day" if unit else word)
        else:
            return {}
    if len(series) > 1:
        return {}
    order = sorted(set(keys.values()))
    return {study: Visit(order.index(key) + 1) for study, key in keys.items()}

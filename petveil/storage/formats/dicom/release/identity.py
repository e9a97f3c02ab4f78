"""What the key makes of one patient's UIDs and dates. It is the same in every batch, so it must never change."""

import re
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

from petveil.storage.digests import keyed_digest

FEWEST_DAYS, MOST_DAYS = 366, 3652
_DATE_TIME = re.compile(r"([0-9]{4})\.?([0-9]{2})\.?([0-9]{2})((?:[0-9]{2}){0,3}(?:\.[0-9]{1,6})?(?:[+-][0-9]{4})?)")


@dataclass(frozen=True)
class Identity:
    key: bytes = field(repr=False)
    pseudonym: str

    @cached_property
    def shift(self) -> timedelta:
        number = int(keyed_digest(self.key, "dicom days", self.pseudonym), 16)
        return -timedelta(days=FEWEST_DAYS + number % (MOST_DAYS - FEWEST_DAYS + 1))

    def uid(self, source: str) -> str:
        """Under 2.25, the root for UUIDs, so it is marked as one of version 8."""
        number = int(keyed_digest(self.key, "dicom uid", source)[:32], 16)
        return f"2.25.{number & ~(0xF << 76 | 0x3 << 62) | 0x8 << 76 | 0x2 << 62}"

    def moved(self, text: str) -> str:
        """A date or date-time. What is not a whole date cannot be moved, and is emptied."""
        if not (found := _DATE_TIME.fullmatch(text)):
            return ""
        try:
            day = date(int(found[1]), int(found[2]), int(found[3])) + self.shift
        except ValueError, OverflowError:
            return ""
        return day.isoformat().replace("-", "") + found[4]

    def folder(self, study: str, series: str) -> str:
        """Where a series' files go, below the released cohort."""
        study, series = (keyed_digest(self.key, "dicom folder", name)[:12] for name in (study, series))
        return f"{self.pseudonym}/study-{study}/series-{series}"

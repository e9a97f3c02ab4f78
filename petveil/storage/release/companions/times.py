"""One rule for a study's times: count them all from its first event, which keeps every gap and no hour of the day.

The hour helps to find a patient in a timetable. It stands in clock times, and also in offsets from a `TimeZero` that
is midnight.
"""

import re
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

HOUR, DAY = 3600, 86_400
LONGEST_UPTAKE = 60 * DAY
ZERO, INJECTION = "TimeZero", "RadiopharmaceuticalStartTime"
SCAN_CLOCKS = ("AcquisitionTime", "SeriesTime")
ASSAY_CLOCKS = ("MolarActivityMeasTime", "SpecificRadioactivityMeasTime")
CLOCK_KEYS = (ZERO, INJECTION, *SCAN_CLOCKS, *ASSAY_CLOCKS)
SCAN_OFFSETS = ("ScanStart", "FrameTimesStart", "FrameReferenceTime")
OFFSET_KEYS = (
    *SCAN_OFFSETS,
    *("InjectionStart", "InjectionEnd", "InfusionStart", "ImageDecayCorrectionTime", "PharmaceuticalDoseTime"),
)
#: Marks a sidecar whose times are counted from an event that it does not hold, such as another scan's start.
COUNTED = {"TimesCountedFrom": "the first event of the study"}
_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):?([0-5][0-9]):?([0-5][0-9])(\.[0-9]*)?")
_DATE = re.compile(r"([0-9]{4})-?([0-9]{2})-?([0-9]{2})(?:[T ]?([0-9:.]+)(?:Z|[-+][0-9:]{4,5})?)?")


class Times(NamedTuple):
    """A sidecar's time keys as they may be released, and the seconds that were taken from its offsets."""

    keys: dict[str, Any]
    shift: float = 0


class _Timeline(NamedTuple):
    """`clocks` are in seconds from one midnight, so the next morning's are over a day."""

    offsets: dict[str, Any]
    shift: float
    clocks: dict[str, float]
    is_by_the_clock: bool


def study_times(sidecars: list[dict[str, Any]]) -> list[Times]:
    """For each of one study's sidecars. Applying this to its own result changes nothing."""
    counted = []
    for sidecar, times in zip(sidecars, _count(sidecars), strict=True):
        if sidecar.items() >= COUNTED.items():
            clocks = {key: at for key in CLOCK_KEYS if (at := _seconds(sidecar.get(key))) is not None}
            counted.append(Times(_offsets(sidecar) | {key: _clock(at) for key, at in clocks.items()} | COUNTED))
        else:
            stands_alone = _count([times.keys])[0].keys == times.keys
            counted.append(times if stands_alone else Times(times.keys | COUNTED, times.shift))
    return counted


def moment(text: object) -> tuple[int, int | None] | None:
    """The day's number and the second of that day, from an ISO or DICOM date with or without its time."""
    if found := _DATE.fullmatch(str(text)):
        with suppress(ValueError):
            return date(*map(int, found.groups()[:3])).toordinal(), _seconds(found[4])
    return None


def _count(sidecars: list[dict[str, Any]]) -> list[Times]:
    lines = list(map(_timeline, sidecars))
    shared = [line for line in lines if line.is_by_the_clock]
    starts = [min(line.clocks.values()) for line in shared]
    injected = [at for at, line in zip(starts, shared, strict=True) if INJECTION in line.clocks or line.offsets]
    # Sidecars seldom give the day. A scan may precede the injection by hours, or follow it the next morning.
    anchor, lead = (injected[0], 6 * HOUR) if injected else (next(iter(starts), 0), 12 * HOUR)
    first = min((_unwrap(at, anchor, lead) for at in starts), default=0)
    counted = []
    for line in lines:
        origin = first if line.is_by_the_clock else min(line.clocks.values(), default=0)
        counted.append(Times(line.offsets | {key: _clock(at - origin) for key, at in line.clocks.items()}, line.shift))
    return counted


def _timeline(sidecar: dict[str, Any]) -> _Timeline:
    clocks, days = _clocks(sidecar)
    zero = clocks.pop(ZERO, 0)
    # A made-up midnight beside a true time would give that time away as their gap.
    is_far = all(HOUR < at < DAY - HOUR for at in clocks.values() if at) and any(clocks.values())
    clocks = {key: at for key, at in clocks.items() if at or key == INJECTION or not is_far}
    is_by_the_clock = bool(zero or clocks) and all(clocks.values())
    scan_clock = next((clocks[key] for key in SCAN_CLOCKS if key in clocks), None)

    offsets = _offsets(sidecar) if zero else _from_midnight(_offsets(sidecar), scan_clock)
    injection, scan = _start(offsets, "InjectionStart"), _start(offsets, *SCAN_OFFSETS)
    starts = [start for start in (injection, scan) if start is not None]
    if not zero and not starts:
        starts = [start for key in offsets if (start := _start(offsets, key)) is not None]
    # Only a true TimeZero with one offset is itself the other event.
    shift = 0 if 0 in starts or (zero and len(starts) < 2) else min(starts, default=0)

    if not zero and clocks:
        pairs = ((scan_clock, scan), (clocks.get(INJECTION), injection))
        implied = next((clock - offset for clock, offset in pairs if clock is not None and offset is not None), None)
        if implied is not None:
            is_truly_midnight = shift > HOUR and abs(_unwrap(implied, 0, DAY / 2)) < HOUR
            zero = 0 if is_truly_midnight else implied
        elif not starts:
            zero = clocks.get(INJECTION, min(clocks.values()))
        elif shift <= 0:
            # Nothing ties these clocks to the offsets, so their gap from TimeZero would be the hour itself.
            clocks, is_by_the_clock = {}, False
    if ZERO in sidecar:
        clocks[ZERO] = zero + shift

    reference = clocks.get(INJECTION, zero + injection if injection is not None else next(iter(clocks.values()), 0))
    if INJECTION not in clocks and injection is None and ZERO in clocks:
        reference = clocks[ZERO]
    leads = dict.fromkeys(ASSAY_CLOCKS, 12 * HOUR) | {ZERO: max(injection or 0, 0) + HOUR}
    clocks = {key: _unwrap(at, reference, leads.get(key, HOUR)) for key, at in clocks.items()}
    offsets = {key: _moved(value, -shift) for key, value in offsets.items()}
    if not offsets and (gap := _days_apart(clocks, days)):
        # A clock cannot show the days that pass before a zirconium-89 scan.
        offsets, clocks[ZERO] = {"InjectionStart": 0, "ScanStart": gap}, clocks[INJECTION]
    return _Timeline(offsets, shift, clocks, is_by_the_clock and bool(clocks))


def _from_midnight(offsets: dict[str, Any], scan_clock: float | None) -> dict[str, Any]:
    """An injection hours after a TimeZero of midnight is a time of day. Put the other offsets on the same footing."""
    injection = _start(offsets, "InjectionStart")
    scan = _start(offsets, "ScanStart") or _start(offsets, "FrameTimesStart")
    first = scan if injection is None else injection
    if first is None or first <= HOUR:
        return offsets
    scan = scan or scan_clock
    scan = None if scan is None else scan + DAY * (scan < first - HOUR)
    mended = {}
    for key, value in offsets.items():
        start = _start(offsets, "FrameTimesStart" if key == "FrameReferenceTime" else key, key)
        if start is None or start >= first - HOUR or (start and key == "PharmaceuticalDoseTime"):
            mended[key] = value
        elif start:
            mended[key] = _moved(value, DAY)
        elif key in SCAN_OFFSETS and scan is not None:
            mended[key] = _moved(value, scan)  # It was counted from the scan's own start.
    return mended


def _clocks(sidecar: dict[str, Any]) -> tuple[dict[str, float], dict[str, int]]:
    """The second of the day and, where it is given, the day's number, by key."""
    clocks: dict[str, float] = {}
    days = {}
    for key in CLOCK_KEYS:
        event = key.removesuffix("Time")
        day, second = moment(sidecar.get(f"{event}DateTime")) or moment(sidecar.get(f"{event}Date")) or (None, None)
        if (at := _seconds(sidecar.get(key))) is not None or (at := second) is not None:
            clocks[key] = at
        if day is not None:
            days[key] = day
    return clocks, days


def _days_apart(clocks: dict[str, float], days: dict[str, int]) -> float:
    """The seconds from injection to scan, if the dates put a day or more between them. Else 0."""
    scan = next((key for key in SCAN_CLOCKS if key in days and key in clocks), None)
    if scan is None or INJECTION not in days or INJECTION not in clocks:
        return 0
    gap = (days[scan] - days[INJECTION]) * DAY + clocks[scan] % DAY - clocks[INJECTION] % DAY
    return gap if DAY - HOUR <= gap <= LONGEST_UPTAKE else 0


def _offsets(sidecar: dict[str, Any]) -> dict[str, Any]:
    def is_offset(value: Any) -> bool:
        return value == "n/a" or (type(value) in (int, float) and abs(value) < 1e12)

    given = {key: sidecar[key] for key in OFFSET_KEYS if key in sidecar}
    return {key: at for key, at in given.items() if all(map(is_offset, at if isinstance(at, list) else [at]))}


def _start(offsets: dict[str, Any], *keys: str) -> float | None:
    """The first number under the first of these keys that has one."""
    values = (offsets.get(key, []) for key in keys)
    return next((at for value in values for at in (value if isinstance(value, list) else [value]) if at != "n/a"), None)


def _moved(value: Any, seconds: float) -> Any:
    if isinstance(value, list):
        return [_moved(item, seconds) for item in value]
    return value if value == "n/a" or not seconds else round(value + seconds, 6)


def _unwrap(at: float, reference: float, lead: float) -> float:
    """This time of day, within the 24 hours that start `lead` before the reference."""
    return (at - reference + lead) % DAY - lead + reference


def _seconds(text: object) -> int | None:
    found = _CLOCK.fullmatch(str(text))
    return int(found[1]) * HOUR + int(found[2]) * 60 + int(found[3]) if found else None


def _clock(seconds: float) -> str:
    whole = round(seconds) % DAY
    return f"{whole // HOUR:02}:{whole // 60 % 60:02}:{whole % 60:02}"

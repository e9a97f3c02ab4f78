"""Group records into patients, studies and series, and split each series into the scans that it holds."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from petveil.storage.formats.dicom.records import Facts, Kind, Layout, Plane, Record, normal_of
from petveil.terms import Modality

SAME_POSITION_MM = 0.02
#: These are no scans, but may outline the face of one.
OUTLINES = frozenset({Kind.STRUCTURES, Kind.SEGMENTS, Kind.DOSE})
_MODALITIES = {"CT": Modality.CT, "PT": Modality.PET, "MR": Modality.MR}


class Image(NamedTuple):
    """One frame of a file."""

    record: Record
    frame: int

    @property
    def plane(self) -> Plane:
        return self.record.planes[self.frame]


@dataclass(frozen=True)
class Series:
    """A series, or one part of a series that holds several things. It pickles, so it can be sent to a worker."""

    facts: Facts
    records: tuple[Record, ...]
    #: A volume's or dose grid's images: by time, and then by position along the planes' normal.
    frames: tuple[tuple[Image, ...], ...] = ()
    #: Why it cannot be assessed, in words that hold no path; and the file at fault, if it is one.
    cause: str = ""
    culprit: str = ""
    #: Who it is of; the same in every batch.
    patient: str = ""
    part: int = 0
    #: The volume that a mask or a dose grid belongs to, once that has been chosen.
    reference: Series | None = None

    @property
    def id(self) -> str:
        """The same whatever else the export holds, where that can be."""
        name = self.facts.series or self.records[0].name
        if self.kind in OUTLINES:
            name += f"#{self.records[0].instance}"
        return f"{name}#{self.part}" if self.part else name

    @property
    def fault(self) -> str:
        return f"{self.culprit}: {self.cause}" if self.culprit else self.cause

    @property
    def kind(self) -> Kind:
        return self.facts.kind

    @property
    def modality(self) -> Modality:
        if self.kind in OUTLINES:
            return Modality.LABEL
        return _MODALITIES.get(self.facts.modality, Modality.UNKNOWN)


def group(records: Iterable[Record]) -> list[Series]:
    """Everything in an export, in an order that does not depend on its files' names."""
    by_role = _by((r for r in records if r.facts.kind != Kind.FOREIGN), lambda r: r.facts.kind == Kind.EXPECTED)
    present = by_role[False]
    instances = {"", *(record.instance for record in present)}
    missing = _by((each for each in by_role[True] if each.instance not in instances), lambda each: each.facts.series)
    by_series = _by(present, lambda each: (each.facts.series, each.facts.study, each.facts.patient_id))
    nameless = [record for key in list(by_series) if not key[0] for record in by_series.pop(key)]
    strays = _strays_by_series(nameless, by_series)
    parts: dict[str, list[Series]] = defaultdict(list)
    for key in sorted(by_series):
        fault = _fault_of(strays.get(key, []))
        if absent := missing.get(key[0]):
            cause = "the DICOMDIR lists files that are not there, so this series is cut short or still arriving"
            fault = _Fault(cause, absent[0].name)
        parts[key[0]] += _split(by_series[key], fault)
    namesakes = _by((series for each in parts.values() for series in each), lambda series: series.id)
    found = [replace(series, part=part) for each in namesakes.values() for part, series in enumerate(each)]
    for name in sorted(missing.keys() - parts.keys()):
        listed = missing[name][0]
        cause = "the DICOMDIR lists a series, but none of its files is there"
        found.append(Series(listed.facts._replace(kind=Kind.UNKNOWN), (listed,), (), cause, listed.name))
    for record in nameless:
        facts = record.facts if record.facts.kind == Kind.LEFT_OUT else record.facts._replace(kind=Kind.UNKNOWN)
        found.append(Series(facts, (record,), (), *_fault_of([] if facts.left_out_as else [record])))
    return _with_patients(found)


def drawn_on(mask: Series, candidates: Sequence[Series]) -> list[Series]:
    """The volumes that a mask or dose grid belongs to: those that it names, or else all in its frame of reference."""
    volumes = [each for each in candidates if each.kind == Kind.VOLUME and each.patient == mask.patient]
    space = mask.facts.frame_of_reference
    named = [each for each in volumes if each.facts.series == mask.facts.drawn_on]
    return named or [each for each in volumes if space and each.facts.frame_of_reference == space]


def _by[T, K: Hashable](things: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups


def _strays_by_series[K](nameless: list[Record], by_series: dict[K, list[Record]]) -> dict[K, list[Record]]:
    """A file that ends before it names its series is taken to be of the only series in its folder, if there is one."""

    def folder(record: Record) -> str:
        return posixpath.dirname(record.name)

    strays = _by((record for record in nameless if record.fault and not record.facts.left_out_as), folder)
    owners = defaultdict(set)
    for key, records in by_series.items() if strays else ():
        for place in set(map(folder, records)) & strays.keys():
            owners[place].add(key)
    return {keys.pop(): strays[place] for place, keys in owners.items() if len(keys) == 1}


def _with_patients(found: list[Series]) -> list[Series]:
    """A study's volumes say whose it is, as masks come from other programs, which leave out the issuer or hospital."""
    scopes: dict[tuple[str, str], str] = {}
    for facts in sorted((series.facts for series in found), key=lambda facts: facts.kind != Kind.VOLUME):
        for link in filter(None, (facts.study, facts.frame_of_reference)):
            scopes.setdefault((facts.patient_id, link), facts.patient_scope)

    def patient(facts: Facts) -> str:
        link = facts.study if facts.kind == Kind.VOLUME else facts.frame_of_reference or facts.study
        scope = scopes.get((facts.patient_id, link), "")
        return f"{facts.patient_id} ({scope})" if scope else facts.patient_id

    return [replace(series, patient=patient(series.facts)) for series in found]


class _Fault(NamedTuple):
    cause: str = ""
    culprit: str = ""


def _fault_of(records: Iterable[Record]) -> _Fault:
    return next((_Fault(each.fault, each.name) for each in records if each.fault), _Fault())


def _split(records: list[Record], fault: _Fault) -> Iterator[Series]:
    # A whole copy of an instance makes up for a damaged one. Careless anonymisers give many slices one UID.
    whole = {(each.instance, _content_of(each)): each for each in records if not each.fault}
    names = {instance for instance, _ in whole}
    damaged = [each for each in records if each.fault and each.instance not in names]
    kept = sorted([*whole.values(), *damaged], key=lambda record: (record.instance, record.facts.drawn_on, record.size))
    by_use = _by(kept, lambda record: record.facts.left_out_as)
    used = by_use.pop("", [])
    fault = own if (own := _fault_of(used)).cause else fault
    if used and fault.cause:
        yield Series(used[0].facts, tuple(used), (), *fault)
    else:
        yield from _scans([record for record in used if record.facts.kind == Kind.VOLUME])
        for record in used:
            if record.facts.kind == Kind.DOSE:
                yield from _scans([record])
            elif record.facts.kind != Kind.VOLUME:
                yield Series(record.facts, (record,))
    for _, left_out in sorted(by_use.items()):
        yield Series(left_out[0].facts, tuple(left_out))


def _content_of(record: Record) -> Hashable:
    """What tells two files with one UID apart, as far as the index knows."""
    if record.facts.kind in (Kind.STRUCTURES, Kind.SEGMENTS):
        return record.facts.drawn_on, record.size
    return tuple((plane.position, plane.order[:4]) for plane in record.planes)


def _scans(records: list[Record]) -> Iterator[Series]:
    images = [Image(record, frame) for record in records for frame in range(len(record.planes))]
    alike = _alike({image.plane.layout: None for image in images})
    stacks = _by(images, lambda image: (image.record.facts.frame_of_reference, alike[image.plane.layout]))
    directions = Counter(_direction(stack[0]) for stack in stacks.values())
    lone = []
    for stack in sorted(stacks.values(), key=len, reverse=True):
        # One image that faces its own way is a localizer, or a view of a turning projection.
        if len(stack) == 1 < len(stacks) and directions[_direction(stack[0])] == 1:
            lone += stack
        else:
            yield from _stacks(stack)
    if lone:
        yield Series(lone[0].record.facts._replace(kind=Kind.LEFT_OUT, left_out_as="localizer"), _records_of(lone))


def _direction(image: Image) -> tuple[float, ...]:
    return tuple(round(cosine, 2) for cosine in image.plane.layout.orientation)


def _alike(layouts: Iterable[Layout]) -> dict[Layout, int]:
    """Numbers the grids. Scanners round one series' directions differently from slice to slice."""
    grids = np.empty((0, 10))
    numbers = {}
    for layout in layouts:
        grid = np.array([layout.rows, layout.columns, *layout.spacing, *layout.orientation])
        matches = np.flatnonzero(np.abs(grids - grid).max(1) < 1e-3)
        numbers[layout] = int(matches[0]) if len(matches) else len(grids)
        if not len(matches):
            grids = np.vstack([grids, grid])
    return numbers


def _stacks(images: list[Image]) -> Iterator[Series]:
    """Where positions repeat, they are echoes or image types, then times, or else acquisitions that overlap."""
    facts = images[0].record.facts
    heights = np.array([image.plane.position for image in images]) @ normal_of(images[0].plane.layout)
    order = np.argsort(heights, kind="stable")
    places = np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_POSITION_MM) + 1)
    repeats = set(map(len, places))
    parts: dict = {}
    if repeats != {1}:
        parts = _by(images, lambda image: image.plane.layout.contrast)
        if len(parts) == 1 and len(repeats) > 1 and facts.modality != "PT":
            parts = _by(images, lambda image: image.plane.acquisition)
    if len(parts) > 1:
        for key in sorted(parts):
            yield from _stacks(parts[key])
    elif len(repeats) > 1:
        cause = "some of its positions have more images than others: it is cut short, or still arriving"
        yield Series(facts, _records_of(images), cause=cause)
    else:
        times = [sorted((images[i] for i in place), key=lambda image: image.plane.order) for place in places]
        yield Series(facts, _records_of(images), tuple(zip(*times, strict=True)))


def _records_of(images: list[Image]) -> tuple[Record, ...]:
    return tuple({id(image.record): image.record for image in images}.values())

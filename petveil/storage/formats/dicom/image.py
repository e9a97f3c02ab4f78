"""Open a series as the other formats open a file: as one array, with the names of the tags that identify."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.faces.head import SHORTEST_VIEW_MM
from petveil.pipeline.grid import Box
from petveil.storage.files import Location
from petveil.storage.formats import base
from petveil.storage.formats.base import Image, NamedLabel, VoxelLayout
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.hashes import Hashes
from petveil.storage.formats.dicom.masks import Drawn, Mask
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.identifiers import identifying_tags
from petveil.storage.formats.dicom.scan import Scan, Slab
from petveil.storage.formats.dicom.series import Series
from petveil.storage.formats.dicom.suv import suv_factors
from petveil.storage.formats.recognition import Role
from petveil.terms import Modality

ONE_SLICE = "its series has one slice, which is no volume; export the whole series, or leave it out"
NO_SUV = "its SUV cannot be known"
PAST_ITS_SCAN = "one of its labels runs far past its scan's slices, where it cannot be assessed; export the whole scan"


def open_series(root: Location, series: Series, like: VoxelLayout | None = None) -> SeriesImage:
    """A dose grid is opened as a mask of its outline. `like` gives a mask's labels the frames that they have there."""
    if len((series.reference or series).frames[0]) == 1:
        raise ScanError(ONE_SLICE)
    if series.kind == Kind.VOLUME:
        image: SeriesImage = VolumeImage(root, series)
    else:
        image = DoseOutline(root, series) if series.kind == Kind.DOSE else MaskImage(root, series, like)
    image.layout.check_is_scan()
    image.check_size()
    return image


class SeriesImage(Image):
    def __init__(self, series: Series) -> None:
        super().__init__((), ExitStack())
        self.series, self._hashes = series, Hashes()

    @property
    def digest(self) -> str:
        return self._hashes.digest(self.series)

    def _look_at(self, headers: Iterable[Header]) -> None:
        once = {id(header): header for header in headers}.values()
        self.hidden = sorted(set(self.hidden).union(*map(identifying_tags, once)))


class VolumeImage(SeriesImage):
    """Stored values; or real ones, as float32, where slices are unevenly spaced or differ in type.

    With `real`, so is a scan whose slices each have a slope. `factors` multiply each frame's source slices.
    """

    def __init__(
        self, root: Location, series: Series, *, real: bool = False, factors: np.ndarray | None = None
    ) -> None:
        super().__init__(series)
        self.scan, self._factors = Scan(root, series, self._hashes), factors
        codings = [[image.plane.coding for image in frame] for frame in series.frames]
        first, *others = distinct = {coding for frame in codings for coding in frame}
        has_one_slope = not others and first.slope != 0
        self._is_real = (
            not self.scan.is_even
            or len({coding.dtype for coding in distinct}) > 1
            or factors is not None
            or (real and not has_one_slope)
        )
        self.layout = VoxelLayout(self.scan.lattice, self.scan.frames, np.dtype("f4" if self._is_real else first.dtype))
        if not self._is_real and has_one_slope:
            self.layout = replace(self.layout, slope=float(first.slope), intercept=float(first.intercept))
        elif not self._is_real:
            scaling = np.array([[coding[1:] for coding in frame] for frame in codings], float)
            self.layout = replace(self.layout, slice_scaling=scaling)

    def slabs(self) -> Iterator[base.Slab]:
        for frame in range(self.layout.frames):
            slabs = self._looked_at(self.scan.slabs(frame, depth=self.layout.slab_depth))
            if self._is_real:
                parts = _in_steps_of(self.layout.slab_depth, (v for _, v in self.scan.resampled(slabs, self._factors)))
            else:
                parts = ((slab.start, slab.stored) for slab in slabs)
            for start, values in parts:
                yield frame, start, values

    def notes(self) -> list[str]:
        is_pet = self.series.modality == Modality.PET
        return [f"{NO_SUV}: {why}"] if is_pet and (why := suv_factors(self.scan).why_not) else []

    def _looked_at(self, slabs: Iterable[Slab]) -> Iterator[Slab]:
        last = None
        for slab in slabs:
            self._look_at(header for header in slab.headers if header is not last)
            last = slab.headers[-1]
            yield slab


class DoseOutline(VolumeImage):
    """A dose falls to nothing at the skin, so its edge draws the face."""

    def __init__(self, root: Location, series: Series) -> None:
        super().__init__(root, series)
        labels = (NamedLabel(0, 1, "dose", Role.DEVICE),)
        self.layout = VoxelLayout(self.scan.lattice, self.scan.frames, np.dtype("u1"), labels=labels)

    def slabs(self) -> Iterator[base.Slab]:
        for frame in range(self.layout.frames):
            parts = (values != 0 for _, values in self.scan.resampled(self._looked_at(self.scan.slabs(frame))))
            for start, inside in _in_steps_of(self.layout.slab_depth, parts):
                yield frame, start, inside.view(np.uint8)


class MaskImage(SeriesImage):
    """On the lattice of the scan that it was drawn on. Labels that overlap lie in different frames."""

    def __init__(self, root: Location, series: Series, like: VoxelLayout | None = None) -> None:
        super().__init__(series)
        assert series.reference
        self.mask, scan = Mask(root, series, self._hashes), Scan(root, series.reference)
        VoxelLayout(scan.lattice, 1, np.dtype("u1")).check_is_scan()
        self._look_at([self.mask.header])
        reach = self.mask.reach_past(scan)
        if any(reach.get(one.number, 0) > SHORTEST_VIEW_MM / 2 for one in self.mask.labels if one.role != Role.LESION):
            raise ScanError(PAST_ITS_SCAN)
        self.drawn, self.values = list(self.mask.on(scan)), values_of(self.mask)
        if like:
            frames = {label.value: label.frame for label in like.labels}
        else:
            frames = {self.values[number]: layer for number, layer in _layers(self.drawn).items()}
        labels = tuple(
            NamedLabel(frames.get(self.values[one.number], 0), self.values[one.number], one.name, one.role)
            for one in self.mask.labels
        )
        self._frames, dtype = frames, np.min_scalar_type(max(self.values.values(), default=1))
        self.layout = VoxelLayout(scan.lattice, max(frames.values(), default=0) + 1, dtype, labels=labels)

    def slabs(self) -> Iterator[base.Slab]:
        for frame in range(self.layout.frames):
            marks = [
                (one, value) for one in self.drawn if self._frames[value := self.values[one.label.number]] == frame
            ]
            for start, slab in painted(self.layout, marks):
                yield frame, start, slab


def values_of(mask: Mask) -> dict[int, int]:
    """Each label's value in an array, by its number. Some planning systems count from 0, which is the background."""
    numbers = [label.number for label in mask.labels]
    return {number: number or max(numbers) + 1 for number in numbers}


def painted(layout: VoxelLayout, marks: Sequence[tuple[Drawn, int]]) -> Iterator[tuple[int, np.ndarray]]:
    """The first slice and the values of each slab of one frame, with each label set to its value."""
    depth, *plane = layout.lattice.shape
    for start in range(0, depth, layout.slab_depth):
        slab = np.zeros((min(layout.slab_depth, depth - start), *plane), layout.dtype)
        place = (slice(start, start + len(slab)), slice(0, plane[0]), slice(0, plane[1]))
        for drawn, value in marks:
            np.copyto(slab[_shared(place, drawn.box)], value, where=drawn.inside[_shared(drawn.box, place)])
        yield start, slab


def _layers(drawn: Sequence[Drawn]) -> dict[int, int]:
    """By label, the first frame in which it overlaps no other."""

    def overlap(one: Drawn, other: Drawn) -> bool:
        return bool((one.inside[_shared(one.box, other.box)] & other.inside[_shared(other.box, one.box)]).any())

    layers: dict[int, int] = {}
    for at, one in enumerate(drawn):
        taken = {layers[other.label.number] for other in drawn[:at] if overlap(one, other)}
        layers[one.label.number] = min(set(range(len(taken) + 1)) - taken)
    return layers


def _shared(box: Box, other: Box) -> tuple[slice, ...]:
    """The part of a box that another covers too, counted from the first one's corner. It may be empty."""
    ends = ((max(a.start, b.start) - a.start, min(a.stop, b.stop) - a.start) for a, b in zip(box, other, strict=True))
    return tuple(slice(start, max(start, stop)) for start, stop in ends)


def _in_steps_of(depth: int, parts: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """The same slices, `depth` at a time."""
    start, waiting = 0, list[np.ndarray]()
    for plane in (plane for part in parts for plane in part):
        waiting.append(plane)
        if len(waiting) == depth:
            yield start, np.stack(waiting)
            start, waiting = start + depth, []
    if waiting:
        yield start, np.stack(waiting)

"""Open a volume or a dose grid: where its voxels lie, and their values a few slices at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.grid import Box, Lattice
from petveil.storage.files import Location
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.hashes import Hashes
from petveil.storage.formats.dicom.index import read_instance
from petveil.storage.formats.dicom.pixels import Pixels, pixel_format
from petveil.storage.formats.dicom.records import Layout, Record, normal_of
from petveil.storage.formats.dicom.series import Image, Series
from petveil.storage.formats.dicom.sources import Export, naming

#: Multiply by this to go from DICOM's patient coordinates (LPS) to RAS, or back.
TO_RAS = np.array([-1.0, -1.0, 1.0])
SLAB_SLICES = 16
#: Positions are stored as rounded decimals. This is the share of a step that is put down to rounding.
ROUNDING = 0.03
#: Uneven slices are read onto a lattice of at most this many times as many.
MOST_REFINEMENT = 4


@dataclass(frozen=True)
class Slab:
    """Evenly spaced source slices of one time frame, as they are stored."""

    frame: int
    #: Among the source's slices, which are those of `Scan.lattice` only if `Scan.is_even`.
    start: int
    #: Exactly where these slices lie.
    lattice: Lattice
    #: (slices, rows, columns)
    stored: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    images: tuple[Image, ...]
    headers: tuple[Header, ...]

    def values(self) -> np.ndarray:
        """In the scan's units, as float32. Padding keeps its value; `is_padding` tells where it is."""
        values = self.stored.astype(np.float32)
        values *= self.slopes[:, None, None]
        values += self.intercepts[:, None, None]
        return values

    def is_padding(self) -> np.ndarray:
        found = np.zeros(self.stored.shape, bool)
        for index, header in enumerate(self.headers):
            ends = header.numbers("PixelPaddingValue")[:1]
            if ends := ends and ends + header.numbers("PixelPaddingRangeLimit")[:1]:
                limits = np.array(ends).astype(np.int64).astype(pixel_format(header).dtype)
                found[index] = (self.stored[index] >= limits.min()) & (self.stored[index] <= limits.max())
        return found

    def filled(self, where: np.ndarray, values: np.ndarray | float, box: Box = (slice(0, None),) * 3) -> Slab:
        """With `values`, in the scan's units, stored under each slice's own slope. Both broadcast to the box."""
        stored = self.stored.copy()
        part = stored[box]
        chosen, fill = np.broadcast_to(where, part.shape), np.broadcast_to(values, part.shape)
        for at in np.flatnonzero(chosen.any((1, 2))):
            index = box[0].start + at
            wanted = (fill[at][chosen[at]] - self.intercepts[index]) / (self.slopes[index] or np.inf)
            part[at][chosen[at]] = np.clip(np.rint(wanted), *pixel_format(self.headers[index]).limits)
        return replace(self, stored=stored)


def affine_of(layout: Layout, origin: np.ndarray, step: np.ndarray) -> np.ndarray:
    """From (slice, row, column) to RAS. `origin` and `step` are in RAS; with gantry tilt, the result is sheared."""
    along_row, along_column = np.reshape(layout.orientation, (2, 3)) * TO_RAS
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, along_column * layout.spacing[0], along_row * layout.spacing[1], origin])
    return affine


class Scan:
    """Opening reads no file. Arrays are (slices, rows, columns)."""

    def __init__(self, root: Location, series: Series, hashes: Hashes | None = None) -> None:
        if series.cause or not series.frames:
            raise ScanError(series.cause or f"it is not a volume ({series.facts.left_out_as or series.kind})")
        self.series, self.frames = series, len(series.frames)
        self._export = Export(root, hashes)
        self._open: tuple[Record, Header, Pixels] | None = None
        self._layout = layout = series.frames[0][0].plane.layout
        everywhere = np.array([[image.plane.position for image in frame] for frame in series.frames]) * TO_RAS
        self._positions = positions = everywhere[0]
        normal = normal_of(layout) * TO_RAS
        heights = (positions - positions[0]) @ normal
        if len(positions) == 1:
            count, step = 1, normal * (layout.thickness if 1e-3 < layout.thickness < 1e3 else 1)
            self.is_even, places = True, heights
        else:
            line = positions[0] + np.outer(heights / heights[-1], positions[-1] - positions[0])
            if np.abs(everywhere - line).max() > max(layout.spacing) / 2:
                raise ScanError("its slices do not lie along one line, so they are not one volume")
            count, self.is_even = len(heights), _is_even(heights)
            if not self.is_even:
                finest = np.percentile(np.diff(heights), 25, method="lower")
                count = min(round(heights[-1] / finest) + 1, MOST_REFINEMENT * count)
            step = (positions[-1] - positions[0]) / (count - 1)
            places = np.arange(count, dtype=float) if self.is_even else heights / heights[-1] * (count - 1)
        self.lattice = Lattice((count, layout.rows, layout.columns), affine_of(layout, positions[0], step))
        #: Where each source slice lies along the lattice's first axis.
        self.places = places

    def slabs(self, frame: int | None = None, near: slice | None = None, depth: int = SLAB_SLICES) -> Iterator[Slab]:
        """Every source slice once, of one time frame or of each in turn; or the slabs `near` the lattice's slices."""
        runs = list(self._even_runs())
        for time in range(self.frames) if frame is None else (frame,):
            for run in runs:
                for indices in batched(run, depth, strict=False):
                    if not near or (self.places[indices[-1]] > near.start - 1 and self.places[indices[0]] < near.stop):
                        yield self._slab(time, indices[0], indices[-1] + 1)

    def values(self, frame: int = 0, factors: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """Float32 values on `lattice`, as (first slice, slices). Uneven slices are interpolated linearly.

        `factors` has one for each frame and source slice, as `suv_factors` gives them.
        """
        return self.resampled(self.slabs(frame), factors)

    def resampled(self, slabs: Iterable[Slab], factors: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray]]:
        """As `values`, from the slabs of one time frame."""
        wanted = self.source_slices()
        done, before = 0, None
        for slab in slabs:
            values, stop = slab.values(), slab.start + len(slab.stored)
            if factors is not None:
                values *= factors[slab.frame, slab.start : stop, None, None]
            if self.is_even:
                yield slab.start, values
                continue
            known = np.concatenate([values[:1] if before is None else before, values])
            at = wanted[done : np.searchsorted(wanted, stop - 1, "right")] - slab.start + 1
            below = np.minimum(at.astype(int), len(known) - 2)
            weights = (at - below).astype(np.float32)[:, None, None]
            if len(at):
                yield done, known[below] * (1 - weights) + known[below + 1] * weights
            done, before = done + len(at), values[-1:]

    def source_slices(self) -> np.ndarray:
        """For each slice of `lattice`, the index of the source slice there; a fraction between two."""
        return np.interp(np.arange(self.lattice.shape[0]), self.places, np.arange(len(self.places)))

    def header(self, image: Image | None = None) -> Header:
        """An image's header, by default the first's, with an enhanced image's functional groups flattened."""
        image = image or self.series.frames[0][0]
        with naming(image.record.path, image.record.member):
            return self._file(image.record)[0].of_frame(image.frame)

    def headers(self, images: Iterable[Image]) -> Iterator[Header]:
        for some in batched(images, SLAB_SLICES, strict=False):
            self._fetch(some)
            yield from map(self.header, some)

    def _fetch(self, images: Iterable[Image]) -> None:
        records = (image.record for image in images if not (self._open and self._open[0] is image.record))
        self._export.fetch({record.path: record.size for record in records if not record.member})

    def _file(self, record: Record) -> tuple[Header, Pixels]:
        if not self._open or self._open[0] is not record:
            instance = read_instance(self._export, record)
            pixels = Pixels(instance)
            if pixels.format[:3] != (len(record.planes), self._layout.rows, self._layout.columns):
                raise ScanError("it changed while it was being read; run the same command again")
            self._open = record, instance.header, pixels
        return self._open[1:]

    def _even_runs(self) -> Iterator[range]:
        start = 0
        while start < len(self.places):
            stop = len(self.places) if self.is_even else start + 1
            while stop < min(len(self.places), start + SLAB_SLICES) and _is_even(self.places[start : stop + 1]):
                stop += 1
            yield range(start, stop)
            start = stop

    def _slab(self, frame: int, start: int, stop: int) -> Slab:
        images = self.series.frames[frame][start:stop]
        headers, planes = [], []
        self._fetch(images)
        for image in images:
            with naming(image.record.path, image.record.member):
                header, pixels = self._file(image.record)
                headers.append(header)
                planes.append(pixels.frame(image.frame))
        if self.is_even:
            lattice = self.lattice.cropped((slice(start, stop), *(slice(0, side) for side in planes[0].shape)))
        else:
            first, last = self._positions[[start, stop - 1]]
            step = (last - first) / (len(images) - 1) if len(images) > 1 else self.lattice.affine[:3, 0]
            lattice = Lattice((len(images), *planes[0].shape), affine_of(self._layout, first, step))
        slopes, intercepts = np.array([image.plane.coding[1:] for image in images], float).T
        return Slab(frame, start, lattice, np.stack(planes), slopes, intercepts, images, tuple(headers))


def _is_even(heights: np.ndarray) -> bool:
    even, step = np.linspace(heights[0], heights[-1], len(heights), retstep=True)
    return bool(np.abs(heights - even).max() <= ROUNDING * step)

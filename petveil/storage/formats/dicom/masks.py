"""RTSTRUCT and SEG as labels on a scan's lattice."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.grid import Box, Lattice, corners, transform
from petveil.storage.files import Location
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.hashes import Hashes
from petveil.storage.formats.dicom.index import read_instance
from petveil.storage.formats.dicom.pixels import Pixels
from petveil.storage.formats.dicom.records import FARTHEST_MM, Kind, Plane, normal_of, planes_of
from petveil.storage.formats.dicom.scan import TO_RAS, Scan, affine_of
from petveil.storage.formats.dicom.series import Series
from petveil.storage.formats.dicom.sources import Export, naming
from petveil.storage.formats.recognition import Role

#: By RTROIInterpretedType, or by the SNOMED code of a segment's category. "Tissue" is what an editor gives any segment.
_DECLARED = {
    Role.LESION: "GTV CTV PTV ITV 49755003 M-01000",
    Role.BODY: "EXTERNAL",
    Role.ORGAN: "ORGAN OAR AVOIDANCE CAVITY 123037004 91723000 T-D000A",
    Role.DEVICE: "BOLUS FIXATION SUPPORT MARKER 260787004 A-00004",
}
_ROLES = {code: role for role, codes in _DECLARED.items() for code in codes.split()}


class Label(NamedTuple):
    number: int
    #: As typed, so it may name a person.
    name: str
    role: Role


class Drawn(NamedTuple):
    """A label's voxels. Labels may overlap, so each has its own array, cropped to `box`."""

    label: Label
    box: Box
    inside: np.ndarray


class Mask:
    """One RTSTRUCT or SEG file."""

    def __init__(self, root: Location, series: Series, hashes: Hashes | None = None) -> None:
        if series.cause or series.kind not in (Kind.STRUCTURES, Kind.SEGMENTS):
            raise ScanError(series.cause or "it is neither an RTSTRUCT nor a SEG")
        self.series, record = series, series.records[0]
        self.source = record.path, record.member
        with naming(*self.source):
            self.instance = read_instance(Export(root, hashes), record)
            self.header = self.instance.header
            self.labels = list(self._structures() if series.kind == Kind.STRUCTURES else self._segments())
            numbers = {label.number for label in self.labels}
            if len(numbers) < len(self.labels) or not all(0 <= number <= 0xFFFF for number in numbers):
                raise ScanError("its labels' numbers are repeated or absurd")

    def on(self, scan: Scan) -> Iterator[Drawn]:
        """The labels that cover any voxel's centre. Give the scan that the mask was drawn on."""
        with naming(*self.source):
            draw = self._outlined if self.series.kind == Kind.STRUCTURES else self._painted
            for label, slices in draw(scan):
                if drawn := _cropped(label, slices):
                    yield drawn

    def reach_past(self, scan: Scan) -> dict[int, float]:
        """By label, the length in mm over which it lies beyond the scan's first and last slices."""
        to_indices, points = np.linalg.inv(scan.lattice.affine), defaultdict[int, list[np.ndarray]](list)
        with naming(*self.source):
            for item in self.header.sequence("ROIContourSequence"):
                points[item.integer("ReferencedROINumber")] += map(points_of, item.sequence("ContourSequence"))
            for plane, number, values in self.frames() if self.series.kind == Kind.SEGMENTS else ():
                if box := _bounds(values != 0):
                    ends = corners((0, box[0].start, box[1].start), (0, box[0].stop, box[1].stop))
                    for found in np.unique(values).tolist() if number is None else (number,):
                        points[found].append(transform(lattice_of(plane).affine, ends))
        reach = {}
        for number, own in points.items():
            places = transform(to_indices, np.concatenate([np.zeros((0, 3)), *own]))[:, 0]
            beyond = (places[places < -0.5], places[places > scan.lattice.shape[0] - 0.5])
            reach[number] = float(max(np.ptp(side) if len(side) else 0 for side in beyond) * scan.lattice.spacing[0])
        return reach

    def frames(self) -> Iterator[tuple[Plane, int | None, np.ndarray]]:
        """A SEG's frames, each with its segment's number; None in a label map, whose values are the numbers."""
        pixels = Pixels(self.instance)
        is_map = self.header.text("SegmentationType") == "LABELMAP"
        for index, plane in enumerate(planes_of(self.header, pixels.format)):
            number = None if is_map else self.header.of_frame(index).integer("ReferencedSegmentNumber")
            yield plane, number, pixels.frame(index)

    def _structures(self) -> Iterator[Label]:
        structures = self.header.sequence("StructureSetROISequence")
        if len({item.text("ReferencedFrameOfReferenceUID") for item in structures} - {""}) > 1:
            raise ScanError("its structures lie in more than one frame of reference")
        observed = self.header.sequence("RTROIObservationsSequence")
        types = {item.integer("ReferencedROINumber"): item.text("RTROIInterpretedType") for item in observed}
        for item in structures:
            number = item.integer("ROINumber")
            yield Label(number, item.text("ROIName"), _ROLES.get(types.get(number, "").upper(), Role.UNDECLARED))

    def _segments(self) -> Iterator[Label]:
        for item in self.header.sequence("SegmentSequence"):
            category = item.first("SegmentedPropertyCategoryCodeSequence").text("CodeValue")
            if number := item.integer("SegmentNumber"):  # 0 is a label map's background
                yield Label(number, item.text("SegmentLabel"), _ROLES.get(category, Role.UNDECLARED))

    def _outlined(self, scan: Scan) -> Iterator[tuple[Label, dict[int, np.ndarray]]]:
        to_indices = np.linalg.inv(scan.lattice.affine)
        nearest_source = np.rint(scan.source_slices())
        contours: dict[int, list[Header]] = defaultdict(list)
        for item in self.header.sequence("ROIContourSequence"):
            contours[item.integer("ReferencedROINumber")] += item.sequence("ContourSequence")
        for label in self.labels:
            planes = defaultdict(list)
            for contour in contours[label.number]:
                if contour.text("ContourGeometricType").startswith("CLOSED") and len(points := points_of(contour)) > 2:
                    indices = transform(to_indices, points)
                    if np.ptp(indices[:, 0]) > 0.5:
                        raise ScanError("its contours do not lie in this scan's planes")
                    planes[round(float(indices[:, 0].mean()), 1)].append(indices[:, 1:])
            slices: dict[int, np.ndarray] = {}
            for place, polygons in planes.items():
                if -0.5 <= place <= scan.lattice.shape[0] - 0.5:
                    inside = _filled(polygons, scan.lattice.shape[1:])
                    for index in np.flatnonzero(nearest_source == np.abs(scan.places - place).argmin()).tolist():
                        slices[index] = slices.get(index, False) | inside
            yield label, slices

    def _painted(self, scan: Scan) -> Iterator[tuple[Label, dict[int, np.ndarray]]]:
        least = self.header.number("MaximumFractionalValue", 1) / 2
        frames = defaultdict(list)
        for plane, number, values in self.frames():
            for found in np.unique(values).tolist() if number is None else (number,):
                inside = values == found if number is None else values >= max(least, 1)
                if found and (box := _bounds(inside)):
                    frames[found].append((plane, box, inside[box].copy()))
        spacing = abs(self.header.of_frame(0).number("SpacingBetweenSlices", 0))
        for label in self.labels:
            slices: dict[int, np.ndarray] = {}
            for plane, box, inside in frames[label.number]:
                thickness = spacing or plane.layout.thickness
                whole = lattice_of(plane, thickness if 1e-3 < thickness < 1e3 else scan.lattice.spacing[0])
                _paint(slices, scan.lattice, whole.cropped((slice(0, 1), *box)), inside)
            yield label, slices


def points_of(contour: Header) -> np.ndarray:
    """In RAS."""
    numbers = np.array(contour.numbers("ContourData"))
    if len(numbers) % 3 or np.abs(numbers).max(initial=0) > FARTHEST_MM:
        raise ScanError("a contour's points are incomplete or absurd")
    return numbers.reshape(-1, 3) * TO_RAS


def lattice_of(plane: Plane, thickness: float = 1) -> Lattice:
    layout = plane.layout
    affine = affine_of(layout, TO_RAS * plane.position, normal_of(layout) * TO_RAS * thickness)
    return Lattice((1, layout.rows, layout.columns), affine)


def _filled(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres are inside, by the even-odd rule, so that an inner contour is a hole."""
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(each, -1, 0) for each in polygons])
    first, last = np.clip(np.ceil(np.sort([starts[:, 0], ends[:, 0]], 0)), 0, shape[0]).astype(int)
    counts = last - first
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = first[edges] + np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]
    start, step = starts[edges], (ends - starts)[edges]
    columns = np.ceil(start[:, 1] + (rows - start[:, 0]) / step[:, 0] * step[:, 1])
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.clip(columns, 0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, 1)[:, :-1]


def _paint(slices: dict[int, np.ndarray], lattice: Lattice, frame: Lattice, inside: np.ndarray) -> None:
    """Mark the lattice's voxels whose centres fall in a marked pixel of the frame."""
    box = lattice.box_around(transform(frame.affine, corners((0, 0, 0), frame.shape) - 0.5))
    to_frame = np.linalg.inv(frame.affine) @ lattice.affine
    rows, columns = np.ogrid[box[1], box[2]]
    for index in range(box[0].start, box[0].stop):
        depth, row, column = (
            np.floor(a * index + b * rows + c * columns + d + 0.5).astype(int) for a, b, c, d in to_frame[:3]
        )
        hit = (depth == 0) & (row >= 0) & (row < frame.shape[1]) & (column >= 0) & (column < frame.shape[2])
        if hit.any():
            hit[hit] = inside[row[hit], column[hit]]
            slices.setdefault(index, np.zeros(lattice.shape[1:], bool))[box[1:]] |= hit


def _bounds(inside: np.ndarray) -> tuple[slice, slice] | None:
    rows, columns = np.flatnonzero(inside.any(1)).tolist(), np.flatnonzero(inside.any(0)).tolist()
    return (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)) if rows else None


def _cropped(label: Label, slices: dict[int, np.ndarray]) -> Drawn | None:
    slices = {index: inside for index, inside in slices.items() if inside.any()}
    if not slices or not (box := _bounds(np.logical_or.reduce(list(slices.values())))):
        return None
    first, stop = min(slices), max(slices) + 1
    inside = np.zeros((stop - first, *slices[first][box].shape), bool)
    for index, plane in slices.items():
        inside[index - first] = plane[box]
    return Drawn(label, (slice(first, stop), *box), inside)

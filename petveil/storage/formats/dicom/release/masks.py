"""Write a released RTSTRUCT or SEG, in which nothing outlines the face."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from petveil.pipeline.grid import transform
from petveil.storage.formats.dicom.elements import TAGS, Header
from petveil.storage.formats.dicom.encoding import encode_file, header_of
from petveil.storage.formats.dicom.masks import Mask, lattice_of, points_of
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.headers import Cleaner
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.scans import ReleasedFile, released_path, with_pixels
from petveil.storage.formats.dicom.release.words import known_words
from petveil.storage.formats.dicom.scan import TO_RAS
from petveil.storage.formats.dicom.sources import naming

#: How exactly a body's new contour lies on the replacement, and how far from the head's middle that can be.
TOLERANCE_MM, FARTHEST_SKIN_MM = 0.5, 200.0


@dataclass(frozen=True)
class Cut:
    """A defacing, for points (n, 3) in RAS. `holds` tells which lie in its region, all of it within `corners`.

    The labels whose numbers are in `anatomy` lose what they have there. Those of them in `bodies` take the shape of the
    replacement, as the scan does; `depth` tells how far inside that each point lies, and `middle` is within it.
    """

    holds: Callable[[np.ndarray], np.ndarray]
    corners: np.ndarray
    depth: Callable[[np.ndarray], np.ndarray]
    middle: np.ndarray
    anatomy: Collection[int]
    bodies: Collection[int] = ()


def write_mask(mask: Mask, identity: Identity, cut: Cut | None) -> ReleasedFile:
    with naming(*mask.source):
        header = Cleaner(identity, mask.header).released(mask.header)
        if mask.series.kind == Kind.STRUCTURES:
            for _, contour in _contours(mask.header):
                points_of(contour)  # the allow-list would empty a damaged contour without a word
            _name_apart(header.sequence("StructureSetROISequence"))
            for structure in header.sequence("ROIContourSequence"):
                if cut and structure.integer("ReferencedROINumber") in cut.anatomy:
                    _cut_contours(structure, cut)
            content = encode_file(header)
        else:
            content = with_pixels(header, mask.header, list(_cut_frames(mask, cut)))
    return ReleasedFile(released_path(mask.series, identity, 1), content)


def is_cut(written: Mask, source: Mask, cut: Cut | None) -> bool:
    """Whether a mask, as read back, has no anatomy in the region but the replacement, and all else of its source's."""
    if source.series.kind == Kind.SEGMENTS:
        pairs = zip(written.frames(), _cut_frames(source, cut), strict=True)
        return all(np.array_equal(values, wanted) for (_, _, values), wanted in pairs)

    def spared(mask: Mask) -> list[tuple[int, bytes]]:
        contours = ((n, contour) for n, contour in _contours(mask.header) if not cut or n not in cut.anatomy)
        return [(number, points_of(contour).tobytes()) for number, contour in contours]

    def is_clear(number: int, points: np.ndarray) -> bool:
        if not cut or number not in cut.anatomy or not len(inside := points[cut.holds(points)]):
            return True
        return number in cut.bodies and np.abs(cut.depth(inside)).max() <= 2 * TOLERANCE_MM

    are_clear = all(is_clear(number, points_of(contour)) for number, contour in _contours(written.header))
    return are_clear and spared(written) == spared(source)


def _contours(header: Header) -> Iterator[tuple[int, Header]]:
    for structure in header.sequence("ROIContourSequence"):
        for contour in structure.sequence("ContourSequence"):
            yield structure.integer("ReferencedROINumber"), contour


def _name_apart(structures: list[Header]) -> None:
    """Planning systems need each structure to have a name of its own."""
    taken = set()
    for structure in structures:
        name = structure.text("ROIName")
        numbered = (f"{known_words(name[:56]) or 'ROI'}_{number}" for number in count(structure.integer("ROINumber")))
        name = next(each for each in chain([name], numbered) if each and each.lower() not in taken)
        taken.add(name.lower())
        structure.update(header_of(ROIName=name))


def _cut_frames(mask: Mask, cut: Cut | None) -> Iterator[np.ndarray]:
    marked = mask.header.integer("MaximumFractionalValue", 1)
    for plane, number, values in mask.frames():
        if cut and (number is None or number in cut.anatomy):
            box = (lattice := lattice_of(plane)).box_around(cut.corners)
            values = values.copy()
            part = values[None][box]
            points = transform(lattice.cropped(box).affine, np.indices(part.shape).reshape(3, -1).T)
            held = cut.holds(points).reshape(part.shape)
            if number is None:  # a label map, whose values are the numbers
                held &= np.isin(part, [0, *cut.anatomy])
                body = min(cut.bodies, default=0)
            else:
                body = marked * (number in cut.bodies)
            part[held] = np.where(cut.depth(points[held.ravel()]) > 0, body, 0)
        yield values


def _cut_contours(structure: Header, cut: Cut) -> None:
    """Points in the region are dropped. The others keep their very digits."""
    contours, is_body = [], structure.integer("ReferencedROINumber") in cut.bodies
    for contour in structure.sequence("ContourSequence"):
        points = points_of(contour)
        if not len(points):
            continue
        kept = np.flatnonzero(~cut.holds(points)).tolist()
        if len(kept) < len(points):
            is_closed = contour.text("ContourGeometricType").startswith("CLOSED")
            if len(kept) < (3 if is_closed else 2):
                continue
            digits, left = np.reshape(contour.text("ContourData").split("\\"), (-1, 3)).tolist(), []
            for index, following in zip(kept, [*kept[1:], kept[0] + len(points)], strict=True):
                left.append(digits[index])
                if is_body and is_closed and following > index + 1:
                    stretch = points.take(range(index, following + 1), 0, mode="wrap")
                    left += [[f"{x:.4f}" for x in point] for point in _bridge(stretch, points, cut) * TO_RAS]
            contour.update(header_of(ContourData=left, NumberOfContourPoints=len(left)))
        contours.append(contour)
    structure.update(header_of(ContourSequence=contours))
    if not contours:
        del structure[TAGS["ContourSequence"]]


def _bridge(stretch: np.ndarray, contour: np.ndarray, cut: Cut) -> np.ndarray:
    """The replacement's outline between a stretch's two ends. The points between only tell which way round it goes."""
    first, second, normal = np.linalg.svd(contour - contour.mean(0), full_matrices=False)[2]
    centre = cut.middle + normal * ((stretch[0] - cut.middle) @ normal)
    angles = np.unwrap(np.arctan2((stretch - centre) @ second, (stretch - centre) @ first))
    angles = np.linspace(angles[0], angles[-1], int(np.degrees(abs(angles[-1] - angles[0]))) + 2)[1:-1, None]
    rays = np.cos(angles) * first + np.sin(angles) * second
    inner, outer = np.zeros((len(rays), 1)), np.full((len(rays), 1), FARTHEST_SKIN_MM)
    for _ in range(12):
        is_inside = cut.depth(centre + rays * (middle := (inner + outer) / 2))[:, None] > 0
        inner, outer = np.where(is_inside, middle, inner), np.where(is_inside, outer, middle)
    points = centre + rays * inner
    return points[(np.abs(cut.depth(points)) < TOLERANCE_MM) & cut.holds(points)]

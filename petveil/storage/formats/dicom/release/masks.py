"""Write a released RTSTRUCT or SEG, in which nothing outlines the face."""

from collections.abc import Collection
from itertools import chain, count

import numpy as np

from petveil.storage.formats.dicom.elements import TAGS, Header
from petveil.storage.formats.dicom.encoding import encode_file, header_of
from petveil.storage.formats.dicom.masks import Mask, Role, lattice_of, points_of
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.headers import Cleaner
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.scans import Region, ReleasedFile, released_path, with_pixels, within
from petveil.storage.formats.dicom.sources import naming


def write_mask(
    mask: Mask, identity: Identity, region: Region | None, lesions: Collection[int] | None = None
) -> ReleasedFile:
    """Every label but the lesions loses what it has in the region. By default, lesions are those declared so."""
    if lesions is None:
        lesions = {label.number for label in mask.labels if label.role == Role.LESION}
    with naming(*mask.source):
        header = Cleaner(identity, mask.header).released(mask.header)
        if mask.series.kind == Kind.STRUCTURES:
            for structure in mask.header.sequence("ROIContourSequence"):
                for contour in structure.sequence("ContourSequence"):
                    points_of(contour)  # the allow-list would empty a damaged contour without a word
            _name_apart(header.sequence("StructureSetROISequence"))
            for structure in header.sequence("ROIContourSequence"):
                if region and structure.integer("ReferencedROINumber") not in lesions:
                    _cut_contours(structure, region)
            content = encode_file(header)
        else:
            planes = []
            for plane, number, values in mask.frames():
                erasable = (values != 0) & ~np.isin(values if number is None else number, list(lesions))
                planes.append(np.where(within(region, lattice_of(plane), erasable[None])[0], 0, values))
            content = with_pixels(header, mask.header, planes)
    return ReleasedFile(released_path(mask.series, identity, 1), content)


def _name_apart(structures: list[Header]) -> None:
    """Planning systems need each structure to have a name of its own."""
    taken = set()
    for structure in structures:
        name = structure.text("ROIName")
        numbered = (f"{name[:56] or 'ROI'}_{number}" for number in count(structure.integer("ROINumber")))
        name = next(each for each in chain([name], numbered) if each and each.lower() not in taken)
        taken.add(name.lower())
        structure.update(header_of(ROIName=name))


def _cut_contours(structure: Header, region: Region) -> None:
    """Points in the region are dropped, so a straight line spans the gap. The others keep their very digits."""
    contours = []
    for contour in structure.sequence("ContourSequence"):
        points = points_of(contour)
        if not len(points):
            continue
        outside = ~region(points)
        if not outside.all():
            if outside.sum() < (3 if contour.text("ContourGeometricType").startswith("CLOSED") else 2):
                continue
            digits = np.reshape(contour.text("ContourData").split("\\"), (-1, 3))[outside]
            contour.update(header_of(ContourData=digits, NumberOfContourPoints=len(digits)))
        contours.append(contour)
    structure.update(header_of(ContourSequence=contours))
    if not contours:
        del structure[TAGS["ContourSequence"]]

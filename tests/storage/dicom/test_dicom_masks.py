from dataclasses import replace

import numpy as np
import pydicom
import pytest
from skimage.draw import polygon2mask

from petveil.pipeline.grid import transform
from petveil.storage.formats.dicom.image import open_series
from petveil.storage.formats.dicom.masks import Mask
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.recognition import Role
from tests.storage.dicom.exports import (
    BODY,
    LESION,
    STRUCTURES,
    export,
    only_scan,
    release,
    series_in,
)


def masks_in(root):
    return [Mask(root, series) for series in series_in(root) if series.kind in (Kind.STRUCTURES, Kind.SEGMENTS)]


def arrays(mask, scan):
    found = {}
    for label, box, inside in mask.on(scan):
        found[label.number] = np.zeros(scan.lattice.shape, bool)
        found[label.number][box] = inside
    return found


def world(lattice):
    return transform(lattice.affine, np.moveaxis(np.indices(lattice.shape), 0, -1))


def test_contours_give_back_their_voxels_with_holes_and_roles(tmp_path):
    export(tmp_path, structures=STRUCTURES)
    (mask,), scan = masks_in(tmp_path), only_scan(tmp_path)
    assert mask.labels == [(1, "Body", Role.BODY), (2, "GTV_1", Role.LESION)]
    image = open_series(tmp_path, replace(mask.series, reference=scan.series))
    assert np.array_equal([values for _, _, values in image.slabs()], [BODY, 2 * LESION])


def test_a_body_contour_is_cut_and_a_lesion_keeps_every_point(tmp_path):
    source = pydicom.dcmread(export(tmp_path / "a", structures=STRUCTURES)[-1])
    out = release(tmp_path / "a", tmp_path / "b", lambda points: points[:, 1] > 3)
    (mask,) = masks_in(out)
    body, lesion = pydicom.dcmread(out / mask.source[0]).ROIContourSequence
    assert min(min(contour.ContourData[1::3]) for contour in body.ContourSequence) >= -3
    assert [each.ContourData for each in lesion.ContourSequence] == [
        each.ContourData for each in source.ROIContourSequence[1].ContourSequence
    ]
    assert min(lesion.ContourSequence[0].ContourData[1::3]) < -3
    assert np.array_equal(arrays(mask, only_scan(out))[1][:, 3:], BODY[:, 3:])


def test_a_real_structure_set_agrees_with_scikit_image(shared):
    root = shared / "data/dicom/petct-thigh/CT"
    (mask,), scan = masks_in(root), only_scan(root)
    theirs = np.zeros(scan.lattice.shape, bool)
    for contour in pydicom.dcmread(root / "mask/RS.dcm").ROIContourSequence[0].ContourSequence:
        points = transform(np.linalg.inv(scan.lattice.affine), np.reshape(contour.ContourData, (-1, 3)) * [-1, -1, 1])
        theirs[round(points[0, 0])] ^= polygon2mask(theirs.shape[1:], points[:, 1:])
    assert theirs.any() and np.array_equal(arrays(mask, scan)[1], theirs)


def test_segments_agree_with_highdicom(shared):
    highdicom = pytest.importorskip("highdicom")
    root = shared / "data/dicom/seg"
    scan = only_scan(root)
    for mask in masks_in(root):
        instances = [image.record.instance for image in scan.series.frames[0]]
        theirs = highdicom.seg.segread(root / mask.source[0]).get_pixels_by_source_instance(
            instances, ignore_spatial_locations=True
        )
        assert np.array_equal(np.stack(list(arrays(mask, scan).values()), -1), theirs)


def test_segments_are_erased_in_the_region_but_lesions_are_not(shared, tmp_path):
    root = shared / "data/dicom/seg"
    out = release(root, tmp_path, lambda points: points[:, 1] < -50)
    scan = only_scan(root)
    outside = world(scan.lattice)[..., 1] >= -50
    before, after = (sorted(masks_in(each), key=lambda mask: len(mask.labels)) for each in (root, out))
    spared = set()
    for source, released in zip(before, after, strict=True):
        old, new = arrays(source, scan), arrays(released, only_scan(out))
        for number, _, role in source.labels:
            expected = old[number] if role == Role.LESION else old[number] & outside
            assert np.array_equal(new.get(number, np.zeros_like(outside)), expected)
            if (old[number] & ~outside).any():
                spared.add(role == Role.LESION)
    assert spared == {True, False}

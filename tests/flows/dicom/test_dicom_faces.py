"""One head, with all that can outline its face, released by the command."""

import json
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom import uid
from scipy.spatial import KDTree

import petveil
from petveil.pipeline.grid import transform
from petveil.stages.deface.dicom_writing import StagedVolume
from petveil.storage.files import write_file
from petveil.storage.formats.dicom.encoding import encode_file, header_of
from petveil.storage.formats.dicom.synthetic import Structure, Study
from tests.flows.dicom.studies import by_kind, contours, grids, read, released_folder, stored
from tests.scans import features, run_here, study

BODY, LENS, UNNAMED, BOLUS = 1, 2, 3, 4


def ball(grid, centre, radius):
    places = np.moveaxis(np.indices(grid.values.shape), 0, -1)
    return np.linalg.norm(transform(grid.affine, places) - centre, axis=-1) < radius


def write_multi_frame(path, ct, sop_class, values, **fields):
    (header, _), *_ = Study("P1").ct(ct)
    header |= header_of(SOPClassUID=sop_class, NumberOfFrames=len(values), **fields)
    header |= header_of(SOPInstanceUID=f"{sop_class}.1", SeriesInstanceUID=f"{sop_class}.2", PixelRepresentation=0)
    write_file(path, encode_file(header, values.tobytes()))


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """A structure that nobody named lies in the cheek, and overlaps the body and a bolus."""
    export, out = tmp_path_factory.mktemp("export"), tmp_path_factory.mktemp("out")
    ct, pet = grids(drawn := study(1))
    nose, _, eye, mouth, _ = features(drawn)
    body, unnamed = ct.values > -480, ball(ct, mouth + np.array([30, -18, 15]), 8)
    structures = [
        Structure("Kontur", "EXTERNAL", body),
        Structure("Linse rechts", "ORGAN", ball(ct, eye, 5)),
        Structure("ROI_1", "ORGAN", unnamed),
        Structure("5 mm", "BOLUS", ball(ct, nose, 25) & ~body),
    ]
    Study("P1").write(export, ct, pet, structures)
    step = np.sign(np.cross(ct.affine[:3, 2], ct.affine[:3, 1]) @ ct.affine[:3, 0]) * ct.lattice.spacing[0]
    dose = {"Modality": "RTDOSE", "DoseGridScaling": 0.01, "GridFrameOffsetVector": np.arange(len(body)) * step}
    write_multi_frame(export / "RD/1", ct, uid.RTDoseStorage, (200 * body).astype("<u2"), **dose)
    groups = [
        header_of(
            PlanePositionSequence=[header_of(ImagePositionPatient=header.numbers("ImagePositionPatient"))],
            SegmentIdentificationSequence=[header_of(ReferencedSegmentNumber=1)],
        )
        for header, _ in Study("P1").ct(ct)
    ]
    segments = [header_of(SegmentNumber=1, SegmentLabel="body"), header_of(SegmentNumber=2, SegmentLabel="Segment_2")]
    write_multi_frame(
        export / "SEG/1",
        ct,
        "1.2.840.10008.5.1.4.1.1.66.7",
        np.where(unnamed, 2, body).astype("<u2"),
        Modality="SEG",
        SegmentationType="LABELMAP",
        SegmentSequence=segments,
        PerFrameFunctionalGroupsSequence=groups,
    )
    with pytest.MonkeyPatch.context() as patch:
        run_here(patch)
        petveil.deface(export, out)
    region = nib.load(out / "masks" / f"{by_kind(out)['CT']['path']}.nii.gz")
    return export, out, drawn, np.asanyarray(region.dataobj).T > 0, unnamed


def test_each_slice_is_defaced_in_place_and_nothing_else_changes(head):
    export, out, drawn, region, unnamed = head
    assert {row["outcome"] for row in by_kind(out).values()} == {"defaced"} and petveil.verify(out) == []
    at_features = tuple(nib.affines.apply_affine(np.linalg.inv(drawn.affine), features(drawn)).round().astype(int).T)
    assert region.T[at_features].all() and not region[unnamed | drawn.brain.T].any()
    for kind in ("CT", "PT"):
        changed = stored(export / kind) != stored(released_folder(out, kind))
        assert not changed[~region].any() and changed[region].mean() > 0.5
        for old, new in zip(read(export / kind), read(released_folder(out, kind)), strict=True):
            assert (old.RescaleSlope, old.ImagePositionPatient) == (new.RescaleSlope, new.ImagePositionPatient)


def test_contours_lose_the_face_and_what_may_be_a_lesion_keeps_every_point(head):
    export, out, drawn, _, _ = head
    old, new = contours(export / "RS"), contours(released_folder(out, "RTSTRUCT"))
    assert np.array_equal(new[UNNAMED], old[UNNAMED]) and len(old[LENS]) and len(old[BOLUS])
    assert len(new[LENS]) < len(old[LENS]) and not len(new[BOLUS])
    is_kept = KDTree(new[BODY]).query(old[BODY])[0] == 0
    nose, _, _, mouth, _ = features(drawn)
    assert not is_kept[KDTree([nose, mouth]).query(old[BODY])[0] < 15].any()
    assert is_kept[old[BODY][:, 1] < nose[1] - 170].all()


def test_a_label_map_follows_the_replacement_and_a_dose_is_zero_there(head):
    export, out, _, region, unnamed = head
    (old,), (new,) = stored(export / "SEG"), stored(released_folder(out, "SEG"))
    assert np.array_equal(old[~region], new[~region]) and np.array_equal(new == 2, unnamed)
    assert ((new > 0) == (stored(released_folder(out, "CT")) > -480))[region].mean() > 0.99
    assert np.array_equal(stored(released_folder(out, "RTDOSE")), stored(export / "RD") * ~region)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
def test_the_validator_finds_no_error(head):
    for kind in ("CT", "PT", "RTSTRUCT"):
        files = sorted(released_folder(head[1], kind).iterdir())
        said = subprocess.run(["dciodvfy", files[len(files) // 2]], capture_output=True, text=True).stderr
        assert "Error" not in said, said


def test_as_nifti_it_has_the_same_voxels_with_suv_and_a_mask_for_each_structure(head, export, tmp_path):
    source, out, drawn, region, unnamed = head
    for name in ("CT", "PT", "RS"):
        shutil.copytree(source / name, export / name)
    shutil.copytree(out, converted := tmp_path / "nifti")
    petveil.deface(export, converted, format="nifti", prune=True)
    assert petveil.verify(converted) == [] and not list((converted / "cohort").rglob("*.dcm"))

    def load(kind, name):
        image = nib.load(released_folder(converted, kind) / f"{name}.nii.gz")
        to_drawn = nib.orientations.ornt_transform(*map(nib.io_orientation, (image.affine, drawn.affine)))
        image = image.as_reoriented(to_drawn)
        assert np.allclose(image.affine, drawn.affine, atol=1e-3)
        return image.get_fdata().T

    assert np.array_equal(load("CT", "CT"), stored(released_folder(out, "CT")))
    assert np.allclose(load("PT", "SUV")[~region], drawn.pet.T[~region], atol=2e-3)
    assert np.array_equal(load("RTSTRUCT", "mask-3_ROI_1_3"), unnamed)
    assert ((load("RTSTRUCT", "mask-1_ROI_1") > 0) == (load("CT", "CT") > -480))[region].mean() > 0.9
    sidecar = json.loads((released_folder(converted, "PT") / "PET.json").read_text())
    assert (sidecar["Units"], sidecar["ScanStart"] - sidecar["InjectionStart"]) == ("Bq/mL", 3600)


def test_uneven_slices_are_defaced_where_they_lie(head, export, out):
    source, _, _, region, _ = head
    shutil.copytree(source / "CT", export / "CT")
    kept = [index for index in range(len(region)) if index % 7 != 3 or index > len(region) - 3]
    for index in set(range(len(region))) - set(kept):
        (export / f"CT/IM{index + 1:05}").unlink()
    petveil.deface(export, out)
    changed = stored(export / "CT") != stored(released_folder(out, "CT"))
    assert changed[region[kept]].mean() > 0.8 and changed[~region[kept]].mean() < 0.005


def test_the_proof_reads_the_files_as_written(head, export, out, monkeypatch):
    def with_one_source_slice(self, files, save=StagedVolume._save):
        save(self, files)
        number = np.flatnonzero(head[3].any((1, 2)))[20] + 1
        written = pydicom.dcmread(path := self.folder / f"{number:06}.dcm")
        written.PixelData = pydicom.dcmread(export / f"CT/IM{number:05}").PixelData
        written.save_as(path)

    shutil.copytree(head[0] / "CT", export / "CT")
    monkeypatch.setattr(StagedVolume, "_save", with_one_source_slice)
    assert petveil.deface(export, out)["withheld"] == {"its region does not hold the fixed shape": 1}
    assert not list((out / "cohort").rglob("*.dcm"))

"""Kinds of image that the real files do not include, against answers worked out by hand."""

import zipfile

import numpy as np
import pytest
from pydicom import uid

from petveil.storage.cohort.scans import find_cohort
from petveil.storage.files import write_file
from petveil.storage.formats.dicom.elements import TAGS
from petveil.storage.formats.dicom.encoding import encode_file, header_of
from petveil.storage.formats.dicom.suv import suv_factors
from petveil.storage.formats.dicom.synthetic import Study
from tests.storage.dicom.exports import CT, STRUCTURES, SUV, edit, export, only_scan, release, volume


@pytest.mark.parametrize(
    ("formula", "sex", "mass"),
    [
        ("LBM", "M", 64.296),
        ("LBM", "F", 56.365),
        ("LBMJAMES128", "M", 62.716),
        ("LBMJANMA", "M", 61.731),
        ("LBMJANMA", "F", 50.092),
        ("IBW", "M", 77.68),
        ("IBW", "F", 70.98),
    ],
)
def test_suv_by_another_mass_becomes_suv_by_weight(tmp_path, formula, sex, mass):
    for file in export(tmp_path, ct=None, suv=SUV):
        edit(file, Units="GML", SUVType=formula, PatientSex=sex, PatientWeight=80, PatientSize=1.8)
    assert suv_factors(only_scan(tmp_path)).factors == pytest.approx(80 / mass, rel=1e-4)


@pytest.mark.parametrize("is_rescaled", [True, False])
def test_an_enhanced_pet_gives_the_suv_of_its_classic_series(tmp_path, is_rescaled):
    slices = list(Study("P1").pet(SUV))
    units = [header_of(CodeValue="Bq/ml", CodingSchemeDesignator="UCUM", CodeMeaning="Becquerels/milliliter")]
    groups = [
        header_of(
            PlanePositionSequence=[header_of(ImagePositionPatient=each.numbers("ImagePositionPatient"))],
            PixelValueTransformationSequence=[
                header_of(RescaleSlope=each.number("RescaleSlope") if is_rescaled else 1)
            ],
            RealWorldValueMappingSequence=[
                header_of(RealWorldValueSlope=each.number("RescaleSlope"), MeasurementUnitsCodeSequence=units)
            ],
        )
        for each, _ in slices
    ]
    header = slices[0][0]
    for keyword in ("Units", "DecayCorrection", "CorrectedImage", "RescaleSlope", "ImagePositionPatient"):
        del header[TAGS[keyword]]
    header.first("RadiopharmaceuticalInformationSequence").update(header_of(RadionuclideTotalDose=250))
    header |= header_of(
        SOPClassUID=uid.EnhancedPETImageStorage,
        NumberOfFrames=len(slices),
        DecayCorrected="YES",
        DecayCorrectionDateTime="20240314103000",
        PerFrameFunctionalGroupsSequence=groups,
    )
    write_file(tmp_path / "a/1", encode_file(header, np.stack([stored for _, stored in slices]).tobytes()))
    for root in (tmp_path / "a", release(tmp_path / "a", tmp_path / "b")):
        scan = only_scan(root)
        assert np.allclose(volume(scan, 0, suv_factors(scan).factors), SUV.values, atol=1e-3)


def test_the_gates_of_a_spect_are_frames(tmp_path):
    header, _ = next(Study("P1").ct(CT))
    gates = np.stack([CT.values, CT.values + 7]).astype("<i2")
    place = header_of(**{name: header.numbers(name) for name in ("ImagePositionPatient", "ImageOrientationPatient")})
    header |= header_of(
        SOPClassUID=uid.NuclearMedicineImageStorage,
        Modality="NM",
        ImageType="ORIGINAL\\PRIMARY\\RECON GATED TOMO\\EMISSION",
        NumberOfFrames=12,
        SliceVector=[*range(1, 7)] * 2,
        TimeSlotVector=[1] * 6 + [2] * 6,
        SpacingBetweenSlices=3,
        DetectorInformationSequence=[place],
    )
    write_file(tmp_path / "a/1", encode_file(header, gates.tobytes()))
    for root in (tmp_path / "a", release(tmp_path / "a", tmp_path / "b")):
        scan = only_scan(root)
        assert np.array_equal([volume(scan, frame) for frame in range(scan.frames)], gates)
        assert scan.lattice.is_like(CT.lattice)


def test_two_structure_sets_with_one_uid_are_both_read(tmp_path):
    export(tmp_path / "a", structures=STRUCTURES)
    export(tmp_path / "b", structures=STRUCTURES[1:])
    assert sorted(scan.claimed for scan in find_cohort(tmp_path).scans) == ["CT", "label", "label"]


def test_what_else_a_zip_holds_is_not_passed_over(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in export(tmp_path / "a"):
            archive.write(file, file.name)
        archive.writestr("README.txt", "text")
    assert [scan.unreadable for scan in find_cohort(tmp_path / "all.zip").scans] == [None]
    with zipfile.ZipFile(tmp_path / "all.zip", "a") as archive:
        archive.writestr("face.nii", "voxels")
    assert "not DICOM" in find_cohort(tmp_path / "all.zip").scans[1].unreadable

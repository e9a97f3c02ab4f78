import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from petveil.errors import ScanError
from petveil.pipeline.grid import transform
from petveil.storage.formats.dicom.elements import parse
from petveil.storage.formats.dicom.pixels import Pixels
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.suv import suv_factors
from tests.storage.dicom.exports import (
    AFFINE,
    CT,
    SUV,
    edit,
    export,
    only_scan,
    release,
    released_files,
    save,
    series_in,
    volume,
)

REFERENCES = ["0_0", "1_0", *(f"2_{n}" for n in range(6)), *(f"3_{n}" for n in range(5)), "4_0", "4_1", "4_2", "5_0"]


def frames_of(path):
    pixels = Pixels(parse(path.read_bytes()))
    return np.array([pixels.frame(index) for index in range(pixels.format.frames)])


def last_rows(scan):
    """Where each source slice's last row starts."""
    row = scan.lattice.shape[1] - 1
    return [
        transform(slab.lattice.affine, np.array([i, row, 0])) for slab in scan.slabs() for i in range(len(slab.stored))
    ]


def last_row_by_the_standard(header):
    down = np.array(header.ImageOrientationPatient[3:]) * header.PixelSpacing[0] * (header.Rows - 1)
    return (np.array(header.ImagePositionPatient) + down) * [-1, -1, 1]


def test_a_synthetic_export_reads_back(tmp_path):
    export(tmp_path, ct=None, suv=SUV)
    scan = only_scan(tmp_path)
    assert scan.lattice.is_like(SUV.lattice)
    assert np.allclose(volume(scan, 0, suv_factors(scan).factors), SUV.values, atol=3e-4)


def test_tilted_and_uneven_slices_keep_their_true_places(tmp_path):
    heights = np.array([0, 2, 4, 6, 10, 14])
    for file, z in zip(export(tmp_path), heights.tolist(), strict=True):
        edit(file, ImagePositionPatient=[0, 0, z], ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6])
    scan = only_scan(tmp_path)
    corners = last_rows(scan)
    assert np.allclose(corners, [[0, -9 * 1.5 * 0.8, z + 9 * 1.5 * 0.6] for z in heights])
    assert not scan.is_even and scan.lattice.shape[0] == 8
    assert np.array_equal(volume(scan)[heights // 2], CT.values)
    assert np.allclose(volume(scan)[4], CT.values[3:5].mean(0))


def test_slices_off_one_line_are_no_volume(tmp_path):
    edit(export(tmp_path)[2], ImagePositionPatient=[40, 0, AFFINE[2, 3] + 6])
    with pytest.raises(ScanError, match="one line"):
        only_scan(tmp_path)


def test_padding_is_told_and_bits_above_the_stored_ones_are_dropped(tmp_path):
    stored = (CT.values[0].astype("i2") & 0xFFF | 0x4000).astype("<i2")
    edit(export(tmp_path)[0], BitsStored=12, HighBit=11, PixelData=stored.tobytes())
    dataset = pydicom.dcmread(path := tmp_path / "CT/IM00002")
    dataset.add_new("PixelPaddingValue", "SS", int(CT.values[1].min()))
    dataset.save_as(path)
    (slab,) = only_scan(tmp_path).slabs()
    assert np.array_equal(slab.values(), CT.values)
    assert np.array_equal(slab.is_padding()[1], CT.values[1] == CT.values[1].min())


def test_every_current_transfer_syntax_is_read(shared):
    folder = shared / "data/dicom/transfer-syntaxes"
    truth = pydicom.dcmread(folder / "CTImage.dcm").pixel_array
    for path in folder.glob("*Syntax*"):
        ending = path.name.removesuffix(".dcm").partition("10008.1.2")[2]
        if ending in (".4.53", ".4.55"):
            with pytest.raises(ScanError, match="retired"):
                frames_of(path)
        elif ending in (".4.50", ".4.51", ".4.81", ".4.91"):
            assert np.corrcoef(frames_of(path).ravel(), truth.ravel())[0, 1] > 0.999, path.name
        else:
            assert np.array_equal(frames_of(path)[0], truth), path.name
    for plain, packed in (
        ("enhanced/emri_small.dcm", "enhanced/emri_small_*"),
        ("radiotherapy/rtdose.dcm", "*/rtdose_*"),
    ):
        for path in folder.parent.glob(packed):
            assert np.array_equal(frames_of(path), pydicom.dcmread(folder.parent / plain).pixel_array), path.name


def test_high_throughput_jpeg_2000_is_read(tmp_path):
    import imagecodecs

    dataset = pydicom.dcmread(path := export(tmp_path)[0])
    dataset.PixelData = encapsulate([imagecodecs.htj2k_encode(dataset.pixel_array, reversible=True)])
    dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    dataset.save_as(path)
    assert np.array_equal(volume(only_scan(tmp_path)), CT.values)


def converted(files, folder):
    """dcm2niix's image of these files, without its resampled copies."""
    (folder / "in").mkdir(parents=True)
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / "in" / f"{number}.dcm")
    subprocess.run(["dcm2niix", "-f", "x", "-m", "y", "-o", folder, folder / "in"], check=True, capture_output=True)
    return nibabel.load(folder / "x.nii")


@pytest.mark.skipif(not shutil.which("dcm2niix"), reason="needs dcm2niix")
@pytest.mark.parametrize(
    "name", ["ge-pet-thigh", "petct-thigh", "seg", "siemens-phantoms", "tilted-head", "enhanced", "media"]
)
def test_dcm2niix_agrees_before_and_after_release(shared, tmp_path, name):
    root = shared / "data/dicom" / name
    volumes = [series for series in series_in(root) if series.kind == Kind.VOLUME and not series.fault]
    assert volumes
    for number, series in enumerate(volumes):
        theirs = converted([root / record.path for record in series.records], tmp_path / f"source{number}")
        out = save(released_files(root, series), tmp_path / f"out{number}")
        again = converted(out.rglob("*.dcm"), tmp_path / f"released{number}")
        assert np.allclose(again.affine, theirs.affine) and np.array_equal(again.dataobj, theirs.dataobj)
        scan = Scan(root, series)
        ours = np.concatenate([slab.values() for slab in scan.slabs()])
        to_theirs = np.linalg.inv(theirs.affine) @ scan.lattice.affine
        if name == "tilted-head":
            # Its one affine cannot place these slices, and even stretches the rows past their PixelSpacing.
            headers = [pydicom.dcmread(root / image.record.path) for image in series.frames[0]]
            assert np.linalg.norm(theirs.affine[:3, 1]) > 1.1 * headers[0].PixelSpacing[0]
            assert np.allclose(last_rows(scan), list(map(last_row_by_the_standard, headers)), atol=0.01)
            assert np.array_equal(theirs.get_fdata(dtype="f4").T[:, ::-1], ours)
            continue
        if not scan.is_even:  # only the values and the first slice's place can agree
            to_theirs[:3, 0] = 0, 0, 1
        indices = transform(to_theirs, np.indices(ours.shape)[:, :, ::3, ::3].reshape(3, -1).T)
        assert np.abs(indices - indices.round()).max() < 0.05, series.records[0].path
        found = theirs.get_fdata(dtype="f4")[tuple(indices.round().astype(int).T)]
        assert np.allclose(found, ours[:, ::3, ::3].ravel(), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("name", REFERENCES)
def test_suv_references_before_and_after_release(shared, tmp_path, name):
    folder = shared / f"data/dicom/suv-reference/DRO_{name}"
    mask = nibabel.load(folder / "mask/DRO_mask.nii.gz")
    for root in (folder / "PT", release(folder / "PT", tmp_path)):
        scan = only_scan(root)
        inside = transform(np.linalg.inv(scan.lattice.affine) @ mask.affine, np.argwhere(np.asarray(mask.dataobj)))
        suv = volume(scan, 0, suv_factors(scan).factors)[tuple(inside.round().astype(int).T)]
        # 2_3 stores 5, 26 and 105, which no factor makes 0.2, 1 and 4: one stored step is 0.038.
        assert [suv.min(), np.median(suv), suv.max()] == pytest.approx(
            [0.2, 1, 4], abs=0.038 if name == "2_3" else 0.005
        )


@pytest.mark.parametrize(
    ("change", "drug", "reason"),
    [
        ({"PatientWeight": None}, {}, "PatientWeight is missing"),
        ({"PatientWeight": 70000}, {}, "PatientWeight is not plausible"),
        ({"Units": "CNTS"}, {}, "no factor"),
        ({"Units": "PROPCNTS"}, {}, "Units"),
        ({"Units": "GML", "SUVType": "LBM", "PatientSize": 1.7, "PatientSex": ""}, {}, "PatientSex"),
        ({"CorrectedImage": ["DECY"]}, {}, "attenuation"),
        ({"DecayCorrection": None}, {}, "DecayCorrection"),
        ({}, {"RadionuclideTotalDose": 0}, "RadionuclideTotalDose is missing"),
        ({}, {"RadiopharmaceuticalStartDateTime": "20240315093000"}, "later than its scan"),
        ({}, {"RadiopharmaceuticalStartDateTime": "20140314093000"}, "half-lives"),
        ({}, {"RadiopharmaceuticalStartDateTime": "", "RadiopharmaceuticalStartTime": ""}, "time of the injection"),
        ({}, {"RadiopharmaceuticalStartDateTime": "", "RadionuclideHalfLife": 282276}, "not its date"),
    ],
)
def test_suv_is_never_guessed(tmp_path, change, drug, reason):
    file = export(tmp_path, ct=None, suv=SUV)[3]
    drugs = pydicom.dcmread(file).RadiopharmaceuticalInformationSequence
    drugs[0].update(drug)
    edit(file, RadiopharmaceuticalInformationSequence=drugs, **change)
    suv = suv_factors(only_scan(tmp_path))
    assert suv.factors is None and reason in suv.why_not

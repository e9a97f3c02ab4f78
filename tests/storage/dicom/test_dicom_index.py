import random
import shutil
import zipfile

import numpy as np
import pydicom
import pytest

from petveil.storage.formats.dicom import sources
from petveil.storage.formats.dicom.index import index_files, load_index, save_index, stale
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.series import drawn_on
from petveil.storage.formats.dicom.synthetic import Study
from petveil.storage.listing import list_files
from tests.service.conftest import _s3_server, bucket  # noqa: F401
from tests.storage.dicom.exports import CT, STRUCTURES, SUV, edit, export, only_scan, series_in, volume


def zipped(files, path):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, file in enumerate(files):
            archive.write(file, f"DICOM/{number}")
    return path


def test_names_folders_instance_numbers_and_copies_make_no_difference(tmp_path):
    files = export(tmp_path / "a")
    random.Random(0).shuffle(files)
    for number, file in enumerate(files + files[:2]):
        (folder := tmp_path / "b" / str(number % 3)).mkdir(parents=True, exist_ok=True)
        edit(file, folder / f"x{number}", InstanceNumber=number % 2)
    (tmp_path / "b" / "readme.txt").write_text("not a scan")
    assert len(series_in(tmp_path / "b")) == 1
    assert np.array_equal(volume(only_scan(tmp_path / "b")), CT.values)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_zips_and_s3_read_like_folders(tmp_path, request, packed, remote):
    files, root = export(tmp_path / "a"), tmp_path / "a"
    if packed:
        files, root = [zipped(files, tmp_path / "b" / "export.zip")], tmp_path / "b"
    if remote:
        root = request.getfixturevalue("bucket")
        for file in files:
            (root / file.name).write_bytes(file.read_bytes())
    assert np.array_equal(volume(only_scan(root)), CT.values)


def test_a_stored_index_is_whole_and_only_changed_files_are_stale(tmp_path):
    files = export(root := tmp_path / "a", suv=SUV, structures=STRUCTURES)
    index = dict(index_files(root, list_files(root)))
    save_index(tmp_path / "index", index)
    assert load_index(tmp_path / "index") == index
    edit(files[0], SeriesDescription="changed since")
    assert list(stale(list_files(root), index)) == ["CT/IM00001"]
    (tmp_path / "index").write_bytes((tmp_path / "index").read_bytes()[:-30])
    assert load_index(tmp_path / "index") == load_index(tmp_path / "absent") == {}


@pytest.mark.parametrize(
    ("change", "patients"),
    [
        ({"IssuerOfPatientID": "elsewhere"}, 2),
        ({"PatientBirthDate": "19711111"}, 2),
        ({"PatientName": "Other^Phantom"}, 2),
        ({"InstitutionName": "Another spelling"}, 1),
    ],
)
def test_equal_ids_are_one_patient_only_if_the_rest_agrees(tmp_path, change, patients):
    export(tmp_path / "a")
    Study("P001", Study.when.replace(year=2025)).write(tmp_path / "b", CT)
    for file in (tmp_path / "b" / "CT").iterdir():
        edit(file, **change)
    assert len({series.patient for series in series_in(tmp_path)}) == patients


def test_a_mask_follows_its_scan_though_it_lacks_the_birth_date(tmp_path):
    edit(export(tmp_path, suv=SUV, structures=STRUCTURES)[-1], PatientBirthDate="", StudyInstanceUID="1.2.3")
    found = series_in(tmp_path)
    (mask,) = (series for series in found if series.kind == Kind.STRUCTURES)
    assert [series.facts.modality for series in drawn_on(mask, found)] == ["CT"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "localizer"),
        ({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage}, "screen capture"),
        ({"SOPClassUID": pydicom.uid.EncapsulatedPDFStorage}, "Encapsulated PDF"),
        ({"BurnedInAnnotation": "YES"}, "image with burned-in text"),
    ],
)
def test_what_is_no_slice_is_left_out_of_its_series(tmp_path, change, reason):
    edit(export(tmp_path)[0], tmp_path / "extra", SOPInstanceUID="1.2.3", **change)
    assert [(series.facts.left_out_as, series.fault) for series in series_in(tmp_path)] == [("", ""), (reason, "")]
    assert np.array_equal(volume(only_scan(tmp_path)), CT.values)


def test_echoes_are_scans_and_times_are_frames(tmp_path):
    for number, file in enumerate(export(tmp_path)):
        edit(file, f"{file}t", SOPInstanceUID=f"1.1.{number}", AcquisitionTime="090000", RescaleIntercept=5)
        edit(file, f"{file}e", SOPInstanceUID=f"1.2.{number}", EchoNumbers=2)
    scans = {len(series.frames): Scan(tmp_path, series) for series in series_in(tmp_path)}
    assert scans[1].series.id != scans[2].series.id
    assert np.array_equal(volume(scans[2], 0), CT.values + 5)
    assert np.array_equal(volume(scans[2], 1), CT.values)


def test_a_dynamic_pet_with_half_a_frame_is_still_arriving(tmp_path):
    for number, file in enumerate(export(tmp_path, ct=None, suv=SUV)[:3]):
        edit(file, f"{file}t", SOPInstanceUID=f"1.1.{number}", AcquisitionNumber=2)
    (series,) = series_in(tmp_path)
    assert "still arriving" in series.fault


@pytest.mark.parametrize("kept", [0, 60, 200, 700, -240, -252, -1])
def test_a_file_cut_anywhere_leaves_its_series_unassessed(tmp_path, kept):
    file = export(tmp_path, suv=SUV)[2]
    file.write_bytes(file.read_bytes()[:kept])
    found = series_in(tmp_path)
    assert [series.facts.modality for series in found if not series.fault] == ["PT"]
    assert all("CT/IM00003" in series.fault and "cut short" in series.fault for series in found if series.fault)


def test_a_dicomdir_tells_that_a_file_is_missing(shared, tmp_path):
    root = shutil.copytree(shared / "data/dicom/media", tmp_path / "media", copy_function=shutil.copyfile)
    assert not any(series.fault for series in series_in(root))
    for folder in (root, *root.rglob("*/")):
        folder.chmod(0o700)
    next((root / "98892001/CT5N").iterdir()).unlink()
    (fault,) = (series.fault for series in series_in(root) if series.fault)
    assert "DICOMDIR lists files that are not there" in fault


def test_zip_bombs_and_broken_zips_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "ANY_RATIO_UP_TO", 1 << 20)
    (tmp_path / "zeros").write_bytes(bytes(4 << 20))
    inner = zipped(export(tmp_path / "a"), tmp_path / "inner.zip")
    zipped([tmp_path / "zeros"], tmp_path / "b" / "bomb.zip")
    zipped([inner], tmp_path / "b" / "nested.zip")
    (tmp_path / "b" / "short.zip").write_bytes(inner.read_bytes()[:-40])
    bomb, nested, short = (series.fault for series in series_in(tmp_path / "b"))
    assert "zip bomb" in bomb and "zip inside a zip" in nested and "cut short" in short


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"Rows": 65535}, "each side must be"),
        ({"NumberOfFrames": 2_000_000_000}, "the limits are"),
        ({"Rows": 5}, "bytes of pixel data"),
        ({"PixelSpacing": [0, 0]}, "PixelSpacing"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "right angles"),
        ({"ImagePositionPatient": None}, "cannot be placed"),
    ],
)
def test_absurd_headers_are_refused_by_the_index(tmp_path, change, cause):
    edit(export(tmp_path)[0], **change)
    (series,) = series_in(tmp_path)
    assert cause in series.fault

import copy
import io
import json
import re
import shutil
import subprocess
from datetime import date
from pathlib import Path

import numpy as np
import pydicom
import pytest

from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.identifiers import identifying_tags
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.manual import manual
from petveil.storage.formats.dicom.release.rules import RULES, Action
from petveil.storage.formats.dicom.release.scans import write_scan
from petveil.storage.formats.dicom.release.sidecar import sidecar
from petveil.storage.formats.dicom.release.words import known_words
from petveil.storage.formats.dicom.scan import Scan
from tests.storage.dicom.exports import (
    IDENTITY,
    MARKED,
    STRUCTURES,
    SUV,
    edit,
    export,
    marked_dataset,
    only_scan,
    read_profile,
    release,
    released_files,
    save,
    series_in,
    volume,
)


@pytest.fixture(scope="module")
def profile(shared):
    return read_profile(shared)


def datasets(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.rglob("*.dcm"))]


def test_no_rule_keeps_what_the_profile_removes(profile):
    for tag in RULES.keys() & profile.keys():
        row, action = profile[tag], RULES[tag]
        if action == Action.SEQUENCE:
            assert "U" in row["basicProfile"], row
        elif action in (Action.KEEP, Action.TEXT, Action.AGE, Action.CLASS):
            assert row.get("rtnPatCharsOpt") == "K", row
        elif action in (Action.DATE, Action.TIME):
            assert row.get("rtnLongModifDatesOpt") == "C", row
        elif action == Action.WORDS:
            assert row.get("cleanDescOpt") == "C", row
        else:
            assert row["basicProfile"] != "X", row


@pytest.mark.filterwarnings("ignore")
def test_no_marker_survives_at_any_depth(profile, tmp_path):
    marked = marked_dataset(profile)
    export(tmp_path / "a", suv=SUV, structures=STRUCTURES)
    (root := tmp_path / "QZMARKER").mkdir()
    for number, name in enumerate(["CT/IM00001", "PT/IM00001", "RS/RS00001"]):
        dataset = pydicom.dcmread(tmp_path / "a" / name)
        items = [item for element in dataset.iterall() if element.VR == "SQ" for item in element.value]
        for item in (dataset, *(items if number < 2 else [*dataset.StructureSetROISequence, items[-1]])):
            item.update(marked)
        dataset.SeriesInstanceUID += f".{number}"
        dataset.preamble = b"QZMARKER" * 16
        dataset.file_meta.SourceApplicationEntityTitle = "QZMARKER"
        dataset.save_as(root / f"QZMARKER{number}.dcm")
    found = series_in(root)
    files = [file for series in found for file in released_files(root, series)]
    assert len(files) == 3
    scans = [Scan(root, series) for series in found if series.frames]
    named = identifying_tags(scans[0].header())
    assert {"PatientName", "PatientAddress", "InstitutionName", "private attributes", "IconImageSequence"} <= named
    texts = [*named, *(json.dumps(sidecar(scan, IDENTITY)) for scan in scans), *(file.path for file in files)]
    for content in [file.content for file in files] + [text.encode() for text in texts]:
        assert not MARKED.search(content)


def test_references_intervals_and_the_declaration_hold(tmp_path):
    for file in export(tmp_path / "a", suv=SUV, structures=STRUCTURES):
        edit(file, PatientAge="094Y", ContentDate="20240401")
    released = datasets(release(tmp_path / "a", tmp_path / "b"))
    (structures,) = (each for each in released if each.Modality == "RTSTRUCT")
    images = structures.ROIContourSequence[0].ContourSequence
    named = {contour.ContourImageSequence[0].ReferencedSOPInstanceUID for contour in images}
    assert named == {each.SOPInstanceUID for each in released if each.Modality == "CT"}
    for each in released:
        assert (date.fromisoformat(each.ContentDate) - date.fromisoformat(each.StudyDate)).days == 18
        assert each.StudyDate < "20230315" and each.SOPInstanceUID.is_valid
        assert (each.PatientID, each.PatientAge, each.PatientBirthDate) == (IDENTITY.pseudonym, "090Y", "")
        assert (each.PatientIdentityRemoved, each.RecognizableVisualFeatures) == ("YES", "NO")
        codes = [code.CodeValue for code in each.DeidentificationMethodCodeSequence]
        assert codes == ["113100", "113102", "113105", "113107", "113108", "113111"]


def test_what_a_key_gives_never_changes():
    """Users' later batches must fit their earlier ones."""
    assert (IDENTITY.uid("1.2.3"), IDENTITY.moved("20240314103000.5+0100")) == (
        "2.25.122919495698795024220312616024390843730",
        "20140625103000.5+0100",
    )
    other = Identity(bytes(32), IDENTITY.pseudonym)
    assert other.uid("1.2.3") != IDENTITY.uid("1.2.3") and other.shift != IDENTITY.shift


def test_a_fill_is_stored_under_each_slope_and_nothing_else_changes(tmp_path):
    export(tmp_path / "a", ct=None, suv=SUV)
    scan = only_scan(tmp_path / "a")
    where = np.zeros(SUV.values.shape[1:], bool)
    where[:3] = True
    save(write_scan(scan, IDENTITY, (slab.filled(where, 1000) for slab in scan.slabs())), tmp_path / "b")
    (before,), (after,) = scan.slabs(), only_scan(tmp_path / "b").slabs()
    assert np.array_equal(after.stored[:, 3:], before.stored[:, 3:]) and np.array_equal(after.slopes, before.slopes)
    assert np.allclose(after.values()[:, :3], 1000, atol=after.slopes.max() / 2)
    assert before.filled(where, 1e12).stored.max() == 32767
    with pytest.raises(ValueError, match="did not cover"):
        list(write_scan(scan, IDENTITY, []))


def test_a_careless_writers_file_is_released_with_the_same_values(tmp_path):
    dataset = pydicom.dcmread(path := export(tmp_path / "a")[0])
    dataset.add_new("RescaleSlope", "FD", 0.25)
    dataset.add_new("Rows", "IS", dataset.Rows)
    del dataset.SOPClassUID
    dataset.save_as(path)
    assert np.array_equal(volume(only_scan(release(tmp_path / "a", tmp_path / "b"))), volume(only_scan(tmp_path / "a")))


def test_echoes_in_one_file_are_released_apart(shared, tmp_path):
    dataset = pydicom.dcmread(shared / "data/dicom/enhanced/eCT_Supplemental.dcm")
    second = copy.deepcopy(list(dataset.PerFrameFunctionalGroupsSequence))
    for frame in second:
        frame.FrameContentSequence[0].StackID = "2"
    dataset.PerFrameFunctionalGroupsSequence.extend(second)
    dataset.PixelData += (dataset.pixel_array + 1).tobytes()
    dataset.NumberOfFrames = 4
    (root := tmp_path / "a").mkdir()
    dataset.save_as(root / "both.dcm")
    out = release(root, tmp_path / "b")
    assert len({each.SOPInstanceUID for each in datasets(out) if each.NumberOfFrames == 2}) == 2
    before, after = ([volume(Scan(each, series)) for series in series_in(each)] for each in (root, out))
    assert len(before) == 2 and np.array_equal(before, after)


def test_lossy_pixels_are_not_compressed_again_and_stay_flagged(shared, tmp_path):
    shutil.copy(next((shared / "data/dicom/transfer-syntaxes").glob("*4.50.dcm")), tmp_path)
    (file,) = released_files(tmp_path, *series_in(tmp_path))
    dataset = pydicom.dcmread(io.BytesIO(file.content))
    assert dataset.LossyImageCompression == "01" and not dataset.file_meta.TransferSyntaxUID.is_compressed


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("PET WB Mr Smith", "PET WB Mr"),
        ("GTV_Müller_2", "GTV_2"),
        ("OpticNrv_L", "OpticNrv_L"),
        ("T1w 3D sag", "T1w 3D sag"),
        ("CT 14.03.24", "CT"),
        ("CT 14 March 2024", "CT"),
        ("CT4711 J B", ""),
        ("Liver Head", "Liver"),
    ],
)
def test_descriptions_keep_only_known_words(text, kept):
    assert known_words(text, frozenset({"head"})) == kept


def test_a_sidecar_gives_what_suv_needs(tmp_path):
    export(tmp_path, ct=None, suv=SUV)
    fields = sidecar(only_scan(tmp_path), IDENTITY)
    expected = {"Units": "Bq/mL", "InjectedRadioactivity": 250, "InjectionStart": -3600, "FrameDuration": [180]}
    assert fields.items() >= expected.items() and "2024" not in json.dumps(fields)


def errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    return {re.sub(r"<[0-9.]+>", "", line) for line in report.splitlines() if line.startswith("Error")}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools")
class TestValidator:
    def test_a_synthetic_export_and_its_release_have_no_error(self, tmp_path):
        export(tmp_path / "a", suv=SUV, structures=STRUCTURES)
        release(tmp_path / "a", tmp_path / "b", lambda points: points[:, 1] > 3)
        assert not set().union(*(errors(path) for path in tmp_path.rglob("*") if path.is_file()))

    @pytest.mark.parametrize(
        "name",
        ["enhanced", "ge-pet-thigh", "media", "radiotherapy", "seg", "siemens-phantoms", "tilted-head"],
    )
    def test_a_release_has_no_new_error(self, shared, tmp_path, name):
        root = shared / "data/dicom" / name
        for series in series_in(root):
            if series.kind != Kind.LEFT_OUT and not series.fault:
                file = released_files(root, series)[0]
                source = series.frames[0][0].record if series.frames else series.records[0]
                assert not errors(save([file], tmp_path) / file.path) - errors(root / source.path), source.path


def test_the_manual_is_current():
    assert (Path(__file__).parents[3] / "docs/dicom-tags.md").read_text() == manual()

import gzip
import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petveil.storage.cohort.bids_schema import bids_schema
from petveil.storage.release.companions.sidecars import ALLOWED, hidden_keys, scrub
from petveil.storage.release.companions.times import CLOCK_KEYS

PET = {
    "Manufacturer": "Siemens", "ManufacturersModelName": "Biograph128_mCT", "Units": "Bq/mL", "TracerName": "FDG",
    "TracerRadionuclide": "F18", "InjectedRadioactivity": 310.5, "InjectedRadioactivityUnits": "MBq",
    "InjectedMass": "n/a", "InjectedMassUnits": "n/a", "SpecificRadioactivity": "n/a",
    "SpecificRadioactivityUnits": "n/a", "ModeOfAdministration": "bolus", "TimeZero": "00:00:00", "ScanStart": 0,
    "InjectionStart": -3600, "FrameTimesStart": [0], "FrameDuration": [120], "AcquisitionMode": "list mode",
    "ImageDecayCorrected": True, "ImageDecayCorrectionTime": 0, "ReconMethodName": "PSF+TOF 2i21s",
    "ReconMethodParameterLabels": ["subsets", "iterations"], "ReconMethodParameterUnits": ["none", "none"],
    "ReconMethodParameterValues": [21, 2], "ReconFilterType": "Gaussian", "ReconFilterSize": 2,
    "AttenuationCorrection": "CT-based",
}  # fmt: skip
BLOOD = {"PlasmaAvail": True, "WholeBloodAvail": False, "MetaboliteAvail": False, "DispersionCorrected": False}


def test_an_ordinary_sidecar_is_kept_whole(tmp_path, make):
    assert scrub(PET) == PET
    assert hidden_keys(make(tmp_path, {"a.json": PET}) / "a.json") == []


@given(
    st.sampled_from(["Anna", "20030102", "03-01-02", "2003-01-02", "4711471"]),
    st.sampled_from(["{}", "FDG {}", "{} CT", "12:00:00 {}", "Siemens/{}"]),
    st.sampled_from([lambda x: x, lambda x: [1, x], lambda x: [[x]], lambda x: {x: x}, lambda x: ["none", x]]),
)
def test_no_marker_survives_in_any_value(marker, pattern, wrap):
    value = wrap(pattern.format(marker))
    clean = scrub(dict.fromkeys([*ALLOWED, *CLOCK_KEYS, marker], value))
    assert marker not in json.dumps(clean)
    assert scrub(clean) == clean


def test_numbers_that_are_dates_or_not_json_are_dropped():
    assert scrub({"EchoTime": 20030102, "FlipAngle": float("nan"), "KVP": True, "SliceTiming": [0, 1e999]}) == {}


def test_short_numbers_saved_as_text_are_kept():
    assert scrub({"EchoTime": "0.03", "FrameDuration": ["120"]}) == {"EchoTime": 0.03, "FrameDuration": [120]}


def test_times_of_day_become_gaps():
    across_midnight = {"AcquisitionTime": "00:20:05.25", "RadiopharmaceuticalStartTime": "233000.00"}
    assert scrub(across_midnight) == {"AcquisitionTime": "00:50:05", "RadiopharmaceuticalStartTime": "00:00:00"}
    disguised = {"ScanStart": 39600, "InjectionStart": 36000, "FrameTimesStart": [39600, 39720]}
    assert scrub(disguised) == {"ScanStart": 3600, "InjectionStart": 0, "FrameTimesStart": [3600, 3720]}


def test_the_audit_quotes_no_value_and_no_strange_key(tmp_path, make):
    content = PET | {"PatientName": "Anna", "TracerName": "Anna", "TimeZero": "10:11:12", "Anna": 1, "Bob": 2}
    make(tmp_path, {"a.json": content, "b.json": "Anna"})
    assert hidden_keys(tmp_path / "a.json") == [
        *(f"sidecar key {key}" for key in ("PatientName", "TimeZero", "TracerName")),
        "sidecar keys with no standard name",
    ]
    assert hidden_keys(tmp_path / "b.json") == ["a sidecar that is not a JSON object"]


def volume(frames=None):
    image = nib.Nifti1Image(np.zeros((4, 4, 4, *([frames] if frames else [])), np.int16), np.eye(4))
    image.header.set_xyzt_units("mm", "sec")
    return gzip.compress(image.to_bytes(), mtime=0)


@pytest.fixture
def bids(tmp_path, make):
    texts = {key: "Anna" for key, value in PET.items() if isinstance(value, str) and value != "n/a"}
    texts |= {"TimeZero": "10:11:12", "ReconMethodParameterLabels": ["Anna"] * 2}
    mr = {"NonlinearGradientCorrection": True, "InstitutionName": "Anna"}
    at = "sub-Anna/ses-Anna/{}/sub-Anna_ses-Anna_{}".format
    return make(
        tmp_path / "in",
        {
            "dataset_description.json": {"Name": "Anna", "BIDSVersion": "1.9.0", "Authors": ["Anna"], "License": "CC0"},
            "participants.tsv": "participant_id\tname\nsub-Anna\tAnna\nsub-Bob\tBob\n",
            ".bidsignore": "ct\nnotes.txt\n",
            "notes.txt": "Anna",
            "pet.json": PET,
            "dwi.bval": "0 1000\n",
            "dwi.bvec": "0 1\n0 0\n0 0\n",
            at("pet", "rec-Anna_pet.nii.gz"): volume(1),
            at("pet", "rec-Anna_pet.json"): texts,
            at("pet", "pet.nii.gz"): volume(1),
            at("pet", "recording-Anna_blood.tsv"): "time\tplasma_radioactivity\tAnna\n0\t0\tAnna\n30\t4.5\tn/a\n",
            at("pet", "recording-Anna_blood.json"): BLOOD | {"Anna": {"Description": "Anna"}},
            "sub-Anna/sub-Anna_sessions.tsv": "session_id\tacq_time\nses-Anna\t2003-01-02T10:11:12\n"
            "ses-b\t2002-01-02T10:11:12\n",
            "sub-Anna/ses-b/pet/sub-Anna_ses-b_trc-CIMBI36_pet.nii.gz": volume(1),
            at("ct", "ct.nii.gz"): volume(),
            at("anat", "T1w.nii.gz"): volume(),
            at("anat", "T1w.json"): mr,
            at("dwi", "dwi.nii.gz"): volume(2),
            at("dwi", "dwi.json"): mr,
            at("func", "task-Anna_bold.nii.gz"): volume(2),
            at("func", "task-Anna_bold.json"): mr | {"TaskName": "Anna", "RepetitionTime": 1},
            at("fmap", "epi.nii.gz"): volume(),
            at("fmap", "epi.json"): mr
            | {"PhaseEncodingDirection": "j-", "TotalReadoutTime": 0.05}
            | {"IntendedFor": at("func", "task-Anna_bold.nii.gz").removeprefix("sub-Anna/")},
            "sub-Bob/ses-1/anat/sub-Bob_ses-1_T1w.nii.gz": volume(),
            "sub-Bob/ses-1/anat/sub-Bob_ses-1_T1w.json": mr,
            "derivatives/Anna/dataset_description.json": {
                "Name": "Anna", "BIDSVersion": "1.9.0", "DatasetType": "derivative", "GeneratedBy": [{"Name": "Anna"}]
            },
            "derivatives/Anna/" + at("anat", "desc-Anna_mask.nii.gz"): volume(),
        },
    )  # fmt: skip


def test_bids_companions(bids, tmp_path, release):
    withheld = "sub-Bob/ses-1/anat/sub-Bob_ses-1_T1w"
    paths, extra = release(bids, tmp_path / "out", withhold=[f"{withheld}.nii.gz"])
    assert "Anna" not in str(extra.files)
    assert len(extra.files["participants.tsv"].split()) == 2
    assert dict(extra.left_out).keys() == {".bidsignore", "notes.txt", "participants.tsv", f"{withheld}.json"}
    new = {scan.path.partition("ses-Anna_")[2]: path.removesuffix(".nii.gz") for scan, path in paths.items()}
    assert json.loads(extra.files[new["pet.nii.gz"] + ".json"]) == PET
    assert json.loads(extra.files[new["rec-Anna_pet.nii.gz"] + ".json"]).keys() == PET.keys()
    assert extra.files[new["dwi.nii.gz"] + ".bval"] == b"0 1000\n"
    intended = json.loads(extra.files[new["epi.nii.gz"] + ".json"])["IntendedFor"]
    assert intended == [f"bids::{new['task-Anna_bold.nii.gz']}.nii.gz"]


def test_blood_sessions_and_defacing_are_described_and_survive_a_rebuild(bids, tmp_path, release):
    paths, extra = release(bids, tmp_path / "out", defaced=True)
    files = {path.rpartition("_")[2]: content for path, content in extra.files.items()}
    assert files["blood.tsv"] == b"time\tplasma_radioactivity\n0\t0\n30\t4.5\n"
    assert json.loads(files["blood.json"]) == BLOOD
    (first,) = (path for path in paths.values() if "_trc-CIMBI36_pet" in path)
    _, one, two = (line.split("\t") for line in files["sessions.tsv"].decode().splitlines())
    assert (one, two[1:]) == ([first.split("/")[1], "1900-01-01T00:00:00", "1"], ["1901-01-01T00:00:00", "2"])
    method = json.loads(extra.files[first.replace(".nii.gz", ".json")])["DeidentificationMethod"]
    assert method == ["Face replaced by petveil (extent: face)"]
    assert release(tmp_path / "out", tmp_path / "again", key=None)[1].files == extra.files


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("TracerName", ["[18F]PSMA-1007", "[18F]MK-6240", "PK11195", "[11C](R)-PK11195", "68Ga-DOTA-TATE", "[15O]H2O"]),
        ("TracerName", ["[11C]WAY-100635", "CIMBI-36", "UCB-J", "18F-AV-1451", "Water", "[18F]FE-PE2I"]),
        ("Radiopharmaceutical", ["FDG -- fluorodeoxyglucose", "Fluorodeoxyglucose F^18^"]),
        ("TracerRadionuclide", ["C11", "^18^Fluorine", "Ga-68"]),
        ("AttenuationCorrection", ["[137Cs]transmission scan-based", "MR-based (pseudo-CT)", "measured,AC_CT"]),
        ("InfusionSpeedUnits", ["uL/s", "mL/min"]),
        ("PharmaceuticalName", ["ketanserin", "d-amphetamine"]),
        ("PharmaceuticalDoseAmount", [0.5]),
        ("PharmaceuticalDoseUnits", ["mg/kg"]),
        ("PharmaceuticalDoseRegimen", ["single oral dose"]),
        ("PatientWeight", [71.5]),
    ],
)
def test_what_science_needs_is_kept(key, values):
    assert [scrub({key: value}).get(key) for value in values] == values


@pytest.mark.parametrize("text", ["Cohen", "FDG Cohen", "Way", "J C", "[18F]Hu", "MK 4711471", "FDG 1965", "Logan"])
def test_free_text_is_no_tracer_drug_or_correction(text):
    keys = ("TracerName", "PharmaceuticalName", "AttenuationCorrection", "DeidentificationMethod")
    assert set(scrub(dict.fromkeys(keys, text)).values()) == {"n/a"}


def test_a_valid_bids_cohort_stays_valid(bids, tmp_path, release):
    validator = pytest.importorskip("bids_validator_deno")
    deno = pytest.importorskip("deno").find_deno_bin()
    release(bids, tmp_path / "out", defaced=True)
    # Run without the permission to use the network, which the validator's own launcher grants.
    command = [
        deno,
        "run",
        "--no-prompt",
        "--allow-read",
        "--allow-env",
        Path(validator.__file__).with_name("bids-validator.js"),
    ]
    environment = {"DENO_NO_UPDATE_CHECK": "1", "DENO_DIR": str(tmp_path / "deno")}
    for folder in (bids, tmp_path / "out", *(tmp_path / "out/derivatives").iterdir()):
        result = subprocess.run([*command, folder, "--json"], env=environment, capture_output=True, text=True)
        assert result.stdout, result.stderr
        assert [issue for issue in json.loads(result.stdout)["issues"]["issues"] if issue["severity"] == "error"] == []


def test_gradients_with_text_are_left_out(tmp_path, make, release):
    _, extra = release(make(tmp_path / "in", {"dwi.nii": b"", "dwi.bval": "0 1000 # Anna"}), tmp_path / "out")
    assert (extra.files, extra.left_out) == ({}, [("dwi.bval", "it holds more than its format allows")])


def test_a_decathlon_description_lists_files_that_exist(tmp_path, make, release):
    files = [f"{folder}/{case}.nii" for folder in ("imagesTr", "labelsTr") for case in ("a_0001", "a_0002", "b_ct")]
    make(make(tmp_path / "in", files), {"dataset.json": {"modality": {"0": "CT"}}})
    description = json.loads(release(tmp_path / "in", tmp_path / "out", key=None)[1].files["dataset.json"])
    assert sorted(path[2:] for case in description["training"] for path in case.values()) == files


def test_nnunet_description(tmp_path, make, release):
    source = {"channel_names": {"0": "CT", "1": "Anna's PET"}, "name": "Anna", "numTraining": 9}
    source |= {"labels": {"background": 0, "Anna": [1, 2], "tumor": "2"}, "regions_class_order": [1, 2]}
    make(tmp_path / "in", {"dataset.json": source, "imagesTr/a_0000.nii.gz": b"", "imagesTr/a_0001.nii.gz": b""})
    assert json.loads(release(tmp_path / "in", tmp_path / "out")[1].files["dataset.json"]) == {
        "channel_names": {"0": "CT", "1": "PET_1"},
        "labels": {"background": 0, "structure_1": [1, 2], "tumor": 2},
        "numTraining": 1,
        "file_ending": ".nii.gz",
        "regions_class_order": [1, 2],
    }


def test_the_schema_gives_the_words_for_pet_and_mr():
    schema = bids_schema()
    assert schema.datatypes - schema.mr_datatypes == {"pet"} and {"anat", "perf"} < schema.mr_datatypes
    assert {"pet", "t1w", "dseg", "defacemask"} < schema.suffixes and not {"eeg", "blood", "ct"} & schema.suffixes
    assert {"run", "echo"} < schema.indexes < schema.entities - {"trc"} and not {"sub", "ses"} & schema.entities


def test_a_refused_key_stays_as_unknown_only_where_bids_requires_it_and_takes_text():
    keys = ("TracerName", "InjectedMass", "ReconFilterType", "InjectedRadioactivity", "M0Type", "BodyPart", "TaskName")
    assert scrub(dict.fromkeys(keys, "Smithson")) == dict.fromkeys(keys[:3], "n/a")


@pytest.mark.parametrize(("path", "is_loaded"), [("p1/ct.nii", False), ("sub-1/anat/sub-1_UNIT1.nii", True)])
def test_the_schema_is_loaded_only_for_bids(path, is_loaded):
    code = (
        "import sys, petveil.storage.release.companions.builder; from petveil.storage.cohort import layouts;"
        f"layouts.place_files([{path!r}], layouts.Source('in', None)); print('bidsschematools' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(is_loaded)

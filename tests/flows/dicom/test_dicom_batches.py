"""Exports that grow, arrive in parts, are damaged or are withdrawn from."""

import gzip
import json
import shutil
import zipfile
from datetime import datetime

import nibabel as nib
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

import petveil
from petveil.errors import PetveilError
from petveil.storage.formats.dicom import index
from tests.flows.dicom.studies import by_kind, everything_in, read, released_folder, write_block
from tests.formats import save_as
from tests.scans import rows
from tests.storage.dicom.exports import edit


def patients(out):
    return sorted(row["patient"] for row in rows(out / "scans.csv"))


def counts(summary):
    return tuple(summary["run"][name] for name in ("computed", "reused", "failed", "waiting"))


def test_a_rerun_reads_no_header_and_moved_files_change_nothing(export, out, monkeypatch):
    files = write_block(export, "P1", structures=True)
    assert counts(petveil.deface(export, out)) == (2, 0, 0, 0)
    first = everything_in(out / "cohort")
    with monkeypatch.context() as patch:
        patch.setattr(index, "_records", None)
        assert counts(petveil.deface(export, out)) == (0, 2, 0, 0)
    with zipfile.ZipFile(packed := export.parent / "all.zip", "w") as archive:
        for number, file in enumerate(reversed(files)):
            archive.write(file, str(number))
    assert counts(petveil.deface(packed, out)) == (0, 2, 0, 0)
    assert everything_in(out / "cohort") == first and petveil.verify(out) == []
    next((out / "cohort").rglob("000003.dcm")).write_bytes(b"")
    assert len(petveil.verify(out)) == 1
    petveil.deface(packed, out)
    assert everything_in(out / "cohort") == first


def test_a_later_batch_keeps_pseudonyms_and_intervals_and_another_hospitals_id_is_another_patient(export, out):
    write_block(export / "1", "P1")
    write_block(export / "2/a", "P1", seed=1, when=datetime(2024, 4, 13))
    petveil.deface(export / "1", out)
    with pytest.raises(PetveilError, match="--add"):
        petveil.deface(export / "2", out)
    for file in write_block(export / "2/b", "P1", seed=2, when=datetime(2020, 1, 1)):
        edit(file, PatientName="Other^One")
    petveil.deface(export / "2", out, add=True)
    assert patients(out)[:2] == ["P1", "P1"] and patients(out)[2].startswith("P1-")
    both = max((out / "cohort").glob("pat*"), key=lambda folder: len(list(folder.iterdir())))
    first, second = sorted(datetime.fromisoformat(read(folder)[0].StudyDate) for folder in both.glob("*/*"))
    assert (second - first).days == 30 and second < datetime(2023, 4, 14)
    assert petveil.deface(export / "2", out, prune=True)["pruned"] == 1
    assert len(list((out / "cohort").rglob("*.dcm"))) == 16 and petveil.verify(out) == []


def test_a_patient_who_withdrew_leaves_no_trace_and_stays_out(export, out):
    files = write_block(export / "a", "QZGONE", structures=True)
    edit(files[0], export / "a/capture", SOPClassUID=uid.SecondaryCaptureImageStorage, SeriesInstanceUID="1.2")
    write_block(export / "b", "P2", seed=1)

    def traces():
        found = {
            path: gzip.decompress(data) if path.endswith(".gz") else data for path, data in everything_in(out).items()
        }
        return [path for path, content in found.items() if b"QZGONE" in content + path.encode()]

    assert petveil.deface(export, out)["run"]["failed"] == 0
    assert [row["reason"] for row in rows(out / "left_out.csv")] == ["screen capture: a/capture"] and traces()
    assert petveil.forget(out, "QZGONE")["released"] == 9
    assert traces() == []
    write_block(export / "c", "QZGONE", seed=2, when=datetime(2025, 1, 1))
    petveil.deface(export, out)
    assert (patients(out), traces(), petveil.verify(out)) == (["P2"], [], [])


def test_a_study_that_grows_during_its_audit_waits(export, out, monkeypatch):
    from petveil.stages.audit import scan

    *_, last = write_block(export / "a", "P1")
    late = last.rename(export.parent / "late")
    write_block(export / "b", "P2", seed=1)

    def audit_while_it_arrives(*arguments, audit=scan.audit_scan):
        shutil.copy(late, last)
        return audit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(scan, "audit_scan", audit_while_it_arrives)
        assert counts(petveil.deface(export, out))[2:] == (0, 1)
    assert len(list((out / "cohort").rglob("*.dcm"))) == 8
    last.write_bytes(late.read_bytes()[:-9])
    assert counts(petveil.deface(export, out, settle_seconds=600))[2:] == (0, 1)
    shutil.copy(late, last)
    petveil.deface(export, out)
    assert len(list((out / "cohort").rglob("*.dcm"))) == 16


def test_a_mask_needs_its_scan_and_dicom_needs_a_key(export, out):
    write_block(export, "P1", structures=True)
    with pytest.raises(PetveilError, match="leave out --keep-names"):
        petveil.deface(export, out, keep_names=True)
    shutil.rmtree(export / "CT")
    assert petveil.deface(export, out)["outcomes"]["withheld"] == 1
    assert "export them together" in by_kind(out)["RTSTRUCT"]["reason"]


def test_a_folder_keeps_its_format_and_says_why_there_is_no_suv(export, out):
    for file in write_block(export / "a", "P1", suv=True):
        edit(file, PatientWeight=None)
    mask = np.zeros((30, 30, 30), "u1")
    mask[5:8, 5:9, 5:10] = 1
    for ending in (".nrrd", ".mha"):
        save_as(export / f"P1/tumor{ending}", mask, np.diag([4.0, 4, 4, 1]))
    petveil.deface(export, out, format="nifti")
    assert "SUV cannot be known: its PatientWeight is missing" in by_kind(out)["PT"]["reason"]
    assert "PatientWeight" in json.loads((released_folder(out, "PT") / "PET.json").read_text())["SUVUnknownBecause"]
    first, masks = everything_in(out / "cohort"), list((out / "cohort").rglob("*tumor*.nii.gz"))
    assert [np.array_equal(nib.load(path).dataobj, mask) for path in masks] == [True, True]
    assert len({path[:15] for path in first} - {"README"}) == 1, "the masks take their patient's pseudonym"
    assert petveil.deface(export, out)["run"]["computed"] == 0 and everything_in(out / "cohort") == first
    petveil.deface(export, out, format="source")
    assert {path.suffix for path in (out / "cohort").rglob("*.*")} == {".dcm", ".nrrd", ".mha"}


def test_damage_costs_only_its_series_and_no_shareable_file_names_it(export, out):
    path = write_block(export / "QZMARKER", "QZMARKER")[3]
    write_block(export / "b", "P2", seed=1)
    whole = path.read_bytes()

    @settings(max_examples=8)
    @given(st.randoms(use_true_random=True), st.binary(min_size=1, max_size=6), st.booleans())
    def damage(random, patch, is_cut):
        at = random.randrange(132, len(whole))
        path.write_bytes(whole[:at] + (b"" if is_cut else patch + whole[at + len(patch) :]))
        shutil.rmtree(out, ignore_errors=True)
        summary = petveil.deface(export, out)
        outcomes = [row["outcome"] for row in rows(out / "scans.csv") if row["patient"] == "P2"]
        assert outcomes == ["no_head"] and (summary["run"]["failed"] or not is_cut)
        assert "QZMARKER" not in json.dumps(summary) and "stopped by" not in json.dumps(summary)

    damage()


@pytest.mark.filterwarnings("ignore")
def test_no_marker_is_in_any_released_or_shareable_byte(export, out, shared, monkeypatch):
    from petveil.report.deface import deface_report
    from tests.storage.dicom.exports import MARKED, marked_dataset, read_profile

    monkeypatch.setattr("petveil.flows.deface_results.deface_report", deface_report)
    marked = marked_dataset(read_profile(shared))
    # These say which files belong together, so each keeps its own value, which is looked for too.
    links = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")
    uids = set()
    for number, path in enumerate(write_block(export / "QZMARKER", "QZMARKER", suv=True, structures=True)):
        dataset = pydicom.dcmread(path)
        own = {keyword: dataset.get(keyword) for keyword in links}
        uids |= set(own.values())
        for item in (dataset, *dataset.get("RadiopharmaceuticalInformationSequence", ())):
            item.update(marked)
        dataset.update(own)
        dataset.save_as(export / f"QZMARKER/QZMARKER{number}")
        path.unlink()
    for name in ("source", "nifti"):
        summary = petveil.deface(export, out, format=name)
        assert summary["outcomes"]["no_head"] == 3 and "PatientAddress" in summary["hidden_text"]["fields"]
        files = everything_in(out / "cohort") | {
            one: (out / one).read_bytes() for one in ("report.html", "summary.json")
        }
        for path, content in files.items():
            plain = path.encode() + (gzip.decompress(content) if path.endswith(".gz") else content)
            assert not MARKED.search(plain) and not any(one.encode() in plain for one in uids), path

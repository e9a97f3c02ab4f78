import json
import os
import shutil
import stat

import nibabel as nib
import numpy as np
import pytest
import xarray as xr

import petveil
from petveil.report.status import Status
from petveil.report.summary import (
    AuditSummary,
    DefaceSummary,
)
from petveil.storage.store import blocks
from petveil.storage.store.groups import DamagedResultError, Group
from petveil.storage.store.results import audit_pictures
from petveil.storage.store.variables import PIXELS
from tests.report.shapes import assert_shape
from tests.scans import features, rows, save, save_study, scans, study

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def cohort(tmp_path):
    for patient in range(3):
        save_study(tmp_path / "in", patient)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def counts(summary):
    return summary["run"]["computed"], summary["run"]["reused"]


def test_each_file_gets_a_verdict_and_each_study_one_query(cohort, out):
    drawn = study(0)
    folder = cohort / "PETCT_0000/visit 0"
    save(folder / "PET.nii", drawn.pet * 3500, drawn.affine)
    save(folder / "SEG.nii", np.zeros_like(drawn.lesions), drawn.affine)
    save_study(cohort, 0, visit=1)
    summary = petveil.audit(cohort, out)
    assert summary == json.loads((out / "summary.json").read_text())
    assert_shape(summary, AuditSummary)
    assert_shape(petveil.status(out), Status)
    assert summary["verdicts"] == {"face": 9, "head": 0, "defaced": 0, "no_head": 1, "unassessed": 0}
    surface, procrustes = summary["matching"]
    assert (surface["matcher"], surface["queries"], surface["gallery"]) == ("surface", 4, 3)
    assert (surface["top"]["1"]["rate"], surface["top"]["1"]["chance"]) == (1, 1 / 3)
    assert (procrustes["matcher"], list(procrustes["top"])) == ("procrustes", [str(n) for n in range(1, 16)])
    assert summary["matching_other_studies"][0]["queries"] == 2
    assert len(rows(out / "matches.csv")) == 8
    assert len(audit_pictures(out)) == 8
    row = scans(out)["PETCT_0000/visit 0/CTres.nii"]
    store = out / "store.zarr"
    voxels = xr.open_zarr(store, group=f"scans/{row['id']}/volume", consolidated=False).voxels
    assert np.array_equal(voxels.T, drawn.ct.round())
    placed = xr.open_zarr(store, group=f"scans/{row['id']}/landmarks-none", consolidated=False).world_landmarks
    assert np.linalg.norm(placed[4] - features(drawn)[0]) < 8


def test_a_defacing_returns_what_is_declared(tmp_path, out):
    for patient in range(2):
        save_study(tmp_path / "in", patient, spacing=(4.0, 4.0, 4.0))
    summary = petveil.deface(tmp_path / "in", out)
    assert {entry["stage"] for entry in summary["matching"]} == {"before", "after"}
    assert_shape(summary, DefaceSummary)


def test_only_what_changed_is_computed_again(cohort, out):
    assert counts(petveil.audit(cohort, out)) == (6, 0)
    again = petveil.audit(cohort, out)
    assert (counts(again), again["run"]["tiles"]) == ((0, 6), 0)
    pet = cohort / "PETCT_0001/visit 0/SUV.nii"
    os.utime(pet, (1e9, 1e9))
    assert counts(petveil.audit(cohort, out)) == (0, 6)
    save(pet, study(2).pet, study(2).affine)
    os.utime(pet, (1e9, 1e9))
    assert counts(petveil.audit(cohort, out)) == (1, 5)
    volume = out / "store.zarr/scans" / scans(out)["PETCT_0001/visit 0/SUV.nii"]["id"] / "volume/voxels/c.0.0.0"
    written = volume.stat().st_mtime_ns
    assert counts(petveil.audit(cohort, out, rendering={"light_degrees": 10})) == (6, 0)
    assert volume.stat().st_mtime_ns == written


def test_a_cohort_grown_night_by_night_ranks_as_a_fresh_run(cohort, out, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 4)
    monkeypatch.setattr(blocks, "MOST_THIN_BLOCKS", 2)
    petveil.audit(cohort, out)
    tiles = {path: path.stat().st_mtime_ns for path in out.glob("store.zarr/matrices/surface*/*-*/distances/c.*")}
    save_study(cohort, 3)
    assert counts(petveil.audit(cohort, out)) == (2, 6)
    assert tiles
    assert {path: path.stat().st_mtime_ns for path in tiles} == tiles
    for patient in (4, 5):
        save_study(cohort, patient)
        petveil.audit(cohort, out)
    gone = scans(out)["PETCT_0001/visit 0/SUV.nii"]["id"]
    shutil.rmtree(cohort / "PETCT_0001")
    petveil.audit(cohort, out)
    petveil.audit(cohort, tmp_path / "fresh")
    for table in ("scans.csv", "matches.csv"):
        assert rows(out / table) == rows(tmp_path / "fresh" / table)
    assert not any(gone in str(path) or gone in path.read_text() for path in out.rglob("zarr.json"))


@pytest.mark.parametrize(
    "chunk", ["scans/*/volume/voxels", "scans/*/head/face_depths", "blocks/*/*/features", "matrices/*/*/distances"]
)
def test_a_chunk_deleted_from_the_store_is_rebuilt(cohort, out, chunk):
    petveil.audit(cohort, out)
    expected = rows(out / "matches.csv")
    victim = next(out.glob(f"store.zarr/{chunk}/c.*"))
    victim.unlink()
    petveil.audit(cohort, out)
    assert victim.exists()
    assert rows(out / "matches.csv") == expected


def test_a_chunk_that_goes_while_it_is_read_is_not_zeros(tmp_path, monkeypatch):
    group = Group(tmp_path / "picture")
    receipt = group.write("key", {}, {PIXELS: np.ones((4, 4), "u1")})
    monkeypatch.setattr(Group, "receipt", lambda _: receipt)
    next(tmp_path.rglob("c.*")).unlink()
    with pytest.raises(DamagedResultError):
        group.read(PIXELS)


def test_bad_files_are_unassessed_and_the_rest_finish(cohort, out):
    (cohort / "PETCT_0001/visit 0/SUV.nii").write_text("one\ntwo\nthree\n")
    (cohort / "dicom").mkdir()
    (cohort / "dicom/1.dcm").write_bytes(bytes(128) + b"DICM")
    summary = petveil.audit(cohort, out)
    assert summary["verdicts"] == {"face": 5, "head": 0, "defaced": 0, "no_head": 0, "unassessed": 2}
    failed = {scan["path"]: scan["reason"] for scan in petveil.status(out)["scans"] if scan["state"] == "failed"}
    assert "not a NIfTI" in failed["PETCT_0001/visit 0/SUV.nii"]
    assert "cut short" in failed["dicom/1.dcm"]
    save_study(cohort, 1)
    assert counts(petveil.audit(cohort, out)) == (1, 5)
    assert petveil.status(out)["files"] == {"done": 6, "failed": 1, "to_do": 0}


def test_a_scan_that_turns_bad_loses_its_old_verdict(cohort, out):
    petveil.audit(cohort, out)
    path = cohort / "PETCT_0001/visit 0/CTres.nii"
    path.write_bytes(path.read_bytes()[:5000])
    assert petveil.audit(cohort, out)["matching"][0]["gallery"] == 2
    assert scans(out)["PETCT_0001/visit 0/CTres.nii"]["verdict"] == "unassessed"


def test_an_empty_cohort_stops_the_run_and_drops_nothing(cohort, out, tmp_path):
    petveil.audit(cohort, out)
    cohort.rename(tmp_path / "away")
    cohort.mkdir()
    with pytest.raises(petveil.PetveilError, match="no image file"):
        petveil.audit(cohort, out)
    cohort.rmdir()
    (tmp_path / "away").rename(cohort)
    assert counts(petveil.audit(cohort, out)) == (0, 6)


@pytest.mark.parametrize(("keep", "why"), [("*/*/CTres.nii", "no PET"), ("PETCT_0000/*/*", "Only one patient")])
def test_without_pairs_there_are_verdicts_and_a_reason(cohort, out, keep, why):
    for path in set(cohort.rglob("*.nii")) - set(cohort.glob(keep)):
        path.unlink()
    summary = petveil.audit(cohort, out)
    assert summary["verdicts"]["face"] == summary["cohort"]["files"]
    assert summary["matching"] == []
    assert why in summary["no_matching"]
    assert why in (out / "report.html").read_text()


def test_a_crown_or_a_trunk_is_no_candidate_but_part_of_a_face_is(tmp_path, out):
    for patient, name in enumerate(["eyes_up", "whole", "nose_up", "crown", "trunk"]):
        drawn = study(patient, spacing=(4.0, 4.0, 4.0))
        nose, _, eye, _, chin = ((features(drawn)[:, 2] - drawn.affine[2, 3]) / 4).round().astype(int)
        start = {"eyes_up": eye, "nose_up": nose, "crown": eye + 10}.get(name, 0)
        for file, voxels in (("ct.nii", drawn.ct), ("pet.nii", drawn.pet)):
            part = voxels[..., start : chin - 2 if name == "trunk" else None]
            save(
                tmp_path / f"in/p{patient}" / file,
                part,
                drawn.affine @ nib.affines.from_matvec(np.eye(3), [0, 0, start]),
            )
    summary = petveil.audit(tmp_path / "in", out)
    found = list(scans(out).values())
    assert [row["in_matching"] for row in found] == ["yes"] * 6 + ["no"] * 4
    assert "head" in {row["verdict"] for row in found[:6]} & {row["verdict"] for row in found[6:]}
    surface = summary["matching"][0]
    assert (surface["queries"], surface["gallery"], surface["misses"]) == (3, 3, 0)


def test_a_stray_document_is_no_patient(cohort, out):
    for name in ("consent.pdf", "letters/to the board.pdf", "PETCT_0001/report.pdf"):
        (cohort / name).parent.mkdir(exist_ok=True)
        (cohort / name).write_bytes(b"%PDF-1.7")
    summary = petveil.audit(cohort, out)
    assert (summary["cohort"]["patients"], summary["cohort"]["studies"], summary["verdicts"]["unassessed"]) == (3, 3, 3)


def test_a_4d_pet_with_an_empty_first_frame_shows_its_face(tmp_path, out):
    drawn = study()
    path = save(tmp_path / "pet.nii", np.stack([0 * drawn.pet, drawn.pet, drawn.pet], -1), drawn.affine)
    assert petveil.audit(path, out)["modalities"]["PET"]["face"] == 1


def test_a_one_hot_mask_of_a_body_shows_its_face(tmp_path, out):
    drawn = study(props=(), spacing=(4.0, 4.0, 4.0))
    classes = (drawn.ct > -500) * (1 + np.arange(drawn.ct.shape[2]) // 5 % 14)
    path = save(tmp_path / "parts.nii", (classes[..., None] == np.arange(1, 15)).astype("u1"), drawn.affine)
    assert petveil.audit(path, out)["modalities"]["label"]["face"] == 1


def test_nothing_of_the_users_is_replaced(tmp_path, cohort, out):
    save_study(tmp_path / "project/review", 0)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/scans.csv").write_text(f"path\n{cohort}/PETCT_0000/visit 0/SUV.nii\n")
    for given, folder in (("project/review", "project"), ("other/scans.csv", "other"), ("in", "other")):
        with pytest.raises(petveil.PetveilError, match="choose another --out"):
            petveil.audit(tmp_path / given, tmp_path / folder)
    petveil.audit(cohort, out)
    (out / "review/notes.txt").write_text("mine")
    petveil.forget(out, "PETCT_0000")
    petveil.audit(cohort, out)
    assert (out / "review/notes.txt").exists()
    assert len(list(out.glob("review/*.png"))) == 1


def test_nnunet_channels_follow_their_voxels(tmp_path, out):
    for patient in range(2):
        drawn = study(patient)
        for channel, voxels in enumerate((drawn.ct, drawn.pet)[:: 1 - 2 * patient]):
            save(tmp_path / f"set/imagesTr/case{patient}_000{channel}.nii.gz", voxels, drawn.affine)
    (tmp_path / "set/dataset.json").write_text('{"channel_names": {"0": "CT", "1": "PET"}}')
    assert petveil.audit(tmp_path / "set", out)["matching"][0]["queries"] == 2
    found = scans(out)
    assert [row["modality"] for row in found.values()] == ["CT", "PET", "PET", "CT"]
    assert "its name says CT, but its voxels say PET" in found["imagesTr/case1_0000.nii.gz"]["reason"]


def test_names_stay_text_and_out_of_the_shareable_files(tmp_path, out):
    names = ["=1+1 Zoë", "<b>two  spaces"]
    for patient, name in enumerate(names):
        save_study(tmp_path / "in", patient, name=name)
    petveil.audit(tmp_path / "in", out)
    assert {row["patient"] for row in rows(out / "scans.csv")} == {"'=1+1 Zoë", "<b>two  spaces"}
    review = (out / "review/index.html").read_text()
    assert "&lt;b&gt;two  spaces" in review
    assert "<b>two" not in review
    for name in ("report.html", "summary.json"):
        text = (out / name).read_text()
        assert not any(
            word in text for word in ("Zoë", "Zo\\u00eb", "two  spaces", "visit 0", str(tmp_path), "image/png")
        )
    private = [path for path in out.rglob("*") if path.name not in ("report.html", "summary.json")]
    assert not [path for path in (out, *private) if stat.S_IMODE(path.stat().st_mode) & 0o077]


@pytest.mark.parametrize(
    ("toml", "named"),
    [
        ("denoize = 'classic'", "denoize"),
        ("[rendering]\nsise = 3", "rendering.sise"),
        ("[renderng]", "renderng"),
        ("matchers = ['icq']", "icq"),
    ],
)
def test_a_misspelt_setting_is_named(tmp_path, toml, named):
    (tmp_path / "settings.toml").write_text(toml)
    with pytest.raises(petveil.PetveilError, match=named):
        petveil.audit(tmp_path, tmp_path / "out", config=tmp_path / "settings.toml")


def test_a_misspelt_variable_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PETVEIL_MATCHER", "icp")
    with pytest.raises(petveil.PetveilError, match="PETVEIL_MATCHER:"):
        petveil.audit(tmp_path, tmp_path / "out")


def test_a_store_from_a_newer_release_is_refused(cohort, out):
    (out / "store.zarr").mkdir(parents=True)
    (out / "store.zarr/zarr.json").write_text('{"attributes": {"petveil": {"format": 99, "secret": ""}}}')
    with pytest.raises(petveil.PetveilError, match="newer petveil"):
        petveil.audit(cohort, out)


def test_real_scans_get_their_right_verdicts(shared, out):
    petveil.audit(shared / "data/scans", out)
    assert {path.removesuffix(".nii.gz"): (row["modality"], row["verdict"]) for path, row in scans(out).items()} == {
        "head_ct": ("CT", "face"),
        "tilted_upper_face_ct": ("CT", "face"),
        "abdomen_ct": ("CT", "no_head"),
        "limb_ct": ("CT", "no_head"),
        "limb_pet": ("PET", "no_head"),
        "limb_pet_mask": ("label", "no_head"),
    }
    assert "cut off" in scans(out)["tilted_upper_face_ct.nii.gz"]["reason"]


def test_an_mr_of_a_head_has_a_face(shared, out):
    image = nib.load(shared / "data/formats/nifti-rs/avg152T1_LR_nifti.nii.gz")
    assert petveil.audit(image.get_filename(), out)["modalities"]["MR"]["face"] == 1


def test_another_rendering_keeps_the_default_picture_however_it_is_reached(tmp_path):
    import zarr

    cohort = save_study(tmp_path / "in", 0) / "CTres.nii"
    found = []
    for out, lights in (("fresh", [10]), ("again", [25, 10]), ("twice", [40, 10]), ("default", [25])):
        for light in lights:
            petveil.audit(cohort, tmp_path / out, rendering={"light_degrees": light})
        (picture,) = (tmp_path / out).glob("store.zarr/scans/*/picture")
        found.append(zarr.open_array(picture / ("pixels" if out == "default" else "default_pixels"))[:])
    assert all(np.array_equal(pixels, found[-1]) for pixels in found)

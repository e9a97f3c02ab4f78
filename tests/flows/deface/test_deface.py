import gzip
import json
import runpy
import shutil
from dataclasses import replace
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import petveil
from petveil.pipeline.defacing.fill import Patch
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.grid import Lattice
from petveil.storage.release.folder import OutputFolder
from petveil.storage.store.groups import Group, Store
from tests.flows.deface.outcomes import assert_defaced, region_of, released
from tests.scans import features, rows, save, save_study, scans, stored, study

pytestmark = pytest.mark.usefixtures("here")
MARKER = b"ZQXMARK"


def shared_files(out):
    return sorted(path for path in (out / "cohort").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "scene",
    [
        {},
        {"size": 0.7},
        {"pitch": 20},
        {"body_turn": 180},
        {"body_turn": 175, "props": ("table", "head_rest"), "size": 0.87, "yaw": -17, "pitch": -12},
        {"arms": "raised", "width": None, "bottom": "shoulders", "top": "eyes"},
        {"props": ("table", "head_rest")},
        {"bottom": "nose"},
    ],
    ids=str,
)
@pytest.mark.parametrize("extent", ["skin", "head"])
def test_the_face_goes_and_the_brain_stays(cohort, out, scene, extent):
    save_study(cohort, 0, **scene)
    petveil.deface(cohort, out, extent=extent)
    for path in scans(out):
        assert_defaced(cohort, out, path, study(0, **scene))


def test_a_pet_alone_is_defaced(cohort, out):
    (save_study(cohort, 0) / "CTres.nii").unlink()
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "PETCT_0000/visit 0/SUV.nii", study(0))


def test_every_file_of_a_study_gets_one_region_and_lesions_are_kept(cohort, out):
    scene = {"lesions": ("cheek", "neck"), "props": ()}
    folder, drawn = save_study(cohort, 0, **scene), study(0, **scene)
    save(folder / "SEG.nii", drawn.lesions, drawn.affine)
    save(folder / "body.nii", (drawn.ct > -500).astype("u1"), drawn.affine)
    save(folder / "skull.nii", (drawn.ct > 400).astype("u1"), drawn.affine)
    finer = drawn.affine @ nib.affines.from_matvec(np.diag([0.5, 0.5, 1]), [-0.25, -0.25, 0])
    save(folder / "CT.nii", drawn.ct.repeat(2, 0).repeat(2, 1), finer)
    summary = petveil.deface(cohort, out)
    path = "PETCT_0000/visit 0/{}.nii".format
    for name in ("CTres", "SUV", "body", "skull"):
        assert_defaced(cohort, out, path(name), drawn)
        assert np.array_equal(region_of(out, path(name)), region_of(out, path("CTres")))
    assert not region_of(out, path("CT"))[(drawn.lesions > 0).repeat(2, 0).repeat(2, 1)].any()
    assert set(np.unique(stored(released(out, path("body"))))) == {0, 1}
    assert not stored(released(out, path("skull")))[region_of(out, path("skull"))].any()
    assert scans(out)[path("SEG")]["outcome"] == "no_head"
    assert np.array_equal(stored(released(out, path("SEG"))), drawn.lesions)
    assert "a lesion in the face was kept" in scans(out)[path("SUV")]["outcome_reason"]
    assert summary["changes"]["studies_with_a_lesion_in_the_face"] == 1
    lesions = rows(out / "lesions.csv")
    assert max(float(row["max_after"]) for row in lesions) == pytest.approx(
        drawn.pet[drawn.lesions > 0].max(), rel=1e-5
    )
    assert {row[f"{name}_change"] for row in lesions for name in ("max", "mean", "ml")} == {"0.0"}


@pytest.mark.parametrize("name", ["p/wholebody_seg.nii", "p/mask.nii", "p/lesions_manual/GTV.nii", "p/bulky_SEG.nii"])
def test_a_lesion_is_kept_however_its_mask_is_filed(cohort, out, name):
    drawn = study(lesions=("cheek",), bottom="waist", width=None, spacing=(3.5, 3.5, 4.0))
    mask = drawn.lesions.copy()
    if "bulky" in name:
        places = np.moveaxis(np.indices(mask.shape), 0, -1) - [mask.shape[0] // 2, mask.shape[1] // 2, 35]
        mask[np.linalg.norm(places * [3.5, 3.5, 4] / [55, 65, 60], axis=-1) < 1] = 1
    save(cohort / "p/pet.nii", drawn.pet, drawn.affine)
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / name, mask, drawn.affine)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "p/pet.nii", drawn)


@pytest.mark.parametrize(
    ("name", "peak", "order"), [("p/mask.nii", 1, 1), ("tumors/p.nii", 1, 3), ("p/gtv.nii", 255, 1)]
)
def test_a_lesion_with_a_soft_mask_is_kept(cohort, out, name, peak, order):
    drawn = study(0, lesions=("cheek",))
    save(cohort / "p/pet.nii", drawn.pet, drawn.affine)
    save(cohort / name, ndimage.shift((drawn.lesions > 0).astype("f4") * peak, 0.3, order=order), drawn.affine)
    assert petveil.deface(cohort, out)["outcomes"] == {"defaced": 1, "no_head": 1, "withheld": 0}
    assert not region_of(out, "p/pet.nii")[drawn.lesions > 0].any()


def test_a_mask_that_belongs_to_no_scan_is_pointed_out(cohort, out):
    drawn = study(0, lesions=("cheek",), props=())
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / "q/mask.nii", drawn.lesions, drawn.affine)
    assert petveil.deface(cohort, out)["unheeded_masks"] == 1
    assert "belongs to no scan" in scans(out)["q/mask.nii"]["outcome_reason"]
    assert "may mark a lesion that was not kept" in (out / "report.html").read_text()


def test_a_hollow_mask_alone_is_withheld(shared, cohort, out):
    ct = nib.load(shared / "data/scans/head_ct.nii.gz").slicer[130:390, 80:400]
    save(cohort / "fat.nii", (abs(ct.get_fdata() + 110) < 80).astype("u1"), ct.affine)
    assert petveil.deface(cohort, out)["outcomes"]["withheld"] == 1


def test_a_study_whose_lesions_are_unread_or_are_its_face_is_withheld_whole(cohort, out):
    (save_study(cohort, 0) / "tumor.nrrd").write_text("NRRD0004")
    drawn = study(1)
    local = nib.affines.apply_affine(
        np.linalg.inv(drawn.head_to_world) @ drawn.affine, np.moveaxis(np.indices(drawn.ct.shape), 0, -1)
    )
    save(
        save_study(cohort, 1) / "seg.nii",
        ((drawn.ct > 200) & (local[..., 1] > 45) & (local[..., 2] < 35)).astype("u1"),
        drawn.affine,
    )
    assert petveil.deface(cohort, out)["outcomes"] == {"defaced": 0, "no_head": 0, "withheld": 6}


def test_a_body_mask_in_another_frame_gets_its_own_region(cohort, out):
    drawn = study(props=())
    shifted = nib.affines.from_matvec(np.eye(3), [0, 55, 0]) @ drawn.affine
    save(save_study(cohort, 0, props=()) / "body.nii", (drawn.ct > -500).astype("u1"), shifted)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "PETCT_0000/visit 0/body.nii", drawn)


def test_a_ct_and_a_pet_stacked_as_frames_are_withheld(cohort, out):
    drawn = study()
    save(cohort / "both.nii", np.stack([drawn.ct, drawn.pet], -1), drawn.affine)
    assert petveil.deface(cohort, out)["outcomes"]["withheld"] == 1


def test_an_audit_does_not_replace_the_evidence_of_a_defacing(cohort, out):
    save_study(cohort, 0)
    petveil.deface(cohort, out)
    evidence = (out / "report.html").read_bytes()
    for _ in range(2):
        petveil.audit(cohort, out)
    assert (out / "defacing-report.html").read_bytes() == evidence
    assert petveil.deface(cohort, out)["run"]["computed"] == 0
    assert not list(out.glob("defacing-*"))


@pytest.mark.parametrize("move", [{"yaw": 25}, {"pitch": 5}, {"pitch": 2}], ids=str)
def test_files_that_do_not_share_a_frame_get_their_own_regions(cohort, out, move):
    folder, turned = save_study(cohort, 0), study(0, **move)
    save(folder / "SUV.nii", turned.pet, turned.affine)
    assert petveil.deface(cohort, out)["changes"]["studies_with_several_frames"] == 1
    assert_defaced(cohort, out, "PETCT_0000/visit 0/SUV.nii", turned)
    assert_defaced(cohort, out, "PETCT_0000/visit 0/CTres.nii", study(0))


def test_two_people_get_the_same_new_face(cohort, out):
    for patient in range(3):
        save_study(cohort, patient)
    summary = petveil.deface(cohort, out, extent="face")
    assert "cannot tell a match from luck" in (out / "report.html").read_text()
    ids = [row["id"] for row in scans(out).values() if row["modality"] == "CT"]
    spread = {
        section: np.nanmedian(
            np.std([zarr.open_array(out / f"store.zarr/{section}/{i}/head/face_depths")[:] for i in ids], 0)
        )
        for section in ("scans", "defaced")
    }
    assert spread["defaced"] < 0.15 < 1 < spread["scans"]
    surface = {
        (e["stage"], e["query"]): e["top"]["1"]["rate"] for e in summary["matching"] if e["matcher"] == "surface"
    }
    assert surface == pytest.approx({("before", "PET"): 1, ("after", "PET"): 1 / 3, ("after", "CT"): 1 / 3})
    assert {e["top"]["1"]["rate"] for e in summary["matching"] if e["matcher"] == "head"} == {1}
    assert {row["stage"] for row in rows(out / "matches.csv")} == {"before", "after"}
    assert "What still links" in (out / "report.html").read_text()


def test_scaling_type_affine_and_every_frame_are_kept(cohort, out):
    drawn = study()
    ct = nib.Nifti1Image(((drawn.ct + 1024) / 2).round().astype("i2"), drawn.affine)
    ct.header.set_slope_inter(2, -1024)
    save(cohort / "p/pet.nii.gz", np.stack([0 * drawn.pet, drawn.pet, 3 * drawn.pet], -1), drawn.affine)
    nib.save(ct, cohort / "p/ct.nii.gz")
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "p/ct.nii.gz", drawn)
    after = nib.load(released(out, "p/ct.nii.gz"))
    assert (after.get_data_dtype(), after.dataobj.slope, after.dataobj.inter) == ("i2", 2, -1024)
    assert np.array_equal(after.affine, nib.load(cohort / "p/ct.nii.gz").affine)
    region = region_of(out, "p/ct.nii.gz")
    assert (after.get_fdata()[region].min(), after.get_fdata()[region].max()) == (-1000, 40)
    frames = stored(released(out, "p/pet.nii.gz"))[region]
    assert not frames[:, 0].any()
    assert frames[:, 2] == pytest.approx(3 * frames[:, 1], rel=1e-5)
    assert 0.2 < frames[:, 1].max() < 1.5
    assert len(np.unique(frames[:, 1])) <= 255


def test_all_48_axis_orders_give_one_verdict_landmarks_and_region(cohort, out):
    drawn = study(yaw=12, roll=7, spacing=(3.0, 2.6, 3.4), bottom="below_chin", width=250)
    image = nib.Nifti1Image(drawn.ct.round().astype("i2"), drawn.affine)
    for number, (order, flips) in enumerate(product(permutations(range(3)), product((1, -1), repeat=3))):
        turned = image.as_reoriented(np.column_stack([order, flips]))
        save(cohort / f"p{number}/ct.nii", np.asanyarray(turned.dataobj), turned.affine)
    assert petveil.deface(cohort, out)["verdicts"]["face"] == 48
    poses, landmarks, regions = [], [], []
    for path, row in scans(out).items():
        landmarks.append(zarr.open_array(out / f"store.zarr/scans/{row['id']}/landmarks-none/world_landmarks")[:])
        poses.append((Store.open(out).root / "scans" / row["id"] / "head").receipt().facts["pose"])
        regions.append(nib.as_closest_canonical(nib.load(out / f"masks/{path}.nii.gz")).get_fdata() > 0)
    assert np.ptp(poses, axis=0).max() < 0.02
    # A header's float32 origin moves a few pixels by one grey level, and so a landmark where the skin is seen edge on.
    apart = np.linalg.norm(np.array(landmarks) - landmarks[0], axis=2)
    assert np.nanmean(apart, 1).max() < 0.15
    assert np.nanmax(apart) < min(image.header.get_zooms())
    assert max((region != regions[0]).sum() for region in regions) < 1e-3 * regions[0].sum()


@pytest.mark.parametrize(("name", "padding"), [("ct", -3024), ("ct", np.nan), ("pet", np.nan)])
def test_padding_changes_neither_the_region_nor_itself(cohort, out, name, padding):
    drawn = study(props=())
    voxels = getattr(drawn, name)
    outside = np.hypot(*(np.indices(voxels.shape[:2]) - len(voxels) / 2))[..., None] > len(voxels) * 0.55
    save(cohort / f"clean/{name}.nii", voxels, drawn.affine)
    save(cohort / f"padded/{name}.nii", padded := np.where(outside, np.float32(padding), voxels), drawn.affine)
    petveil.deface(cohort, out)
    clean, region = (region_of(out, f"{folder}/{name}.nii") for folder in ("clean", "padded"))
    assert (clean != region).sum() < 0.01 * clean.sum()
    assert np.array_equal(stored(released(out, f"padded/{name}.nii"))[~region], padded[~region], equal_nan=True)


def test_a_tilted_gantry_is_defaced_in_the_world(cohort, out):
    drawn, shear = study(), np.eye(4)
    shear[2, 1] = np.tan(np.radians(18)) * 2.5 / 3
    shear[2, 3] = -shear[2, 1] * drawn.ct.shape[1] / 2
    brain, lesions = (ndimage.affine_transform(mask, shear, order=0) for mask in (drawn.brain, drawn.lesions))
    save(cohort / "ct.nii", ndimage.affine_transform(drawn.ct, shear, order=1, cval=-1000), drawn.affine @ shear)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "ct.nii", replace(drawn, affine=drawn.affine @ shear, brain=brain, lesions=lesions))


def test_a_body_flipped_head_to_foot_is_not_defaced_at_the_feet(cohort, out):
    drawn = study(bottom="below_feet", width=None, spacing=(4.0, 4.0, 5.0))
    save(cohort / "ct.nii", drawn.ct[:, :, ::-1], drawn.affine)
    petveil.deface(cohort, out)
    region = region_of(out, "ct.nii")[:, :, ::-1]
    assert region[
        tuple(nib.affines.apply_affine(np.linalg.inv(drawn.affine), features(drawn)).round().astype(int).T)
    ].all()


def blurred(self, start, values, palette):
    box, painted = self.painted(start, len(values))
    result = values.copy()
    np.copyto(result[box], ndimage.uniform_filter(values, 7)[box], where=painted > 0)
    return result


def boxed(self, start, values, palette):
    box, painted = self.painted(start, len(values))
    result = values.copy()
    result[box][painted == 1] = palette[-1]
    return result


@pytest.mark.parametrize(
    "defacer", [lambda self, start, values, palette: values, blurred, boxed], ids=["none", "blur", "box"]
)
def test_a_defacer_that_fails_gets_its_scans_withheld(cohort, out, monkeypatch, defacer):
    save_study(cohort, 0)
    monkeypatch.setattr(Patch, "apply", defacer)
    assert petveil.deface(cohort, out)["outcomes"] == {"defaced": 0, "no_head": 0, "withheld": 2}
    assert all("does not fit the fixed shape" in row["outcome_reason"] for row in scans(out).values())
    assert not shared_files(out)
    assert petveil.status(out)["files"]["failed"] == 2


def test_a_head_without_a_face_and_an_unread_file_are_withheld(cohort, out):
    save_study(cohort, 0, bottom=60.0)
    (save_study(cohort, 1) / "SEG.nii").write_text("broken")
    (cohort / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    (cohort / "notes.txt").write_text("a name")
    assert petveil.deface(cohort, out)["outcomes"] == {"defaced": 0, "no_head": 0, "withheld": 6}
    assert not shared_files(out)
    assert len(rows(out / "left_out.csv")) == 7


def test_no_marker_reaches_the_copy_and_the_audit_names_each_field(cohort, out):
    drawn = study()
    image = nib.Nifti1Image(drawn.pet, drawn.affine)
    fields = ("descrip", "aux_file", "db_name", "intent_name", "data_type")
    for field in fields:
        image.header[field] = MARKER
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", MARKER))
    folder = cohort / f"sub-{MARKER.decode()}" / "pet"
    folder.mkdir(parents=True)
    name = f"sub-{MARKER.decode()}_pet"
    with gzip.open(folder / f"{name}.nii.gz", "wb") as file:
        file.write(image.to_bytes() + MARKER)
    (folder / f"{name}.json").write_text(json.dumps({"PatientName": MARKER.decode(), "Manufacturer": MARKER.decode()}))
    summary = petveil.deface(cohort, out)
    assert summary["outcomes"]["defaced"] == 1
    named = " ".join(summary["hidden_text"]["fields"])
    assert all(word in named for word in (*fields, "extension", "gzip file name", "PatientName", "after the voxels"))
    for path in (*shared_files(out), out / "report.html", out / "summary.json"):
        content = path.read_bytes()
        assert MARKER not in bytes(path) + content + (gzip.decompress(content) if path.suffix == ".gz" else b"")


def test_reruns_mend_the_copy_and_verify_notices_every_difference(cohort, out):
    for patient in range(2):
        save_study(cohort, patient)
    petveil.audit(cohort, out)
    volumes = {path: path.stat().st_mtime_ns for path in out.glob("store.zarr/scans/*/volume/voxels/c.*")}
    petveil.deface(cohort, out)
    assert {path: path.stat().st_mtime_ns for path in volumes} == volumes
    assert petveil.deface(cohort, out)["run"]["computed"] == 0
    assert petveil.verify(out) == []
    expected = {path: path.read_bytes() for path in shared_files(out)}
    changed, missing, touched, _ = (path for path in expected if path.name != "README")
    changed.write_bytes(expected[changed][:-1] + b"x")
    missing.unlink()
    touched.touch()
    (out / "cohort/mine.txt").write_text("mine")
    assert sorted(fault.split(":")[0] for fault in petveil.verify(out)) == ["changed", "extra", "missing"]
    assert petveil.deface(cohort, out)["run"]["computed"] == 2
    assert {path: path.read_bytes() for path in shared_files(out)} == expected
    assert (out / "set-aside/mine.txt").read_text() == "mine"
    shutil.rmtree(cohort / "PETCT_0001")
    petveil.deface(cohort, out, prune=True)
    assert shared_files(out) == sorted([out / "cohort/README", *(released(out, path) for path in scans(out))])
    assert petveil.verify(out) == []


def test_a_crash_leaves_nothing_unproven_in_the_copy(cohort, out, monkeypatch):
    save_study(cohort, 0)
    with monkeypatch.context() as patch:
        seen = []

        def crash(*_, **__):
            seen.extend(shared_files(out))
            raise KeyboardInterrupt

        patch.setattr("petveil.stages.deface.file.audit_again", crash)
        with pytest.raises(KeyboardInterrupt):
            petveil.deface(cohort, out)
    assert seen == shared_files(out) == []
    with pytest.raises(petveil.PetveilError, match="no manifest"):
        petveil.verify(out)
    assert petveil.deface(cohort, out)["outcomes"]["defaced"] == 2


def test_an_input_is_never_overwritten(tmp_path):
    save_study(tmp_path / "cohort", 0)
    before = shared_files(tmp_path)
    with pytest.raises(petveil.PetveilError, match="cannot lie where"):
        petveil.deface(tmp_path / "cohort", tmp_path)
    (tmp_path / "list.csv").write_text("path,patient\ncohort/PETCT_0000/visit 0/SUV.nii,a\n")
    with pytest.raises(petveil.PetveilError, match="did not write"):
        petveil.deface(tmp_path / "list.csv", tmp_path)
    assert shared_files(tmp_path) == before


def test_forget_leaves_no_trace_and_the_copy_still_verifies(cohort, out):
    for patient in range(3):
        for suffix, voxels in (("pet", study(patient).pet), ("ct", study(patient).ct)):
            path = save(
                cohort / f"sub-who{patient}/{suffix}/sub-who{patient}_{suffix}.nii.gz", voxels, study(patient).affine
            )
            path.with_name(f"sub-who{patient}_{suffix}.json").write_text("{}")
    (cohort / "dataset_description.json").write_text('{"Name": "x", "BIDSVersion": "1.9.0"}')
    petveil.deface(cohort, out)
    own = [row for row in scans(out).values() if "who1" in row["path"]]
    traces = ["who1", own[0]["released_path"].split("/")[0], *(row["id"] for row in own)]
    with pytest.raises(petveil.PetveilError, match="nothing of a patient"):
        petveil.forget(out, "who9")
    assert petveil.forget(out, own[0]["patient"])["released"] == 2
    for _ in range(2):
        assert petveil.verify(out) == []
        for path in out.rglob("*"):
            content = bytes(path) + (path.read_bytes() if path.is_file() else b"")
            assert not [trace for trace in traces if trace.encode() in content], path
        summary = petveil.deface(cohort, out)
        assert (summary["cohort"]["patients"], summary["run"]["computed"]) == (2, 0)
    petveil.forget(out, own[0]["patient"], undo=True)
    assert petveil.deface(cohort, out)["cohort"]["patients"] == 3


def with_blank_masks(cohort, **patients):
    """Two patients, and a manifest that gives them these names."""
    for name in patients:
        save(cohort / name / "seg.nii", np.zeros((4, 4, 4), "u1"), np.eye(4))
    lines = [f"{folder}/seg.nii,{name}" for folder, name in patients.items()]
    (manifest := cohort / "list.csv").write_text("\n".join(["path,patient", *lines]))
    return manifest


def test_a_forgotten_patient_stays_out_under_a_new_name(cohort, out):
    renamed = with_blank_masks(cohort, anna="one", ben="two")
    petveil.deface(cohort, out)
    petveil.forget(out, "anna")
    petveil.deface(renamed, out)
    assert list(scans(out)) == ["ben/seg.nii"]
    assert len(list(out.glob("cohort/**/*.nii"))) == 1


def test_a_forgotten_patient_stays_out_when_their_files_are_moved(cohort, out):
    blank = np.zeros((4, 4, 4), "u1")
    for number, name in enumerate(("anna", "ben")):
        save(save_study(cohort, number, name=name) / "seg.nii", blank, np.eye(4))
    petveil.audit(cohort, out)
    petveil.forget(out, "anna")
    shutil.copytree(cohort / "anna", cohort / "gone", copy_function=shutil.copyfile)
    shutil.rmtree(cohort / "anna")
    save(save_study(cohort, 2, name="cleo") / "seg.nii", blank, np.eye(4))
    petveil.audit(cohort, out)
    assert {row["patient"] for row in scans(out).values()} == {"ben", "cleo"}
    petveil.forget(out, "anna", undo=True)
    assert petveil.audit(cohort, out)["cohort"]["patients"] == 3


def test_a_template_that_others_hold_too_is_not_taken_for_a_forgotten_patient(cohort, out):
    def add(number, name):
        save(save_study(cohort, number, name=name) / "template.nii", study(5).pet, study(5).affine)

    add(0, "anna"), add(1, "ben")
    petveil.audit(cohort, out)
    petveil.forget(out, "anna")
    add(2, "cleo")
    assert petveil.audit(cohort, out)["cohort"]["patients"] == 2
    shutil.copy(cohort / "anna/visit 0/SUV.nii", cohort / "dora_pet.nii")
    with pytest.raises(petveil.PetveilError, match=r"dora_pet\.nii: this is a scan of a patient who withdrew"):
        petveil.audit(cohort, out)


def test_a_patient_who_was_released_under_another_name_is_forgotten_whole(cohort, out):
    save_study(cohort, 0)
    renamed = cohort / "list.csv"
    renamed.write_text("path,patient\n" + "".join(f"PETCT_0000/visit 0/{name}.nii,one\n" for name in ("CTres", "SUV")))
    petveil.deface(cohort, out)
    petveil.audit(renamed, out)
    assert petveil.forget(out, "one")["released"] == 2
    assert not [*out.glob("cohort/**/*.nii"), *out.glob("masks/**/*.gz")]


@pytest.mark.parametrize("since", ["renamed", "deleted"])
def test_a_patient_is_forgotten_by_their_defaced_name_whatever_was_audited_since(cohort, out, since):
    manifest = with_blank_masks(cohort, anna="one", ben="two")
    (cohort / "anna/notes.txt").write_text("a name")
    petveil.deface(cohort, out)
    if since == "deleted":
        shutil.rmtree(cohort / "anna")
    later = manifest if since == "renamed" else cohort
    petveil.audit(later, out)
    assert petveil.forget(out, "anna")["released"] == 1
    assert not [path for path in out.rglob("*") if path.is_file() and b"anna" in path.read_bytes()]
    petveil.deface(later, out)
    assert list(scans(out)) == ["ben/seg.nii"]


def test_a_forgotten_path_never_takes_another_patient_with_it(cohort, out):
    merged = with_blank_masks(cohort, anna="one", ben="one")
    petveil.audit(cohort, out)
    petveil.forget(out, "anna")
    with pytest.raises(petveil.PetveilError, match="one: this patient now holds"):
        petveil.audit(merged, out)
    petveil.audit(cohort, out)
    assert list(scans(out)) == ["ben/seg.nii"]


def test_a_withdrawal_noted_by_name_alone_is_confirmed_before_new_files_are_taken_in(cohort, out):
    renamed = with_blank_masks(cohort, anna="one", ben="two")
    petveil.audit(cohort, out)
    alias = petveil.forget(out, "anna")["patient"]
    (out / "withdrawals.json").unlink()
    Group(out / "store.zarr/forgotten").describe({"patients": [alias]})
    for _ in range(2):
        with pytest.raises(petveil.PetveilError, match=rf"new files, of: one\. .*forget DIR {alias}"):
            petveil.audit(renamed, out)
    petveil.forget(out, alias)
    assert petveil.audit(renamed, out)["cohort"]["patients"] == 2


@given(st.integers(0, 10**6))
def test_lesions_are_the_connected_pieces_of_their_mask(seed):
    mask = np.random.default_rng(seed).random((6, 7, 8)) < 0.12
    labels, count = ndimage.label(mask, np.ones((3, 3, 3)))
    pieces = Voxels(Lattice(mask.shape, np.eye(4)), np.flatnonzero(mask)).pieces()
    assert sorted(piece.indices.tolist() for piece in pieces) == [
        np.flatnonzero(labels == n + 1).tolist() for n in range(count)
    ]


def test_real_heads_lose_their_faces_and_headless_scans_keep_every_voxel(shared, out):
    folder = shared / "data/scans"
    assert petveil.deface(folder, out)["outcomes"] == {"defaced": 2, "no_head": 4, "withheld": 0}
    for path, row in scans(out).items():
        before, after = stored(folder / path), stored(released(out, path))
        if row["outcome"] == "no_head":
            assert np.array_equal(before, after)
            continue
        # The brain, found here by its density alone: the largest thick piece of tissue at 15 to 60 HU inside bone.
        units = ndimage.gaussian_filter(nib.load(folder / path).get_fdata(dtype="f4"), 1)
        cores, _ = ndimage.label(ndimage.binary_erosion((units > 5) & (units < 75), iterations=6))
        brain = ndimage.binary_dilation(cores == np.bincount(cores[cores > 0]).argmax(), iterations=6)
        assert brain.sum() * np.prod(nib.load(folder / path).header.get_zooms()) > 800_000
        assert np.array_equal(before[brain], after[brain])
    assert petveil.audit(out / "cohort", out.with_name("again"))["verdicts"]["face"] == 0


@pytest.mark.parametrize("modality", ["CT", "PET"])
def test_the_brain_behind_the_corner_of_a_square_forehead_is_kept(shared, cohort, out, modality):
    maker = runpy.run_path(str(shared / "tools/make_cohort.py"))
    ct, pet, truth = maker["draw_study"](102, 79, maker["DIFFICULTIES"]["typical"], same_pose=True)
    save(cohort / "scan.nii", (ct if modality == "CT" else pet).astype("f4"), np.diag([*maker["SPACING"], 1]))
    assert petveil.deface(cohort, out)["outcomes"]["defaced"] == 1
    assert not region_of(out, "scan.nii")[truth.brain > 0.9].any()


def test_every_format_file_gets_a_verdict_or_a_cause(shared, out):
    folder = shared / "data/formats"
    summary = petveil.deface(folder, out)
    assert set(scans(out)) == {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert not [cause for cause in summary["withheld"] if "stopped by" in cause]
    assert scans(out)["nibabel/anatomical.nii"]["outcome"] == "withheld"
    assert petveil.verify(out) == []
    assert not OutputFolder(out, None).staging.exists()


def test_a_label_that_dataset_json_calls_a_nose_is_not_kept_as_a_lesion(cohort, out):
    drawn = study()
    places = nib.affines.apply_affine(drawn.affine, np.moveaxis(np.indices(drawn.ct.shape), 0, -1))
    nose = (np.linalg.norm(places - features(drawn)[0], axis=-1) < 20) & (drawn.ct > -500)
    save(cohort / "imagesTr/a_0000.nii", drawn.ct, drawn.affine)
    save(cohort / "labelsTr/a.nii", nose.astype("u1"), drawn.affine)
    for name, is_kept in (("tumour", True), ("nose", False)):
        (cohort / "dataset.json").write_text(json.dumps({"labels": {"background": 0, name: 1}}))
        petveil.deface(cohort, out)
        assert (region_of(out, "imagesTr/a_0000.nii")[nose] != is_kept).all()

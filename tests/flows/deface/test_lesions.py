"""Nothing that may be a lesion is erased."""

import json

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import petveil
from tests.flows.deface.outcomes import assert_defaced, assert_withheld, changed, region_of
from tests.scans import rows, save, scans, study

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def drawn():
    return study(lesions=("cheek",), props=())


def ball(drawn, centre, radius):
    """In the head's own frame, and within its skin."""
    places = np.moveaxis(np.indices(drawn.ct.shape), 0, -1)
    local = nib.affines.apply_affine(np.linalg.inv(drawn.head_to_world) @ drawn.affine, places)
    return (np.linalg.norm(local - centre, axis=-1) < radius) & (drawn.ct > -500)


@pytest.mark.parametrize(
    ("centres", "is_held"),
    [
        ([(42, 62, -30)], True),
        ([(0, 55, -50)], False),
        ([(31, 66, 17)], True),
        ([(31, 66, 17), (-31, 66, 17)], False),
        ([(54, -4, -32), (-54, -4, -32)], False),
        ([(30, -40, -130)], False),
    ],
    ids=["cheek", "tongue", "one eye", "both eyes", "both parotids", "nape"],
)
def test_focal_uptake_that_no_mask_marks_holds_the_study_for_a_look(cohort, out, centres, is_held):
    drawn = study(props=())
    uptake = sum(ball(drawn, centre, 10) * (9 - 2 * side) for side, centre in enumerate(centres))
    save(cohort / "p/pet.nii", drawn.pet + ndimage.gaussian_filter(uptake.astype("f4"), 1), drawn.affine)
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    petveil.deface(cohort, out)
    for path in scans(out):
        assert_withheld(out, path, "focal uptake") if is_held else assert_defaced(cohort, out, path, drawn)


@pytest.mark.parametrize("name", ["skin_melanoma_mask", "skin", "bone_seg", "lip_scc", "eye_roi"])
def test_a_lesion_is_kept_though_its_mask_is_named_like_anatomy(cohort, out, drawn, name):
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / f"p/{name}.nii", drawn.lesions, drawn.affine)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "p/ct.nii", drawn)
    assert not changed(cohort, out, f"p/{name}.nii").any()


@pytest.mark.parametrize("as_frames", [False, True])
def test_a_label_inside_a_bodys_is_kept_while_the_body_is_defaced(cohort, out, drawn, as_frames):
    body, lesion = (drawn.ct > -500).astype("u1"), (drawn.lesions > 0).astype("u1")
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / "p/seg.nii", np.stack([body, lesion], -1) if as_frames else body + lesion, drawn.affine)
    petveil.deface(cohort, out)
    for path in scans(out):
        assert_defaced(cohort, out, path, drawn)


def test_each_label_is_judged_by_its_own_name(cohort, out, drawn):
    nose = ball(drawn, (0, 103, -10), 12)
    save(cohort / "imagesTr/a_0000.nii", drawn.ct, drawn.affine)
    save(cohort / "labelsTr/a.nii", (2 * nose + (drawn.lesions > 0)).astype("u1"), drawn.affine)
    (cohort / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "nose": 2, "SCC": 1}}))
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "imagesTr/a_0000.nii", drawn)
    assert region_of(out, "imagesTr/a_0000.nii")[nose].all()
    assert not changed(cohort, out, "labelsTr/a.nii")[drawn.lesions > 0].any()


@pytest.mark.parametrize("name", ["PTV", "mask"])
def test_a_target_that_covers_the_face_withholds_the_study(cohort, out, drawn, name):
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / f"p/{name}.nii", ball(drawn, (0, 75, -10), 48).astype("u1"), drawn.affine)
    petveil.deface(cohort, out)
    for path in scans(out):
        assert_withheld(out, path, "cover too much of the face")


@pytest.mark.parametrize("fault", ["no geometry", "origin", "direction"])
def test_a_mask_is_kept_under_each_reading_of_its_geometry(cohort, out, drawn, fault):
    moved = nib.affines.from_matvec(np.eye(3), [0, 0, 21]) @ drawn.affine
    affine = {"no geometry": np.eye(4), "origin": moved, "direction": np.diag([-1, -1, 1, 1]) @ drawn.affine}[fault]
    save(cohort / "p/pet.nii", drawn.pet, drawn.affine)
    save(cohort / "p/ct.nii", drawn.ct.repeat(2, 2), drawn.affine @ np.diag([1, 1, 0.5, 1]))
    save(cohort / "p/lesion.nii", drawn.lesions, affine)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "p/pet.nii", drawn)
    assert not region_of(out, "p/ct.nii")[..., ::2][drawn.lesions > 0].any()
    if fault == "origin":
        assert not region_of(out, "p/pet.nii")[np.roll(drawn.lesions, 7, 2) > 0].any()
    assert drawn.pet[drawn.lesions > 0].max() in [
        pytest.approx(float(row["max_after"]), rel=1e-5) for row in rows(out / "lesions.csv")
    ]


def test_a_skull_whose_mask_has_lost_its_geometry_is_not_released(cohort, out, drawn):
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / "p/skull.nii", (drawn.ct > 400).astype("u1"), np.eye(4))
    petveil.deface(cohort, out)
    assert [row["outcome"] for row in scans(out).values()] == ["defaced", "withheld"]


@pytest.mark.parametrize("has_a_scan", [False, True])
def test_a_mask_of_another_visit_protects_the_scans_that_it_fits(cohort, out, drawn, has_a_scan):
    coarse = drawn.affine @ np.diag([2, 2, 1, 1])
    save(cohort / "p/2021-03-04/ct.nii", drawn.ct, drawn.affine)
    save(cohort / "p/2021-03-09/lesion.nii", ndimage.maximum_filter(drawn.lesions, (3, 3, 1))[::2, ::2], coarse)
    if has_a_scan:
        save(cohort / "p/2021-03-09/pet.nii", drawn.pet[::2, ::2], coarse)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "p/2021-03-04/ct.nii", drawn)


def test_a_skull_of_a_visit_that_lay_elsewhere_holds_nothing_back(cohort, out, drawn):
    elsewhere = nib.affines.from_matvec(np.eye(3), [0, 40, -70]) @ drawn.affine
    save(cohort / "p/2021-03-04/ct.nii", drawn.ct, drawn.affine)
    save(cohort / "p/2022-03-04/ct.nii", drawn.ct, elsewhere)
    save(cohort / "p/2022-03-04/mask.nii", (drawn.ct > 400).astype("u1"), elsewhere)
    summary = petveil.deface(cohort, out)
    assert (summary["outcomes"]["defaced"], summary["changes"]["studies_with_a_lesion_in_the_face"]) == (3, 0)


def test_one_id_under_two_tasks_is_protected_by_the_mask_of_either(cohort, out, drawn):
    for task in ("Task 1", "Task 3"):
        save(cohort / task / "CHUM-001/CHUM-001__PT.nii", drawn.pet, drawn.affine)
    save(cohort / "Task 1/CHUM-001/CHUM-001.nii", drawn.lesions, drawn.affine)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "Task 3/CHUM-001/CHUM-001__PT.nii", drawn)


@pytest.mark.parametrize("crop", ["tight", "filled", "long"])
def test_a_mask_that_is_cropped_to_its_lesion_protects_it(cohort, out, drawn, crop):
    (box,) = ndimage.find_objects((drawn.lesions > 0).astype("u1"))
    box = (box[0], slice(box[1].stop - 40, box[1].stop), box[2]) if crop == "long" else box
    mask = drawn.lesions[box] if crop == "tight" else np.ones_like(drawn.lesions[box])
    mask[0, 0, 0] = crop == "filled"
    save(cohort / "p/pet.nii", drawn.pet, drawn.affine)
    save(cohort / "p/lesion.nii", mask, drawn.affine @ nib.affines.from_matvec(np.eye(3), [p.start for p in box]))
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "p/pet.nii", drawn)

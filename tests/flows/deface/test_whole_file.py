"""No face is left anywhere in a released file, and what is no volume is not released."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from skimage import data

import petveil
from petveil.errors import ScanError
from petveil.pipeline.stacks.burnt_in_text import holds_text
from tests.flows.deface.outcomes import assert_defaced, assert_withheld, changed, feature_voxels
from tests.scans import look, save, scans, study

pytestmark = pytest.mark.usefixtures("here")
CUBIC = {"spacing": (3.0, 3.0, 3.0), "props": (), "width": 294}


def in_a_cube(voxels, air):
    return np.pad(voxels, [(0, 112 - length) for length in voxels.shape], constant_values=air)


def trunk():
    return study(top="shoulders", bottom="waist", width=None, spacing=(3.0, 3.0, 6.0))


@pytest.mark.parametrize(
    ("name", "air", "axes", "turns"), [("ct", -1000, (0, 1), 1), ("ct", -1000, (1, 2), 2), ("pet", 0, (0, 2), 1)]
)
def test_a_second_head_is_found_at_any_turn(cohort, out, name, air, axes, turns):
    first, second = (in_a_cube(getattr(study(patient, **CUBIC), name), air) for patient in (0, 1))
    save(cohort / f"{name}.nii", np.concatenate([first, np.rot90(second, turns, axes)]), np.diag([3, 3, 3, 1]))
    petveil.deface(cohort, out)
    assert_withheld(out, f"{name}.nii", "still recognises a face")


def test_a_face_cut_from_its_head_is_found_beside_another(cohort, out):
    first, second = (study(patient, **CUBIC) for patient in (0, 1))
    _, rows, slices = feature_voxels(second)
    face = np.full_like(second.ct, -1000)
    box = np.s_[:, rows.max() - 22 :, slices.min() - 5 : slices.max() + 12]
    face[box] = second.ct[box]
    save(cohort / "ct.nii", np.concatenate([in_a_cube(first.ct, -1000), in_a_cube(face, -1000)]), first.affine)
    petveil.deface(cohort, out)
    assert_withheld(out, "ct.nii", "still recognises a face")


def test_a_second_head_in_one_frame_of_many_is_found(cohort, out):
    first, second = (in_a_cube(study(patient, **CUBIC).pet, 0) for patient in (0, 1))
    frames = [np.concatenate([first, second * (frame == 3)]) for frame in range(6)]
    save(cohort / "pet.nii", np.stack(frames, -1), np.diag([3, 3, 3, 1]))
    petveil.deface(cohort, out)
    assert scans(out)["pet.nii"]["outcome"] == "withheld"


def test_a_face_in_one_frame_of_a_headless_series_is_found(cohort, out):
    head = study(**CUBIC).pet
    body = study(**CUBIC | {"top": "shoulders", "bottom": -600.0}).pet[..., : head.shape[2]]
    save(cohort / "pet.nii", np.stack([100 * body, head, 100 * body], -1), np.diag([3, 3, 3, 1]))
    petveil.deface(cohort, out)
    assert_withheld(out, "pet.nii", "frame 2 shows a face")


@pytest.mark.parametrize(("axis", "blank_planes"), [(1, 0), (1, 2), (2, 0)])
def test_a_face_that_wraps_is_withheld_and_one_that_is_only_cut_is_not(cohort, out, axis, blank_planes):
    drawn = study(props=(), bottom="below_chin")
    mr = np.hypot((drawn.ct.clip(-1000, 60) + 1000) / 3, np.random.default_rng(0).normal(0, 8, drawn.ct.shape))
    nose_or_mouth = feature_voxels(drawn)[axis][0 if axis == 1 else 3]
    if axis == 1:
        beyond = mr.shape[1] - nose_or_mouth + 7
        wrapped, cut = np.roll(mr, beyond, 1), mr[:, :-beyond]
    else:
        wrapped, cut = np.roll(np.pad(mr, [(0, 0), (0, 0), (0, 4)]), -nose_or_mouth, 2), mr[..., nose_or_mouth:]
    margins = [(blank_planes, blank_planes) if other == axis else (0, 0) for other in range(3)]
    save(cohort / "wrapped/t1w.nii", np.pad(wrapped, margins).astype("i2"), drawn.affine)
    save(cohort / "cut/t1w.nii", cut.astype("i2"), drawn.affine)
    petveil.deface(cohort, out)
    assert_withheld(out, "wrapped/t1w.nii", "comes back in on the other side")
    assert "other side" not in scans(out)["cut/t1w.nii"]["outcome_reason"]


@pytest.mark.parametrize("shifts", [(0, 0, 0, 12), (0, -7, 0, 0), (0, 0, 3, 3)], ids=str)
def test_a_head_that_moves_is_placed_frame_by_frame(cohort, out, shifts):
    drawn = study(props=())

    def series(volume):
        return np.stack([ndimage.shift(volume, (0, 0, shift), order=0) for shift in shifts], -1)

    face = np.zeros_like(drawn.brain)
    face[feature_voxels(drawn)] = True
    save(cohort / "pet.nii", series(drawn.pet), drawn.affine)
    petveil.deface(cohort, out)
    assert changed(cohort, out, "pet.nii")[series(face)].all()
    assert not changed(cohort, out, "pet.nii")[series(drawn.brain)].any()
    assert "placed 2 times" in scans(out)["pet.nii"]["outcome_reason"]


def test_a_still_head_in_noisy_frames_gets_one_region(cohort, out):
    drawn, rng = study(props=()), np.random.default_rng(0)
    counts = [0, 0.02, 0.1, 0.3, 1, 1, 3, 3]
    frames = [ndimage.gaussian_filter(rng.poisson(drawn.pet * count) / (count or 1), 1) for count in counts]
    save(cohort / "pet.nii", np.stack(frames, -1).astype("f4"), drawn.affine)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "pet.nii", drawn)
    assert "moved" not in scans(out)["pet.nii"]["outcome_reason"]


def test_an_error_in_the_second_audits_search_withholds(cohort, out, monkeypatch):
    def doubt(*_, **__):
        raise ScanError("it shows a face at another voxel size")

    save(cohort / "ct.nii", study().ct, study().affine)
    monkeypatch.setattr("petveil.pipeline.faces.remaining.check_other_voxel_sizes", doubt)
    petveil.deface(cohort, out)
    assert_withheld(out, "ct.nii", "a face at another voxel size")


def rendered(volume):
    body = volume > 0.3
    slopes = np.gradient(ndimage.gaussian_filter(body.argmax(1).astype("f4"), 1))
    return body.any(1) * 255 / np.sqrt(1 + slopes[0] ** 2 + slopes[1] ** 2)


@pytest.mark.parametrize("degrees", [360, 90])
@pytest.mark.parametrize("view", [lambda v: v.max(1), lambda v: v.sum(1), rendered], ids=["maxima", "sums", "surface"])
def test_a_spin_is_no_volume(view, degrees):
    pet = study(**CUBIC).pet[::2, ::2]
    views = [view(ndimage.rotate(pet, angle, reshape=False, order=1)) for angle in np.arange(18) * degrees / 18]
    with pytest.raises(ScanError, match="not a volume"):
        look(np.stack(views, -1), np.diag([6, 3, 6, 1]), "PET")


def test_a_portrait_among_the_slices_is_withheld(cohort, out):
    drawn = trunk()
    grey = ((drawn.ct + 160) * 0.6).clip(0, 255).astype("u1")
    portrait = Image.fromarray(data.astronaut()[:260, 100:360]).convert("L").resize(grey.shape[:2])
    save(cohort / "plain/scan.nii", grey, drawn.affine)
    grey[..., 0] = np.asarray(portrait).T
    save(cohort / "with/scan.nii", grey, drawn.affine)
    petveil.deface(cohort, out)
    assert_withheld(out, "with/scan.nii", "shows a face, as a photo does")
    assert scans(out)["plain/scan.nii"]["outcome"] == "no_head"


def lettering(shape, text, size):
    page = Image.new("L", shape[::-1])
    ImageDraw.Draw(page).text((4, 4), text, 255, ImageFont.load_default(size))
    return np.asarray(page, "f4") / 255


@given(st.integers(11, 30), st.integers(0, 3), st.booleans(), st.sampled_from([-3000, 400, 3000]))
def test_text_is_found_at_any_size_turn_and_ink(size, turns, is_mirrored, ink):
    anatomy = np.pad(trunk().ct[..., 20], [(80, 0), (0, 120)], constant_values=-1000)
    letters = lettering(anatomy.shape, "SAMPLE^NAME\nID 0045123", size)
    picture = np.rot90(anatomy * (1 - letters) + ink * letters, turns)
    assert holds_text([np.ascontiguousarray(picture[::-1] if is_mirrored else picture)])


@pytest.mark.parametrize("slices", [np.s_[:], np.s_[7:8]], ids=["every slice", "one slice"])
def test_a_scan_with_burnt_in_text_is_withheld_with_a_head_or_without(cohort, out, slices):
    for name, drawn in (("head", study()), ("trunk", trunk())):
        ct = np.pad(drawn.ct, [(24, 0), (0, 0), (0, 0)], constant_values=-1000)
        ct[..., slices][lettering(ct.shape[:2], "SAMPLE^NAME", 13) > 0.4] = 3000
        save(cohort / name / "ct.nii", ct, drawn.affine)
    petveil.deface(cohort, out)
    for path in scans(out):
        assert_withheld(out, path, "text is burnt")


def test_no_slice_of_a_real_scan_is_taken_for_text(shared):
    for path in ("scans/limb_ct", "scans/abdomen_ct", "real-heads/ixi012/T1w", "real-heads/brainweb/PET"):
        voxels = np.ascontiguousarray(nib.load(shared / f"data/{path}.nii.gz").get_fdata(dtype="f4"))
        assert not holds_text([voxels.take(i, axis) for axis in range(3) for i in range(0, voxels.shape[axis], 9)])


def air_in_a_round_view(drawn):
    x, y = np.indices(drawn.ct.shape[:2]) - len(drawn.ct) / 2
    return ((drawn.ct < -500) & (np.hypot(x, y) < len(drawn.ct) / 2)[..., None]).astype("u1")


def test_a_mask_of_the_air_is_a_face_and_does_not_hold_back_its_scan(cohort, out):
    drawn = study(props=())
    save(cohort / "alone/air_mask.nii", air_in_a_round_view(drawn), drawn.affine)
    for name, air in (("round", air_in_a_round_view(drawn)), ("whole", (drawn.ct < -500).astype("u1"))):
        save(cohort / name / "air_mask.nii", air, drawn.affine)
        save(cohort / name / "ct.nii", drawn.ct, drawn.affine)
    assert petveil.deface(cohort, out)["verdicts"]["face"] == 5
    assert_withheld(out, "alone/air_mask.nii", "hollow")
    for name in ("round", "whole"):
        assert_defaced(cohort, out, f"{name}/ct.nii", drawn)
        assert_defaced(cohort, out, f"{name}/air_mask.nii", drawn)


def test_a_bare_skull_is_a_head(shared):
    skull = nib.load(shared / "data/real-heads/skull/CT.nii.gz")
    assert look(skull.get_fdata(dtype="f4"), skull.affine).head


def test_a_crown_is_not_said_to_have_part_of_a_face(cohort, out):
    save(cohort / "ct.nii", study(bottom=60.0).ct, study(bottom=60.0).affine)
    petveil.audit(cohort, out)
    assert scans(out)["ct.nii"]["reason"] == "part of a head is in view, but no face was recognised"

from contextlib import suppress
from dataclasses import replace
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from benchmarks.reposed import repose
from petveil.errors import ScanError
from petveil.pipeline.defacing.extents import EXTENTS
from petveil.pipeline.faces.examination import silhouettes
from petveil.pipeline.faces.head import Head
from petveil.pipeline.faces.head_signs import holds_a_vault
from petveil.pipeline.faces.search import Candidate
from petveil.pipeline.grid import Grid, transform
from petveil.pipeline.phantom.study import draw_study, random_scene
from petveil.pipeline.surfaces.depths import head_depths
from petveil.pipeline.surfaces.sculpt import rotation
from petveil.pipeline.surfaces.surface import Skin, face_likeness, size_of
from tests.scans import FEATURES, features, look, study


def miss_mm(head, drawn, moved=None):
    truth = features(drawn) if moved is None else transform(moved, features(drawn))
    return np.linalg.norm(transform(head.pose, FEATURES) - truth, axis=1).mean()


@pytest.mark.parametrize("modality", ["CT", "PET"])
@pytest.mark.parametrize(
    "scene",
    [
        {},
        {"size": 0.7},
        {"pitch": 20},
        {"pitch": -20, "yaw": 35},
        {"arms": "raised", "width": None, "bottom": "shoulders"},
        {"props": ("table", "head_rest", "tubes")},
        {"body_turn": 180},
        {"body_turn": 90},
        {"top": "eyes", "bottom": "diaphragm", "width": None},
        {"bottom": "groin", "width": None, "spacing": (4.0, 4.0, 5.0)},
    ],
    ids=str,
)
def test_the_face_is_found_where_it_is(modality, scene):
    drawn = study(**scene)
    found = look(drawn.ct if modality == "CT" else drawn.pet, drawn.affine)
    assert found.modality == modality
    assert found.head.shows_face
    assert miss_mm(found.head, drawn) < 8


@pytest.mark.parametrize("top", ["brow", "eyes", "nose", "mouth"])
@pytest.mark.parametrize("arms", ["down", "raised"])
def test_a_cut_face_is_never_no_head(top, arms):
    drawn = study(top=top, bottom="diaphragm", arms=arms, width=None, spacing=(3.0, 3.0, 3.0))
    for voxels in (drawn.ct, drawn.pet):
        head = look(voxels, drawn.affine).head
        assert head
        assert top == "brow" or not head.shows_face or head.out_of_view > 0.05


@pytest.mark.parametrize(("top", "bottom"), [("lower_neck", "waist"), ("diaphragm", "groin"), ("groin", "below_feet")])
def test_a_body_without_its_head_is_no_head(top, bottom):
    drawn = study(top=top, bottom=bottom, width=None, spacing=(4.0, 4.0, 5.0))
    assert look(drawn.ct, drawn.affine).head is None
    assert look(drawn.pet, drawn.affine).head is None


@pytest.mark.parametrize("number", [96, 192, 232])
def test_an_arm_raised_beside_a_chest_is_no_head(number):
    drawn = draw_study(7, number, random_scene(np.random.default_rng([7, number]), with_head=False))
    assert look(drawn.ct, drawn.affine).head is None


@pytest.mark.parametrize("turn", [180, -95])
def test_a_head_hemmed_in_by_its_rest_and_arms_is_found(turn):
    props = ("table", "head_rest", "cushion", "bottle")
    drawn = study(body_turn=turn, arms="raised", props=props, bottom="diaphragm", width=None, spacing=(3.0, 3.0, 3.8))
    assert look(drawn.ct, drawn.affine).head


def hunted(seed, number):
    """A scene in which the hunt for false safety once found a fault."""
    return draw_study(seed, number, random_scene(np.random.default_rng([seed, number]), with_head=True))


@pytest.mark.parametrize(
    "scene", [(4, 210), (4, 425), (6, 101)], ids=["a rest hides it", "prone, cut below the nose", "a child's chin"]
)
def test_a_head_with_a_poor_outline_is_still_a_head(scene):
    drawn = hunted(*scene)
    assert look(drawn.ct, drawn.affine).head


@pytest.mark.parametrize("scene", [(4, 169), (6, 302)], ids=str)
def test_a_face_that_lies_on_its_rest_is_fitted_by_its_own_skin(scene):
    drawn = hunted(*scene)
    head = look(drawn.ct, drawn.affine).head
    assert head.is_located
    assert miss_mm(head, drawn) < 8
    assert all(plan(head.skin, head.pose).holds(features(drawn)).all() for plan in EXTENTS.values())


def test_a_doubtful_face_with_a_rival_elsewhere_is_not_cut_by():
    skin = Skin(Grid(np.zeros((9, 9, 9)), np.diag([20, 20, 20, 1])), 0)

    def fit(y, score, closeness, likeness, in_view):
        pose = nib.affines.from_matvec(np.eye(3), [0, y, 0])
        return Head(pose, skin, Candidate(pose, score, np.nan, np.nan, 0.8, 0), closeness, likeness, in_view)

    nape, chin, plain = fit(-100, 0.16, 0.76, 0.72, 0.78), fit(0, 0.21, 0.98, 0.3, 0.18), fit(200, 0.5, 0.9, 0.8, 1)
    assert nape.is_located
    assert chin.rivals(nape)
    assert not chin.rivals(plain)
    assert not nape.rivals(nape)
    loose = fit(0, 0.34, 0.77, 0.63, 1)
    assert loose.is_located
    assert not replace(loose, skin=replace(skin, shows_equipment=True)).is_located
    cut_at_the_nose = fit(0, 0.26, 0.93, 0.57, 0.43)
    assert not cut_at_the_nose.shows_face
    assert replace(cut_at_the_nose, outline=replace(cut_at_the_nose.outline, chin=0.95)).shows_face


def test_a_thin_slab_through_a_face_is_not_cut_by():
    drawn = study(top=35, bottom=-20)
    head = look(drawn.ct, drawn.affine).head
    assert head.shows_face
    assert not head.is_located


def test_a_thin_shell_where_a_nose_would_be_is_no_nose():
    drawn = study(props=(), spacing=(1.5, 1.5, 1.5), bottom="below_chin")
    head = look(drawn.ct, drawn.affine).head
    body = ndimage.binary_fill_holes(drawn.ct > -500, np.ones((3, 3, 1)))
    egg = ndimage.gaussian_filter(body * 1.0, 12) > 0.6
    shell = body & ~ndimage.binary_erosion(body, iterations=2)
    hollow = np.where((body & egg) | shell, 40, -1000).astype("f4")
    skin = replace(head.skin, grid=Grid(hollow, drawn.affine).smoothed(0.5))
    assert face_likeness(head.skin, head.pose)[0] > 0.8
    assert face_likeness(skin, head.pose)[0] < face_likeness(replace(skin, shows_equipment=False), head.pose)[0] - 0.2


def test_only_real_heads_hold_a_vault(shared):
    for name, is_head in (("head", True), ("tilted_upper_face", True), ("abdomen", False), ("limb", False)):
        image = nib.load(shared / f"data/scans/{name}_ct.nii.gz")
        assert holds_a_vault(look(image.get_fdata(), image.affine).overview) == is_head, name


def test_an_arm_over_the_face_is_noticed():
    drawn = study(arms="over_face", width=None, bottom="shoulders")
    assert look(drawn.ct, drawn.affine).head.covered > 0.12
    assert look(study().ct, study().affine).head.covered < 0.02


def test_all_48_axis_orders_give_one_pose():
    drawn = study(yaw=12, roll=7, spacing=(3.0, 2.6, 3.4))
    image = nib.Nifti1Image(drawn.ct, drawn.affine)
    expected = look(drawn.ct, drawn.affine).head.pose
    for order, flips in product(permutations(range(3)), product((1, -1), repeat=3)):
        turned = image.as_reoriented(np.column_stack([order, flips]))
        assert look(turned.get_fdata(), turned.affine).head.pose == pytest.approx(expected, abs=0.02)


def test_voxels_flipped_under_an_unchanged_affine_still_show_the_face():
    drawn = study(bottom="groin", width=None, spacing=(4.0, 4.0, 5.0))
    head = look(drawn.ct[:, :, ::-1], drawn.affine).head
    flip = np.diag([1.0, 1, -1, 1])
    flip[2, 3] = drawn.ct.shape[2] - 1
    assert head.shows_face
    nose = transform(drawn.affine @ flip @ np.linalg.inv(drawn.affine), features(drawn)[0])
    assert np.linalg.norm(transform(head.pose, FEATURES[0]) - nose) < 10


def test_sizes_in_mm_do_not_depend_on_the_slice_thickness():
    fine = study(spacing=(1.0, 1.0, 1.0), bottom="below_chin", width=250)
    heads = [look(fine.ct, fine.affine).head]
    heads.append(
        look(
            ndimage.affine_transform(
                fine.ct, [1, 1, 2.5], output_shape=(*fine.ct.shape[:2], int(fine.ct.shape[2] / 2.5)), order=1
            ),
            fine.affine @ np.diag([1, 1, 2.5, 1]),
        ).head
    )
    one, other = (head_depths(head.skin, head.pose) for head in heads)
    assert np.nanpercentile(np.abs(one - other), 95) < 1
    assert size_of(heads[0].pose) == pytest.approx(size_of(heads[1].pose), abs=0.01)


@pytest.mark.parametrize("degrees", [0.001, 18])
def test_a_sheared_grid_is_read_in_the_world(degrees):
    drawn = study()
    shear = np.eye(4)
    shear[2, 1] = np.tan(np.radians(degrees)) * 2.5 / 3
    shear[2, 3] = -shear[2, 1] * drawn.ct.shape[1] / 2
    voxels = ndimage.affine_transform(drawn.ct, shear, order=1, cval=-1000)
    assert miss_mm(look(voxels, drawn.affine @ shear).head, drawn) < 6


def test_a_head_at_any_turn_is_found():
    drawn, rng = study(), np.random.default_rng(0)
    for _ in range(5):
        turn = np.eye(4)
        turn[:3, :3] = rotation(tuple(rng.uniform(-180, 180, 3)))
        assert miss_mm(look(drawn.ct, turn @ drawn.affine).head, drawn, turn) < 6


def outside(shape):
    return np.hypot(*(np.indices(shape[:2]) - shape[0] / 2))[..., None] > shape[0] * 0.55


@pytest.mark.parametrize(
    ("modality", "change"),
    [
        *(("CT", lambda v, pad=pad: np.where(outside(v.shape), pad, v)) for pad in (-1500, -2000, -3024, np.nan)),
        ("PET", lambda v: v * 3500),
        ("PET", lambda v: v * 1e-4),
        ("PET", lambda v: np.where(outside(v.shape), np.nan, v)),
        ("PET", lambda v: np.where(outside(v.shape), np.inf, v)),
    ],
)
def test_padding_and_units_change_nothing(modality, change):
    drawn = study()
    voxels = drawn.ct if modality == "CT" else drawn.pet
    clean, changed = look(voxels, drawn.affine), look(change(voxels), drawn.affine)
    assert changed.modality == modality
    assert transform(changed.head.pose, FEATURES) == pytest.approx(transform(clean.head.pose, FEATURES), abs=0.5)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.ct.clip(-160, 240),
        lambda d: d.ct + 1024,
        lambda d: (d.ct - d.ct.mean()) / d.ct.std(),
        lambda d: (d.pet - d.pet.mean()) / d.pet.std(),
        lambda d: d.pet * (ndimage.gaussian_filter(d.pet, 1.5) > 0.2),
        lambda d: (d.ct > -500) * 7,
        lambda d: d.ct.round().clip(-200, 300) + 1024,
        lambda d: 1 + (d.ct > -500) + (d.ct > 400),
    ],
    ids=[
        "windowed",
        "offset",
        "z-scored CT",
        "z-scored PET",
        "masked PET",
        "body mask",
        "windowed and offset",
        "air is 1",
    ],
)
def test_preprocessed_scans_still_show_their_face(change):
    drawn = study(props=())
    assert miss_mm(look(change(drawn), drawn.affine).head, drawn) < 8


@pytest.mark.parametrize("contrast", [30, 150, 400])
def test_a_face_is_found_however_hot_the_organs_are(contrast):
    drawn = study(top="eyes", bottom="groin", width=None, spacing=(4.0, 4.0, 4.0), props=())
    organs = (drawn.pet > 1.6) & ~ndimage.binary_dilation(drawn.brain, iterations=4)
    uptake = ndimage.gaussian_filter((drawn.ct > -500) + contrast * organs.astype("f4"), 0.7) + 0.03
    pet = (uptake + 0.2 * np.sqrt(uptake) * np.random.default_rng(0).standard_normal(uptake.shape)).clip(0)
    assert miss_mm(look(pet, drawn.affine).head, drawn) < 8


@pytest.mark.parametrize("kind", ["scatter", "no attenuation correction", "contour", "dose"])
def test_a_face_is_found_in_other_images_of_a_head(kind):
    drawn = study(top=100, bottom="below_chin", width=500, spacing=(3.0, 3.0, 3.0), props=())
    body = ndimage.binary_fill_holes(drawn.ct > -500, np.ones((3, 3, 1)))
    inside, outside = (ndimage.distance_transform_edt(side, 3) for side in (body, ~body))
    image = {
        "scatter": lambda: ndimage.gaussian_filter(0.6 * body + 0.35 * np.exp(-outside / 80), 1),
        "no attenuation correction": lambda: 0.7 * body * np.exp(-inside / 20) + 0.12 * np.exp(-outside / 60),
        "contour": lambda: body & (inside < 4),
        "dose": lambda: body * (0.01 + 70 * (np.indices(body.shape)[2] < 8)),
    }[kind]()
    assert miss_mm(look(image, drawn.affine).head, drawn) < 8


def test_an_upsampled_whole_number_pet_is_no_mask():
    drawn = study(spacing=(4.0, 4.0, 3.0))
    found = look((drawn.pet * 3000).round().repeat(3, 0).repeat(3, 1), drawn.affine @ np.diag([1 / 3, 1 / 3, 1, 1]))
    assert (found.modality, found.head.shows_face) == ("PET", True)


@pytest.mark.parametrize("kind", ["dots", "every fourth slice"])
def test_a_mask_that_traces_the_skin_with_gaps_is_a_head(kind):
    drawn = study(props=())
    body = ndimage.binary_fill_holes(drawn.ct > -500, np.ones((3, 3, 1)))
    kept = np.random.default_rng(0).random(body.shape) < 0.2 if kind == "dots" else np.arange(body.shape[2]) % 4 == 0
    found = look(body & ~ndimage.binary_erosion(body, border_value=1) & kept, drawn.affine)
    assert found.head
    assert silhouettes(found.overview, found.levels).max() > 200


@pytest.mark.parametrize("kind", ["CT", "mask", "skin"])
def test_a_face_cut_out_of_its_head_is_never_no_head(kind):
    drawn = study(props=(), yaw=20)
    body = ndimage.binary_fill_holes(drawn.ct > -500, np.ones((3, 3, 1)))
    places = nib.affines.apply_affine(drawn.affine, np.moveaxis(np.indices(body.shape), 0, -1))
    face = body & (transform(np.linalg.inv(drawn.head_to_world), places)[..., 1] > 65)
    image = {"CT": np.where(face, drawn.ct, -1000), "mask": face, "skin": face & ~ndimage.binary_erosion(body)}[kind]
    assert miss_mm(look(image, drawn.affine).head, drawn) < 10


@pytest.mark.parametrize("mm", [50, 70, 90])
def test_a_real_face_cut_out_of_its_head_is_never_no_head(shared, mm):
    image = nib.as_closest_canonical(nib.load(shared / "data/scans/head_ct.nii.gz")).slicer[::2, ::2, ::2]
    ct = image.get_fdata()
    pieces, _ = ndimage.label(ndimage.binary_opening(ct > -400, iterations=2))
    body = ndimage.binary_fill_holes(pieces == np.bincount(pieces[pieces > 0]).argmax(), np.ones((3, 3, 1)))
    front = np.arange(ct.shape[1])[:, None] > np.flatnonzero(body[..., 40:].any((0, 2)))[-1] - mm / 2
    with suppress(ScanError):
        assert look(np.where(body & front, ct, -1000), image.affine).head


def test_lesions_all_over_a_head_are_no_head():
    drawn = study(props=())
    field = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(drawn.ct.shape), 1.5)
    assert look((drawn.ct > -500) & (field > 2.3 * field.std()), drawn.affine).head is None


def test_a_skull_mask_is_a_head_and_a_lesion_mask_is_not():
    drawn = study(lesions=("cheek", "neck"), props=())
    skull, lesions = look(drawn.ct > 400, drawn.affine), look(drawn.lesions, drawn.affine)
    assert (skull.modality, lesions.modality) == ("label", "label")
    assert skull.head
    assert lesions.head is None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda d: (d.ct[45:70, 45:70, 55:80], d.affine), "skin|too small"),
        (lambda d: (np.pad(d.ct, 20, constant_values=-1000), np.eye(4)), "voxel size"),
        (lambda d: (d.ct[:, :, ::2], d.affine @ np.diag([1, 1, 1 / 3, 1])), "voxel size|too small"),
        (lambda d: (np.where(d.ct > 200, d.ct, -1000)[..., :30], d.affine), "no soft tissue|no body"),
        (lambda d: (d.ct < 1800, d.affine), "nearly all"),
        (lambda d: (-d.ct, d.affine), "skin|inverted"),
        (lambda d: (ndimage.distance_transform_edt(d.ct < -500), d.affine), "skin|inverted"),
        (lambda d: (np.full((50, 50, 50), np.nan), d.affine), "strange"),
    ],
    ids=[
        "a crop of the brain",
        "a lost voxel size",
        "a lost slice spacing",
        "bone alone",
        "a mask of nearly all",
        "an inverted CT",
        "a distance map",
        "all NaN",
    ],
)
def test_what_cannot_be_told_is_not_called_no_head(make, cause):
    with pytest.raises(ScanError, match=cause):
        look(*make(study()))


def test_a_heads_bones_alone_and_the_air_around_it_are_heads():
    assert look(np.where(study().ct > 200, study().ct, -1000), study().affine).head
    assert look(study().ct < -500, study().affine).is_hollow


@pytest.mark.parametrize("factor", [0.45, 2])
@pytest.mark.parametrize("modality", ["ct", "pet"])
def test_a_head_of_half_or_twice_the_size_is_never_no_head(modality, factor):
    drawn = study(top="eyes", bottom="diaphragm", width=None, spacing=(3.0, 3.0, 3.0))
    with suppress(ScanError):
        assert look(getattr(drawn, modality), np.diag([factor, factor, factor, 1]) @ drawn.affine).head


def test_tight_crops_of_a_real_head_are_never_no_head(shared):
    image = nib.load(shared / "data/scans/head_ct.nii.gz")
    for box in (np.s_[170:340, 110:220, 10:170], np.s_[205:305, 100:400], np.s_[100:256, 100:400], np.s_[:, :, :95]):
        part = image.slicer[box]
        assert look(part.get_fdata(), part.affine).head, box


@pytest.mark.parametrize(("seed", "number"), [(13, 60), (13, 101), (13, 114), (13, 122), (13, 134), (35, 126)])
def test_a_real_head_with_a_full_neck_is_never_no_head_when_cut_at_the_nose(shared, seed, number):
    rng = np.random.default_rng([seed, number])
    scene = random_scene(rng, with_head=True)
    scene = replace(scene, top=rng.uniform(-32, 25), bottom=-400) if seed == 13 and number >= 100 else scene
    posed = repose({"CT": shared / "data/scans/head_ct.nii.gz"}, scene, rng)
    with suppress(ScanError):
        assert look(posed.volumes["CT"], posed.affine).head

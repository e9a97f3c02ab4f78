from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.distance import cdist

from petveil.pipeline.phantom.solids import carry
from petveil.pipeline.phantom.study import Scene, distort, draw_study, random_scene
from petveil.pipeline.surfaces.sculpt import ANATOMY, Blob, Shape, blob_distance, skin_distance
from tests.scans import landmarker

COARSE = Scene(spacing=(4, 4, 4), pose_spread=0, props=())
HEAD_ONLY = Scene(spacing=(2, 2, 2), width=280, bottom="lower_neck", pose_spread=0, props=())


@pytest.fixture(scope="module")
def study():
    return draw_study(0, 0, HEAD_ONLY)


@pytest.fixture(scope="module")
def small():
    return draw_study(0, 0, replace(COARSE, spacing=(6, 7, 8), yaw=20, props=("table",)))


def world(mask, affine):
    return carry(affine, np.argwhere(mask))


def voxel_of(study, point):
    return carry(np.linalg.inv(study.affine) @ study.head_to_world, point * study.shape.stretch)


def in_view(study, name):
    voxel = voxel_of(study, ANATOMY[name])
    return np.all((voxel > -0.5) & (voxel < np.array(study.ct.shape) - 0.5))


def litres(mask, affine):
    return mask.sum() * np.linalg.det(affine) / 1e6


def test_distance_to_a_ball_is_exact():
    points = np.random.default_rng(0).normal(0, 40, (7, 100, 3))
    points[0, 0] = (0, 5, 9)
    expected = np.linalg.norm(points - (0, 5, 9), axis=-1) - 30
    np.testing.assert_allclose(blob_distance(points, [Blob((0, 5, 9), (30, 30, 30))]), expected, atol=1e-3)


@pytest.mark.parametrize("name", ANATOMY)
def test_named_points_lie_on_the_average_skin(name):
    assert abs(skin_distance(np.array(ANATOMY[name]))) < 1


def test_the_average_head_is_one_symmetric_piece_of_adult_size():
    points = np.moveaxis(np.mgrid[-100:101, -110:125, -185:140], 0, -1)
    inside = skin_distance(points) < 0
    assert ndimage.label(inside)[1] == 1
    np.testing.assert_array_equal(inside, inside[::-1])
    x, y, z = points[inside].T
    assert 145 <= np.ptp(x[z > 45]) <= 158
    assert 183 <= np.ptp(y[z > 30]) <= 198
    assert 215 <= np.ptp(z[(z > 0) | (y > 60)]) <= 235
    assert z.min() <= -170


@pytest.mark.parametrize("trait", [trait.name for trait in fields(Shape)])
def test_every_trait_moves_the_skin(trait):
    points = np.moveaxis(np.mgrid[-90:90:4, -100:120:4, -120:135:4], 0, -1)
    near_skin = points[np.abs(skin_distance(points)) < 2]
    spread = Shape.__dataclass_fields__[trait].metadata["spread"]
    changed = Shape(**{trait: getattr(Shape(), trait) + spread})
    assert np.abs(skin_distance(near_skin, changed) - skin_distance(near_skin)).max() > 0.3


@pytest.mark.parametrize("region", ["face", "scalp"])
def test_people_differ_more_than_their_visits(region):
    points = np.moveaxis(np.mgrid[-90:90:4, -100:120:4, -90:135:4], 0, -1)
    points = points[np.abs(skin_distance(points)) < 2]
    points = points[(points[:, 1] > 60) & (points[:, 2] < 45) if region == "face" else points[:, 2] > 60]
    tiny = replace(COARSE, spacing=(30, 30, 30))
    first, second = (
        [skin_distance(points, draw_study(0, patient, tiny, visit=visit).shape) for patient in range(15)]
        for visit in (0, 1)
    )
    apart = cdist(first, second) / np.sqrt(len(points))
    np.testing.assert_array_equal(apart.argmin(1), np.arange(15))
    assert 2 < np.median(apart) < 8


def test_seed_patient_and_visit_decide_everything():
    first, again = draw_study(3, 1, COARSE), draw_study(3, 1, COARSE)
    for name in ("ct", "pet", "brain", "head", "affine", "head_to_world"):
        np.testing.assert_array_equal(getattr(first, name), getattr(again, name))
    assert first.shape == draw_study(3, 1, replace(COARSE, size=0.7, lesions=("neck",))).shape
    assert first.shape.size not in (draw_study(4, 1, COARSE).shape.size, draw_study(3, 2, COARSE).shape.size)
    later = draw_study(3, 1, COARSE, visit=1)
    assert later.shape.size == first.shape.size
    assert later.shape != first.shape
    assert not np.allclose(later.head_to_world, first.head_to_world)


def test_types_and_values(study):
    arrays = (study.ct, study.pet, study.lesions, study.brain, study.head)
    assert [array.dtype for array in arrays] == [np.float32, np.float32, np.uint8, bool, bool]
    assert len({array.shape for array in arrays}) == 1
    assert np.median(study.ct[:5]) == pytest.approx(-1000, abs=2)
    assert study.ct[:5, :, -20:].std() == pytest.approx(HEAD_ONLY.ct_noise, rel=0.1)
    assert 20 < np.median(study.ct[study.brain]) < 45
    assert study.ct.max() > 1700
    assert study.pet[study.brain].mean() > 4 * np.median(study.pet[study.head & ~study.brain])
    assert study.pet.min() >= 0


@pytest.mark.parametrize("size", [0.7, 1])
@pytest.mark.parametrize("patient", range(3))
def test_the_brain_has_a_real_size_and_lies_deep(size, patient):
    study = draw_study(1, patient, replace(HEAD_ONLY, size=size, spacing=(1.5, 1.5, 1.5), width=280 * size))
    assert not (study.brain & ~study.head).any()
    assert 1.0 < litres(study.brain, study.affine) / size**3 / study.shape.stretch.prod() < 1.55
    under_skin = ndimage.binary_fill_holes(study.ct > -500) | study.head
    assert ndimage.distance_transform_edt(under_skin, 1.5)[study.brain].min() >= 10
    x, y, z = (carry(np.linalg.inv(study.head_to_world), world(study.brain, study.affine)) / study.shape.stretch).T
    assert z[y > 60].min() > ANATOMY["right_eye"][2] + 10
    assert -12 < z[(np.abs(x) > 30) & (y > 0)].min() < 5
    assert z[y < -40].min() < -18


@pytest.mark.parametrize(
    "changes", [{}, {"size": 0.7, "pitch": 20, "yaw": -30}, {"body_turn": 180, "roll": 15}, {"spacing": (1.5, 1.5, 4)}]
)
def test_the_ct_skin_is_where_the_truth_says(changes):
    study = draw_study(2, 0, replace(HEAD_ONLY, **changes))
    assert np.cbrt(np.linalg.det(study.head_to_world)) == pytest.approx(changes.get("size", 1))
    points = np.moveaxis(np.mgrid[-90:90:2, -100:120:2, -60:135:2], 0, -1)
    on_skin = points[np.abs(skin_distance(points, study.shape)) < 0.1]
    voxels = carry(np.linalg.inv(study.affine) @ study.head_to_world, on_skin)
    assert np.median(ndimage.map_coordinates(study.ct, voxels.T, order=1)) == pytest.approx(-490, abs=50)


@pytest.mark.parametrize(
    ("changes", "axis", "direction"),
    [
        ({"yaw": 30}, 1, (-0.5, 0.866, 0)),
        ({"pitch": 30}, 1, (0, 0.866, 0.5)),
        ({"roll": 30}, 2, (0.5, 0, 0.866)),
        ({"body_turn": 180}, 1, (0, -1, 0)),
    ],
)
def test_angles_turn_the_way_they_say(changes, axis, direction):
    np.testing.assert_allclose(
        draw_study(0, 0, replace(COARSE, **changes)).head_to_world[:3, axis], direction, atol=1e-3
    )


def test_a_whole_body_has_a_real_size_and_its_organs_in_order():
    study = draw_study(0, 0, replace(COARSE, spacing=(5, 5, 5), bottom="below_feet"))
    body = ndimage.binary_fill_holes(study.ct > -500)
    assert ndimage.label(body)[1] == 1
    assert 1500 < np.ptp(world(body, study.affine)[:, 2]) < 1900
    assert 45 < litres(body, study.affine) < 100
    below_ears = carry(np.linalg.inv(study.head_to_world), world((study.pet > 7) & ~study.brain, study.affine))
    assert -760 < below_ears[:, 2].min() < -650
    lungs = ndimage.binary_opening((study.ct > -870) & (study.ct < -770), iterations=2)
    assert 1.5 < litres(lungs, study.affine) < 6


@pytest.mark.parametrize("pitch", [-20, 20])
def test_cuts_follow_the_face(pitch):
    from_above = draw_study(0, 0, replace(COARSE, top="nose", pitch=pitch))
    from_below = draw_study(0, 0, replace(COARSE, bottom="nose", pitch=pitch))
    assert [in_view(from_above, name) for name in ("chin", "mouth", "nasion")] == [True, True, False]
    assert [in_view(from_below, name) for name in ("chin", "mouth", "nasion")] == [False, False, True]


@pytest.mark.parametrize("with_head", [True, False])
def test_random_scenes_keep_their_promise(with_head):
    rng = np.random.default_rng(0)
    for patient in range(60):
        study = draw_study(0, patient, replace(random_scene(rng, with_head=with_head), spacing=(7, 7, 4)))
        assert study.head.any() == with_head
        assert (study.ct > -200).any()
        if with_head:
            assert in_view(study, "right_eye") or (in_view(study, "chin") and in_view(study, "mouth"))


@pytest.mark.parametrize(
    "changes",
    [
        {"arms": "raised"},
        {"arms": "over_face"},
        *({"props": (p,)} for p in ("table", "head_rest", "tubes", "bottle", "cushion")),
    ],
)
def test_arms_and_objects_stand_beside_the_head(changes):
    scene = replace(COARSE, spacing=(3, 3, 3), width=400, bottom="mouth")
    bare, cluttered = draw_study(0, 0, scene), draw_study(0, 0, replace(scene, **changes))
    outside = ~ndimage.binary_dilation(bare.ct > -900)
    assert litres(outside & (cluttered.ct > -600), bare.affine) > 0.02
    assert (cluttered.pet[outside].max() > 0.6) == ("arms" in changes)
    np.testing.assert_array_equal(bare.ct[bare.brain], cluttered.ct[bare.brain])


@pytest.mark.parametrize("site", ["cheek", "neck"])
def test_lesions_are_hot_and_where_they_say(site, study):
    ill = draw_study(0, 0, replace(HEAD_ONLY, lesions=(site,)))
    lesion = ill.lesions == 1
    assert not study.lesions.any()
    assert 0.001 < litres(lesion, ill.affine) < 0.006
    assert ill.pet[lesion].mean() > 5
    assert ill.head[lesion].mean() == (site == "cheek")


def test_pet_and_ct_can_have_their_own_poses(study):
    np.testing.assert_array_equal(study.head_to_world, study.pet_head_to_world)
    moved = draw_study(0, 0, replace(HEAD_ONLY, shared_pose=False, pose_spread=6))
    in_ct, in_pet = (world(mask, moved.affine).mean(0) for mask in (moved.brain, moved.pet > 2.5))
    assert np.linalg.norm(in_pet - in_ct) > 5
    expected = carry(moved.pet_head_to_world @ np.linalg.inv(moved.head_to_world), in_ct)
    np.testing.assert_allclose(in_pet, expected, atol=2)


@pytest.mark.parametrize("spacing", [(2, 2, 2), (4, 4, 5)])
def test_pet_noise_has_the_stated_size(spacing):
    clean, noisy = (draw_study(0, 0, replace(HEAD_ONLY, spacing=spacing, pet_noise=level)).pet for level in (0, 0.1))
    tissue = clean > 0.5
    assert np.std((noisy - clean)[tissue] / np.sqrt(clean[tissue])) == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("changes", [{"top": "knees"}, {"top": "hat"}, {"arms": "up"}, {"props": "table"}, {"size": 0}])
def test_an_impossible_scene_is_refused(changes):
    with pytest.raises(ValueError, match="must be"):
        Scene(**changes)


@given(seed=st.integers(0, 2**32), modality=st.sampled_from(["CT", "PET"]))
def test_distortion_moves_nothing_in_the_world(small, seed, modality):
    original = small.ct if modality == "CT" else small.pet
    untouched = original.copy()
    stored, affine = distort(original, small.affine, modality, np.random.default_rng(seed))
    head, head_affine = distort(small.head, small.affine, "label", np.random.default_rng(seed))
    np.testing.assert_array_equal(original, untouched)
    np.testing.assert_array_equal(affine, head_affine)
    voxels = carry(np.linalg.inv(affine), world(small.head, small.affine)).round().astype(int)
    assert head[*voxels.T].all()
    found, expected = stored[*voxels.T], original[small.head]
    units = 1 if modality == "CT" else found.max() / expected.max()
    np.testing.assert_allclose(found, expected * units, atol=1)


def test_distortion_covers_the_ways_files_differ(small):
    rng = np.random.default_rng(0)
    cts, pets = (
        [distort(v, small.affine, m, rng) for _ in range(300)] for v, m in ((small.ct, "CT"), (small.pet, "PET"))
    )
    assert len({np.sign(affine[:3, :3]).astype(int).tobytes() for _, affine in cts + pets}) == 48
    assert {-1024, -1500, -2000, -3024} <= {float(volume.min()) for volume, _ in cts}
    for stored in (cts, pets):
        assert {volume.dtype.name for volume, _ in stored} == {"int16", "int32", "float32"}
        assert any(np.isnan(volume).any() for volume, _ in stored)
    assert {bool(np.nanmax(volume) > 1000) for volume, _ in pets} == {True, False}


def test_landmarks_are_placed_on_every_person():
    light = np.array([0, np.cos(np.radians(25)), np.sin(np.radians(25))])
    z, x = np.mgrid[120:-110:160j, 115:-115:160j]
    rng = np.random.default_rng(0)
    for shape in [Shape(), *(Shape.draw(rng) for _ in range(12))]:
        rays = np.stack([x, np.full_like(x, 140), z], axis=-1)
        for _ in range(30):
            gap = skin_distance(rays, shape)
            rays[..., 1] -= 0.9 * np.minimum(gap, 25)
        normals = np.stack([skin_distance(rays + step, shape) - gap for step in np.eye(3) / 2], axis=-1)
        grey = np.clip(normals @ light / (np.linalg.norm(normals, axis=-1) + 1e-9), 0, 1) * (gap < 1)
        assert landmarker().place((255 * grey).astype(np.uint8))

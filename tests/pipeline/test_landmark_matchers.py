import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from benchmarks.landmark_matchers import faces, open3d_distances
from petveil.errors import PetveilError
from petveil.pipeline.matching.landmarks import MATCHERS, distance_matrix

every_matcher = pytest.mark.parametrize("matcher", MATCHERS)
seeds = st.integers(0, 2**32 - 1)


def domes(count, seed=0):
    """Sets of the size and depth of a face in millimetres, each deformed and posed."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-70, 70, (2, 468)) * rng.uniform(0.2, 1, 468)
    dome = np.column_stack([x, 1.3 * y, -(x**2 + y**2) / 120])
    poses = Rotation.from_euler("xyz", rng.uniform(-10, 10, (count, 3)), degrees=True).as_matrix()
    return rng.normal(dome, 1, (count, 468, 3)) @ poses + rng.uniform(-6, 6, (count, 1, 3))


def fitted(moving, fixed):
    centred = moving - moving.mean(axis=0)
    return Rotation.align_vectors(fixed - fixed.mean(axis=0), centred)[0].apply(centred) + fixed.mean(axis=0)


def iterated(moving, fixed):
    tree = KDTree(fixed)
    for _ in range(10):
        moving = fitted(moving, fixed[tree.query(moving)[1]])
    return moving


def with_scipy(queries, gallery, matcher):
    move = {"unaligned": lambda moving, _: moving, "procrustes": fitted, "icp": iterated}[matcher]
    return np.array([[np.linalg.norm(move(g, q) - q, axis=1).mean() for g in gallery] for q in queries])


@every_matcher
@given(seed=seeds, power=st.integers(-12, 8), offset=st.sampled_from([0, 1500, -1e6]))
def test_distances_equal_scipys_in_any_unit_and_place(matcher, seed, power, offset):
    sets = (domes(3, seed) + offset) * 10.0**power
    distances = distance_matrix(sets[:1], sets[1:], matcher)
    assert distances.dtype == np.float32
    # A neighbour tied to within float32's rounding may fall the other way.
    np.testing.assert_allclose(distances, with_scipy(sets[:1], sets[1:], matcher), 1e-3 if matcher == "icp" else 1e-5)


@pytest.mark.parametrize("kind", ["cloud", "plane", "clumps", "repeats", "outlier"])
def test_icp_finds_exact_neighbours_in_sets_unlike_faces(kind):
    rng = np.random.default_rng(0)
    sets = rng.normal(size=(10, 468, 3))
    if kind == "plane":
        sets[..., 2] = 0
    elif kind == "clumps":
        sets = sets / 20 + rng.normal(size=(6, 3)).repeat(78, axis=0)
    elif kind == "repeats":
        sets = sets[:, rng.integers(40, size=468)]
    elif kind == "outlier":
        sets[:, -1] *= 100
    errors = np.abs(distance_matrix(sets[:5], sets[5:]) / with_scipy(sets[:5], sets[5:], "icp") - 1)
    assert np.median(errors) < 1e-6
    assert errors.max() < 1e-3


def test_icp_agrees_with_open3d_on_mediapipes_landmarks():
    sets = faces(16, np.random.default_rng(1))
    assert len(sets) >= 12
    rows, columns = np.nonzero(~np.eye(len(sets), dtype=bool))
    ours, theirs = distance_matrix(sets, sets)[rows, columns], open3d_distances(sets[rows], sets[columns])
    assert np.mean(np.abs(ours / theirs - 1) <= 1e-3) >= 0.99


def test_known_distances():
    sets = domes(1)
    shifted = sets + np.array([0.3, 0, 0.4])
    assert distance_matrix(sets, shifted, "unaligned") == pytest.approx(0.5)
    assert distance_matrix(sets, sets, "unaligned") == 0
    assert distance_matrix(sets, shifted, "icp") < 1e-4
    radii = np.linalg.norm(sets - sets.mean(axis=1), axis=2)
    assert distance_matrix(sets, 2 * sets, "procrustes") == pytest.approx(radii.mean())


def test_procrustes_undoes_any_rotation_and_no_reflection():
    sets = domes(1)
    half_turns = Rotation.from_rotvec(np.pi * np.vstack([np.eye(3), [0.6, 0.8, 0]]))
    turns = np.vstack([half_turns.as_matrix(), Rotation.random(100, rng=0).as_matrix()])
    assert distance_matrix(sets, sets @ turns + 1500, "procrustes").max() < 1e-4
    mirrored = sets * [-1, 1, 1]
    assert distance_matrix(sets, mirrored, "procrustes") == pytest.approx(
        with_scipy(sets, mirrored, "procrustes"), 1e-5
    )
    assert distance_matrix(sets, mirrored, "procrustes") > 10


@every_matcher
def test_an_entry_depends_on_its_two_sets_alone(matcher):
    sets = domes(200)
    sets[::7] *= 1000
    queries, gallery = sets[:70], sets[70:]
    whole = distance_matrix(queries, gallery, matcher)
    every = slice(None)
    for rows, columns in [(slice(5, 6), every), (every, slice(99, 100)), (slice(None, None, -1), slice(3, 70))]:
        np.testing.assert_array_equal(distance_matrix(queries[rows], gallery[columns], matcher), whole[rows, columns])
    np.testing.assert_array_equal(distance_matrix(queries, gallery, matcher, threads=3), whole)


@every_matcher
@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf, np.ma.masked])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_set_with_a_gap_is_never_a_match(matcher, gap, dtype):
    sets = domes(3).astype(dtype)
    expected = distance_matrix(sets, sets, matcher)
    expected[1] = expected[:, 1] = np.nan
    sets = np.ma.array(sets) if gap is np.ma.masked else sets
    sets[1, 467, 2] = gap
    np.testing.assert_array_equal(distance_matrix(sets, sets, matcher), expected)


@every_matcher
def test_degenerate_sets_give_finite_distances(matcher):
    line = np.linspace(-1, 1, 468)[:, None]
    face = domes(1)[0]
    sets = np.array([0 * face, 0 * face + 7, line * [1, 2, 2], line * [0, 3, 0], np.sign(line) * [1, 0, 0], face])
    sets = np.vstack([sets, [face + 1e9, face * 1e-42, face * 1e-300, face * 1e13]])
    distances = distance_matrix(sets, sets, matcher)
    assert np.isfinite(distances).all()
    if matcher != "unaligned":
        assert distances[0, 1] == 0
        assert distances[0, 5] == pytest.approx(np.linalg.norm(face - face.mean(axis=0), axis=1).mean())
    if matcher == "procrustes":
        assert distances[2, 3] < 1e-5


@every_matcher
@given(seed=seeds, distinct=st.integers(1, 468), axes=st.tuples(*[st.sampled_from([0, 1e-44, 1e-20, 1, -1, 1e14])] * 3))
def test_coincident_and_flattened_points_are_safe(matcher, seed, distinct, axes):
    rng = np.random.default_rng(seed)
    sets = rng.uniform(-1, 1, (4, distinct, 3))[:, rng.integers(distinct, size=468)] * axes
    distances = distance_matrix(sets, sets, matcher)
    assert np.isfinite(distances).all()
    assert distances.diagonal().max() <= 1e-5 * np.abs(axes).max() + 1e-20


@every_matcher
def test_empty_lists(matcher):
    sets = domes(2)
    assert distance_matrix(sets[:0], sets, matcher).shape == (0, 2)
    assert distance_matrix(sets, [], matcher, threads=2).shape == (2, 0)


@every_matcher
def test_any_layout_or_number_type_is_read_and_left_unchanged(matcher):
    sets = domes(3).round()
    expected = distance_matrix(sets, sets, matcher)
    frozen = sets.copy()
    frozen.flags.writeable = False
    for form in (sets.tolist(), sets.astype(np.int16), sets.astype(">f4"), np.asfortranarray(sets), frozen):
        np.testing.assert_array_equal(distance_matrix(form, form, matcher), expected)
    np.testing.assert_array_equal(sets, frozen)


@pytest.mark.parametrize(
    ("gallery", "options", "cause"),
    [
        (np.zeros((468, 3)), {}, r"gallery\[None\]"),
        (np.zeros((2, 478, 3)), {}, "irises"),
        (np.zeros((2, 468, 2)), {}, r"not \(2, 468, 2\)"),
        ([np.zeros((468, 3)), None], {}, "missing set as NaN"),
        (np.zeros((1, 468, 3), complex), {}, "real numbers"),
        ("landmarks.npy", {}, "real numbers"),
        (np.full((1, 468, 3), -1e30), {}, "gallery holds a coordinate beyond"),
        (np.zeros((1, 468, 3)), {"matcher": "surface"}, "unaligned, procrustes, icp"),
        (np.zeros((1, 468, 3)), {"threads": 0}, "threads"),
    ],
)
def test_bad_input_is_named(gallery, options, cause):
    with pytest.raises(PetveilError, match=cause):
        distance_matrix(domes(1), gallery, **options)


def test_one_matcher_does_not_load_the_others():
    script = (
        "import sys, numpy; from petveil.pipeline.matching.landmarks import distance_matrix;"
        "distance_matrix(*numpy.ones((2, 1, 468, 3)), 'procrustes');"
        "assert 'petveil.pipeline.matching.icp' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

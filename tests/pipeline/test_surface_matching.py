import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import proportion_confint

from petveil.pipeline.matching.depths import FEWEST_RAYS, depth_distances
from petveil.pipeline.matching.ranks import rank_by_patient, top_rates
from petveil.pipeline.surfaces.surface import motions, slant
from petveil.pipeline.surfaces.template import face_rays

RAYS = face_rays()
BASIS = np.hstack([motions(RAYS)[:, :6], np.ones((len(RAYS.radii), 1))])


def cut_surfaces(rng, count):
    depths = rng.normal(0, 3, (count, len(RAYS.radii)))
    for row in depths[1:]:
        row[rng.integers(600, 2200) :] = np.nan
        row[rng.random(len(row)) < 0.05] = np.nan
    return depths


@given(st.integers(0, 10**6))
def test_each_distance_is_a_least_squares_fit_over_the_shared_rays(seed):
    rng = np.random.default_rng(seed)
    queries, gallery = cut_surfaces(rng, 3), cut_surfaces(rng, 4)
    found = depth_distances(queries, gallery, RAYS)
    for i, j in np.ndindex(found.shape):
        gaps = (queries[i] - gallery[j]) * slant(RAYS)
        both = np.isfinite(gaps)
        squares = np.linalg.lstsq(BASIS[both], gaps[both])[1][0]
        assert found[i, j] == pytest.approx(np.sqrt(squares / (both.sum() - 0.8 * FEWEST_RAYS)), rel=1e-4)
        assert found[i, j] == pytest.approx(depth_distances(queries[[i]], gallery[[j]], RAYS)[0, 0], rel=1e-6)


def test_a_small_motion_costs_nothing_and_faces_with_nothing_in_common_are_not_a_match():
    face = np.random.default_rng(0).normal(0, 3, (1, len(RAYS.radii)))
    assert depth_distances(face, face + BASIS @ [1, -2, 1, 2, 0, -1, 1.5] / slant(RAYS), RAYS)[0, 0] < 0.01
    upper, lower = face.copy(), face.copy()
    upper[0, :1100], lower[0, 1100:] = np.nan, np.nan
    assert np.isnan(depth_distances(upper, lower, RAYS)[0, 0])


@given(st.integers(0, 10**6))
def test_ranks_count_patients_not_studies(seed):
    rng = np.random.default_rng(seed)
    labels = np.unique(rng.integers(0, [6, 3], (12, 2)), axis=0)
    gallery = rng.permutation(labels)
    distances = rng.integers(0, 6, (len(labels), len(labels))).astype(float)
    distances[rng.random(distances.shape) < 0.1] = np.nan
    found = rank_by_patient(distances, labels, gallery)
    for n, (patient, visit) in enumerate(labels):
        entries = [(d, p, v) for d, (p, v) in zip(distances[n], gallery, strict=True) if d == d]
        for name, same in (("rank", True), ("rank_other_study", False)):
            own = [d for d, p, v in entries if p == patient and (v == visit) == same]
            expected = 1 + len({p for d, p, _ in entries if p != patient and d < min(own)}) if own else np.nan
            assert found[name][n] == pytest.approx(expected, nan_ok=True)


def test_rates_have_wilson_intervals_and_a_miss_counts():
    top = top_rates([1, 1, 2, None, 7], list("abcde"), 20)
    assert (top["2"]["rate"], top["2"]["chance"], top["15"]["rate"]) == (0.6, 0.1, 0.8)
    assert (top["2"]["low"], top["2"]["high"]) == pytest.approx(proportion_confint(3, 5, method="wilson"))


def test_a_patient_with_many_studies_counts_once():
    assert top_rates([1, 1, 1, 9], list("aaab"), 10)["1"]["rate"] == 0.5

"""The learned metric against the textbook's Gaussian densities, and the estimate at scale against a known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

from petveil.pipeline.matching.cells import cell_depths, face_cells
from petveil.pipeline.matching.face_model import FaceModel, LearnedDistance
from petveil.pipeline.matching.learning import MOST_PAIRS, own_pairs, thinned
from petveil.pipeline.matching.scale import larger_galleries, top_1_among
from tests.flows.audit.made_up import noisy, person


@pytest.fixture(scope="module")
def faces():
    return [cell_depths(np.array([draw(n) for n in range(44)])) for draw in (noisy, person)]


def cut(face, start, stop):
    return np.where((np.arange(len(face)) >= start) & (np.arange(len(face)) < stop), face, np.nan)


def test_the_distance_of_cut_faces_is_the_gaussian_likelihood_ratio_of_what_they_show(faces):
    pets, cts = faces
    query, gallery = cut(pets[40], 0, 200), np.array([cut(cts[40], 100, 400), cut(cts[41], 50, 150), cts[42]])
    model = FaceModel.fit(pets[:40], cts[:40])
    people, noise = model.loadings @ model.loadings.T, np.linalg.inv(model.precision)
    share = model.gallery_share
    joint = np.block([[people + (1 - share) * noise, people], [people, people + share * noise]])

    def density(*parts):
        both = np.concatenate(parts) - np.concatenate([model.query_mean, model.gallery_mean])
        seen = np.isfinite(both)
        return multivariate_normal(cov=joint[np.ix_(seen, seen)], allow_singular=False).logpdf(both[seen])

    none = query * np.nan
    expected = [density(query, none) + density(none, face) - density(query, face) for face in gallery]
    assert LearnedDistance(pets[:40], cts[:40], gallery)(query[None])[0] == pytest.approx(expected, abs=0.01)


def test_moving_or_swelling_a_face_changes_next_to_nothing(faces):
    pets, cts = faces
    distance = LearnedDistance(pets[:40], cts[:40], cts[40:])
    moved = pets[40:] + face_cells().motions @ [3, -4, 2, 3, -2, 4, -12]
    assert distance(moved) == pytest.approx(distance(pets[40:]), abs=0.2)


def test_faces_with_too_little_in_common_are_not_compared(faces):
    pets, cts = faces
    gallery = np.array([cut(cts[40], 300, 483), cts[40], cts[40] * np.nan])
    distances = LearnedDistance(pets[:40], cts[:40], gallery)(np.array([cut(pets[40], 0, 305), pets[40] * np.nan]))
    assert np.isfinite(distances).tolist() == [[False, True, False], [False] * 3]


@pytest.mark.parametrize("examples", [0, 40])
def test_pairs_that_show_nothing_teach_nothing(faces, examples):
    pets, cts = faces
    assert np.isnan(LearnedDistance(pets[:examples] * np.nan, cts[:examples], cts)(pets)).all()


def test_copies_of_one_scan_and_of_one_face_can_be_learned_from(faces):
    _, cts = faces
    assert (LearnedDistance(cts[:40], cts[:40], cts)(cts[40:]).argmin(1) == range(40, 44)).all()
    assert np.isfinite(LearnedDistance(cts[[0] * 40], cts[[0] * 40], cts)(cts[40:])).all()


STUDIES = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("123")), unique=True)


@given(STUDIES, STUDIES, st.booleans())
def test_pairs_are_of_one_patient_whatever_the_order_of_arrival(queries, gallery, within):
    def named(left, right):
        return [(left[i], right[j]) for i, j in own_pairs(left, right, within_studies=within)]

    pairs = named(queries, gallery)
    assert pairs == named(queries[::-1], gallery[::-1])
    assert all(query[0] == partner[0] and (within or query != partner) for query, partner in pairs)
    assert {q for q, _ in pairs} == {q for q in queries for g in gallery if q[0] == g[0] and (within or q != g)}


def test_a_large_cohort_teaches_from_all_over():
    assert thinned(range(4 * MOST_PAIRS)) == list(range(0, 4 * MOST_PAIRS, 4)) and thinned([1, 2]) == [1, 2]


def test_the_estimate_at_scale_is_unbiased_and_its_interval_holds_the_truth():
    """Strangers' distances are standard normal, and a patient's own is 4 less, so top-1 is one integral."""
    random, patients = np.random.default_rng(0), list(map(str, range(200)))
    truth = np.mean(norm.sf(norm.ppf(np.arange(0.5, 10_000) / 10_000) - 4) ** 1999)
    cohorts = [(random.normal(-4, 1, 200), random.normal(size=(200, 199)).min(1)) for _ in range(20)]
    found = [top_1_among([2000], *cohort, patients, 200)[0] for cohort in cohorts]
    assert np.mean([one["rate"] for one in found]) == pytest.approx(truth, abs=0.03)
    assert sum(one["low"] < truth < one["high"] for one in found) >= 18


def test_a_miss_stays_a_miss_at_scale_and_a_clean_sweep_leaves_doubt():
    patients = list(map(str, range(60)))
    (half,) = top_1_among([100], [-9, None] * 30, [1, None] * 30, patients, 60)
    (whole,) = top_1_among([100], [-9] * 60, [1] * 60, patients, 60)
    assert (half["rate"], whole["rate"]) == (0.5, 1) and whole["low"] < 0.95
    assert larger_galleries(200) == [500, 1000, 2000]

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, confusion_matrix
from statsmodels.stats.inter_rater import cohens_kappa

from petveil.pipeline.readers.agreement import pairwise_sums
from petveil.pipeline.readers.kappa import Sums, item_terms, kappa_of_totals


def quadratic_kappa(a, b):
    return kappa_of_totals(item_terms(a, b).sum(axis=0))


@st.composite
def two_readers(draw):
    low = draw(st.integers(-3, 5))
    scale = range(low, low + draw(st.integers(2, 12)))
    rating = st.sampled_from(scale)
    return list(scale), *np.transpose(draw(st.lists(st.tuples(rating, rating), min_size=1, max_size=60)))


@settings(max_examples=300)
@given(two_readers())
def test_kappa_equals_scikit_learn(case):
    scale, a, b = case
    assume(len({*a, *b}) > 1)
    expected = cohen_kappa_score(a, b, labels=scale, weights="quadratic")
    assert abs(quadratic_kappa(a, b) - expected) < 1e-12
    assert abs(pairwise_sums(np.array([a, b], float)).kappa()[0, 1] - expected) < 1e-12


@given(two_readers())
def test_null_variance_equals_statsmodels(case):
    scale, a, b = case
    assume(len({*a}) > 1 and len({*b}) > 1)
    with np.errstate(invalid="ignore"):
        expected = cohens_kappa(confusion_matrix(a, b, labels=scale), wt="quadratic").var_kappa0
    assert Sums(*item_terms(a, b).sum(axis=0)).null_variance() == pytest.approx(expected, abs=1e-10)


def test_gaps_drop_the_item_for_both_sides():
    assert quadratic_kappa([1, 2, 4, np.nan, 3], [1, 4, 4, 2, np.nan]) == pytest.approx(2 / 3)

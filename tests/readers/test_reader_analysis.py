import stat

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from sklearn.mixture import GaussianMixture

from petveil import readers
from petveil.errors import PetveilError
from petveil.pipeline.readers.jackknife import correlation_interval, estimate_with_margin
from petveil.pipeline.readers.kappa import item_terms, kappa_of_totals
from petveil.pipeline.readers.mixture import NARROWEST, fit_peaks
from petveil.pipeline.readers.regression import independent_r2_margin


@pytest.fixture(scope="module")
def study(make_pilot):
    table, random = make_pilot(), np.random.default_rng(1)
    for name, sd in (("rim", 2), ("margin", 4)):
        table[name] = np.rint(random.normal(table.overall, sd).clip(1, 9))
    table.loc[[3, 200], "rim"] = np.nan
    return table


def test_regression_equals_statsmodels(study):
    result = readers.analyze(study)
    groups = dict(list(study.groupby("reader")))
    groups["(mean)"] = study.groupby(["image_a", "image_b"]).mean(numeric_only=True)
    for reader, rows in groups.items():
        expected = sm.OLS(rows.overall, sm.add_constant(rows[["rim", "margin"]]), missing="drop").fit()
        fit, weights = result.regression.set_index("reader").loc[reader], result.weights.query("reader == @reader")
        np.testing.assert_allclose(weights.weight, expected.params, atol=1e-9)
        assert (fit.n, fit.r2) == pytest.approx((expected.nobs, expected.rsquared))
        assert fit.low < fit.r2 < fit.high


def test_weights_of_independent_items_have_statsmodels_robust_intervals(study):
    table = study.assign(item=study.image_a + study.image_b).drop(columns=["image_a", "image_b"])
    weights, rows = (frame.query("reader == 'Doctor C'") for frame in (readers.analyze(table).weights, table))
    errors = sm.OLS(rows.overall, sm.add_constant(rows[["rim", "margin"]])).fit().HC3_se
    np.testing.assert_allclose(weights.high - weights.weight, errors * np.sqrt(170 / 171) * stats.t.ppf(0.975, 170))


@pytest.mark.parametrize(("r2", "published"), [(0.56, 0.10), (0.48, 0.11), (0.42, 0.11), (0.65, 0.08)])
def test_independent_interval_is_the_papers(r2, published):
    assert independent_r2_margin(r2, 171) == pytest.approx(published, abs=0.005)


def test_regressions_that_cannot_be_fitted_say_why(study, tmp_path):
    assert (
        readers.analyze(study.assign(copy=study.margin), out=tmp_path).regression.reason.str.contains("exactly").all()
    )
    result = readers.analyze(study.assign(rim=5), out=tmp_path)
    assert result.regression.reason.str.endswith("never varying: rim").all()
    assert result.weights.weight.isna().tolist() == [False, True, False] * 4


@pytest.mark.parametrize("image_sd", [0, 1])
def test_kappa_intervals_cover_when_pairs_share_images(image_sd):
    random, images = np.random.default_rng(0), np.transpose(np.triu_indices(19, 1))

    def of_images(*shape):
        return image_sd * random.normal(size=(19, *shape))[images].sum(axis=1)

    scores = 5 + random.normal(size=(171, 1000)) + of_images(1000) + random.normal(size=(2, 171, 1000))
    scores = np.rint((scores + 0.5 * np.array([of_images(1000), of_images(1000)])).clip(1, 9))
    truth = kappa_of_totals(item_terms(*scores.reshape(2, -1)).sum(axis=0))

    def coverage(images):
        low, high = correlation_interval(*estimate_with_margin(kappa_of_totals, item_terms(*scores), images))
        return np.mean((low < truth) & (truth < high))

    # Nineteen images are few: with strong image effects the 95% interval covers about 92%.
    assert 0.9 < coverage(images) < 0.99
    assert (coverage(None) < 0.8) == (image_sd > 0)


def test_peaks_equal_scikit_learn():
    counts = np.array([3, 12, 25, 20, 8, 9, 30, 42, 22])
    scores = np.repeat(np.arange(1.0, 10), counts)[:, None]
    expected = GaussianMixture(2, tol=1e-12, reg_covar=0, max_iter=5000, means_init=[[3], [8]]).fit(scores)
    fit = {name: values[0] for name, values in fit_peaks(counts[None], (1, 9)).items()}
    assert [fit["low_peak"], fit["high_peak"]] == pytest.approx(expected.means_.ravel(), abs=1e-3)
    assert [fit["low_sd"], fit["high_sd"]] == pytest.approx(np.sqrt(expected.covariances_.ravel()), abs=1e-3)
    assert fit["low_share"] == pytest.approx(expected.weights_[0], abs=1e-3)


def test_a_peak_cannot_collapse():
    fits = fit_peaks(np.array([[2, 9, 14, 9, 2, 0, 0, 0, 60], [0, 7, 0, 0, 0, 0, 0, 0, 0]]), (1, 9))
    assert (fits["high_peak"][0], fits["high_sd"][0]) == pytest.approx((9, NARROWEST), abs=1e-6)
    assert "narrowest" in fits["reason"][0]
    assert np.isnan(fits["low_peak"][1])


def test_gold_standard_equals_pandas(study):
    gold = readers.analyze(study).gold_standard.query("attribute == 'rim'").set_index(["image_a", "image_b"])
    expected = study.groupby(["image_a", "image_b"]).rim.agg(n="count", mean="mean", se="sem")
    pd.testing.assert_frame_equal(gold.loc[expected.index, ["n", "mean", "se"]], expected)


def test_adjusted_mean_removes_the_offsets_of_those_who_rated():
    table = pd.DataFrame({"low": [2, 4, None], "middle": [3, None, 7], "high": [None, 6, 8]})
    result = readers.analyze(table)
    assert result.gold_standard.adjusted.tolist() == pytest.approx([3, 5, 7])
    assert result.counts.set_index("reader").offset.to_dict() == pytest.approx({"low": -1, "middle": 0, "high": 1})


def test_order_of_rows_changes_nothing(study):
    for ordered, shuffled in zip(*map(readers.analyze, (study, study.sample(frac=1, random_state=0))), strict=True):
        pd.testing.assert_frame_equal(ordered, shuffled)


def test_report_names_nobody_and_tables_are_private(study, tmp_path):
    readers.analyze(study.rename(columns={"rim": r"=<b>$\rim$"}), out=tmp_path)
    for name in ("report.html", "summary.json", "panel.csv"):
        text = (tmp_path / name).read_text()
        assert "Doctor" not in text
        assert "patient1" not in text
    assert "=&lt;b&gt;" in (tmp_path / "report.html").read_text()
    assert "\n'=<b>" in (tmp_path / "agreement.csv").read_text()
    assert {stat.S_IMODE(table.stat().st_mode) for table in tmp_path.glob("*.csv") if table.stem != "panel"} == {0o600}


def test_many_readers_who_each_rate_a_few(make_pilot, tmp_path):
    table = make_pilot(noise=[2] * 14).sample(frac=0.12, random_state=0)
    agreement = readers.analyze(table, out=tmp_path).agreement
    assert len(agreement) == 91
    assert (agreement.n == 0).any()
    assert (agreement.low.isna() == (agreement.reason != "")).all()


def test_results_never_replace_the_ratings(study, tmp_path):
    study.to_csv(tmp_path / "agreement.csv")
    before = (tmp_path / "agreement.csv").read_bytes()
    with pytest.raises(PetveilError, match="would replace it"):
        readers.analyze(tmp_path / "agreement.csv", out=tmp_path)
    assert (tmp_path / "agreement.csv").read_bytes() == before

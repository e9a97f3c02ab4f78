import json

import krippendorff
import numpy as np
import pandas as pd
import pingouin
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.anova import anova_lm

from benchmarks.readers_panel import DESIGNS, UNEVEN, coverage
from petveil import readers
from petveil.pipeline.readers.reliability.alpha import krippendorff_alpha
from petveil.pipeline.readers.reliability.icc import intraclass
from petveil.pipeline.readers.reliability.panel import panel_figures

SHROUT_AND_FLEISS = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
KRIPPENDORFF = {"A": "123321412...", "B": "1233224125.3", "C": ".3332342251.", "D": "12332441251."}


def values(table, **options):
    return readers.analyze(table, **options).panel.set_index("measure").value


def by_libraries(scores):
    """From scores shaped (reader, item). No library has an ICC for gaps, so there it is built on statsmodels' ANOVA."""
    long = pd.DataFrame(scores).rename_axis(index="reader", columns="item").stack().dropna().rename("x").reset_index()
    found = {f"alpha_{kind}": krippendorff.alpha(scores, level_of_measurement=kind) for kind in ("ordinal", "interval")}
    if not np.isnan(scores).any():
        icc = pingouin.intraclass_corr(long, "item", "reader", "x").ICC
        return found | {"icc_single": icc[1], "icc_mean": icc[4]}
    anova = anova_lm(smf.ols("x ~ C(item) + C(reader)", long).fit(), typ=2)
    noise = anova.sum_sq["Residual"] / anova.df["Residual"]
    item, reader = (
        (anova.sum_sq[f"C({own})"] - anova.df[f"C({own})"] * noise) / (len(long) - long[other].nunique())
        for own, other in (("item", "reader"), ("reader", "item"))
    )
    share = (1 / long.groupby("item").size()).mean()
    return found | {"icc_single": item / (item + reader + noise), "icc_mean": item / (item + (reader + noise) * share)}


def ours(scores):
    return {name: figure.value for name, figure in panel_figures(scores, None).items()}


def test_the_worked_example_of_shrout_and_fleiss():
    found = values(pd.DataFrame(SHROUT_AND_FLEISS, columns=list("ABCD")), scale="1-10")
    assert found[["icc_single", "icc_mean"]].round(2).tolist() == [0.29, 0.62]


def test_the_worked_example_of_krippendorff():
    found = values(pd.DataFrame({name: list(row) for name, row in KRIPPENDORFF.items()}), scale="1-5")
    assert found[["alpha_ordinal", "alpha_interval"]].round(3).tolist() == [0.815, 0.849]


@pytest.mark.parametrize("seed", range(12))
def test_random_tables_agree_with_libraries(seed):
    random = np.random.default_rng(seed)
    count = random.integers(3, 9)
    scores = np.rint(random.normal(5, 2, 40) + random.normal(0, 1, (count, 1)) + random.normal(0, 1.5, (count, 40)))
    scores = np.where(random.random(scores.shape) < seed % 3 / 4, np.nan, scores.clip(1, 9))
    assert ours(scores) == pytest.approx(by_libraries(scores), abs=1e-9)


def test_real_ratings_agree_with_libraries(shared):
    table = pd.read_csv(shared / "data/ratings/anesthesia.csv")
    first = table.pivot_table("rating", "rater", "item", aggfunc="first").to_numpy(float)
    assert values(table, scale="1-4").to_dict() == pytest.approx(by_libraries(first), abs=1e-9)
    lidc = pd.read_csv(shared / "data/ratings/lidc.csv").pivot(index="slot", columns="nodule", values="malignancy")
    for scores in (lidc.iloc[:, :300].to_numpy(), lidc.dropna(axis=1).to_numpy()):
        assert ours(scores) == pytest.approx(by_libraries(scores), abs=1e-9)


def test_margins_equal_those_of_refitting_without_each_image():
    random, pairs = np.random.default_rng(0), UNEVEN.pairs
    scores = UNEVEN.rate(pairs, UNEVEN.draw_pairs(pairs, random), UNEVEN.draw_readers(5, random), random)
    scores[random.random(scores.shape) < 0.2] = np.nan
    whole, parts = ours(scores), pd.DataFrame(ours(scores[:, (pairs != image).all(axis=1)]) for image in range(19))
    margins = 2.101 * np.sqrt(((parts - pd.Series(whole)) ** 2).sum() * 18 / 19)
    assert intraclass(scores, pairs).margin == pytest.approx(margins["icc_single"], rel=0.03)
    assert krippendorff_alpha(scores, pairs, ordinal=True)[1] == pytest.approx(margins["alpha_ordinal"], rel=0.03)


@pytest.mark.parametrize("design", ["19 images, 3 uneven readers", "40 images, 2 of 10 readers a pair"])
def test_intervals_hold_the_truth(design):
    assert coverage(DESIGNS[design], 200, np.random.default_rng(0))[0].min() >= 0.92


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.sampled_from([1, 2, 5, np.nan]), min_size=3, max_size=3), min_size=1, max_size=8))
@pytest.mark.filterwarnings("error")
def test_every_gap_in_a_figure_has_a_reason(rows):
    for figure in panel_figures(np.array(rows, float).T, None).values():
        assert np.isfinite(figure[:-1]).all() != bool(figure.reason)
        assert (
            figure.reason or figure.low - 1e-9 <= figure.same_readers_low <= figure.value + 1e-9 <= figure.high + 2e-9
        )


def test_one_reader_for_each_pair_still_gives_the_gold_standard(make_pilot, tmp_path):
    table = make_pilot().groupby(["image_a", "image_b"]).sample(1, random_state=0)
    result = readers.analyze(table.assign(rim=table.overall % 3 + 1), out=tmp_path)
    assert sorted(result.gold_standard.query("attribute == 'overall'")["mean"]) == sorted(table.overall)
    assert set(result.panel.reason) == {"undefined: no item has ratings from two readers"}
    assert "could not be measured" in (tmp_path / "report.html").read_text()


def test_the_report_and_methods_describe_a_design_with_some_readers(make_pilot, tmp_path):
    readers.analyze(make_pilot().groupby(["image_a", "image_b"]).sample(2, random_state=0), out=tmp_path)
    panel, page = pd.read_csv(tmp_path / "panel.csv"), (tmp_path / "report.html").read_text()
    assert list(panel)[:5] == ["attribute", "measure", "value", "low", "high"]
    methods, mean = json.loads((tmp_path / "summary.json").read_text())["methods"], panel.iloc[1]
    assert "171 pairs of 19 images" in methods
    assert "Each pair had 2 of the readers" in methods
    assert f"ICC(2,k) was {mean.value:.2f} (95% CI {mean.low:.2f} to {mean.high:.2f})" in page
    assert "missing" not in page


def test_the_offsets_heading_says_what_they_are_from(make_pilot, tmp_path):
    table = make_pilot(bias=(1, 0, 0))
    by_hand = table.groupby("reader").overall.mean() - table.overall.mean()
    assert readers.analyze(table, out=tmp_path).counts.offset.tolist() == pytest.approx(by_hand.tolist())
    assert "Offset from the panel&#39;s mean" in (tmp_path / "report.html").read_text()

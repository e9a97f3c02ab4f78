import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

from benchmarks.readers_plan import IMAGES, World, studies, true_answer, try_world
from petveil import readers
from petveil.cli.readers import app
from petveil.errors import PetveilError
from petveil.pipeline.readers.planning.forecast import Design, all_pairs, forecast
from petveil.pipeline.readers.planning.pilot import Model, Pilot, fit_pilot
from petveil.pipeline.readers.planning.truncated_normal import truncated_normals

UNEVEN = {"bias_sd": 0.8, "noise_spread": 0.25, "image_sd": 0.7, "reader_image_sd": 0.6}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def predict(model, design, random):
    return forecast([model] * 20, design, (1, 9), target=0.8, studies=100, random=random)


@pytest.mark.parametrize("bounds", [(-np.inf, -3), (-1, np.inf), (-0.2, 0.4), (0.5, 1), (2, 4), (-31, -30), (-1, 2)])
def test_truncated_normal(bounds, random):
    # Among rows of other bounds, since one call sorts its rows by proposal.
    lows, highs = np.tile([bounds, (-np.inf, 0), (3, np.inf), (0, 0.1)], (20_000, 1)).T.copy()
    draws = truncated_normals(random, lows, highs)[::4]
    assert stats.kstest(draws, stats.truncnorm(*bounds).cdf).pvalue > 0.001


def test_forecast_agrees_with_the_published_model(random):
    future = predict(Model(3.4, 7.8, 1, 0.8, 0.5, noise=2.4), Design(171, None, 6), random)
    sweep = readers.simulate(noise=2.4, readers="1-6", iterations=2000).squeeze()
    np.testing.assert_allclose(future.agt.mean(axis=0), sweep.agt, atol=0.004)
    np.testing.assert_allclose(future.reach.mean(axis=0), sweep.agt_reach, atol=0.05)


def test_forecast_agrees_with_a_plain_simulation_of_uneven_readers(random):
    future = predict(Model(3.4, 7.8, 1, 0.8, 0.5, noise=3, **UNEVEN), Design(171, IMAGES, 20), random)
    assert np.median(future.readers_needed(0.9)) == pytest.approx(
        true_answer(World(1, **UNEVEN), 3, 0.5, random), abs=1
    )


def test_taking_turns_spreads_the_readers_biases(random):
    model = Model(3.4, 7.8, 1, 0.8, 0.5, noise=2, bias_sd=1.5)
    fixed, turns = (predict(model, Design(2016, all_pairs(2016), 20, rotate), random) for rotate in (False, True))
    assert np.median(turns.readers_needed(0.9)) < np.median(fixed.readers_needed(0.9))
    assert turns.agt[:, -1].mean() == pytest.approx(fixed.agt[:, -1].mean(), abs=0.003)


def test_fit_separates_truth_from_noise_despite_clipping(make_pilot):
    noise, bias = (1.5, 2.5, 3.5, 2.5), (1, 0, 0, -1)
    table = make_pilot(noise=noise, bias=bias, images=60)
    fit = fit_pilot(Pilot(table.overall.to_numpy(float).reshape(4, -1), None, (1, 9)), np.random.default_rng(0))
    model = Model(*np.median(fit.models, axis=0))
    assert model[:4] == pytest.approx((3.4, 7.8, 1, 0.8), abs=0.35)
    assert np.median(fit.noise, axis=0) == pytest.approx(noise, rel=0.1)
    assert np.median(fit.bias - fit.bias.mean(axis=1, keepdims=True), axis=0) == pytest.approx(bias, abs=0.2)


def test_fit_finds_image_effects(random):
    scores = studies(World(1, **UNEVEN), 1.5, 0.5, 1, 10, random)[1][0]
    model = Model(*np.median(fit_pilot(Pilot(scores.astype(float), IMAGES, (1, 9)), random).models, axis=0))
    assert model.reader_image_sd == pytest.approx(0.6, abs=0.15)
    assert model.image_sd == pytest.approx(0.7, abs=0.3)


def test_intervals_hold_the_truth(random):
    truth, _, low, high, alarm = try_world(World(12), 12, random).T
    assert ((low <= truth) & (truth <= high)).sum() >= 10
    assert not alarm.any()


def test_command_answers_in_a_sentence_and_sizes_a_database(make_pilot, tmp_path):
    table = make_pilot(noise=[2.5] * 3).assign(seconds=20)
    table.loc[0, "seconds"] = 5000
    table.to_csv(tmp_path / "pilot.csv", index=False)
    arguments = ["plan", str(tmp_path / "pilot.csv"), "--images", "100", "--out", str(tmp_path), "--json"]
    summary = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert summary["low"] <= 3 <= summary["high"] <= 7
    assert summary["fits"]
    assert summary["answer"].startswith(f"The mean of {summary['readers']} readers")
    assert summary["paper"]["noise"][0] <= summary["paper"]["noise"][1] == pytest.approx(2.9, abs=0.6)
    database = summary["database"]
    assert database["per_pair"] <= summary["readers"]
    assert database["ratings"] == 4950 * database["per_pair"]
    assert database["hours"] == pytest.approx(database["ratings"] * 20 / 3600, rel=0.01)
    page = (tmp_path / "report.html").read_text()
    assert summary["answer"] in page
    assert "Doctor" not in page + json.dumps(summary)
    curve = pd.read_csv(tmp_path / "curve.csv")
    assert curve.readers[curve.reach >= 0.9].min() == summary["readers"]
    assert readers.plan(table).attrs["answer"] == summary["answer"]


def test_says_when_the_target_cannot_be_reached(make_pilot, tmp_path):
    plan = readers.plan(make_pilot(noise=[3] * 3), target=0.99, images=10, out=tmp_path)
    assert plan.attrs["readers"] is None
    assert "cannot be reached" in plan.attrs["answer"]
    assert "missed even if all" in plan.attrs["database_answer"]


def test_one_reader_is_enough_when_all_agree(make_pilot, tmp_path):
    plan = readers.plan(make_pilot(noise=[0] * 3), out=tmp_path)
    assert (plan.attrs["readers"], plan.attrs["high"], plan.attrs["warnings"]) == (1, 1, [])


def two_camps(make_pilot):
    second = make_pilot(noise=[1] * 2, seed=1)
    return pd.concat([make_pilot(noise=[1] * 2), second.assign(reader=second.reader + " too")])


def backwards(make_pilot):
    table = make_pilot()
    return table.assign(overall=table.overall.where(table.reader != "Doctor A", 10 - table.overall))


def odd_numbers_only(make_pilot):
    table = make_pilot()
    return table.assign(overall=table.overall | 1)


@pytest.mark.parametrize("misfit", [two_camps, backwards, odd_numbers_only])
def test_says_when_the_model_fits_badly(misfit, make_pilot):
    plan = readers.plan(misfit(make_pilot))
    assert not plan.attrs["fits"]
    assert "fits this pilot badly" in plan.attrs["warnings"][0]


def test_pilot_in_which_each_pair_has_only_some_readers(make_pilot):
    plan = readers.plan(make_pilot(noise=[2.5] * 8, images=25).sample(frac=0.3, random_state=0), pairs=171)
    assert plan.attrs["low"] <= 3 <= plan.attrs["high"] <= 7


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table.assign(overall=table.overall.clip(1, 5)), {}, "give --scale"),
        (lambda table: table.assign(overall=9), {}, "every rating is 9"),
        (lambda table: table[table.image_b == "patient5"], {"scale": "1-9"}, "needs 10 items"),
        (lambda table: table, {"attribute": "rim"}, "one of overall"),
        (lambda table: table, {"pool": 5}, "number of images"),
    ],
)
def test_refusals_name_the_cause(change, options, cause, make_pilot):
    with pytest.raises(PetveilError, match=cause):
        readers.plan(change(make_pilot()), **options)


def test_shared_errors_raise_the_answer_as_a_plain_simulation_does(random):
    # The fit takes the shared 15% of a noise of 2.5 for truth, which widens the peaks.
    own, common = 2.5 * 0.85**0.5, 2.5 * 0.15**0.5
    model = Model(3.4, 7.8, np.hypot(1, common), np.hypot(0.8, common), 0.5, noise=own)
    blind, told = (predict(model, Design(171, IMAGES, 20, shared=share), random) for share in (0, 0.15))
    truth = true_answer(World(1, shared=0.15), 2.5, 0.5, random)
    assert np.median(blind.readers_needed(0.9)) < truth
    assert np.median(told.readers_needed(0.9)) == pytest.approx(truth, abs=1)


def test_a_plan_with_no_upper_end_says_what_pilot_would_set_one(make_pilot, tmp_path):
    plan = readers.plan(make_pilot(noise=[3] * 2, images=11), max_readers=12, pairs=171, out=tmp_path).attrs
    assert plan["high"] is None
    size = plan["larger_pilot"]
    assert size["readers"] > 2
    assert (plan["if_shared"]["readers"] or np.inf) > plan["readers"]
    page = (tmp_path / "report.html").read_text()
    assert plan["pilot_answer"] in page
    assert plan["shared_answer"] in page
    larger = make_pilot(noise=[3] * size["readers"], images=int((2 * size["pairs"]) ** 0.5) + 1)
    assert readers.plan(larger, max_readers=12, pairs=171, shared=0).attrs["high"]


def test_a_plan_of_one_reader_a_pair_keeps_some_overlap(make_pilot):
    plan = readers.plan(make_pilot(noise=[0.5] * 3), images=100, max_readers=4).attrs
    assert (plan["database"]["per_pair"], plan["database"]["ratings"]) == (1, 4950 + 495)
    assert "495 get a second reader" in plan["database_answer"]

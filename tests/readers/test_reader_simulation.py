import json
import os
import subprocess
import sys
import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn.metrics import cohen_kappa_score

from petveil import readers
from petveil.errors import PetveilError
from petveil.pipeline.readers import simulation
from petveil.settings.readers import Simulation


@pytest.mark.parametrize(
    ("share", "ira", "agt", "two_and_fifty"),
    [
        (0.5, [0.725, 0.602, 0.485], [0.928, 0.890, 0.843], [0.852, 0.967]),
        (0.26, [0.683, 0.558, 0.437], [0.911, 0.866, 0.808], [0.824, 0.953]),
    ],
)
def test_matches_an_independent_run(share, ira, agt, two_and_fifty):
    sweep = readers.simulate(noise="1.5,2,2.5", readers=[2, 3, 50], low_share=share)
    np.testing.assert_allclose(sweep.ira.sel(readers=3), ira, atol=0.01)
    np.testing.assert_allclose(sweep.agt.sel(readers=3), agt, atol=0.01)
    np.testing.assert_allclose(sweep.agt.sel(noise=2, readers=[2, 50]), two_and_fifty, atol=0.01)


@pytest.mark.parametrize(
    ("discretize", "whole", "pairs"), [("round", np.rint, 40), ("floor", np.floor, 1100), ("ceil", np.ceil, 40)]
)
def test_equals_a_plain_loop_on_the_same_draws(discretize, whole, pairs):
    settings = Simulation(noise=[6], readers=[2, 4], iterations=6, pairs=pairs, discretize=discretize, target=0.45)
    chunks = [simulation.draw_studies(settings, range(6), chunk) for chunk in range(1 + pairs // simulation.CHUNK)]
    truths, errors = (np.concatenate(parts, axis=2) for parts in zip(*chunks, strict=True))
    sweep = simulation.simulate(settings)

    def kappa(a, b):
        return cohen_kappa_score(a, b, labels=range(1, 10), weights="quadratic")

    for column, count in enumerate(settings.readers):
        ira, agt, p = [], [], []
        for truth, error in zip(truths, errors, strict=True):
            scores = whole((truth + 6 * error[:count]).clip(1, 9))
            mean, key = whole(scores.mean(axis=0)), whole(truth[0].clip(1, 9))
            ira.append(np.mean([kappa(a, b) for a, b in combinations(scores, 2)]))
            agt.append(kappa(mean, key))
            p.append(stats.norm.sf(np.corrcoef(mean, key)[0, 1] * np.sqrt(pairs)))
        fisher = stats.combine_pvalues(p)
        expected = {
            "ira": np.mean(ira),
            "ira_sd": np.std(ira, ddof=1),
            "agt": np.mean(agt),
            "agt_reach": np.mean(np.array(agt) >= 0.45),
            "agt_power": np.mean(np.array(p) < 0.05),
            "agt_fisher_chi2": fisher.statistic,
            "agt_fisher_p": fisher.pvalue,
        }
        assert {name: sweep[name][0, column] for name in expected} == pytest.approx(expected, rel=1e-8, abs=1e-300)


def test_readers_who_only_guess_are_significant_one_time_in_twenty():
    sweep = readers.simulate(noise=2, readers=[2, 6], peaks=(5, 5), peak_sd=(0, 0), iterations=3000)
    np.testing.assert_allclose(sweep.ira_power, 0.05, atol=0.015)


def test_undefined_kappas_are_counted_not_averaged(tmp_path):
    sweep = readers.simulate(noise=0, readers=2, pairs=2, peaks=(2, 8), peak_sd=(0, 0), out=tmp_path).squeeze()
    assert 450 < sweep.ira_undefined == sweep.agt_undefined < 550
    assert sweep.ira == sweep.agt == 1
    assert "was undefined" in (tmp_path / "report.html").read_text()


def test_a_sweep_with_nothing_defined_still_reports(tmp_path):
    readers.simulate(noise=0, readers=1, iterations=1, peaks=(2, 2), peak_sd=(0, 0), out=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["by_noise"][0]["agt"] is None


def test_unrounded_scores_follow_the_formula():
    model = {"scale": (-100, 100), "peaks": (0, 0), "peak_sd": (3, 3), "discretize": "none"}
    sweep = readers.simulate(noise=4, readers=4, pairs=20_000, iterations=10, **model).squeeze()
    assert (sweep.ira, sweep.agt) == pytest.approx((9 / (9 + 16), 18 / (18 + 16 / 4)), abs=0.005)


def test_a_cell_does_not_depend_on_the_rest_of_the_sweep():
    alone = readers.simulate(noise=2, readers=3, iterations=50, seed=4)
    among = readers.simulate(noise="1,2", readers="1-9", iterations=50, seed=4)
    xr.testing.assert_allclose(alone, among.sel(noise=[2], readers=[3]), rtol=1e-12)
    assert alone.agt != readers.simulate(noise=2, readers=3, iterations=50, seed=5).agt


def test_memory_is_flat_in_pairs():
    def peak(pairs):
        tracemalloc.start()
        simulation.simulate(Simulation(pairs=pairs, noise=[2], iterations=2))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(100_000) < 1.2 * peak(5_000)


def test_dask_workers_give_identical_results():
    options = {"noise": "2,3", "readers": "2,50", "iterations": 2000}
    assert len(simulation.split_jobs(Simulation(**options))) > 2
    xr.testing.assert_identical(readers.simulate(**options, workers=2), readers.simulate(**options))


def test_small_command_starts_no_server(tmp_path):
    script = (
        "import atexit, sys; from petveil.cli import main;"
        "atexit.register(lambda: print('loaded', {'prefect', 'dask', 'pandas'} & set(sys.modules), file=sys.stderr));"
        "main()"
    )
    options = ["--noise", "1.5,2", "--readers", "1,3", "--iterations", "20", "--out", tmp_path, "--json"]
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    command = [sys.executable, "-c", script, "readers", "simulate", *options]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    assert "loaded set()" in done.stderr
    assert json.loads(done.stdout) == json.loads((tmp_path / "summary.json").read_text())
    table = pd.read_csv(tmp_path / "simulation.csv")
    assert list(table.columns[:4]) == ["noise", "readers", "ira", "agt"]
    assert table.ira.isna().tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"nosie": 2}, "nosie: no such setting"),
        ({"noise": "1,x"}, "noise"),
        ({"noise": "nan"}, "noise"),
        ({"readers": "9-2"}, "readers"),
        ({"readers": 501}, "500"),
        ({"scale": "9-1"}, "upwards"),
        ({"scale": "1-5"}, "peaks .* must lie on the scale"),
        ({"pairs": 10**8}, "most"),
    ],
)
def test_bad_settings_are_named(options, cause):
    with pytest.raises(PetveilError, match=cause):
        readers.simulate(**options)

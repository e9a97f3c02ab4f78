import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import petveil
from petveil import PetveilError
from petveil.stages.audit.plan import landmarks_key
from petveil.stages.paper.folds import Model, denoised_group, held_out_model
from petveil.storage.paper.weights import forget_in_training, stored_folds, unfinished, weights_in, weights_trained_on
from petveil.storage.store.groups import Store

pytest.importorskip("torch")
TINY = {"denoise": "deep", "matchers": "unaligned", "rendering": {"size": 64}, "training": {"epochs": 2}}


def denoisers_of(out, weights):
    """For each patient, the weights that made their stored picture, going by its receipt."""
    store, found = Store.open(out), {}
    with (out / "scans.csv").open() as file:
        for row in (row for row in csv.DictReader(file) if row["modality"] == "PET"):
            picture = (store.root / "scans" / row["id"] / "picture").receipt()
            (found[row["patient"]],) = (
                w for w in weights if denoised_group(store, row["id"]).receipt(landmarks_key(picture.key, w.digest))
            )
    return found


@pytest.fixture(scope="module")
def trained(inline, cohort_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    summary, _ = inline(cohort_of(folder / "cohort", 6), folder / "out", **TINY)
    return folder / "cohort", folder / "out", summary


@pytest.fixture
def copied(trained, tmp_path):
    return (Path(shutil.copytree(folder, tmp_path / folder.name)) for folder in trained[:2])


def test_no_patient_is_denoised_by_a_model_that_saw_them(trained):
    _, out, summary = trained
    store, weights = Store.open(out), weights_in(out / "weights")
    used = denoisers_of(out, weights)
    assert len(used) == 6 and len(weights) == 5
    for patient, model in used.items():
        others = {str(w.path) for w in weights} - {str(model.path)}
        assert set(weights_trained_on(out, store, store.alias(patient))) == others
    assert [len(fold["curves"]["validation"]) for fold in summary["training"]["folds"]] == [2] * 5
    assert [row["denoiser"] for row in summary["objectives"]["likeness"]] == ["none", "deep", "constant"]
    assert summary["objectives"]["likeness"][-1]["median_rank"] == 6


def test_weights_are_private_and_nothing_shared_names_a_patient(trained):
    _, out, _ = trained
    for file in (out / "weights").iterdir():
        assert not file.stat().st_mode & 0o077 and b"PETCT" not in file.read_bytes()
    assert "PETCT" not in str(stored_folds(Store.open(out)))
    for name in ("summary.json", "report.html", "objectives.csv"):
        assert not re.search(rf"PETCT|patient-\w{{10}}|{re.escape(str(out.parent))}", (out / name).read_text())


def test_new_patients_are_denoised_without_training_unless_asked(inline, cohort_of, copied):
    cohort, out = copied
    before = weights_in(out / "weights")
    _, jobs = inline(cohort_of(cohort, 7), out, **TINY)
    assert (jobs.count("train_fold"), jobs.count("denoise_scans")) == (0, 1)
    assert len(denoisers_of(out, before)) == 7
    assert inline(cohort, out, retrain=True, **TINY)[1].count("train_fold") == 4  # one fold's pairs are as they were
    assert inline(cohort, out, retrain=True, **TINY)[1] == []


def test_weights_serve_another_cohort_and_still_hold_out_their_own_patients(inline, cohort_of, trained, tmp_path):
    _, source, _ = trained
    cohort, out = cohort_of(tmp_path / "cohort", 3), tmp_path / "out"
    summary, jobs = inline(cohort, out, weights=source / "weights", **TINY)
    assert "train_fold" not in jobs and summary["training"]["held_out_checked"]
    for patient, model in denoisers_of(out, weights_in(source / "weights")).items():
        assert Store.open(source).alias(patient) not in model.patients

    apart = Path(shutil.copytree(source / "weights", tmp_path / "apart"))
    assert not inline(cohort, out, weights=apart, **TINY)[0]["training"]["held_out_checked"]
    assert "could not be checked" in (out / "report.html").read_text()
    with pytest.raises(PetveilError, match=r"rendering\.size = 64"):
        inline(cohort, out, weights=apart)
    for file in apart.iterdir():
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    shutil.rmtree(out / "store.zarr/denoised")
    with pytest.raises(PetveilError, match=r"apart/fold-.*damaged"):
        inline(cohort, out, weights=apart, **TINY)


def test_a_patient_whom_every_model_saw_is_not_denoised(trained):
    store = Store.open(trained[1])
    models = [Model(replace(w, patients=[store.alias("a")]), store) for w in weights_in(trained[1] / "weights")]
    assert held_out_model("a", 0, models) is None and held_out_model("b", 3, models) is models[3]


def test_forgetting_drops_the_fold_and_the_unfinished_training_that_saw_them(copied):
    _, out = copied
    store = Store.open(out)
    gone, other = store.alias("PETCT_00000"), store.alias("PETCT_00001")
    for name, patients in (("saw", [gone, other]), ("did-not", [other])):
        (unfinished(store) / name).describe({"patients": patients})
    forget_in_training(store, gone)
    assert unfinished(store).children() == ["did-not"]
    assert gone not in stored_folds(store) and len(stored_folds(store)) == 5


def test_too_few_patients_leave_out_the_denoiser_but_not_the_audit(inline, cohort_of, tmp_path):
    summary, _ = inline(cohort_of(tmp_path / "cohort", 2), tmp_path / "out", **TINY)
    assert "Too few patients" in summary["training"]["skipped"]
    assert {entry["denoiser"] for entry in summary["matching"]} == {"none"}


def test_the_command_resumes_after_a_kill_and_gives_the_weights_of_an_unbroken_run(inline, copied, tmp_path):
    cohort, out = copied
    epochs = 12
    unbroken = Path(shutil.copytree(out, tmp_path / "unbroken"))
    inline(cohort, unbroken, **TINY | {"training": {"epochs": epochs}})
    (tmp_path / "s.toml").write_text(f'matchers = "unaligned"\nrendering.size = 64\ntraining.epochs = {epochs}\n')
    command = [sys.executable, "-m", "petveil", "audit", cohort, "--out", out, "--config", tmp_path / "s.toml"]
    command += ["--denoise", "deep", "--workers", "1", "--json"]
    states = unfinished(Store.open(out))
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as run:
        while not any(((states / name).attributes() or {}).get("epochs", 0) > 1 for name in states.children()):
            assert run.poll() is None
            time.sleep(0.01)
        os.killpg(run.pid, signal.SIGKILL)
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    left, total = map(int, re.search(r"(\d+) of (\d+) epochs to go.*about \d+", again.stderr).groups())
    assert left < total and not states.children()
    assert json.loads(again.stdout)["training"]["held_out_checked"]
    assert [w.digest for w in weights_in(out / "weights")] == [w.digest for w in weights_in(unbroken / "weights")]


def test_after_forgetting_a_patient_retraining_leaves_no_weights_that_saw_them(inline, copied):
    cohort, out = copied
    store = Store.open(out)
    folds = stored_folds(store)
    alone = next(alias for alias, fold in folds.items() if list(folds.values()).count(fold) == 1)
    other = next(alias for alias in folds if alias != alone)
    assert [len(petveil.forget(out, alias)["weights"]) for alias in (alone, other)] == [4, 4]
    summary, _ = inline(cohort, out, retrain=True, **TINY)
    assert not weights_trained_on(out, store, alone) + weights_trained_on(out, store, other)
    assert summary["matching"][-1]["queries"] == 4

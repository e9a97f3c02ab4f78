"""A small run of `benchmarks.faults`."""

import subprocess

import pytest

from benchmarks import faults
from tests.service.servers import DaskCluster, program


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask"), workers=1) as cluster:
        yield cluster


@pytest.mark.parametrize("victim", ["flow", "worker", "scheduler"])
def test_a_kill_costs_no_finished_work(victim, cluster, heads, undisturbed, tmp_path):
    trial = faults.kill(victim, cluster, heads, tmp_path, faults.results(undisturbed), seed=1)
    assert trial.has_passed and trial.finished, str(trial)
    assert trial.first_exit == (-9 if victim == "flow" else 0)
    assert str(heads) not in cluster.log.read_text() and "PETCT_" not in cluster.log.read_text()


def test_an_audit_on_s3_rides_out_a_cut_and_equals_a_local_one(bucket, heads, undisturbed):
    trial = faults.cut_s3(faults.upload(heads, bucket / "cohort"), bucket / "out", faults.results(undisturbed), 2)
    assert trial.has_passed and trial.first_exit == 0, str(trial)


def test_a_full_disk_stops_the_run_and_says_so(heads, undisturbed, tmp_path):
    if subprocess.run([program("unshare"), "-rm", "mount", "-t", "tmpfs", "tmpfs", tmp_path]).returncode:
        pytest.skip("may not mount a tmpfs here")
    trial = faults.fill_disk(heads, undisturbed, tmp_path / "disk")
    assert trial.has_passed and trial.first_exit == 2 and trial.finished, str(trial)
    assert "disk is full" in trial.log

import os
import shutil
import threading
from concurrent.futures import wait

import psutil
import pytest

from petveil.errors import PetveilError, ScanError
from petveil.flows.runtime.workers import JOBS_THAT_MEAN_AN_OUTAGE, JobError, Workers
from petveil.settings import Compute
from petveil.storage.store.groups import Store
from tests.service.scripted import act
from tests.service.servers import DaskCluster, wait_until


def times(path):
    return list(map(float, path.read_text().split()))


@pytest.fixture(scope="module", params=["processes", "dask"])
def workers(request):
    with Workers(Compute(executor=request.param, workers=2, retry_seconds=0.1)) as workers:
        yield workers


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("dask")
    with DaskCluster(folder, environment={"PYTHONPATH": str(request.config.rootpath)}) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def other_build(tmp_path_factory, request):
    """A cluster whose petveil has this version's number, and one more line."""
    folder = tmp_path_factory.mktemp("other")
    shutil.copytree(request.config.rootpath / "petveil", folder / "petveil", ignore=shutil.ignore_patterns("*.nb?"))
    with (folder / "petveil" / "stages" / "audit" / "scan.py").open("a") as file:
        print("CHANGED = True", file=file)
    with DaskCluster(folder, workers=1, environment={"PYTHONPATH": str(folder)}) as cluster:
        yield cluster


def test_a_passing_fault_is_retried_with_back_off(workers, tmp_path):
    assert workers.submit(act, tmp_path / "a", "drop", "drop", "fine").result() == "fine"
    first, second, third = times(tmp_path / "a")
    assert second - first >= 0.1 and third - second >= 0.4


def test_a_corrupt_file_is_not_retried(workers, tmp_path):
    with pytest.raises(ScanError, match="cut off"):
        workers.submit(act, tmp_path / "a", "corrupt", "fine").result()
    assert len(times(tmp_path / "a")) == 1


def test_the_public_cause_holds_no_path(workers, tmp_path):
    with pytest.raises(JobError, match=r"/archive/Doe \(tried 3 times\)") as caught:
        workers.submit(act, tmp_path / "a", "drop").result()
    assert caught.value.public_cause == "it was stopped by ConnectionResetError"


def test_a_job_that_kills_its_worker_harms_no_other(workers, tmp_path):
    steps = ("dawdle", "die", "fine")
    slow, killer, quick = (workers.submit(act, tmp_path / step, step) for step in steps)
    assert "worker died" in str(killer.exception())
    assert (slow.result(), quick.result()) == ("dawdle", "fine")
    assert [len(times(tmp_path / step)) for step in steps] == [1, 3, 1]


def test_jobs_that_hang_time_out_and_free_their_workers(workers, tmp_path, monkeypatch):
    monkeypatch.setattr("petveil.flows.runtime.cluster.ANSWER_SECONDS", 3)
    monkeypatch.setattr("petveil.flows.runtime.cluster.RESTART_SECONDS", 5)
    for hung in [workers.submit(act, tmp_path / step, step, timeout=2) for step in ("hang", "freeze")]:
        assert "timed out after 2 s" in str(hung.exception())
    wait_until(lambda: not any(psutil.pid_exists(int(file.read_text())) for file in tmp_path.glob("*.pid")))
    assert workers.submit(act, tmp_path / "c", "fine").result(200) == "fine"


def test_a_result_that_cannot_be_sent_fails_alone(tmp_path):
    with Workers(Compute(executor="processes", workers=1, retries=0)) as workers:
        assert "TypeError" in workers.submit(threading.Lock).exception().public_cause
        assert workers.submit(lambda: os.getpid()).result() != os.getpid()


def test_a_child_killed_while_idle_is_blamed_on_no_job():
    with Workers(Compute(executor="processes", workers=1, retries=0)) as workers:
        child = psutil.Process(workers.submit(os.getpid).result())
        child.kill()
        wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
        assert workers.submit(os.getpid).result() != child.pid


def test_many_files_that_always_fail_are_no_outage(workers, tmp_path):
    failing = [workers.submit(act, tmp_path / str(n), "bug") for n in range(JOBS_THAT_MEAN_AN_OUTAGE + 1)]
    assert all(isinstance(job.exception(), JobError) for job in failing)


@pytest.mark.parametrize(("step", "cause"), [("drop", "every task is failing"), ("full", "disk is full")])
def test_an_outage_stops_the_run_and_blames_no_scan(cluster, tmp_path, step, cause):
    with Workers(Compute(scheduler=cluster.address, retry_seconds=60)) as workers:
        errors = [job.exception() for job in [workers.submit(act, tmp_path / str(n), step) for n in range(60)]]
    assert all(cause in error.public_cause and not isinstance(error, ScanError) for error in errors)
    assert "Doe" not in errors[0].public_cause + cluster.log.read_text()


def test_a_dead_runs_last_job_ends_before_the_next_run_starts(cluster, tmp_path):
    store, compute = Store.open(tmp_path, create=True), Compute(scheduler=cluster.address)
    with Workers(compute, store=store) as dead:
        dead.submit(act, tmp_path / "a", "dawdle")
        wait_until((tmp_path / "a").exists)
    with Workers(compute, store=store) as workers:
        workers.submit(act, tmp_path / "b", "fine").result()
    assert times(tmp_path / "b")[0] - times(tmp_path / "a")[0] >= 2


def test_waiting_behind_another_run_is_no_time_out(cluster, tmp_path):
    compute = Compute(scheduler=cluster.address)
    with Workers(compute) as other, Workers(compute) as workers:
        workers.submit(act, tmp_path / "first", "fine").result()
        try:
            for name in "ab":
                other.submit(act, tmp_path / name, "wait")
                wait_until((tmp_path / name).exists)
            queued = workers.submit(act, tmp_path / "c", "fine", timeout=3)
            assert not wait([queued], timeout=4.5).done
        finally:
            (tmp_path / "go").touch()
        assert queued.result() == "fine"


@pytest.mark.parametrize("has_joined_late", [False, True])
def test_a_worker_with_other_code_is_refused(has_joined_late, other_build, tmp_path, monkeypatch):
    if has_joined_late:
        monkeypatch.setattr("petveil.flows.runtime.cluster.prepare_workers", lambda *_: None)
    with Workers(Compute(scheduler=other_build.address)) as workers:
        error = workers.submit((tmp_path / "a").touch).exception()
    assert "give both the same" in str(error) and not isinstance(error, ScanError)
    assert not (tmp_path / "a").exists()


def test_workers_that_see_another_store_are_refused(cluster, tmp_path):
    elsewhere = Store(Store.open(tmp_path, create=True).root, secret="not the one that workers find there")
    with (
        Workers(Compute(scheduler=cluster.address), store=elsewhere) as workers,
        pytest.raises(PetveilError, match="cannot see the output folder"),
    ):
        workers.submit(act, tmp_path / "a", "fine").result()
    assert not (tmp_path / "a").exists()

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

import petveil
from benchmarks.faults import audit_command, finished_scans, results
from benchmarks.tiny_cohort import add_blobs
from petveil.storage.store.lock import exclusive
from tests.service.servers import family, is_alive, program, running, wait_until


@pytest.mark.parametrize("executor", ["processes", "dask"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_no_traceback(number, executor, heads, tmp_path):
    cohort, out, log = tmp_path / "cohort", tmp_path / "out", tmp_path / "log"
    for patient in range(60):  # far more than can be finished before the signal comes
        shutil.copytree(heads / "PETCT_00000", cohort / f"PETCT_{patient:05}")
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "PETVEIL_COMPUTE__EXECUTOR": executor}
    with running(audit_command(cohort, out, "--workers=1"), log, env=environment, start_new_session=True) as flow:
        wait_until(lambda: finished_scans(out))
        assert petveil.status(out)["run"]["state"] == "running"
        everyone = family(flow.pid)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(flow.pid, number)
        assert flow.wait(90) == (-9 if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not any(map(is_alive, everyone)), 90, "orphans to end")
    assert "Traceback" not in log.read_text()
    left = list(scratch.rglob("*"))
    assert all(path.is_dir() or not path.stat().st_size for path in left) if number == signal.SIGKILL else not left
    status = petveil.status(out)
    assert status["run"]["state"] == "stopped" and status["files"]["done"] and not status["files"]["failed"]


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")
def test_a_notebook_behind_a_proxy_runs_and_tells_the_proxy_nothing(tmp_path, monkeypatch):
    async def cell():
        return petveil.audit(tmp_path / "cohort", tmp_path / "out", workers=1, compute={"executor": "dask"})

    add_blobs(tmp_path / "cohort", range(1))
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "hospital.example")
        assert asyncio.run(cell())["run"]["computed"] == 1
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(("executor", "loaded"), [("auto", []), ("dask", ["dask"])])
def test_a_script_needs_no_main_guard_and_loads_only_what_it_uses(executor, loaded, tmp_path):
    add_blobs(tmp_path / "cohort", range(1))
    (tmp_path / "script.py").write_text(
        "import sys, petveil\n"
        "print('begun')\n"
        f"run = petveil.audit('cohort', 'out', compute={{'executor': '{executor}'}})['run']\n"
        "print(run['computed'], run['failed'], sorted({'dask', 'prefect'} & set(sys.modules)))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["begun", f"1 0 {loaded}"], done.stderr


def test_a_second_run_is_refused(heads, tmp_path):
    with exclusive(tmp_path):
        done = subprocess.run(audit_command(heads, tmp_path), capture_output=True, text=True)
    assert done.returncode == 2 and "another petveil run" in done.stderr
    assert not (tmp_path / "store.zarr").exists()


def test_a_grown_cohort_computes_only_the_newcomer_and_touches_only_loopback(heads, undisturbed, tmp_path):
    cohort, out = shutil.copytree(heads, tmp_path / "cohort"), tmp_path / "out"
    (cohort / "PETCT_00002").rename(tmp_path / "newcomer")
    trace = [program("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", tmp_path / "trace"]
    on_dask = os.environ | {"PETVEIL_COMPUTE__EXECUTOR": "dask"}
    subprocess.run([*trace, *audit_command(cohort, out, "--workers=1")], env=on_dask, check=True, capture_output=True)
    reached = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text()))
    assert reached == {"127.0.0.1"}

    (tmp_path / "newcomer").rename(cohort / "PETCT_00002")
    for hold_back in ({"settle_seconds": 86_400}, {"only_failed": True}):
        summary = petveil.audit(cohort, out, workers=1, **hold_back)
        assert [summary["run"][name] for name in ("computed", "reused", "failed", "waiting")] == [0, 8, 0, 2]
        assert summary["verdicts"]["unassessed"] == 2, "waiting is not safe"
    subprocess.run(audit_command(cohort, out, "--workers=1"), check=True, capture_output=True)
    assert '"computed": 2,' in (out / "summary.json").read_text()
    assert results(out) == results(undisturbed)

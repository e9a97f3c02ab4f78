"""The command line, with real Dask workers and a real temporary Prefect server."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import petveil
from tests.scans import command, rows, run_here, save_study, scans

KILL_WORKER = """
import os, sys
def kill(event, arguments):
    in_worker = "--multiprocessing-fork" in sys.orig_argv
    if event == "open" and in_worker and str(arguments[0]).endswith("PETCT_0001/visit 0/SUV.nii"):
        os._exit(9)
sys.addaudithook(kill)
"""


def test_help_loads_no_heavy_library():
    program = "import sys; from petveil.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split())
    assert "typer" in loaded
    assert not loaded & {"numpy", "prefect", "dask", "zarr", "pandas", "matplotlib", "mediapipe", "open3d", "torch"}


def test_the_demo_runs_quietly_without_a_display_and_its_report_fits_one_screen(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    done = command("demo", "--patients", 4, cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert "petveil-demo/report.html" in done.stdout
    assert all(line.startswith(("Sculpting", "Auditing")) for line in done.stderr.splitlines())
    summary = json.loads(command("demo", "--patients", 4, "--json", cwd=tmp_path).stdout)
    assert (summary["verdicts"]["face"], summary["run"]["computed"], summary["synthetic"]) == (8, 0, True)
    if not shutil.which("chromium"):
        pytest.skip("needs chromium to look at the report")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1280, "height": 720}
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "petveil-demo/report.html").as_uri())
        assert "faces of 4 patients" in page.inner_text("h1")
        box = page.locator(".columns").first.bounding_box()
        assert box["y"] + box["height"] < 720
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert len([url for url in requests if not url.startswith("data:")]) == 1


def test_a_scan_that_kills_its_worker_fails_alone(tmp_path):
    for patient in range(3):
        (save_study(tmp_path / "in", patient) / "CTres.nii").unlink()
    (tmp_path / "sitecustomize.py").write_text(KILL_WORKER)
    arguments = ("audit", tmp_path / "in", "--out", tmp_path / "out", "--workers", 2, "--json")
    faults = {"PYTHONPATH": str(tmp_path), "PETVEIL_COMPUTE__RETRY_SECONDS": "0", "PETVEIL_COMPUTE__RETRIES": "1"}
    done = command(*arguments, env=os.environ | faults)
    assert done.returncode == 1, done.stderr
    assert [row["verdict"] for row in scans(tmp_path / "out").values()] == ["face", "unassessed", "face"]
    status = command("status", tmp_path / "out").stdout
    assert "PETCT_0001/visit 0/SUV.nii" in status
    assert "worker died" in status
    done = command(*arguments)
    run = json.loads(done.stdout)["run"]
    assert (done.returncode, run["computed"], run["reused"]) == (0, 1, 2)


def test_workers_agree_with_a_parent_that_has_rendered_already(tmp_path):
    for patient in range(2):
        save_study(tmp_path / "in", patient)
    with pytest.MonkeyPatch.context() as patch:
        run_here(patch)
        petveil.audit(tmp_path / "in", tmp_path / "serial")
    petveil.audit(tmp_path / "in", tmp_path / "parallel", workers=2)
    for table in ("scans.csv", "matches.csv"):
        assert rows(tmp_path / "parallel" / table) == rows(tmp_path / "serial" / table)


def test_what_cannot_start_exits_2_with_its_cause(tmp_path):
    for arguments, cause in (
        (("audit", tmp_path / "nowhere", "--out", tmp_path / "out"), "nowhere"),
        (("status", tmp_path), "no petveil store"),
        (("deface", tmp_path, "--out", tmp_path / "out"), "inside the cohort"),
        (("phantom", tmp_path.parent), "already holds"),
    ):
        done = command(*arguments)
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not list(tmp_path.iterdir())

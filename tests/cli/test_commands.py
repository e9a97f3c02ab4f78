"""The command line, with real worker processes."""

import json
import os
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest
from scipy.stats import binom
from typer.testing import CliRunner

import petveil
from petveil import api, cli
from petveil.errors import PetveilError
from petveil.flows.audit import trouble_in
from petveil.pipeline.matching.ranks import top_rates
from petveil.stages.release.matching_proof import faces_still_match
from tests.scans import command, rows, run_here, save_study, scans

KILL_WORKER = """
import os, sys
def kill(event, arguments):
    in_worker = "petveil.flows.runtime.child" in sys.orig_argv
    if event == "open" and in_worker and str(arguments[0]).endswith("PETCT_0001/visit 0/SUV.nii"):
        os._exit(9)
sys.addaudithook(kill)
"""


def test_help_loads_no_heavy_library():
    program = "import sys; from petveil.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split())
    assert "typer" in loaded
    assert not loaded & {
        "numpy",
        "prefect",
        "dask",
        "zarr",
        "pandas",
        "matplotlib",
        "cv2",
        "open3d",
        "torch",
    }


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
        page.set_viewport_size({"width": 360, "height": 720})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        # Paper cannot scroll, so there every column must lie within an A4 page's margins.
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 688, "height": 720})
        assert page.evaluate("[...document.querySelectorAll('th')].every(th => th.getBoundingClientRect().right < 689)")


def test_a_scan_that_kills_its_worker_fails_alone(tmp_path):
    for patient in range(3):
        (save_study(tmp_path / "in", patient) / "CTres.nii").unlink()
    (tmp_path / "sitecustomize.py").write_text(KILL_WORKER)
    arguments = ("audit", tmp_path / "in", "--out", tmp_path / "out", "--workers", 2, "--json")
    faults = {"PETVEIL_COMPUTE__RETRY_SECONDS": "0", "PETVEIL_COMPUTE__RETRIES": "1"}
    faults["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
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
    for executor in ("processes", "dask"):
        petveil.audit(tmp_path / "in", tmp_path / executor, workers=1, compute={"executor": executor})
        for table in ("scans.csv", "matches.csv"):
            assert rows(tmp_path / executor / table) == rows(tmp_path / "serial" / table)


def test_what_cannot_start_exits_2_with_its_cause(tmp_path):
    for arguments, cause in (
        (("audit", tmp_path / "nowhere", "--out", tmp_path / "out"), "nowhere"),
        (("status", tmp_path), "no petveil store"),
        (("deface", tmp_path, "--out", tmp_path / "out"), "inside the cohort"),
        (("phantom", tmp_path.parent), "already holds"),
        (("phantom", f"{__file__}/cohort"), __file__),
        (("demo", "--out", __file__), __file__),
    ):
        done = command(*arguments)
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "status", "said"), [(KeyError, 2, "KeyError"), (KeyboardInterrupt, 130, "interrupted")]
)
def test_a_crash_or_ctrl_c_never_exits_as_a_finished_run_does(fault, status, said, monkeypatch, capsys):
    def fail(_):
        raise fault

    monkeypatch.setattr(api, "status", fail)
    monkeypatch.setattr(cli, "gc", Mock())
    monkeypatch.setattr(sys, "argv", ["petveil", "status", "out"])
    with pytest.raises(SystemExit) as ending:
        cli.main()
    assert (ending.value.code, said in capsys.readouterr().err) == (status, True)


def test_the_demo_leaves_a_real_audit_alone(tmp_path):
    (tmp_path / "store.zarr").mkdir()
    with pytest.raises(PetveilError, match="would replace the audit"):
        petveil.demo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["store.zarr"]


def test_a_copy_whose_faces_still_match_is_not_offered_for_sharing(tmp_path, here, monkeypatch):
    def deface():
        done = CliRunner().invoke(cli.app, ["deface", "in", "--out", "out"], catch_exceptions=False)
        trouble = trouble_in(json.loads((tmp_path / "out/summary.json").read_text()))
        offered = ("To share: out/cohort" in done.stdout, "then share" in (tmp_path / "out/report.html").read_text())
        return done.exit_code, offered, ("Do not share out/cohort" in done.stdout, bool(trouble))

    monkeypatch.chdir(tmp_path)
    for patient in range(2):
        save_study(tmp_path / "in", patient)
    assert deface() == (0, (True, True), (False, False))
    monkeypatch.setattr("petveil.stages.audit.comparisons.top_rates", lambda *_: top_rates([1, 1], ["a", "b"], 1000))
    assert deface() == (1, (False, False), (True, True))


@pytest.mark.parametrize("patients", [2, 3, 4, 5, 12, 40, 200])
def test_guessing_condemns_under_one_copy_in_a_thousand(patients):
    def is_condemned(hits):
        top = top_rates([1] * hits + [2] * (patients - hits), list(map(str, range(patients))), patients)
        return faces_still_match([{"stage": "after", "matcher": "surface", "patients": patients, "top": top}])

    condemned = list(filter(is_condemned, range(patients + 1)))
    assert binom.pmf(condemned, patients, 1 / patients).sum() < 0.001
    assert condemned == list(range({5: 5, 200: 9}.get(patients, 6), patients + 1))


def test_an_empty_path_or_a_file_is_no_output_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("mine")
    for out, cause in (("", "empty"), ("notes", "is a file")):
        with pytest.raises(petveil.PetveilError, match=cause):
            petveil.audit("cohort", out)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


@pytest.mark.parametrize("option", ["photos", "exclude", "weights", "key_file"])
def test_an_option_left_empty_by_an_unset_variable_is_not_passed_over(tmp_path, option):
    with pytest.raises(petveil.PetveilError, match="a path is empty"):
        (petveil.deface if option == "key_file" else petveil.audit)(tmp_path / "in", tmp_path / "out", **{option: ""})

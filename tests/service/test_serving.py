"""One `petveil serve`, with its own Prefect server, driven through the API that the UI uses."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import datetime

import httpx
import psutil
import pytest

import petveil
from benchmarks.tiny_cohort import add_blobs
from petveil.flows.runtime.tracker import NO_TELEMETRY
from petveil.storage.store.lock import exclusive
from tests.service.servers import family, free_ports, is_alive, prefect_api, running, wait_until

pytestmark = pytest.mark.xdist_group("serving")
JOBS = """
[compute]
workers = 1
[jobs.nightly]
command = "audit"
cohort = "HUSH-cohort"
out = "HUSH-out"
cron = "0 2 1 1 *"
timezone = "Europe/Berlin"
settings.settle_seconds = 0
[jobs.release]
command = "deface"
cohort = "HUSH-cohort"
out = "HUSH-out"
settings.settle_seconds = 0
[jobs.unmounted]
command = "audit"
cohort = "HUSH-absent"
out = "HUSH-other"
[jobs.arriving]
command = "audit"
cohort = "HUSH-cohort"
out = "HUSH-arriving"
settings.settle_seconds = 86400
[jobs.model]
command = "simulate"
out = "HUSH-model"
settings = {iterations = 4, noise = 1, readers = "2-3"}
"""
OWN_FLOW = """
import petveil, prefect.runtime
@prefect.flow
def ours():
    petveil.audit("cohort", "out")
    print(prefect.runtime.flow_run.id)
ours()
"""


class Service:
    def __init__(self, folder, process, port, health_port):
        self.folder, self.process, self.port, self.health_port = folder, process, port, health_port
        self.out, self.log = folder / "HUSH-out", folder / "serve.log"
        self.password = (folder / "state" / "password").read_text().strip()
        self.api = prefect_api(f"http://127.0.0.1:{port}", self.password)

    def ask(self, deployment, **parameters):
        found = self.api.get(f"/deployments/name/{deployment}").json()
        body = {"parameters": parameters, "state": {"type": "SCHEDULED"}}
        return self.api.post(f"/deployments/{found['id']}/create_flow_run", json=body)

    def start(self, deployment, **parameters):
        return self.ask(deployment, **parameters).raise_for_status().json()["id"]

    def reach(self, run, states=("COMPLETED", "FAILED", "CRASHED", "CANCELLED")):
        def reached():
            found = self.api.get(f"/flow_runs/{run}").json()
            return found["state_type"] in states and found

        return wait_until(reached, what=f"a run to be {states}")

    def of_run(self, kind, run):
        only = {"artifacts": {"flow_run_id": {"any_": [run]}}} if kind == "artifacts" else {}
        return self.api.post(f"/{kind}/filter", json=only or {"flow_runs": {"id": {"any_": [run]}}}).json()

    def patients(self, run, count):
        def shown():
            tasks = {task["name"]: task["state_type"] for task in self.of_run("task_runs", run)}
            states = {name.split()[1]: state for name, state in tasks.items() if name.startswith("Auditing patient-")}
            return len(states) >= count and set(states.values()) <= {"COMPLETED", "FAILED"} and states

        return wait_until(shown, what="the tasks to be recorded")

    def aliases(self):
        return {scan["patient"]: scan["opaque_id"] for scan in petveil.status(self.out)["scans"]}

    def run_process(self):
        return next(p for p in psutil.Process(self.process.pid).children() if "served_run" in p.cmdline()[-1])


@pytest.fixture(scope="module")
def service(heads, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    for number, name in enumerate(["HUSH_Ann", "HUSH_Bob", "HUSH_Cy"]):
        shutil.copytree(heads / f"PETCT_0000{number}" / "visit", folder / "HUSH-cohort" / name / "HUSH-study")
    broken = folder / "HUSH-cohort" / "HUSH_Cy" / "HUSH-study" / "SUV.nii.gz"
    broken.write_bytes(broken.read_bytes()[:5000])
    (folder / "jobs.toml").write_text(JOBS)
    port, health_port, closed_port = free_ports(3)
    command = [sys.executable, "-m", "petveil", "serve", "--config=jobs.toml", "--state=state", f"--port={port}"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    # Nothing would work if requests for our own server went to the proxy.
    environment |= {"http_proxy": f"http://127.0.0.1:{closed_port}", "no_proxy": "hospital.example"}
    log = folder / "serve.log"
    with running([*command, f"--health-port={health_port}"], log, cwd=folder, env=environment) as process:
        wait_until(lambda: "Serving" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        service = Service(folder, process, port, health_port)
        with closing(service.api):
            yield service


@pytest.fixture(scope="module")
def first_run(service):
    return service.reach(service.start("audit/nightly"))


def test_it_is_private_and_answers_probes(service):
    with httpx.Client(timeout=60, trust_env=False) as stranger:
        assert stranger.post(f"http://127.0.0.1:{service.port}/api/flow_runs/filter").status_code == 401
        assert stranger.get(f"http://127.0.0.1:{service.port}/").status_code in (200, 307)
        assert stranger.get(f"http://127.0.0.1:{service.health_port}/health").status_code == 200
    assert (service.folder / "state").stat().st_mode & 0o077 == 0
    assert (service.folder / "state" / "prefect.db").exists()
    assert service.password not in service.log.read_text()
    assert {c.laddr.ip for p in family(service.process.pid) for c in p.net_connections()} == {"127.0.0.1"}


def test_the_schedule_keeps_its_time_zone(service):
    (schedule,) = service.api.get("/deployments/name/audit/nightly").json()["schedules"]
    assert (schedule["schedule"]["cron"], schedule["schedule"]["timezone"]) == ("0 2 1 1 *", "Europe/Berlin")
    assert schedule["active"]


def test_a_failed_patient_shows_under_an_id_that_status_maps_back(service, first_run):
    assert first_run["state_type"] == "FAILED" and "1 of 6 files failed" in first_run["state"]["message"]
    alias = service.aliases()
    expected = {alias["HUSH_Ann"]: "COMPLETED", alias["HUSH_Bob"]: "COMPLETED", alias["HUSH_Cy"]: "FAILED"}
    assert service.patients(first_run["id"], 3) == expected
    shown = {artifact["type"]: artifact["data"] for artifact in service.of_run("artifacts", first_run["id"])}
    assert shown["progress"] == 100 and "3 patients, 6 files" in shown["markdown"]
    assert alias["HUSH_Cy"] in shown["table"] and "cut off" in shown["table"]


def test_a_failed_patients_task_shows_its_cause_in_its_state_and_its_log(service, first_run):
    service.patients(first_run["id"], 3)
    (task,) = [task for task in service.of_run("task_runs", first_run["id"]) if task["state_type"] == "FAILED"]
    (line,) = service.api.post("/logs/filter", json={"logs": {"task_run_id": {"any_": [task["id"]]}}}).json()
    assert "cut off" in task["state"]["message"] and "cut off" in line["message"]


def test_a_real_name_is_refused_as_a_parameter(service):
    assert service.ask("audit/nightly", patients=["HUSH_Ann"]).is_client_error
    assert service.ask("audit/nightly", cohort="HUSH").is_client_error


def test_a_missing_cohort_fails_the_run_and_status_says_why(service):
    run = service.reach(service.start("audit/unmounted"))
    assert run["state_type"] == "FAILED" and "cohort cannot be read" in run["state"]["message"]
    assert "HUSH-absent: there is no such" in petveil.status(service.folder / "HUSH-other")["run"]["cause"]


def test_a_run_that_assessed_nothing_is_not_green(service, first_run):
    run = service.reach(service.start("audit/arriving"))
    assert run["state_type"] == "FAILED" and "Nothing was assessed. Unassessed: 6 of 6 files" in run["state"]["message"]
    without_failures = shutil.ignore_patterns("failures")  # a file that has failed stays failed until it is read
    shutil.copytree(service.out, service.folder / "HUSH-arriving", ignore=without_failures, dirs_exist_ok=True)
    run = service.reach(service.start("audit/arriving"))
    assert run["state_type"] == "COMPLETED" and "Unassessed: 1 of 6 files" in run["state"]["message"]


def test_a_simulation_is_served(service):
    assert service.reach(service.start("simulate/model"))["state_type"] == "COMPLETED"
    assert len((service.folder / "HUSH-model" / "simulation.csv").read_text().splitlines()) == 3


def test_a_run_can_be_cancelled_and_a_killed_one_is_crashed(service, first_run):
    with exclusive(service.out):  # so that they wait, as for a run from the command line
        cancelled, killed = (service.start("audit/nightly") for _ in range(2))
        service.reach(cancelled, ["RUNNING"])
        service.api.post(f"/flow_runs/{cancelled}/set_state", json={"state": {"type": "CANCELLING"}})
        assert service.reach(cancelled)["state_type"] == "CANCELLED"
        service.reach(killed, ["RUNNING"])
        service.run_process().kill()
        assert service.reach(killed)["state_type"] == "CRASHED"


def test_a_run_that_an_earlier_service_left_open_is_ended(service):
    deployment = service.api.get("/deployments/name/audit/unmounted").json()["id"]
    made = service.api.post(f"/deployments/{deployment}/create_flow_run", json={"state": {"type": "RUNNING"}})
    run = made.raise_for_status().json()
    with closing(sqlite3.connect(service.folder / "state" / "prefect.db", timeout=30)) as database, database:
        database.execute(
            "update flow_run_state set timestamp = '2020-01-01 00:00:00.000000' where flow_run_id = ?", [run["id"]]
        )
    assert service.reach(run["id"])["state_type"] == "CRASHED"


def test_defacing_is_served_and_is_not_green_with_a_file_withheld(service, first_run):
    assert service.reach(service.start("deface/release"))["state_type"] == "FAILED"
    assert list((service.out / "cohort").rglob("*.nii.gz"))


def test_failed_and_chosen_patients_rerun_one_after_the_other(service, first_run, heads):
    alias = service.aliases()
    shutil.copy(heads / "PETCT_00002/visit/SUV.nii.gz", service.folder / "HUSH-cohort/HUSH_Cy/HUSH-study")
    asked = [service.start("audit/nightly-failed"), service.start("audit/nightly", patients=[alias["HUSH_Bob"]])]
    failed, chosen = map(service.reach, asked)
    assert failed["state_type"] == chosen["state_type"] == "COMPLETED"
    assert datetime.fromisoformat(failed["end_time"]) <= datetime.fromisoformat(chosen["start_time"])
    assert service.patients(failed["id"], 1) == {alias["HUSH_Cy"]: "COMPLETED"}
    assert service.patients(chosen["id"], 1) == {alias["HUSH_Bob"]: "COMPLETED"}


def test_a_callers_own_flow_shows_the_audit_on_the_server_of_its_profile(service, tmp_path):
    add_blobs(tmp_path / "cohort", range(1))
    server = f'PREFECT_API_URL = "http://127.0.0.1:{service.port}/api"\nPREFECT_API_AUTH_STRING = "{service.password}"'
    (tmp_path / "profiles.toml").write_text(f'active = "ours"\n[profiles.ours]\n{server}\n')
    (tmp_path / "script.py").write_text(OWN_FLOW)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= NO_TELEMETRY | {"PREFECT_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(service.patients(done.stdout.strip(), 1).values()) == ["COMPLETED"]


def test_no_path_name_or_picture_reached_prefect_or_a_log(service, first_run):
    state = service.folder / "state"
    kept = b"".join(path.read_bytes() for path in [*state.glob("prefect.db*"), state / "server.log", service.log])
    kept = kept.replace(os.fsencode(state), b"")  # the first lines say where the password is
    assert service.aliases()["HUSH_Cy"].encode() in kept, "the search must be able to find what is there"
    secrets = rb"HUSH|\.nii|\x89PNG|iVBORw0KGgo|data:image|Traceback|" + re.escape(os.fsencode(service.folder))
    assert re.findall(secrets, kept) == []


def test_killing_the_service_leaves_no_process(service):
    with exclusive(service.out):
        service.reach(service.start("audit/nightly"), ["RUNNING"])
        everyone = family(service.process.pid)
        service.process.kill()
        wait_until(lambda: not any(map(is_alive, everyone)), 90, "orphans to end")

"""One night of the installed chart: its own commands as local processes, a schedule, a bad file, and the morning."""

import re
import socket
import ssl
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.tiny_cohort import add_heads
from petveil.flows.runtime.executor import ALLOCATOR
from tests.deploy.control_plane import LEAST_VALUES
from tests.deploy.local_node import LocalNode, selects
from tests.service.servers import family, prefect_api, program, seaweedfs, wait_until

RESULTS = "s3://archive/kept-results"
BAD_FILE = "PETCT_00002/visit/SUV.nii.gz"


class Night:
    def __init__(self, namespace, stack):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # short, for PostgreSQL's socket
        self.cohort = folder / "scans"
        add_heads(self.cohort, range(3))
        self.whole_file = (self.cohort / BAD_FILE).read_bytes()
        (self.cohort / BAD_FILE).write_bytes(self.whole_file[: len(self.whole_file) // 2])

        s3 = stack.enter_context(seaweedfs(folder / "s3"))
        keys = [f"--from-literal={name}={s3[name]}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
        namespace.kubectl("create", "secret", "generic", "s3", *keys)
        self.s3_port = httpx.URL(s3["AWS_ENDPOINT_URL"]).port
        to_s3 = {"to": [{"ipBlock": {"cidr": "127.0.0.1/32"}}], "ports": [{"port": self.s3_port}]}
        values = {
            "results": {"url": RESULTS},
            "s3": {"secret": "s3", "endpoint": s3["AWS_ENDPOINT_URL"], "egress": [to_s3]},
            "jobs": {"nightly": {"cron": "* * * * * */10", "settings": {"settle_seconds": 0}}},
        }
        namespace.install(LEAST_VALUES | values)
        self.policies = [policy["spec"] for policy in namespace.get("networkpolicies")]
        self.node = stack.enter_context(LocalNode(namespace, 6, folder, {"scans": self.cohort}))
        del self.node.image_environment["NUMBA_CACHE_DIR"]  # the checkout's kernels are compiled already
        self.node.start()

        self.url = f"http://{self.node.pod('prefect').address}:4200"
        self.password = self.node.secret("petveil-prefect")["auth-string"]
        self.api = stack.enter_context(prefect_api(self.url, self.password))
        self.connections = set()

    def deployment(self, name):
        return self.api.get(f"/deployments/name/audit/{name}").json().get("id")

    def runs(self, name, states):
        wanted = {"deployments": {"name": {"any_": [name]}}, "flow_runs": {"state": {"type": {"any_": states}}}}
        return self.api.post("/flow_runs/filter", json=wanted | {"sort": "START_TIME_ASC"}).raise_for_status().json()

    def first_run(self, name, states):
        def found():
            time.sleep(0.5)
            for pod in self.node.pods:
                pod.restart_if_dropped()
                self._note_connections(pod)
            return self.runs(name, states)

        return wait_until(found, 240, f"a run of {name} to be {states}")[0]

    def ended_run(self, name):
        return self.first_run(name, ["COMPLETED", "FAILED", "CRASHED"])

    def tasks(self, run):
        tasks = self.api.post("/task_runs/filter", json={"flow_runs": {"id": {"any_": [run["id"]]}}}).json()
        return {task["name"]: task["state_name"] for task in tasks if task["name"].startswith("Auditing")}

    def _note_connections(self, pod):
        sockets = pod.sockets()
        own = {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
        self.connections |= {(pod, *one.raddr) for one in sockets if one.raddr and not own & {one.laddr, one.raddr}}

    def allows(self, pod, direction, other, port):
        """`other` is a pod, or None for the S3 server."""
        (policy,) = (policy for policy in self.policies if selects(policy["podSelector"]["matchLabels"], pod))
        rules = [rule for rule in policy.get(direction, []) if port in [one["port"] for one in rule["ports"]]]
        peers = [peer for rule in rules for peer in rule["to" if direction == "egress" else "from"]]
        if other is None:
            return any("ipBlock" in peer for peer in peers)
        return any(selects(peer["podSelector"]["matchLabels"], other) for peer in peers if "podSelector" in peer)


@pytest.fixture
def night(namespace):
    for name in ("initdb", "postgres", "chromium"):
        program(name)
    with ExitStack() as stack:
        yield Night(namespace, stack)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"
        page = playwright.chromium.launch(executable_path=program("chromium"), args=[loopback_only]).new_page()
        page.set_default_timeout(60_000)
        yield page


def test_a_schedule_fires_an_audit_and_one_click_reruns_the_failure(night, page):
    serve = night.node.pod("serve")
    night.first_run("nightly", ["PENDING", "RUNNING"])
    night.api.post(f"/deployments/{night.deployment('nightly')}/pause_deployment").raise_for_status()
    check_that_strangers_are_refused(night)
    run = night.ended_run("nightly")
    assert (run["state_name"], run["auto_scheduled"]) == ("Failed", True), serve.log.read_text()
    assert "1 of 6 files failed" in run["state"]["message"]

    status = serve.exec("petveil", "status", f"{RESULTS}/nightly").stdout
    assert BAD_FILE in status
    (alias,) = re.findall(r"patient-[0-9a-f]{10}", status)
    wait_until(lambda: sorted(night.tasks(run).values()) == ["Completed", "Completed", "Failed"], what="the tasks")
    assert night.tasks(run)[f"Auditing {alias}"] == "Failed"

    page.goto(night.url)
    page.fill("input[type=password]", night.password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/dashboard*")
    page.goto(f"{night.url}/runs/flow-run/{run['id']}?tab=Artifacts")
    page.get_by_text("nightly-failures").click()
    expect(page.get_by_role("row").filter(has_text=alias)).to_contain_text("cut off", timeout=60_000)

    # A second run, begun before the pause, would take the mended file from the rerun.
    wait_until(lambda: not night.runs("nightly", ["PENDING", "RUNNING"]), what="the schedule's runs to end")
    (night.cohort / BAD_FILE).write_bytes(night.whole_file)
    page.goto(f"{night.url}/deployments/deployment/{night.deployment('nightly-failed')}")
    page.get_by_role("button", name="Run", exact=True).first.click()
    page.get_by_text("Quick run").click()
    night.first_run("nightly-failed", ["SCHEDULED", "PENDING", "RUNNING", "COMPLETED"])
    page.close()
    rerun = night.ended_run("nightly-failed")
    assert rerun["state_name"] == "Completed", rerun["state"]["message"]
    wait_until(lambda: night.tasks(rerun) == {f"Auditing {alias}": "Completed"}, what="the rerun's one task")

    check_that_nothing_private_was_logged(night, alias)
    check_that_the_policies_allow_what_was_seen(night)
    check_the_workers(night)


def check_that_strangers_are_refused(night):
    assert night.node.http.post(f"{night.url}/api/flow_runs/filter", timeout=60).status_code == 401
    scheduler, database = night.node.pod("scheduler"), night.node.pod("postgresql")
    assert night.node.http.get(f"http://{scheduler.address}:8787/json/identity.json", timeout=60).status_code == 404
    no_certificate = ssl.create_default_context(cadata=night.node.secret("petveil-dask")["ca.crt"])
    with (
        socket.create_connection((scheduler.address, 8786), timeout=60) as plain,
        no_certificate.wrap_socket(plain, server_hostname="petveil-dask") as secured,
        pytest.raises((ssl.SSLError, ConnectionError)),
    ):
        secured.recv(1)
    refused = database.exec("env", "PGPASSWORD=wrong", "psql", f"--host={database.address}", "--command=SELECT 1")
    assert "password authentication failed" in refused.stderr


def check_that_nothing_private_was_logged(night, alias):
    dump = night.node.pod("postgresql").exec("pg_dump").stdout
    assert alias in dump
    for text in (dump, *(pod.log.read_text() for pod in night.node.pods)):
        for private in ("PETCT_", ".nii", str(night.cohort), "kept-results", "dummy-secret", night.password):
            assert private not in text


def check_that_the_policies_allow_what_was_seen(night):
    """Nothing enforces them here, so they are held against the connections that the processes made."""
    seen = set()
    for pod, address, port in night.connections:
        other = None if port == night.s3_port else next(one for one in night.node.pods if one.address == address)
        seen.add((pod.component, other.component if other else "s3"))
        assert night.allows(pod, "egress", other, port), (pod.component, address, port)
        assert not other or night.allows(other, "ingress", pod, port), (pod.component, address, port)
    assert seen >= {("serve", "prefect"), ("serve", "scheduler"), ("worker", "scheduler"), ("worker", "s3")}
    assert ("prefect", "postgresql") in seen


def check_the_workers(night):
    allocator = {name: str(size) for name, size in ALLOCATOR.items()}
    workers = [pod for pod in night.node.pods if pod.component == "worker"]
    assert len(workers) == 2 and len(allocator) == 2
    for pod in workers:
        pod.wait_until_ready()
        assert any(allocator.items() <= process.environ().items() for process in family(pod.process.pid))

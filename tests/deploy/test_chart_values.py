"""What the chart renders, and what it refuses."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import dask
import pytest
import yaml

from petveil.flows.runtime import tracker
from petveil.flows.runtime.cluster import LOCAL_CONFIG
from petveil.pipeline.native import DEBIAN_PACKAGES
from petveil.service import prefect_server
from petveil.settings import merged
from petveil.settings.service import load_jobs
from tests.deploy.control_plane import CHART, DEPLOY, LEAST_VALUES, helm


def template(values):
    return helm("template", "petveil", CHART, values=LEAST_VALUES | values)


def rendered(values):
    done = template(values)
    assert done.returncode == 0, done.stderr
    return {(item["kind"], item["metadata"]["name"]): item for item in filter(None, yaml.safe_load_all(done.stdout))}


def pod_specs(objects):
    return {name: item["spec"]["template"]["spec"] for (_, name), item in objects.items() if _has_pods(item)}


def _has_pods(item):
    return item["kind"] in ("Deployment", "StatefulSet")


def jobs_of(values, folder):
    (folder / "jobs.toml").write_text(rendered(values)["ConfigMap", "petveil-jobs"]["data"]["jobs.toml"])
    return {job.name: job for job in load_jobs(folder / "jobs.toml")}


def test_the_schema_names_todays_settings():
    wanted = runpy.run_path(str(DEPLOY / "values_schema.py"))["values_schema"]()
    assert json.loads((CHART / "values.schema.json").read_text()) == wanted, "run: python deploy/values_schema.py"


def test_the_chart_and_image_follow_the_package():
    version = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    for installer in (dockerfile, (DEPLOY.parent / "scripts/setup").read_text()):
        assert set(DEBIAN_PACKAGES.split()) <= set(installer.split())
    python = (DEPLOY.parent / ".python-version").read_text().strip()
    assert f"BASE=python:{python}-" in dockerfile
    assert f'requires-python = ">={python}"' in (DEPLOY.parent / "pyproject.toml").read_text()


def test_the_image_copies_only_named_paths():
    copied = re.findall(r"^(?:COPY|ADD) (.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert set(" ".join(copied).split()) == {"LICENSE", "README.md", "constraints.txt", "pyproject.toml", "petveil"}


def test_prefect_and_dask_know_every_setting_that_they_are_given(monkeypatch):
    """Both pass over a name that they do not know, so a renamed one would be dropped in silence."""
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    from prefect import settings

    text = template({}).stdout + (DEPLOY / "Dockerfile").read_text()
    text += "".join(Path(module.__file__).read_text() for module in (prefect_server, tracker))
    assert [name for name in re.findall(r"\bPREFECT_[A-Z_]+", text) if not hasattr(settings, name)] == []
    from_chart = [name.lower().replace("__", ".") for name in re.findall(r"\bDASK_([A-Z_]+)", text)]
    assert len(from_chart) > 10
    for name in [*from_chart, *LOCAL_CONFIG]:
        dask.config.get(name.partition(".MALLOC")[0], config=dask.config.merge(*dask.config.defaults))


def test_the_chart_lints():
    done = helm("lint", "--strict", CHART, values=LEAST_VALUES)
    assert done.returncode == 0, done.stdout


def test_the_manual_s_examples_render():
    examples = re.findall(r"```yaml\n(.*?)```", (DEPLOY.parent / "docs" / "operating.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    for example in examples:
        assert ("Deployment", "petveil-serve") in rendered(yaml.safe_load(example))


def test_default_jobs_are_a_nightly_audit_and_two_by_hand(tmp_path):
    jobs = jobs_of({}, tmp_path)
    assert {name: (job.command, job.cohort, job.out, job.cron) for name, job in jobs.items()} == {
        "nightly": ("audit", "/cohort", "/results/nightly", "0 2 * * *"),
        "release": ("deface", "/cohort", "/results/release", None),
        "readers": ("simulate", None, "/results/readers", None),
    }


def test_values_reach_petveil_unchanged(tmp_path):
    odd = 'site "A"\\  é {{ x }} $(POD_IP)\n[jobs.x]'
    jobs = {
        "nightly": {"cron": "", "cohort": odd, "settings": {"rendering": {"size": 256}, "denoise": ["classic"]}},
        "surfaces": {"command": "audit", "out": "a/b", "settings": {"matchers": "surface", "photos": ""}},
        "readers": {"settings": {"seed": 123456789012, "noise": [1.5, 2], "readers": "2-4"}},
        "release": None,
    }
    jobs = jobs_of({"photos": {"claim": "portraits"}, "jobs": jobs}, tmp_path)
    assert set(jobs) == {"nightly", "surfaces", "readers"}
    nightly, surfaces, model = jobs["nightly"], jobs["surfaces"], jobs["readers"].settings
    assert (nightly.cohort, nightly.cron, nightly.settings.photos) == (f"/cohort/{odd}", None, "/photos")
    assert (nightly.settings.rendering.size, nightly.settings.denoise) == (256, ("none", "classic"))
    assert (surfaces.out, surfaces.settings.photos) == ("/results/a/b", "")
    assert (model.seed, model.noise, model.readers) == (123456789012, (1.5, 2), (2, 3, 4))


S3 = {"results": {"url": "s3://archive/results"}, "s3": {"secret": "s3"}}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"worker": {"replicas": 4}}, "worker"),
        ({"workers": {"replica": 4}}, "replica"),
        ({"workers": {"resources": {"limits": {"memory": "512m"}}}}, "memory"),
        ({"jobs": {"nightly": {"corn": "0 3 * * *"}}}, "corn"),
        ({"jobs": {"nightly": {"cron": "02:00"}}}, "cron"),
        ({"jobs": {"nightly": {"settings": {"rendering": {"sise": 256}}}}}, "sise"),
        ({"jobs": {"readers": {"settings": {"denoise": "classic"}}}}, "denoise"),
        ({"jobs": {"nightly": {"out": "../cohort"}}}, "out"),
        ({"jobs": {"readers": {"out": "nightly"}}}, "jobs.readers.out"),
        ({"jobs": {"x-failed": {"command": "audit"}}}, "x-failed"),
        ({"jobs": dict.fromkeys(("nightly", "release", "readers"))}, "jobs: name at least one"),
        ({"image": {}}, "image.repository"),
        ({"cohort": {}}, "cohort: give the claim"),
        ({"cohort": {"claim": "scans", "url": "s3://archive"}}, "not both"),
        ({"results": {"claim": "scans"}}, "results.claim"),
        ({"results": {"url": "s3://archive"}}, "s3.secret"),
        (S3, "s3.egress"),
        (merged(S3, {"s3": {"egress": [{"ports": [{"port": 443}]}]}}), "'to'"),
        ({"pods": {"user": 0}}, "user"),
        ({"prefect": {"ingress": {"host": "petveil.example"}}}, "tlsSecret"),
        ({"prefect": {"external": {"apiUrl": "https://prefect.example/api"}}}, "prefect.secret"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_mistake_is_refused_by_name(values, named):
    done = template(values)
    assert done.returncode != 0
    assert named in done.stderr


def test_pods_are_confined_and_only_those_that_read_scans_can():
    specs = pod_specs(rendered({"photos": {"claim": "portraits"}}))
    assert len(specs) == 5
    for name, spec in specs.items():
        assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
        for container in spec["containers"] + spec.get("initContainers", []):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["limits"].keys() >= {"cpu", "memory"}
        (container,) = spec["containers"]
        claims = [volume["persistentVolumeClaim"] for volume in spec["volumes"] if "persistentVolumeClaim" in volume]
        mounts = {mount["mountPath"]: mount.get("readOnly") for mount in container["volumeMounts"]}
        if name in ("petveil-serve", "petveil-worker"):
            read_only = {claim["claimName"]: claim.get("readOnly", False) for claim in claims}
            assert read_only == {"scans": True, "portraits": True, "petveil-results": False}
            assert mounts["/cohort"] and mounts["/photos"]
        else:
            assert not claims


def test_workers_share_a_node_only_for_a_volume_that_needs_it():
    assert "affinity" in pod_specs(rendered({}))["petveil-worker"]
    assert "affinity" not in pod_specs(rendered({"results": {"accessMode": "ReadWriteMany"}}))["petveil-worker"]


def test_by_default_no_connection_leaves_the_release_but_for_dns():
    policies = [item["spec"] for (kind, _), item in rendered({}).items() if kind == "NetworkPolicy"]
    assert len(policies) == 5
    for policy in policies:
        assert policy["policyTypes"] == ["Ingress", "Egress"]
        for rule in policy.get("ingress", []) + policy.get("egress", []):
            (peer,) = rule.get("from") or rule["to"]
            labels = peer["podSelector"]["matchLabels"]
            if labels == {"k8s-app": "kube-dns"}:
                assert {port["port"] for port in rule["ports"]} == {53}
            else:
                assert list(peer) == ["podSelector"] and labels["app.kubernetes.io/instance"] == "petveil"

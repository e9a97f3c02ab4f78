"""The chart on a real API server that enforces Pod Security `restricted`."""

import base64
import json

import pytest

from tests.deploy.control_plane import CHART, LEAST_VALUES

INSIDE = [{"to": [{"ipBlock": {"cidr": "192.0.2.0/28"}}], "ports": [{"port": 443}]}]
SHAPES = {
    "defaults": ({}, 6),
    "s3 and an existing server": (
        {
            "scheduler": {"tlsSecret": "dask"},
            "cohort": {"url": "s3://archive/pet"},
            "photos": {"url": "s3://archive/photos"},
            "results": {"url": "s3://results"},
            "s3": {"secret": "s3", "endpoint": "https://s3.example", "caConfigMap": "authority", "egress": INSIDE},
            "prefect": {"secret": "prefect", "external": {"apiUrl": "https://prefect.example/api", "egress": INSIDE}},
        },
        4,
    ),
    "an ingress and an existing database": (
        {
            "image": {"repository": "registry.example/petveil", "tag": "7", "pullSecrets": ["registry"]},
            "photos": {"claim": "scans", "subPath": "photos"},
            "results": {"claim": "kept", "accessMode": "ReadWriteMany"},
            "workers": {"replicas": 3},
            "prefect": {
                "ingress": {"host": "petveil.example", "tlsSecret": "ui", "className": "inside"},
                "allowFrom": [{"namespaceSelector": {"matchLabels": {"role": "ingress"}}}],
            },
            "postgresql": {"external": {"urlSecret": "database", "egress": INSIDE}},
            "pods": {"user": 1000680000, "supplementalGroups": [1000680001], "nodeSelector": {"pool": "imaging"}},
        },
        6,
    ),
}


def secrets_in(namespace):
    return {name: item["data"] for name, item in namespace.by_name("secrets").items() if item["type"] == "Opaque"}


def pod_templates(namespace):
    return {item["metadata"]["name"]: item["spec"]["template"] for item in namespace.get("deployments,statefulsets")}


@pytest.mark.parametrize("shape", SHAPES)
def test_it_installs_with_no_warning_and_its_pods_are_admitted(namespace, shape):
    values, pod_count = SHAPES[shape]
    manifest = namespace.helm("template", "petveil", CHART, values=LEAST_VALUES | values)
    namespace.kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", text=manifest)
    namespace.install(LEAST_VALUES | values)
    policies = [policy["spec"]["podSelector"]["matchLabels"] for policy in namespace.get("networkpolicies")]
    for pod in namespace.pods(pod_count):
        assert any(labels.items() <= pod["metadata"]["labels"].items() for labels in policies)


def test_a_breach_of_pod_security_would_be_noticed(namespace):
    manifest = namespace.helm("template", "petveil", CHART, values=LEAST_VALUES)
    breach = manifest.replace("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true", 1)
    done = namespace.kubectl("create", "--dry-run=server", "--filename=-", text=breach, check=False)
    assert done.returncode != 0
    assert "would violate PodSecurity" in done.stderr


def test_secrets_outlive_upgrades_and_are_renewed_when_deleted(namespace):
    namespace.install(LEAST_VALUES)
    first, templates = secrets_in(namespace), pod_templates(namespace)
    assert set(first) == {"petveil-dask", "petveil-prefect", "petveil-postgresql"}
    in_the_open = json.dumps(namespace.get("deployments,statefulsets,configmaps"))
    for data in first.values():
        assert all(base64.b64decode(value).decode()[-40:] not in in_the_open for value in data.values())

    def restarted_by_upgrade(values):
        nonlocal templates
        namespace.install(LEAST_VALUES | values)
        before, templates = templates, pod_templates(namespace)
        return {name.removeprefix("petveil-") for name in templates if templates[name] != before[name]}

    assert restarted_by_upgrade({"workers": {"replicas": 5}}) == set()
    later = {"jobs": {"nightly": {"cron": "0 3 * * *"}}}
    assert restarted_by_upgrade(later) == {"serve"}
    assert secrets_in(namespace) == first

    namespace.kubectl("delete", "secret", "petveil-dask")
    assert restarted_by_upgrade(later) == {"serve", "scheduler", "worker"}
    assert {name for name, data in secrets_in(namespace).items() if data != first[name]} == {"petveil-dask"}


def test_results_and_history_outlive_the_release(namespace):
    namespace.install(LEAST_VALUES)
    namespace.pods(6)
    password, claims = secrets_in(namespace)["petveil-postgresql"], namespace.by_name("pvc")
    assert set(claims) == {"petveil-results", "data-petveil-postgresql-0"}
    namespace.helm("uninstall", "petveil")
    namespace.install(LEAST_VALUES)
    assert secrets_in(namespace)["petveil-postgresql"] == password
    for name, claim in namespace.by_name("pvc").items():
        assert claim["metadata"]["uid"] == claims[name]["metadata"]["uid"]
        assert "deletionTimestamp" not in claim["metadata"]

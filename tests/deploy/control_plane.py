"""A real Kubernetes control plane on loopback. It admits pods, and has no node to run them on."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.service.servers import free_ports, program, running, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "chart"
LEAST_VALUES = {"image": {"repository": "registry.example/petveil"}, "cohort": {"claim": "scans"}}


def helm(*arguments, values=None, environment=None):
    return subprocess.run(
        [program("helm"), *map(str, arguments), *(["--values=-"] if values is not None else [])],
        input=json.dumps(values),
        env=environment or os.environ | {"KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
    )


@dataclass
class Namespace:
    name: str
    environment: dict

    def kubectl(self, *arguments, text=None, check=True):
        command = [program("kubectl"), "--warnings-as-errors", f"--namespace={self.name}", *arguments]
        done = subprocess.run(command, input=text, env=self.environment, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done

    def helm(self, *arguments, values=None):
        """Helm has no switch for warnings as errors, but prints them here."""
        done = helm(*arguments, f"--namespace={self.name}", values=values, environment=self.environment)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

    def install(self, values):
        return self.helm("upgrade", "--install", "petveil", CHART, values=values)

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--output=json").stdout)["items"]

    def by_name(self, kind):
        return {item["metadata"]["name"]: item for item in self.get(kind)}

    def pods(self, count):
        return wait_until(lambda: len(pods := self.get("pods")) == count and pods, what=f"{count} pods to be admitted")


def restricted_namespace(environment):
    space = Namespace(f"archive-{secrets.token_hex(3)}", environment)
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": space.name, "labels": labels}}
    space.kubectl("create", "--filename=-", text=json.dumps(manifest))
    return space


@contextmanager
def control_plane(folder):
    """Yields the environment in which kubectl and helm reach it."""
    client_port, peer_port, api_port = free_ports(3)
    etcd_url, peer_url = (f"http://127.0.0.1:{port}" for port in (client_port, peer_port))
    token, key, config = secrets.token_hex(16), folder / "accounts.key", folder / "kubeconfig"
    subprocess.run([program("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{api_port}", "certificate-authority": str(folder / "apiserver.crt")}
    config.touch(0o600)
    config.write_text(
        json.dumps(
            {
                "clusters": [{"name": "test", "cluster": cluster}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            }
        )
    )
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(config)}
    etcd = [program("etcd"), f"--data-dir={folder / 'etcd'}", f"--initial-cluster=default={peer_url}"]
    etcd += [f"--{flag}={etcd_url}" for flag in ("listen-client-urls", "advertise-client-urls")]
    etcd += [f"--{flag}={peer_url}" for flag in ("listen-peer-urls", "initial-advertise-peer-urls")]
    api_server = [
        program("kube-apiserver"),
        f"--etcd-servers={etcd_url}",
        f"--cert-dir={folder}",
        f"--secure-port={api_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    controllers = [program("kube-controller-manager"), f"--kubeconfig={config}", "--secure-port=0"]
    controllers += ["--leader-elect=false", "--controllers=deployment,replicaset,statefulset,serviceaccount"]
    with ExitStack() as stack:
        stack.enter_context(running(etcd, folder / "etcd.log", env=environment))
        stack.enter_context(running(api_server, folder / "api-server.log", env=environment))
        default = Namespace("default", environment)
        wait_until(lambda: default.kubectl("get", "--raw=/readyz", check=False).returncode == 0, what="kube-apiserver")
        stack.enter_context(running(controllers, folder / "controllers.log", env=environment))
        yield environment

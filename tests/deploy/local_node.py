"""Do a kubelet's work with local processes: the command, environment, volumes and probes of each admitted pod.

Each pod gets an address of its own on loopback, which stands in for its Service's name and for 0.0.0.0. Each volume
becomes a folder, whose path stands in for the mount's.
"""

import base64
import os
import random
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
from dask.utils import parse_bytes

from tests.deploy.control_plane import DEPLOY
from tests.service.servers import family, running, wait_until


def image_environment():
    (block,) = re.findall(r"^ENV ((?:.*\\\n)*.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    return dict(re.findall(r"(\w+)=(\S+)", block))


def selects(selector, pod):
    return selector.items() <= pod.labels.items()


class Pod:
    def __init__(self, node, manifest, address):
        self.node, self.spec, self.address = node, manifest["spec"], address
        self.labels = manifest["metadata"]["labels"]
        self.component = self.labels["app.kubernetes.io/component"]
        (self.container,) = self.spec["containers"]
        self.folder = node.folder / f"{self.component}-{address.split('.')[-1]}"
        self.log = self.folder / "log"
        self.process = None
        self.has_restarted = False
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        self.volumes = {mount["mountPath"]: volumes[mount["name"]] for mount in self.container["volumeMounts"]}
        self.mounts = {
            mount["mountPath"]: self._source(volumes[mount["name"]]) / mount.get("subPath", "")
            for mount in self.container["volumeMounts"]
        }

    def start(self):
        for path, volume in self.volumes.items():
            self.mounts[path].mkdir(parents=True, exist_ok=True)
            for name, content in self._files(volume).items():
                (self.mounts[path] / name).write_text(content)
        for container in self.spec.get("initContainers", []):
            subprocess.run(self._command(container), env=self._environment(container), check=True, timeout=120)
        started = running(self._command(self.container), self.log, env=self._environment(), cwd=self.mounts["/tmp"])
        self.process = self.node.enter_context(started)

    def restart_if_dropped(self):
        """Once, as a kubelet would, for a worker whose scheduler hung up on it.

        Python's `ssl` can blame one peer's broken pipe on another, healthy connection of the same thread:
        https://github.com/python/cpython/issues/148594. Any other exit still fails the test.
        """
        has_exited = self.component == "worker" and self.process.poll() is not None
        if has_exited and not self.has_restarted and "scheduler-connection-broken" in self.log.read_text():
            self.has_restarted = True
            self.start()

    def wait_until_ready(self):
        def is_ready():
            self.restart_if_dropped()
            assert self.process.poll() is None, self.log.read_text()
            return all(self.passes(f"{kind}Probe") for kind in ("startup", "liveness", "readiness"))

        wait_until(is_ready, 240, f"the probes of {self.component}")

    def passes(self, probe_name):
        probe = self.container[probe_name]
        if "exec" in probe:
            return self.exec(*probe["exec"]["command"]).returncode == 0
        url = f"http://{self.address}:{self.port(probe['httpGet']['port'])}{probe['httpGet']['path']}"
        with suppress(httpx.TransportError):
            return self.node.http.get(url, timeout=probe["timeoutSeconds"]).is_success
        return False

    def port(self, name):
        return next(port["containerPort"] for port in self.container["ports"] if port["name"] == name)

    def exec(self, *command, text=None):
        """As `kubectl exec` would."""
        command, environment = self.launcher() + list(map(self.localised, command)), self._environment()
        options = {"cwd": self.mounts["/tmp"], "capture_output": True, "text": True, "timeout": 240}
        return subprocess.run(command, env=environment, input=text, **options)

    def sockets(self):
        found = []
        for process in family(self.process.pid):
            with suppress(psutil.Error):
                found += process.net_connections("inet")
        return found

    def launcher(self):
        """PostgreSQL refuses to run as root."""
        is_root = self.component == "postgresql" and os.geteuid() == 0
        return ["unshare", "--user", "--map-user=nobody"] if is_root else []

    def localised(self, text):
        places = {path: str(folder) for path, folder in self.mounts.items()}
        places |= self.node.services | {"0.0.0.0": self.address}
        names = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        return re.sub(rf"(?<![\w.-])(?:{names})(?![\w.-])", lambda found: places[found[0]], text)

    def _command(self, container):
        environment = self._environment(container)
        words = map(self.localised, container["command"] + container.get("args", []))
        return self.launcher() + [re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], word) for word in words]

    def _environment(self, container=None):
        """Nothing but the search path comes from the test's own."""
        container = container or self.container
        environment = {name: self.localised(value) for name, value in self.node.image_environment.items()}
        for variable in container.get("env", []):
            match variable.get("valueFrom"):
                case None:
                    value = self.localised(variable["value"])
                case {"secretKeyRef": {"name": name, "key": key}}:
                    value = self.node.secret(name)[key]
                case {"fieldRef": {"fieldPath": "status.podIP"}}:
                    value = self.address
                case {"resourceFieldRef": {"resource": "limits.memory"}}:
                    value = str(parse_bytes(container["resources"]["limits"]["memory"] + "B"))
                case unknown:
                    raise NotImplementedError(unknown)
            environment[variable["name"]] = value
        return environment | {"PATH": self.node.search_path}

    def _source(self, volume):
        if claim := volume.get("persistentVolumeClaim"):
            return self.node.claims.get(claim["claimName"], self.node.folder / claim["claimName"])
        return self.folder / volume["name"]

    def _files(self, volume):
        if "configMap" in volume:
            files = self.node.config_maps[volume["configMap"]["name"]]["data"]
            return {name: self.localised(content) for name, content in files.items()}
        return self.node.secret(volume["secret"]["secretName"]) if "secret" in volume else {}


class LocalNode(ExitStack):
    """`claims` gives the folders of the PersistentVolumeClaims that the operator brings."""

    def __init__(self, namespace, pod_count, folder, claims):
        super().__init__()
        self.folder, self.claims = folder, claims
        self.search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.image_environment = image_environment()
        self.http = self.enter_context(httpx.Client(trust_env=False))
        self.secrets, self.config_maps = namespace.by_name("secrets"), namespace.by_name("configmaps")
        network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
        manifests = namespace.pods(pod_count)
        self.pods = [Pod(self, pod, f"{network}.{number}") for number, pod in enumerate(manifests, 1)]
        self.services = {}
        for name, service in namespace.by_name("services").items():
            (pod,) = (pod for pod in self.pods if selects(service["spec"]["selector"], pod))
            assert all(port["port"] == pod.port(port["targetPort"]) for port in service["spec"]["ports"])
            self.services[name] = pod.address

    def start(self):
        """All at once, as on a cluster; but Prefect's pod waits for the database, and so goes last."""
        for pod in sorted(self.pods, key=lambda pod: "initContainers" in pod.spec):
            pod.start()
        for pod in self.pods:
            pod.wait_until_ready()

    def pod(self, component):
        return next(pod for pod in self.pods if pod.component == component)

    def secret(self, name):
        return {key: base64.b64decode(value).decode() for key, value in self.secrets[name]["data"].items()}

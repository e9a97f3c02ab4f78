"""Real servers on loopback, for tests and benchmarks."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest


def free_ports(count):
    """From below the range that the system hands out, or another process could be given one before its server binds."""
    ports = set()
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := 20_000 + secrets.randbelow(12_000))):
            ports.add(port)
    return list(ports)


def free_port():
    return free_ports(1)[0]


def program(name):
    """Its path, or a visible skip."""
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def wait_until(condition, seconds=300, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return found


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


class _AskingAgain(httpx.HTTPTransport):
    """Prefect answers 503 while its database is busy, and drops idle connections. Its own clients ask again too."""

    def handle_request(self, request):
        def answered():
            with suppress(httpx.RemoteProtocolError, httpx.ReadError):
                response = super(_AskingAgain, self).handle_request(request)
                if response.status_code != 503:
                    return response
                response.close()
            return None

        return wait_until(answered, what="Prefect to answer")


def prefect_api(url, password):
    return httpx.Client(
        base_url=f"{url}/api", auth=tuple(password.split(":")), timeout=60, transport=_AskingAgain(), trust_env=False
    )


def family(pid):
    """A process and all that descend from it."""
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running(command, log, **options):
    """A process that is killed, with its descendants, when the block ends. Its output is added to `log`."""
    with log.open("ab") as file:
        process = subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, stdin=subprocess.DEVNULL, **options
        )
    try:
        yield process
    finally:
        for member in family(process.pid) if process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def s3_environment(port):
    """With these, a client talks to this port and looks for no other host or credentials."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweedfs(folder, buckets=("archive",)):
    """An S3 server with these buckets. Yields the environment that a client needs."""
    import s3fs

    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    environment = s3_environment(ports["s3.port"])
    command = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-filer", "-s3"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"-{part}.localSocket={part}.sock" for part in ("filer", "s3")]
    with running(command, folder / "weed.log", cwd=folder, env=os.environ | environment):
        wait_until(lambda: listens(ports["s3.port"]), what="SeaweedFS")
        client = s3fs.S3FileSystem(
            endpoint_url=environment["AWS_ENDPOINT_URL"], key="dummy", secret="dummy-secret", skip_instance_cache=True
        )

        def takes_writes(bucket):
            """The port opens before the volume server has joined, and only a large write waits for that."""
            with suppress(OSError):
                client.makedirs(bucket, exist_ok=True)
                client.pipe_file(f"{bucket}/first", bytes(1 << 20))
                client.rm_file(f"{bucket}/first")
                return True
            return False

        wait_until(lambda: all(map(takes_writes, buckets)), what="SeaweedFS to take writes")
        yield environment


class Cable:
    """A TCP relay to a loopback port, which can be cut and mended."""

    def __init__(self, port):
        self.is_cut = False
        self._port, self._ends = port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        while self._ends:
            self._drop(self._ends.pop())

    def close(self):
        self.cut()
        self._drop(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self.is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._port))
                self._ends += [near, far]
                for source, sink in ((near, far), (far, near)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=(source, sink), daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        self._drop(sink)

    @staticmethod
    def _drop(end):
        with suppress(OSError), end:
            end.shutdown(socket.SHUT_RDWR)


class DaskCluster(ExitStack):
    """A scheduler and workers as Dask's own commands start them. Each worker has a folder of its own."""

    def __init__(self, folder, workers=2, environment=None):
        super().__init__()
        self.port = free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.log = folder / "dask.log"
        self._folder, self._count, self._environment = folder, workers, os.environ | (environment or {})

    def __enter__(self):
        self.restart()
        return self

    def restart(self):
        self.close()
        self.scheduler = self._start("scheduler", "scheduler", f"--port={self.port}")
        wait_until(lambda: listens(self.port), what="Dask's scheduler")
        self.nannies = [
            self._start(
                f"worker-{n}", "worker", self.address, "--nthreads=1", "--memory-limit=0", "--local-directory=."
            )
            for n in range(self._count)
        ]
        wait_until(lambda: len(self.workers()) == self._count, what="Dask's workers")

    def workers(self):
        found = []
        for member in (member for nanny in self.nannies for member in family(nanny.pid)):
            with suppress(psutil.Error):
                found += [member] if "spawn_main" in " ".join(member.cmdline()) else []
        return found

    def _start(self, name, *arguments):
        (home := self._folder / name).mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        command.append("--dashboard-address=127.0.0.1:0")
        return self.enter_context(running(command, self.log, cwd=home, env=self._environment))

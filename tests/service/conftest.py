import os
import subprocess

import pytest

from benchmarks.faults import audit_command
from benchmarks.tiny_cohort import add_heads
from tests.service.servers import seaweedfs


@pytest.fixture(scope="session")
def heads(tmp_path_factory):
    """Five coarse synthetic patients. Not to be changed."""
    folder = tmp_path_factory.mktemp("heads")
    add_heads(folder, range(5))
    return folder


@pytest.fixture(scope="session")
def undisturbed(heads, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    done = subprocess.run(audit_command(heads, out, "--workers=1"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(line.startswith("Auditing: ") for line in done.stderr.splitlines()), "a good run prints only progress"
    return out


@pytest.fixture(scope="session")
def _s3_server(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def bucket(_s3_server, monkeypatch):
    """An empty folder on a real S3 server."""
    from petveil.storage.files import locate
    from petveil.storage.s3 import RetryingS3

    for name, value in _s3_server.items():
        monkeypatch.setenv(name, value)
    RetryingS3.clear_instance_cache()  # a client made earlier has another endpoint
    yield locate(f"s3://archive/{os.urandom(4).hex()}")
    RetryingS3.clear_instance_cache()

"""Reach the Dask cluster that the settings name, or start one on this machine."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from unittest import mock

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.system import MEMORY_LIMIT

from petveil.errors import PetveilError
from petveil.settings import Compute

WORKER_BYTES = 1 << 30
WAIT_FOR_WORKERS_SECONDS = 120
LOCAL_CONFIG = {
    "distributed.scheduler.allowed-failures": 0,  # Workers.submit decides what is tried again
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.worker-ttl": None,
    "distributed.deploy.lost-worker-timeout": "1h",  # or a worker that is slow to respawn is dropped
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "10s",
    # Dask's own threshold hands every freed array back to the kernel, to be paged in again for the next scan.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 128 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}


@contextmanager
def connect(compute: Compute, most: int | None = None) -> Iterator[Client]:
    """A client with at least one worker. `most` caps a local cluster whose size was left to us."""
    with ExitStack() as stack:
        if compute.scheduler:
            yield _join(compute, stack)
        else:
            fitting = max(1, min(CPU_COUNT, MEMORY_LIMIT // (2 * WORKER_BYTES), most or CPU_COUNT))
            yield _start(compute.workers or fitting, stack)


def _join(compute: Compute, stack: ExitStack) -> Client:
    tls = compute.tls
    security = tls and Security(
        require_encryption=True,
        tls_ca_file=str(tls.ca),
        tls_client_cert=str(tls.certificate),
        tls_client_key=str(tls.key),
    )
    try:
        client = stack.enter_context(Client(compute.scheduler, security=security, timeout=15, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise PetveilError(f"cannot reach the Dask scheduler at {compute.scheduler}: {error}") from None
    try:
        client.wait_for_workers(1, timeout=WAIT_FOR_WORKERS_SECONDS)
    except TimeoutError:
        raise PetveilError(f"the Dask scheduler at {compute.scheduler} has no workers") from None
    return client


def _start(workers: int, stack: ExitStack) -> Client:
    stack.enter_context(dask.config.set(LOCAL_CONFIG))
    # A spawned worker would run the caller's script again, unless that looks like an interactive session.
    stack.enter_context(mock.patch.object(sys.modules["__main__"], "__spec__", ModuleSpec("__main__", None)))
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,  # a scheduler runs any code it is sent, and others on this machine can reach loopback
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "http_prefix": "/"},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        local_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="petveil-", ignore_cleanup_errors=True)),
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))

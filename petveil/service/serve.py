"""Serve jobs until told to stop."""

import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from petveil.errors import PetveilError
from petveil.flows.runtime.tracker import NO_TELEMETRY
from petveil.service.prefect_server import running_server
from petveil.settings.service import Job
from petveil.storage.files import write_file
from petveil.storage.store.lock import BusyError, exclusive

POLL_SECONDS = 2
STUCK_SECONDS = 300


class _ProbeServer(ThreadingTCPServer):
    """http.server's own would ask DNS for this machine's name."""

    allow_reuse_address = daemon_threads = True


def serve_jobs(jobs: Sequence[Job], *, port: int, state: Path, health: tuple[str, int] | None) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    os.environ.update(NO_TELEMETRY)
    for name in ("PREFECT_LOGGING_LEVEL", "PREFECT_LOGGING_INTERNAL_LEVEL"):
        os.environ.setdefault(name, "CRITICAL")
    polled_at = time.monotonic()
    with ExitStack() as stack:
        if health:
            stack.enter_context(_answering_probes(health, lambda: time.monotonic() - polled_at < STUCK_SECONDS))
        has_died = (lambda: False) if os.environ.get("PREFECT_API_URL") else _start_own_server(stack, state, port)

        # Prefect reads the environment when it is imported.
        from petveil.service.job_queue import job_queue

        queue = stack.enter_context(job_queue(jobs))
        while not stop.is_set():
            if has_died():
                raise PetveilError(f"the Prefect server has stopped; see {state / 'server.log'}")
            queue.poll()
            polled_at = time.monotonic()
            stop.wait(POLL_SECONDS)


def _start_own_server(stack: ExitStack, state: Path, port: int) -> Callable[[], bool]:
    """Point the environment at a server that keeps its history in `state`. Gives a way to ask if it has died."""
    password = state / "password"
    try:
        stack.enter_context(exclusive(state))
        state.chmod(0o700)
        if not password.exists():
            write_file(password, f"petveil:{secrets.token_urlsafe(18)}\n")
        secret = password.read_text().strip()
    except BusyError:
        raise PetveilError(f"{state}: another `petveil serve` is using this folder; choose another --state") from None
    except OSError as error:
        raise PetveilError(f"{state}: {error.strerror}; choose another --state") from None
    if not secret:
        raise PetveilError(f"{password}: is empty; delete it to have a new password made")
    server = stack.enter_context(running_server(secret, port=port, home=state))
    os.environ.update(server.client_settings, PREFECT_HOME=str(state))
    print(f"Prefect's UI is starting at {server.url}\nIts password is the line in {password}", file=sys.stderr)
    return lambda: server.process.poll() is not None


@contextmanager
def _answering_probes(address: tuple[str, int], is_healthy: Callable[[], bool]) -> Iterator[None]:
    """Healthy means that the loop is turning, even while Prefect is away: a restart would only end good runs."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            self.send_response(404 if self.path != "/health" else 200 if is_healthy() else 503)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    try:
        server = _ProbeServer(address, Probe)
    except OSError as error:
        raise PetveilError(f"cannot answer probes on {address[0]}:{address[1]}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()

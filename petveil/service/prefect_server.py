"""A Prefect server on loopback. It lives while its parent holds its standard input open, so kill -9 leaves none."""

import asyncio
import gc
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import getproxies

from petveil.errors import PetveilError
from petveil.flows.runtime.tracker import NO_TELEMETRY

SERVER_SETTINGS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "30",
}


@dataclass(frozen=True)
class Server:
    url: str
    password: str
    process: subprocess.Popen[bytes]

    @property
    def client_settings(self) -> dict[str, str]:
        return {
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_API_AUTH_STRING": self.password,
            "PREFECT_API_REQUEST_TIMEOUT": "180",
            "PREFECT_CLIENT_CSRF_SUPPORT_ENABLED": "false",
            "PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED": "false",
        }


@contextmanager
def running_server(password: str, *, port: int, home: Path) -> Iterator[Server]:
    """Yields at once: requests queue on the socket until the server accepts them.

    It keeps its history in `home`.
    """
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise PetveilError(f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another") from None
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= NO_TELEMETRY | {"PREFECT_SERVER_API_AUTH_STRING": password}
    environment |= SERVER_SETTINGS | {"PREFECT_HOME": str(home), "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui")}
    _keep_loopback_from_proxies()
    with listener, (home / "server.log").open("wb") as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            env=environment,
            cwd=Path(__file__).parent,  # Prefect would read a .env or prefect.toml in ours
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            umask=0o077,
            start_new_session=True,  # Ctrl-C is ours to handle, and the flow's end must still reach the server
        )
    with process:
        yield Server(url, password, process)


def _keep_loopback_from_proxies() -> None:
    """Prefect's clients obey HTTP_PROXY, and would hand that proxy the password and every request."""
    proxies = getproxies()
    exempt = proxies.pop("no", "")
    if proxies and exempt != "*" and "127.0.0.1" not in exempt.split(","):
        os.environ["no_proxy"] = f"{exempt},127.0.0.1".lstrip(",")  # the lower-case name wins


def _leave_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)


async def _serve(listener: socket.socket) -> None:
    """The app that `prefect server start` serves. That command cannot be handed a socket, and outlives kill -9."""
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(), log_level="error", lifespan="on")
    gc.freeze()
    gc.enable()
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    gc.disable()  # start-up makes no garbage worth the search
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    try:
        asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)  # the other thread holds standard input, which would block an orderly end

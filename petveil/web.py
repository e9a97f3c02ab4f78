"""What petveil's web apps share: listening, serving until stopped, and the checks on every request."""

import hmac
import signal
import socket
import threading
from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from petveil.errors import PetveilError

LOOPBACK = "127.0.0.1"
LARGEST_REQUEST = 16_384
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
INVALID_LINK = "This link is not valid."


def guarded_app(hosts: Collection[str] | None) -> FastAPI:
    """An app that answers only to these host names, at any port so that a tunnel works, and only to its own pages.

    None is for an app behind a proxy, whose names are not known.
    """
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)

    def refusal(request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if hosts is not None and host not in hosts and host.rpartition(":")[0] not in hosts:
            return JSONResponse({"detail": "This server does not answer to that name."}, 403)
        if hosts is not None and origin not in (None, f"{request.url.scheme}://{host}"):
            return JSONResponse({"detail": "This server answers only to its own pages."}, 403)
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > LARGEST_REQUEST:
            return JSONResponse({"detail": f"Send a stated length of {LARGEST_REQUEST} at most."}, 413)
        return None

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = refusal(request) or await proceed(request)
        response.headers.update(HEADERS)
        return response

    return app


def secret_of(authorization: Annotated[str, Header()] = "") -> str:
    """A link keeps its secret after the #, which browsers send to no server, proxy or referrer. The page sends it."""
    return authorization.removeprefix("Bearer ")


def requires(token: str) -> Callable[[str], None]:
    """A dependency that refuses any request without this secret."""

    def check(authorization: Annotated[str, Header()] = "") -> None:
        if not hmac.compare_digest(secret_of(authorization).encode(), token.encode()):
            raise HTTPException(401, INVALID_LINK)

    return check


def listen(host: str, port: int, hint: str) -> socket.socket:
    """`hint` names the options that choose another place."""
    if not host.strip():
        raise PetveilError("--host is empty, which would mean every network")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise PetveilError(f"cannot listen on {host}, port {port}: {error}; see {hint}") from error
    # Without this, each answer waits 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_until_stopped(app: FastAPI, listener: socket.socket, stop: threading.Event | None, **tls: Any) -> None:
    """Until Ctrl-C, SIGTERM or `stop`. In a thread of its own, since a notebook's thread already has an event loop."""
    quiet: dict[str, Any] = {"log_config": None, "log_level": "warning", "access_log": False, "server_header": False}
    server = uvicorn.Server(uvicorn.Config(app, ws="none", timeout_graceful_shutdown=2, **quiet, **tls))
    ended = threading.Event()

    def serve() -> None:
        try:
            server.run([listener])
        finally:
            ended.set()

    in_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main else None
    threading.Thread(target=serve, daemon=True).start()
    try:
        while not (stop and stop.is_set()):
            if ended.wait(0.1):
                raise PetveilError("the server stopped by itself; all that it acknowledged is saved")
    except KeyboardInterrupt:
        pass
    finally:
        server.should_exit = True
        ended.wait()
        if in_main:
            signal.signal(signal.SIGTERM, before)

"""Serve a study until it is stopped."""

import ipaddress
import shlex
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import filelock

from petveil import web
from petveil.errors import PetveilError
from petveil.readers.rating.app import make_app
from petveil.readers.rating.log import RatingLog
from petveil.readers.rating.prepare import prepare
from petveil.readers.rating.records import (
    LINKS,
    LOG,
    PathLike,
    counts,
    export,
    ratings_folder,
    ratings_made,
    write_links,
)
from petveil.readers.rating.study import read_study
from petveil.storage.files import make_folder

MOST_LINKS_SHOWN = 25


def collect(
    study: PathLike,
    *,
    out: PathLike | None = None,
    host: str = web.LOOPBACK,
    port: int = 8471,
    url: str | None = None,
    certificate: PathLike | None = None,
    key: PathLike | None = None,
    stop: threading.Event | None = None,
) -> Path:
    """Serve the rating app until Ctrl-C, SIGTERM or `stop` is set, then export the ratings and return that file.

    `out` is the folder for the ratings and the readers' links; by default it lies beside the study file.
    `url` is the address at which readers reach the server, if a proxy or a host name stands before it.
    """
    study_file = Path(study).expanduser().absolute()
    settings = read_study(study_file)
    folder = Path(out).expanduser().absolute() if out else ratings_folder(study_file)
    _check_certificate(certificate, key)
    with (
        _only_server(folder),
        web.listen(host, port, "--host and --port") as listener,
        RatingLog(folder / LOG, create=True) as log,
    ):
        address = _address(listener, host, url, secure=bool(certificate))
        readers_before = log.secrets()
        with log.transaction():
            prepare(settings, study_file, log)
            log.set_fact("address", address)
        app = make_app(settings, log)
        if left := [name for name in readers_before if name not in settings.readers]:
            _say(f"No longer in the study, so their links are off and their ratings kept: {', '.join(left)}")
        _announce(folder, address, write_links(log), counts(log))
        if not certificate and not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            _say("Warning: this server speaks plain HTTP to the network. Use --certificate, or a proxy with HTTPS.")
        web.serve_until_stopped(app, listener, stop, ssl_certfile=certificate, ssl_keyfile=key)
        state = counts(log)
    ratings = export(folder)
    _say(f"Stopped with {ratings_made(state)}. To analyse them:")
    _say(f"  petveil readers analyze {shlex.quote(str(ratings))} --scale {state['scale']} --out analysis")
    return ratings


@contextmanager
def _only_server(folder: Path) -> Iterator[None]:
    """A second server could change the pairs under the first. The lock ends with its process, however that ends."""
    lock = filelock.FileLock(folder / "server.lock", mode=0o600, blocking=False)
    try:
        make_folder(folder)
        lock.acquire()
    except filelock.Timeout as error:
        raise PetveilError(f"{folder}: this study is already being served; stop that server first") from error
    except OSError as error:
        raise PetveilError(f"{folder}: {error.strerror}; choose another folder with --out") from error
    try:
        yield
    finally:
        lock.release()


def _address(listener: socket.socket, host: str, url: str | None, *, secure: bool) -> str:
    if url:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.netloc or "#" in url or "?" in url:
            raise PetveilError(f"--url must look like https://example.org/study/, not {url}")
        return url.rstrip("/") + "/"
    bound, port = listener.getsockname()[:2]
    name = socket.gethostname() if ipaddress.ip_address(bound).is_unspecified else host
    return f"{'https' if secure else 'http'}://{f'[{name}]' if ':' in name else name}:{port}/"


def _check_certificate(certificate: PathLike | None, key: PathLike | None) -> None:
    if key and not certificate:
        raise PetveilError("--key needs --certificate")
    if certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key)
        except OSError as error:
            raise PetveilError(f"{certificate}: cannot load it with its key, both in PEM: {error}") from error


def _announce(folder: Path, address: str, links: dict[str, str], state: dict[str, Any]) -> None:
    _say(f"{state['pairs']:,} pairs, {len(links):,} readers; {ratings_made(state)}.")
    _say(f"Each reader's secret link is in {folder / LINKS}")
    # Anything but a terminal may be a log, which is no place for secrets.
    if sys.stderr.isatty() and len(links) <= MOST_LINKS_SHOWN:
        for name, link in links.items():
            _say(f"  {name}: {link}")
    _say(f"Serving at {address} until Ctrl-C. Each rating is saved as it is made.")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)

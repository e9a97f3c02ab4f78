"""Requests to a stand-in for S3, on loopback, that fails as it is told to."""

import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import s3fs
from botocore.retries.standard import ExponentialBackoff

from petveil.errors import PetveilError
from petveil.storage.files import locate, output_errors, read_range, write_file
from petveil.storage.s3 import RetryingS3
from tests.service.servers import s3_environment

CONTENT = b"voxels"
CODES = {500: "InternalError", 503: "SlowDown", 403: "AccessDenied"}
REQUESTS = {
    "HEAD": lambda path: path.stat(),
    "GET": lambda path: read_range(path, 0, len(CONTENT)),
    "PUT": lambda path: write_file(path, CONTENT),
}


class Answering(BaseHTTPRequestHandler):
    """Each request meets the next of `faults`: a status, a dropped connection, or half an answer."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(self.command)
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.close_connection = True
        if fault == "drop":
            return
        content = b"" if self.command == "PUT" else CONTENT
        body = f"<Error><Code>{CODES[fault]}</Code></Error>".encode() if fault in CODES else content
        self.send_response(fault if fault in CODES else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:3] if fault == "half" else body)

    do_HEAD = do_GET = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """`pauses` are the longest that the client would have waited; it does not."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Answering) as server:
        server.asked, server.faults, server.pauses = [], [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, value in s3_environment(server.server_port).items():
            monkeypatch.setenv(name, value)
        delay = ExponentialBackoff.delay_amount

        def noted(backoff, context):
            backoff._random = lambda: 1
            server.pauses.append(delay(backoff, context))
            return 0.001

        monkeypatch.setattr(ExponentialBackoff, "delay_amount", noted)
        RetryingS3.clear_instance_cache()
        # As a worker receives it.
        server.path = pickle.loads(pickle.dumps(locate("s3://archive/folder") / "scan"))
        yield server
        server.shutdown()
        RetryingS3.clear_instance_cache()


@pytest.mark.parametrize("fault", [500, 503])
@pytest.mark.parametrize("method", REQUESTS)
def test_nine_failures_are_ridden_out_with_longer_and_longer_pauses(server, method, fault):
    server.faults += [fault] * 9
    REQUESTS[method](server.path)
    assert server.asked == [method] * 10
    assert server.pauses == sorted(server.pauses) and server.pauses[-1] > 10


@pytest.mark.parametrize(("fault", "tries"), [(500, 10), (503, 10), ("drop", 10), (403, 1)])
@pytest.mark.parametrize("method", REQUESTS)
def test_tries_do_not_multiply(server, method, fault, tries):
    server.faults += [fault] * 1000
    with pytest.raises(PetveilError, match="s3://archive/folder"), output_errors(server.path):
        REQUESTS[method](server.path)
    assert len(server.pauses) == tries - 1
    # Within one try, aiohttp sends a request once more if its connection closes without a word.
    assert len(server.asked) == tries * (2 if fault == "drop" else 1)
    assert fault == 503 or sum(server.pauses) < 30


def test_an_answer_that_breaks_off_is_asked_for_again(server):
    server.faults.append("half")
    assert REQUESTS["GET"](server.path) == CONTENT


def test_the_callers_own_s3fs_is_left_alone(server):
    assert type(server.path.fs) is not s3fs.S3FileSystem and s3fs.S3FileSystem.retries > 1

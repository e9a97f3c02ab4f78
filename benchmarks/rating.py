"""Time the rating app: start-up, saving a rating beside a bare SQLite commit, and a large study's deal."""

import asyncio
import json
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import psutil

from petveil.readers.rating import records

COMMAND = [sys.executable, "-c", "from petveil.cli import main; main()", "readers", "collect", "--port", "0"]


@contextmanager
def serving(label: str, *arguments: str | Path) -> Iterator[psutil.Process]:
    began = time.perf_counter()
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr and any(line.startswith("Serving") for line in server.stderr)
            process = psutil.Process(server.pid)
            print(
                f"{label}: serving after {time.perf_counter() - began:.1f} s, {sum(process.cpu_times()[:2]):.1f} s CPU"
            )
            yield process
        finally:
            server.terminate()
            server.communicate()


async def rate(link: str, count: int) -> list[float]:
    """Rate without pause. A bare client, since an HTTP library would take more CPU than the server does."""
    address, secret = link.split("/#")
    incoming, outgoing = await asyncio.open_connection(*address.removeprefix("http://").split(":"))

    async def post(path: str, content: dict) -> dict:
        body = json.dumps(content)
        head = f"Host: bench\r\nAuthorization: Bearer {secret}\r\nContent-Type: application/json"
        outgoing.write(f"POST /api/{path} HTTP/1.1\r\n{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        length = (await incoming.readuntil(b"\r\n\r\n")).split(b"content-length: ")[1].split()[0]
        return json.loads(await incoming.readexactly(int(length)))

    turn, waits = await post("start", {}), []
    for _ in range(count):
        began = time.perf_counter()
        turn = await post("ratings", {"ticket": turn["ticket"], "scores": {"overall": 5}, "seconds": 1})
        waits.append(time.perf_counter() - began)
    outgoing.close()
    return waits


async def time_saves(links: list[str], server: psutil.Process) -> None:
    began, cpu = time.perf_counter(), sum(server.cpu_times()[:2])
    waits = np.concatenate(await asyncio.gather(*(rate(link, 600 // len(links)) for link in links)))
    median, slow = np.percentile(waits, [50, 99]) * 1000
    each = (sum(server.cpu_times()[:2]) - cpu) / len(waits) * 1000
    rate_per_second = len(waits) / (time.perf_counter() - began)
    print(
        f"  {len(links)} at once: {median:.1f} ms a save (p99 {slow:.0f}), {each:.1f} ms CPU, {rate_per_second:.0f}/s"
    )


def time_bare_commit(folder: Path) -> None:
    with closing(sqlite3.connect(folder / "bare.sqlite", isolation_level=None)) as db:
        db.executescript("PRAGMA synchronous = EXTRA; CREATE TABLE t (x)")
        began = time.perf_counter()
        for number in range(200):
            db.execute("INSERT INTO t VALUES (?)", (number,))
    print(f"  a bare durable commit: {(time.perf_counter() - began) / 200 * 1000:.1f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label in ("Example, first start", "Example, restart"):
            with serving(label, "--example", folder / "example.toml"):
                pass
        chance = np.random.default_rng(0)
        for number in range(1000):
            PIL.Image.fromarray(chance.integers(0, 256, (192, 192), np.uint8)).save(folder / f"{number}.png")
        study = folder / "large.toml"
        study.write_text('readers = 50\npairs.readers_per_pair = 3\nimages = [{path = "*.png"}]')
        with serving("1,000 images, 1.5 million ratings to deal", study):
            pass
        print(f"  peak memory {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")
        with serving("The same, restart", study) as server:
            links = list(records.links(study).values())
            for readers in (1, 20):
                asyncio.run(time_saves(links[:readers], server))
        time_bare_commit(folder)


if __name__ == "__main__":
    main()

"""Time every command and Python function, start-up included, on a small and a large input made from a seed.

Prints a Markdown table. CPU time counts every child process. Each row runs once before it is timed, so that Numba's
kernels are compiled, as they are after any earlier run.
"""

import argparse
import io
import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import NamedTuple

import httpx
import numpy as np
import PIL.Image
import psutil

from benchmarks.landmark_matchers import faces
from benchmarks.measuring import petveil
from benchmarks.rating import serving
from benchmarks.readers_speed import write_ratings
from petveil.pipeline.matching.landmarks import MATCHERS
from petveil.readers.rating.log import RatingLog
from petveil.readers.rating.records import LOG
from petveil.readers.rating.serve import collect

#: Times each statement in turn in a new interpreter, so the first pays for the imports.
CALLER = """
import json, psutil, resource, sys, threading, time
def children():
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    living = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return ended.ru_utime + ended.ru_stime + living
already = threading.Event()
already.set()
costs = []
for statement in sys.argv[1:]:
    others, own, wall = children(), time.process_time(), time.monotonic()
    import petveil
    exec(statement)
    wall, own = time.monotonic() - wall, time.process_time() - own
    costs.append((own + children() - others, wall))
print(json.dumps(costs))
"""


class Seconds(NamedTuple):
    cpu: float
    wall: float

    def __str__(self) -> str:
        return "{} ({})".format(*(f"{value:.0f}" if value >= 9.95 else f"{value:.2g}" for value in self))


class Size(NamedTuple):
    patients: int
    images: int
    readers: int
    iterations: int
    queries: int
    gallery: int


class Row(NamedTuple):
    """In both templates, {out} is a new folder, and a row's name is what its command wrote.

    The words of `collect` are those after the command's own, which `serving` supplies.
    """

    command: str | None
    call: str | None
    has_sizes: bool = True


SIZES = {"small": Size(5, 19, 3, 1000, 10, 10), "large": Size(40, 100, 20, 10_000, 100, 1000)}
ROWS = {
    "help": Row("--help", None, has_sizes=False),
    "version": Row("--version", None, has_sizes=False),
    "phantom": Row(
        "phantom {out} --patients {patients} --seed {seed}", "petveil.phantom({out}, patients={patients}, seed={seed})"
    ),
    "demo": Row("demo --out {out} --patients {patients}", "petveil.demo({out}, patients={patients})"),
    "audit": Row("audit {phantom} --out {out}", "petveil.audit({phantom}, {out})"),
    "audit-again": Row("audit {phantom} --out {audit}", "petveil.audit({phantom}, {audit})"),
    "status": Row("status {audit}", "petveil.status({audit})"),
    "deface": Row("deface {phantom} --out {out}", "petveil.deface({phantom}, {out})"),
    "verify": Row("verify {deface}", "petveil.verify({deface})"),
    "forget": Row("forget {deface} {patient}", "petveil.forget({deface}, {patient})"),
    "serve": Row("serve {phantom} --out {out} --state {out} --port 0", None, has_sizes=False),
    "simulate": Row(
        "readers simulate --iterations {iterations} --out {out}",
        "petveil.readers.simulate(iterations={iterations}, out={out})",
    ),
    "analyze": Row("readers analyze {ratings} --out {out}", "petveil.readers.analyze({ratings}, out={out})"),
    "plan": Row("readers plan {ratings} --out {out}", "petveil.readers.plan({ratings}, out={out})"),
    "collect": Row("{study} --out {out}", "petveil.readers.collect({study}, out={out}, port=0, stop=already)"),
    **{
        name: Row(f"readers {name} {{rated}}", f"petveil.readers.{name}({{rated}})")
        for name in ("export", "progress", "links")
    },
    **{
        name: Row(None, f"import numpy; petveil.distance_matrix(**numpy.load({{landmarks}}), matcher={name!r})")
        for name in MATCHERS
    },
}
LABELS = {
    "help": "`--help`",
    "version": "`--version`",
    "audit-again": "`audit`, with nothing to do",
    "serve": "`serve`, until Prefect answers",
    "collect": "`readers collect`, start-up",
    **{name: f"`readers {name}`" for name in ("simulate", "analyze", "plan", "export", "progress", "links")},
    **{name: f"`distance_matrix`, `{name}`" for name in MATCHERS},
}


@dataclass
class Inputs:
    """What the templates name, each made when it is first needed."""

    folder: Path
    size: Size
    seed: int

    def __post_init__(self) -> None:
        self.folder.mkdir()
        self.outs, self.patients = itertools.count(), itertools.count()
        self.written: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        """Quoted so that the shell's rules and Python's read it alike."""
        if name in ROWS:
            if name not in self.written:
                self.time_command(name)
            return self.written[name]
        if name == "out":
            return repr(str(self.folder / f"out-{next(self.outs)}"))
        if name == "patient":
            return repr(f"PETCT_{next(self.patients):05}")
        value = getattr(self.size if name in Size._fields else self, name)
        return repr(str(value) if isinstance(value, Path) else value)

    @cached_property
    def ratings(self) -> Path:
        write_ratings(path := self.folder / "ratings.csv", self.size.images, self.size.readers)
        return path

    @cached_property
    def study(self) -> Path:
        random = np.random.default_rng(self.seed)
        for number in range(self.size.images):
            PIL.Image.fromarray(random.integers(0, 256, (192, 192), np.uint8)).save(self.folder / f"{number}.png")
        (path := self.folder / "study.toml").write_text(f'readers = {self.size.readers}\nimages = [{{path = "*.png"}}]')
        return path

    @cached_property
    def rated(self) -> Path:
        """The study, with every pair rated by every reader."""
        (already := Event()).set()
        folder = collect(self.study, port=0, stop=already).parent
        with RatingLog(folder / LOG) as log, log.transaction():
            for reader, _ in [found for secret in log.secrets().values() if (found := log.reader_with(secret))]:
                log.finish_guide(reader)
                while ticket := log.turn(reader).ticket:
                    log.rate(reader, ticket, {"overall": 5}, 4.5)
        return folder

    @cached_property
    def landmarks(self) -> Path:
        random = np.random.default_rng(self.seed)
        found = faces(16, random)
        queries, gallery = (
            random.normal(random.choice(found, count), 0.002) for count in (self.size.queries, self.size.gallery)
        )
        np.savez(path := self.folder / "landmarks.npz", queries=queries, gallery=gallery)
        return path

    def time_command(self, name: str) -> Seconds:
        out = self["out"]
        arguments = shlex.split(str(ROWS[name].command).replace("{out}", out, 1).format_map(self))
        self.written[name] = out
        if name in SERVERS:
            return SERVERS[name](arguments)
        cost = petveil(*arguments)
        return Seconds(cost.cpu, cost.wall)


def time_collect(arguments: list[str]) -> Seconds:
    began = time.monotonic()
    with redirect_stdout(io.StringIO()), serving("", *arguments) as server:
        return Seconds(sum(server.cpu_times()[:4]), time.monotonic() - began)


def time_serve(arguments: list[str]) -> Seconds:
    began = time.monotonic()
    with psutil.Popen([sys.executable, "-m", "petveil", *arguments], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if "is starting at" in line).split()[-1]
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(address, timeout=60, trust_env=False)
                    family = (server, *server.children(recursive=True))
                    return Seconds(sum(sum(member.cpu_times()[:4]) for member in family), time.monotonic() - began)
                time.sleep(0.1)
            sys.exit(f"petveil serve stopped: {server.stderr.read()}")
        finally:
            server.terminate()
            server.communicate()


SERVERS = {"collect": time_collect, "serve": time_serve}


def time_calls(call: str, inputs: list[Inputs]) -> list[Seconds]:
    statements = [call.format_map(one) for one in inputs]
    done = subprocess.run([sys.executable, "-c", CALLER, *statements], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{statements}\n{done.stderr[-2000:]}")
    return [Seconds(*cost) for cost in json.loads(done.stdout)]


def time_row(name: str, inputs: list[Inputs]) -> list[Seconds | str]:
    """The command on each input; then the function's first call, and a warm call on each input."""
    row, small = ROWS[name], inputs[0]
    commands, calls = [], []
    if row.command:
        small.time_command(name)
        commands = [one.time_command(name) for one in (inputs if row.has_sizes else [small])]
    elif row.call:
        time_calls(row.call, [small])
    if row.call:
        calls = time_calls(row.call, [small, *inputs])
    return [*commands, *[""] * (len(SIZES) - len(commands)), *calls, *[""] * (1 + len(SIZES) - len(calls))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--small", action="store_true", help="leave out the large inputs")
    parser.add_argument("--seed", type=int, default=11)
    options = parser.parse_args()
    os.environ.pop("PREFECT_API_URL", None)  # the figures are those of a machine with no set-up
    small, large = SIZES.values()
    print(
        f"Seconds of CPU time, and of wall time in brackets, on {psutil.cpu_count()} cores. Small and large are "
        f"{small.patients} and {large.patients} synthetic patients; {small.iterations:,} and {large.iterations:,} "
        f"iterations of the paper's sweep; {small.readers} and {large.readers} readers of every pair of "
        f"{small.images} and {large.images} images; and {small.queries} × {small.gallery} and "
        f"{large.queries} × {large.gallery:,} faces.\n\n"
        "| | Command, small | Large | Python, first call with import | Warm, small | Large |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Inputs(Path(folder, name), size, options.seed) for name, size in SIZES.items()]
        for name in (name for name in ROWS if name in options.rows):
            cells = [LABELS.get(name, f"`{name}`"), *time_row(name, inputs[:1] if options.small else inputs)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

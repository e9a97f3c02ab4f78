"""Run a command, and count the CPU time and memory of every process that it starts."""

import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    largest_mb: float
    #: The part of `cpu` that the kernel spent. A virtual machine pays dearly for each page that it first touches.
    kernel: float = 0

    def __str__(self) -> str:
        return f"{self.cpu:.1f} s CPU, {self.wall:.1f} s wall, largest process {self.largest_mb:.0f} MB"


def measure(*command: object, allowed: tuple[int, ...] = (0, 1)) -> Cost:
    """Children that were waited for are in the kernel's count; any that outlives its parent is sampled."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    errors = tempfile.TemporaryFile()  # noqa: SIM115
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=errors)
    sampled: dict[int, float] = {}
    largest = 0.0
    while process.poll() is None:
        with suppress(psutil.Error):
            for member in (process, *process.children(recursive=True)):
                sampled[member.pid] = sum(member.cpu_times()[:2])
                largest = max(largest, _peak_mb(member))
        time.sleep(0.1)
    if process.returncode not in allowed:
        errors.seek(0)
        sys.exit(f"exit {process.returncode}: {' '.join(map(str, command))}\n{errors.read().decode()[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    counted = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(
        max(counted, sum(sampled.values())), time.monotonic() - started, largest, after.ru_stime - before.ru_stime
    )


def petveil(*arguments: object) -> Cost:
    return measure(sys.executable, "-m", "petveil", *arguments)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_summary(out: Path) -> dict[str, Any]:
    return json.loads((out / "summary.json").read_text())


def linked_cohort(studies: list[Path], folder: Path) -> Path:
    """A cohort of some of another's studies, without copying them."""
    for study in studies:
        (folder / study.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / study.parent.name / study.name).symlink_to(study.resolve())
    return folder


def _peak_mb(process: psutil.Process) -> float:
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return int(line.split()[1]) / 1024
    return process.memory_info().rss / 2**20

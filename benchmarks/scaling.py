"""How an audit scales with workers and with the cohort.

python -m benchmarks.scaling workers COHORT   two workers against one; needs two idle cores
python -m benchmarks.scaling size [N [HEADS]] N tiny studies against a tenth as many, and a rerun of each
python -m benchmarks.scaling grow [PATIENTS]  one patient added to that many
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.faults import audit_command, finished_scans
from benchmarks.tiny_cohort import add_blobs, add_heads

PEOPLE = 300


@dataclass
class Cost:
    """`flow_cpu` and `flow_bytes` are the orchestrating process's; `all_cpu` adds the workers and Prefect's server."""

    seconds: float
    flow_cpu: float
    all_cpu: float
    flow_bytes: int
    run: dict[str, Any]

    def __str__(self) -> str:
        return (
            f"{self.seconds:7.2f} s; CPU {self.all_cpu:6.1f} s, of which orchestration {self.flow_cpu:5.1f} s; "
            f"its peak memory {self.flow_bytes >> 20} MB; computed {self.run['computed']} files, "
            f"{self.run['tiles']} tiles"
        )


def audit(cohort: Path, out: Path, workers: int = 2) -> Cost:
    started, before, flow_cpu, flow_bytes = time.monotonic(), sum(os.times()[2:4]), 0.0, 0
    command = audit_command(cohort, out, f"--workers={workers}")
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as flow:
        while flow.poll() is None:
            with suppress(psutil.Error):
                flow_cpu, flow_bytes = sum(flow.cpu_times()[:2]), max(flow_bytes, flow.memory_info().rss)
            time.sleep(0.03)
        assert flow.returncode == 0, f"{command} exited {flow.returncode}"
    seconds, all_cpu = time.monotonic() - started, sum(os.times()[2:4]) - before
    return Cost(seconds, flow_cpu, all_cpu, flow_bytes, json.loads((out / "summary.json").read_text())["run"])


def throughput(out: Path, warm_up: int) -> float:
    """Files a second, from when the first `warm_up` were done, and with them the imports and compiling, to the last."""
    done_at = sorted(path.stat().st_mtime for path in out.glob("store.zarr/scans/*/zarr.json"))
    return (len(done_at) - warm_up) / (done_at[-1] - done_at[warm_up - 1])


def workers(folder: Path, cohort: str) -> None:
    rates = []
    for count in (1, 2):
        busy_before = _machine_cpu()
        cost = audit(Path(cohort), out := folder / str(count), count)
        others = (_machine_cpu() - busy_before - cost.all_cpu) / cost.seconds
        rates.append(throughput(out, warm_up=cost.run["computed"] // 4))
        print(f"{count} workers: {rates[-1]:.2f} files/s; {cost}; other programs kept {others:.2f} cores busy")
    print(f"Two workers give {rates[1] / rates[0]:.2f} times the throughput of one.")


def size(folder: Path, studies: str = "10000", heads: str = "0") -> None:
    print(f"Of {studies} studies, {heads} are a coarse PET and CT of a head, and the rest one mask of 16³ voxels.")
    for share in (10, 1):
        count, with_head = int(studies) // share, int(heads) // share
        cohort, out = folder / "cohort", folder / str(count)
        add_heads(cohort, range(with_head), people=PEOPLE)
        add_blobs(cohort, range(int(heads), int(heads) + count - with_head))
        first, again = audit(cohort, out), audit(cohort, out)
        print(f"{count:6} studies: {first}\n         again: {again}; {again.seconds / first.seconds:.2%} of the first")


def grow(folder: Path, patients: str = "1000") -> None:
    """Every patient has a head, and is a different person."""
    cohort, grown, fresh, count = folder / "cohort", folder / "grown", folder / "fresh", int(patients)
    add_heads(cohort, range(count))
    print(f"{count} patients: {audit(cohort, grown)}")
    before, tiles = finished_scans(grown), _tiles(grown)
    add_heads(cohort, range(count, count + 1))
    print(f"one more: {audit(cohort, grown)}")
    untouched = before.items() <= finished_scans(grown).items() and tiles.items() <= _tiles(grown).items()
    print(f"afresh:   {audit(cohort, fresh)}")
    ranks = [[row.split(",")[:6] for row in (out / "matches.csv").read_text().splitlines()] for out in (grown, fresh)]
    same_file = (grown / "matches.csv").read_bytes() == (fresh / "matches.csv").read_bytes()
    print(
        f"Old scans and tiles untouched: {untouched}. Ranks equal: {ranks[0] == ranks[1]}. Distances too: {same_file}."
    )


def _tiles(out: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in out.glob("store.zarr/matrices/*/*-*/zarr.json")}


def _machine_cpu() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"workers": workers, "size": size, "grow": grow}[sys.argv[1]](Path(scratch), *sys.argv[2:])

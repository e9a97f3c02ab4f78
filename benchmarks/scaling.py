"""How an audit scales with workers and with the cohort.

python -m benchmarks.scaling workers COHORT   two workers against one; needs two idle cores
python -m benchmarks.scaling size [N [HEADS]] N tiny studies against a tenth as many, and a rerun of each
python -m benchmarks.scaling grow [PATIENTS]  one patient added to that many
"""

import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.faults import finished_scans
from benchmarks.measuring import Cost, measure, read_rows, read_summary
from benchmarks.tiny_cohort import add_blobs, add_heads

PEOPLE = 300
# The command line, which at its end notes what its own process used: the flow's and Dask's scheduler's share.
NOTING_USAGE = """
import atexit, pathlib, sys, time
from petveil.cli import main
note = pathlib.Path(sys.argv.pop())
peak_mb = lambda: int(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
atexit.register(lambda: note.write_text(f"{time.process_time():.1f} s CPU in {peak_mb()} MB"))
main()
"""


def audit(label: str, cohort: Path, out: Path, workers: int = 2) -> Cost:
    usage = out.with_suffix(".usage")
    arguments = ("audit", cohort, "--out", out, "--workers", workers)
    cost = measure(sys.executable, "-c", NOTING_USAGE, *arguments, usage, allowed=(0,))
    run = read_summary(out)["run"]
    print(f"{label}: {cost}; orchestration {usage.read_text()}; {run['computed']} files, {run['tiles']} tiles computed")
    return cost


def throughput(out: Path, warm_up: int) -> float:
    """Files a second, from when the first `warm_up` were done, and with them the imports and compiling, to the last."""
    done_at = sorted(path.stat().st_mtime for path in out.glob("store.zarr/scans/*/zarr.json"))
    return (len(done_at) - warm_up) / (done_at[-1] - done_at[warm_up - 1])


def workers(folder: Path, cohort: str) -> None:
    rates = []
    for count in (1, 2):
        busy_before = _machine_cpu()
        cost = audit(f"{count} workers", Path(cohort), out := folder / str(count), count)
        others = (_machine_cpu() - busy_before - cost.cpu) / cost.wall
        rates.append(throughput(out, warm_up=read_summary(out)["run"]["computed"] // 4))
        print(f"  {rates[-1]:.2f} files/s; other programs kept {others:.2f} cores busy")
    print(f"Two workers give {rates[1] / rates[0]:.2f} times the throughput of one.")


def size(folder: Path, studies: str = "10000", heads: str = "0") -> None:
    print(f"Of {studies} studies, {heads} are a coarse PET and CT of a head, and the rest one mask of 16³ voxels.")
    for share in (10, 1):
        count, with_head = int(studies) // share, int(heads) // share
        cohort, out = folder / "cohort", folder / str(count)
        add_heads(cohort, range(with_head), people=PEOPLE)
        add_blobs(cohort, range(int(heads), int(heads) + count - with_head))
        first, again = audit(f"{count} studies", cohort, out), audit("  again", cohort, out)
        print(f"  {again.wall / first.wall:.2%} of the first run's time")


def grow(folder: Path, patients: str = "1000") -> None:
    """Every patient has a head, and is a different person."""
    cohort, grown, fresh, count = folder / "cohort", folder / "grown", folder / "fresh", int(patients)
    add_heads(cohort, range(count))
    audit(f"{count} patients", cohort, grown)
    before, tiles = finished_scans(grown), _tiles(grown)
    add_heads(cohort, range(count, count + 1))
    audit("one more", cohort, grown)
    untouched = before.items() <= finished_scans(grown).items() and tiles.items() <= _tiles(grown).items()
    audit("afresh", cohort, fresh)
    ranks = [[row["rank"] for row in read_rows(out / "matches.csv")] for out in (grown, fresh)]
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

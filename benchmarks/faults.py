"""Break audits on purpose, run them again, and compare with an undisturbed one.

Run as `python -m benchmarks.faults [KILLS] [SEED]`. Needs SeaweedFS's `weed` on PATH, and `unshare` for a small disk.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.tiny_cohort import add_heads
from petveil.storage.files import Location, locate, write_file
from petveil.storage.listing import list_files
from tests.service.servers import Cable, DaskCluster, running, s3_environment, seaweedfs, wait_until

PATIENTS = 12
VICTIMS = ("worker", "scheduler", "flow")


@dataclass
class Trial:
    """`finished` scans were done when the fault struck; `recomputed` counts those whose files were written again."""

    first_exit: int
    second_exit: int
    finished: int
    recomputed: int
    is_equal: bool
    leftovers: int
    log: str

    @property
    def has_passed(self) -> bool:
        clean = not (self.second_exit or self.recomputed or self.leftovers or "Traceback" in self.log)
        return self.is_equal and clean

    def __str__(self) -> str:
        return (
            f"exit {self.first_exit}, then {self.second_exit}; {self.finished} scans finished, {self.recomputed} "
            f"computed again; {self.leftovers} leftovers; results {'equal' if self.is_equal else 'DIFFER'}"
        ) + ("" if self.has_passed else f"\nFAILED\n{self.log}")


def audit_command(cohort: Location, out: Location, *options: str) -> list[str]:
    return [sys.executable, "-m", "petveil", "audit", str(cohort), "--out", str(out), *options]


def results(out: Location) -> dict[str, Any]:
    tables = {name: (out / name).read_bytes() for name in ("scans.csv", "matches.csv")}
    sheets = {name: (out / "review" / name).read_bytes() for name in list_files(out / "review")}
    sheets["index.html"] = re.sub(rb"\d{4}-\d\d-\d\d", b"", sheets["index.html"])  # a trial may pass midnight
    return tables | sheets | json.loads((out / "summary.json").read_bytes()) | {"run": None}


def finished_scans(out: Location) -> dict[str, dict[str, str]]:
    """For each scan that has its receipt, the size and time of each file that it vouches for."""
    folder = out / "store.zarr" / "scans"
    files = list_files(folder) if folder.is_dir() else {}
    scans: dict[str, dict[str, str]] = {
        path.split("/")[0]: {} for path in files if path.count("/") == 1 and path.endswith("/zarr.json")
    }
    # A listing takes time, and can hold a receipt without a file that came just before it.
    for path, entry in list_files(folder).items() if scans else ():
        if path.count("/") > 1 and path.split("/")[0] in scans:
            scans[path.split("/")[0]][path] = f"{entry.stamp}:{entry.modified}"
    return scans


def leftovers(out: Location) -> int:
    if isinstance(out, Path):
        return len(list(out.rglob("*.partial")))
    bucket, _, key = out.path.partition("/")
    return len(out.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{key}/").get("Uploads", []))


def trial(
    command: list[str],
    out: Location,
    expected: dict[str, Any],
    *,
    after_scans: int,
    strike: Callable[[subprocess.Popen[bytes]], object],
    mend: Callable[[], object] = lambda: None,
    environment: dict[str, str] | None = None,
) -> Trial:
    """Strike once so many scans are finished, let the run end, mend, and run it again."""
    with tempfile.NamedTemporaryFile() as file:
        log, env = Path(file.name), os.environ | (environment or {})
        with running(command, log, env=env) as flow:
            wait_until(lambda: flow.poll() is not None or len(finished_scans(out)) >= after_scans)
            finished = finished_scans(out)
            strike(flow)
            first_exit = flow.wait(400)
        by_its_end = finished_scans(out)
        mend()
        with running(command, log, env=env) as flow:
            second_exit = flow.wait(400)
        now = finished_scans(out)
        again = {scan for then in (finished, by_its_end) for scan, files in then.items() if now.get(scan) != files}
        is_equal = second_exit == 0 and results(out) == expected
        return Trial(first_exit, second_exit, len(finished), len(again), is_equal, leftovers(out), log.read_text())


def kill(victim: str, cluster: DaskCluster, cohort: Location, out: Location, expected: Any, seed: int) -> Trial:
    """Workers are restarted by their nannies, and the scheduler as Kubernetes would."""
    chance = random.Random(seed)

    def strike(flow: subprocess.Popen[bytes]) -> None:
        time.sleep(chance.uniform(0, 0.3))
        if victim == "flow":
            flow.kill()
        elif victim == "worker":
            chance.choice(cluster.workers()).kill()
        else:
            cluster.scheduler.kill()
            time.sleep(chance.uniform(0, 2))
            cluster.restart()

    command = audit_command(cohort, out, "--scheduler", cluster.address)
    after_scans = chance.randint(1, expected["cohort"]["files"])
    return trial(command, out, expected, after_scans=after_scans, strike=strike)


def cut_s3(cohort: Location, out: Location, expected: Any, seconds: float | None) -> Trial:
    """For so many seconds, or else until the run has given up."""
    with closing(Cable(int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]))) as cable:

        def mend() -> None:
            cable.is_cut = False

        def strike(_: object) -> None:
            cable.cut()
            if seconds:
                time.sleep(seconds)
                mend()

        command, through_cable = audit_command(cohort, out, "--workers=2"), s3_environment(cable.port)
        return trial(command, out, expected, after_scans=3, strike=strike, mend=mend, environment=through_cable)


def fill_disk(cohort: Path, undisturbed: Path, disk: Path) -> Trial:
    """In a mount namespace of its own, on a disk that holds half of the results."""
    disk.mkdir()
    command = ["unshare", "-rm", sys.executable, "-m", "benchmarks.faults", "disk", cohort, undisturbed, disk]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parents[1])
    return Trial(**json.loads(done.stdout))


def _on_small_disk(cohort: Path, undisturbed: Path, disk: Path) -> Trial:
    size = sum(path.stat().st_blocks * 512 for path in undisturbed.rglob("*") if path.is_file())
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size // 2}", "tmpfs", disk], check=True)
    return trial(
        audit_command(cohort, disk / "out", "--workers=1"),
        disk / "out",
        results(undisturbed),
        after_scans=1,
        strike=lambda _: None,
        mend=lambda: subprocess.run(["mount", "-o", f"remount,size={size * 2}", disk], check=True),
    )


def upload(folder: Path, to: Location) -> Location:
    for path in list_files(folder):
        write_file(to / path, (folder / path).read_bytes())
    return to


def main(kills: int = 20, seed: int = 0) -> None:
    trials = []

    def report(name: str, done: Trial) -> None:
        trials.append(done)
        print(f"{name:34}{done}", flush=True)

    with tempfile.TemporaryDirectory() as name, seaweedfs(Path(name) / "s3") as environment:
        os.environ.update(environment)
        folder, bucket = Path(name), locate("s3://archive/faults")
        add_heads(local := folder / "cohort", range(PATIENTS))
        remote = upload(local, bucket / "cohort")
        subprocess.run(audit_command(local, folder / "undisturbed"), check=True, capture_output=True)
        expected = results(folder / "undisturbed")
        with DaskCluster(folder) as cluster:
            for number in range(kills):
                victim, is_remote = VICTIMS[number % 3], number % 4 == 3
                cohort, out = (remote, bucket / str(number)) if is_remote else (local, folder / str(number))
                name = f"{number + 1}. kill the {victim}{', on S3' * is_remote}"
                report(name, kill(victim, cluster, cohort, out, expected, 1000 * seed + number))
        report("cut S3 off for 10 s", cut_s3(remote, bucket / "brief", expected, 10))
        report("cut S3 off until the run stops", cut_s3(remote, bucket / "long", expected, None))
        report("fill the disk", fill_disk(local, folder / "undisturbed", folder / "disk"))
    print(f"{sum(done.has_passed for done in trials)} of {len(trials)} passed, on synthetic studies.")
    sys.exit(not all(done.has_passed for done in trials))


if __name__ == "__main__":
    if sys.argv[1:2] == ["disk"]:
        print(json.dumps(vars(_on_small_disk(*map(Path, sys.argv[2:])))))
    else:
        main(*map(int, sys.argv[1:]))

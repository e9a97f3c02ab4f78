"""The published study's whole matrix, 853 PETs by 853 CTs and 10,168 photos, through the store's tiles.

python -m benchmarks.paper_matrix FOLDER [WORKERS]

Every face is synthetic. A person's "CT" is a clean picture, and their "PET" a blurred, noisy one in another pose.
"""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from scipy.ndimage import gaussian_filter

from benchmarks.paper_portraits import PUBLISHED_PHOTOS, portrait, write_portraits
from petveil import phantom
from petveil.flows.matching import match
from petveil.flows.paper.photos import landmark_photos
from petveil.flows.run import Run, open_run
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.pipeline.pictures.landmarks import Landmarker
from petveil.pipeline.surfaces.sculpt import Shape
from petveil.settings import load_settings
from petveil.stages.audit.comparisons import Comparison, Entry, Side, summarise
from petveil.stages.paper.objectives import retrieval
from petveil.storage.models import load_models
from petveil.storage.paper.photos import find_photos
from petveil.storage.store.blocks import Member
from petveil.storage.store.variables import LANDMARKS

PATIENTS = 853
NEWCOMERS = 10


def faces(run: Run, count: int) -> dict[str, list[Entry]]:
    """People on whose two pictures landmarks were placed, so that the matrix has its full size."""
    entries: dict[str, list[Entry]] = {"PET": [], "CT": []}
    rng, landmarker = np.random.default_rng(2), Landmarker(load_models())
    while (number := len(entries["CT"])) < count:
        shape = Shape.draw(rng)
        ct, pet = (portrait(shape, rng, jitter=0.2) for _ in range(2))
        pet = gaussian_filter(pet + rng.normal(0, 25, pet.shape), 1).clip(0, 255).astype("u1")
        found = {"PET": landmarker.place(pet), "CT": landmarker.place(ct)}
        for modality, landmarks in found.items() if all(found.values()) else ():
            member = Member(f"made/{modality}-{number}", "")
            (run.store.root / member.result).write("", {}, {LANDMARKS: landmarks.points})
            entries[modality].append(Entry(str(number), "", "", member))
    return entries


@contextmanager
def timed(step: str, run: Run) -> Iterator[None]:
    def cpu() -> float:
        return sum(sum(p.cpu_times()[:2]) for p in (psutil.Process(), *psutil.Process().children(recursive=True)))

    wall, used, tiles = time.monotonic(), cpu(), run.tiles_computed
    yield
    statuses = [Path(f"/proc/{p.pid}/status").read_text() for p in psutil.Process().children(recursive=True)]
    peak = max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) >> 10
    print(
        f"{step}: {cpu() - used:.1f} CPU-s, {time.monotonic() - wall:.1f} s, {run.tiles_computed - tiles} tiles; "
        f"a worker's peak so far {peak} MB",
        flush=True,
    )


def main(folder: Path, workers: int) -> None:
    write_portraits(folder / "portraits", PUBLISHED_PHOTOS)
    phantom(folder / "cohort", patients=1)  # a run needs a cohort, though this one is not audited
    shutil.rmtree(folder / "matrix", ignore_errors=True)
    settings = load_settings(photos=str(folder / "portraits"), compute={"workers": workers})
    with open_run("audit", folder / "cohort", folder / "matrix", settings) as run:
        entries = faces(run, PATIENTS + NEWCOMERS)
        with timed("photos, with the workers' start", run):
            photos = landmark_photos(run, *find_photos(folder / "portraits", run.store))

        def comparison(matcher: str, patients: int) -> Comparison:
            return Comparison(
                MATCHERS[matcher], Denoiser.NONE, *(Side(name, own[:patients]) for name, own in entries.items()), photos
            )

        for matcher in ("icp", "procrustes", "unaligned"):
            one = comparison(matcher, PATIENTS)
            with timed(f"{matcher}, {PATIENTS} x {PATIENTS + photos.faces:,}", run):
                (matches,) = match(run, [one])
            entry = summarise(one, matches)
            rates = [[round(e["top"][n]["rate"], 3) for n in ("1", "10")] for e in (entry["without_photos"], entry)]
            print(f"  top-1 and top-10 without and with photos {rates}; {retrieval(one, matches)['beaten']}")
        for step in (f"icp, {NEWCOMERS} more patients", "icp, nothing new"):
            with timed(step, run):
                match(run, [comparison("icp", PATIENTS + NEWCOMERS)])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 1)

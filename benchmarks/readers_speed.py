"""The reader commands against a loop over scikit-learn's kappa, and their time and memory from small to large."""

import os
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from petveil.pipeline.readers.simulation import draw_studies, simulate
from petveil.settings_readers import Simulation

SAMPLED_STUDIES = 3


def loop_seconds(settings: Simulation) -> float:
    """One study at one noise level, with all reader counts sharing its draws and kappas, and no p-values."""
    truths, errors = draw_studies(settings, range(SAMPLED_STUDIES), 0)
    options = {"labels": np.arange(1, 10), "weights": "quadratic"}
    start = time.process_time()
    for truth, error in zip(truths, errors, strict=True):
        scores, key = np.rint((truth + 2 * error).clip(1, 9)).astype(int), np.rint(truth[0].clip(1, 9)).astype(int)
        for a, b in combinations(scores, 2):
            cohen_kappa_score(a, b, **options)
        for count in settings.readers:
            cohen_kappa_score(np.rint(scores[:count].mean(axis=0)).astype(int), key, **options)
    return (time.process_time() - start) / SAMPLED_STUDIES


def write_ratings(path: Path, images: int, readers: int) -> None:
    random = np.random.default_rng(0)
    a, b = np.tile(np.triu_indices(images, 1), readers)
    truth = np.tile(random.choice([3.4, 7.8], len(a) // readers) + random.normal(size=len(a) // readers), readers)
    names = [*(f"attribute_{number}" for number in range(6)), "overall"]
    table = {"reader": np.arange(readers).repeat(len(truth) // readers), "image_a": a, "image_b": b}
    table |= {name: np.rint(random.normal(truth, 2).clip(1, 9)).astype(int) for name in names}
    pd.DataFrame(table).to_csv(path, index=False)


def time_command(folder: str, arguments: str) -> None:
    """A small parent starts the command, since a child's peak memory begins at its parent's."""
    watcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(f'{used.ru_utime + used.ru_stime:6.1f} s CPU {used.ru_maxrss / 1024:5.0f} MB', end='')"
    )
    command = [Path(sys.executable).with_name("petveil"), "readers", *arguments.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", watcher, *command], cwd=folder, env=environment, check=True)
    print(f"  petveil readers {arguments}", flush=True)


def main() -> None:
    settings = Simulation()
    loop = loop_seconds(settings) * settings.iterations * len(settings.noise)
    start = time.process_time()
    simulate(settings)
    ours = time.process_time() - start
    print(
        f"The paper's sweep: {ours:.2f} s with p-values; the loop {loop:,.0f} s; {loop / ours:,.0f} times", flush=True
    )
    with tempfile.TemporaryDirectory() as folder:
        write_ratings(Path(folder, "3x171.csv"), 19, 3)
        write_ratings(Path(folder, "20x4950.csv"), 100, 20)
        for arguments in (
            "simulate",
            "simulate --noise 2 --readers 3 --iterations 100",
            "simulate --pairs 1000 --iterations 10",
            "simulate --pairs 100000 --iterations 10",
            "analyze 3x171.csv",
            "analyze 20x4950.csv",
            "plan 3x171.csv",
            "plan 3x171.csv --images 1000",
            "plan 20x4950.csv",
        ):
            time_command(folder, arguments)


if __name__ == "__main__":
    main()

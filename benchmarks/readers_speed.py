"""The reader commands against a loop over scikit-learn's kappa, and their time and memory from small to large."""

import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

from benchmarks.measuring import petveil
from petveil.pipeline.readers.simulation import draw_studies, simulate
from petveil.settings.readers import Simulation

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
        for pairs in (1000, 100_000):
            cost = petveil("readers", "simulate", "--pairs", pairs, "--iterations", 10, "--out", folder)
            print(f"10 iterations of {pairs:,} pairs: {cost}")


if __name__ == "__main__":
    main()

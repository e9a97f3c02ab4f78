"""How often the plan's interval holds the true number of readers, on simulated pilots of the paper's size.

The pilots and their true answers come from the plain NumPy simulation here, which shares no code with the planner.
"""

import argparse
from dataclasses import dataclass

import numpy as np

from petveil.pipeline.readers.fit_check import check_fit
from petveil.pipeline.readers.forecast import Design
from petveil.pipeline.readers.pilot import Pilot, fit_pilot
from petveil.pipeline.readers.planning import readers_needed
from petveil.settings.readers import Planning

IMAGES = np.transpose(np.triu_indices(19, 1))
BANDS = ((2, 20), (2, 4), (5, 9), (10, 20))


@dataclass(frozen=True)
class World:
    """`shared` is the share of noise variance that all readers have in common on a pair."""

    pilots: int
    bias_sd: float = 0
    noise_spread: float = 0
    image_sd: float = 0
    reader_image_sd: float = 0
    shared: float = 0


WORLDS = {
    "readers alike": World(200),
    "readers differ": World(100, bias_sd=0.6, noise_spread=0.2),
    "image effects": World(100, bias_sd=0.6, noise_spread=0.2, image_sd=0.7, reader_image_sd=0.5),
    "shared errors": World(40, image_sd=0.7, shared=0.15),
}


def studies(
    world: World, noise: float, share: float, count: int, readers: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """True scores (study, 1, pair) and ratings (study, reader, pair)."""

    def normal(rows: int, columns: int) -> np.ndarray:
        return random.standard_normal((count, rows, columns), np.float32)

    def of_images(rows: int) -> np.ndarray:
        effects = normal(rows, 19)
        return effects[..., IMAGES[:, 0]] + effects[..., IMAGES[:, 1]]

    truth = np.where(random.random((count, 1, 171)) < share, 3.4 + normal(1, 171), 7.8 + 0.8 * normal(1, 171))
    truth += world.image_sd * of_images(1)
    error = (1 - world.shared) ** 0.5 * normal(readers, 171) + world.shared**0.5 * normal(1, 171)
    error *= noise * np.exp(world.noise_spread * normal(readers, 1))
    error += world.bias_sd * normal(readers, 1) + world.reader_image_sd * of_images(readers)
    return truth, np.rint((truth + error).clip(1, 9))


def true_answer(world: World, noise: float, share: float, random: np.random.Generator) -> float:
    truth, ratings = studies(world, noise, share, 1000, 20, random)
    key, mean = np.rint(truth.clip(1, 9)), np.rint(ratings.cumsum(axis=1) / np.arange(1, 21)[:, None])
    by_chance = mean.var(axis=2) + key.var(axis=2) + (mean.mean(axis=2) - key.mean(axis=2)) ** 2
    enough = (1 - ((mean - key) ** 2).mean(axis=2) / by_chance >= 0.8).mean(axis=0) >= 0.9
    return enough.argmax() + 1 if enough.any() else np.inf


def try_world(world: World, pilots: int, random: np.random.Generator) -> np.ndarray:
    """Rows of the truth, the answer, its interval, and whether a fit check failed."""
    rows: list[tuple] = []
    while len(rows) < pilots:
        noise, share = random.uniform(1.5, 4.5), random.uniform(0.3, 0.6)
        truth = true_answer(world, noise, share, random)
        if 2 <= truth <= 20:
            pilot = Pilot(studies(world, noise, share, 1, 3, random)[1][0].astype(float), IMAGES, (1, 9))
            fit = fit_pilot(pilot, random)
            needed, _ = readers_needed(fit, Design(171, IMAGES, 50), (1, 9), Planning(), random)
            alarm = any(check.failed for check in check_fit(pilot, fit, random)[0])
            rows.append((truth, *(np.inf if value is None else value for value in needed), alarm))
    return np.array(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1, help="run only this share of the pilots")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("world           truth  pilots  held  too low  answer/truth  upper/truth  upper within 2x  fit alarms")
    for index, (name, world) in enumerate(WORLDS.items()):
        rows = try_world(world, round(world.pilots * options.fraction), np.random.default_rng([options.seed, index]))
        for first, last in BANDS:
            truth, answer, low, high, alarm = rows[(first <= rows[:, 0]) & (rows[:, 0] <= last)].T
            if len(truth):
                print(
                    f"{name:15} {first:2}-{last:<2} {len(truth):7} {np.mean((low <= truth) & (truth <= high)):5.0%} "
                    f"{np.mean(high < truth):8.0%} {np.median(answer / truth):13.2f} {np.median(high / truth):12.2f} "
                    f"{np.mean(high <= 2 * truth):16.0%} {alarm.mean():11.1%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()

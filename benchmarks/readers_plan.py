"""How often the plan's interval holds the true number of readers, on simulated pilots of the paper's size.

The pilots and their true answers come from the plain NumPy simulation here, which shares no code with the planner.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np

from petveil.pipeline.readers.planning.fit_check import check_fit
from petveil.pipeline.readers.planning.forecast import Design, all_pairs
from petveil.pipeline.readers.planning.pilot import Pilot, fit_pilot
from petveil.pipeline.readers.planning.plan import pilot_to_settle, readers_needed
from petveil.settings.readers import Planning

IMAGES = np.transpose(np.triu_indices(19, 1))
DESIGN = Design(171, IMAGES, 50)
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
    world: World,
    noise: float,
    share: float,
    count: int,
    readers: int,
    random: np.random.Generator,
    images: np.ndarray = IMAGES,
) -> tuple[np.ndarray, np.ndarray]:
    """True scores (study, 1, pair) and ratings (study, reader, pair)."""
    pairs = len(images)

    def normal(rows: int, columns: int) -> np.ndarray:
        return random.standard_normal((count, rows, columns), np.float32)

    def of_images(rows: int) -> np.ndarray:
        effects = normal(rows, images.max() + 1)
        return effects[..., images[:, 0]] + effects[..., images[:, 1]]

    truth = np.where(random.random((count, 1, pairs)) < share, 3.4 + normal(1, pairs), 7.8 + 0.8 * normal(1, pairs))
    truth += world.image_sd * of_images(1)
    error = (1 - world.shared) ** 0.5 * normal(readers, pairs) + world.shared**0.5 * normal(1, pairs)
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
            needed, _ = readers_needed(fit, DESIGN, (1, 9), Planning(), random)
            alarm = any(check.failed for check in check_fit(pilot, fit, random)[0])
            rows.append((truth, *(np.inf if value is None else value for value in needed), alarm))
    return np.array(rows)


def grow_pilots(world: World, pilots: int, random: np.random.Generator) -> None:
    """Where the truth is 10 to 20 readers and the plan has no upper end, follow its advice with a new pilot."""
    rows, tried, open_ended = [], 0, 0
    while tried < pilots:
        noise, share = random.uniform(3, 4.5), random.uniform(0.3, 0.6)
        if not 10 <= (truth := true_answer(world, noise, share, random)) <= 20:
            continue
        pilot = Pilot(studies(world, noise, share, 1, 3, random)[1][0].astype(float), IMAGES, (1, 9))
        fit = fit_pilot(pilot, random)
        needed, future = readers_needed(fit, DESIGN, (1, 9), Planning(), random)
        tried, open_ended = tried + 1, open_ended + (needed.high is None)
        if size := pilot_to_settle(pilot, fit, needed, future, Planning()):
            images = all_pairs(size.pairs)
            scores = studies(world, noise, share, 1, size.readers, random, images)[1][0].astype(float)
            again, _ = readers_needed(
                fit_pilot(Pilot(scores, images, (1, 9)), random), DESIGN, (1, 9), Planning(), random
            )
            rows.append((truth, again.low or np.inf, again.high or np.inf, *size, scores.size / pilot.scores.size))
    truth, low, high, readers, pairs, growth = np.transpose(rows)
    print(
        f"{open_ended} of {pilots} had no upper end, and {len(rows)} got a size: a median {np.median(readers):g} "
        f"readers of {np.median(pairs):g} pairs, {np.median(growth):.1f} times the ratings. "
        f"Then {np.isfinite(high).sum()} had an upper end, a median {np.median(high / truth):.1f} times the truth, and "
        f"{((low <= truth) & (truth <= high)).sum()} held the truth.",
        flush=True,
    )


def state_shared_errors(world: World, pilots: int, random: np.random.Generator) -> np.ndarray:
    """The share of intervals that hold the truth, without and with the true share of shared noise stated."""
    held: list[list[bool]] = []
    while len(held) < pilots:
        noise, share = random.uniform(1.5, 3.5), random.uniform(0.3, 0.6)
        if 2 <= (truth := true_answer(world, noise, share, random)) <= 20:
            pilot = Pilot(studies(world, noise, share, 1, 3, random)[1][0].astype(float), IMAGES, (1, 9))
            fit = fit_pilot(pilot, random)
            half, designs = replace(fit, models=fit.models[::2]), (DESIGN, replace(DESIGN, shared=world.shared))
            answers = (readers_needed(half, design, (1, 9), Planning(), random)[0] for design in designs)
            held.append([(low or np.inf) <= truth <= (high or np.inf) for _, low, high in answers])
    return np.mean(held, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1, help="run only this share of the pilots")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("intervals", "larger", "shared"))
    options = parser.parse_args()
    if options.only in (None, "intervals"):
        report_intervals(options)
    if options.only in (None, "larger"):
        for index, name in enumerate(("readers alike", "image effects")):
            print(f"{name}, where the truth is 10 to 20: ", end="")
            grow_pilots(WORLDS[name], round(30 * options.fraction), np.random.default_rng([options.seed, 10 + index]))
    if options.only in (None, "shared"):
        pilots, random = round(100 * options.fraction), np.random.default_rng([options.seed, 20])
        plain, stated = state_shared_errors(WORLDS["shared errors"], pilots, random)
        print(f"Of {pilots} pilots with shared errors, {plain:.0%} hold the truth, and {stated:.0%} given the share.")


def report_intervals(options: argparse.Namespace) -> None:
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

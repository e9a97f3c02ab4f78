"""How often the panel's intervals hold the truth, how stopping when told turns out, and the panel's speed.

The studies and their truths come from the plain simulation here, which shares no code with the measures.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from petveil.pipeline.readers.reliability.panel import Measure, panel_figures
from petveil.pipeline.readers.reliability.stopping import assess, neediest


@dataclass(frozen=True)
class World:
    """Pairs of `images`, scored 1 to 9. With `features`, a pair's truth is the distance between its images."""

    images: int = 19
    readers: int = 3
    per_pair: int | None = None
    missing: float = 0
    noise: float = 2
    bias_sd: float = 0
    noise_spread: float = 0
    image_sd: float = 0
    reader_image_sd: float = 0
    features: int = 0
    pair_spread: float = 0

    @property
    def pairs(self) -> np.ndarray:
        return np.transpose(np.triu_indices(self.images, 1))

    def draw_readers(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Each reader's bias and noise SD, shaped (2, reader, 1)."""
        bias, spread = random.standard_normal((2, count, 1))
        return np.array([self.bias_sd * bias, self.noise * np.exp(self.noise_spread * spread)])

    def draw_pairs(self, pairs: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Each pair's true score and difficulty."""
        count, images = len(pairs), pairs.max() + 1
        if self.features:
            places = random.standard_normal((images, self.features))
            truth = 1 + 3.2 * np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1) / self.features**0.5
        else:
            truth = np.where(random.random(count) < 0.5, random.normal(3.4, 1, count), random.normal(7.8, 0.8, count))
        truth += random.normal(0, self.image_sd, images)[pairs].sum(axis=1)
        return np.array([truth, np.exp(self.pair_spread * random.standard_normal(count))])

    def rate(
        self, pairs: np.ndarray, drawn: np.ndarray, readers: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        (truth, difficulty), (bias, noise) = drawn, readers
        views = random.normal(0, self.reader_image_sd, (len(bias), pairs.max() + 1))[:, pairs].sum(axis=2)
        return np.rint((truth + bias + views + noise * difficulty * random.standard_normal(views.shape)).clip(1, 9))


UNEVEN = World(bias_sd=0.6, noise_spread=0.2, image_sd=0.7, reader_image_sd=0.5)
DESIGNS = {
    "19 images, 3 readers alike": World(),
    "19 images, 3 uneven readers": UNEVEN,
    "19 images, 2 uneven readers": replace(UNEVEN, readers=2),
    "10 images, 5 uneven readers": replace(UNEVEN, images=10, readers=5),
    "19 images, 6 readers, 30% missing": replace(UNEVEN, readers=6, missing=0.3),
    "40 images, 2 of 10 readers a pair": replace(UNEVEN, images=40, readers=10, per_pair=2),
    "19 images, 8 readers, strong image effects": World(readers=8, noise=1.5, image_sd=1.5),
    "19 images, 4 readers, truth a distance": World(readers=4, noise=1.2, bias_sd=0.4, features=3),
}
STOPPING = {
    "19 images, readers alike": World(readers=12),
    "19 images, uneven readers": replace(UNEVEN, readers=16),
    "19 images, truth a distance": World(readers=24, bias_sd=0.4, features=1),
    "45 images, uneven readers and pairs": replace(UNEVEN, images=45, readers=16, pair_spread=0.4),
}
PAPER_NOISE = (1.5, 2.5)


def population(
    world: World, random: np.random.Generator, readers: np.ndarray | None = None, pairs: int = 20_000
) -> tuple[float, float, float]:
    """ICC(2,1) and both alphas over endless pairs that share no image, for endless readers or for these."""
    apart = np.arange(2 * pairs).reshape(-1, 2)
    panel = world.draw_readers(4 * pairs, random).reshape(2, 4, pairs) if readers is None else readers
    scores = world.rate(apart, world.draw_pairs(apart, random), panel, random)
    error, ranks = scores.var(axis=0, ddof=1).mean(), rankdata(scores).reshape(scores.shape)
    between = np.cov(scores)[np.triu_indices(len(scores), 1)].mean()
    return between / (between + error), 1 - ranks.var(axis=0, ddof=1).mean() / ranks.var(), 1 - error / scores.var()


def coverage(world: World, studies: int, random: np.random.Generator, *, same_readers: bool = False) -> np.ndarray:
    """For each measure, the share of intervals that hold the truth, and their median width.

    Every study has new images. It has new readers too, unless each 25 are to have the `same_readers`.
    """
    held, widths, pairs = [], [], world.pairs
    truth = None if same_readers else population(world, random, pairs=200_000)
    for study in range(studies):
        if not same_readers or study % 25 == 0:
            readers = world.draw_readers(world.readers, random)
            truth = population(world, random, readers, 50_000) if same_readers else truth
        scores = world.rate(pairs, world.draw_pairs(pairs, random), readers, random)
        turn = random.random(scores.shape).argsort(axis=0)
        scores[(turn >= (world.per_pair or world.readers)) | (random.random(scores.shape) < world.missing)] = np.nan
        counts = (~np.isnan(scores)).sum(axis=0)
        single, ordinal, interval = truth
        truths = single, single / (single + (1 - single) * np.mean(1 / counts[counts > 0])), ordinal, interval
        figures = panel_figures(scores, pairs)
        low, high = np.transpose([figures[name][3:5] if same_readers else figures[name][1:3] for name in Measure])
        held.append((low <= truths) & (truths <= high))
        widths.append(high - low)
    return np.array([np.mean(held, axis=0), np.median(widths, axis=0)])


def stop_when_told(world: World, target: float, random: np.random.Generator, batch: int) -> dict[str, float]:
    """One study, with a look after each `batch` of ratings. Its noise is anywhere in the paper's range."""
    world = replace(world, noise=random.uniform(*PAPER_NOISE))
    pairs, single = world.pairs, population(world, random)[0]
    drawn = world.draw_pairs(pairs, random)
    full = world.rate(pairs, drawn, world.draw_readers(world.readers, random), random)
    scores, held, forecast, naive = np.full(full.shape, np.nan), np.zeros(len(pairs)), np.nan, np.nan

    def truly_reached(counts: np.ndarray) -> bool:
        return single / (single + (1 - single) * np.mean(1 / counts)) >= target

    while not (standing := assess(scores, pairs, target)).reached and np.isnan(scores).any():
        counts = (~np.isnan(scores)).sum(axis=0)
        if np.isnan(forecast) and counts.min() >= 2 and standing.more:
            forecast = counts.sum() + standing.more
        if np.isnan(naive) and not standing.unrated and (standing.value or 0) >= target:
            naive = truly_reached(counts)
        reader = random.choice(np.flatnonzero(np.isnan(scores).any(axis=1)))
        chosen = neediest(scores, held, reader, batch, random)
        scores[reader, chosen] = full[reader, chosen]
    counts = (~np.isnan(scores)).sum(axis=0)
    consensus = world.rate(pairs, drawn, world.draw_readers(200, random), random).mean(axis=0)
    missed = np.mean((np.nanmean(scores, axis=0) - consensus) ** 2)
    sizes = range(2, world.readers + 1)
    return {
        "stopped": standing.reached,
        "reached": truly_reached(counts),
        "realised": consensus.var() / (consensus.var() + missed) >= target,
        "naive": naive,
        "per_pair": counts.mean(),
        "forecast": forecast / counts.sum(),
        "to_reach": next((size for size in sizes if truly_reached(np.array(size))), np.inf),
        "to_show": next((size for size in sizes if assess(full[:size], pairs, target).reached), np.inf),
    }


def report_coverage(studies: int, seed: int) -> None:
    print(f"{'design':43} {'readers':8}" + "".join(f"{name:>16}" for name in Measure) + "  width of icc_single")
    for index, (name, world) in enumerate(DESIGNS.items()):
        for same in (False, True):
            held, width = coverage(world, studies, np.random.default_rng([seed, index, same]), same_readers=same)
            cells = "".join(f"{share:16.1%}" for share in held)
            print(f"{name:43} {'same' if same else 'new':8}{cells}  {width[0]:.2f}", flush=True)


def report_stopping(studies: int, seed: int) -> None:
    for index, (name, world) in enumerate(STOPPING.items()):
        random, batch = np.random.default_rng([seed, index]), len(world.pairs) // 30
        every = pd.DataFrame(stop_when_told(world, 0.8, random, batch) for _ in range(studies))
        told, spent = every[every.stopped], every.per_pair.mean()
        print(
            f"{name}: {len(told)} of {studies} stopped, looking every {batch} ratings, at {spent:.2f} ratings a pair. "
            f"True ICC(2,k) at the target: {told.reached.mean():.1%}; as realised: {told.realised.mean():.1%}; "
            f"if stopped on the estimate: {every.naive.astype(float).mean():.1%}. Forecast at two a pair over ratings "
            f"used: {' to '.join(f'{ratio:.2f}' for ratio in told.forecast.quantile([0.1, 0.9]))}."
        )
        for column, aim in (("to_show", "shows"), ("to_reach", "reaches")):
            fixed = np.quantile(every[column], 0.9, method="higher")
            print(
                f"  A fixed plan that {aim} it in 90% has {fixed:g} readers; saved {1 - spent / fixed:.0%}", flush=True
            )


def report_speed(_studies: int, seed: int) -> None:
    """The libraries are timed on five resamples, and scaled up."""
    import krippendorff
    import pingouin

    from benchmarks.measuring import petveil

    world, random = replace(UNEVEN, images=201, readers=5), np.random.default_rng(seed)
    pairs = world.pairs
    scores = world.rate(pairs, world.draw_pairs(pairs, random), world.draw_readers(5, random), random)

    def long(table: np.ndarray) -> pd.DataFrame:
        reader, item = np.indices(table.shape).reshape(2, -1)
        return pd.DataFrame({"reader": reader, "item": item, "overall": table.ravel().astype(int)})

    start = time.process_time()
    for image in range(5):
        kept = scores[:, (pairs != image).all(axis=1)]
        pingouin.intraclass_corr(long(kept), "item", "reader", "overall")
        for level in ("ordinal", "interval"):
            krippendorff.alpha(kept, level_of_measurement=level)
    each = (time.process_time() - start) / 5
    start = time.process_time()
    panel_figures(scores, pairs)
    alone = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        table = long(scores)
        table[["image_a", "image_b"]] = pairs[table.pop("item")]
        table.to_csv(Path(folder, "ratings.csv"), index=False)
        cost = petveil("readers", "analyze", Path(folder, "ratings.csv"), "--out", Path(folder, "out"))
    print(f"{scores.size:,} ratings. The whole command: {cost}. Its panel alone: {alone:.3f} s")
    print(
        f"pingouin and krippendorff: {each * world.images:.0f} s to leave out each of {world.images} images, ", end=""
    )
    print(f"and {each * 1000:.0f} s for a bootstrap of 1,000")


PARTS: dict[str, Callable[[int, int], None]] = {
    "coverage": report_coverage,
    "stopping": report_stopping,
    "speed": report_speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="all by default")
    parser.add_argument("--studies", type=int, help="for each design; by default 500, and 200 for stopping")
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    for part in options.parts or PARTS:
        PARTS[part](options.studies or (200 if part == "stopping" else 500), options.seed)


if __name__ == "__main__":
    main()

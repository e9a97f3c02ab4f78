"""The published reader model: two peaks of true scores, plus each reader's noise, clipped and discretized.

Each study has its own random stream, which all noise levels and reader counts share. So a cell of the sweep
does not depend on which other cells are asked for, nor on where its job runs.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import chdtrc, log_ndtr

from petveil.pipeline.readers.kappa import Sums
from petveil.settings.readers import Simulation

# Pairs drawn at a time. It bounds memory, and keeps sums of squared scores exact in float32 (100² · 1024 < 2²⁴).
CHUNK = 1024
SCORES_IN_CACHE = 2**17
RATINGS_PER_JOB = 10**7
MOST_JOBS = 256
DISCRETIZERS = {"round": np.rint, "floor": np.floor, "ceil": np.ceil, "none": np.positive}
MEASURES = ("ira", "agt")

Sweep = dict[str, np.ndarray]


def split_jobs(settings: Simulation) -> list[range]:
    """The iterations of each independent job. The split follows from the settings alone."""
    jobs = min(MOST_JOBS, settings.iterations, -(-settings.ratings // RATINGS_PER_JOB))
    return [range(job * settings.iterations // jobs, (job + 1) * settings.iterations // jobs) for job in range(jobs)]


def run_job(settings: Simulation, iterations: range) -> np.ndarray:
    """Tallies over some studies, shaped (measure, tally, noise, readers); those of several jobs add up."""
    panel = settings.readers[-1]
    batch = max(1, SCORES_IN_CACHE // (panel * max(panel, min(settings.pairs, CHUNK))))
    tallies = np.zeros((len(MEASURES), 6, len(settings.noise), len(settings.readers)))
    for start in range(0, len(iterations), batch):
        for measure, (kappa, z) in enumerate(run_studies(settings, iterations[start : start + batch])):
            defined = ~np.isnan(kappa)
            kappa = np.where(defined, kappa, 0)
            log_p = np.where(np.isnan(z), 0, log_ndtr(-z))
            counted = defined, kappa, kappa**2, kappa >= settings.target, log_p, log_p < np.log(settings.alpha)
            tallies[measure] += np.sum(counted, axis=2)
    return tallies


def combine(settings: Simulation, jobs: Iterable[np.ndarray]) -> Sweep:
    """Arrays shaped (noise, readers), from the jobs' tallies in order."""
    sweep: Sweep = {}
    for name, (defined, total, squares, reached, log_p, significant) in zip(
        MEASURES, sum(jobs, np.zeros(())), strict=True
    ):
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = total / defined
            columns = {
                name: mean,
                f"{name}_sd": np.sqrt(np.maximum(squares - total * mean, 0) / (defined - 1)),
                f"{name}_reach": reached / settings.iterations,
                f"{name}_power": significant / settings.iterations,
                f"{name}_fisher_chi2": -2 * log_p,
                f"{name}_fisher_p": np.where(defined > 0, chdtrc(2 * defined, -2 * log_p), np.nan),
                f"{name}_undefined": settings.iterations - defined,
            }
        if name == "ira" and settings.readers[0] == 1:
            for values in columns.values():
                values[:, 0] = np.nan
        sweep |= columns
    return {name: sweep[name] for name in MEASURES} | sweep


def simulate(settings: Simulation) -> Sweep:
    return combine(settings, (run_job(settings, iterations) for iterations in split_jobs(settings)))


def fewest_readers(counts: Iterable[int], enough: Iterable[bool]) -> int | None:
    return next((count for count, reached in zip(counts, enough, strict=True) if reached), None)


def draw_studies(settings: Simulation, iterations: range, chunk: int) -> tuple[np.ndarray, np.ndarray]:
    """One chunk's true scores (study, 1, pair) and standard normal errors (study, reader, pair)."""
    width = min(CHUNK, settings.pairs - chunk * CHUNK)
    normal = np.empty((len(iterations), settings.readers[-1] + 1, width), np.float32)
    peak = np.empty((len(iterations), 1, width), np.intp)
    for study, iteration in enumerate(iterations):
        random = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(iteration, chunk)))
        peak[study] = random.random(width) >= settings.low_share
        random.standard_normal(out=normal[study], dtype=np.float32)
    centres, spreads = np.array([settings.peaks, settings.peak_sd], np.float32)
    return centres[peak] + spreads[peak] * normal[:, :1], np.ascontiguousarray(normal[:, 1:])


def run_studies(settings: Simulation, iterations: range) -> list[tuple[np.ndarray, np.ndarray]]:
    """IRA and AGT, each with its z score against chance, shaped (noise, study, readers)."""
    discretize = DISCRETIZERS[settings.discretize]
    counts, panel = np.array(settings.readers), settings.readers[-1]
    members = (np.arange(panel) < counts[:, None]).astype(np.float32)
    sizes = counts[:, None].astype(np.float32)
    cases = (len(settings.noise), len(iterations))
    products, totals = np.zeros((*cases, panel, panel)), np.zeros((*cases, panel))
    mean_sums, mean_squares = np.zeros((*cases, len(counts), 2)), np.zeros((*cases, len(counts)))
    truth_sums = np.zeros((len(iterations), 1, 2))
    for chunk in range(-(-settings.pairs // CHUNK)):
        truth, errors = draw_studies(settings, iterations, chunk)
        key = discretize(truth.clip(*settings.scale))
        one_and_key = np.stack([np.ones_like(key[:, 0]), key[:, 0]], axis=-1)
        truth_sums += key @ one_and_key
        scores = np.empty_like(errors)
        for level, noise in enumerate(settings.noise):
            np.multiply(errors, noise, out=scores)
            scores += truth
            discretize(scores.clip(*settings.scale, out=scores), out=scores)
            products[level] += scores @ scores.mT.copy()
            totals[level] += (scores @ one_and_key)[..., 0]
            means = members @ scores
            discretize(np.divide(means, sizes, out=means), out=means)
            mean_sums[level] += means @ one_and_key
            mean_squares[level] += np.vecdot(means, means)
    against_truth = Sums(
        settings.pairs, mean_sums[..., 0], truth_sums[..., 0], mean_squares, truth_sums[..., 1], mean_sums[..., 1]
    )
    agt = against_truth.kappa()
    between = np.array([_between_readers(settings, *level) for level in zip(products, totals, strict=True)])
    with np.errstate(invalid="ignore", divide="ignore"):
        return [
            (between[:, 0] / (counts * (counts - 1) / 2), between[:, 0] / np.sqrt(between[:, 1])),
            (agt, agt / np.sqrt(against_truth.null_variance())),
        ]


def _between_readers(settings: Simulation, products: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """For each panel size, the sum of its reader pairs' kappas and of their null variances.

    Between independent readers those kappas are uncorrelated, so the second is the variance of the first.
    """
    panel = settings.readers[-1]
    squares = products.diagonal(axis1=1, axis2=2)
    sums = Sums(settings.pairs, totals[:, :, None], totals[:, None], squares[:, :, None], squares[:, None], products)
    with_earlier = np.sum([sums.kappa(), sums.null_variance()], axis=-1, where=np.tri(panel, k=-1, dtype=bool))
    return with_earlier.cumsum(axis=-1)[..., np.array(settings.readers) - 1]

"""Simulate the planned study under each fitted model, adding one reader at a time."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from petveil.pipeline.readers.kappa import Sums
from petveil.pipeline.readers.planning.pilot import Model

# Beyond this many pairs a study's AGT hardly varies with the pairs drawn, so simulating no more errs on the safe side.
MOST_PAIRS = 2048
NORMAL_ROWS = 256


@dataclass(frozen=True)
class Design:
    """With `rotate`, the readers are a pool that takes turns, and no two runs of pairs get the same panel.

    `shared` is the share of the noise variance on a pair that all readers have in common.
    """

    pairs: int
    images: np.ndarray | None
    readers: int
    rotate: bool = False
    shared: float = 0


@dataclass(frozen=True)
class Forecast:
    """Over each model's studies, shaped (model, readers per pair): the share that reach the target, and mean AGT.

    `largest` has the AGT of the largest panel in each study, shaped (model, study).
    """

    reach: np.ndarray
    agt: np.ndarray
    largest: np.ndarray

    def readers_needed(self, assurance: float) -> np.ndarray:
        """For each model; infinite where even the largest panel falls short."""
        enough = self.reach >= assurance
        return np.where(enough.any(axis=1), enough.argmax(axis=1) + 1, np.inf)


def all_pairs(pairs: int) -> np.ndarray:
    """That many pairs, among as few images as can supply them."""
    return np.transpose(np.tril_indices(int(np.sqrt(2 * pairs)) + 2, -1))[:pairs]


def forecast(
    models: list[Model],
    design: Design,
    scale: tuple[int, int],
    *,
    target: float,
    studies: int,
    random: np.random.Generator,
) -> Forecast:
    # Drawing rows from a stock of normals is many times faster than drawing normals. Each row comes with its
    # negative, so that the stock itself adds no error that all readers share.
    errors = random.standard_normal((NORMAL_ROWS, design.pairs), np.float32)
    views = np.zeros_like(errors)
    if design.images is not None:
        views = random.standard_normal((NORMAL_ROWS, design.images.max() + 1), np.float32)[:, design.images].sum(axis=2)
    errors, views = (np.ascontiguousarray(np.vstack([stock, -stock])) for stock in (errors, views))
    panels = (studies, design.readers)
    runs = min(design.readers, design.pairs // 64 + 1) if design.rotate else 1
    reach, agt = np.empty((2, len(models), design.readers))
    largest = np.empty((len(models), studies))
    for index, model in enumerate(models):
        truth = draw_truth(model, errors[random.integers(len(errors), size=studies)], random)
        truth += model.image_sd * views[random.integers(len(views), size=studies)]
        key = np.rint(_less_shared_error(truth, model, design.shared, random).clip(*scale))
        bias, log_noise = random.standard_normal((2, *panels), np.float32)
        readers = model.bias_sd * bias, model.noise * np.exp(model.noise_spread * log_noise)
        rows = random.integers(len(errors), size=(2, *panels))
        means, squares, products = _sum_panels(
            truth, key, *readers, np.float32(model.reader_image_sd), errors, views, rows, runs, *map(np.float32, scale)
        )
        keys, key_squares = key.sum(axis=1, keepdims=True), np.vecdot(key, key)[:, None]
        kappa = Sums(design.pairs, means, keys.astype(float), squares, key_squares, products).kappa()
        reach[index], agt[index] = (kappa >= target).mean(axis=0), np.nan_to_num(kappa).mean(axis=0)
        largest[index] = np.nan_to_num(kappa[:, -1])
    return Forecast(reach, agt, largest)


def _less_shared_error(common: np.ndarray, model: Model, shared: float, random: np.random.Generator) -> np.ndarray:
    """The truth, given what readers have in `common`. A fit takes that for the truth, shared error and all."""
    if not shared:
        return common
    centre = common.mean()
    false = np.float32(min(model.noise**2 * shared / (1 - shared) / common.var(), 1))
    doubt = np.sqrt(false * (1 - false) * common.var()) * random.standard_normal(common.shape, np.float32)
    return centre + (1 - false) * (common - centre) + doubt


def draw_truth(model: Model, normal: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """True scores before image effects, one for each standard normal given."""
    lower = random.random(normal.shape, np.float32) < model.low_share
    return np.where(lower, model.low_peak + model.low_sd * normal, model.high_peak + model.high_sd * normal)


# Not all of fastmath: dividing by way of a reciprocal would move means that lie on a half.
@njit(cache=True, fastmath={"reassoc", "nnan", "ninf", "nsz", "contract"}, error_model="numpy")
def _sum_panels(
    truth: np.ndarray,
    key: np.ndarray,
    bias: np.ndarray,
    noise: np.ndarray,
    view_sd: np.float32,
    errors: np.ndarray,
    views: np.ndarray,
    rows: np.ndarray,
    runs: int,
    low: np.float32,
    high: np.float32,
) -> np.ndarray:
    """Sums of the panel's rounded mean, its square and its product with the key, shaped (3, study, panel size)."""
    (studies, pairs), readers = truth.shape, bias.shape[1]
    sums = np.zeros((3, studies, readers))
    for study in range(studies):
        total = np.zeros(pairs, np.float32)
        for run in range(runs):
            # Unsigned indices spare the check for negative ones, which would stop the loop being vectorised.
            first, last = np.uint64(run * pairs // runs), np.uint64((run + 1) * pairs // runs)
            for turn in range(readers):
                reader, size = (run * readers // runs + turn) % readers, np.float32(turn + 1)
                offset, sd = bias[study, reader], noise[study, reader]
                error, view = errors[rows[0, study, reader]], views[rows[1, study, reader]]
                means = squares = products = np.float32(0)
                for pair in range(first, last):
                    score = truth[study, pair] + offset + sd * error[pair] + view_sd * view[pair]
                    total[pair] += np.rint(min(max(score, low), high))
                    mean = np.rint(total[pair] / size)
                    means += mean
                    squares += mean * mean
                    products += mean * key[study, pair]
                sums[0, study, turn] += means
                sums[1, study, turn] += squares
                sums[2, study, turn] += products
    return sums

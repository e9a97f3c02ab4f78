"""Metropolis-within-Gibbs sampling of the model in `pilot`.

Each rating stands for an unseen continuous score within half a point of it, or anywhere beyond at an end of the
scale; drawing that score is what allows for clipping and rounding. Every SD of effects is updated both with the
effects held still and with them stretched along, since the first stalls near zero and the second far from it.

The steps and priors share this file because Numba renews the cache of `run_chain` only when this file changes.
Touch it after editing `truncated_normal`.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from petveil.pipeline.readers.planning.truncated_normal import compiled, truncated_normals

# Priors, in lengths of the scale. The exponential ones lean to the paper's model, in which all readers are alike,
# and still find its three radiologists ordinary: their means differ by an SD of about 0.07 of the scale.
TYPICAL_NOISE = 0.25  # log-normal, with a log SD of 1
PEAK_SD = 0.2  # half-normal
MEAN_BIAS_SD = 0.06
MEAN_IMAGE_SD = 0.04
MEAN_NOISE_SPREAD = 0.15  # of log noise, so it has no unit
WARM_UP = 400
ROWS_IN_CACHE = 1024


class Grouping(NamedTuple):
    """Group g holds `rows[starts[g]:starts[g + 1]]`. Both are unsigned, which spares a check at every index."""

    starts: np.ndarray
    rows: np.ndarray


@compiled
def run_chain(
    random: Generator,
    rating: np.ndarray,
    item: np.ndarray,
    by_reader: Grouping,
    by_reader_and_image: Grouping,
    items_by_image: Grouping,
    low: float,
    high: float,
    draws: int,
    thinning: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws of the model's ten parameters, and of each reader's bias and noise. Rows come reader by reader."""
    starts = by_reader.starts
    length, readers, items = high - low, len(starts) - 1, np.int64(item.max()) + 1
    models, biases, noises = np.empty((draws, 10)), np.empty((draws, readers)), np.empty((draws, readers))
    mixture, steps = np.empty(5), np.empty(5)
    for index, start in enumerate((0.25, 0.75, 0.12, 0.12)):
        mixture[index], steps[index] = length * (start + 0.1 * random.random()) + (low if index < 2 else 0), length / 20
    mixture[4], steps[4] = 0.5, 0.1
    centre, spread = np.log(TYPICAL_NOISE * length), MEAN_NOISE_SPREAD
    log_noise = np.zeros(readers) + centre
    bias, bias_sd = np.zeros(readers), MEAN_BIAS_SD * length
    view, view_sd = np.zeros(len(by_reader_and_image.starts) - 1), MEAN_IMAGE_SD * length
    image, image_sd = np.zeros(len(items_by_image.starts) - 1), MEAN_IMAGE_SD * length
    truth, score, error, weight = np.zeros(items), rating.copy(), rating.copy(), np.empty(len(rating))

    for sweep in range(-WARM_UP, draws * thinning):
        precision, pull = np.zeros(items), np.zeros(items)
        noise = np.exp(log_noise)
        for reader in range(readers):
            own_weight = 1 / noise[reader] ** 2
            for row in range(starts[reader], starts[reader + 1]):
                weight[row] = own_weight
                precision[item[row]] += own_weight
                pull[item[row]] += own_weight * error[row]
        tuning = 0.1 if sweep < 0 else 0.0
        moved, image_sd = _update_truth(
            random, truth, pull, precision, mixture, steps, tuning, image, image_sd, items_by_image, low, high
        )

        for row in range(len(rating)):
            error[row] -= moved[item[row]]
        for reader in range(readers):
            for first in range(np.int64(starts[reader]), np.int64(starts[reader + 1]), ROWS_IN_CACHE):
                rows = slice(first, min(first + ROWS_IN_CACHE, np.int64(starts[reader + 1])))
                _draw_scores(random, rating[rows], score[rows], error[rows], noise[reader], low, high)
        bias_sd = _update_effects(random, bias, bias_sd, MEAN_BIAS_SD * length, by_reader, error, weight)
        view_sd = _update_effects(random, view, view_sd, MEAN_IMAGE_SD * length, by_reader_and_image, error, weight)
        shift = _shift_into_peaks(random, bias, bias_sd, 1.0, mixture, low, high)
        for index in range(items):
            truth[index] += shift
        counts, squares = np.empty(readers), np.zeros(readers)
        for reader in range(readers):
            counts[reader] = starts[reader + 1] - starts[reader]
            for row in range(starts[reader], starts[reader + 1]):
                squares[reader] += error[row] ** 2
        centre, spread = _update_noise(random, log_noise, centre, spread, counts, squares, length)

        if sweep >= 0 and sweep % thinning == 0:
            draw = sweep // thinning
            others = np.exp(centre), spread, bias_sd, image_sd, view_sd
            for index in range(5):
                models[draw, index], models[draw, 5 + index] = mixture[index], others[index]
            for index in range(readers):
                biases[draw, index], noises[draw, index] = bias[index], np.exp(log_noise[index])
    return models, biases, noises


@compiled
def _draw_scores(
    random: Generator, rating: np.ndarray, score: np.ndarray, error: np.ndarray, sd: float, low: float, high: float
) -> None:
    """Draw the unseen scores behind some of one reader's ratings, and their errors."""
    above, below = np.empty(len(rating)), np.empty(len(rating))
    for row in range(len(rating)):
        gap = rating[row] - score[row] + error[row]
        above[row] = -np.inf if rating[row] == low else (gap - 0.5) / sd
        below[row] = np.inf if rating[row] == high else (gap + 0.5) / sd
    normal = truncated_normals(random, above, below)
    for row in range(len(rating)):
        score[row] += sd * normal[row] - error[row]
        error[row] = sd * normal[row]


@compiled
def _accept(random: Generator, log_ratio: float) -> bool:
    return random.standard_exponential() > -log_ratio


@compiled
def _update_truth(
    random: Generator,
    truth: np.ndarray,
    pull: np.ndarray,
    precision: np.ndarray,
    mixture: np.ndarray,
    steps: np.ndarray,
    tuning: float,
    image: np.ndarray,
    image_sd: float,
    items_by_image: Grouping,
    low: float,
    high: float,
) -> tuple[np.ndarray, float]:
    """Draw the peaks and image effects with the true scores integrated out, then the true scores.

    Returns how far each true score moved, and the new SD of image effects.
    """
    items = len(truth)
    seen, blur = _row_effects(image, items_by_image, items), np.empty(items)
    for item in range(items):
        blur[item] = 1 / precision[item]
        seen[item] = truth[item] + pull[item] * blur[item] - seen[item]

    current = _mixture_log_density(mixture, seen, blur, low, high)
    for index in range(5):
        before = mixture[index]
        mixture[index] += steps[index] * random.standard_normal()
        proposed = _mixture_log_density(mixture, seen, blur, low, high)
        if _accept(random, proposed - current):
            current = proposed
            steps[index] *= 1 + 1.5 * tuning
        else:
            mixture[index] = before
            steps[index] *= 1 - tuning

    rest, weight = np.empty(items), np.empty(items)
    for item in range(items):
        lower, upper = _peak_densities(mixture, seen[item], blur[item])
        peak = 0 if random.random() * (lower + upper) < lower else 1
        rest[item], weight[item] = seen[item] - mixture[peak], 1 / (mixture[2 + peak] ** 2 + blur[item])
    image_sd = _update_effects(random, image, image_sd, MEAN_IMAGE_SD * (high - low), items_by_image, rest, weight)
    _shift_into_peaks(random, image, image_sd, 2.0, mixture, low, high)

    moved = np.empty(items)
    for item in range(items):
        noise_share = blur[item] * weight[item]
        doubt = np.sqrt(max(blur[item] * (1 - noise_share), 0.0))
        moved[item] = pull[item] * blur[item] - noise_share * rest[item] + doubt * random.standard_normal()
        truth[item] += moved[item]
    return moved, image_sd


@compiled
def _peak_densities(mixture: np.ndarray, value: float, blur: float) -> tuple[float, float]:
    lower, upper = 1 / (mixture[2] ** 2 + blur), 1 / (mixture[3] ** 2 + blur)
    return (
        mixture[4] * np.sqrt(lower) * np.exp(-lower * (value - mixture[0]) ** 2 / 2),
        (1 - mixture[4]) * np.sqrt(upper) * np.exp(-upper * (value - mixture[1]) ** 2 / 2),
    )


@compiled
def _on_scale(mixture: np.ndarray, shift: float, low: float, high: float) -> bool:
    return low - 0.5 < min(mixture[0], mixture[1]) + shift and max(mixture[0], mixture[1]) + shift < high + 0.5


@compiled
def _mixture_log_density(mixture: np.ndarray, seen: np.ndarray, blur: np.ndarray, low: float, high: float) -> float:
    """Under priors that are flat on the scale for the peaks, half-normal for their SDs and Beta(2, 2) for the share."""
    if not (_on_scale(mixture, 0.0, low, high) and mixture[2] > 0 and mixture[3] > 0 and 0 < mixture[4] < 1):
        return -np.inf
    total = np.log(mixture[4] * (1 - mixture[4]))
    total -= (mixture[2] ** 2 + mixture[3] ** 2) / (2 * (PEAK_SD * (high - low)) ** 2)
    for item in range(len(seen)):
        lower, upper = _peak_densities(mixture, seen[item], blur[item])
        total += np.log(lower + upper + 1e-300)
    return total


@compiled
def _row_effects(effects: np.ndarray, grouping: Grouping, rows: int) -> np.ndarray:
    total = np.zeros(rows)
    for group in range(len(effects)):
        for at in range(grouping.starts[group], grouping.starts[group + 1]):
            total[grouping.rows[at]] += effects[group]
    return total


@compiled
def _update_effects(
    random: Generator,
    effects: np.ndarray,
    sd: float,
    prior_mean: float,
    grouping: Grouping,
    error: np.ndarray,
    weight: np.ndarray,
) -> float:
    """Draw normal effects, keeping each row's `error` in step; return their new SD."""
    if len(effects) == 0:
        return 0.0
    starts, rows = grouping
    for group in range(len(effects)):
        precision, pull = 1 / sd**2, -effects[group] / sd**2
        for at in range(starts[group], starts[group + 1]):
            precision += weight[rows[at]]
            pull += weight[rows[at]] * error[rows[at]]
        change = pull / precision + random.standard_normal() / np.sqrt(precision)
        effects[group] += change
        for at in range(starts[group], starts[group + 1]):
            error[rows[at]] -= change

    part = _row_effects(effects, grouping, len(error))
    slope, curvature = 0.0, 0.0
    for row in range(len(error)):
        slope += weight[row] * part[row] * error[row]
        curvature += weight[row] * part[row] ** 2
    stretch = np.exp(random.standard_normal())
    gain = (stretch - 1) * (slope - (stretch - 1) * curvature / 2 - sd / prior_mean) + np.log(stretch)
    if _accept(random, gain):
        sd *= stretch
        for group in range(len(effects)):
            effects[group] *= stretch
        for row in range(len(error)):
            error[row] -= (stretch - 1) * part[row]
    return _update_sd(random, effects, 0.0, sd, prior_mean)


@compiled
def _update_sd(random: Generator, values: np.ndarray, mean: float, sd: float, prior_mean: float) -> float:
    squares = 0.0
    for value in values:
        squares += (value - mean) ** 2
    proposed = sd * np.exp(1.7 * random.standard_normal() / np.sqrt(len(values)))
    gain = (1 - len(values)) * np.log(proposed / sd) - squares / 2 * (1 / proposed**2 - 1 / sd**2)
    return proposed if _accept(random, gain - (proposed - sd) / prior_mean) else sd


@compiled
def _shift_into_peaks(
    random: Generator, effects: np.ndarray, sd: float, per_row: float, mixture: np.ndarray, low: float, high: float
) -> float:
    """Trade the effects' mean against both peaks, which leaves every rating's expected value as it is."""
    if len(effects) == 0:
        return 0.0
    shift = per_row * (effects.mean() + sd * random.standard_normal() / np.sqrt(len(effects)))
    if not _on_scale(mixture, shift, low, high):
        return 0.0
    mixture[0] += shift
    mixture[1] += shift
    for group in range(len(effects)):
        effects[group] -= shift / per_row
    return shift


@compiled
def _noise_gain(log_noise: float, change: float, count: float, squares: float) -> float:
    return -count * change - squares / 2 * (np.exp(-2 * (log_noise + change)) - np.exp(-2 * log_noise))


@compiled
def _update_noise(
    random: Generator,
    log_noise: np.ndarray,
    centre: float,
    spread: float,
    counts: np.ndarray,
    squares: np.ndarray,
    length: float,
) -> tuple[float, float]:
    """Draw each reader's log noise; return the new centre and spread of all readers'."""
    readers, typical = len(log_noise), np.log(TYPICAL_NOISE * length)
    for reader in range(readers):
        change = 2.4 * random.standard_normal() / np.sqrt(2 * counts[reader] + 1 / spread**2)
        gain = _noise_gain(log_noise[reader], change, counts[reader], squares[reader])
        if _accept(random, gain - change * (log_noise[reader] - centre + change / 2) / spread**2):
            log_noise[reader] += change

    for move in range(2):
        shift = 2.4 * random.standard_normal() / np.sqrt(2 * counts.sum()) if move == 0 else 0.0
        stretch = 1.0 if move == 0 else np.exp(random.standard_normal())
        gain = np.log(stretch) - (stretch - 1) * spread / MEAN_NOISE_SPREAD - shift * (centre - typical + shift / 2)
        for reader in range(readers):
            change = shift + (stretch - 1) * (log_noise[reader] - centre)
            gain += _noise_gain(log_noise[reader], change, counts[reader], squares[reader])
        if _accept(random, gain):
            for reader in range(readers):
                log_noise[reader] += shift + (stretch - 1) * (log_noise[reader] - centre)
            centre, spread = centre + shift, spread * stretch

    precision = 1 + readers / spread**2
    centre = (typical + log_noise.sum() / spread**2) / precision + random.standard_normal() / np.sqrt(precision)
    return centre, _update_sd(random, log_noise, centre, spread, MEAN_NOISE_SPREAD)

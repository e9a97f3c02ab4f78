"""Least-squares regression of the overall rating on the attributes, for each reader and for the readers' mean."""

import numpy as np

from petveil.pipeline.readers.gold_standard import mean_rating
from petveil.pipeline.readers.jackknife import correlation_interval, estimate_with_margin
from petveil.pipeline.readers.ratings import Columns, Ratings, stack

MEAN_READER = "(mean)"
CONSTANT = "(constant)"


def regressions(ratings: Ratings) -> tuple[Columns, Columns]:
    """Two tables: a row for each fit, and a row for each weight. Both are empty if there is nothing to regress."""
    names = [name for name in ratings.attributes if name != ratings.overall]
    if ratings.overall is None or not names:
        fit, weight = _regress("", ["none"], np.full((1, 2), np.nan), None)
        return {name: rows[:0] for name, rows in fit.items()}, {name: rows[:0] for name, rows in weight.items()}
    order = [ratings.attributes.index(name) for name in (*names, ratings.overall)]
    panel = {name: ratings.scores[order, reader] for reader, name in enumerate(ratings.readers)}
    panel[MEAN_READER] = np.array([mean_rating(ratings.scores[attribute]) for attribute in order])
    fits, weights = zip(
        *(_regress(reader, names, values.T.astype(float), ratings.images) for reader, values in panel.items()),
        strict=True,
    )
    return stack(list(fits)), stack(list(weights))


def independent_r2_margin(r2: float, n: int) -> float:
    """The large-sample 95% half-width, which takes items as independent and gives the paper's intervals."""
    return 1.96 * np.sqrt(4 * r2 * (1 - r2) ** 2 / n)


def _regress(reader: str, names: list[str], values: np.ndarray, images: np.ndarray | None) -> tuple[Columns, Columns]:
    """`values` is (item, attribute) with overall last. Items with a gap and constant attributes are left out."""
    varies = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
    used = np.append(True, varies[:-1])
    values = np.column_stack([np.ones(len(values)), values])[:, np.append(used, True)]
    complete = ~np.isnan(values).any(axis=1)
    values, n, size = values[complete], int(complete.sum()), int(used.sum())
    estimate, margin = np.full((2, len(names) + 2), np.nan)
    reason = ""
    if n < size + 2:
        reason = "undefined: too few items have every rating"
    elif np.ptp(values[:, -1]) == 0 or size == 1:
        reason = "undefined: the ratings never vary"
    elif np.linalg.matrix_rank(values[:, :-1]) < size:
        reason = "undefined: one attribute follows exactly from the others"
    else:
        terms = (values[:, :, None] * values[:, None]).reshape(n, 1, -1)
        fitted = estimate_with_margin(_solve, terms, None if images is None else images[complete])
        estimate[np.append(used, True)], margin[np.append(used, True)] = (part[0] for part in fitted)
        if not used.all():
            reason = "left out, as never varying: " + ", ".join(np.array(names)[~used[1:]])
    r2, (low, high) = estimate[-1] ** 2, correlation_interval(estimate[-1], margin[-1])
    simple = np.nan if np.isnan(r2) else independent_r2_margin(r2, n)
    fit = {
        "reader": reader,
        "n": n,
        "r2": r2,
        "low": np.maximum(low, 0) ** 2,
        "high": high**2,
        "independent_low": np.maximum(r2 - simple, 0),
        "independent_high": np.minimum(r2 + simple, 1),
        "reason": reason,
    }
    return {name: np.array([value]) for name, value in fit.items()}, {
        "reader": np.full(len(used), reader),
        "attribute": np.array([CONSTANT, *names]),
        "weight": estimate[:-1],
        "low": (estimate - margin)[:-1],
        "high": (estimate + margin)[:-1],
    }


def _solve(totals: np.ndarray) -> np.ndarray:
    """The weights and then R, from the flattened cross products of the constant, the attributes and overall."""
    size = round(totals.shape[-1] ** 0.5)
    products = totals.reshape(*totals.shape[:-1], size, size)
    cross, squares = products[..., :-1, -1], products[..., -1, -1]
    # Leaving an image out can make attributes collinear, which a trace of ridge survives, at a tenth of pinv's cost.
    gram = products[..., :-1, :-1]
    ridge = 1e-13 * (1 + np.linalg.trace(gram))[..., None, None] * np.eye(size - 1)
    weights = np.linalg.solve(gram + ridge, cross[..., None])[..., 0]
    with np.errstate(invalid="ignore", divide="ignore"):
        unexplained = (squares - np.vecdot(weights, cross)) / (squares - cross[..., 0] ** 2 / products[..., 0, 0])
    return np.concatenate([weights, np.sqrt((1 - unexplained).clip(0, 1))[..., None]], axis=-1)

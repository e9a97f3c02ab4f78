"""Weighted kappa for each pair of readers, on the items that both rated."""

import numpy as np

from petveil.pipeline.readers.jackknife import correlation_interval, estimate_with_margin
from petveil.pipeline.readers.kappa import Sums, item_terms, kappa_of_totals
from petveil.pipeline.readers.ratings import Columns, Ratings, stack

SCORES_AT_ONCE = 2**18


def agreement(ratings: Ratings) -> Columns:
    """A row for each attribute and pair of readers; `reason` says why a kappa or an interval is missing."""
    parts = []
    readers = np.array(ratings.readers, object)
    for attribute in ratings.attributes:
        scores = ratings.of(attribute)
        for first in range(len(readers) - 1):
            rated = np.flatnonzero(~np.isnan(scores[first]))
            images = None if ratings.images is None or not len(rated) else ratings.images[rated]
            step = max(1, SCORES_AT_ONCE // max(len(rated), 1))
            for start in range(first + 1, len(readers), step):
                others = readers[start : start + step]
                terms = item_terms(scores[first, rated, None], scores[start : start + step, rated].T)
                kappa, margin = estimate_with_margin(kappa_of_totals, terms, images)
                low, high = correlation_interval(kappa, margin)
                n = terms[..., 0].sum(axis=0).astype(int)
                reason = np.select(
                    [n == 0, np.isnan(kappa), np.isnan(margin), np.isnan(low)],
                    [
                        "undefined: no item was rated by both",
                        "undefined: both gave one and the same rating throughout",
                        "no interval: too few items",
                        "no interval: kappa is at its limit",
                    ],
                    "",
                )
                parts.append(
                    {
                        "attribute": np.full(len(others), attribute, object),
                        "reader_a": np.full(len(others), readers[first], object),
                        "reader_b": others,
                        "n": n,
                        "kappa": kappa,
                        "low": low,
                        "high": high,
                        "reason": reason.astype(object),
                    }
                )
    return stack(parts)


def pairwise_sums(scores: np.ndarray) -> Sums:
    """The sums for all readers against all, shaped (reader, reader), from scores shaped (reader, item)."""
    rated, values = (~np.isnan(scores)).astype(float), np.nan_to_num(scores)
    totals, squares = values @ rated.T, values**2 @ rated.T
    return Sums(rated @ rated.T, totals, totals.T, squares, squares.T, values @ values.T)

"""The gold standard: each item's mean rating, and how far to trust it."""

import numpy as np

from petveil.pipeline.readers.ratings import Columns, Ratings, stack


def gold_standard(ratings: Ratings) -> Columns:
    """A row for each rated item and attribute.

    `se` is the SD of the item's own ratings over √n. With few readers that is erratic, so `pooled_se` takes the SD
    from all items. `adjusted` first removes each reader's offset, and differs only where some readers are missing.
    """
    parts = []
    for attribute in ratings.attributes:
        scores = ratings.of(attribute)
        rated = ~np.isnan(scores).all(axis=0)
        scores = scores[:, rated]
        n, mean = (~np.isnan(scores)).sum(axis=0), mean_rating(scores)
        squares = np.nansum((scores - mean) ** 2, axis=0)
        with np.errstate(invalid="ignore"):
            se, pooled = np.sqrt(squares / (n - 1) / n), np.sqrt(squares.sum() / (n - 1).sum() / n)
        parts.append(
            {"attribute": np.full(len(n), attribute, object)}
            | {column: names[rated] for column, names in ratings.items.items()}
            | {"n": n, "mean": mean, "se": se, "pooled_se": pooled}
            | {"adjusted": mean_rating(scores - reader_offsets(scores)[:, None])}
        )
    return stack(parts)


def mean_rating(scores: np.ndarray) -> np.ndarray:
    """Over readers, from scores shaped (reader, item); NaN where nobody rated."""
    with np.errstate(invalid="ignore"):
        return np.nansum(scores, axis=0, dtype=float) / (~np.isnan(scores)).sum(axis=0)


def reader_offsets(scores: np.ndarray) -> np.ndarray:
    """Least-squares offsets, summing to zero, in rating = item + reader."""
    rated = (~np.isnan(scores)).astype(float)
    laplacian = np.diag(rated.sum(axis=1)) - (rated / np.maximum(rated.sum(axis=0), 1)) @ rated.T
    # The cut-off is absolute: readers who share no item leave a matrix that is zero but for rounding.
    values, vectors = np.linalg.eigh(laplacian)
    vectors = vectors[:, values > 1e-7]
    return vectors @ (np.nansum(scores - mean_rating(scores), axis=1) @ vectors / values[values > 1e-7])

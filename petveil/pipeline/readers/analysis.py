"""The paper's analysis of a table of ratings."""

from typing import NamedTuple

import numpy as np

from petveil.pipeline.readers.agreement import agreement
from petveil.pipeline.readers.gold_standard import gold_standard, reader_offsets
from petveil.pipeline.readers.mixture import fit_peaks
from petveil.pipeline.readers.ratings import Columns, Ratings, histograms, stack
from petveil.pipeline.readers.regression import regressions
from petveil.pipeline.readers.reliability.panel import panel


class Analysis[Table](NamedTuple):
    """Each table is saved under its name here."""

    agreement: Table
    regression: Table
    weights: Table
    mixture: Table
    gold_standard: Table
    counts: Table
    panel: Table


def analyze(ratings: Ratings) -> Analysis[Columns]:
    labels = {
        "attribute": np.repeat(ratings.attributes, len(ratings.readers)),
        "reader": np.tile(ratings.readers, len(ratings.attributes)),
    }
    levels = np.concatenate([histograms(scores, ratings.scale) for scores in ratings.scores])
    counts = stack(
        [_count(scores.astype(float), repeats) for scores, repeats in zip(ratings.scores, ratings.repeats, strict=True)]
    )
    return Analysis(
        agreement(ratings),
        *regressions(ratings),
        labels | fit_peaks(levels, ratings.scale),
        gold_standard(ratings),
        labels | {"label": np.tile(list(ratings.labels.values()), len(ratings.attributes))} | counts,
        panel(ratings),
    )


def _count(scores: np.ndarray, repeats: np.ndarray) -> Columns:
    skipped = np.isnan(scores).sum(axis=1)
    rated = scores.shape[1] - skipped
    offsets = np.where(rated > 0, reader_offsets(scores), np.nan)
    return {"rated": rated, "skipped": skipped, "repeats": repeats, "offset": offsets}

"""A paragraph on the panel's reliability, to paste into a paper."""

from typing import Any

import numpy as np

from petveil.pipeline.readers.ratings import Ratings
from petveil.pipeline.readers.reliability.panel import Measure

NAMES = {
    Measure.ICC_SINGLE: "ICC(2,1)",
    Measure.ICC_MEAN: "ICC(2,k)",
    Measure.ALPHA_ORDINAL: "ordinal alpha",
    Measure.ALPHA_INTERVAL: "interval alpha",
}


def methods_paragraph(ratings: Ratings, panel: list[dict[str, Any]], version: str) -> str:
    """The design and the figures are those of the main attribute."""
    rated = ~np.isnan(ratings.of(ratings.main))
    counts, readers = rated.sum(axis=0)[rated.any(axis=0)], int(rated.any(axis=1).sum())
    rows = [row for row in panel if row["attribute"] == ratings.main]
    if not (figures := [_figure(row) for row in rows if row["value"] is not None]):
        return f"Agreement between readers could not be measured: {rows[0]['reason'].partition(': ')[2]}."
    unit = "item" if ratings.images is None else "pair"
    of_images = "" if ratings.images is None else f" of {len(np.unique(ratings.images[rated.any(axis=0)])):,} images"
    sentences = [
        f"A panel of {readers} readers rated {len(counts):,} {unit}s{of_images} on a scale from {ratings.scale[0]} to "
        f"{ratings.scale[1]}. Reliability was measured by the intraclass correlation for absolute agreement under a "
        "two-way random-effects model, of a single reader, ICC(2,1), and of the readers' mean, ICC(2,k) (Shrout and "
        "Fleiss, 1979), and by Krippendorff's alpha with ordinal and interval distances (Krippendorff, 2011)."
    ]
    if counts.min() < readers:
        span = f"{counts.min()}" if counts.min() == counts.max() else f"{counts.min()} to {counts.max()}"
        sentences.append(
            f"Each {unit} had {span} of the readers. No rating was imputed: variance components were estimated by "
            f"Henderson's method III, k was the harmonic mean of the readers per {unit} "
            f"({rows[0]['readers_per_item']:.2f}), and alpha used the {unit}s with two or more ratings."
        )
    if any(row["low"] is not None for row in rows):
        left_out = "item at a time" if ratings.images is None else "image at a time, with all of its pairs"
        sentences.append(
            f"The 95% confidence intervals come from a jackknife that left out one {left_out}, on Fisher's z scale, "
            "and were widened for the sampling of readers' offsets and noise."
        )
    if ratings.repeats.any():
        sentences.append(f"Where a reader rated the same {unit} again, the first rating was used.")
    sentences.append(f"For “{ratings.main.replace('_', ' ')}”, {'; '.join(figures)}.")
    return " ".join([*sentences, f"The analysis was done with petveil {version}."])


def _figure(row: dict[str, Any]) -> str:
    interval = "" if row["low"] is None else f" (95% CI {row['low']:z.2f} to {row['high']:z.2f})"
    return f"{NAMES[row['measure']]} was {row['value']:z.2f}{interval}"

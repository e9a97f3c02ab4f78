"""The report on a table of ratings. It names no reader and no image, so it may be shared."""

from typing import Any

import numpy as np

from petveil.pipeline.readers.analysis import Analysis
from petveil.pipeline.readers.mixture import peak_densities
from petveil.pipeline.readers.ratings import Columns, Ratings, histograms, rows_of
from petveil.pipeline.readers.regression import CONSTANT, MEAN_READER
from petveil.report.page import COLOURS, embed, new_figure, render_page

MOST_READERS_SHOWN = 12
MOST_PAIRS_WITH_INTERVALS = 6


def analysis_page(ratings: Ratings, analysis: Analysis[Columns], summary: dict[str, Any]) -> str:
    main = ratings.main
    labels = dict(list(ratings.labels.items())[:MOST_READERS_SHOWN])
    shown = {*labels.values(), MEAN_READER}
    pairs = [
        row | {"readers": f"{labels[row['reader_a']]} and {labels[row['reader_b']]}"}
        for row in rows_of(analysis.agreement)
        if row["reader_a"] in labels and row["reader_b"] in labels
    ]
    tables = {
        name: [row for row in summary[name] if row["reader"] in shown]
        for name in ("regression", "weights", "mixture", "counts")
    }
    peaks = [row for row in tables["mixture"] if row["attribute"] == main]
    gold = {
        name: values[analysis.gold_standard["attribute"] == main] for name, values in analysis.gold_standard.items()
    }
    errors = gold["pooled_se"][~np.isnan(gold["pooled_se"])]
    return render_page(
        "readers_analysis.html",
        **summary | tables,
        main=main,
        constant=CONSTANT,
        shown=len(labels),
        pairs=pairs,
        typical_error=float(np.median(errors)) if len(errors) else None,
        agreement_figure=_agreement(ratings.attributes, analysis.agreement, pairs),
        peaks_figure=_peaks(histograms(ratings.of(main), ratings.scale), ratings.scale, peaks),
        gold_figure=_gold(gold, ratings.scale),
    )


def _agreement(attributes: list[str], agreement: Columns, pairs: list[dict[str, Any]]) -> str:
    kappa, low, high = (agreement[name].reshape(len(attributes), -1) for name in ("kappa", "low", "high"))
    count, rows = kappa.shape[1], np.arange(len(attributes))
    figure, (axis,) = new_figure(height=1.3 + len(attributes) * (0.2 + 0.1 * min(count, MOST_PAIRS_WITH_INTERVALS)))
    places = rows[:, None] + 0.7 * ((np.arange(count) + 0.5) / count - 0.5)
    if count <= MOST_PAIRS_WITH_INTERVALS:
        for pair in range(count):
            axis.hlines(places[:, pair], low[:, pair], high[:, pair], color=COLOURS[pair])
            axis.plot(kappa[:, pair], places[:, pair], "o", label=pairs[pair]["readers"])
        figure.legend(loc="outside upper center", ncols=count, frameon=False)
    else:
        axis.plot(kappa.ravel(), places.ravel(), "o", alpha=0.5, markersize=4, rasterized=kappa.size > 1000)
    axis.set_yticks(rows, [name[:30].replace("_", " ") for name in attributes], parse_math=False)
    axis.set(xlabel="Weighted kappa", xlim=(min(0, axis.get_xlim()[0]), 1.02), ylim=(len(attributes) - 0.5, -0.5))
    return embed(figure)


def _peaks(counts: np.ndarray, scale: tuple[int, int], fits: list[dict[str, Any]]) -> str:
    across = len(fits) if len(fits) <= 4 else 3 if len(fits) in (5, 6, 9) else 4
    figure, axes = new_figure(across, -(-len(fits) // across), height=2.4, sharey=True)
    levels, points = np.arange(scale[0], scale[1] + 1), np.linspace(scale[0] - 0.5, scale[1] + 0.5, 120)
    for axis, histogram, fit in zip(axes, counts, fits, strict=False):
        axis.stairs(histogram, np.append(levels - 0.5, scale[1] + 0.5), fill=True, color="#b9d5e8")
        if fit["low_peak"] is not None:
            centres, sds = [fit["low_peak"], fit["high_peak"]], [fit["low_sd"], fit["high_sd"]]
            densities = peak_densities(points, *np.array([centres, sds, [fit["low_share"], 1 - fit["low_share"]]]))
            axis.plot(points, fit["n"] * densities.sum(axis=0), color=COLOURS[1])
        axis.set(title=fit["reader"].replace("_", " "), xlabel="Rating", xticks=levels[:: len(levels) // 11 + 1])
    axes[0].set(ylabel="Items")
    for axis in axes[len(fits) :]:
        axis.remove()
    return embed(figure)


def _gold(gold: Columns, scale: tuple[int, int]) -> str:
    figure, (axis,) = new_figure(height=2.6)
    ranks = np.linspace(0, len(gold["mean"]) - 1, min(len(gold["mean"]), 500)).astype(int)
    mean, error = (gold[name][np.argsort(gold["mean"], kind="stable")[ranks]] for name in ("mean", "se"))
    axis.vlines(ranks + 1, mean - error, mean + error, color="#b9d5e8")
    axis.plot(ranks + 1, mean, ".", markersize=4)
    axis.set(xlabel="Items, by mean rating", ylabel="Mean rating", ylim=(scale[0] - 0.3, scale[1] + 0.3))
    return embed(figure)

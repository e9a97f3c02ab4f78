"""Ranks from distances, and rates from ranks. Both go by patient."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, TypedDict

import numpy as np

TOP = range(1, 16)
Z = NormalDist().inv_cdf(0.975)


class Rate(TypedDict):
    """A share of patients, with its 95% interval."""

    rate: float
    low: float
    high: float


class TopRate(Rate):
    chance: float


#: By n, as text: how often the own CT is among the n nearest.
type TopRates = dict[str, TopRate]


def rank_by_patient(
    distances: np.ndarray, query_labels: np.ndarray, gallery_labels: np.ndarray
) -> dict[str, np.ndarray]:
    """Rank each query's own gallery entry among the other patients; labels are rows of (patient, study) numbers.

    `own` is the distance to the same study and `other_study` to the same patient's nearest other study. Their ranks are
    one more than the number of other patients who have a strictly nearer entry, so that a tie never hides a match.
    `stranger` is the distance to the nearest other patient. All are NaN where there is nothing to compare.
    """
    distances = np.where(np.isnan(distances), np.inf, distances)
    same_patient = query_labels[:, None, 0] == gallery_labels[:, 0]
    same_study = same_patient & (query_labels[:, None, 1] == gallery_labels[:, 1])
    order = np.argsort(gallery_labels[:, 0], kind="stable")
    firsts = np.unique(gallery_labels[order, 0], return_index=True)[1]
    strangers = np.minimum.reduceat(np.where(same_patient, np.inf, distances)[:, order], firsts, axis=1)
    found = {"stranger": strangers.min(1)}
    for name, rank, chosen in (
        ("own", "rank", same_study),
        ("other_study", "rank_other_study", same_patient & ~same_study),
    ):
        found[name] = np.where(chosen, distances, np.inf).min(1)
        found[rank] = np.where(np.isfinite(found[name]), 1 + (strangers < found[name][:, None]).sum(1), np.inf)
    return {name: np.where(np.isfinite(values), values, np.nan) for name, values in found.items()}


def rate(hits: Sequence[bool] | np.ndarray, patients: Sequence[str]) -> Rate:
    """The mean over patients of each one's share of hits, with Wilson's 95% interval for that many patients."""
    return _rate(np.asarray(hits), np.unique(patients, return_inverse=True)[1])


def top_rates(ranks: Sequence[int | None], patients: Sequence[str], gallery: int) -> TopRates:
    """Top-1 to top-15. A query without a rank is a miss."""
    places = np.array([rank or np.inf for rank in ranks])
    numbers = np.unique(patients, return_inverse=True)[1]
    return {str(n): {**_rate(places <= n, numbers), "chance": min(1.0, n / max(gallery, 1))} for n in TOP}


def chances_in_part(nearer: Sequence[int | None], others: int, drawn: int, top: int | Sequence[int]) -> np.ndarray:
    """For each query, the chance that fewer than `top` of its `nearer` rivals are among `drawn` of all `others`.

    That is the hypergeometric distribution, and so the exact mean over all smaller galleries. None is a miss.
    """
    from scipy.special import gammaln

    def log_ways(among: Any, chosen: Any) -> Any:
        return gammaln(among + 1) - gammaln(chosen + 1) - gammaln(among - chosen + 1)

    rivals, limits = np.array([count or 0 for count in nearer])[:, None], np.reshape(top, (-1, 1))
    met = np.arange(max(limits.max(), 0))
    each = np.exp(log_ways(rivals, met) + log_ways(others - rivals, drawn - met) - log_ways(others, drawn))
    return (each * (met < limits)).sum(1).round(7).clip(0, 1) * [count is not None for count in nearer]


def top_rates_in_part(nearer: Sequence[int | None], patients: Sequence[str], gallery: int, part: int) -> TopRates:
    """`top_rates` in a gallery of `part` patients, drawn from `gallery` so as to hold the query's own."""
    numbers = np.unique(patients, return_inverse=True)[1]
    return {
        str(n): {**_rate(chances_in_part(nearer, gallery - 1, part - 1, n), numbers), "chance": min(1.0, n / part)}
        for n in TOP
    }


def _rate(hits: np.ndarray, patient_numbers: np.ndarray) -> Rate:
    shares = np.bincount(patient_numbers, hits) / np.bincount(patient_numbers)
    share, count = float(shares.mean()), len(shares)
    middle = (share + Z**2 / (2 * count)) / (1 + Z**2 / count)
    half = Z * (share * (1 - share) / count + Z**2 / (4 * count**2)) ** 0.5 / (1 + Z**2 / count)
    return {"rate": share, "low": 0.0 if share == 0 else middle - half, "high": 1.0 if share == 1 else middle + half}

"""Quadratic-weighted Cohen's kappa, from sums of scores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Sums(NamedTuple):
    """Over the `n` items that both sides scored: the sums of a, b, a², b² and ab. The fields broadcast."""

    n: Any
    a: Any
    b: Any
    aa: Any
    bb: Any
    ab: Any

    def kappa(self) -> np.ndarray:
        """2 cov(a, b) / (var a + var b + (mean a − mean b)²), which holds on any evenly spaced scale.

        NaN where both sides give one and the same score throughout, as chance then leaves nothing to agree on.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.divide(2 * (self.n * self.ab - self.a * self.b), self._chance())

    def null_variance(self) -> np.ndarray:
        """Large-sample variance of kappa between independent sides (Fleiss, Cohen and Everitt, 1969).

        With quadratic weights it comes to 4 var a · var b / (n · denominator²).
        """
        spreads = (self.n * self.aa - self.a**2) * (self.n * self.bb - self.b**2)
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.divide(spreads * (4 / self.n), self._chance() ** 2)

    def _chance(self) -> Any:
        return self.n * (self.aa + self.bb) - 2 * self.a * self.b


def item_terms(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """What each item adds to the six sums, along a new last axis; nothing where either score is NaN."""
    first, second = np.asarray(a, float), np.asarray(b, float)
    both = ~np.isnan(first + second)
    first, second = np.where(both, first, 0), np.where(both, second, 0)
    return np.stack([both, first, second, first**2, second**2, first * second], axis=-1)


def kappa_of_totals(totals: np.ndarray) -> np.ndarray:
    """Kappa from summed `item_terms`."""
    return Sums(*np.moveaxis(totals, -1, 0)).kappa()

"""How large a pilot would give a plan an upper end."""

from math import ceil
from typing import NamedTuple

import numpy as np

# A pilot can pin the answer down no better than its own estimate holds still, and that moves as the pilot grows.
# So the spread is cut to this share of what would only just do.
HEADROOM = 0.6
# Where the estimate lies at the very limit, no pilot is sure to settle it. The advice is then to quarter the spread.
SMALLEST_SHARE = 0.25


class PilotSize(NamedTuple):
    """`readers` of each of `pairs`."""

    readers: int
    pairs: int


def larger_pilot(now: PilotSize, agreement: float, assured: np.ndarray, target: float, most_readers: int) -> PilotSize:
    """The pilot that should bring the interval's upper end within the largest panel tried.

    `assured` has, for each posterior draw, the agreement with the truth that this panel gives in enough studies.
    The upper end exists once few draws miss the target, and their spread falls with the standard error of the
    `agreement` between two readers. Readers are added first, up to `most_readers`, since the study needs them anyway
    and only they show how readers differ.
    """
    middle, low = np.quantile(assured, (0.5, 0.05))
    share = np.clip(HEADROOM * (middle - target) / max(middle - low, 1e-9), SMALLEST_SHARE, HEADROOM)
    wanted = share**2 * _variance(now.readers, agreement) / now.pairs
    for readers in range(now.readers + 1, max(most_readers, now.readers + 1) + 1):
        if (pairs := ceil(_variance(readers, agreement) / wanted)) <= now.pairs:
            return PilotSize(readers, now.pairs)
    return PilotSize(readers, pairs)


def _variance(readers: int, agreement: float) -> float:
    """Of an intraclass correlation from one pair, up to a factor that does not depend on the design (Fisher)."""
    return (1 + (readers - 1) * agreement) ** 2 / (readers * (readers - 1))

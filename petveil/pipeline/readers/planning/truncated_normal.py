"""Draw many truncated normals at once."""

import numpy as np
from numba import njit
from numpy.random import Generator

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


@compiled
def truncated_normals(random: Generator, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Standard normals between bounds, each by whichever proposal of Robert (1995) is seldom rejected there.

    Rows are listed by proposal, and the rejected are listed for another round, by sums and not by branches:
    mispredicted ones would take two thirds of the time.
    """
    values, waiting = np.empty(len(lows)), np.empty((3, len(lows)), np.uint32)
    wide = tail = narrow = np.uint64(0)
    for row in range(len(lows)):
        low, width = max(lows[row], -highs[row]), highs[row] - lows[row]
        is_wide, is_tail = (low < 0.3) & (width > 2), (low >= 0.3) & (low * width > 1)
        waiting[0, wide] = waiting[1, tail] = waiting[2, narrow] = row
        wide, tail = wide + np.uint64(is_wide), tail + np.uint64(is_tail)
        narrow += np.uint64(not (is_wide | is_tail))
    for proposal, left in enumerate((wide, tail, narrow)):
        while left:
            rejected = np.uint64(0)
            for at in range(left):
                index = waiting[proposal, at]
                low, high = max(lows[index], -highs[index]), max(highs[index], -lows[index])
                if proposal == 0:
                    value = random.standard_normal()
                    is_kept = (low <= value) & (value <= high)
                elif proposal == 1:
                    rate = (low + np.sqrt(low**2 + 4)) / 2
                    value = low + random.standard_exponential() / rate
                    is_kept = (value <= high) & (random.standard_exponential() > (value - rate) ** 2 / 2)
                else:
                    value = low + (high - low) * random.random()
                    is_kept = random.standard_exponential() > (value**2 - max(low, 0.0) ** 2) / 2
                values[index], waiting[proposal, rejected] = value, index
                rejected += np.uint64(not is_kept)
            left = rejected
    for row in range(len(lows)):
        values[row] *= -1.0 if lows[row] < -highs[row] else 1.0
    return values

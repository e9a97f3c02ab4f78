"""Tell a volume from a spin: a workstation's views of a body from all round, which a converter stacked as slices."""

from itertools import permutations

import numpy as np

from petveil.pipeline.grid import Grid
from petveil.pipeline.modality import Levels
from petveil.terms import Modality

FEWEST_VIEWS, MOST_VIEWS = 6, 16
#: A head that turns changes its rows by more than this share of their mean value.
LEAST_CHANGE = 0.04
#: As a share of that change, the rows' peaks or sums drifted by up to 0.31 in spins, and by 0.46 or more in volumes.
MOST_DRIFT = 0.38


def is_a_spin(overview: Grid, levels: Levels, modality: Modality) -> bool:
    """Turning about an axis changes the width of what a row shows, but nothing enters the row or leaves it.

    So in a spin of maxima or of surfaces each row keeps its peak from view to view, and in one of sums its sum. In a
    volume these change along with the rest, unless the peak is a constant: bone in a CT, or a mask's label.
    """
    values = (overview.values - np.float32(levels.air)).clip(0)
    invariants = (np.sum,) if modality in (Modality.CT, Modality.LABEL) else (np.sum, np.max)
    for views in (values.transpose(order) for order in permutations(range(3))):
        if len(views) < FEWEST_VIEWS:
            continue
        views = views[np.linspace(0, len(views) - 1, min(len(views), MOST_VIEWS)).round().astype(int)]
        peaks = views.max(2)
        if ((peaks.max(0) > peaks.mean() / 3) & (peaks.min(0) < peaks.mean() / 12)).any():
            continue  # a row is filled in one view and empty in another
        # Sorted, a row no longer shows where things lie, so a limb that only runs aslant does not change.
        change = _change(np.sort(views, axis=2))
        if change > LEAST_CHANGE and any(_change(of_row(views, 2)) < MOST_DRIFT * change for of_row in invariants):
            return True
    return False


def _change(views: np.ndarray) -> float:
    return float(np.abs(views - views.mean(0)).mean() / max(views.mean(), np.finfo(np.float32).tiny))

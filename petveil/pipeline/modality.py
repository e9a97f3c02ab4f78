"""Tell the kind of image from its voxels, and the value at which its skin lies."""

from dataclasses import dataclass

import numpy as np

from petveil.pipeline.grid import Grid
from petveil.terms import Modality

AIR_HU, SOFT_TISSUE_HU = -1000.0, 40.0


@dataclass(frozen=True)
class Levels:
    """The values of air and of soft tissue. The skin lies halfway."""

    air: float
    tissue: float

    @property
    def skin(self) -> float:
        return (self.air + self.tissue) / 2


def recognise(rows: np.ndarray, overview: Grid, claimed: Modality | None, finest_mm: float) -> Modality:
    """`CT`, `PET`, `MR`, `label` or `unknown`, from sample rows of voxels and the overview.

    Voxels settle what is CT and what is a label. PET and MR can look alike, so between those a name is believed.
    """
    values = rows[np.isfinite(rows)]
    whole = bool((values == np.round(values)).all())
    if overview.values.min() == overview.values.max():
        return claimed or Modality.UNKNOWN
    if _is_in_hounsfield_units(values, overview.values):
        return Modality.CT
    if whole and _is_a_mask(rows, values, overview.values):
        return Modality.LABEL
    if claimed == Modality.LABEL and _is_a_soft_mask(overview.values):
        return Modality.LABEL
    if claimed in (Modality.PET, Modality.MR):
        return claimed
    levels = estimate_levels(overview, Modality.UNKNOWN)[0]
    tissue = values[values > levels.skin]
    if not tissue.size:
        return Modality.UNKNOWN
    hot = np.percentile(tissue, 99.5) - levels.air > 5 * (levels.tissue - levels.air)
    # Without a hot organ, fractions on a coarse grid say PET; so does being the other half of a misnamed PET/CT.
    if hot or (not whole and (finest_mm > 1.9 or claimed == Modality.CT)):
        return Modality.PET
    return Modality.MR if whole and claimed is None else Modality.UNKNOWN


def _is_a_mask(rows: np.ndarray, values: np.ndarray, means: np.ndarray) -> bool:
    """Few values, in runs, on a background of zero. A windowed or upsampled scan has runs too."""
    marks = np.unique(values[values != 0])
    if len(marks) > 255 or marks.min(initial=0) < 0:
        return False
    if len(marks) <= 1:
        return True
    steady = (rows[:, 1:] == rows[:, :-1])[rows[:, 1:] != 0]
    return bool(steady.mean() > 0.6 and (means == 0).mean() > 0.3)


def _is_a_soft_mask(means: np.ndarray) -> bool:
    """Resampling or a network leaves soft edges. What is large and runs past 1 may be a scan."""
    peak = means.max()
    return bool(peak > 0.05 and (np.abs(means) > 1e-4 * peak).mean() < (0.3 if peak < 1.1 else 0.03))


def _is_in_hounsfield_units(values: np.ndarray, means: np.ndarray) -> bool:
    """Air or fat fills whole blocks, where the negative values of a PET's noise or ringing are scattered."""
    if not values.size:
        return False
    air = (means < -850).mean()
    body = values[values > -300]
    return bool((air > 0.01 or (means < -60).mean() > 0.05) and (not body.size or np.median(body) < 1500))


def estimate_levels(overview: Grid, modality: Modality) -> list[Levels]:
    """The likeliest levels, then any others that the values could mean.

    For PET and MR, soft tissue is the lower part of what stands clear of the background at the image's rim. That is
    wrong where the background was masked out or is very noisy, so lower and higher starts are tried too.
    """
    if modality == Modality.CT:
        lowest = float(overview.values.min())
        is_windowed = lowest > AIR_HU and (overview.values < lowest + 1).mean() > 0.1
        return [Levels(lowest if is_windowed else AIR_HU, SOFT_TISSUE_HU)]
    if modality == Modality.LABEL:
        return [Levels(0, 1)]
    step = 2 if overview.values.size > 400_000 else 1
    sparse = Grid(
        np.ascontiguousarray(overview.values[::step, ::step, ::step]), overview.affine * [step, step, step, 1]
    )
    litre = min(int(1000 / sparse.lattice.voxel_ml), sparse.values.size // 8)
    ordered = np.sort(sparse.smoothed(3).values, axis=None)
    bright, zero = float(ordered[-1 - litre]), float(ordered[ordered.size // 100])
    is_flat = zero < bright and ordered[ordered.size // 8] - zero < 1e-3 * (bright - zero)
    zero = zero if is_flat or (abs(zero) > 0.05 * bright and zero < 0.3 * bright) else 0.0
    above = sparse.values - np.float32(zero)
    low, high = _rim(np.where(np.abs(above) < 1e-4 * abs(zero), 0, above))
    faint = zero + (bright - zero) / 60
    clear = max(faint, zero + max(3 * high, high + 6 * (high - low)))
    found = [_settle(ordered, zero, clear if clear - zero < 0.7 * (bright - zero) else faint)]  # a crop's rim is tissue
    # Some tracers leave soft tissue a hundred times fainter than the liver, which is then taken for the body.
    fainter = [zero + (bright - zero) / 600] if found[0] - zero > (bright - zero) / 4 else []
    # A halo of scatter can be taken for the body, which is then several times brighter.
    brighter = zero + (found[0] - zero) * 2.5 ** np.arange(1, 5)
    for start in (faint, *brighter, *fainter):
        tissue = _settle(ordered, zero, start)
        if start < bright and all(not 0.55 < (tissue - zero) / (other - zero + 1e-30) < 1.8 for other in found):
            found.append(tissue)
    # A dose map is cut to the body's outline, however little falls on the face. A round field of view fills more.
    if zero == 0 and np.count_nonzero(sparse.values) < sparse.values.size / 2:
        found.append(1e-6 * bright)
    return [Levels(zero, tissue) for tissue in found]


def _settle(ordered: np.ndarray, zero: float, threshold: float) -> float:
    """The level of the first broad kind of tissue above a threshold."""
    tissue, ceiling, share = float(ordered[-1]), np.inf, 0.2
    for _ in range(5):
        start, stop = np.searchsorted(ordered, np.array([threshold, ceiling], np.float32), side="right")
        if stop > start:
            tissue = float(ordered[start + int(share * (stop - start))])
        # The ceiling leaves out the brain, which can be most of what a head scan holds.
        threshold, ceiling, share = (zero + tissue) / 2, zero + 3.5 * (tissue - zero), 0.45
    return tissue


def _rim(means: np.ndarray) -> np.ndarray:
    """The lower quartile and the median of the values just inside the padding, coming from either side."""
    lines = means.reshape(-1, means.shape[2])
    lines = np.concatenate([lines, lines[:, ::-1]])
    filled = lines != 0
    first = filled.argmax(1)[filled.any(1)]
    inner = np.minimum(first + 1, lines.shape[1] - 1)
    return np.percentile(lines[filled.any(1), inner], [25, 50]) if first.size else np.zeros(2)

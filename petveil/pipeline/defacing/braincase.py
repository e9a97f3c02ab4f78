"""What no defacing changes: all in which brain, cord or spine may lie. It follows the person only as a smooth curve."""

from dataclasses import dataclass

import numba
import numpy as np

from petveil.pipeline.grid import interpolate
from petveil.pipeline.surfaces.surface import Skin
from petveil.pipeline.surfaces.template import CENTRE, feature_rays, vault_rays

#: The lowest that a brain reaches at each y, less about 10 mm: cerebellum, temporal lobes, then the roof of the orbits.
SKULL_BASE = np.array([[4, 14, 50, 58, 66, 74, 90], [-42, -14, -12, 10, 15, 22, 27]], float)
#: Scalp and bone are at least 9 mm thick together, and a smooth curve can miss the skin by half of that.
SCALP_MM = 4.0
#: With no brow in view, the fit can ride this much further up a full face.
UNSURE_HEIGHT_MM = 6.0
TABLE = 21


@dataclass(frozen=True)
class Braincase:
    """In the template's frame, at the fitted pose. `radii` are the scalp's, in each direction of a TABLE³ lattice.

    `brow_mm` is how far the brow stands before the template's, and `drop_mm` how much lower the spared part begins.
    `temple_mm` is how much deeper than elsewhere it may lie beneath the muscle of the temples.
    """

    radii: np.ndarray
    brow_mm: float
    drop_mm: float
    temple_mm: float = 0.0

    def holds(self, points: np.ndarray) -> np.ndarray:
        return _holds(points, self.radii, self.brow_mm, self.drop_mm, self.temple_mm)


def fit_braincase(skin: Skin, pose: np.ndarray, *, temple_mm: float = 0) -> Braincase:
    """Fit a smooth scalp to the skin above the base of the skull. Where little of it is seen, more is spared."""
    rays = vault_rays()
    terms = _smooth_terms(rays.directions)
    average = np.linalg.solve(terms.T @ terms + 1e-4 * np.eye(terms.shape[1]), terms.T @ rays.radii)
    gaps = skin.probe(pose, rays)[0] - terms @ average
    misfit = gaps
    for tolerance in (12, 8, 5, 4):
        weighted = terms.T * np.nan_to_num(1 / (1 + (misfit / tolerance) ** 2) ** 2) / 40
        spread = np.linalg.inv(weighted @ terms + np.eye(terms.shape[1]))
        change = spread @ weighted @ np.nan_to_num(gaps)
        misfit = gaps - terms @ change
    cube = np.moveaxis(np.indices((TABLE,) * 3), 0, -1).reshape(-1, 3) - (TABLE - 1) / 2 + 1e-9
    everywhere = _smooth_terms(cube / np.linalg.norm(cube, axis=1, keepdims=True))
    doubt = np.sqrt(((everywhere @ spread) * everywhere).sum(1))
    radii = everywhere @ (average + change) + 1.5 * np.maximum(doubt - 1, 0)
    brow = _brow_offset(skin, pose)
    table = radii.reshape((TABLE,) * 3).astype(np.float32)
    return Braincase(table, brow or 0.0, UNSURE_HEIGHT_MM if brow is None else 0.0, temple_mm)


def _brow_offset(skin: Skin, pose: np.ndarray) -> float | None:
    """From the lower quartile of the brow's rays, since whatever lies on some of them only pushes them out."""
    x, _, z = feature_rays().points.T
    rays = feature_rays()[(np.abs(x) < 35) & (z > 25)]
    gaps = skin.probe(pose, rays)[0] - rays.radii
    seen = gaps[np.isfinite(gaps)]
    if len(seen) <= len(gaps) / 2:
        return None
    offset = float(np.clip(np.percentile(seen, 25), 0, 10))
    may_be_a_rest = offset > 2 and skin.shows_equipment and not skin.lacks_equipment
    return _brow_offset(skin.without_equipment(), pose) if may_be_a_rest else offset


def brain_points(above_base_mm: float = 16) -> np.ndarray:
    """Points of the template's frame, 4 mm apart, that lie in any brain."""
    points = np.moveaxis(np.mgrid[-60:61:4, -80:81:4, -20:121:4], 0, -1).reshape(-1, 3)
    inside = (((points - [0, -5, 53]) / [56, 72, 58]) ** 2).sum(1) < 1
    return points[inside & (points[:, 2] > np.interp(points[:, 1], *SKULL_BASE) + above_base_mm)]


def _smooth_terms(directions: np.ndarray) -> np.ndarray:
    """Products of the direction's parts up to the fourth degree, each scaled to the mm by which heads differ."""
    x, y, z = directions.T
    powers = [(i, j, k) for i in range(5) for j in range(5 - i) for k in range(5 - i - j)]
    return np.stack(
        [x**i * y**j * z**k * (5 if i + j + k <= 2 else 2.5) * (0.4 if i % 2 else 1) for i, j, k in powers], 1
    )


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(max((value - zero_at) / (one_at - zero_at), 0.0), 1.0)


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _is_spared(x: float, y: float, z: float, braincase: np.ndarray, brow: float, drop: float, temple: float) -> bool:
    if z < 0 and x * x + (y + 24) ** 2 < 36**2:  # brain stem, cord and spine
        return True
    floor = SKULL_BASE[1, 0] - drop
    for n in range(1, SKULL_BASE.shape[1]):
        floor += _ramp(y, SKULL_BASE[0, n - 1], SKULL_BASE[0, n]) * (SKULL_BASE[1, n] - SKULL_BASE[1, n - 1])
    # No frontal lobe reaches the brow's skin, even if a head rest has pushed the fitted braincase out to it.
    if z < floor or y > max(60, 80 + brow + 0.45 * (z - 24) - 16 * (x / 60) ** 2):
        return False
    # The brow's ridge and sinus keep the brain further from the skin than the vault does. Both end before the temple.
    ridge = 7.5 * _ramp(y, 55, 70) * _ramp(z, 56, 30) * _ramp(abs(x), 60, 25)
    # Towards its base the brain draws away from the skin, behind the cheekbones and the orbits.
    temples = temple * _ramp(y, -5, 15) * (_ramp(z, 70, 25) + 1.5 * _ramp(z - floor, 16, 4))
    margin = SCALP_MM + max(ridge, temples)
    x, y, z = x - CENTRE[0], y - CENTRE[1], z - CENTRE[2]
    radius, half = np.sqrt(x * x + y * y + z * z) + 1e-9, (TABLE - 1) / 2
    return radius + margin < interpolate(
        braincase, half * (1 + x / radius), half * (1 + y / radius), half * (1 + z / radius)
    )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _holds(points: np.ndarray, radii: np.ndarray, brow: float, drop: float, temple: float) -> np.ndarray:
    held = np.empty(len(points), np.bool_)
    for n in range(len(points)):
        held[n] = _is_spared(points[n, 0], points[n, 1], points[n, 2], radii, brow, drop, temple)
    return held

"""The region that defacing replaces, and the featureless shape that fills it.

Zone and shape are the same for everyone: they are placed rigidly, in one of a few sizes. Only the braincase, which is
spared, follows the person, and only as a smooth curve above the base of the skull.
"""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from petveil.pipeline.faces.surface import Skin, size_of
from petveil.pipeline.faces.template import CENTRE, MIDDLE, Rays, feature_rays, head_rays
from petveil.pipeline.grid import Box, Lattice, corners, interpolate, transform

#: Nearly all adults share the size 1, so that the size of the shape says nothing about theirs.
SIZES, SIZE_BOUNDS = (0.62, 0.72, 0.84, 1.0, 1.14), (0.67, 0.77, 0.88, 1.13)
#: Ellipsoids in the template's frame, as centre and radii: the shape for the face, and the one added for the scalp.
SHAPES = np.array([[[0, 0, 5], [85, 107, 135]], [[0, -10, 48], [89, 112, 102]]], float)
#: Everything in a zone but outside its shape becomes air. Each holds the longest nose, chin and ears.
ZONES = np.array([[[0, 0, -5], [112, 150, 190]], [[0, -10, 40], [112, 140, 130]]], float)
BROW_TOP, CHIN_BOTTOM = 58.0, -122.0
#: The lowest that a brain reaches at each y, less about 10 mm: cerebellum, temporal lobes, then the roof of the orbits.
SKULL_BASE = np.array([[4, 14, 50, 58, 66, 74, 90], [-42, -14, -12, 10, 15, 22, 27]], float)
#: Scalp and bone are at least 9 mm thick together, and a smooth curve can miss the skin by half of that.
SCALP_MM = 4.0
#: With no brow in view, the fit can ride this much further up a full face.
UNSURE_HEIGHT_MM = 6.0
TABLE = 21
KEEP = 0
AIR, TISSUE = 1, 255
#: A region's `brow_mm` and `drop_mm`.
Offsets = tuple[float, float]


@dataclass(frozen=True)
class Region:
    """`pose` is the fitted one, and `braincase` the radius of the scalp in each direction of a TABLE³ lattice.

    `brow_mm` is how far the brow stands before the template's, and `drop_mm` how much lower the spared part begins.
    """

    pose: np.ndarray
    braincase: np.ndarray
    brow_mm: float
    drop_mm: float
    whole_head: bool

    @cached_property
    def fixed_pose(self) -> np.ndarray:
        """The pose, at the nearest of the fixed sizes."""
        size = size_of(self.pose)
        factor = SIZES[np.searchsorted(SIZE_BOUNDS, size)] / size
        resize = np.diag([factor, factor, factor, 1])
        resize[:3, 3] = CENTRE * (1 - factor)
        return self.pose @ resize

    @property
    def corners(self) -> np.ndarray:
        """World points around all of it."""
        back, top = (-150, 170) if self.whole_head else (-50, BROW_TOP)
        return transform(self.fixed_pose, corners((-112, back, CHIN_BOTTOM), (112, 150, top)))

    def box(self, lattice: Lattice) -> Box:
        return lattice.box_around(self.corners)

    def moved_from(self, earlier: Region) -> np.ndarray:
        """Takes a world point on the head as it lay there to where it lies here."""
        return self.pose @ np.linalg.inv(earlier.pose)

    def paint(self, lattice: Lattice) -> np.ndarray:
        """For each voxel, KEEP, or how much of it the shape fills, from AIR to TISSUE."""
        edge = max(2.0, float(np.sort(lattice.spacing)[1])) / size_of(self.fixed_pose)
        painted = np.empty(lattice.shape, np.uint8)
        fixed, fitted = (np.linalg.inv(pose) @ lattice.affine for pose in (self.fixed_pose, self.pose))
        _paint(painted, fixed, fitted, self.braincase, (self.brow_mm, self.drop_mm), self.whole_head, edge)
        return painted

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each world point is replaced."""
        fixed, fitted = (transform(np.linalg.inv(pose), points) for pose in (self.fixed_pose, self.pose))
        return _holds(fixed, fitted, self.braincase, (self.brow_mm, self.drop_mm), self.whole_head)

    def spares_for_the_brain(self, points: np.ndarray) -> np.ndarray:
        """Whether each world point is one that is never replaced, since brain or spine may be there."""
        return _spares(transform(np.linalg.inv(self.pose), points), self.braincase, (self.brow_mm, self.drop_mm))

    def holds_face_at(self, pose: np.ndarray) -> bool:
        return bool(self.holds(transform(pose, feature_rays()[::7].points)).mean() > 0.6)

    def mm_from_head_at(self, pose: np.ndarray) -> float:
        """Between the middles of the two heads, however they are turned."""
        return float(np.linalg.norm(transform(pose - self.pose, MIDDLE)))

    def encloses_head_at(self, pose: np.ndarray) -> bool:
        """Whether a head at this pose is a smaller one, inside this one."""
        apart = self.mm_from_head_at(pose) / size_of(self.pose)
        return bool(size_of(pose) < 0.85 * size_of(self.pose) and apart < 45)

    def shape_along(self, rays: Rays) -> Rays:
        """The same rays, as they meet the fixed shape at `fixed_pose`."""
        radii = np.zeros(len(rays.radii))
        for centre, axes in SHAPES[: 1 + self.whole_head]:
            start, step = (CENTRE - centre) / axes, rays.directions / axes
            a, b = (step**2).sum(1), step @ start
            radii = np.maximum(radii, (np.sqrt(b**2 - a * (start @ start - 1)) - b) / a)
        return Rays(rays.directions, radii, rays.directions)


def plan_region(skin: Skin, pose: np.ndarray, *, whole_head: bool) -> Region:
    """Fit a smooth scalp to the skin above the base of the skull. Where little of it is seen, more is spared."""
    rays = head_rays()
    x, y, z = rays.points.T
    is_ear = (np.abs(x) > 60) & (np.abs(y + 8) < 28) & (z < 42)
    rays = rays[~is_ear & (z > np.interp(y, [-40, 0, 45, 60], [-35, -20, 0, 38]))]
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
    braincase = radii.reshape((TABLE,) * 3).astype(np.float32)
    return Region(pose, braincase, brow or 0.0, UNSURE_HEIGHT_MM if brow is None else 0.0, whole_head)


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


def brain_points(region: Region) -> np.ndarray:
    """World points, 4 mm apart, that lie in any brain at this pose."""
    points = np.moveaxis(np.mgrid[-60:61:4, -80:81:4, -20:121:4], 0, -1).reshape(-1, 3)
    inside = (((points - [0, -5, 53]) / [56, 72, 58]) ** 2).sum(1) < 1
    return transform(region.pose, points[inside & (points[:, 2] > np.interp(points[:, 1], *SKULL_BASE) + 16)])


def _smooth_terms(directions: np.ndarray) -> np.ndarray:
    """Products of the direction's parts up to the fourth degree, each scaled to the mm by which heads differ."""
    x, y, z = directions.T
    powers = [(i, j, k) for i in range(5) for j in range(5 - i) for k in range(5 - i - j)]
    return np.stack(
        [x**i * y**j * z**k * (5 if i + j + k <= 2 else 2.5) * (0.4 if i % 2 else 1) for i, j, k in powers], 1
    )


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _depth(ellipsoids: np.ndarray, which: int, x: float, y: float, z: float) -> float:
    """About how far inside an ellipsoid a point is; exact at its surface."""
    a, b, c = ellipsoids[which, 1, 0], ellipsoids[which, 1, 1], ellipsoids[which, 1, 2]
    u, v, w = (x - ellipsoids[which, 0, 0]) / a, (y - ellipsoids[which, 0, 1]) / b, (z - ellipsoids[which, 0, 2]) / c
    radius = np.sqrt(u * u + v * v + w * w) + 1e-9
    return (1 - radius) * radius / (np.sqrt((u / a) ** 2 + (v / b) ** 2 + (w / c) ** 2) + 1e-12)


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _in_zone(x: float, y: float, z: float, whole_head: bool) -> bool:
    if whole_head and z > -58 and (_depth(ZONES, 1, x, y, z) > 0 or _depth(ZONES, 0, x, y, z) > 0):
        return True
    # The lower edge follows the jaw, and leaves the neck.
    if z > BROW_TOP or z < max(CHIN_BOTTOM, -78 - y) or y < -50:
        return False
    return (y > 6 or (abs(x) > 56 and z > -48)) and _depth(ZONES, 0, x, y, z) > 0


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return min(max((value - zero_at) / (one_at - zero_at), 0.0), 1.0)


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _is_spared(x: float, y: float, z: float, braincase: np.ndarray, offsets: Offsets) -> bool:
    brow, drop = offsets
    if z < 0 and x * x + (y + 24) ** 2 < 36**2:  # brain stem, cord and spine
        return True
    floor = SKULL_BASE[1, 0] - drop
    for n in range(1, SKULL_BASE.shape[1]):
        floor += _ramp(y, SKULL_BASE[0, n - 1], SKULL_BASE[0, n]) * (SKULL_BASE[1, n] - SKULL_BASE[1, n - 1])
    # No frontal lobe reaches the brow's skin, even if a head rest has pushed the fitted braincase out to it.
    if z < floor or y > max(60, 80 + brow + 0.45 * (z - 24) - 16 * (x / 60) ** 2):
        return False
    # The brow's ridge and sinus keep the brain further from the skin than the vault does. Both end before the temple.
    margin = SCALP_MM + 7.5 * _ramp(y, 55, 70) * _ramp(z, 56, 30) * _ramp(abs(x), 60, 25)
    x, y, z = x - CENTRE[0], y - CENTRE[1], z - CENTRE[2]
    radius, half = np.sqrt(x * x + y * y + z * z) + 1e-9, (TABLE - 1) / 2
    return radius + margin < interpolate(
        braincase, half * (1 + x / radius), half * (1 + y / radius), half * (1 + z / radius)
    )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _holds(
    fixed: np.ndarray, fitted: np.ndarray, braincase: np.ndarray, offsets: Offsets, whole_head: bool
) -> np.ndarray:
    held = np.empty(len(fixed), np.bool_)
    for n in range(len(fixed)):
        inside = _in_zone(fixed[n, 0], fixed[n, 1], fixed[n, 2], whole_head)
        held[n] = inside and not _is_spared(fitted[n, 0], fitted[n, 1], fitted[n, 2], braincase, offsets)
    return held


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _spares(fitted: np.ndarray, braincase: np.ndarray, offsets: Offsets) -> np.ndarray:
    spared = np.empty(len(fitted), np.bool_)
    for n in range(len(fitted)):
        spared[n] = _is_spared(fitted[n, 0], fitted[n, 1], fitted[n, 2], braincase, offsets)
    return spared


@numba.njit(cache=True, nogil=True, error_model="numpy", forceinline=True)
def _place(matrix: np.ndarray, i: int, j: int, k: int) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3],
        matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3],
        matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3],
    )


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _paint(
    painted: np.ndarray,
    fixed: np.ndarray,
    fitted: np.ndarray,
    braincase: np.ndarray,
    offsets: Offsets,
    whole_head: bool,
    edge: float,
) -> None:
    for i in range(painted.shape[0]):
        for j in range(painted.shape[1]):
            for k in range(painted.shape[2]):
                x, y, z = _place(fixed, i, j, k)
                u, v, w = _place(fitted, i, j, k)
                if not _in_zone(x, y, z, whole_head) or _is_spared(u, v, w, braincase, offsets):
                    painted[i, j, k] = KEEP
                    continue
                depth = _depth(SHAPES, 0, x, y, z)
                if whole_head:
                    depth = max(depth, _depth(SHAPES, 1, x, y, z))
                painted[i, j, k] = AIR + round((TISSUE - AIR) * min(max(0.5 + depth / (2 * edge), 0.0), 1.0))

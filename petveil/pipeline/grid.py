"""Voxels placed in world millimetres (RAS), and the ways to shrink, smooth and sample them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numba
import numpy as np

Box = tuple[slice, slice, slice]


@dataclass(frozen=True)
class Lattice:
    """Where voxels lie: `affine` takes an array's indices, in the array's own order, to the world."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        return self.spacing * self.shape

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    def is_like(self, other: Lattice) -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, rtol=1e-6, atol=1e-3)

    def box_around(self, points: np.ndarray) -> Box:
        """The indices that cover these world points, as far as the lattice reaches. May be empty."""
        indices = transform(np.linalg.inv(self.affine), points)
        starts = np.clip(np.floor(indices.min(0) + 1e-3), 0, self.shape).astype(int).tolist()
        stops = np.clip(np.ceil(indices.max(0) - 1e-3) + 1, 0, self.shape).astype(int).tolist()
        first, second, third = map(slice, starts, stops, strict=True)
        return first, second, third

    def cropped(self, box: Sequence[slice]) -> Lattice:
        affine = self.affine.copy()
        affine[:3, 3] = transform(self.affine, np.array([part.start for part in box]))
        return Lattice(tuple(part.stop - part.start for part in box), affine)


@dataclass(frozen=True)
class Grid:
    values: np.ndarray
    affine: np.ndarray

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.values.shape, self.affine)

    def cropped(self, box: Box) -> Grid:
        return Grid(np.ascontiguousarray(self.values[box]), self.lattice.cropped(box).affine)

    def smoothed(self, sigma_mm: float) -> Grid:
        import cv2  # several times as fast as scipy.ndimage

        across, down, along = (
            cv2.getGaussianKernel(2 * round(3 * sigma) + 1, max(sigma, 1e-3), cv2.CV_32F)
            for sigma in sigma_mm / self.lattice.spacing
        )
        planes = self.values.reshape(len(self.values), -1)
        result = cv2.sepFilter2D(planes, -1, np.ones(1, "f4"), across, borderType=cv2.BORDER_REPLICATE)
        result = result.reshape(self.values.shape)
        for plane in result:
            plane[:] = cv2.sepFilter2D(plane, -1, along, down, borderType=cv2.BORDER_REPLICATE)
        return Grid(result, self.affine)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Values at world points (..., 3), by trilinear interpolation; NaN outside the field of view."""
        indices = transform(np.linalg.inv(self.affine), points).reshape(-1, 3)
        return _sample_all(self.values, indices).reshape(points.shape[:-1])


class Pool:
    """Shrinks a volume, fed a few slices at a time, to the means of blocks about `size_mm` wide.

    Values are clipped to `window` first, and one that is not a number counts as `fill`. Slices fed again, as further
    frames are, join the mean. Blocks and axes are laid out from the world's side, so that one scan gives one result in
    whichever of the 48 axis orders it was stored.
    """

    def __init__(
        self, lattice: Lattice, size_mm: float, *, window: tuple[float, float] = (-1024, 1e30), fill: float = 0
    ) -> None:
        self.met_gaps = False
        self._lattice = lattice
        self._limits = np.array([*window, fill], np.float32)
        self._factors = np.clip(np.floor(size_mm / lattice.spacing + 0.4), 1, lattice.shape).astype(np.int64)
        directions = lattice.affine[:3, :3] / lattice.spacing
        self._world_axes = np.abs(directions).argmax(0)
        self._backwards = directions[self._world_axes, range(3)] < 0
        shape = lattice.shape // self._factors
        self._skipped = np.where(self._backwards, lattice.shape - shape * self._factors, 0)
        self._sums = np.zeros(shape, np.float32)
        self._slices = 0

    def add(self, start: int, slices: np.ndarray) -> None:
        values = np.ascontiguousarray(slices, np.float32).view()
        values.flags.writeable = False  # Numba compiles once for each kind of array
        self.met_gaps |= _accumulate(values, start, self._sums, self._factors, self._skipped, self._limits)
        self._slices += len(slices)

    @property
    def frames(self) -> float:
        return self._slices / self._lattice.shape[0]

    def result(self) -> Grid:
        steps = np.diag([*np.where(self._backwards, -self._factors, self._factors), 1.0])
        first_block = np.where(self._backwards, np.array(self._sums.shape) - 1, 0)
        steps[:3, 3] = self._skipped + first_block * self._factors + (self._factors - 1) / 2
        order = np.argsort(-self._world_axes, kind="stable")
        upright = np.flip(self._sums, tuple(np.flatnonzero(self._backwards))).transpose(order)
        means = upright.copy()  # dividing while reading backwards would take several times as long
        means /= np.float32(self.frames * self._factors.prod())
        return Grid(means, (self._lattice.affine @ steps)[:, [*order, 3]])


def transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def filled_box(mask: np.ndarray, margin: int) -> Box:
    """The box round all that is set, with a margin. An empty mask gives a corner of it."""
    across = np.logical_or.reduce(mask)
    filled = (np.flatnonzero(line) for line in (mask.any((1, 2)), across.any(1), across.any(0)))
    planes, rows, columns = (
        slice(max(0, int(at[0]) - margin), min(length, int(at[-1]) + 1 + margin))
        if at.size
        else slice(0, min(2, length))
        for at, length in zip(filled, mask.shape, strict=True)
    )
    return planes, rows, columns


def corners(low: Sequence[float], high: Sequence[float]) -> np.ndarray:
    return np.array(list(product(*zip(low, high, strict=True))), float)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _accumulate(
    slices: np.ndarray, start: int, sums: np.ndarray, factors: np.ndarray, skipped: np.ndarray, limits: np.ndarray
) -> bool:
    low, high, fill = limits[0], limits[1], limits[2]
    width = sums.shape[2] * factors[2]
    # Flags of the values' own type, and comparisons rather than min and max, let the inner loop use whole vectors.
    row, gaps = np.empty(width, np.float32), np.zeros(width, np.float32)
    for plane in range(max(0, (start - skipped[0]) // factors[0]), len(sums)):
        first = skipped[0] + plane * factors[0] - start
        if first >= len(slices):
            break
        for j in range(sums.shape[1]):
            row[:] = 0
            for k in range(max(first, 0), min(first + factors[0], len(slices))):
                for line in range(factors[1]):
                    source = slices[k, skipped[1] + j * factors[1] + line, skipped[2] :]
                    for i in range(width):
                        value = source[i]
                        known = abs(value) < np.float32(1e30)
                        gaps[i] = gaps[i] if known else np.float32(1)
                        value = value if value > low else low
                        row[i] += (value if value < high else high) if known else fill
            target = sums[plane, j]
            for offset in range(factors[2]):
                for i in range(len(target)):
                    target[i] += row[np.uint64(i * factors[2] + offset)]
    return gaps.max() > 0


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy", forceinline=True)
def interpolate(values: np.ndarray, a: float, b: float, c: float) -> float:
    """The value at a fractional index; NaN beyond the outermost voxels' faces."""
    last_a, last_b, last_c = values.shape[0] - 1, values.shape[1] - 1, values.shape[2] - 1
    if not (-0.5 <= a <= last_a + 0.5 and -0.5 <= b <= last_b + 0.5 and -0.5 <= c <= last_c + 0.5):
        return np.nan
    a, b, c = max(a, 0.0), max(b, 0.0), max(c, 0.0)
    i, j, k = int(a), int(b), int(c)
    a, b, c = a - i, b - j, c - k
    i0, j0, k0 = np.uint64(i), np.uint64(j), np.uint64(k)
    i1, j1, k1 = np.uint64(min(i + 1, last_a)), np.uint64(min(j + 1, last_b)), np.uint64(min(k + 1, last_c))
    near = (values[i0, j0, k0] * (1 - c) + values[i0, j0, k1] * c) * (1 - b)
    near += (values[i0, j1, k0] * (1 - c) + values[i0, j1, k1] * c) * b
    far = (values[i1, j0, k0] * (1 - c) + values[i1, j0, k1] * c) * (1 - b)
    far += (values[i1, j1, k0] * (1 - c) + values[i1, j1, k1] * c) * b
    return near * (1 - a) + far * a


@numba.njit(cache=True, nogil=True)
def _sample_all(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty(len(indices), np.float32)
    for n in range(len(indices)):
        result[n] = interpolate(values, indices[n, 0], indices[n, 1], indices[n, 2])
    return result

"""Fit the average head's outline to a map of signed distances, from thousands of starting poses at once."""

import numba
import numpy as np

from petveil.pipeline.faces.template import Rays
from petveil.pipeline.grid import Grid, interpolate

SMALLEST, LARGEST = 0.6, 1.15
TOLERANCE_MM = 7.0


def fit_outline(
    distance: Grid,
    view: np.ndarray,
    poses: np.ndarray,
    stretches: np.ndarray,
    outline: Rays,
    weights: np.ndarray,
    steps: int,
) -> np.ndarray:
    """Improve poses (n, 4, 4), and stretches in width and length (n, 2), in place by robust Gauss-Newton steps.

    Gives each pose's agreement at each point: from 0 (no skin near, or skin that faces another way) to 1, and NaN
    outside `view`, whose two rows are the least and the greatest indices of the field of view.
    """
    points, normals = outline.points, outline.normals
    # How far each point moves along its normal for each shift, turn, size and stretch; the last three per 1/100.
    along = points * normals / 100
    motions = np.vstack([normals.T, np.cross(points, normals).T / 100, along.sum(1), along[:, :2].T])
    rows, columns = np.tril_indices(len(motions))
    tables = (points.T, normals.T, weights, motions, motions[rows] * motions[columns])
    scan = (distance.values, np.linalg.inv(distance.affine), view)
    return _fit(*scan, poses, stretches, *(np.ascontiguousarray(table, np.float32) for table in tables), steps)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _fit(
    distance: np.ndarray,
    to_index: np.ndarray,
    view: np.ndarray,
    poses: np.ndarray,
    stretches: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    weights: np.ndarray,
    motions: np.ndarray,
    products: np.ndarray,
    steps: int,
) -> np.ndarray:
    count = len(weights)
    agreement = np.empty((len(poses), count), np.float32)
    trust, pull = np.empty(count, np.float32), np.empty(count, np.float32)
    system, onto = np.empty((10, 9)), np.empty((3, 4))
    top_a, top_b, top_c = distance.shape[0] - 1.0, distance.shape[1] - 1.0, distance.shape[2] - 1.0
    for n in range(len(poses)):
        for step in range(steps + 1):
            size = np.sqrt(poses[n, 0, 0] ** 2 + poses[n, 1, 0] ** 2 + poses[n, 2, 0] ** 2)
            for i in range(3):
                for j in range(4):
                    total = 0.0
                    for k in range(4):
                        total += to_index[i, k] * poses[n, k, j]
                    onto[i, j] = total * stretches[n, j] if j < 2 else total
            per_size, per_reach = 1 / size, 1 / max(6.0, 16.0 - 2.5 * step)
            for p in range(count):
                x, y, z = points[0, p], points[1, p], points[2, p]
                a = onto[0, 0] * x + onto[0, 1] * y + onto[0, 2] * z + onto[0, 3]
                b = onto[1, 0] * x + onto[1, 1] * y + onto[1, 2] * z + onto[1, 3]
                c = onto[2, 0] * x + onto[2, 1] * y + onto[2, 2] * z + onto[2, 3]
                if not (view[0, 0] < a < view[1, 0] and view[0, 1] < b < view[1, 1] and view[0, 2] < c < view[1, 2]):
                    agreement[n, p], trust[p], pull[p] = np.nan, 0, 0
                    continue
                a, b, c = min(max(a, 0.0), top_a), min(max(b, 0.0), top_b), min(max(c, 0.0), top_c)
                gap = interpolate(distance, a, b, c) * per_size
                if step < steps:
                    trust[p] = weights[p] / (1 + (gap * per_reach) ** 2) ** 2
                    pull[p] = -gap * trust[p]
                    continue
                u, v, w = 5 * normals[0, p], 5 * normals[1, p], 5 * normals[2, p]
                a += onto[0, 0] * u + onto[0, 1] * v + onto[0, 2] * w
                b += onto[1, 0] * u + onto[1, 1] * v + onto[1, 2] * w
                c += onto[2, 0] * u + onto[2, 1] * v + onto[2, 2] * w
                rise = interpolate(distance, a, b, c) * per_size - gap
                facing = 1.0 if np.isnan(rise) else min(max(rise / 3.5, 0.0), 1.0)
                agreement[n, p] = facing / (1 + (gap / TOLERANCE_MM) ** 4)
            if step == steps:
                break
            for i in range(9):
                for j in range(i + 1):
                    system[i, j] = _dot(trust, products, i * (i + 1) // 2 + j)
                system[9, i] = _dot(pull, motions, i)
            _move(poses[n], stretches[n], system, size, count)
    return agreement


@numba.njit(cache=True, nogil=True, fastmath=True, forceinline=True)
def _dot(values: np.ndarray, table: np.ndarray, row: int) -> np.float32:
    total = np.float32(0)
    for p in range(len(values)):
        total += values[p] * table[np.uint64(row), p]
    return total


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _move(pose: np.ndarray, stretch: np.ndarray, system: np.ndarray, size: float, count: int) -> None:
    """Solve the normal equations, given as a lower triangle over a last row of right-hand sides, and take the step."""
    for i in range(9):
        system[i, i] += count * 0.002
    # Pull an odd stretch, or a size beyond most adults', back towards the average.
    for i, excess, stiffness in (
        (6, size - 1, 0.03 * (size > 1)),
        (7, stretch[0] - 1, 0.006),
        (8, stretch[1] - 1, 0.02),
    ):
        system[i, i] += count * stiffness
        system[9, i] -= count * stiffness * excess * 100
    for k in range(9):
        system[k, k] = 1 / system[k, k]
        for i in range(k + 1, 10):
            factor = system[i, k] * system[k, k]
            for j in range(k + 1, min(i + 1, 9)):
                system[i, j] -= factor * system[j, k]
    for k in range(8, -1, -1):
        for i in range(k + 1, 9):
            system[9, k] -= system[i, k] * system[9, i]
        system[9, k] *= system[k, k]
    growth = min(max(size * (1 + system[9, 6] / 100), SMALLEST), LARGEST) / size
    stretch[0] = min(max(stretch[0] * (1 + system[9, 7] / 100), 0.88), 1.2)
    stretch[1] = min(max(stretch[1] * (1 + system[9, 8] / 100), 0.9), 1.12)
    a, b, c = system[9, 3] / 200, system[9, 4] / 200, system[9, 5] / 200
    gain = 2 / (1 + a * a + b * b + c * c)
    for i in range(3):
        x, y, z = pose[i, 0], pose[i, 1], pose[i, 2]
        pose[i, 3] += x * system[9, 0] + y * system[9, 1] + z * system[9, 2]
        # Cayley's formula gives an exact rotation from the small angles.
        u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
        pose[i, 0] = growth * (x + gain * (u + v * c - w * b))
        pose[i, 1] = growth * (y + gain * (v + w * a - u * c))
        pose[i, 2] = growth * (z + gain * (w + u * b - v * a))

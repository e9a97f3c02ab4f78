"""Landmark sets as the compiled matchers read them, and the distance between two of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from petveil.pipeline.kernels import kernel, part
from petveil.pipeline.lanes import WIDTH, full, load, sqrt, squared_norm, total, where_less

POINTS = 468
PADDED = -(-POINTS // WIDTH) * WIDTH
POSITIONS = np.arange(PADDED, dtype=np.float32)[None]

# Rows of a rotation matrix, each followed by its translation.
Motion = tuple[tuple[float, float, float, float], ...]


class PointSets(NamedTuple):
    """Each set is held about its own centre, so float32 loses nothing to a far origin."""

    points: np.ndarray  # (n, 3, PADDED) float32
    centres: np.ndarray  # (n, 3) float64


def aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + WIDTH, np.float32)
    start = -(spare.ctypes.data // 4) % WIDTH
    return spare[start : start + size].reshape(shape)


def centre(landmarks: np.ndarray) -> PointSets:
    """Lay out finite (n, POINTS, 3) landmarks."""
    sets = PointSets(aligned_zeros(len(landmarks), 3, PADDED), np.empty((len(landmarks), 3)))
    _centre(np.require(landmarks, np.float64, ["C", "A", "W"]), *sets)
    return sets


@kernel
def _centre(landmarks: np.ndarray, points: np.ndarray, centres: np.ndarray) -> None:
    for index in range(len(landmarks)):
        x = y = z = 0.0
        for point in range(POINTS):
            x += landmarks[index, point, 0]
            y += landmarks[index, point, 1]
            z += landmarks[index, point, 2]
        centres[index, 0], centres[index, 1], centres[index, 2] = x / POINTS, y / POINTS, z / POINTS
        for axis in range(3):
            middle = centres[index, axis]
            for point in range(POINTS):
                points[index, axis, point] = landmarks[index, point, axis] - middle


@part
def translation(start: np.ndarray, end: np.ndarray) -> Motion:
    return (1.0, 0.0, 0.0, end[0] - start[0]), (0.0, 1.0, 0.0, end[1] - start[1]), (0.0, 0.0, 1.0, end[2] - start[2])


@part
def moved(points: np.ndarray, start: int, motion: Motion) -> tuple[Any, Any, Any]:
    """The x, y and z lanes of the points from `start` on, after `motion`."""
    x, y, z = load(points, 0, start), load(points, 1, start), load(points, 2, start)
    a, b, c = motion
    return (
        a[3] + x * a[0] + y * a[1] + z * a[2],
        b[3] + x * b[0] + y * b[1] + z * b[2],
        c[3] + x * c[0] + y * c[1] + z * c[2],
    )


@part
def mean_distance(moving: np.ndarray, fixed: np.ndarray, motion: Motion) -> float:
    """The mean distance between points of the same index, once `motion` has moved `moving`."""
    lengths = full(0.0)
    for start in range(0, PADDED, WIDTH):
        x, y, z = moved(moving, start, motion)
        length = sqrt(squared_norm(x - load(fixed, 0, start), y - load(fixed, 1, start), z - load(fixed, 2, start)))
        lengths += where_less(load(POSITIONS, 0, start), POINTS, length, 0.0)
    return total(lengths) / POINTS

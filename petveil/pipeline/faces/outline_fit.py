"""Fit the average head's outline to a map of signed distances, from thousands of starting poses at once.

Each lane holds one pose, so `state` has a column for each: twelve rows of its matrix, then its two stretches.
"""

from typing import Any

import numpy as np

from petveil.pipeline.grid import Grid
from petveil.pipeline.kernels import kernel, part
from petveil.pipeline.lanes import (
    WIDTH,
    full,
    load,
    maximum,
    minimum,
    sqrt,
    squared_norm,
    store,
    trilinear,
    where_less,
)
from petveil.pipeline.surfaces.template import Rays

SMALLEST, LARGEST = 0.6, 1.15
TOLERANCE_MM = 7.0
#: Three shifts, three turns, size, and the stretches in width and length.
MOTIONS = 9
#: The normal equations are a lower triangle, row by row, and then the right-hand sides.
TRIANGLE = MOTIONS * (MOTIONS + 1) // 2
STRETCH = 12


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
    points, normals, count = outline.points, outline.normals, len(poses)
    # How far each point moves along its normal for each motion; turns, size and stretches are per 1/100.
    along = points * normals / 100
    motions = np.column_stack([normals, np.cross(points, normals) / 100, along.sum(1), along[:, :2]])
    rows, columns = np.tril_indices(MOTIONS)
    terms = weights[:, None] * np.hstack([motions[:, rows] * motions[:, columns], -motions])
    state = np.ones((STRETCH + 2, -(-count // WIDTH) * WIDTH), np.float32)
    state[:STRETCH, :count], state[STRETCH:, :count] = poses[:, :3].reshape(count, STRETCH).T, stretches.T
    scan = (np.pad(distance.values, (0, 1), "edge"), np.linalg.inv(distance.affine), view)
    tables = (np.ascontiguousarray(table, np.float32) for table in (*scan, points, normals, terms))
    agreement = _fit(*tables, state, steps)
    poses[:, :3], stretches[:] = state[:STRETCH, :count].T.reshape(count, 3, 4), state[STRETCH:, :count].T
    return agreement[:, :count].T


@kernel
def _fit(
    distance: np.ndarray,
    to_index: np.ndarray,
    view: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    terms: np.ndarray,
    state: np.ndarray,
    steps: int,
) -> np.ndarray:
    agreement = np.empty((len(points), state.shape[1]), np.float32)
    system, onto = np.empty((TRIANGLE + MOTIONS, WIDTH), np.float32), np.empty((12, WIDTH), np.float32)
    for n in range(0, state.shape[1], WIDTH):
        for step in range(steps):
            size = _place(onto, to_index, state, n)
            per_size, per_reach = 1 / size, 1 / max(6.0, 16.0 - 2.5 * step)
            system[:] = 0
            for p in range(len(points)):
                a, b, c = _carry(onto, points[p, 0], points[p, 1], points[p, 2], 1)
                gap = _sample(distance, a, b, c) * per_size
                doubt = 1 + gap * gap * (per_reach * per_reach)
                trust = _if_within(view, a, b, c, 1 / (doubt * doubt), 0)
                for row in range(TRIANGLE):
                    store(system, row, 0, load(system, row, 0) + trust * terms[p, row])
                for row in range(TRIANGLE, TRIANGLE + MOTIONS):
                    store(system, row, 0, load(system, row, 0) + trust * gap * terms[p, row])
            _solve(system, state, n, size, len(points))
            _move(state, n, system, size)
        per_size = 1 / _place(onto, to_index, state, n)
        for p in range(len(points)):
            a, b, c = _carry(onto, points[p, 0], points[p, 1], points[p, 2], 1)
            u, v, w = _carry(onto, 5 * normals[p, 0], 5 * normals[p, 1], 5 * normals[p, 2], 0)
            gap = _sample(distance, a, b, c) * per_size
            rise = _sample(distance, a + u, b + v, c + w) * per_size - gap
            facing = _if_within(view, a + u, b + v, c + w, _clip(rise / 3.5, 0, 1), 1)
            square = gap * gap / TOLERANCE_MM**2
            store(agreement, p, n, _if_within(view, a, b, c, facing / (1 + square * square), np.nan))
    return agreement


@part
def _place(onto: np.ndarray, to_index: np.ndarray, state: np.ndarray, n: int) -> Any:
    """Fill `onto` with the matrices from the stretched template to the map's indices, and give the poses' sizes."""
    for i in range(3):
        for j in range(4):
            total = full(to_index[i, 3] if j == 3 else 0)
            for k in range(3):
                total += to_index[i, k] * load(state, 4 * k + j, n)
            store(onto, 4 * i + j, 0, total * load(state, STRETCH + j, n) if j < 2 else total)
    return sqrt(squared_norm(load(state, 0, n), load(state, 4, n), load(state, 8, n)))


@part
def _carry(onto: np.ndarray, x: float, y: float, z: float, is_point: int) -> tuple[Any, Any, Any]:
    return (
        load(onto, 0, 0) * x + load(onto, 1, 0) * y + load(onto, 2, 0) * z + load(onto, 3, 0) * is_point,
        load(onto, 4, 0) * x + load(onto, 5, 0) * y + load(onto, 6, 0) * z + load(onto, 7, 0) * is_point,
        load(onto, 8, 0) * x + load(onto, 9, 0) * y + load(onto, 10, 0) * z + load(onto, 11, 0) * is_point,
    )


@part
def _clip(value: Any, low: float, high: float) -> Any:
    """NaN becomes `low`."""
    return minimum(maximum(value, low), high)


@part
def _sample(padded: np.ndarray, a: Any, b: Any, c: Any) -> Any:
    depth, height, width = padded.shape
    return trilinear(padded, _clip(a, 0, depth - 2), _clip(b, 0, height - 2), _clip(c, 0, width - 2))


@part
def _if_within(view: np.ndarray, a: Any, b: Any, c: Any, then: Any, otherwise: float) -> Any:
    past_least = minimum(minimum(a - view[0, 0], b - view[0, 1]), c - view[0, 2])
    short_of_greatest = minimum(minimum(view[1, 0] - a, view[1, 1] - b), view[1, 2] - c)
    return where_less(0, minimum(past_least, short_of_greatest), then, otherwise)


@part
def _entry(row: int, column: int) -> int:
    """The right-hand sides are row `MOTIONS`."""
    return row * (row + 1) // 2 + column


@part
def _add(system: np.ndarray, row: int, column: int, value: Any) -> None:
    store(system, _entry(row, column), 0, load(system, _entry(row, column), 0) + value)


@part
def _solve(system: np.ndarray, state: np.ndarray, n: int, size: Any, count: int) -> None:
    """Leaves the step in place of the right-hand sides."""
    for i in range(MOTIONS):
        _add(system, i, i, count * 0.002)
    # Pull an odd stretch, or a size beyond most adults', back towards the average.
    for i, excess, stiffness in (
        (6, size - 1, where_less(1, size, 0.03, 0)),
        (7, load(state, STRETCH, n) - 1, full(0.006)),
        (8, load(state, STRETCH + 1, n) - 1, full(0.02)),
    ):
        _add(system, i, i, count * stiffness)
        _add(system, MOTIONS, i, -100 * count * stiffness * excess)
    for k in range(MOTIONS):
        inverse = 1 / load(system, _entry(k, k), 0)
        store(system, _entry(k, k), 0, inverse)
        for i in range(k + 1, MOTIONS + 1):
            factor = 0 - load(system, _entry(i, k), 0) * inverse
            for j in range(k + 1, min(i + 1, MOTIONS)):
                _add(system, i, j, factor * load(system, _entry(j, k), 0))
    for k in range(MOTIONS - 1, -1, -1):
        left = load(system, TRIANGLE + k, 0)
        for i in range(k + 1, MOTIONS):
            left -= load(system, _entry(i, k), 0) * load(system, TRIANGLE + i, 0)
        store(system, TRIANGLE + k, 0, left * load(system, _entry(k, k), 0))


@part
def _move(state: np.ndarray, n: int, system: np.ndarray, size: Any) -> None:
    step = system[TRIANGLE:]
    growth = _clip(size * (1 + load(step, 6, 0) / 100), SMALLEST, LARGEST) / size
    for axis, least, most in ((0, 0.88, 1.2), (1, 0.9, 1.12)):
        stretch = load(state, STRETCH + axis, n) * (1 + load(step, 7 + axis, 0) / 100)
        store(state, STRETCH + axis, n, _clip(stretch, least, most))
    a, b, c = load(step, 3, 0) / 200, load(step, 4, 0) / 200, load(step, 5, 0) / 200
    gain = 2 / (1 + squared_norm(a, b, c))
    for row in range(0, 12, 4):
        x, y, z = load(state, row, n), load(state, row + 1, n), load(state, row + 2, n)
        shift = x * load(step, 0, 0) + y * load(step, 1, 0) + z * load(step, 2, 0)
        store(state, row + 3, n, load(state, row + 3, n) + shift)
        # Cayley's formula gives an exact rotation from the small angles.
        u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
        store(state, row, n, growth * (x + gain * (u + v * c - w * b)))
        store(state, row + 1, n, growth * (y + gain * (v + w * a - u * c)))
        store(state, row + 2, n, growth * (z + gain * (w + u * b - v * a)))

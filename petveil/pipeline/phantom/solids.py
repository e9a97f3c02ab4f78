"""Shapes given by their signed distance, and the frames that place them in the world."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numba
import numpy as np
from numpy.typing import ArrayLike

from petveil.pipeline.surfaces.sculpt import Blob, Shape, Triple, blob_distance, rotation


@dataclass(frozen=True)
class Solid:
    """A signed distance in the solid's own frame, and ellipsoids (`centres`, `axes` as columns) that bound it."""

    distance: Callable[[np.ndarray], np.ndarray]
    centres: np.ndarray
    axes: np.ndarray

    def bounds(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest world coordinates, but for the few millimetres that blending adds."""
        centres = self.centres @ frame[:3, :3].T + frame[:3, 3]
        reach = np.linalg.norm(frame[:3, :3] @ self.axes, axis=2)
        return (centres - reach).min(0), (centres + reach).max(0)

    def trimmed(self, limit: Callable[[np.ndarray], np.ndarray], depth: float = 0.0) -> Solid:
        """The part that lies at least `depth` inside another signed distance."""
        return replace(self, distance=lambda points: np.maximum(self.distance(points), limit(points) + depth))

    def hollowed(self, thickness: float) -> Solid:
        """A wall of this thickness just under the surface."""
        return replace(self, distance=lambda points: np.abs(self.distance(points) + thickness / 2) - thickness / 2)

    def sliced(self, normal: Triple, period: float, thickness: float) -> Solid:
        """Evenly spaced slices, such as ribs or vertebrae."""
        step = np.array(normal, np.float32) / np.float32(period * np.linalg.norm(normal))

        def slices(points: np.ndarray) -> np.ndarray:
            phase = points @ step
            return np.abs(phase - np.rint(phase)) * period - thickness / 2

        return self.trimmed(slices)


def blend(blobs: Sequence[Blob], shape: Shape = Shape()) -> Solid:  # noqa: B008
    """Blobs melted together, each with its mirror twin, and stretched as this shape's head is."""
    added = [blob for blob in blobs if not blob.carved]
    centres = np.array([blob.centre for blob in added]) * shape.stretch
    axes = np.array([rotation(blob.turn) * blob.radii for blob in added]) * shape.stretch[:, None]
    mirror = np.array([-1, 1, 1])
    return Solid(
        lambda points: blob_distance(points, blobs, shape),
        np.concatenate([centres, centres * mirror]),
        np.concatenate([axes, axes * mirror[:, None]]),
    )


def ellipsoid(centre: ArrayLike, radii: Triple) -> Solid:
    """One ellipsoid, with no twin."""
    middle, blob = np.array(centre, np.float32), Blob((0, 0, 0), radii)
    return Solid(lambda points: blob_distance(points - middle, [blob]), middle[None], np.diag(radii)[None])


def rod(start: ArrayLike, end: ArrayLike, radius: float, end_radius: float | None = None) -> Solid:
    """A round-ended rod, which tapers if it is given a second radius."""
    ends = np.array([start, end], np.float32)
    radii = np.array([radius, radius if end_radius is None else end_radius], np.float32)
    return Solid(
        lambda points: _rod_distance(points.reshape(-1, 3), ends, radii).reshape(points.shape[:-1]),
        ends,
        radii[:, None, None] * np.eye(3),
    )


def slab(centre: ArrayLike, half_sides: Triple, rounding: float) -> Solid:
    """A box with rounded edges."""
    middle, core = np.array(centre, np.float32), np.array(half_sides, np.float32) - rounding

    def distance(points: np.ndarray) -> np.ndarray:
        return (
            np.sqrt(sum(np.maximum(np.abs(points[..., i] - middle[i]) - core[i], 0) ** 2 for i in range(3))) - rounding
        )

    corners = middle + core * (2 * np.array(list(np.ndindex(2, 2, 2))) - 1)
    return Solid(distance, corners, np.tile(rounding * np.eye(3), (8, 1, 1)))


def frame(*, turn: Triple = (0, 0, 0), scale: float = 1, about: Triple = (0, 0, 0), shift: ArrayLike = 0) -> np.ndarray:
    """The 4×4 map that turns and scales about a point, and then shifts."""
    matrix = np.eye(4)
    matrix[:3, :3] = scale * rotation(turn)
    matrix[:3, 3] = np.add(about, shift) - matrix[:3, :3] @ about
    return matrix


def carry(matrix: np.ndarray, point: ArrayLike) -> np.ndarray:
    """Where a 4×4 map takes a point, or points (..., 3)."""
    return np.asarray(point) @ matrix[:3, :3].T + matrix[:3, 3]


@numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _rod_distance(points: np.ndarray, ends: np.ndarray, radii: np.ndarray) -> np.ndarray:
    ax, ay, az = ends[0]
    dx, dy, dz = ends[1] - ends[0]
    per_square = np.float32(1) / (dx * dx + dy * dy + dz * dz)
    radius, taper = radii[0], radii[1] - radii[0]
    result = np.empty(len(points), np.float32)
    for i in range(len(points)):
        x, y, z = points[i, 0] - ax, points[i, 1] - ay, points[i, 2] - az
        along = min(max((x * dx + y * dy + z * dz) * per_square, np.float32(0)), np.float32(1))
        x, y, z = x - along * dx, y - along * dy, z - along * dz
        result[i] = np.sqrt(x * x + y * y + z * z) - radius - along * taper
    return result

"""Solids that are the same for everyone, in the template's frame. Zones and replacements are made of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np

from petveil.pipeline.surfaces.sculpt import Triple
from petveil.pipeline.surfaces.template import CENTRE, direction

#: A `Radial` has a radius for every so many degrees of elevation and azimuth.
STEP_DEGREES = 2


@dataclass(frozen=True)
class Ellipsoid:
    centre: Triple
    radii: Triple

    def depth(self, points: np.ndarray) -> np.ndarray:
        """About how far inside it each point is, in mm; exact at its surface."""
        return _ellipsoid_depths(points, np.array(self.centre, float), np.array(self.radii, float))


@dataclass(frozen=True, eq=False)
class Radial:
    """A solid of which all can be seen from CENTRE. `slants` turn a gap along a ray into one along the normal."""

    radii: np.ndarray
    slants: np.ndarray

    @classmethod
    def of(cls, radii: np.ndarray) -> Self:
        """Takes the radius along each of `directions()`."""
        upwards, sideways = np.gradient(np.log(radii), np.radians(STEP_DEGREES))
        level = np.hypot(*np.moveaxis(directions()[..., :2], -1, 0)).clip(0.1)
        return cls(radii, 1 / np.sqrt(1 + upwards**2 + (sideways / level) ** 2))

    def depth(self, points: np.ndarray) -> np.ndarray:
        """About how far inside it each point is, in mm; exact at its surface."""
        return _radial_depths(points, self.radii, self.slants)


def angles() -> np.ndarray:
    """A `Radial`'s elevations and azimuths in degrees: from straight down to straight up, and from behind to behind."""
    return np.mgrid[-90:91:STEP_DEGREES, -180:181:STEP_DEGREES]


def directions() -> np.ndarray:
    return direction(*np.radians(angles()))


def normals_at(depth: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """Outward, of the solid with this `depth`."""
    slopes = np.stack([depth(points - step) - depth(points + step) for step in 2 * np.eye(3)], 1)
    return slopes / np.linalg.norm(slopes, axis=1, keepdims=True)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _ellipsoid_depths(points: np.ndarray, centre: np.ndarray, radii: np.ndarray) -> np.ndarray:
    depths, (a, b, c) = np.empty(len(points)), radii
    for n in range(len(points)):
        u, v, w = (points[n, 0] - centre[0]) / a, (points[n, 1] - centre[1]) / b, (points[n, 2] - centre[2]) / c
        radius = np.sqrt(u * u + v * v + w * w) + 1e-9
        depths[n] = (1 - radius) * radius / (np.sqrt((u / a) ** 2 + (v / b) ** 2 + (w / c) ** 2) + 1e-12)
    return depths


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _radial_depths(points: np.ndarray, radii: np.ndarray, slants: np.ndarray) -> np.ndarray:
    depths, per_radian = np.empty(len(points)), 180 / np.pi / STEP_DEGREES
    for n in range(len(points)):
        x, y, z = points[n, 0] - CENTRE[0], points[n, 1] - CENTRE[1], points[n, 2] - CENTRE[2]
        radius = np.sqrt(x * x + y * y + z * z) + 1e-9
        row, column = (np.arcsin(z / radius) + np.pi / 2) * per_radian, (np.arctan2(x, y) + np.pi) * per_radian
        i, j = min(int(row), radii.shape[0] - 2), min(int(column), radii.shape[1] - 2)
        a, b = row - i, column - j
        lower, upper = radii[i, j] * (1 - b) + radii[i, j + 1] * b, radii[i + 1, j] * (1 - b) + radii[i + 1, j + 1] * b
        depths[n] = (lower * (1 - a) + upper * a - radius) * slants[i, j]
    return depths

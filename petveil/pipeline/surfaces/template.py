"""The average head, as rays from one point inside it. Built from the sculpture, never from a cohort."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from petveil.pipeline.surfaces.sculpt import skin_distance

CENTRE = np.array([0.0, 0.0, -5.0])
#: The middle of the whole head, which stays in place however a fit is turned.
MIDDLE = np.array([0.0, 0.0, 30.0])
#: Rows and columns of two grids of rays, each about 3 mm apart on the skin.
FACE_GRID, FEATURE_GRID = (42, 65), (40, 55)
NECK_END = -125.0


@dataclass(frozen=True)
class Rays:
    """Unit directions from CENTRE, with the distance to the average skin along each and the skin's normal there."""

    directions: np.ndarray
    radii: np.ndarray
    normals: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return CENTRE + self.directions * self.radii[:, None]

    def __getitem__(self, chosen: np.ndarray | slice) -> Rays:
        return Rays(self.directions[chosen], self.radii[chosen], self.normals[chosen])


@cache
def face_rays() -> Rays:
    """What the surface matcher compares: from under the chin to the brow, and from ear to ear."""
    return _cast_grid(FACE_GRID, lowest=-52, highest=28, widest=76)


@cache
def feature_rays() -> Rays:
    """What makes a face a face: eyes, nose, cheeks, mouth and chin."""
    return _cast_grid(FEATURE_GRID, lowest=-42, highest=26, widest=54)


@cache
def head_rays() -> Rays:
    """Evenly over the head, without the neck, which bends."""
    rays = cast(sphere(1600))
    return rays[~is_neck(rays.points)]


@cache
def vault_rays() -> Rays:
    """The scalp above the base of the skull, without the ears."""
    x, y, z = head_rays().points.T
    is_ear = (np.abs(x) > 60) & (np.abs(y + 8) < 28) & (z < 42)
    return head_rays()[~is_ear & (z > np.interp(y, [-40, 0, 45, 60], [-35, -20, 0, 38]))]


@cache
def outline() -> Rays:
    """Head and upper neck, in an order of which every start is evenly spread too."""
    count = np.arange(1, 521)
    # The R2 sequence: steps of one over the plastic number and its square.
    rays = cast(direction(np.arcsin(2 * (count * 0.7548776662 % 1) - 1), 2 * np.pi * (count * 0.5698402910 % 1)))
    rays = rays[rays.points[:, 2] > NECK_END]
    # The nose and the underside of the chin are small, and are most of what tells a cut head from a thigh.
    targets = [
        (0, 113, -13),
        (0, 80, -93),
        (0, 108, 0),
        (18, 62, -92),
        (-18, 62, -92),
        (0, 55, -94),
        (14, 78, -90),
        (-14, 78, -90),
    ]
    toward = np.array(targets) - CENTRE
    return joined(cast(toward / np.linalg.norm(toward, axis=1, keepdims=True)), rays)


def joined(*parts: Rays) -> Rays:
    return Rays(*(np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])))


def is_neck(points: np.ndarray) -> np.ndarray:
    """Below the line from the nape, by the angle of the jaw, to behind the chin."""
    return points[..., 2] < np.interp(points[..., 1], [-60, 0, 50], [-30, -55, -100])


def sphere(count: int) -> np.ndarray:
    steps = np.arange(count) + 0.5
    return direction(np.arcsin(2 * steps / count - 1), np.pi * (1 + 5**0.5) * steps)


def direction(elevation: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    level = np.cos(elevation)
    return np.stack([level * np.sin(azimuth), level * np.cos(azimuth), np.sin(elevation)], -1)


def _cast_grid(grid: tuple[int, int], *, lowest: float, highest: float, widest: float) -> Rays:
    degrees = np.meshgrid(np.linspace(lowest, highest, grid[0]), np.linspace(-widest, widest, grid[1]), indexing="ij")
    return cast(direction(*(np.radians(angles).ravel() for angles in degrees)))


def cast(directions: np.ndarray, distance: Callable[[np.ndarray], np.ndarray] = skin_distance) -> Rays:
    """`distance` is the signed one to a surface around CENTRE."""
    steps = np.arange(50.0, 200, 2)
    distances = distance(CENTRE + directions[:, None] * steps[:, None])
    last_inside = len(steps) - 1 - (distances[:, ::-1] < 0).argmax(1)
    inside, outside = (distances[np.arange(len(directions)), last_inside + n] for n in (0, 1))
    radii = steps[last_inside] + 2 * inside / (inside - outside)
    points = CENTRE + directions * radii[:, None]
    # A wide step, since scans are blurred and no one's wrinkles lie where the sculpture's do.
    normals = np.stack([distance(points + step) - distance(points - step) for step in 4 * np.eye(3)], -1)
    return Rays(directions, radii, (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(float))

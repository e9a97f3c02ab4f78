"""The featureless shapes that fill a zone, in the template's frame. All of the zone outside its shape becomes air."""

from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from petveil.pipeline.defacing.shapes import STEP_DEGREES, Ellipsoid, Radial, directions, normals_at
from petveil.pipeline.surfaces.sculpt import blob_distance, featureless_blobs
from petveil.pipeline.surfaces.template import CENTRE, Rays, cast

#: Enough to take every ridge and hollow from the average head, which is then grown to cover most adults' skin.
SMOOTHING_DEGREES, GROWN_MM = 10, 7


class Replacement(Protocol):
    def depth(self, points: np.ndarray) -> np.ndarray:
        """About how far inside it each of the points (n, 3) is, in mm; exact at its surface."""


@dataclass(frozen=True)
class Union:
    parts: tuple[Replacement, ...]

    def depth(self, points: np.ndarray) -> np.ndarray:
        return np.maximum.reduce([part.depth(points) for part in self.parts])


EGG = Ellipsoid((0, 0, 5), (85, 107, 135))
EGG_WITH_SCALP = Union((EGG, Ellipsoid((0, -10, 48), (89, 112, 102))))


@cache
def featureless_head() -> Radial:
    """The average head without nose, lips, eyes and ears."""
    blobs = featureless_blobs()
    rays = cast(directions().reshape(-1, 3), lambda points: blob_distance(points, blobs))
    return Radial.of(rays.radii.reshape(directions().shape[:2]))


@cache
def blank_face() -> Radial:
    """It holds about as much as a real face does, so attenuation changes little."""
    import cv2

    return Radial.of(cv2.GaussianBlur(featureless_head().radii, (0, 0), SMOOTHING_DEGREES / STEP_DEGREES) + GROWN_MM)


def surface_along(replacement: Replacement, rays: Rays) -> Rays:
    """The same rays, as they meet its surface."""
    radii = rays.radii
    for _ in range(8):  # the depth is never more than the way along the ray, so each step falls short
        radii = radii + replacement.depth(CENTRE + rays.directions * radii[:, None])
    return Rays(rays.directions, radii, normals_at(replacement.depth, CENTRE + rays.directions * radii[:, None]))

"""What is replaced. Each zone is given in the template's frame, and is placed rigidly."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from petveil.pipeline.defacing.shapes import Ellipsoid, Radial
from petveil.pipeline.surfaces.sculpt import Triple
from petveil.pipeline.surfaces.template import CENTRE

#: Each holds the longest nose, chin and ears.
AROUND_FACE, AROUND_SCALP = Ellipsoid((0, 0, -5), (112, 150, 190)), Ellipsoid((0, -10, 40), (112, 140, 130))
BROW_TOP, CHIN_BOTTOM = 58.0, -122.0
#: Seen from CENTRE, the chin ends above this elevation, and the hyoid and the larynx lie below it.
THROAT_DEGREES = -60


class Zone(Protocol):
    @property
    def bounds(self) -> tuple[Triple, Triple]:
        """The lowest and highest corner of a box around it."""

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each of the points (n, 3) is in it."""


class FaceZone:
    """The front of the head, from above the brow to below the chin, and the ears."""

    bounds = ((-112.0, -50.0, CHIN_BOTTOM), (112.0, 150.0, BROW_TOP))

    def holds(self, points: np.ndarray) -> np.ndarray:
        x, y, z = points.T
        # The lower edge follows the jaw, and leaves the neck.
        held = (z <= BROW_TOP) & (z >= CHIN_BOTTOM) & (z >= -78 - y) & (y >= -50)
        held &= (y > 6) | ((np.abs(x) > 56) & (z > -48))
        return held & (AROUND_FACE.depth(points) > 0)


class HeadZone:
    """The face's zone and the scalp."""

    bounds = ((-112.0, -150.0, CHIN_BOTTOM), (112.0, 150.0, 170.0))

    def holds(self, points: np.ndarray) -> np.ndarray:
        is_near = (AROUND_SCALP.depth(points) > 0) | (AROUND_FACE.depth(points) > 0)
        return (is_near & (points[:, 2] > -58)) | FaceZone().holds(points)


@dataclass(frozen=True)
class ShellZone:
    """Of the face's zone, only what lies outside a floor and above the throat."""

    floor: Radial
    bounds = FaceZone.bounds

    def holds(self, points: np.ndarray) -> np.ndarray:
        held = FaceZone().holds(points)
        inside = points[held]
        x, y, z = (inside - CENTRE).T
        held[held] = (self.floor.depth(inside) < 0) & (z > np.tan(np.radians(THROAT_DEGREES)) * np.hypot(x, y))
        return held

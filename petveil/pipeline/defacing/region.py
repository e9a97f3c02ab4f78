"""A zone and its replacement, placed on one head, less that head's braincase."""

from dataclasses import dataclass

import numpy as np

from petveil.pipeline.defacing.braincase import Braincase
from petveil.pipeline.defacing.replacements import Replacement
from petveil.pipeline.defacing.zones import FaceZone, Zone
from petveil.pipeline.grid import Box, Lattice, corners, transform
from petveil.pipeline.surfaces.surface import size_of
from petveil.pipeline.surfaces.template import MIDDLE, feature_rays
from petveil.terms import Extent

KEEP = 0
AIR, TISSUE = 1, 255
#: Points are worked on in batches that stay in the processor's cache.
BATCH = 1 << 15


@dataclass(frozen=True)
class Region:
    """`pose` is the fitted one, and places the braincase. `anchor` places zone and replacement, at a fixed size."""

    extent: Extent
    pose: np.ndarray
    braincase: Braincase
    anchor: np.ndarray
    zone: Zone
    replacement: Replacement

    @property
    def corners(self) -> np.ndarray:
        """World points around all of it."""
        return transform(self.anchor, corners(*self.zone.bounds))

    def box(self, lattice: Lattice) -> Box:
        return lattice.box_around(self.corners)

    def moved_from(self, earlier: Region) -> np.ndarray:
        """Takes a world point on the head as it lay there to where it lies here."""
        return self.pose @ np.linalg.inv(earlier.pose)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each world point is replaced."""
        return self._holds(transform(np.linalg.inv(self.anchor), points))

    def paint(self, lattice: Lattice) -> np.ndarray:
        """For each voxel, KEEP, or how much of it the replacement fills, from AIR to TISSUE."""
        edge = max(2.0, float(np.sort(lattice.spacing)[1])) / size_of(self.anchor)
        to_anchor = np.linalg.inv(self.anchor) @ lattice.affine
        depth, height, width = lattice.shape
        painted = np.full((depth, height * width), KEEP, np.uint8)
        plane = transform(to_anchor, np.indices((1, height, width)).reshape(3, -1).T)
        step = max(1, BATCH // max(1, len(plane)))
        for start in range(0, depth, step):
            rises = np.arange(start, min(start + step, depth))[:, None, None] * to_anchor[:3, 0]
            points = (plane + rises).reshape(-1, 3)
            held = self._holds(points)
            share = (0.5 + self.replacement.depth(points[held]) / (2 * edge)).clip(0, 1)
            painted[start : start + step].reshape(-1)[held] = AIR + ((TISSUE - AIR) * share).round()
        return painted.reshape(lattice.shape)

    def spares_for_the_brain(self, points: np.ndarray) -> np.ndarray:
        """Whether each world point is one that is never replaced, since brain or spine may be there."""
        return self.braincase.holds(transform(np.linalg.inv(self.pose), points))

    def covers_face_at(self, pose: np.ndarray) -> bool:
        """Whether a face at this pose would lie in the region, or beneath it."""
        points = transform(pose, feature_rays()[::7].points)
        in_front = FaceZone().holds(transform(np.linalg.inv(self.anchor), points)) & ~self.spares_for_the_brain(points)
        return bool((in_front | self.holds(points)).mean() > 0.6)

    def mm_from_head_at(self, pose: np.ndarray) -> float:
        """Between the middles of the two heads, however they are turned."""
        return float(np.linalg.norm(transform(pose - self.pose, MIDDLE)))

    def encloses_head_at(self, pose: np.ndarray) -> bool:
        """Whether a head at this pose is a smaller one, inside this one."""
        apart = self.mm_from_head_at(pose) / size_of(self.pose)
        return bool(size_of(pose) < 0.85 * size_of(self.pose) and apart < 45)

    def _holds(self, anchored: np.ndarray) -> np.ndarray:
        held = self.zone.holds(anchored)
        held[held] = ~self.braincase.holds(transform(np.linalg.inv(self.pose) @ self.anchor, anchored[held]))
        return held

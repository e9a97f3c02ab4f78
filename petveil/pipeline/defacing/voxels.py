"""Sparse sets of voxels, such as lesions, and their values in a scan that is read slab by slab."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from petveil.pipeline.grid import Lattice, transform


@dataclass(frozen=True)
class Voxels:
    """Sorted flat indices into a lattice."""

    lattice: Lattice
    indices: np.ndarray

    @classmethod
    def at(cls, lattice: Lattice, points: np.ndarray) -> Voxels:
        """The voxels that hold these world points."""
        places = np.round(transform(np.linalg.inv(lattice.affine), points)).astype(np.int64)
        places = places[((places >= 0) & (places < lattice.shape)).all(1)]
        return cls(lattice, np.unique(np.ravel_multi_index(tuple(places.T), lattice.shape)))

    @property
    def ml(self) -> float:
        return len(self.indices) * self.lattice.voxel_ml

    @property
    def points(self) -> np.ndarray:
        return transform(self.lattice.affine, self._places())

    def on(self, lattice: Lattice) -> Voxels:
        """The voxels of another lattice that these overlap."""
        if lattice.is_like(self.lattice):
            return Voxels(lattice, self.indices)
        counts = np.ceil(1.5 * self.lattice.spacing / lattice.spacing.min()).astype(int) + 1
        places, found = self._places(), np.zeros(0, np.int64)
        offsets = np.array(list(product(*(np.linspace(-0.49, 0.49, count) for count in counts))))
        for start in range(0, len(places), step := max(1, 1_000_000 // len(offsets))):
            within = (places[start : start + step, None] + offsets).reshape(-1, 3)
            found = np.union1d(found, Voxels.at(lattice, transform(self.lattice.affine, within)).indices)
        return Voxels(lattice, found)

    def moved(self, motion: np.ndarray) -> Voxels:
        return Voxels(Lattice(self.lattice.shape, motion @ self.lattice.affine), self.indices)

    def pieces(self) -> list[Voxels]:
        """The connected pieces, counting corners; the largest first."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        count = len(self.indices)
        if not count:
            return []
        # On a lattice one wider each way, no step wraps from one row's end to the next one's start.
        roomy = np.array(self.lattice.shape) + 2
        flat = np.ravel_multi_index(tuple(self._places().T + 1), tuple(roomy))
        piece = np.arange(count)
        for step in list(product((-1, 0, 1), repeat=3))[14:]:
            neighbours = flat + np.dot(step, [roomy[1] * roomy[2], roomy[2], 1])
            found = np.searchsorted(flat, neighbours).clip(None, count - 1)
            touching = flat[found] == neighbours
            links = coo_array(
                (np.ones(touching.sum(), bool), (piece[touching], piece[found[touching]])), (count, count)
            )
            piece = connected_components(links, directed=False)[1][piece]
        order = np.argsort(piece, kind="stable")
        parts = np.split(self.indices[order], np.flatnonzero(np.diff(piece[order])) + 1)
        return [Voxels(self.lattice, part) for part in sorted(parts, key=len, reverse=True)]

    def within(self, start: int, depth: int) -> tuple[slice, np.ndarray]:
        """Which of these voxels lie in a slab of whole slices, and their flat indices there."""
        plane = self.lattice.shape[1] * self.lattice.shape[2]
        first, last = np.searchsorted(self.indices, [start * plane, (start + depth) * plane])
        return slice(first, last), self.indices[first:last] - start * plane

    def between(self, planes: slice) -> Voxels:
        return Voxels(self.lattice, self.indices[self.within(planes.start, planes.stop - planes.start)[0]])

    def _places(self) -> np.ndarray:
        return np.stack(np.unravel_index(self.indices, self.lattice.shape), 1)


def union(lattice: Lattice, parts: Iterable[Voxels]) -> Voxels:
    return Voxels(lattice, np.unique(np.concatenate([np.zeros(0, np.int64), *(part.indices for part in parts)])))


class Gauge:
    """Collects a scan's values at some voxels, as their means over some of its frames."""

    def __init__(self, voxels: Voxels, frames: Iterable[int]) -> None:
        self._voxels, self._frames = voxels, set(frames)
        self.means = np.zeros(len(voxels.indices))

    def add(self, frame: int, start: int, values: np.ndarray) -> None:
        if frame in self._frames:
            chosen, places = self._voxels.within(start, len(values))
            self.means[chosen] += np.nan_to_num(values.ravel()[places], posinf=0, neginf=0) / len(self._frames)

    def values(self, part: Voxels) -> np.ndarray:
        return self.means[np.searchsorted(self._voxels.indices, part.indices)]


def uptake(values: np.ndarray, voxel_ml: float) -> dict[str, float]:
    """A lesion's greatest and mean value, and the volume within it at or above 40% of the greatest."""
    return {
        "max": float(values.max()),
        "mean": float(values.mean()),
        "ml": float((values >= 0.4 * values.max()).sum() * voxel_ml),
    }

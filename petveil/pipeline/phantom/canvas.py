"""Voxel grids of density and tracer uptake, onto which solids are painted."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from petveil.pipeline.phantom.solids import Solid


class Material(NamedTuple):
    hu: float
    suv: float


#: Scatter leaves a little uptake in the air of a PET.
AIR = Material(-1000, 0.01)

#: How far, in mm, a solid may swell past its bounds by blending or by a layer painted outside its surface.
_SWELL = 9.0


class Part(NamedTuple):
    """A solid in the world, and its materials from the outside in, each with the depth at which it starts."""

    solid: Solid
    frame: np.ndarray
    layers: tuple[tuple[float, Material], ...]


def filled(solid: Solid, frame: np.ndarray, material: Material) -> Part:
    return Part(solid, frame, ((0, material),))


class Canvas:
    """A grid along the world's axes. `origin` is the centre of its first voxel."""

    def __init__(self, origin: np.ndarray, spacing: np.ndarray, counts: tuple[int, ...]) -> None:
        self.origin, self.spacing = origin, spacing
        self.hu = np.full(counts, AIR.hu, np.float32)
        self.suv = np.full(counts, AIR.suv, np.float32)

    def paint(self, *parts: Part) -> None:
        """Paint every part's first layer, then every part's second, so that no skin is left where two parts join."""
        sampled = [(part, *self._sample(part.solid, part.frame)) for part in parts]
        for index in range(max(len(part.layers) for part in parts)):
            for part, start, distance in sampled:
                if index < len(part.layers):
                    depth, material = part.layers[index]
                    depth *= _scale(part.frame)
                    _cover(self.hu, self.suv, start, distance, self.spacing, depth, *map(float, material))

    def mask(self, *placed: tuple[Solid, np.ndarray]) -> np.ndarray:
        """The voxels whose centres are inside any of these solids, each given with its frame."""
        inside = np.zeros(self.hu.shape, bool)
        for solid, frame in placed:
            start, distance = self._sample(solid, frame)
            inside[tuple(map(slice, start, start + distance.shape, strict=True))] |= distance < 0
        return inside

    def _sample(self, solid: Solid, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first voxel of the box round a solid, and the distance in world mm throughout that box."""
        low, high = solid.bounds(frame)
        start = np.clip(np.floor((low - _SWELL - self.origin) / self.spacing), 0, self.hu.shape).astype(int)
        stop = np.clip(np.ceil((high + _SWELL - self.origin) / self.spacing) + 1, 0, self.hu.shape).astype(int)
        distance = np.empty(stop - start, np.float32)
        if distance.size:
            to_solid = np.linalg.inv(frame)[:3]
            steps, scale = to_solid[:, :3] * self.spacing, _scale(frame)
            first = to_solid @ [*(self.origin + start * self.spacing), 1]
            # A few planes at a time keep the points in cache, and the memory small on fine grids.
            planes = max(1, 2**17 // distance[0].size)
            for x in range(0, len(distance), planes):
                piece = distance[x : x + planes]
                np.multiply(solid.distance(_lattice(first + x * steps[:, 0], steps, piece.shape)), scale, out=piece)
        return start, distance


def _scale(frame: np.ndarray) -> float:
    return float(np.linalg.norm(frame[:3, 0]))


@numba.njit(cache=True, fastmath=True, nogil=True)
def _lattice(first: np.ndarray, steps: np.ndarray, counts: tuple[int, int, int]) -> np.ndarray:
    points = np.empty((*counts, 3), np.float32)
    dx, dy, dz = steps[0, 2], steps[1, 2], steps[2, 2]
    for i in range(counts[0]):
        for j in range(counts[1]):
            x = first[0] + i * steps[0, 0] + j * steps[0, 1]
            y = first[1] + i * steps[1, 0] + j * steps[1, 1]
            z = first[2] + i * steps[2, 0] + j * steps[2, 1]
            for k in range(counts[2]):
                points[i, j, k, 0], points[i, j, k, 1], points[i, j, k, 2] = x + k * dx, y + k * dy, z + k * dz
    return points


@numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _cover(
    hu: np.ndarray,
    suv: np.ndarray,
    start: np.ndarray,
    distance: np.ndarray,
    spacing: np.ndarray,
    depth: float,
    new_hu: float,
    new_suv: float,
) -> None:
    """Mix a material into each voxel by the share of the voxel that lies deeper than `depth`."""
    pixel, reach = (spacing[0] + spacing[1]) / 2, spacing.max() / 2
    nx, ny, nz = distance.shape
    for i in range(nx):
        for j in range(ny):
            row = distance[i, j]
            hu_row, suv_row = hu[start[0] + i, start[1] + j, start[2] :], suv[start[0] + i, start[1] + j, start[2] :]
            for k in range(nz):
                outside = row[k] + depth
                if outside <= -reach:
                    hu_row[k], suv_row[k] = new_hu, new_suv
                elif outside < reach:
                    # A thick slice averages over more of a surface that slopes through it.
                    rise = abs(row[min(k + 1, nz - 1)] - row[max(k - 1, 0)]) / 2
                    share = min(max(0.5 - outside / min(max(pixel, rise), 2 * reach), 0.0), 1.0)
                    hu_row[k] += share * (new_hu - hu_row[k])
                    suv_row[k] += share * (new_suv - suv_row[k])

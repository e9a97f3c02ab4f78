"""Distances between skin surfaces, each given as depths along the template's rays."""

import numpy as np

from petveil.pipeline.surfaces.surface import motions, slant
from petveil.pipeline.surfaces.template import Rays

FEWEST_RAYS = 120


def depth_distances(queries: np.ndarray, gallery: np.ndarray, rays: Rays) -> np.ndarray:
    """The root-mean-square gap in mm between each two surfaces, over the rays that both hold.

    With q and g the depths along the normals, it is the least ‖q − g − Ba‖ over a, where B's columns are the small
    rigid motions and an even swelling. So each pair is aligned to each other, and not only to the template; and a PET
    whose skin level is a little off loses nothing. Every sum over a pair's shared rays is a matrix product. An entry
    depends on its two surfaces alone, and is NaN where they share too few rays.
    """
    basis = np.hstack([motions(rays)[:, :6], np.ones((len(rays.radii), 1))]).T
    (q, has_q), (g, has_g) = (
        (np.nan_to_num(d * slant(rays)), np.isfinite(d).astype(float)) for d in (queries, gallery)
    )
    # Many surfaces are whole, or cut alike, and those share their sums.
    (masks_q, kind_q), (masks_g, kind_g) = _kinds(has_q), _kinds(has_g)
    squares = (q * q) @ has_g.T + has_q @ (g * g).T - 2 * q @ g.T
    pulls = [((q * mode) @ masks_g.T)[:, kind_g] - (masks_q @ (g * mode).T)[kind_q] for mode in basis]
    system = [[(masks_q * (basis[i] * basis[j])) @ masks_g.T for j in range(i + 1)] for i in range(len(basis))]
    pairs = np.ix_(kind_q, kind_g)
    shared = system[-1][-1][pairs]
    # Gaussian elimination on all pairs at once; each pivot takes one motion's share out of the squares.
    for k in range(len(basis)):
        pivot = system[k][k] + 1e-3
        squares -= pulls[k] ** 2 / pivot[pairs]
        for i in range(k + 1, len(basis)):
            factor = system[i][k] / pivot
            pulls[i] -= factor[pairs] * pulls[k]
            for j in range(k + 1, i + 1):
                system[i][j] = system[i][j] - factor * system[j][k]
    # A small patch is easy to align, so the alignment is charged for the rays that it can explain.
    distances = np.sqrt(np.maximum(squares, 0) / np.maximum(shared - FEWEST_RAYS * 0.8, 1))
    return np.where(shared >= FEWEST_RAYS, distances, np.nan).astype(np.float32)


def _kinds(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, first, kinds = np.unique(np.packbits(masks > 0, axis=1), axis=0, return_index=True, return_inverse=True)
    return masks[first], kinds

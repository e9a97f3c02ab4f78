"""What lies in a scanner besides the patient. The world's y axis points up, however the patient lies."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from petveil.pipeline.phantom.canvas import AIR, Material, Part, filled
from petveil.pipeline.phantom.solids import carry, rod, slab

_WORLD = np.eye(4)
_PLASTIC = Material(180, AIR.suv)
_FOAM = Material(-900, AIR.suv)
_WATER = Material(0, AIR.suv)

Bounds = tuple[np.ndarray, np.ndarray]


def table(body: Bounds) -> Part:
    """A foam-filled shell that the body rests on."""
    low, high = body
    x, _, z = (low + high) / 2
    return Part(slab((x, low[1] - 16, z), (215, 16, 1300), 15), _WORLD, ((0, _PLASTIC), (3, _FOAM)))


def head_rest(head_to_world: np.ndarray, size: float) -> Part:
    """A padded trough under the head, close enough to touch it."""
    x, y, z = carry(head_to_world, (0, 0, 30))
    trough = rod((x, y, z - 50 * size), (x, y, z + 40 * size), 104 * size).hollowed(14 * size)
    lower_half = trough.trimmed(lambda points: np.maximum(points[..., 1] - y + 20, z - 70 * size - points[..., 2]))
    return Part(lower_half, _WORLD, ((0, _PLASTIC), (4, _FOAM)))


def tubes(head_to_world: np.ndarray) -> list[Part]:
    """An oxygen line from the nostrils over both cheeks and ears, and a breathing hose from the mouth."""
    paths = [([(0, 103, -27), (side * 48, 82, -18), (side * 72, 40, 4), (side * 80, -8, 38)], 2.5) for side in (1, -1)]
    paths.append(([(8, 96, -47), (25, 128, -55), (105, 105, -70), (135, 10, 20), (130, -50, 160)], 7.0))
    layers = ((0, _PLASTIC), (2.5, AIR))
    return [Part(rod(a, b, radius), head_to_world, layers) for path, radius in paths for a, b in pairwise(path)]


def bottle(beside: Bounds, z: float) -> Part:
    """A litre of water, lying against the right side of whatever fills these bounds."""
    low, high = beside
    x, y = high[0] + 36, low[1] + 42
    return filled(rod((x, y, z - 70), (x, y, z + 70), 42), _WORLD, _WATER)


def cushion(beside: Bounds, z: float) -> Part:
    """A foam block in a dense cover, against the left side."""
    low, _ = beside
    return Part(
        slab((low[0] - 28, low[1] + 65, z), (38, 65, 100), 30), _WORLD, ((0, Material(-200, AIR.suv)), (3, _FOAM))
    )

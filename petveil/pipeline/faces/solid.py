"""From an overview's tissue to a body whose only surface is its skin."""

import numpy as np

from petveil.pipeline.grid import filled_box
from petveil.pipeline.native import load_native


def solid_of(tissue: np.ndarray, *, shows_equipment: bool) -> np.ndarray:
    """Fill lungs, sinuses and dark bone. In a CT, first drop what is thin: head rests, tables and tubes.

    Air that is hidden from all six sides is a cavity. Air hidden from five is one only if it is narrow, or the gap
    between a head and a raised arm would be filled too.
    """
    solid, box = np.zeros(tissue.shape, bool), filled_box(tissue, 5)
    tissue = np.ascontiguousarray(tissue[box])
    tissue = tissue & grown(~grown(~tissue, 1), 3) if shows_equipment else _with_rings_filled(tissue)
    hidden = _sides_hidden(tissue)
    solid[box] = (hidden == 6) | ((hidden == 5) & ~grown(~grown(tissue, 2), 2))
    return solid


def grown(mask: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        before, mask = mask, mask.copy()
        for axis in range(3):
            new, old = np.moveaxis(mask, axis, 0), np.moveaxis(before, axis, 0)
            new[1:] |= old[:-1]
            new[:-1] |= old[1:]
    return mask


def _with_rings_filled(tissue: np.ndarray) -> np.ndarray:
    """A drawn contour, or a PET without attenuation correction, can be a tube that is open at both ends of the view."""
    planes = np.pad(tissue, ((0, 0), (1, 1), (1, 1))).view(np.uint8)
    load_native("cv2").floodFill(planes.reshape(-1, planes.shape[2]), None, (0, 0), 2)
    return planes[:, 1:-1, 1:-1] != 2


def _sides_hidden(tissue: np.ndarray) -> np.ndarray:
    hidden = np.zeros(tissue.shape, np.uint8)
    for order in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        planes = np.ascontiguousarray(tissue.transpose(order))
        counts = np.zeros(planes.shape, np.uint8)
        for direction in (1, -1):
            passed = np.zeros(planes.shape[1:], bool)
            for plane, count in zip(planes[::direction], counts[::direction], strict=True):
                passed |= plane
                count += passed.view(np.uint8)
        hidden += counts.transpose(np.argsort(order))
    return hidden

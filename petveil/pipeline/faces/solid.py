"""From an overview's tissue to a body whose only surface is its skin."""

from collections.abc import Iterator

import numpy as np

from petveil.pipeline.grid import Grid, filled_box

#: A mask of the skull or the skin fills only about this share of the overview's blocks.
THIN_SHELL = 0.1
#: A third of the blocks that a face passes through, and a third of a child's head.
FEWEST_DOTS, SMALLEST_ENCLOSED_ML = 150, 300
MOST_PIECES = 8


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


def with_dots_joined(mask: Grid) -> Grid | None:
    """What a mask encloses if it traces the skin with gaps, as a threshold for fat or a contour in some slices does."""
    marked = mask.values > 1e-4  # above the ringing that resampling leaves
    if marked.sum() < FEWEST_DOTS:
        return None
    padded = np.pad(marked, ((0, 0), (2, 2), (2, 2)))
    joined = ~grown(~solid_of(grown(padded, 2), shows_equipment=False), 2)[:, 2:-2, 2:-2]
    added = joined & ~solid_of(mask.values > THIN_SHELL, shows_equipment=False)
    return (
        Grid(joined.astype("f4"), mask.affine) if added.sum() * mask.lattice.voxel_ml > SMALLEST_ENCLOSED_ML else None
    )


def hollow_of(mask: Grid) -> Grid | None:
    """What a mask leaves out between its own parts, if that is enough to hold a face."""
    marked = mask.values > THIN_SHELL
    box = filled_box(marked, 0)
    hollow = np.zeros(marked.shape, np.float32)
    # Enclosed along one axis is enough, since the view may cut a head at both ends, and a mould is open at the back.
    hollow[box] = np.maximum.reduce([_between(marked[box], axis) for axis in range(3)]) * (mask.values[box] < 0.5)
    return Grid(hollow, mask.affine) if hollow.sum() * mask.lattice.voxel_ml > SMALLEST_ENCLOSED_ML else None


def pieces_of(solid: Grid) -> Iterator[Grid]:
    """Each connected piece but the largest."""
    import cc3d

    pieces = cc3d.connected_components(solid.values > 0)
    sizes = np.bincount(pieces.ravel())[1:]
    for number in np.argsort(-sizes, kind="stable")[1:MOST_PIECES]:
        yield Grid((pieces == number + 1).astype(np.float32), solid.affine)


def _between(marked: np.ndarray, axis: int) -> np.ndarray:
    before = np.logical_or.accumulate(marked, axis)
    return before & np.flip(np.logical_or.accumulate(np.flip(marked, axis), axis), axis)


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
    import cv2

    cv2.floodFill(planes.reshape(-1, planes.shape[2]), None, (0, 0), 2)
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

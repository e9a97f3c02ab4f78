"""Find a face that leaves the view on one side and comes back on the other, as it can in an MR."""

from collections.abc import Sequence

import numpy as np

from petveil.pipeline.defacing.region import KEEP, Region
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Box, Grid, corners, transform
from petveil.pipeline.modality import Levels

#: In the template's frame, a little more than brow, nose, cheeks and chin. An ear wraps into the other ear's zone.
FACE_BOX = corners((-55, 50, -95), (55, 130, 50))
#: About the cut through the tip of a nose.
SMALLEST_CUT_MM2 = 150
#: Across a wrap, two edges differ as planes this far apart do. Unrelated edges differ by far more.
NEIGHBOUR_MM = 4


def wraps_around(source: Source, region: Region, levels: Levels) -> bool:
    """Whether the view cuts the face at an edge that the opposite edge continues, where nothing is replaced."""
    box = region.box(source.lattice)
    face = source.lattice.box_around(transform(region.pose, FACE_BOX))
    for axis, length in enumerate(source.lattice.shape):
        is_cut = all(part.start < part.stop for part in box) and (face[axis].start == 0 or face[axis].stop == length)
        if is_cut and _is_continued(source, _with(box, axis, slice(0, length)), axis, region, levels):
            return True
    return False


def _is_continued(source: Source, column: Box, axis: int, region: Region, levels: Levels) -> bool:
    grid = source.pooled(column, 0, (levels.air, levels.tissue), levels.air)
    # Pooling has turned the axes to the world's.
    along = int(np.abs(np.linalg.solve(grid.affine, source.lattice.affine)[:3, axis]).argmax())
    planes = np.moveaxis(grid.values, along, 0)
    # Scanners leave a plane or two empty at an edge.
    filled = np.flatnonzero(np.ptp(planes, axis=(1, 2)))
    step = max(1, round(NEIGHBOUR_MM / grid.lattice.spacing[along]))
    if len(filled) <= 2 * step:
        return False

    def plane(index: int) -> Grid:
        whole = [slice(0, length) for length in grid.values.shape]
        return grid.cropped(_with(whole, along, slice(index, index + 1))).smoothed(2)

    pixel_mm2 = grid.lattice.spacing.prod() / grid.lattice.spacing[along]
    for ends in (filled[[0, step, -1]], filled[[-1, -1 - step, 0]]):
        edge, inner, opposite = map(plane, ends)
        replaced = (region.paint(edge.lattice) != KEEP) & _is_before_the_face(edge, region)
        left_over = replaced & (region.paint(opposite.lattice) == KEEP)
        shared = left_over & (edge.values > levels.skin) & (opposite.values > levels.skin)
        across, within = (np.abs(other.values - edge.values)[left_over].sum() for other in (opposite, inner))
        if shared.sum() * pixel_mm2 > SMALLEST_CUT_MM2 and across < 1.5 * within:
            return True
    return False


def _is_before_the_face(edge: Grid, region: Region) -> np.ndarray:
    """A view too narrow for the head cuts both cheeks alike, and that is no wrap."""
    to_template = np.linalg.inv(region.pose) @ edge.affine
    sideways = transform(to_template, np.moveaxis(np.indices(edge.values.shape), 0, -1))[..., 0]
    return np.abs(sideways) < FACE_BOX[:, 0].max()


def _with(box: Sequence[slice], axis: int, part: slice) -> Box:
    planes, rows, columns = (part if number == axis else own for number, own in enumerate(box))
    return planes, rows, columns

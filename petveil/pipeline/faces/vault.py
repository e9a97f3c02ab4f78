"""A second witness of a head in a CT, which needs no outline: a brain's worth of soft tissue, walled in by bone."""

import numpy as np

from petveil.pipeline.faces.solid import grown
from petveil.pipeline.grid import Grid, filled_box

#: In an overview's blocks, brain lies between fat and bone. Even a child's skull lifts its block above the last.
SKIN_HU, FAT_HU, BONE_HU = -480, -20, 180
SMALLEST_CORE_ML = 20


def holds_a_vault(overview: Grid) -> bool:
    """Whether, from all of some thick core, soft tissue runs unbroken to shallow bone in four of six directions.

    In a pelvis the bone is deep, and in a chest fat, air and the gaps between ribs break the lines.
    """
    values = overview.values[filled_box(overview.values >= BONE_HU, 4)]
    tissue, bone = values > FAT_HU, values >= BONE_HU
    shallow_bone = bone & grown(values < SKIN_HU, 4)
    walls = np.zeros(values.shape, np.uint8)
    for axis in range(3):
        for direction in (1, -1):
            planes = (np.moveaxis(array, axis, 0)[::direction] for array in (tissue, shallow_bone, walls))
            behind_a_wall = np.False_
            for is_tissue, is_wall, count in zip(*planes, strict=True):
                behind_a_wall = is_wall | (behind_a_wall & is_tissue)
                count += behind_a_wall
    core = ~grown(bone | (walls < 4), 2)
    return bool(core.sum() * overview.lattice.voxel_ml > SMALLEST_CORE_ML)

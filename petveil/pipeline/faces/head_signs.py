"""Signs of a head that need no fit of the average one. They can only keep a scan from being called headless."""

import edt
import numpy as np

from petveil.pipeline.faces.solid import THIN_SHELL, grown, solid_of
from petveil.pipeline.grid import Grid, filled_box
from petveil.pipeline.modality import AIR_HU, SOFT_TISSUE_HU, Levels

#: In an overview's blocks, brain lies between fat and bone. Even a child's skull lifts its block above the last.
FAT_HU, BONE_HU = -20, 180
SMALLEST_CORE_ML = 20
BARE_BONE_HU = 1000
#: From a cut through the face, the air under the chin and the shoulders lie within these distances.
CHIN_MM, SHOULDERS_MM = 130, 250


def holds_a_vault(overview: Grid) -> bool:
    """Whether, from all of some thick core of a CT, soft tissue runs to shallow bone in four of six directions.

    In a pelvis the bone is deep, and in a chest fat, air and the gaps between ribs break the lines.
    """
    values = overview.values[filled_box(overview.values >= BONE_HU, 4)]
    tissue, bone = values > FAT_HU, values >= BONE_HU
    shallow_bone = bone & grown(values < Levels(AIR_HU, SOFT_TISSUE_HU).skin, 4)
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


def with_bare_skull_filled(overview: Grid) -> Grid | None:
    """A skull with no flesh on it or in it is as thin as a head rest, and would be dropped as one. None if no such."""
    body = overview.values > Levels(AIR_HU, SOFT_TISSUE_HU).skin
    bare_bone = (overview.values >= BONE_HU) & ~solid_of(body, shows_equipment=True)
    if bare_bone.sum() * overview.lattice.voxel_ml < SMALLEST_CORE_ML:
        return None
    filled = solid_of(overview.values > AIR_HU + THIN_SHELL * (BARE_BONE_HU - AIR_HU), shows_equipment=False)
    return Grid(np.where(filled, np.float32(SOFT_TISSUE_HU), overview.values), overview.affine)


def ends_at_a_jaw(solid: Grid) -> bool:
    """Whether the view ends in something as thick as a head, which overhangs air as a chin does, on a wider body.

    With a short, full neck, such a head has little of the average one's outline.
    """
    step, *across = solid.lattice.spacing
    for planes in (solid.values > 0, solid.values[::-1] > 0):
        depth = edt.edt(planes[0], anisotropy=across)
        if not 38 < (radius := depth.max()) < 110:
            continue
        rows, columns = np.indices(depth.shape) - np.reshape(np.unravel_index(depth.argmax(), depth.shape), (2, 1, 1))
        away = np.hypot(rows * across[0], columns * across[1]) / radius
        own = planes[0] & (away < 2)
        hanging = own & ~planes[: round(CHIN_MM / step)].all(0)
        areas = (planes[: round(SHOULDERS_MM / step)] & (away < 3.5)).sum((1, 2))
        is_chin = hanging.sum() > 0.26 * own.sum() and edt.edt(hanging, anisotropy=across).max() > 15
        if is_chin and areas.max() > 1.08 * areas[0]:
            return True
    return False

"""Each extent of defacing: which zone it replaces, with what, and how they are placed on a head."""

from collections.abc import Callable, Sequence

import numpy as np

from petveil.pipeline.defacing.braincase import fit_braincase
from petveil.pipeline.defacing.floor import fit_floor
from petveil.pipeline.defacing.region import Region
from petveil.pipeline.defacing.replacements import EGG, EGG_WITH_SCALP, blank_face
from petveil.pipeline.defacing.zones import FaceZone, HeadZone, ShellZone
from petveil.pipeline.surfaces.surface import Skin, size_of, turned
from petveil.terms import Extent

#: Each fixed size, after the least fitted size that gets it. Nearly all adults get 1, which so says nothing of theirs.
EGG_SIZES = ((0, 0.62), (0.67, 0.72), (0.77, 0.84), (0.88, 1.0), (1.13, 1.14))
SHELL_SIZES = ((0, 0.68), (0.7, 0.8), (0.82, 1.0), (1.09, 1.1))
#: What an adult's temporal muscle adds to the scalp and bone over the brain, even if wasted. A child has next to none.
TEMPLE_MM = 4


def _skin(skin: Skin, pose: np.ndarray) -> Region:
    anchor, floor = fit_floor(skin, pose, _at_a_fixed_size(pose, SHELL_SIZES))
    braincase = fit_braincase(skin, pose, temple_mm=float(np.interp(size_of(pose), [0.7, 0.85], [0, TEMPLE_MM])))
    return Region(Extent.SKIN, pose, braincase, anchor, ShellZone(floor), blank_face())


def _face(skin: Skin, pose: np.ndarray) -> Region:
    return Region(Extent.FACE, pose, fit_braincase(skin, pose), _at_a_fixed_size(pose, EGG_SIZES), FaceZone(), EGG)


def _head(skin: Skin, pose: np.ndarray) -> Region:
    anchor = _at_a_fixed_size(pose, EGG_SIZES)
    return Region(Extent.HEAD, pose, fit_braincase(skin, pose), anchor, HeadZone(), EGG_WITH_SCALP)


#: Each gives the region for a skin at its fitted pose.
EXTENTS: dict[Extent, Callable[[Skin, np.ndarray], Region]] = {
    Extent.SKIN: _skin,
    Extent.FACE: _face,
    Extent.HEAD: _head,
}


def _at_a_fixed_size(pose: np.ndarray, sizes: Sequence[tuple[float, float]]) -> np.ndarray:
    fixed = max(size for least, size in sizes if size_of(pose) > least)
    return turned(pose, np.eye(3) * fixed / size_of(pose))

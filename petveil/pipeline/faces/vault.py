"""Place a head by the scalp over its skull, where too little of its face is in view, or is left, to place it by."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from petveil.pipeline.faces.search import every_turn, pose_gap
from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.sculpt import rotation
from petveil.pipeline.surfaces.surface import Skin, fit_surface, size_of, slant, turned
from petveil.pipeline.surfaces.template import MIDDLE, Rays, vault_rays

#: A skin this far from the template's counts for half in a fit's agreement.
HALF_AGREEMENT_MM = 3
#: Each turn is tried at the middle and this far to each side of it, and the most promising turns are fitted.
SHIFT_MM, MOST_FITS = 18, 28
#: Fits this far apart are different ways round.
OTHER_WAY_MM = 60
#: Nearly every header has its head upright and facing forwards, so such a fit wins unless another is this much better.
USUAL_WAY_BONUS = 0.03
#: Real vaults are lower than the template's. On five real heads, a fit by the face lay about this far from one by it.
TO_THE_FACE, RISE_MM = 0.95 * rotation((10, 0, 0)), 6
#: Beside the throat and in the nape: flesh in any head, and empty in an image of the brain alone.
BELOW_THE_SKULL = np.array([(x, y, z) for x in (-35, 35) for y in (-30, -10) for z in (-45, -60)])


@dataclass(frozen=True)
class Vault:
    """`agreement` is from 0 to 1, and `lead` is by how much it beats the best fit that is another way round."""

    pose: np.ndarray
    agreement: float
    lead: float


def fit_vault(skin: Skin, middle: np.ndarray) -> Vault:
    """At any turn, near the head's `middle`. The vault is wider behind than in front, and longer than it is high."""
    rays, turns = vault_rays(), every_turn()
    shifts = np.vstack([np.zeros(3), SHIFT_MM * np.eye(3), -SHIFT_MM * np.eye(3)])
    starts = np.tile(np.eye(4), (len(turns), len(shifts), 1, 1))
    starts[..., :3, :3] = 1.05 * turns[:, None]
    starts[..., :3, 3] = middle + shifts - (1.05 * turns @ MIDDLE)[:, None]
    promise = np.array([[_agreement(skin, start, rays[::12], 10) for start in own] for own in starts])
    starts, promise = starts[np.arange(len(turns)), promise.argmax(1)], promise.max(1)
    fits = []
    for pose in starts[np.argsort(-promise - [_is_usual(start) for start in starts], kind="stable")[:MOST_FITS]]:
        for _ in range(2):
            pose = fit_surface(skin, pose, rays[::2], _stretches())
        fits.append((_agreement(skin, pose, rays, HALF_AGREEMENT_MM) + USUAL_WAY_BONUS * _is_usual(pose), pose))
    best, pose = max(fits, key=lambda fit: fit[0])
    others = (fit for fit, other in fits if pose_gap(other, pose) > OTHER_WAY_MM)
    return Vault(turned(pose, TO_THE_FACE, np.array([0, 0, RISE_MM])), best, best - max(others, default=0))


def _agreement(skin: Skin, pose: np.ndarray, rays: Rays, half_mm: float) -> float:
    """A view that shows little of the vault is easy to agree with, so it counts for less."""
    gaps = (skin.probe(pose, rays)[0] - rays.radii) * slant(rays)
    return float(np.nansum(1 / (1 + (gaps / half_mm) ** 2)) / np.sqrt(len(gaps) * max(1, np.isfinite(gaps).sum())))


def _is_usual(pose: np.ndarray) -> bool:
    return bool(min(pose[1, 1], pose[2, 2]) > 0.75 * size_of(pose))


def stands_on_a_neck(skin: Skin, pose: np.ndarray) -> bool:
    return bool((skin.grid.at(transform(pose, BELOW_THE_SKULL)) > skin.level).mean() >= 0.75)


@cache
def _stretches() -> np.ndarray:
    """How the skin moves as a head is made wider, longer or higher."""
    rays: Rays = vault_rays()[::2]
    return rays.normals * (rays.points - MIDDLE) * 0.08

"""Search a scan's overview for the places, turns and sizes at which the average head fits its outline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import edt
import numpy as np

from petveil.pipeline.faces.outline_fit import SMALLEST, fit_outline
from petveil.pipeline.faces.solid import solid_of
from petveil.pipeline.grid import Grid, filled_box, transform
from petveil.pipeline.surfaces.sculpt import rotation
from petveil.pipeline.surfaces.surface import size_of
from petveil.pipeline.surfaces.template import is_neck, outline

OVERVIEW_MM = 6.0
#: Centres and radii of the largest balls inside the average head, at the level of the brain, the nose and the mouth.
#: Whichever part of a head is in view, the thickest place in it is one of these.
BALLS = ((0.0, -3.0, 45.0, 74.0), (0.0, 5.0, -10.0, 69.0), (0.0, 5.0, -48.0, 58.0))
MOST_SEEDS, MOST_BUMPS = 200, 120


#: In the template's frame: inside the shoulders, in the tip of the nose, and behind the mouth.
SHOULDERS = np.array([(side * x, -25.0, z) for side in (-1, 1) for x, z in ((70, -215), (95, -235), (105, -265))])
NOSE = np.array([0.0, 106.0, -10.0])
MOUTH = np.array([0.0, 30.0, -58.0])


@dataclass(frozen=True)
class Candidate:
    """A place where the average head fits; `pose` takes it to the world.

    `score` is 0.6 for a whole head that fits perfectly, less for part of one, and about 0 for no fit. `crown`, `chin`
    and `neck` say how well those parts fit, from 0 to 1, or are NaN outside the field of view. `seated` says how
    surely this is a neck that stands on two shoulders and reaches the level of the mouth. `aside_mm` is
    how far it lies from the body's long axis.
    """

    pose: np.ndarray
    score: float
    crown: float
    chin: float
    neck: float
    seated: float
    aside_mm: float = 0

    @property
    def is_arm(self) -> bool:
        """An adult's raised arm fits as a baby's head would, but stands further from the body's axis than one could."""
        size = size_of(self.pose)
        return size < 0.78 and self.aside_mm > 115 and self.score < 0.3 and abs(self.pose[2, 2]) > 0.65 * size

    @property
    def is_head(self) -> bool:
        """A thigh or a child's trunk is as round as a head, but goes on where a head would end."""
        if self.is_arm:
            return False
        if self.seated > 0.6 and self.score > 0.02:
            return True
        if not np.isnan(self.crown):
            return self.score > (0.15 if self.crown > 0.6 else 0.2) and self.crown > 0.35
        if not np.isnan(self.chin):
            if self.chin > 0.9 and self.neck > 0.85:
                return self.score > 0.06
            is_backed = self.neck > 0.85 or (self.chin > 0.85 and self.seated > 0.35)
            return self.chin > 0.4 and self.score > (0.12 if is_backed else 0.17)
        return self.score > 0.12


class Search:
    def __init__(self, overview: Grid, skin_level: float, *, shows_equipment: bool) -> None:
        solid = solid_of(overview.values > skin_level, shows_equipment=shows_equipment)
        self.solid = Grid(solid.astype(np.float32), overview.affine)
        box = filled_box(solid, 5)
        body = Grid(solid, overview.affine).cropped(box)
        spacing, self._body = body.lattice.spacing, body
        distance = np.zeros(body.values.shape, np.float32)
        if body.values.any() and not body.values.all():
            # As two labels, air and body take one pass, a quarter of the time of `edt.sdf`. Distances run between
            # voxel centres, and the skin lies half a voxel short of that.
            distance = edt.edt(body.values.view("u1") + 1, anisotropy=tuple(spacing)) - np.float32(spacing.min() / 2)
            distance[body.values] *= -1
        self._distance = Grid(distance, body.affine).smoothed(3)
        starts = np.array([part.start for part in box])
        self._view = np.array([-starts - 0.5, solid.shape - starts - 0.5])
        self._seeds = _seeds(self._distance)
        profiles = (body.values.sum(others) for others in ((1, 2), (0, 2), (0, 1)))
        self._middle = transform(body.affine, np.array([p @ np.arange(len(p)) / max(p.sum(), 1) for p in profiles]))

    @property
    def looks(self) -> tuple[Callable[[], list[Candidate]], ...]:
        """Every way of searching, the quickest first."""
        return self.upright, self.any_way_up, self.by_the_nose

    def upright(self) -> list[Candidate]:
        """A quick search, for a head that lies as nearly all do."""
        return self._run(self._around_seeds(np.eye(3)[None]), each=1, keep=16)

    def any_way_up(self) -> list[Candidate]:
        return self._run(self._around_seeds(every_turn()), each=12, keep=160)

    def by_the_nose(self) -> list[Candidate]:
        """For a view so tight, or a head so hemmed in, that its thickest place says nothing of where it lies."""
        tips, forwards = _bumps(self._body)
        poses = nose_first(tips, forwards, np.eye(3)[np.abs(forwards).argmin(1)], NOSE)
        return self._run(poses, each=4, keep=40)

    def _around_seeds(self, turns: np.ndarray) -> np.ndarray:
        balls = np.array(BALLS)
        poses = np.zeros((len(self._seeds), len(balls), len(turns), 4, 4))
        sizes = np.clip(self._seeds[:, None, 3] / balls[:, 3], SMALLEST + 0.07, 1.05)
        poses[..., :3, :3] = sizes[:, :, None, None, None] * turns
        offsets = np.einsum("tij,bj->bti", turns, balls[:, :3])
        poses[..., :3, 3] = self._seeds[:, None, None, :3] - sizes[:, :, None, None] * offsets
        poses[..., 3, 3] = 1
        return poses.reshape(len(self._seeds), len(balls) * len(turns), 4, 4)

    def _improve(
        self, poses: np.ndarray, stretches: np.ndarray, points: int | None, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Improve poses and stretches in place, and give each one's agreement and score."""
        template, weights = outline()[:points], _weights()[:points]
        agreement = fit_outline(self._distance, self._view, poses, stretches, template, weights, steps)
        above_chance = np.fmax(agreement, 0) - np.float32(0.4) * (agreement >= 0)  # 0 where out of view
        return agreement, above_chance @ (weights / weights.sum()).astype(np.float32)

    def _run(self, starts: np.ndarray, *, each: int, keep: int) -> list[Candidate]:
        """`starts` are (places, poses at each, 4, 4)."""
        if not len(starts):
            return []
        poses = starts.reshape(-1, 4, 4)
        stretches = np.ones((len(poses), 2))
        # Each place keeps its own best, or a long thigh's many middling fits would crowd out the head.
        promise = self._promise(poses, *self._improve(poses, stretches, 56, 3)).reshape(len(starts), -1)
        best = np.argsort(-promise, kind="stable")[:, :each] + np.arange(0, promise.size, promise.shape[1])[:, None]
        poses, stretches = poses[best.ravel()], stretches[best.ravel()]
        best = np.argsort(-self._promise(poses, *self._improve(poses, stretches, 140, 8)), kind="stable")[:keep]
        poses, stretches = poses[best], stretches[best]
        agreement, scores = self._improve(poses, stretches, None, 12)
        parts = np.stack([*(_mean_in_view(agreement[:, part]) for part in _parts()), self._seated(poses, agreement)], 1)
        parts = np.column_stack([parts, np.linalg.norm(poses[:, :2, 3] - self._middle[:2], axis=1)])
        left = np.argsort(-self._promise(poses, agreement, scores), kind="stable")
        distinct: list[Candidate] = []
        while len(left) and len(distinct) < 24:
            distinct.append(Candidate(poses[left[0]], float(scores[left[0]]), *parts[left[0]].tolist()))
            left = left[_gaps(poses[left], poses[left[0]]) > 12]
        return distinct

    def _promise(self, poses: np.ndarray, agreement: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The score, raised for a head on shoulders and lowered for one whose crown is missing."""
        crown = _mean_in_view(agreement[:, _parts()[0][: agreement.shape[1]]])
        return scores + 0.2 * self._seated(poses, agreement) - 0.15 * (crown < 0.2)

    def _seated(self, poses: np.ndarray, agreement: np.ndarray) -> np.ndarray:
        points = np.column_stack([np.vstack([MOUTH, SHOULDERS]), np.ones(7)])
        tissue = self.solid.at((points @ poses[:, :3].reshape(-1, 4).T).reshape(len(points), -1, 3))
        neck = _mean_in_view(agreement[:, _parts()[2][: agreement.shape[1]]])
        return np.nan_to_num(tissue[0] * tissue[1:].mean(0) ** 2 * neck)


def _mean_in_view(values: np.ndarray) -> np.ndarray:
    in_view = np.isfinite(values).sum(1)
    return np.where(in_view > 0.3 * values.shape[1], np.nansum(values, 1) / np.maximum(in_view, 1), np.nan)


def nose_first(tips: np.ndarray, forwards: np.ndarray, ups: np.ndarray, nose: np.ndarray) -> np.ndarray:
    """(..., forwards, sizes and rolls, 4, 4): poses with `nose` on each tip, facing forwards, rolled from `ups`."""
    sideways = np.cross(forwards, ups)
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    facing = np.stack([sideways, forwards, np.cross(sideways, forwards)], 2)
    rolls = np.array([size * rotation((0, roll, 0)) for size in (0.75, 1.0) for roll in range(0, 360, 30)])
    poses = np.zeros((*tips.shape[:-1], len(rolls), 4, 4))
    poses[..., :3, :3] = facing[:, None] @ rolls
    poses[..., :3, 3] = tips[..., None, :] - poses[..., :3, :3] @ nose
    poses[..., 3, 3] = 1
    return poses


def pose_gap(first: np.ndarray, second: np.ndarray) -> float:
    """The mean distance in mm between the average head's skin at two poses."""
    return float(_gaps(first, second))


def _gaps(poses: np.ndarray, other: np.ndarray) -> np.ndarray:
    change = (poses - other)[..., :3, :]
    return np.linalg.norm(change[..., :3] @ outline().points[:64].T + change[..., 3:], axis=-2).mean(-1)


@cache
def _parts() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which points of the outline are on the crown, under the chin, and on the neck."""
    points, rise = outline().points, outline().normals[:, 2]
    return rise > 0.7, (rise < -0.65) & (points[:, 1] > 40) & (points[:, 2] < -70), is_neck(points)


@cache
def _weights() -> np.ndarray:
    """The face tells front from back; it, the crown and the chin tell a head from a limb. A neck tells nothing."""
    points, (crown, chin, neck) = outline().points, _parts()
    face = (points[:, 1] > 55) & (points[:, 2] < 45)
    return np.select([chin | (points[:, 1] > 104), neck, face | crown], [5, 0.6, 2.2], 1.0)


@cache
def every_turn() -> np.ndarray:
    """Every way round, for heads that point up or down, or 35° off that; and for files whose axes are mixed up."""
    leans = [np.eye(3)] + [rotation((0, 0, a)) @ rotation((35, 0, 0)) @ rotation((0, 0, -a)) for a in range(0, 360, 72)]
    axes = leans + [rotation((0, 180, 0)) @ lean for lean in leans]
    axes += [rotation(quarter) for quarter in ((90, 0, 0), (-90, 0, 0), (0, 90, 0), (0, -90, 0))]
    return np.array([axis @ rotation((0, 0, yaw)) for axis in axes for yaw in range(0, 360, 45)])


def _bumps(body: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The places, and outward directions, of the sharpest bumps that stand on something thick."""
    tissue = Grid(body.values.astype(np.float32), body.affine)
    near, far = tissue.smoothed(8), tissue.smoothed(18)
    indices = np.argwhere(body.values & (near.values < 0.52) & (far.values > 0.17))
    points = transform(body.affine, indices)
    points = points[_spread(points, -near.values[tuple(indices.T)], np.full(len(points), 18.0), MOST_BUMPS)]
    here = far.at(points)
    slopes = [
        np.nan_to_num(far.at(points - step) - here) + np.nan_to_num(here - far.at(points + step))
        for step in 6 * np.eye(3)
    ]
    outward = np.stack(slopes, 1) + 1e-6
    return points, outward / np.linalg.norm(outward, axis=1, keepdims=True)


def _spread(points: np.ndarray, merits: np.ndarray, radii: np.ndarray, most: int) -> list[int]:
    """The best points, each of which rules out those within its radius."""
    left = np.argsort(-merits, kind="stable")
    chosen: list[int] = []
    while len(left) and len(chosen) < most:
        chosen.append(left[0])
        left = left[((points[left] - points[left[0]]) ** 2) @ np.ones(3) > radii[left[0]] ** 2]
    return chosen


def _seeds(distance: Grid) -> np.ndarray:
    """Rows of x, y, z and depth: well-spread points on the middle lines of everything about as thick as a head."""
    depth = -distance.values
    indices = np.argwhere((depth > 26) & (depth < 115))
    walled = np.pad(depth, 1, constant_values=-1)
    here = np.ravel_multi_index(tuple(indices.T + 1), walled.shape)
    flat, steps = walled.ravel(), np.array(walled.strides) // walled.itemsize
    indices = indices[sum((flat[here] >= flat[here - step]) & (flat[here] >= flat[here + step]) for step in steps) >= 2]
    depths = depth[tuple(indices.T)]
    points = transform(distance.affine, indices)
    return np.column_stack([points, depths])[_spread(points, depths, np.maximum(30, 0.55 * depths), MOST_SEEDS)]

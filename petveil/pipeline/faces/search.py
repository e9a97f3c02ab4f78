"""Search a scan's overview for the places, turns and sizes at which the average head fits its outline."""

from dataclasses import dataclass
from functools import cache

import edt
import numba
import numpy as np

from petveil.pipeline.faces.sculpt import rotation
from petveil.pipeline.faces.template import is_neck, outline
from petveil.pipeline.grid import Grid, interpolate, transform

OVERVIEW_MM = 6.0
SMALLEST, LARGEST = 0.6, 1.15
#: Centres and radii of the largest balls inside the average head, at the level of the brain, the nose and the mouth.
#: Whichever part of a head is in view, the thickest place in it is one of these.
BALLS = ((0.0, -3.0, 45.0, 74.0), (0.0, 5.0, -10.0, 69.0), (0.0, 5.0, -48.0, 58.0))
TOLERANCE_MM = 7.0
MOST_SEEDS = 200


#: In the template's frame: inside the shoulders, and behind the mouth.
SHOULDERS = np.array([(side * x, -25.0, z) for side in (-1, 1) for x, z in ((70, -215), (95, -235), (105, -265))])
MOUTH = np.array([0.0, 30.0, -58.0])


@dataclass(frozen=True)
class Candidate:
    """A place where the average head fits; `pose` takes it to the world.

    `score` is 0.6 for a whole head that fits perfectly, less for part of one, and about 0 for no fit. `crown`, `chin`
    and `neck` say how well those parts fit, from 0 to 1, or are NaN outside the field of view. `seated` says how
    surely this is a neck that stands on two shoulders and reaches the level of the mouth.
    """

    pose: np.ndarray
    score: float
    crown: float
    chin: float
    neck: float
    seated: float

    @property
    def is_head(self) -> bool:
        """A thigh or a child's trunk is as round as a head, but goes on where a head would end."""
        if self.seated > 0.6 and self.score > 0.02:
            return True
        if not np.isnan(self.crown):
            return self.score > (0.15 if self.crown > 0.6 else 0.2) and self.crown > 0.35
        if not np.isnan(self.chin):
            return self.chin > 0.4 and self.score > (0.12 if self.neck > 0.85 else 0.17)
        return self.score > 0.12


class Search:
    def __init__(self, overview: Grid, skin_level: float) -> None:
        solid = _without_cavities(overview.values > skin_level)
        self.solid = Grid(solid.astype(np.float32), overview.affine)
        used = [np.flatnonzero(solid.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
        first, second, third = (
            slice(max(found[0] - 5, 0), min(found[-1] + 6, length)) if found.size else slice(0, min(2, length))
            for found, length in zip(used, solid.shape, strict=True)
        )
        body = Grid(solid, overview.affine).cropped((first, second, third))
        spacing = body.lattice.spacing
        self.shows_skin = bool(body.values.any() and not body.values.all())
        distance = np.zeros(body.values.shape, np.float32)
        if self.shows_skin:
            # Distances run between voxel centres, and the skin lies half a voxel short of that.
            distance = -edt.sdf(body.values, anisotropy=tuple(spacing))
            distance -= np.sign(distance) * np.float32(spacing.min() / 2)
        self._distance = Grid(distance, body.affine).smoothed(3)
        self._to_index = np.linalg.inv(body.affine)
        starts = np.array([first.start, second.start, third.start])
        self._view = np.array([-starts - 0.5, solid.shape - starts - 0.5])
        self._seeds = _seeds(self._distance)

    def upright(self) -> list[Candidate]:
        """A quick search, for a head that lies as nearly all do."""
        return self._run(np.eye(3)[None], each=1, keep=16)

    def any_way_up(self) -> list[Candidate]:
        return self._run(_turns(), each=12, keep=160)

    def _improve(
        self, poses: np.ndarray, stretches: np.ndarray, points: int | None, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Improve poses and stretches in place, and give each one's agreement and score."""
        template, weights = outline()[:points], _weights()[:points]
        scan = (self._distance.values, self._to_index, self._view)
        agreement = _fit(*scan, poses, stretches, template.points, template.normals, weights, steps)
        return agreement, np.nan_to_num(agreement - 0.4) @ weights / weights.sum()

    def _run(self, turns: np.ndarray, *, each: int, keep: int) -> list[Candidate]:
        if not len(self._seeds):
            return []
        balls = np.array(BALLS)
        poses: np.ndarray = np.zeros((len(self._seeds), len(balls), len(turns), 4, 4))
        sizes = np.clip(self._seeds[:, None, 3] / balls[:, 3], SMALLEST + 0.07, 1.05)
        poses[..., :3, :3] = sizes[:, :, None, None, None] * turns
        poses[..., :3, 3] = self._seeds[:, None, None, :3] - np.einsum(
            "sbtij,bj->sbti", poses[..., :3, :3], balls[:, :3]
        )
        poses[..., 3, 3] = 1
        poses = poses.reshape(-1, 4, 4)
        stretches = np.ones((len(poses), 3))
        # Each seed keeps its own best, or a long thigh's many middling fits would crowd out the head.
        promise = self._promise(poses, *self._improve(poses, stretches, 56, 3)).reshape(len(self._seeds), -1)
        best = np.argsort(-promise, kind="stable")[:, :each] + np.arange(0, promise.size, promise.shape[1])[:, None]
        poses, stretches = poses[best.ravel()], stretches[best.ravel()]
        best = np.argsort(-self._promise(poses, *self._improve(poses, stretches, 140, 8)), kind="stable")[:keep]
        poses, stretches = poses[best], stretches[best]
        agreement, scores = self._improve(poses, stretches, None, 12)
        parts = np.stack([*(_mean_in_view(agreement[:, part]) for part in _parts()), self._seated(poses, agreement)], 1)
        distinct: list[Candidate] = []
        for n in np.argsort(-self._promise(poses, agreement, scores), kind="stable"):
            if len(distinct) < 24 and all(pose_gap(poses[n], other.pose) > 12 for other in distinct):
                distinct.append(Candidate(poses[n], float(scores[n]), *parts[n].tolist()))
        return distinct

    def _promise(self, poses: np.ndarray, agreement: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The score, raised for a head on shoulders and lowered for one whose crown is missing."""
        crown = _mean_in_view(agreement[:, _parts()[0][: agreement.shape[1]]])
        return scores + 0.2 * self._seated(poses, agreement) - 0.15 * (crown < 0.2)

    def _seated(self, poses: np.ndarray, agreement: np.ndarray) -> np.ndarray:
        points = np.vstack([MOUTH, SHOULDERS]) @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
        tissue = self.solid.at(points)
        neck = _mean_in_view(agreement[:, _parts()[2][: agreement.shape[1]]])
        return np.nan_to_num(tissue[:, 0] * _mean_in_view(tissue[:, 1:], least=0.9) ** 2 * neck)


def _mean_in_view(values: np.ndarray, *, least: float = 0.3) -> np.ndarray:
    in_view = np.isfinite(values).sum(1)
    return np.where(in_view > least * values.shape[1], np.nansum(values, 1) / np.maximum(in_view, 1), np.nan)


def pose_gap(first: np.ndarray, second: np.ndarray) -> float:
    """The mean distance in mm between the average head's skin at two poses."""
    return float(np.linalg.norm(transform(first - second, outline().points[:64]), axis=1).mean())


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
def _turns() -> np.ndarray:
    """Every way round, for heads that point up or down, or 35° off that; and for files whose axes are mixed up."""
    leans = [np.eye(3)] + [rotation((0, 0, a)) @ rotation((35, 0, 0)) @ rotation((0, 0, -a)) for a in range(0, 360, 72)]
    axes = leans + [rotation((0, 180, 0)) @ lean for lean in leans]
    axes += [rotation(quarter) for quarter in ((90, 0, 0), (-90, 0, 0), (0, 90, 0), (0, -90, 0))]
    return np.array([axis @ rotation((0, 0, yaw)) for axis in axes for yaw in range(0, 360, 45)])


def _without_cavities(tissue: np.ndarray) -> np.ndarray:
    """Air counts as inside where tissue hides it along five of the six axis directions: lungs, sinuses, dark bone."""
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
    return hidden >= 5


def _seeds(distance: Grid) -> np.ndarray:
    """Rows of x, y, z and depth: well-spread points on the middle lines of everything about as thick as a head."""
    depth = -distance.values
    ridges = np.zeros(depth.shape, np.uint8)
    for axis in range(3):
        rising = np.diff(depth, axis=axis, prepend=-np.inf, append=-np.inf)
        peaks = (np.delete(rising, -1, axis) >= 0) & (np.delete(rising, 0, axis) <= 0)
        ridges += peaks
    indices = np.argwhere((ridges >= 2) & (depth > 26) & (depth < 115))
    depths = depth[tuple(indices.T)]
    points = transform(distance.affine, indices)
    seeds: list[list[float]] = []
    while len(points) and len(seeds) < MOST_SEEDS:
        deepest = depths.argmax()
        seeds.append([*points[deepest], depths[deepest]])
        apart = np.linalg.norm(points - points[deepest], axis=1) > max(30, 0.55 * depths[deepest])
        points, depths = points[apart], depths[apart]
    return np.array(seeds).reshape(-1, 4)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _fit(
    distance: np.ndarray,
    to_index: np.ndarray,
    view: np.ndarray,
    poses: np.ndarray,
    stretches: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    weights: np.ndarray,
    steps: int,
) -> np.ndarray:
    """Robust Gauss-Newton on the signed distance at the template's points, over shift, turn, size, and the
    stretches in width and length by which heads differ most."""
    agreement = np.empty((len(poses), len(points)), np.float32)
    system, row, onto = np.empty((9, 12)), np.zeros(12), np.empty((3, 4))
    top_a, top_b, top_c = distance.shape[0] - 1.0, distance.shape[1] - 1.0, distance.shape[2] - 1.0
    for n in range(len(poses)):
        pose, stretch = poses[n], stretches[n]
        for step in range(steps + 1):
            size = np.sqrt(pose[0, 0] ** 2 + pose[1, 0] ** 2 + pose[2, 0] ** 2)
            for i in range(3):
                for j in range(4):
                    onto[i, j] = 0.0
                    for k in range(4):
                        onto[i, j] += to_index[i, k] * pose[k, j]
            system[:] = 0.0
            reach = max(6.0, 16.0 - 2.5 * step)
            for p in range(len(points)):
                x, y, z = points[p, 0] * stretch[0], points[p, 1] * stretch[1], points[p, 2]
                a = onto[0, 0] * x + onto[0, 1] * y + onto[0, 2] * z + onto[0, 3]
                b = onto[1, 0] * x + onto[1, 1] * y + onto[1, 2] * z + onto[1, 3]
                c = onto[2, 0] * x + onto[2, 1] * y + onto[2, 2] * z + onto[2, 3]
                if not (view[0, 0] < a < view[1, 0] and view[0, 1] < b < view[1, 1] and view[0, 2] < c < view[1, 2]):
                    agreement[n, p] = np.nan
                    continue
                a, b, c = min(max(a, 0.0), top_a), min(max(b, 0.0), top_b), min(max(c, 0.0), top_c)
                gap = interpolate(distance, a, b, c) / size
                u, v, w = normals[p, 0], normals[p, 1], normals[p, 2]
                if step == steps:
                    da = 5 * (onto[0, 0] * u + onto[0, 1] * v + onto[0, 2] * w)
                    db = 5 * (onto[1, 0] * u + onto[1, 1] * v + onto[1, 2] * w)
                    dc = 5 * (onto[2, 0] * u + onto[2, 1] * v + onto[2, 2] * w)
                    rise = interpolate(distance, a + da, b + db, c + dc) - interpolate(distance, a - da, b - db, c - dc)
                    facing = 1.0 if np.isnan(rise) else min(max(rise / (7 * size), 0.0), 1.0)
                    agreement[n, p] = facing / (1 + (gap / TOLERANCE_MM) ** 4)
                    continue
                weight = weights[p] / (1 + (gap / reach) ** 2) ** 2
                # Turn and size are in units of 100 mm at the skin, so that one damping suits all.
                row[0], row[1], row[2] = u, v, w
                row[3], row[4], row[5] = (y * w - z * v) / 100, (z * u - x * w) / 100, (x * v - y * u) / 100
                row[6], row[7], row[8], row[9] = (x * u + y * v + z * w) / 100, x * u / 100, y * v / 100, -gap
                for i in range(9):
                    scaled = weight * row[i]
                    for j in range(12):
                        system[i, j] += scaled * row[j]
            if step < steps:
                _move(pose, stretch, system, size, len(points))
    return agreement


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _move(pose: np.ndarray, stretch: np.ndarray, system: np.ndarray, size: float, count: int) -> None:
    """Solve the damped normal equations, and apply the step in the template's frame."""
    for i in range(9):
        system[i, i] += count * 0.002
    # Pull an odd stretch, or a size beyond most adults', back towards the average.
    for i, excess, pull in (
        (6, size - 1, 0.03 if size > 1 else 0.0),
        (7, stretch[0] - 1, 0.006),
        (8, stretch[1] - 1, 0.02),
    ):
        system[i, i] += count * pull
        system[i, 9] -= count * pull * excess * 100
    for i in range(9):
        pivot = 1 / system[i, i]
        for j in range(12):
            system[i, j] *= pivot
        for k in range(9):
            factor = system[k, i] if k != i else 0.0
            for j in range(12):
                system[k, j] -= factor * system[i, j]
    growth = min(max(size * (1 + system[6, 9] / 100), SMALLEST), LARGEST) / size
    stretch[0] = min(max(stretch[0] * (1 + system[7, 9] / 100), 0.88), 1.2)
    stretch[1] = min(max(stretch[1] * (1 + system[8, 9] / 100), 0.9), 1.12)
    a, b, c = system[3, 9] / 200, system[4, 9] / 200, system[5, 9] / 200
    gain = 2 / (1 + a * a + b * b + c * c)
    for i in range(3):
        x, y, z = pose[i, 0], pose[i, 1], pose[i, 2]
        pose[i, 3] += x * system[0, 9] + y * system[1, 9] + z * system[2, 9]
        # Cayley's formula gives an exact rotation from the small angles.
        u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
        pose[i, 0] = growth * (x + gain * (u + v * c - w * b))
        pose[i, 1] = growth * (y + gain * (v + w * a - u * c))
        pose[i, 2] = growth * (z + gain * (w + u * b - v * a))

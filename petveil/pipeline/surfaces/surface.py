"""Measure the skin along the template's rays, and fit the template to it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import edt
import numba
import numpy as np

from petveil.pipeline.grid import Grid, corners, interpolate, transform
from petveil.pipeline.surfaces.template import CENTRE, FEATURE_GRID, Rays, feature_rays, head_rays, joined

DETAIL_MM = 1.75
REACH_MM = 24.0
#: In a CT, a thinner layer is passed over as a head rest. In an MR, the scalp itself is one, over dark bone.
THINNEST_MM = 6
#: The most likeness that a true face owes to the thin parts of its nose and lips.
THIN_NOSE_ADDS = 0.15
#: Holds any head, in the template's frame.
HEAD_BOX = corners((-105, -125, -120), (105, 145, 155))
SEEN, OUT_OF_VIEW, BURIED, EMPTY = range(4)


@dataclass(frozen=True)
class Skin:
    """A smoothed volume, whose skin is where it crosses `level`. Only a CT `shows_equipment`, such as head rests."""

    grid: Grid
    level: float
    shows_equipment: bool = False
    lacks_equipment: bool = False

    def probe(
        self, pose: np.ndarray, rays: Rays, *, reach: float = REACH_MM, thin_nose: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each ray, the radius in the template's units at which it last leaves tissue (or NaN), and what it met.

        With `thin_nose`, a layer in the middle of the face counts however thin it is, as nostrils and lips are.
        """
        onto = np.linalg.inv(self.grid.affine) @ pose
        steps = np.ascontiguousarray(rays.directions @ onto[:3, :3].T)
        across, ahead, _ = rays.directions.T
        is_nose_or_lip = thin_nose & (np.abs(across) < 0.3) & (ahead > 0.7)
        thinnest = np.where(is_nose_or_lip, 0, self.shows_equipment * THINNEST_MM / size_of(pose))
        return _march(self.grid.values, self.level, transform(onto, CENTRE), steps, rays.radii, reach, thinnest)

    def without_equipment(self) -> Skin:
        """A CT without what is under 10 mm thick or less dense than fat, such as a rest on the face. Ears go too."""
        values, spacing = self.grid.values, tuple(self.grid.lattice.spacing)
        air, tissue = values.min(), values.max()
        thick = edt.edt(values > tissue - 0.2 * (tissue - air), anisotropy=spacing) > 5
        near = edt.edt(~thick, anisotropy=spacing) < 8
        return replace(self, grid=Grid(np.where(near, values, air), self.grid.affine), lacks_equipment=True)


def size_of(pose: np.ndarray) -> float:
    return float(np.cbrt(np.linalg.det(pose[:3, :3])))


def tissue_level(skin: Skin, pose: np.ndarray) -> float | None:
    """The typical value 8 to 14 mm beneath the skin of the face, away from the brain."""
    rays = feature_rays()[::3]
    rays = rays[rays.points[:, 2] < 10]
    radii = skin.probe(pose, rays)[0]
    beneath = CENTRE + rays.directions[:, None] * (radii[:, None] - [8, 11, 14])[..., None]
    values = skin.grid.at(transform(pose, beneath))
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size > 150 else None


def fit_head(skin: Skin, pose: np.ndarray) -> tuple[np.ndarray, float]:
    """Shift, turn and size; and the share of the skin in view that then lies close to the template.

    Heads differ most in smooth ways, such as width and a full jaw. The template may swell in those, so that it is the
    eyes, nose and chin that decide the pose.
    """
    both = joined(head_rays()[::2], feature_rays()[::4])
    return _fit(skin, pose, both, np.hstack([motions(both), swellings(both.directions) * slant(both)[:, None]]))


def fit_surface(skin: Skin, pose: np.ndarray, rays: Rays, *swelling: np.ndarray) -> np.ndarray:
    """Shift, turn and size any surface onto the skin. It may swell in these ways, each given as `swellings` are."""
    return _fit(skin, pose, rays, np.hstack([motions(rays), *swelling]))[0]


def swellings(directions: np.ndarray) -> np.ndarray:
    """(rays, n): smooth changes of radius, alike on left and right, that leave the middle of the face in place."""
    x, y, z = directions.T
    powers = [(i, j, k) for i in (0, 2, 4) for j in range(5) for k in range(5) if 2 <= i + j + k <= 4]
    away_from_the_face = 1 - np.exp(4 * (y - 1))
    return np.stack([x**i * y**j * z**k for i, j, k in powers], 1) * 9 * away_from_the_face[:, None]


def turned(pose: np.ndarray, turn: np.ndarray, shift: np.ndarray | float = 0) -> np.ndarray:
    """The pose after the template has been turned about its centre, and shifted."""
    move = np.eye(4)
    move[:3, :3] = turn
    move[:3, 3] = CENTRE + shift - turn @ CENTRE
    return pose @ move


def motions(rays: Rays) -> np.ndarray:
    """(rays, 7): how far the skin moves along its normal for 1 mm of each shift, and 1/100 of each turn and of size."""
    points = rays.points - CENTRE
    growth = (points * rays.normals).sum(1, keepdims=True)
    return np.hstack([rays.normals, np.cross(points, rays.normals) / 100, growth / 100])


def slant(rays: Rays) -> np.ndarray:
    """Turns a depth along a ray into a distance along the normal."""
    return np.clip((rays.directions * rays.normals).sum(1), 0.2, 1)


def _fit(skin: Skin, pose: np.ndarray, rays: Rays, basis: np.ndarray) -> tuple[np.ndarray, float]:
    """Robust point-to-plane ICP, pairing points along the rays. `basis` holds motions, then any swellings."""
    import cv2

    cosines, count = slant(rays), basis.shape[1]
    # Motions are only damped; swellings are held near zero. Neighbouring rays are far from independent evidence.
    stiffness = np.diag(np.where(np.arange(count) < 7, 0.5, 25))
    step = np.zeros(max(count, 7))
    for tolerance in (10, 8, 6, 5, 5, 4, 4, 4, 4, 4, 4, 4):
        gaps = (skin.probe(pose, rays)[0] - rays.radii) * cosines
        misfit = gaps - basis[:, 7:] @ step[7:]
        weighted = basis.T * np.nan_to_num(1 / (1 + (misfit / tolerance) ** 2) ** 2)
        system, pull = weighted @ basis + stiffness, weighted @ np.nan_to_num(gaps)
        # Full cheeks would swell a cut head to a size that no adult has, and slide its nose onto the lip.
        if (excess := 100 * (size_of(pose) - 1.1)) > 0:
            system[6, 6] += 50
            pull[6] -= 50 * excess
        step[:count] = np.linalg.solve(system, pull)
        pose = turned(pose, cv2.Rodrigues(step[3:6] / 100)[0] * (1 + step[6] / 100), step[:3])
        if tolerance == 4 and np.abs(step[:7]).max() < 0.05:
            break
    return pose, float((np.abs(misfit) < 4).sum() / max(np.isfinite(misfit).sum(), 1))


def face_likeness(skin: Skin, pose: np.ndarray) -> tuple[float, float]:
    """`relief_match` of the skin at a pose. A head rest behind a nape can stand where a nose would, but is hollow."""
    likeness, in_view = relief_match(skin.probe(pose, feature_rays())[0])
    if skin.shows_equipment and likeness > THIN_NOSE_ADDS:
        solid, _ = relief_match(skin.probe(pose, feature_rays(), thin_nose=False)[0])
        likeness = min(likeness, solid + THIN_NOSE_ADDS)
    return likeness, in_view


def relief_scores(skin: Skin, poses: Iterable[np.ndarray]) -> np.ndarray:
    """For choosing among poses: `relief_match`'s likeness, lowered a little where less of the face is in view."""
    matches = (relief_match(skin.probe(pose, feature_rays())[0]) for pose in poses)
    return np.array([likeness * in_view**0.25 for likeness, in_view in matches])


def relief_match(radii: np.ndarray) -> tuple[float, float]:
    """How like the template's the relief of the face is, and the share of the template's relief that is in view.

    Relief is what is left of the radii after a little smoothing and the best-fitting quartic in the rays' two angles.
    Likeness is its correlation over the middle of the face: a nose between two eye sockets gives 0.5 to 0.9; an egg,
    a knee or the back of a head gives about 0.
    """
    seen = np.isfinite(radii)
    terms, middle, whole = _relief_terms()
    if (seen & middle).sum() < 120:
        return 0.0, 0.0
    own, average = _relief(np.stack([radii, feature_rays().radii]), seen, terms)[:, seen & middle]
    size = np.linalg.norm(average)
    # A surface with next to no relief must not pass on the strength of a faint likeness.
    return float(own @ average / (size * max(np.linalg.norm(own), 0.6 * size))), min(1.0, float(size**2 / whole))


@cache
def _relief_terms() -> tuple[np.ndarray, np.ndarray, float]:
    up, across = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, n) for n in FEATURE_GRID), indexing="ij"))
    terms = np.stack([up**i * across**j for i in range(5) for j in range(5 - i)], 1)
    middle = np.abs(feature_rays().points[:, 0]) < 48
    return (
        terms,
        middle,
        float((_relief(feature_rays().radii[None], np.ones_like(middle), terms)[0, middle] ** 2).sum()),
    )


def _relief(radii: np.ndarray, seen: np.ndarray, terms: np.ndarray) -> np.ndarray:
    smooth = np.where(seen, smoothed_over(FEATURE_GRID, np.where(seen, radii, np.nan), 0.8), 0)
    known = terms[seen]
    return smooth - (terms @ np.linalg.solve(known.T @ known + 1e-6 * np.eye(terms.shape[1]), terms.T @ smooth.T)).T


def smoothed_over(grid: tuple[int, int], values: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth values (..., rays) over a grid of rays, by `sigma` rays. NaN stays NaN and is not spread."""
    rows, columns = (np.exp(-0.5 * (np.subtract.outer(range(n), range(n)) / sigma) ** 2) for n in grid)
    seen = np.isfinite(values).reshape(*values.shape[:-1], *grid)
    sums = rows @ np.nan_to_num(values).reshape(seen.shape) @ columns
    return np.where(seen, sums / np.maximum(rows @ seen @ columns, 1e-9), np.nan).reshape(values.shape)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _march(
    values: np.ndarray,
    level: float,
    origin: np.ndarray,
    steps: np.ndarray,
    expected: np.ndarray,
    reach: float,
    thinnest: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Walk inwards, since the skin is the outermost crossing: nostrils and sinuses lie behind it."""
    stride = 1.5
    radii, met = np.empty(len(steps)), np.empty(len(steps), np.uint8)
    for n in range(len(steps)):
        entered, state = np.nan, EMPTY
        radius, outer = expected[n] + reach, np.nan
        while radius > expected[n] - reach and not entered - radius > thinnest[n] + stride:
            a, b, c = (
                origin[0] + radius * steps[n, 0],
                origin[1] + radius * steps[n, 1],
                origin[2] + radius * steps[n, 2],
            )
            value = interpolate(values, a, b, c)
            if np.isnan(value):
                if state == SEEN:
                    break
                state = OUT_OF_VIEW
            elif value < level:
                entered, state = np.nan, EMPTY
            elif outer < level:
                entered, state = radius + stride * (value - level) / (value - outer), SEEN
            elif state == OUT_OF_VIEW and radius < expected[n] + reach / 2:
                break
            elif state != SEEN:
                state = BURIED
            radius, outer = radius - stride, value
        radii[n], met[n] = entered, state
    return radii, met

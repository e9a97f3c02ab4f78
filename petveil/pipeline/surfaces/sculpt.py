"""A head sculpted from smoothly blended ellipsoids: the registration template, and the skin of every phantom.

The frame is RAS in millimetres, with its origin midway between the ear canals and the Frankfurt plane horizontal.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np

Triple = tuple[float, float, float]

#: Points on the skin of the average head.
ANATOMY: dict[str, Triple] = {
    "nose_tip": (0.0, 113.0, -13.0),
    "nasion": (0.0, 90.5, 25.0),
    "glabella": (0.0, 93.0, 38.0),
    "right_eye": (31.5, 81.0, 17.0),
    "mouth": (0.0, 98.0, -47.0),
    "chin": (0.0, 92.0, -78.0),
    "right_ear": (74.0, 0.0, 0.0),
    "crown": (0.0, -8.0, 129.0),
    "occiput": (0.0, -97.0, 38.0),
}


def _varies(spread: float, average: float = 0.0) -> Any:
    return field(default=average, metadata={"spread": spread})


@dataclass(frozen=True)
class Shape:
    """One person's head. The defaults are the average adult, of both sexes together.

    The first four fields are factors. The others are departures from the average in millimetres, or in degrees where
    the name says so. Each carries its standard deviation among adults.
    """

    size: float = _varies(0.03, 1.0)
    width: float = _varies(0.025, 1.0)
    length: float = _varies(0.02, 1.0)
    height: float = _varies(0.02, 1.0)
    vault_width: float = _varies(2.0)
    vault_height: float = _varies(3.5)
    vault_tilt_degrees: float = _varies(5.0)
    vault_skew: float = _varies(1.5)
    parietal_width: float = _varies(2.0)
    occiput_forward: float = _varies(3.0)
    occiput_up: float = _varies(4.0)
    forehead_forward: float = _varies(2.2)
    forehead_width: float = _varies(2.0)
    brow_forward: float = _varies(1.5)
    brow_up: float = _varies(1.3)
    eye_spacing: float = _varies(1.4)
    eye_forward: float = _varies(1.5)
    eye_up: float = _varies(1.2)
    cheekbone_width: float = _varies(2.0)
    cheekbone_forward: float = _varies(2.0)
    cheekbone_up: float = _varies(2.0)
    cheek_fullness: float = _varies(2.2)
    nose_forward: float = _varies(2.5)
    nose_up: float = _varies(2.2)
    nose_width: float = _varies(1.4)
    nose_tip_size: float = _varies(0.8)
    nose_bridge_forward: float = _varies(1.5)
    nose_bridge_width: float = _varies(0.8)
    face_skew: float = _varies(1.2)
    mouth_forward: float = _varies(2.5)
    mouth_up: float = _varies(1.8)
    mouth_width: float = _varies(1.7)
    lip_fullness: float = _varies(0.8)
    chin_forward: float = _varies(3.0)
    chin_up: float = _varies(2.8)
    chin_width: float = _varies(2.2)
    jaw_width: float = _varies(2.8)
    jaw_angle_up: float = _varies(3.0)
    double_chin: float = _varies(2.5)
    ear_size: float = _varies(2.0)
    ear_flare_degrees: float = _varies(5.0)
    neck_girth: float = _varies(3.5)

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Shape:
        """Draw a person: every field independently, from a normal distribution cut at 2.5 standard deviations."""
        traits = fields(cls)
        scores = np.clip(rng.standard_normal(len(traits)), -2.5, 2.5).tolist()
        average = cls()
        return cls(*(getattr(average, t.name) + t.metadata["spread"] * z for t, z in zip(traits, scores, strict=True)))

    @property
    def stretch(self) -> np.ndarray:
        """The factors along x, y and z by which the whole head is scaled."""
        return self.size * np.array([self.width, self.length, self.height])


class Blob(NamedTuple):
    """An ellipsoid that melts into those before it over `blend` mm, or is carved out of them.

    One that is off the midline has a mirror twin. It is turned by `turn` degrees about x, then y, then z.
    """

    centre: Triple
    radii: Triple
    blend: float = 1.0
    turn: Triple = (0.0, 0.0, 0.0)
    carved: bool = False


def skin_distance(points: np.ndarray, shape: Shape = Shape()) -> np.ndarray:
    """The approximate signed distance in mm, negative inside, from points (..., 3) to the skin."""
    return _distance(points, _skin_table(shape), shape)


def blob_distance(points: np.ndarray, blobs: Sequence[Blob], shape: Shape = Shape()) -> np.ndarray:
    """The same for any blobs, stretched and skewed as the head of this shape is."""
    return _distance(points, _tabulate(blobs), shape)


@lru_cache(maxsize=8)
def _skin_table(shape: Shape) -> np.ndarray:
    return _tabulate([*featureless_blobs(shape), *_feature_blobs(shape)])


def featureless_blobs(shape: Shape = Shape()) -> list[Blob]:
    """A head and neck without eyes, nose, lips and ears."""
    return [*vault_blobs(shape), *_face_blobs(shape), *_neck_blobs(shape)]


def vault_blobs(s: Shape) -> list[Blob]:
    """The scalp over the braincase."""
    rise = s.vault_height / 2
    return [
        Blob((0, -5, 53 + rise), (73 + s.vault_width, 89, 76 + rise), turn=(s.vault_tilt_degrees, 0, 0)),
        Blob((0, -28, 56 + rise), (70 + s.parietal_width, 62, 64), 10),
        Blob((0, -45 + s.occiput_forward, 28 + s.occiput_up), (56, 50, 55), 12),
        Blob((0, 39 + s.forehead_forward, 54), (60 + s.forehead_width, 51, 54), 12),
        Blob((0, -4, 2), (68, 68, 52), 14),
    ]


def _face_blobs(s: Shape) -> list[Blob]:
    full = s.cheek_fullness
    return [
        Blob((0, 33, -12), (63 + full / 2, 55, 70), 12),
        Blob((43 + s.cheekbone_width, 46 + s.cheekbone_forward, -3 + s.cheekbone_up), (20, 30, 18), 12, (0, 0, 22)),
        Blob((27, 58, -28), (24 + full, 26 + full, 35), 12),
        Blob((0, 67 + s.mouth_forward, -42 + s.mouth_up), (30, 30, 33), 8),
        Blob((32 + s.jaw_width, 36, -56 + s.jaw_angle_up), (18, 47, 23), 12, (-24, 0, 26)),
        Blob((0, 73 + s.chin_forward, -77 + s.chin_up), (22 + s.chin_width, 19, 16), 10),
        Blob((0, 34, -73 + s.chin_up / 2), (37, 44, 22 + s.double_chin), 10),
        Blob((24, 74 + s.brow_forward, 36 + s.brow_up), (27, 11, 9), 10, (0, 0, -18)),
        Blob((0, 79 + (s.brow_forward + s.forehead_forward) / 2, 38 + s.brow_up), (18, 13, 15), 6),
    ]


def _neck_blobs(s: Shape) -> list[Blob]:
    girth = s.neck_girth
    return [
        Blob((0, -19, -70), (54 + girth, 55 + girth, 100), 18, (-6, 0, 0)),
        Blob((0, -29, -133), (53 + girth, 52 + girth, 34), 20),
    ]


def _feature_blobs(s: Shape) -> list[Blob]:
    eye_x, eye_y, eye_z = 31.5 + s.eye_spacing, s.eye_forward, 17 + s.eye_up
    nose_y, nose_z, tip = s.nose_forward, s.nose_up, s.nose_tip_size
    mouth_y, mouth_z, lip = s.mouth_forward, -47 + s.mouth_up, s.lip_fullness
    ear_turn = (14, 0, 20 + s.ear_flare_degrees)
    return [
        Blob((eye_x, 89 + eye_y, eye_z + 1), (20, 13, 11), 9, (0, 0, -14), carved=True),
        Blob((eye_x, 68 + eye_y, eye_z + 1), (16, 13, 10), 4, (0, 0, -8)),
        Blob((eye_x, 70 + eye_y, eye_z - 7), (14, 10, 5), 1.5, (0, 0, -8)),
        Blob(
            (0, 92 + s.nose_bridge_forward + nose_y / 3, 2 + nose_z / 2),
            (9 + s.nose_bridge_width, 12, 27),
            7,
            (27 + nose_y, 0, 0),
        ),
        Blob((0, 102.5 + nose_y, -14 + nose_z), (9 + tip, 10.5, 8.5 + tip), 5),
        Blob((10.5 + s.nose_width, 93 + (nose_y + mouth_y) / 3, -18 + nose_z), (7, 10, 7), 4),
        Blob((0, 86 + mouth_y, mouth_z + 5), (24 + s.mouth_width, 15 + lip, 6 + lip / 2), 2.5),
        Blob((0, 85 + mouth_y, mouth_z - 5.5), (22 + s.mouth_width, 15 + lip, 6.5 + lip / 2), 2.5),
        Blob((76, -11, 5), (5, 16 + s.ear_size / 2, 30 + s.ear_size), 4, ear_turn),
        Blob((81, -4, 2), (7, 8, 11), 3, ear_turn, carved=True),
    ]


def rotation(degrees: Triple) -> np.ndarray:
    """The matrix that turns about x, then y, then z."""
    (cx, cy, cz), (sx, sy, sz) = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    about_x = np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    about_y = np.array([[cy, 0, sy], [0, 1, 0], [-sy, 0, cy]])
    about_z = np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]])
    return about_z @ about_y @ about_x


def _tabulate(blobs: Sequence[Blob]) -> np.ndarray:
    """A row for each blob: centre (3), the map onto the unit ball (9), inverse radii (3), blend and sign."""
    rows = []
    for blob in blobs:
        inverse = 1 / np.array(blob.radii, float)
        to_ball = inverse[:, None] * rotation(blob.turn).T
        rows.append([*blob.centre, *to_ball.ravel(), *inverse, blob.blend, -1 if blob.carved else 1])
    return np.array(rows, np.float32)


def _distance(points: np.ndarray, table: np.ndarray, shape: Shape) -> np.ndarray:
    points = np.asarray(points)
    flat = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    shrink = (1 / shape.stretch).astype(np.float32)
    distance = _blend(flat, table, shrink, np.float32(shape.vault_skew), np.float32(shape.face_skew))
    distance *= np.float32(shape.stretch.mean())
    return distance.reshape(points.shape[:-1])


@numba.njit(cache=True, fastmath=True, error_model="numpy", nogil=True)
def _blend(
    points: np.ndarray, table: np.ndarray, shrink: np.ndarray, vault_skew: np.float32, face_skew: np.float32
) -> np.ndarray:
    # Points go in batches, one coordinate to an array and all in float32, so that the inner loop is vectorised.
    batch = 512
    zero, quarter, one, tiny = np.float32(0), np.float32(0.25), np.float32(1), np.float32(1e-6)
    result = np.empty(len(points), np.float32)
    xs, ys, zs, nearest = (np.empty(batch, np.float32), np.empty(batch, np.float32), np.empty(batch, np.float32),
                           np.empty(batch, np.float32))  # fmt: skip
    for start in range(0, len(points), batch):
        count = min(batch, len(points) - start)
        for i in range(count):
            x, y, z = points[start + i, 0], points[start + i, 1], points[start + i, 2]
            ys[i], zs[i] = y * shrink[1], z * shrink[2]
            xs[i] = abs(x * shrink[0] - (vault_skew * max(z, zero) + face_skew * max(y, zero)) * np.float32(0.01))
            nearest[i] = 1e6
        for row in table:
            cx, cy, cz, ux, uy, uz, vx, vy, vz, wx, wy, wz, per_u, per_v, per_w, blend, sign = row
            per_blend = one / blend
            for i in range(count):
                x, y, z = xs[i] - cx, ys[i] - cy, zs[i] - cz
                # The nudge keeps the very centre from giving 0/0.
                u = abs(ux * x + uy * y + uz * z) + tiny
                v, w = vx * x + vy * y + vz * z, wx * x + wy * y + wz * z
                radius = np.sqrt(u * u + v * v + w * w)
                u, v, w = u * per_u, v * per_v, w * per_w
                own = (radius - one) * radius / np.sqrt(u * u + v * v + w * w)
                others = sign * nearest[i]
                overlap = max(blend - abs(own - others), zero)
                nearest[i] = sign * (min(own, others) - overlap * overlap * per_blend * quarter)
        result[start : start + count] = nearest[:count]
    return result

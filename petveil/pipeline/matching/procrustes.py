"""Distances between landmark sets after the rigid fit of points of the same index: no scaling, no reflection."""

import numpy as np

from petveil.pipeline.kernels import kernel, part
from petveil.pipeline.lanes import WIDTH, full, load, total, where_less
from petveil.pipeline.matching.point_sets import (
    PADDED,
    POINTS,
    POSITIONS,
    Motion,
    PointSets,
    centre,
    mean_distance,
)

prepare = centre


def distances(queries: PointSets, gallery: PointSets) -> np.ndarray:
    out = np.empty((len(queries.points), len(gallery.points)), np.float32)
    _distances(queries.points, gallery.points, out)
    return out


@kernel
def _distances(queries: np.ndarray, gallery: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(queries)):
        for column in range(len(gallery)):
            moving, fixed = gallery[column], queries[row]
            out[row, column] = mean_distance(moving, fixed, rigid_fit(moving, fixed))


@part
def rigid_fit(moving: np.ndarray, fixed: np.ndarray) -> Motion:
    """The motion that brings the centred points `moving` closest to `fixed`, in least squares (Horn, 1987)."""
    # Measured from one of its own points, a `fixed` that is all one point gives exact zeros, not rounding noise.
    u0, v0, w0 = fixed[0, 0], fixed[1, 0], fixed[2, 0]
    xu = xv = xw = yu = yv = yw = zu = zv = zw = us = vs = ws = full(0.0)
    for start in range(0, PADDED, WIDTH):
        real = where_less(load(POSITIONS, 0, start), POINTS, 1.0, 0.0)
        x, y, z = load(moving, 0, start), load(moving, 1, start), load(moving, 2, start)
        u = (load(fixed, 0, start) - u0) * real
        v = (load(fixed, 1, start) - v0) * real
        w = (load(fixed, 2, start) - w0) * real
        xu, xv, xw = xu + x * u, xv + x * v, xw + x * w
        yu, yv, yw = yu + y * u, yv + y * v, yw + y * w
        zu, zv, zw = zu + z * u, zv + z * v, zw + z * w
        us, vs, ws = us + u, vs + v, ws + w
    r, i, j, k = _best_quaternion(
        np.float64(total(xu)), np.float64(total(xv)), np.float64(total(xw)),
        np.float64(total(yu)), np.float64(total(yv)), np.float64(total(yw)),
        np.float64(total(zu)), np.float64(total(zv)), np.float64(total(zw)),
    )  # fmt: skip
    s = 2 / (r * r + i * i + j * j + k * k)
    return (
        (1 - s * (j * j + k * k), s * (i * j - k * r), s * (i * k + j * r), u0 + total(us) / POINTS),
        (s * (i * j + k * r), 1 - s * (i * i + k * k), s * (j * k - i * r), v0 + total(vs) / POINTS),
        (s * (i * k - j * r), s * (j * k + i * r), 1 - s * (i * i + j * j), w0 + total(ws) / POINTS),
    )


@part
def _best_quaternion(
    xu: float, xv: float, xw: float, yu: float, yv: float, yw: float, zu: float, zv: float, zw: float
) -> tuple[float, float, float, float]:
    """The leading eigenvector, of any length, of Horn's symmetric 4 x 4 matrix for a cross-covariance.

    Squaring the matrix again and again leaves the projector onto that vector, in about seven steps for a face. Unlike
    the roots of the quartic, this needs no special case when collinear points leave several rotations equally good.
    """
    # No eigenvalue lies below -shift, so after adding it the largest is also the largest in size.
    shift = (3 * (xu * xu + xv * xv + xw * xw + yu * yu + yv * yv + yw * yw + zu * zu + zv * zv + zw * zw)) ** 0.5
    if shift == 0:
        return 1.0, 0.0, 0.0, 0.0
    a, b, c, d = shift + xu + yv + zw, yw - zv, zu - xw, xv - yu
    e, f, g = shift + xu - yv - zw, xv + yu, zu + xw
    h, i = shift - xu + yv - zw, yw + zv
    j = shift - xu - yv + zw
    trace = 4 * shift
    for _ in range(40):
        scale = 1 / (trace * trace)
        a, b, c, d, e, f, g, h, i, j = (
            scale * (a * a + b * b + c * c + d * d),
            scale * (a * b + b * e + c * f + d * g),
            scale * (a * c + b * f + c * h + d * i),
            scale * (a * d + b * g + c * i + d * j),
            scale * (b * b + e * e + f * f + g * g),
            scale * (b * c + e * f + f * h + g * i),
            scale * (b * d + e * g + f * i + g * j),
            scale * (c * c + f * f + h * h + i * i),
            scale * (c * d + f * g + h * i + i * j),
            scale * (d * d + g * g + i * i + j * j),
        )
        trace = a + e + h + j
        # The other eigenvalues held under 1e-5 of the trace before this step, and so under 1e-10 now.
        if trace > 1 - 2e-5:
            break
    # Every row is now a multiple of the eigenvector; one with a large diagonal entry is far from zero.
    if 5 * a > trace:
        return a, b, c, d
    if 5 * e > trace:
        return b, e, f, g
    if 5 * h > trace:
        return c, f, h, i
    return d, g, i, j

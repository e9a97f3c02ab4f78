"""The matrix of distances between two lists of face landmarks."""

import importlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from petveil.errors import PetveilError
from petveil.pipeline.matching.point_sets import POINTS

#: The modules beside this one that align two sets and measure them.
MATCHERS = ("unaligned", "procrustes", "icp")

# Sums of squares of anything larger would overflow float32.
LARGEST_COORDINATE = 1e15
# This many sets stay in a core's own cache, and a tile of them ends soon enough for Ctrl-C.
TILE = 64


class _Batch(NamedTuple):
    span: slice
    prepared: Any
    missing: np.ndarray | None


def distance_matrix(queries: ArrayLike, gallery: ArrayLike, matcher: str = "icp", *, threads: int = 1) -> np.ndarray:
    """The mean Euclidean distance between landmarks of the same index, for every query and gallery set.

    `queries` is (n, 468, 3) and `gallery` is (m, 468, 3), in any one unit and frame. The result is (n, m) float32, in
    that unit. Before it is measured, the gallery set is moved onto the query by `matcher`:

    - `unaligned`: not at all.
    - `procrustes`: by the least-squares rotation and translation between landmarks of the same index.
    - `icp`: by 10 iterations of point-to-point ICP from the identity, pairing every gallery landmark with its nearest
      query landmark. It is not symmetric, and it needs sets that overlap to begin with.

    No matcher scales or reflects. A set that holds NaN, an infinity or a masked value gives NaN throughout its row or
    column. An entry depends on its two sets alone, bit for bit, so a matrix may be computed in tiles. The work runs on
    `threads` threads, without the GIL. A matcher is compiled at its first use, and cached on disk.
    """
    if matcher not in MATCHERS:
        raise PetveilError(f"There is no landmark matcher {matcher!r}. Choose from {', '.join(MATCHERS)}.")
    if not isinstance(threads, Integral) or threads < 1:
        raise PetveilError(f"threads must be a whole number, 1 or more, not {threads!r}.")
    query_sets, gallery_sets = _as_sets(queries, "queries"), _as_sets(gallery, "gallery")
    kernels = importlib.import_module(f"{__package__}.{matcher}")
    out = np.empty((len(query_sets), len(gallery_sets)), np.float32)

    def prepare(sets: np.ndarray, start: int, name: str) -> _Batch:
        span = slice(start, start + TILE)
        finite, missing = _without_missing(sets[span], name)
        return _Batch(span, kernels.prepare(finite), missing)

    def fill(rows: _Batch, columns: _Batch) -> None:
        tile = kernels.distances(rows.prepared, columns.prepared)
        if rows.missing is not None:
            tile[rows.missing] = np.nan
        if columns.missing is not None:
            tile[:, columns.missing] = np.nan
        out[rows.span, columns.span] = tile

    # Only the shorter list is held prepared; the longer passes through the cache once, a tile at a time.
    wide = len(query_sets) <= len(gallery_sets)
    sides = (query_sets, "queries"), (gallery_sets, "gallery")
    (short, short_name), (long, long_name) = sides if wide else sides[::-1]
    held = [prepare(short, start, short_name) for start in range(0, len(short), TILE)]
    shares = min(threads, len(held))

    def fill_strip(job: tuple[int, int]) -> None:
        start, share = job
        passing = prepare(long, start, long_name)
        for other in held[share::shares]:
            fill(*((other, passing) if wide else (passing, other)))

    jobs = itertools.product(range(0, len(long), TILE), range(shares))
    if threads == 1:
        list(map(fill_strip, jobs))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill_strip, jobs))
    return out


def _as_sets(landmarks: ArrayLike, name: str) -> np.ndarray:
    expected = f"{name} must be real numbers of shape (n, {POINTS}, 3)"
    try:
        sets = np.asarray(landmarks)
    except ValueError as error:
        raise PetveilError(f"{expected}, but its sets differ in shape. Give a missing set as NaN.") from error
    if sets.shape == (0,):
        return np.empty((0, POINTS, 3))
    if sets.dtype.kind not in "fiu":
        raise PetveilError(f"{expected}, not of type {sets.dtype}.")
    if sets.shape[1:] != (POINTS, 3):
        hints = {(POINTS, 3): f" For one set, pass {name}[None].", (478, 3): f" Drop the irises: [..., :{POINTS}, :]."}
        raise PetveilError(f"{expected}, not {sets.shape}.{hints.get(sets.shape[-2:], '') if sets.ndim < 4 else ''}")
    if isinstance(landmarks, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(landmarks), np.nan, sets)
    return sets


def _without_missing(sets: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The sets with zeros in place of those that are not finite, and which those were, if any."""
    largest = np.abs(sets).max(axis=(1, 2)).astype(np.float64)
    if largest.max() <= LARGEST_COORDINATE:
        return sets, None
    missing = ~np.isfinite(largest)
    if (largest[~missing] > LARGEST_COORDINATE).any():
        raise PetveilError(f"{name} holds a coordinate beyond {LARGEST_COORDINATE:g}. Give a missing set as NaN.")
    return np.where(missing[:, None, None], 0, sets), missing

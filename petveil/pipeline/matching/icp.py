"""Distances between landmark sets after point-to-point ICP, with exact nearest neighbours.

Each set is put in k-d order, so that any 16 points in a row (a block, searched for at once) and any 8 (a leaf) lie
close together. A point's last neighbour bounds how far its next can be, which rules out most leaves by their boxes.
Ordering a set costs less than matching one pair, so a matrix of one row or one column is not much slower for it.
"""

from typing import NamedTuple

import numpy as np

from petveil.pipeline.kernels import kernel, part
from petveil.pipeline.lanes import (
    WIDTH,
    greatest,
    least,
    less_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    sqrt,
    squared_norm,
    store,
    where_less,
)
from petveil.pipeline.matching.point_sets import (
    PADDED,
    POINTS,
    POSITIONS,
    Motion,
    aligned_zeros,
    centre,
    mean_distance,
    moved,
    translation,
)
from petveil.pipeline.matching.procrustes import rigid_fit

ITERATIONS = 10
LEAF = WIDTH // 2
LEAVES = -(-POINTS // LEAF)
BOXES = 64  # One bit of an integer for each leaf.
BLOCKS = PADDED // WIDTH
INDEX = 3  # The row, under x, y and z, that holds each point's landmark index.
BIN = 4  # The row under that, while sorting.
REACH = 3  # The row of a moved set that holds the squared distance to each point's neighbour.


class Trees(NamedTuple):
    points: np.ndarray  # (n, 3, PADDED), as in PointSets
    centres: np.ndarray
    ordered: np.ndarray  # (n, 4, PADDED): the points in k-d order, padded with copies of the last
    boxes: np.ndarray  # (n, 6, BOXES): each leaf's lowest x, y and z, then its highest


def _splits(start: int, stop: int) -> list[tuple[int, int]]:
    """The stretches to sort along their longest side, parents first. Each starts on a whole block."""
    if stop - start <= WIDTH:
        return [(start, stop)]
    middle = start + -(-(stop - start) // (2 * WIDTH)) * WIDTH
    return [(start, stop), *_splits(start, middle), *_splits(middle, stop)]


SPLITS = np.array(_splits(0, PADDED))


def prepare(landmarks: np.ndarray) -> Trees:
    count = len(landmarks)
    trees = Trees(*centre(landmarks), aligned_zeros(count, 4, PADDED), aligned_zeros(count, 6, BOXES))
    _build(trees.points, trees.ordered, trees.boxes, aligned_zeros(5, PADDED), np.empty(PADDED, np.uint32))
    return trees


def distances(queries: Trees, gallery: Trees) -> np.ndarray:
    out = np.empty((len(queries.points), len(gallery.points)), np.float32)
    _distances(*queries, *gallery[:3], aligned_zeros(2, 4, PADDED), np.empty(BLOCKS, np.int64), out)
    return out


@kernel
def _build(centred: np.ndarray, ordered: np.ndarray, boxes: np.ndarray, copy: np.ndarray, counts: np.ndarray) -> None:
    for index in range(len(ordered)):
        points = ordered[index]
        for start in range(0, PADDED, WIDTH):
            for axis in range(3):
                store(points, axis, start, load(centred[index], axis, start))
            store(points, INDEX, start, load(POSITIONS, 0, start))
        _pad(points)
        for split in range(len(SPLITS)):
            _sort_along_longest_side(points, SPLITS[split, 0], SPLITS[split, 1], copy, counts)
            if SPLITS[split, 1] == PADDED:
                _pad(points)
        lane = load(POSITIONS, 0, 0)
        for axis in range(3):
            for block in range(BLOCKS):
                values = load(points, axis, block * WIDTH)
                boxes[index, axis, 2 * block] = least(where_less(lane, LEAF, values, np.inf))
                boxes[index, axis, 2 * block + 1] = least(where_less(lane, LEAF, np.inf, values))
                boxes[index, axis + 3, 2 * block] = greatest(where_less(lane, LEAF, values, -np.inf))
                boxes[index, axis + 3, 2 * block + 1] = greatest(where_less(lane, LEAF, -np.inf, values))


@part
def _pad(points: np.ndarray) -> None:
    for row in range(4):
        for point in range(POINTS, PADDED):
            points[row, point] = points[row, POINTS - 1]


@part
def _sort_along_longest_side(points: np.ndarray, start: int, stop: int, copy: np.ndarray, counts: np.ndarray) -> None:
    """A counting sort, into a bin for each point. Disorder within a bin can cost the search time, but never a match."""
    longest, origin, length = 0, np.float32(0), np.float32(0)
    for axis in range(3):
        low = high = load(points, axis, start)
        for block in range(start, stop, WIDTH):
            low, high = minimum(low, load(points, axis, block)), maximum(high, load(points, axis, block))
        side = greatest(high) - least(low)
        if side > length:
            longest, origin, length = axis, least(low), side
    bins = stop - start
    for block in range(start, stop, WIDTH):
        for row in range(4):
            store(copy, row, block, load(points, row, block))
        # Points that all coincide give NaN or an infinity here, which the clamp also brings into range.
        along = (load(points, longest, block) - origin) * (bins / length)
        store(copy, BIN, block, maximum(minimum(along, bins - 1), 0.0))
    # Unsigned indices spare Numba's test for negative ones.
    first, last = np.uint64(start), np.uint64(stop if stop < POINTS else POINTS)
    for place in range(np.uint64(bins)):
        counts[place] = 0
    for point in range(first, last):
        counts[np.uint32(copy[BIN, point])] += 1
    filled = start
    for place in range(np.uint64(bins)):
        counts[place], filled = filled, filled + counts[place]
    for point in range(first, last):
        own = np.uint32(copy[BIN, point])
        slot = counts[own]
        counts[own] += 1
        for row in range(4):
            points[row, slot] = copy[row, point]


@kernel
def _distances(
    queries: np.ndarray,
    query_centres: np.ndarray,
    query_ordered: np.ndarray,
    query_boxes: np.ndarray,
    gallery: np.ndarray,
    gallery_centres: np.ndarray,
    gallery_ordered: np.ndarray,
    scratch: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    placed, neighbours = scratch[0], scratch[1]
    for row in range(len(queries)):
        fixed, leaves, boxes = queries[row], query_ordered[row], query_boxes[row]
        for column in range(len(gallery)):
            moving = gallery_ordered[column]
            motion = translation(query_centres[row], gallery_centres[column])
            # The landmark of the same index is the first guess at each point's neighbour.
            for start in range(0, PADDED, WIDTH):
                store(neighbours, INDEX, start, load(moving, INDEX, start))
            _look_up(fixed, neighbours)
            for iteration in range(ITERATIONS):
                _place(moving, motion, neighbours, boxes, placed, candidates)
                if not _search(placed, leaves, boxes, candidates, neighbours) and iteration > 0:
                    break  # The same neighbours give the same motion, for ever.
                _look_up(fixed, neighbours)
                motion = rigid_fit(moving, neighbours)
            out[row, column] = mean_distance(gallery[column], fixed, motion)


@part
def _look_up(fixed: np.ndarray, neighbours: np.ndarray) -> None:
    for point in range(PADDED):
        index = np.uint32(neighbours[INDEX, point])
        for axis in range(3):
            neighbours[axis, point] = fixed[axis, index]


@part
def _place(
    moving: np.ndarray,
    motion: Motion,
    neighbours: np.ndarray,
    boxes: np.ndarray,
    placed: np.ndarray,
    candidates: np.ndarray,
) -> None:
    """Move the points, and mark for each block the leaves that touch the box around all that its points can reach."""
    for block in range(BLOCKS):
        start = block * WIDTH
        x, y, z = moved(moving, start, motion)
        reach = squared_norm(
            x - load(neighbours, 0, start), y - load(neighbours, 1, start), z - load(neighbours, 2, start)
        )
        store(placed, 0, start, x)
        store(placed, 1, start, y)
        store(placed, 2, start, z)
        store(placed, REACH, start, reach)
        radius = sqrt(reach)
        outside = 0
        for axis in range(3):
            low, high = least(load(placed, axis, start) - radius), greatest(load(placed, axis, start) + radius)
            for leaf in range(0, BOXES, WIDTH):
                outside |= (
                    less_bits(high, load(boxes, axis, leaf)) | less_bits(load(boxes, axis + 3, leaf), low)
                ) << leaf
        candidates[block] = ~outside & ((1 << LEAVES) - 1)


@part
def _search(
    placed: np.ndarray, leaves: np.ndarray, boxes: np.ndarray, candidates: np.ndarray, neighbours: np.ndarray
) -> bool:
    """Write the index of each placed point's nearest neighbour, and say whether any has changed."""
    changed = 0
    for block in range(BLOCKS):
        start = block * WIDTH
        x, y, z = load(placed, 0, start), load(placed, 1, start), load(placed, 2, start)
        best, nearest = load(placed, REACH, start), load(neighbours, INDEX, start)
        marked, within = candidates[block], 0
        while marked:
            leaf = lowest_bit(marked)
            marked &= marked - 1
            gap = squared_norm(
                x - minimum(maximum(x, boxes[0, leaf]), boxes[3, leaf]),
                y - minimum(maximum(y, boxes[1, leaf]), boxes[4, leaf]),
                z - minimum(maximum(z, boxes[2, leaf]), boxes[5, leaf]),
            )
            within |= np.int64(less_bits(gap, best) != 0) << leaf
        while within:
            first = lowest_bit(within) * LEAF
            within &= within - 1
            for offset in range(LEAF):
                point = first + offset
                squared = squared_norm(x - leaves[0, point], y - leaves[1, point], z - leaves[2, point])
                nearest = where_less(squared, best, leaves[INDEX, point], nearest)
                best = minimum(squared, best)
        changed |= less_bits(best, load(placed, REACH, start))
        store(neighbours, INDEX, start, nearest)
    return changed != 0

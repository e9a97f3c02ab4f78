"""The largest connected piece of a mask, found on its runs: a label for each voxel would take gigabytes."""

import numba
import numpy as np


def largest_piece(mask: np.ndarray, first_plane: int) -> np.ndarray:
    """The planes from `first_plane` on of the largest piece in all of `mask`. Voxels that share a corner connect."""
    firsts, runs = _runs(mask.reshape(-1, mask.shape[2]).view(np.uint8))
    piece = np.zeros((len(mask) - first_plane, *mask.shape[1:]), bool)
    if len(runs):
        roots = _roots(firsts, runs, mask.shape[1])
        chosen = roots == np.bincount(roots, runs[:, 1] - runs[:, 0]).argmax()
        _paint(piece.reshape(-1, mask.shape[2]), firsts[first_plane * mask.shape[1] :], runs, chosen)
    return piece


@numba.njit(cache=True, nogil=True)
def _runs(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first run, and each run's start and stop."""
    firsts = np.zeros(len(rows) + 1, np.int64)
    for number, row in enumerate(rows):
        count = np.int64(row[0])
        for at in range(len(row) - 1):
            count += row[at + 1] > row[at]
        firsts[number + 1] = firsts[number] + count
    runs = np.empty((firsts[-1], 2), np.int32)
    for number, row in enumerate(rows):
        at = 0
        for run in range(firsts[number], firsts[number + 1]):
            while not row[at]:
                at += 1
            runs[run, 0] = at
            while at < len(row) and row[at]:
                at += 1
            runs[run, 1] = at
    return firsts, runs


@numba.njit(cache=True, nogil=True)
def _roots(firsts: np.ndarray, runs: np.ndarray, rows_in_a_plane: int) -> np.ndarray:
    """For each run, the earliest of its piece, by union and find."""
    parents = np.arange(len(runs), dtype=np.int32)
    for row in range(len(firsts) - 1):
        for planes_back, step in ((0, -1), (1, -1), (1, 0), (1, 1)):
            earlier = row - planes_back * rows_in_a_plane + step
            if earlier < 0 or not 0 <= row % rows_in_a_plane + step < rows_in_a_plane:
                continue
            run, other = firsts[row], firsts[earlier]
            while run < firsts[row + 1] and other < firsts[earlier + 1]:
                if runs[run, 0] <= runs[other, 1] and runs[other, 0] <= runs[run, 1]:
                    a, b = _root(parents, run), _root(parents, other)
                    parents[max(a, b)] = min(a, b)
                if runs[run, 1] < runs[other, 1]:
                    run += 1
                else:
                    other += 1
    for run in range(len(runs)):
        parents[run] = parents[parents[run]]
    return parents


@numba.njit(cache=True, nogil=True)
def _root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@numba.njit(cache=True, nogil=True)
def _paint(rows: np.ndarray, firsts: np.ndarray, runs: np.ndarray, chosen: np.ndarray) -> None:
    for number in range(len(rows)):
        for run in range(firsts[number], firsts[number + 1]):
            if chosen[run]:
                rows[number, runs[run, 0] : runs[run, 1]] = True

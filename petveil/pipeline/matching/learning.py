"""Distances that are learned from a cohort's own pairs, such that no query is ranked by one that saw its patient."""

import zlib

import numpy as np

from petveil.pipeline.matching.matchers.base import Distance, Matcher

FOLDS = 5


def fold_of(patient: str) -> int:
    """By name alone, so that a cohort grown night by night has the folds of a fresh run."""
    return zlib.crc32(patient.encode(errors="surrogatepass")) % FOLDS


def held_out_distances(
    matcher: Matcher,
    queries: np.ndarray,
    gallery: np.ndarray,
    query_labels: np.ndarray,
    gallery_labels: np.ndarray,
    folds: np.ndarray,
) -> dict[int, Distance]:
    """For each fold, a distance learned without it. Labels are rows of (patient, study); `folds` are the queries'."""
    assert matcher.learn
    column_of = {tuple(label): column for column, label in enumerate(gallery_labels.tolist())}
    # In the labels' order, so that it does not matter which block holds a scan.
    studies = sorted((tuple(label), row) for row, label in enumerate(query_labels.tolist()))
    pairs = [(row, column_of[study]) for study, row in studies if study in column_of]
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    learned = {}
    for fold in np.unique(folds).tolist():
        seen = folds[rows] != fold
        learned[fold] = matcher.learn(queries[rows[seen]], gallery[columns[seen]]) or matcher.distance
    return learned

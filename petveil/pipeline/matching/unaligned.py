"""Distances between landmark sets as they lie. For scans of one visit this mostly measures their shared pose."""

import numpy as np

from petveil.pipeline.kernels import kernel
from petveil.pipeline.matching.point_sets import PointSets, centre, mean_distance, translation

prepare = centre


def distances(queries: PointSets, gallery: PointSets) -> np.ndarray:
    out = np.empty((len(queries.points), len(gallery.points)), np.float32)
    _distances(*queries, *gallery, out)
    return out


@kernel
def _distances(
    queries: np.ndarray, query_centres: np.ndarray, gallery: np.ndarray, gallery_centres: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(queries)):
        for column in range(len(gallery)):
            motion = translation(query_centres[row], gallery_centres[column])
            out[row, column] = mean_distance(gallery[column], queries[row], motion)

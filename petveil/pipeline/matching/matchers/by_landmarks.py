"""What the matchers of face landmarks share."""

from functools import partial

import numpy as np

from petveil.pipeline.matching.matchers.base import Feature, Matcher

LANDMARKS = Feature("landmarks", array="landmarks", result="landmarks", is_landmarks=True)


def landmark_matcher(name: str, *, version: int, description: str, is_swayed_by_pose: bool = False) -> Matcher:
    """`name` is that of the way in which `distance_matrix` aligns two sets."""
    return Matcher(
        name=name,
        version=version,
        queries=LANDMARKS,
        gallery=LANDMARKS,
        distance=partial(_to_scans, name),
        photo_distance=partial(_to_photos, name),
        unit="widths of the picture",
        description=description,
        is_swayed_by_pose=is_swayed_by_pose,
    )


def as_sets(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1, 3)


def _to_scans(alignment: str, queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    from petveil.pipeline.matching.landmarks import distance_matrix

    return distance_matrix(as_sets(queries), as_sets(gallery), alignment)


def _to_photos(alignment: str, queries: np.ndarray, photos: np.ndarray) -> np.ndarray:
    from petveil.pipeline.matching.placement import photo_distances

    return photo_distances(as_sets(queries), as_sets(photos), alignment)

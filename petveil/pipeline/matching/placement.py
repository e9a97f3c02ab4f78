"""How near landmarks lie to where they should, and how to compare those of pictures that share no frame."""

import numpy as np

from petveil.pipeline.matching.landmarks import distance_matrix

#: MediaPipe's numbers for the two corners of each eye, the one on the picture's left first.
EYE_CORNERS = np.array([[33, 133], [362, 263]])


def eye_centres(landmarks: np.ndarray) -> np.ndarray:
    """(..., 2 eyes, across and down) from landmarks (..., 468, 3)."""
    return landmarks[..., EYE_CORNERS, :2].mean(-2)


def placement_errors(queries: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """For each query and truth, the mean of |Δx| + |Δy| over the distance between the truth's eye centres."""
    from scipy.spatial.distance import cdist

    gaps = cdist(*(sets[..., :2].reshape(len(sets), -1) for sets in (queries, truths)), "cityblock")
    return gaps / truths.shape[1] / np.linalg.norm(np.diff(eye_centres(truths), axis=1)[:, 0], axis=1)


def photo_distances(queries: np.ndarray, photos: np.ndarray, matcher: str) -> np.ndarray:
    """`distance_matrix`, after each photo's landmarks are given each query's own centroid and size.

    Size is the root mean square distance from the centroid. Every matcher's distance grows in step with its two sets,
    so it is enough to match them at size 1 and multiply.
    """
    (queries, sizes), (photos, _) = _at_unit_size(queries), _at_unit_size(photos)
    return distance_matrix(queries, photos, matcher) * sizes[:, None]


def _at_unit_size(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centred = sets - sets.mean(1, keepdims=True)
    sizes = np.sqrt(np.square(centred).sum(2).mean(1))
    return centred / sizes[:, None, None], sizes

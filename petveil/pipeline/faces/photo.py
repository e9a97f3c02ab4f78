"""Landmarks on an ordinary photo, in which a face may be small, tilted, or one of several."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from petveil.pipeline.faces.landmarks import Landmarks, place_landmarks, silenced
from petveil.pipeline.matching.placement import eye_centres
from petveil.pipeline.native import load_native

CROP_IN_FACE_WIDTHS = 2.2


def photo_landmarks(photo: np.ndarray) -> Landmarks | None:
    """Of one face in an RGB photo, turned so that its eyes are level, as they are in a rendered face."""
    found = place_landmarks(photo)
    if found is None and (crop := _around_largest_face(photo)) is not None:
        found = place_landmarks(crop)
    if found is None:
        return None
    first, second = eye_centres(found.points)
    cosine, sine = (second - first) / np.linalg.norm(second - first)
    return Landmarks(
        found.points @ np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]], "f4"), found.confidence
    )


def _around_largest_face(photo: np.ndarray) -> np.ndarray | None:
    """The landmarker's own detector sees only faces that fill much of the frame."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        faces = _far_detector().process(np.ascontiguousarray(photo)).detections
    if not faces:
        return None
    box = max((face.location_data.relative_bounding_box for face in faces), key=lambda box: box.width)
    height, width = photo.shape[:2]
    reach = CROP_IN_FACE_WIDTHS * box.width * width / 2
    row, column = (box.ymin + box.height / 2) * height, (box.xmin + box.width / 2) * width
    crop = photo[tuple(slice(max(0, int(middle - reach)), max(0, int(middle + reach))) for middle in (row, column))]
    return crop if crop.size else None


@cache
def _far_detector() -> Any:
    with silenced(), warnings.catch_warnings(action="ignore", category=UserWarning):
        detector = load_native("mediapipe.python.solutions.face_detection").FaceDetection(model_selection=1)
        detector.process(np.zeros((8, 8, 3), "u1"))
    return detector

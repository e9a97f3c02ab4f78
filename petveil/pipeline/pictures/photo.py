"""Landmarks on an ordinary photo, in which a face may be small, tilted, or one of several."""

import numpy as np

from petveil.pipeline.matching.placement import eye_centres
from petveil.pipeline.pictures.landmarks import Landmarker, Landmarks

CROP_IN_FACE_WIDTHS = 2.2
#: In pixels, and the confidence that a portrait needs. A slice of a pelvis can look a little like a face.
SMALLEST_PORTRAIT, PLAIN_PORTRAIT = 48, 0.99


def photo_landmarks(landmarker: Landmarker, photo: np.ndarray) -> Landmarks | None:
    """Of one face in an RGB photo, turned so that its eyes are level, as they are in a rendered face."""
    found = landmarker.place(photo)
    if found is None and (crop := _around_largest_face(landmarker, photo)) is not None:
        found = landmarker.place(crop)
    if found is None:
        return None
    first, second = eye_centres(found.points)
    cosine, sine = (second - first) / np.linalg.norm(second - first)
    return Landmarks(
        found.points @ np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]], "f4"), found.confidence
    )


def shows_a_portrait(landmarker: Landmarker, picture: np.ndarray) -> bool:
    """Whether a slice, at any quarter turn, is a photo or a rendering of a face."""
    import cv2

    if min(picture.shape) < SMALLEST_PORTRAIT or picture.min() == picture.max():
        return False
    grey = ((picture - picture.min()) / np.ptp(picture) * 255).astype(np.uint8)
    colour = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    found = (landmarker.place(np.ascontiguousarray(np.rot90(colour, turns))) for turns in range(4))
    return any(face and face.confidence > PLAIN_PORTRAIT for face in found)


def _around_largest_face(landmarker: Landmarker, photo: np.ndarray) -> np.ndarray | None:
    """The landmarker's own detector sees only faces that fill much of the frame."""
    face = max(landmarker.far_detector.faces(photo), key=lambda face: face.size[0], default=None)
    if face is None:
        return None
    reach = CROP_IN_FACE_WIDTHS * face.size[0] / 2
    crop = photo[tuple(slice(max(0, int(middle - reach)), max(0, int(middle + reach))) for middle in face.centre[::-1])]
    return crop if crop.size else None

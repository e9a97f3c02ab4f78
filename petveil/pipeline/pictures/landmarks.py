"""MediaPipe's 468 face landmarks (Kartynnik et al., 2019), with its confidence in them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.pictures.detector import FAR_ANCHORS, NEAR_ANCHORS, Detector
from petveil.pipeline.pictures.network import Network, Square, probability

#: MediaPipe's own settings: the margin with which the model saw faces in training, and the confidence that it needs.
CROP_IN_BOX_SIDES = 1.5
LEAST_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Landmarks:
    """`points` run across, down and away from the camera, in widths of the picture."""

    points: np.ndarray
    confidence: float


class Landmarker:
    """Takes the models `near`, `far` and `mesh`. If they do not work it raises, lest that be taken for "no face"."""

    def __init__(self, models: Mapping[str, bytes]) -> None:
        try:
            self._detector = Detector(models["near"], NEAR_ANCHORS)
            self._mesh = Network(models["mesh"], darkest=0, extend=True)
            #: For faces that are small in their picture, as in a photo.
            self.far_detector = Detector(models["far"], FAR_ANCHORS)
            cause = None if self.place(_average_face()) else "they find no face in the test picture"
        except (RuntimeError, ValueError) as error:
            cause = str(error)
        if cause:
            raise PetveilError(f"LiteRT cannot run the face models: {cause}; reinstall ai-edge-litert")

    def place(self, picture: np.ndarray) -> Landmarks | None:
        """Landmarks on the surest face of a grey or RGB uint8 picture, or None if there is none."""
        colour = picture if picture.ndim == 3 else np.repeat(picture[..., None], 3, 2)
        face = next(self._detector.faces(colour), None)
        if face is None or face.size.max() <= 0:
            return None
        across, down = face.eyes[1] - face.eyes[0]
        square = Square(face.centre, CROP_IN_BOX_SIDES * face.size.max(), math.atan2(down, across))
        mesh, presence = self._mesh(colour, square)
        confidence = probability(presence).item()
        if confidence <= LEAST_CONFIDENCE:
            return None
        mesh = mesh.reshape(-1, 3) / self._mesh.size
        points = np.column_stack([square.to_picture(mesh[:, :2]), mesh[:, 2] * square.side]) / picture.shape[1]
        return Landmarks(points.astype(np.float32), confidence)


def on_surface(points: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The world points under landmarks, given the world point that each pixel shows."""
    from scipy.ndimage import map_coordinates

    pixels = points[:, 1::-1].T * surface.shape[1] - 0.5
    return np.stack([map_coordinates(surface[..., axis], pixels, order=1, cval=np.nan) for axis in range(3)], 1)


def _average_face() -> np.ndarray:
    from petveil.pipeline.pictures.picture import FRAME_MM
    from petveil.pipeline.surfaces.sculpt import skin_distance

    steps = np.linspace(FRAME_MM / 2, -FRAME_MM / 2, 96)
    points = np.stack(np.broadcast_arrays(steps[None], 130.0, steps[:, None]), -1)
    for _ in range(24):
        points[..., 1] -= skin_distance(points).clip(None, 40)
    light = np.array([0, 0.9, 0.42])
    shade = (skin_distance(points + light) - skin_distance(points - light)) / 2
    return (np.where(points[..., 1] > -20, 30 + 225 * shade.clip(0, 1), 0)).astype("u1")

"""MediaPipe's 468 face landmarks, with its confidence in them."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.native import load_native

GRAPH = "mediapipe/modules/face_landmark/face_landmark_front_cpu.binarypb"
PRESENCE = "facelandmarkcpu__face_presence_score"


@dataclass(frozen=True)
class Landmarks:
    """`points` run across, down and away from the camera, in widths of the picture."""

    points: np.ndarray
    confidence: float


def place_landmarks(picture: np.ndarray) -> Landmarks | None:
    """Landmarks on a grey or RGB uint8 picture, or None where MediaPipe's confidence is under 0.5."""
    return _place(landmarker(), picture)


@cache
def landmarker() -> Any:
    """A MediaPipe that cannot work raises here, so that it is never taken for one that found no face."""
    solutions = load_native("mediapipe.python.solution_base")
    try:
        with silenced():
            graph = solutions.SolutionBase(
                binary_graph_path=GRAPH,
                side_inputs={"num_faces": 1, "with_attention": False, "use_prev_landmarks": False},
                outputs=["multi_face_landmarks", PRESENCE],
            )
            works = _place(graph, _average_face()) is not None
    except (RuntimeError, OSError, ValueError) as error:
        raise PetveilError(f"MediaPipe cannot load its face model; reinstall mediapipe==0.10.14 ({error})") from None
    if not works:
        raise PetveilError("MediaPipe finds no face in its test picture; reinstall mediapipe==0.10.14")
    return graph


def on_surface(points: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The world points under landmarks, given the world point that each pixel shows."""
    from scipy.ndimage import map_coordinates

    pixels = points[:, 1::-1].T * surface.shape[1] - 0.5
    return np.stack([map_coordinates(surface[..., axis], pixels, order=1, cval=np.nan) for axis in range(3)], 1)


def _place(graph: Any, picture: np.ndarray) -> Landmarks | None:
    colour = picture if picture.ndim == 3 else np.repeat(picture[..., None], 3, 2)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # protobuf's, about MediaPipe's use of it
        found = graph.process({"image": np.ascontiguousarray(colour)})
    if not found.multi_face_landmarks:
        return None
    points = np.array([(p.x, p.y, p.z) for p in found.multi_face_landmarks[0].landmark], np.float32)
    points[:, 1] *= picture.shape[0] / picture.shape[1]
    return Landmarks(points, float(getattr(found, PRESENCE)))


def _average_face() -> np.ndarray:
    from petveil.pipeline.faces.picture import FRAME_MM
    from petveil.pipeline.faces.sculpt import skin_distance

    steps = np.linspace(FRAME_MM / 2, -FRAME_MM / 2, 96)
    points = np.stack(np.broadcast_arrays(steps[None], 130.0, steps[:, None]), -1)
    for _ in range(24):
        points[..., 1] -= skin_distance(points).clip(None, 40)
    light = np.array([0, 0.9, 0.42])
    shade = (skin_distance(points + light) - skin_distance(points - light)) / 2
    return (np.where(points[..., 1] > -20, 30 + 225 * shade.clip(0, 1), 0)).astype("u1")


@contextmanager
def silenced() -> Iterator[None]:
    """MediaPipe's C++ prints notices as it starts, and has no setting that stops them."""
    sys.stderr.flush()
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)

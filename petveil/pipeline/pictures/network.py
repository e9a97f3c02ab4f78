"""Run one of MediaPipe's models, under LiteRT, on a square that is cut from a picture."""

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter


@dataclass(frozen=True)
class Square:
    """Part of a picture, in pixels. `angle` turns it clockwise about its centre, in radians."""

    centre: np.ndarray
    side: float
    angle: float = 0.0

    @classmethod
    def around(cls, picture: np.ndarray) -> Square:
        """The whole picture, with equal margins on its two longer sides."""
        return cls(np.array(picture.shape[1::-1]) / 2, max(picture.shape[:2]))

    def to_picture(self, points: np.ndarray) -> np.ndarray:
        """Takes points across and down the square, each from 0 to 1."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return self.centre + (points - 0.5) @ np.array([[cosine, sine], [-sine, cosine]]) * self.side


class Network:
    """`darkest` is the input for black; white is 1. Beyond the picture is black, or with `extend` its own edge."""

    def __init__(self, model: bytes, *, darkest: float, extend: bool = False) -> None:
        with _silenced():
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()
        (self._input,) = self._interpreter.get_input_details()
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]
        self._darkest, self._border = darkest, cv2.BORDER_REPLICATE if extend else cv2.BORDER_CONSTANT
        self._busy = threading.Lock()  # a worker of someone else's cluster may have several threads
        self.size = int(self._input["shape"][1])

    def __call__(self, picture: np.ndarray, square: Square) -> list[np.ndarray]:
        """The model's outputs for that part of an RGB uint8 picture."""
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
        warp = cv2.getPerspectiveTransform(square.to_picture(corners).astype(np.float32), corners * self.size)
        crop = cv2.warpPerspective(picture, warp, (self.size, self.size), borderMode=self._border)
        scaled = crop[None] * np.float32((1 - self._darkest) / 255) + np.float32(self._darkest)
        with self._busy:
            self._interpreter.set_tensor(self._input["index"], scaled)
            self._interpreter.invoke()
            return [self._interpreter.get_tensor(index)[0] for index in self._outputs]


def probability(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


@contextmanager
def _silenced() -> Iterator[None]:
    """LiteRT's C++ prints a notice as it starts, and its Python interface has no setting that stops it."""
    sys.stderr.flush()
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)

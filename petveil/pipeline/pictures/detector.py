"""Find faces in a picture with BlazeFace (Bazarevsky et al., 2019), MediaPipe's detector."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from petveil.pipeline.pictures.network import Network, Square, probability

#: Each model proposes a box at every anchor. For each of its grids: the cells on a side, and the anchors in a cell.
NEAR_ANCHORS = {16: 2, 8: 6}
FAR_ANCHORS = {48: 1}
#: MediaPipe's own settings: the score that a proposal needs, and the overlap at which two are of one face.
LEAST_SCORE = 0.5
SAME_FACE_OVERLAP = 0.3


@dataclass(frozen=True)
class Detection:
    """In pixels, across and down. `eyes` has the one on the picture's left first."""

    centre: np.ndarray
    size: np.ndarray
    eyes: np.ndarray


class Detector:
    def __init__(self, model: bytes, anchors: Mapping[int, int]) -> None:
        self._network = Network(model, darkest=-1)
        self._anchors = np.concatenate([_cell_centres(cells).repeat(count, 0) for cells, count in anchors.items()])

    def faces(self, picture: np.ndarray) -> Iterator[Detection]:
        """The surest first. Each is the mean of the proposals that overlap, weighted by their scores."""
        square = Square.around(picture)
        offsets, logits = self._network(picture, square)
        scores = probability(logits[:, 0])
        waiting = np.flatnonzero(scores >= LEAST_SCORE)
        waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
        # Each proposal is eight pairs: the box's centre, its size, and six key points, of which the eyes come first.
        proposals = offsets.reshape(-1, 8, 2) / self._network.size
        sizes, points = proposals[:, 1], proposals[:, [0, 2, 3]] + self._anchors[:, None]
        while waiting.size:
            same = _overlap_with_first(points[waiting, 0], sizes[waiting]) > SAME_FACE_OVERLAP
            same[0] = True
            group, waiting = waiting[same], waiting[~same]
            centre, *eyes = square.to_picture(np.average(points[group], 0, scores[group]))
            yield Detection(centre, np.average(sizes[group], 0, scores[group]) * square.side, np.array(eyes))


def _cell_centres(cells: int) -> np.ndarray:
    """Row by row, across and down, from 0 to 1."""
    steps = (np.arange(cells) + 0.5) / cells
    return np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)


def _overlap_with_first(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each box's intersection with the first, over their union."""
    low, high = centres - sizes / 2, centres + sizes / 2
    shared = (np.minimum(high, high[0]) - np.maximum(low, low[0])).clip(0).prod(1)
    return shared / np.maximum(sizes.prod(1) + sizes[0].prod() - shared, np.finfo(np.float32).tiny)

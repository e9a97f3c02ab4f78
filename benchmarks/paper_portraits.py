"""Write pictures of synthetic people, to stand in for a set of face photos.

python -m benchmarks.paper_portraits FOLDER [COUNT]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from petveil.pipeline.surfaces.sculpt import Shape, rotation, skin_distance

PUBLISHED_PHOTOS = 10_168
SIZE = 128


def portrait(shape: Shape, rng: np.random.Generator, *, jitter: float = 1) -> np.ndarray:
    """A grey picture whose frame, pose and light vary as those of snapshots do."""
    turn = rotation(tuple(jitter * rng.normal(0, 4, 3)))
    right, forward, up = turn.T.astype("f4")
    steps = np.linspace(0.5, -0.5, SIZE, dtype="f4") * (230 + jitter * rng.uniform(-10, 70))
    across, high = jitter * rng.normal(0, 10, 2)
    points = (125 * forward + (steps[:, None, None] + high) * up + (steps[:, None] + across) * right).reshape(-1, 3)
    marching = np.arange(len(points))
    for _ in range(16):
        gap = skin_distance(points[marching], shape)
        points[marching] -= gap[:, None] * forward
        marching = marching[(np.abs(gap) > 0.3) & (points[marching] @ forward > -30)]
    hit = points @ forward > -30
    light = turn @ rotation((25 + jitter * rng.normal(0, 8), 0, jitter * rng.normal(0, 12))) @ [0, 1, 0]
    shade = np.zeros(len(points))
    shade[hit] = 30 + 225 * (skin_distance(points[hit] + light, shape) - skin_distance(points[hit], shape)).clip(0, 1)
    return shade.reshape(SIZE, SIZE).astype("u1")


def write_portraits(folder: Path, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        if not (path := folder / f"synthetic-{number:05}.jpg").exists():
            rng = np.random.default_rng([1, number])
            Image.fromarray(portrait(Shape.draw(rng), rng)).save(path, quality=92)


if __name__ == "__main__":
    write_portraits(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else PUBLISHED_PHOTOS)

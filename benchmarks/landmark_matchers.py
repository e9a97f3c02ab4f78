"""The landmark matchers beside Open3D's `registration_icp`, on one core: time for a pair, and agreement.

The landmarks are MediaPipe's, on pictures of synthetic heads posed by up to 10 degrees. Set NUMBA_CPU_NAME=haswell
and NUMBA_CPU_FEATURES=+avx2,+fma,+bmi,+bmi2 to measure the code that a processor without AVX-512 would run.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from petveil.pipeline.matching.landmarks import MATCHERS, distance_matrix
from petveil.pipeline.pictures.landmarks import Landmarker
from petveil.pipeline.surfaces.sculpt import Shape, rotation, skin_distance
from petveil.storage.models import load_models

PIXELS = 128
FIELD_MM = 260


def picture(rng: np.random.Generator) -> np.ndarray:
    """A head from the front, Lambert-shaded with the light 25 degrees above the camera."""
    shape, turn = Shape.draw(rng), rotation(tuple(rng.uniform(-10, 10, 3)))
    across = np.linspace(FIELD_MM / 2, -FIELD_MM / 2, PIXELS)
    points = np.stack(np.broadcast_arrays(across, 140, across[:, None] + 10), axis=-1)
    for _ in range(24):
        gap = skin_distance(points @ turn, shape)
        points[..., 1] = np.maximum(points[..., 1] - gap, -100)
    normals = np.stack([skin_distance((points + step) @ turn, shape) - gap for step in np.eye(3) / 2], axis=-1)
    light = normals @ [0, np.cos(np.radians(25)), np.sin(np.radians(25))] / np.linalg.norm(normals, axis=-1)
    return (255 * np.where(gap < 1, 0.1 + 0.85 * light.clip(0), 0)).astype(np.uint8)


def faces(count: int, rng: np.random.Generator) -> np.ndarray:
    """Landmarks in MediaPipe's own units, where the picture is 1 wide."""
    landmarker = Landmarker(load_models())
    return np.array([found.points for _ in range(count) if (found := landmarker.place(picture(rng)))], float)


def open3d_distances(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """The distance for each query and the gallery set in the same place."""
    import open3d as o3d

    registration = o3d.pipelines.registration
    criteria = registration.ICPConvergenceCriteria(max_iteration=10)
    distances = []
    for query, candidate in zip(queries, gallery, strict=True):
        target, source = (o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points)) for points in (query, candidate))
        motion = registration.registration_icp(source, target, 1e9, criteria=criteria).transformation
        distances.append(np.linalg.norm(candidate @ motion[:3, :3].T + motion[:3, 3] - query, axis=1).mean())
    return np.array(distances)


def microseconds(work: Callable[[], np.ndarray]) -> float:
    """CPU time for each distance, over at least a quarter of a second."""
    start, pairs = time.process_time(), 0
    while time.process_time() - start < 0.25:
        pairs += work().size
    return (time.process_time() - start) / pairs * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--heads", type=int, default=96)
    parser.add_argument("--pairs", type=int, default=1000, help="pairs of each kind that are checked against Open3D")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    rng = np.random.default_rng(options.seed)
    sets = faces(options.heads, rng)
    print(f"{len(sets)} of {options.heads} synthetic heads gave landmarks")
    left, right = np.array_split(sets, 2)
    middle = sets.mean(axis=(0, 1))
    kinds = {
        "faces, 0 to 1": (left, right),
        "faces, mm, 1,500 from the origin": (left * FIELD_MM + 1500, right * FIELD_MM + 1500),
        "gallery 40% larger": (left, (right - middle) * 1.4 + middle),
        "gallery half a face aside": (left, right + np.array([0.25, 0, 0])),
        "random clouds": (rng.normal(size=left.shape), rng.normal(size=right.shape)),
    }
    for matcher in MATCHERS:
        distance_matrix(left[:1], right[:1], matcher)

    print(f"\n{'icp on':34}{'Open3D µs':>10}{'ours µs':>9}{'times':>7}{'within 0.1%':>13}")
    baselines = []
    for name, (queries, gallery) in kinds.items():
        chosen = rng.permutation(len(queries) * len(gallery))[: options.pairs]
        rows, columns = np.divmod(chosen, len(gallery))
        open3d_distances(queries[:1], gallery[:1])
        start = time.process_time()
        theirs = open3d_distances(queries[rows], gallery[columns])
        baselines.append((time.process_time() - start) / len(chosen) * 1e6)
        ours = microseconds(partial(distance_matrix, queries, gallery))
        close = np.mean(np.abs(distance_matrix(queries, gallery)[rows, columns] / theirs - 1) <= 1e-3)
        print(f"{name:34}{baselines[-1]:10.0f}{ours:9.1f}{baselines[-1] / ours:7.0f}{close:13.1%}")

    print(f"\n{'µs a pair (times Open3D)':26}" + "".join(f"{matcher:>18}" for matcher in MATCHERS))
    for count, size in [(256, 256), (1, 4096), (4096, 1), (1, 1)]:
        queries, gallery = left[rng.integers(len(left), size=count)], right[rng.integers(len(right), size=size)]
        times = [microseconds(partial(distance_matrix, queries, gallery, matcher)) for matcher in MATCHERS]
        print(f"{f'{count} x {size}':26}" + "".join(f"{f'{t:.2f} ({baselines[0] / t:,.0f})':>18}" for t in times))


if __name__ == "__main__":
    main()

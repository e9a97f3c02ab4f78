"""The published reconstruction: a thresholded mask, its largest piece, and a smoothed mesh of its top quarter."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Grid, filled_box, transform
from petveil.pipeline.pictures.picture import Mesh
from petveil.pipeline.pictures.pieces import largest_piece
from petveil.terms import Modality

#: The published CTs were resampled to the PETs' grid, of 2 × 2 × 3 mm and at most 106 million voxels.
VOXEL_MM = 2.0
MOST_VOXELS = 110e6
MOST_VOXELS_KEPT = 56e6
LOWEST_HU = -1024.0


class Slabs:
    """A scan, a few slices at a time, in world order. Voxels much finer than the published ones are averaged."""

    def __init__(self, source: Source, modality: Modality) -> None:
        self._source = source
        self._fill = LOWEST_HU if modality == Modality.CT else 0.0
        shape, spacing = np.array(source.lattice.shape), source.lattice.spacing
        for size_mm in itertools.count(VOXEL_MM, 0.25):
            factors = np.clip(np.floor(size_mm / spacing + 0.4), 1, shape).astype(int)
            if (shape // factors).prod() <= MOST_VOXELS:
                break
        self.count = int((shape // factors).prod())
        self._size_mm, self._planes = size_mm, int(shape[0] // factors[0] * factors[0])
        # Slabs as deep as the source's own cost least to read.
        self._step = int(factors[0] * math.ceil(len(next(iter(source.read(None)))[1]) / factors[0]))
        self._kept = list(self._read()) if self.count <= MOST_VOXELS_KEPT else None

    def __iter__(self) -> Iterator[Grid]:
        return iter(self._kept) if self._kept else self._read()

    def _read(self) -> Iterator[Grid]:
        _, rows, columns = self._source.lattice.shape
        for start in range(0, self._planes, self._step):
            box = slice(start, min(start + self._step, self._planes)), slice(0, rows), slice(0, columns)
            yield self._source.pooled(box, self._size_mm, (LOWEST_HU, 1e30), self._fill)


def percentile_threshold(slabs: Iterable[Grid], count: int, percentile: float) -> float:
    """The value above which lie just the voxels that are above `np.percentile`. One pass, which keeps only those."""
    wanted = count - math.floor(percentile / 100 * (count - 1))
    top, floor = np.zeros(0, np.float32), -np.inf
    for slab in slabs:
        top = np.concatenate([top, slab.values[slab.values > floor]])
        if len(top) >= wanted:
            top.sort()  # np.partition is slow on the many zeros around a PET
            top, floor = top[-wanted:], top[-wanted]
    return float(floor)


def otsu_threshold(slabs: Slabs) -> float:
    """As scikit-image gives for the whole volume, from 256 bins."""
    import cv2
    from skimage.filters import threshold_otsu

    extremes = [extreme for slab in slabs for extreme in (slab.values.min(), slab.values.max())]
    low, high = float(min(extremes)), float(max(extremes))
    if low == high:
        return low
    counts = np.zeros(256)
    for slab in slabs:
        found = cv2.calcHist([slab.values.reshape(len(slab.values), -1)], [0], None, [256], [low, high]).ravel()
        counts += found
        counts[-1] += slab.values.size - found.sum(dtype=float)  # OpenCV leaves out the highest value
    return float(threshold_otsu(hist=(counts, low + (np.arange(256) + 0.5) * (high - low) / 256)))


def mean_under_mask(masked: Iterable[Grid], threshold: float, other: Source) -> float | None:
    """The mean of `other`'s nearest voxels, wherever `masked` is above the threshold. The grids may differ."""
    total, count = 0.0, 0
    for slab in masked:
        inside = np.unravel_index(np.flatnonzero(slab.values > threshold), slab.values.shape)
        to_other = (np.linalg.inv(other.lattice.affine) @ slab.affine).astype("f4")
        indices = np.rint(to_other[:3, :3] @ np.array(inside, "f4") + to_other[:3, 3:]).astype("i4")
        indices = indices[:, ((indices >= 0) & (indices < np.array(other.lattice.shape)[:, None])).all(0)]
        if not indices.size:
            continue
        low, high = indices.min(1), indices.max(1) + 1
        planes, rows, columns = indices - low[:, None]
        first, second, third = map(slice, low.tolist(), high.tolist(), strict=True)
        for start, values in other.read((first, second, third)):
            here = (planes >= start) & (planes < start + len(values))
            found = values[planes[here] - start, rows[here], columns[here]]
            found = found[np.isfinite(found)].clip(LOWEST_HU)
            total, count = total + float(found.sum(dtype=float)), count + found.size
    return total / count if count else None


def binarise(slabs: Iterable[Grid], threshold: float, empty: float) -> tuple[Grid, dict[str, float | None]]:
    """The mask above the threshold; and the means of the voxels in it, and of all that are not `empty`."""
    masks = []
    sums = {"mean_filled": np.zeros(2), "mean_masked": np.zeros(2)}
    for slab in slabs:
        masks.append(Grid(slab.values > threshold, slab.affine))
        for name, chosen in (("mean_filled", slab.values != empty), ("mean_masked", masks[-1].values)):
            sums[name] += _sum_and_count(slab.values, chosen)
    # The file's slowest axis may be any of the world's, and run either way.
    last = transform(np.linalg.inv(masks[0].affine), masks[-1].affine[:3, 3]).round()
    axis = int(np.abs(last).argmax())
    masks = masks[::-1] if last[axis] < 0 else masks
    means = {name: float(total / count) if count else None for name, (total, count) in sums.items()}
    return Grid(np.concatenate([mask.values for mask in masks], axis), masks[0].affine), means


def top_quarter_mesh(mask: Grid, smoothing_steps: int) -> Mesh:
    """Of the piece that is largest in the whole mask, whose first axis runs upwards."""
    from skimage.measure import marching_cubes

    planes, rows, columns = (slice(0, length) for length in mask.values.shape)
    top = slice(planes.stop - math.ceil(planes.stop / 4), planes.stop)
    piece = Grid(largest_piece(mask.values, top.start), mask.lattice.cropped((top, rows, columns)).affine)
    if min(piece.values.shape) < 2 or piece.values.all() or not piece.values.any():
        return Mesh.empty()
    piece = piece.cropped(filled_box(piece.values, 1))
    # How cubes are cut into triangles follows the order of the axes, which was x, y, z in the published study.
    indices, triangles, _, _ = marching_cubes(piece.values.T, 0.5)
    vertices = transform(piece.affine, indices[:, ::-1]).astype("f4")
    return Mesh(laplacian(vertices, triangles, smoothing_steps), triangles, None)


def laplacian(vertices: np.ndarray, triangles: np.ndarray, steps: int) -> np.ndarray:
    """Open3D's smoothing: each step moves a vertex halfway to its neighbours' mean, weighted by their nearness."""
    from scipy.sparse import coo_array

    ends = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    links = coo_array((np.ones(len(ends[0]), "f4"), ends), shape=(len(vertices),) * 2).tocsr()
    links = links + links.T
    for _ in range(steps):
        gaps = np.repeat(vertices, np.diff(links.indptr), axis=0) - vertices.take(links.indices, axis=0)
        links.data = 1 / (np.sqrt(np.einsum("ij,ij->i", gaps, gaps)) + np.float32(1e-12))
        vertices = (vertices + links @ vertices / links.sum(1)[:, None]) / 2
    return vertices


def _sum_and_count(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    import cv2  # several times as fast as NumPy, and adds in float64

    flat = len(values), -1
    return np.array([cv2.mean(values.reshape(flat), chosen.reshape(flat).view("u1"))[0], 1]) * np.count_nonzero(chosen)

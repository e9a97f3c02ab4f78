"""A way to read a scan's voxels, and what one pass over them gathers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from petveil.pipeline.faces.search import OVERVIEW_MM
from petveil.pipeline.grid import Box, Grid, Lattice, Pool
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.cuts import without_padding
from petveil.pipeline.surfaces.surface import DETAIL_MM, Skin
from petveil.terms import Modality

#: Gives the first slice and real values of each slab in a box, for every frame. No box means everything.
ReadSlabs = Callable[[Box | None], Iterable[tuple[int, np.ndarray]]]
SAMPLE_VOXELS = 150_000
SHARP_MM, NOISY_MM = 1.0, 2.0


@dataclass(frozen=True)
class Source:
    lattice: Lattice
    read: ReadSlabs

    def pooled(self, box: Box | None, size_mm: float, window: tuple[float, float], fill: float) -> Grid:
        pool = Pool(self.lattice.cropped(box) if box else self.lattice, size_mm, window=window, fill=fill)
        for start, values in self.read(box):
            pool.add(start, values)
        pooled = pool.result()
        # A mask's frames are its classes, and a mean over many would fade each one away.
        return Grid((pooled.values * np.float32(pool.frames)).clip(0, 1), pooled.affine) if window == (0, 1) else pooled

    def skin(self, around: np.ndarray, modality: Modality, levels: Levels, sigma_mm: float | None = None) -> Skin:
        """Values far above soft tissue are clipped, or bone and brain would push the skin outwards."""
        box = self.lattice.box_around(around)
        if any(part.start >= part.stop for part in box):
            return Skin(Grid(np.full((1, 1, 1), np.nan, np.float32), np.eye(4)), levels.skin)
        sharp = modality in (Modality.CT, Modality.LABEL)
        top = levels.tissue if sharp else levels.air + 2.5 * (levels.tissue - levels.air)
        detail = without_padding(self.pooled(box, DETAIL_MM, (levels.air, top), levels.air), levels.skin)
        smooth = detail.smoothed((SHARP_MM if sharp else NOISY_MM) if sigma_mm is None else sigma_mm)
        return Skin(smooth, levels.skin, shows_equipment=modality == Modality.CT)

    def preview(self) -> Preview:
        preview = Preview(self.lattice)
        for start, values in self.read(None):
            preview.add(start, values)
        return preview

    def unmarked(self) -> Source:
        """All that a mask leaves out."""
        return Source(self.lattice, lambda box: ((start, 1 - values.clip(0, 1)) for start, values in self.read(box)))


class Preview:
    """What one pass over a scan gathers: its overview, and some rows and planes as they are. Frames are averaged."""

    def __init__(self, lattice: Lattice, frames: int = 1) -> None:
        self.pool = Pool(lattice, OVERVIEW_MM)
        self.rows: list[np.ndarray] = []
        self._stride = max(1, int(np.prod(lattice.shape)) * frames // SAMPLE_VOXELS) | 1
        depth, height, width = lattice.shape
        self._chosen = [[0, length // 2, length - 1] for length in lattice.shape]
        self._planes = [np.zeros(shape, "f4") for shape in ((3, height, width), (depth, 3, width), (depth, height, 3))]
        self._brightest = np.full((height, width), -np.inf, "f4")

    def add(self, start: int, values: np.ndarray) -> None:
        self.pool.add(start, values)
        self.rows.append(values.reshape(-1, values.shape[2])[len(self.rows) % self._stride :: self._stride].copy())
        np.fmax(self._brightest, values.max(0), out=self._brightest)
        for number, index in enumerate(self._chosen[0]):
            if start <= index < start + len(values):
                self._planes[0][number] = values[index - start]
        for axis in (1, 2):
            self._planes[axis][start : start + len(values)] = values.take(self._chosen[axis], axis)

    @cached_property
    def pictures(self) -> list[np.ndarray]:
        """The brightest of all slices, then the first, middle and last plane along each axis of the last frame."""
        planes = (plane for axis, three in enumerate(self._planes) for plane in np.moveaxis(three, axis, 0))
        known = (np.where(np.abs(picture) < 1e30, picture, np.nan) for picture in (self._brightest, *planes))
        return [np.fmax(picture, np.nanmin(picture)) for picture in known if not np.isnan(picture).all()]

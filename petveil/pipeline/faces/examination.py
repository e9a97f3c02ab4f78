"""All that is learnt from a scan's voxels, given a way to read them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.faces.head import Head, Scope, find_head
from petveil.pipeline.faces.modality import AIR_HU, Levels, estimate_levels, recognise
from petveil.pipeline.faces.search import OVERVIEW_MM
from petveil.pipeline.faces.solid import with_dots_joined
from petveil.pipeline.faces.surface import DETAIL_MM, Skin
from petveil.pipeline.grid import Box, Grid, Lattice, Pool

#: Gives the first slice and real values of each slab in a box, for every frame. No box means everything.
ReadSlabs = Callable[[Box | None], Iterable[tuple[int, np.ndarray]]]
SAMPLE_VOXELS = 150_000
USUAL_SPACINGS = ((2, 2, 2), (3, 2, 2), (3, 4, 4), (3, 1, 1), (5, 1, 1), (0.5, 0.5, 0.5), (1.25, 0.5, 0.5))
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

    def skin(self, around: np.ndarray, modality: str, levels: Levels, sigma_mm: float | None = None) -> Skin:
        """Values far above soft tissue are clipped, or bone and brain would push the skin outwards."""
        box = self.lattice.box_around(around)
        if any(part.start >= part.stop for part in box):
            return Skin(Grid(np.full((1, 1, 1), np.nan, np.float32), np.eye(4)), levels.skin)
        sharp = modality in ("CT", "label")
        top = levels.tissue if sharp else levels.air + 2.5 * (levels.tissue - levels.air)
        detail = self.pooled(box, DETAIL_MM, (levels.air, top), levels.air)
        smooth = detail.smoothed((SHARP_MM if sharp else NOISY_MM) if sigma_mm is None else sigma_mm)
        return Skin(smooth, levels.skin, shows_equipment=modality == "CT")


class Glance:
    """What one pass over a scan gathers: its overview, and some of its rows as they are. Frames are averaged."""

    def __init__(self, lattice: Lattice, frames: int = 1) -> None:
        self.pool = Pool(lattice, OVERVIEW_MM)
        self.rows: list[np.ndarray] = []
        self._stride = max(1, int(np.prod(lattice.shape)) * frames // SAMPLE_VOXELS) | 1

    def add(self, start: int, values: np.ndarray) -> None:
        self.pool.add(start, values)
        self.rows.append(values.reshape(-1, values.shape[2])[len(self.rows) % self._stride :: self._stride].copy())


@dataclass(frozen=True)
class Examination:
    modality: str
    levels: Levels
    overview: Grid
    head: Head | None
    is_blank: bool = False


def examine(source: Source, claimed: str | None, glance: Glance | None = None, scope: Scope = Scope()) -> Examination:
    if glance is None:
        glance = Glance(source.lattice)
        for start, values in source.read(None):
            glance.add(start, values)
    overview = glance.pool.result()
    rows = np.concatenate(glance.rows)
    modality = recognise(rows, overview, claimed, source.lattice.spacing.min())
    if overview.values.min() == overview.values.max():
        if not _is_blank(source):
            raise ScanError("it is too small, or its values too strange, to show anything; look at it")
        return Examination(modality, Levels(0, 1), overview, None, is_blank=True)
    if modality == "CT" and glance.pool.met_gaps:
        overview = source.pooled(None, OVERVIEW_MM, (-1024, 1e30), AIR_HU)
    elif modality == "label" and overview.values.max() > 0:
        overview = overview if _is_binary(glance, overview) else source.pooled(None, OVERVIEW_MM, (0, 1), 0)
    levels, *others = estimate_levels(overview, modality)

    def look(grid: Grid, levels: Levels) -> Head | None:
        read_skin = partial(source.skin, modality=modality, levels=levels)
        return find_head(grid, levels, modality, read_skin, scope)

    head, doubt = None, None
    try:
        head = look(overview, levels)
    except ScanError as error:
        doubt = error
    for other in others:
        if scope.is_quick or (head and head.shows_face):
            break
        with suppress(ScanError):
            # At a less likely level, only a face or a clear head counts: a liver is round too.
            if (found := look(overview, other)) and (found.shows_face or (not head and found.outline.score > 0.25)):
                head, levels = found, other
    if modality == "label" and not head and (joined := with_dots_joined(overview)):
        with suppress(ScanError):
            head = look(joined, levels)
    if doubt and not head:
        raise doubt
    if not (head and head.is_fitted) and not scope.is_quick:
        if modality == "CT" and np.count_nonzero(rows > 150) > 0.8 * np.count_nonzero(rows > -300):
            raise ScanError("it holds bone but next to no soft tissue, so it has no skin to judge by; look at it")
        _check_other_voxel_sizes(source, modality, levels, overview)
    return Examination(modality, levels, overview, head)


def _other_scales(lattice: Lattice, body_ml: float) -> Iterator[tuple[np.ndarray, bool]]:
    """Factors on the voxel size, each with whether the header gives cause to suspect it.

    A voxel size of exactly 1 mm is also what a file says when its true size was lost. Resampling can leave one that is
    half or twice the truth, and a premature child is half an adult's size.
    """
    is_one = np.isclose(lattice.spacing, 1)
    lost = USUAL_SPACINGS if is_one.all() else [np.where(is_one, mm, 1) for mm in (2, 3, 4, 5) if is_one.any()]
    for factors in map(np.array, lost):
        if (extent := lattice.extent * factors).max() <= 2200 and extent[1:].max() <= 900:
            yield factors, True
    for factor in (0.55, 1.8):
        if 1500 < body_ml * factor**3 < 100_000 and lattice.extent.prod() * factor**3 < 2e9:
            yield np.full(3, factor), bool(is_one.any())


def _check_other_voxel_sizes(source: Source, modality: str, levels: Levels, seen: Grid) -> None:
    body_ml = np.count_nonzero(seen.values > levels.skin) * seen.lattice.voxel_ml
    for factors, is_suspect in _other_scales(source.lattice, body_ml):
        other = coarse = Source(Lattice(source.lattice.shape, source.lattice.affine * [*factors, 1]), source.read)
        if np.ptp(factors) == 0 and factors[0] < 1:  # the overview is fine enough, which saves reading all again
            shrunk = other.lattice.affine @ np.linalg.inv(source.lattice.affine) @ seen.affine
            coarse = Source(Lattice(seen.values.shape, shrunk), lambda _: [(0, seen.values)])
        overview = coarse.pooled(None, OVERVIEW_MM, (levels.air, 1 if modality == "label" else 1e30), levels.air)
        read_skin = partial(other.skin, modality=modality, levels=levels)
        try:
            head = find_head(overview, levels, modality, read_skin, Scope(is_quick=True))
        except ScanError:
            continue
        # Without cause to doubt the header, it takes a closer fit: a shrunken pelvis has a nose too.
        if head and (head.shows_face if is_suspect else head.is_beyond_doubt):
            raise ScanError(
                "it shows a face at another voxel size than its header gives; look at it, and check its affine"
            )


def silhouettes(overview: Grid, levels: Levels, size: int = 128) -> np.ndarray:
    """The scan's thickness from the front and from the side, next to each other, for a person to check."""
    import cv2

    tissue = overview.values > (0 if levels == Levels(0, 1) else levels.skin)  # a mask can be a thin shell
    picture = np.zeros((size, 2 * size), np.uint8)
    extent = overview.lattice.extent
    for half, (through, across) in enumerate(((1, 2), (2, 1))):
        thickness = np.sqrt(tissue.sum(through, dtype=np.float32))[::-1, ::-1]
        width, height = (max(1, round(size * extent[axis] / extent.max())) for axis in (across, 0))
        shades = cv2.resize(
            30 + 225 * thickness / max(thickness.max(), 1), (width, height), interpolation=cv2.INTER_LINEAR
        )
        top, left = (size - height) // 2, half * size + (size - width) // 2
        picture[top : top + height, left : left + width] = shades
    return picture


def _is_binary(glance: Glance, overview: Grid) -> bool:
    return glance.pool.frames == 1 and bool(
        overview.values.max() <= 1 and all(np.nanmax(rows, initial=0) <= 1 for rows in glance.rows)
    )


def _is_blank(source: Source) -> bool:
    """Every voxel is checked, since blocks' means could hide something."""
    found: set[float] = set()
    for _, values in source.read(None):
        found |= {float(values.min()), float(values.max())}
    return len(found) == 1 and bool(np.isfinite(list(found)).all())

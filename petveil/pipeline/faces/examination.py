"""All that is learnt from a scan's voxels, given a way to read them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from petveil.errors import SHOWS_A_FACE, ScanError
from petveil.pipeline.faces.head import SHORTEST_VIEW_MM, Head, find_head
from petveil.pipeline.faces.head_signs import with_bare_skull_filled
from petveil.pipeline.faces.search import OVERVIEW_MM
from petveil.pipeline.faces.solid import hollow_of, with_dots_joined
from petveil.pipeline.faces.source import Preview, Source
from petveil.pipeline.grid import Grid, Lattice
from petveil.pipeline.modality import AIR_HU, Levels, estimate_levels, recognise
from petveil.pipeline.stacks.burnt_in_text import holds_text
from petveil.pipeline.stacks.spin import is_a_spin
from petveil.terms import Modality

USUAL_SPACINGS = ((2, 2, 2), (3, 2, 2), (3, 4, 4), (3, 1, 1), (5, 1, 1), (0.5, 0.5, 0.5), (1.25, 0.5, 0.5))
NO_VOLUME = "it seems to be a stack of views of a turning body, not a volume; leave it out"
HOLDS_TEXT = "text is burnt into its voxels, as in a screen capture, and may name the patient; leave it out"


@dataclass(frozen=True)
class Examination:
    """In a mask that `is_hollow`, the head is what the mask leaves out."""

    modality: Modality
    levels: Levels
    overview: Grid
    head: Head | None
    is_blank: bool = False
    is_hollow: bool = False


def examine(source: Source, claimed: Modality | None, preview: Preview | None = None) -> Examination:
    preview = preview or source.preview()
    modality = modality_of(source, preview, claimed)
    overview = overview_of(source, preview, modality)
    if holds_text(preview.pictures):
        raise ScanError(HOLDS_TEXT)
    if overview.values.min() == overview.values.max():
        if not (is_blank := _is_blank(source)) and not _is_a_small_mask(source, modality):
            raise ScanError("it is too small, or its values too strange, to show anything; look at it")
        return Examination(modality, Levels(0, 1), overview, None, is_blank=is_blank)
    levels, *others = estimate_levels(overview, modality)

    def look(grid: Grid, levels: Levels) -> Head | None:
        return find_head(grid, levels, modality, partial(source.skin, modality=modality, levels=levels))

    head, doubt = None, None
    try:
        head = look(overview, levels)
    except ScanError as error:
        doubt = None if _is_a_small_mask(source, modality) else error
    for other in others:
        if head and (head.shows_face or head.is_located):
            break
        with suppress(ScanError):
            # At a less likely level, only a face or a clear head counts: a liver is round too.
            if (found := look(overview, other)) and (
                found.shows_face or found.is_located or (not head and found.outline.score > 0.25)
            ):
                head, levels = found, other
    if modality == Modality.LABEL and not (head and head.shows_face) and (hollow := face_in_hollow(source, overview)):
        return Examination(modality, levels, overview, hollow, is_hollow=True)
    fill = {Modality.LABEL: with_dots_joined, Modality.CT: with_bare_skull_filled}.get(modality)
    if not head and fill and (filled := fill(overview)):
        with suppress(ScanError):
            head = look(filled, levels)
    if doubt and not head:
        raise doubt
    if not (head and head.shows_face) and is_a_spin(overview, levels, modality):
        raise ScanError(NO_VOLUME)
    if not (head and head.is_fitted):
        rows = np.concatenate(preview.rows)
        if modality == Modality.CT and np.count_nonzero(rows > 150) > 0.8 * np.count_nonzero(rows > -300):
            raise ScanError("it holds bone but next to no soft tissue, so it has no skin to judge by; look at it")
        check_other_voxel_sizes(source, modality, levels, overview)
    return Examination(modality, levels, overview, head)


def modality_of(source: Source, preview: Preview, claimed: Modality | None) -> Modality:
    return recognise(np.concatenate(preview.rows), preview.pool.result(), claimed, source.lattice.spacing.min())


def overview_of(source: Source, preview: Preview, modality: Modality) -> Grid:
    """The preview's own, unless this modality needs its values read otherwise: gaps as air, or labels as 1."""
    overview = preview.pool.result()
    if modality == Modality.CT and preview.pool.met_gaps:
        return source.pooled(None, OVERVIEW_MM, (-1024, 1e30), AIR_HU)
    if modality == Modality.LABEL and overview.values.max() > 0 and not _is_binary(preview, overview):
        return source.pooled(None, OVERVIEW_MM, (0, 1), 0)
    return overview


def face_in_hollow(mask: Source, overview: Grid) -> Head | None:
    """A mask of the air, or of a mould, has the face on its inside. Only a face counts: a rib cage is round too."""
    if hollow := hollow_of(overview):
        read_skin = partial(mask.unmarked().skin, modality=Modality.LABEL, levels=Levels(0, 1))
        with suppress(ScanError):
            head = find_head(hollow, Levels(0, 1), Modality.LABEL, read_skin)
            if head and (head.shows_face or head.hints_at_face):
                return head
    return None


def _is_a_small_mask(source: Source, modality: Modality) -> bool:
    """One that is cropped to a lesion fills its view, yet that whole view is smaller than a face."""
    return modality == Modality.LABEL and source.lattice.extent.max() < SHORTEST_VIEW_MM


def _other_scales(lattice: Lattice, body_ml: float, trusts_header: bool) -> Iterator[tuple[np.ndarray, bool]]:
    """Factors on the voxel size, each with whether the header gives cause to suspect it.

    A voxel size of exactly 1 mm is also what a file says when its true size was lost. Resampling can leave one that is
    half or twice the truth, and a premature child is half an adult's size.
    """
    is_one = np.isclose(lattice.spacing, 1) & (not trusts_header)
    lost = USUAL_SPACINGS if is_one.all() else [np.where(is_one, mm, 1) for mm in (2, 3, 4, 5) if is_one.any()]
    for factors in map(np.array, lost):
        if (extent := lattice.extent * factors).max() <= 2200 and extent[1:].max() <= 900:
            yield factors, True
    for factor in (0.55, 1.8):
        if 1500 < body_ml * factor**3 < 100_000 and lattice.extent.prod() * factor**3 < 2e9:
            yield np.full(3, factor), bool(is_one.any())


def check_other_voxel_sizes(
    source: Source, modality: Modality, levels: Levels, seen: Grid, *, trusts_header: bool = False
) -> None:
    body_ml = np.count_nonzero(seen.values > levels.skin) * seen.lattice.voxel_ml
    for factors, is_suspect in _other_scales(source.lattice, body_ml, trusts_header):
        other = coarse = Source(Lattice(source.lattice.shape, source.lattice.affine * [*factors, 1]), source.read)
        if np.ptp(factors) == 0 and factors[0] < 1:  # the overview is fine enough, which saves reading all again
            shrunk = other.lattice.affine @ np.linalg.inv(source.lattice.affine) @ seen.affine
            coarse = Source(Lattice(seen.values.shape, shrunk), lambda _: [(0, seen.values)])
        overview = coarse.pooled(None, OVERVIEW_MM, (levels.air, 1 if modality == Modality.LABEL else 1e30), levels.air)
        read_skin = partial(other.skin, modality=modality, levels=levels)
        try:
            head = find_head(overview, levels, modality, read_skin, is_quick=True)
        except ScanError:
            continue
        # Without cause to doubt the header, it takes a closer fit: a shrunken pelvis has a nose too.
        if head and (head.shows_face if is_suspect else head.is_beyond_doubt):
            raise ScanError(
                f"it {SHOWS_A_FACE} at another voxel size than its header gives; look at it, and check its affine"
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


def _is_binary(preview: Preview, overview: Grid) -> bool:
    return preview.pool.frames == 1 and bool(
        overview.values.max() <= 1 and all(np.nanmax(rows, initial=0) <= 1 for rows in preview.rows)
    )


def _is_blank(source: Source) -> bool:
    """Every voxel is checked, since blocks' means could hide something."""
    found: set[float] = set()
    for _, values in source.read(None):
        found |= {float(values.min()), float(values.max())}
    return len(found) == 1 and bool(np.isfinite(list(found)).all())

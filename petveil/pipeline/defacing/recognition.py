"""Find petveil's own replacement in a scan's voxels. No header is believed about that."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from petveil.pipeline.defacing.replacements import EGG, EGG_WITH_SCALP, Replacement, blank_face, surface_along
from petveil.pipeline.defacing.zones import FaceZone
from petveil.pipeline.faces.examination import Examination
from petveil.pipeline.faces.head import search_in
from petveil.pipeline.faces.modality import Levels
from petveil.pipeline.faces.remaining import remaining_face
from petveil.pipeline.faces.source import Preview, Source
from petveil.pipeline.faces.surface import HEAD_BOX, OUT_OF_VIEW, Skin, fit_surface, size_of
from petveil.pipeline.faces.template import Rays, face_rays, feature_rays
from petveil.pipeline.grid import transform
from petveil.terms import Modality

#: Kept lesions may cover a quarter of the face, and the braincase may stand out at the brow and the temples.
LEAST_ON_SHAPE = 0.65
FEWEST_RAYS = 100
#: The fill has one value, where any scanned tissue has noise. This many like voxels in a row are taken for fill.
FLAT_RUN = 4


def is_defaced(source: Source, preview: Preview, found: Examination) -> bool:
    """Whether the replacement is where a face would be, and there is no face anywhere else."""
    fill = 1.0 if found.modality == Modality.LABEL else _fill_value(preview, found.levels)
    if fill is None:
        return False
    levels = Levels(found.levels.air, fill)
    for start in _starts(found):
        skin = source.skin(transform(start, HEAD_BOX), found.modality, levels)
        for replacement in (blank_face(), EGG, EGG_WITH_SCALP):
            if (pose := _place(replacement, skin, start, source.lattice.spacing.max())) is not None:
                return not _shows_another_face(source, preview, found, pose)
    return False


def _fill_value(preview: Preview, levels: Levels) -> float | None:
    """The commonest value of tissue that runs on unchanged. Clipping leaves such runs too, but only at the top."""
    rows = np.concatenate(preview.rows)
    if rows.shape[1] < FLAT_RUN:
        return None
    runs = np.lib.stride_tricks.sliding_window_view(rows, FLAT_RUN, axis=1)
    flat = runs[..., 0][(runs[..., 0] > levels.air + 0.2 * (levels.tissue - levels.air)) & (np.ptp(runs, axis=2) == 0)]
    values, counts = np.unique(flat, return_counts=True)
    return float(values[counts.argmax()]) if len(values) else None


def _starts(found: Examination) -> Iterator[np.ndarray]:
    """A head without a face may be fitted any way round, so its other outlines are tried too."""
    if found.head:
        yield found.head.pose
    search = search_in(found.overview, found.levels, found.modality)
    for look, most in ((search.upright, 2), (search.any_way_up, 6)):
        yield from (candidate.pose for candidate in look()[:most] if candidate.is_head)


def _place(replacement: Replacement, skin: Skin, start: np.ndarray, voxel_mm: float) -> np.ndarray | None:
    rays = _rays_on(replacement)
    pose = fit_surface(skin, start, rays)
    radii, met = skin.probe(pose, rays)
    # Where the view ends the surface is measured badly.
    in_view = met != OUT_OF_VIEW
    on_shape = np.abs(radii - rays.radii) * size_of(pose) < max(0.75, 0.35 * voxel_mm)
    is_middle = np.abs(rays.points[:, 0]) < 48
    enough = on_shape.sum() >= FEWEST_RAYS and on_shape[in_view].mean() >= LEAST_ON_SHAPE
    return (
        pose if enough and on_shape[in_view & is_middle].sum() >= LEAST_ON_SHAPE * (in_view & is_middle).sum() else None
    )


@cache
def _rays_on(replacement: Replacement) -> Rays:
    return surface_along(replacement, face_rays()[::3])


def _shows_another_face(source: Source, preview: Preview, found: Examination, pose: np.ndarray) -> bool:
    def is_cleared(other: np.ndarray) -> bool:
        points = transform(np.linalg.inv(pose) @ other, feature_rays()[::7].points)
        return bool(FaceZone().holds(points).mean() > 0.6)

    return bool(remaining_face(source, preview, found.modality, found.levels, known=pose, is_cleared=is_cleared))

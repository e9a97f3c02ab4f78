"""Find petveil's own replacement in a scan's voxels. No header is believed about that."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from petveil.pipeline.defacing.extents import EGG_SIZES
from petveil.pipeline.defacing.replacements import EGG, EGG_WITH_SCALP, Replacement, blank_face, surface_along
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.defacing.zones import FaceZone
from petveil.pipeline.faces.examination import Examination
from petveil.pipeline.faces.head import search_in
from petveil.pipeline.faces.remaining import remaining_face
from petveil.pipeline.faces.source import Preview, Source
from petveil.pipeline.grid import transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.surface import HEAD_BOX, OUT_OF_VIEW, Skin, fit_surface, size_of
from petveil.pipeline.surfaces.template import Rays, face_rays, feature_rays, joined, vault_rays
from petveil.terms import Extent, Modality

#: Kept lesions may cover a quarter of the face.
LEAST_ON_SHAPE = 0.65
FEWEST_RAYS = 50
#: A little under the smallest that is ever placed. A tumour's mask can be as smooth as an egg.
SMALLEST_SIZE = 0.9 * EGG_SIZES[0][1]
#: The fill has one value, where any scanned tissue has noise. This many like voxels in a row are taken for fill.
FLAT_RUN = 4
#: As a share of it, by how much the fill differs between slices that are each scaled to whole numbers.
ROUNDING = 0.002
#: `head` comes before `face`, whose shape is a part of its own.
REPLACEMENTS: dict[Extent, Callable[[], Replacement]] = {
    Extent.SKIN: blank_face,
    Extent.HEAD: lambda: EGG_WITH_SCALP,
    Extent.FACE: lambda: EGG,
}


def replacement_in(source: Source, preview: Preview, found: Examination) -> tuple[Extent, np.ndarray] | None:
    """Its extent and pose, if a replacement is where a face would be, and there is no face anywhere else."""
    fill = 1.0 if found.modality == Modality.LABEL else _fill_value(preview, found.levels)
    if fill is None:
        return None
    levels = Levels(found.levels.air, fill)
    for start in _starts(found):
        skin = source.skin(transform(start, HEAD_BOX), found.modality, levels)
        for extent in REPLACEMENTS:
            pose = _place(_rays_on(extent), skin, start, source.lattice.spacing.max())
            if pose is not None and (found.modality == Modality.LABEL or _is_filled(source, pose, extent, levels)):
                return None if _shows_another_face(source, preview, found, pose) else (extent, pose)
    return None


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


def _place(rays: Rays, skin: Skin, start: np.ndarray, voxel_mm: float) -> np.ndarray | None:
    pose = fit_surface(skin, start, rays)
    radii, met = skin.probe(pose, rays)
    in_view = met != OUT_OF_VIEW
    on_shape = np.abs(radii - rays.radii) * size_of(pose) < max(0.75, 0.35 * voxel_mm)
    x, y, z = rays.points.T
    # Above the base of the skull a braincase may stand out through the fill. The middle of the face must be on the
    # replacement as well as the whole, and so must the scalp where that is replaced.
    face = in_view & (y > 0) & (z < np.interp(y, [50, 70], [-5, 27]))
    parts = (face, face & (np.abs(x) < 48), in_view & (z > 60))
    is_found = all(on_shape[part].sum() >= LEAST_ON_SHAPE * part.sum() for part in parts)
    is_head_sized = size_of(pose) > SMALLEST_SIZE
    return pose if is_found and is_head_sized and on_shape[face].sum() >= FEWEST_RAYS else None


def _is_filled(source: Source, pose: np.ndarray, extent: Extent, levels: Levels) -> bool:
    """Whether most voxels just beneath the middle of the replacement hold the fill. A forehead can be as smooth."""
    rays, spacing = surface_along(REPLACEMENTS[extent](), feature_rays()[::3]), source.lattice.spacing
    x, _, z = rays.points.T
    beneath = (rays.points - rays.normals * (2 + 1.5 * np.median(spacing)))[(np.abs(x) < 48) & (z < 27)]
    box = source.lattice.box_around(points := transform(pose, beneath))
    if any(part.start >= part.stop for part in box):
        return False
    voxels, matches = Voxels.at(source.lattice.cropped(box), points), 0
    for start, values in source.read(box):
        sampled = values.ravel()[voxels.within(start, len(values))[1]]
        matches += int(np.count_nonzero(np.abs(sampled - levels.tissue) < ROUNDING * (levels.tissue - levels.air)))
    return matches > len(voxels.indices) / 2


@cache
def _rays_on(extent: Extent) -> Rays:
    rays = joined(face_rays()[::2], vault_rays()) if extent == Extent.HEAD else face_rays()[::2]
    return surface_along(REPLACEMENTS[extent](), rays)


def _shows_another_face(source: Source, preview: Preview, found: Examination, pose: np.ndarray) -> bool:
    def is_cleared(other: np.ndarray) -> bool:
        points = transform(np.linalg.inv(pose) @ other, feature_rays()[::7].points)
        return bool(FaceZone().holds(points).mean() > 0.6)

    return bool(remaining_face(source, preview, found.modality, found.levels, known=pose, is_cleared=is_cleared))

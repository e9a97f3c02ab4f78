"""Render a stored head, and place landmarks on the picture."""

from collections.abc import Callable
from typing import Any

import numpy as np

from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Lattice, transform
from petveil.pipeline.pictures import mask, picture
from petveil.pipeline.pictures.landmarks import on_surface
from petveil.pipeline.pictures.picture import FACE_BOX, Mesh, View
from petveil.pipeline.surfaces.surface import Skin
from petveil.settings import Rendering
from petveil.stages.audit.models import landmarker
from petveil.stages.audit.plan import DEFAULT_PICTURE, PICTURE_VERSION, landmarks_key
from petveil.storage.store.groups import Group, Receipt, Store, key_of
from petveil.storage.store.heads import HeadFacts
from petveil.storage.store.variables import (
    DEFAULT_PIXELS,
    LANDMARKS,
    PIXELS,
    SURFACE,
    TRIANGLES,
    VERTICES,
    WORLD_LANDMARKS,
)
from petveil.terms import Modality


def store_picture(group: Group, head: Receipt, source: Source, rendering: Rendering) -> Receipt:
    key, default_key = (key_of(PICTURE_VERSION, head.key, one.model_dump()) for one in (rendering, Rendering()))
    if receipt := group.receipt(key):
        return receipt
    found = HeadFacts.read(head.facts)
    assert found.pose is not None
    pose, modality = found.pose, found.modality
    facts: dict[str, Any] = {
        "modality": modality,
        "height_mm": picture.height_of(source.lattice),
        "default_key": default_key,
    }
    if rendering.surface == "mask":
        mesh, facts["mask"] = _mask_mesh(source, modality, rendering)
    else:
        mesh = _skin_mesh(source, found, rendering)
    view, pixels = _photograph(mesh, pose, source.lattice, rendering)
    arrays = {VERTICES: mesh.vertices, TRIANGLES: mesh.triangles, SURFACE: view.points, PIXELS: pixels}
    if key != default_key:
        if (last := group.receipt()) and last.facts.get("default_key") == default_key:
            arrays[DEFAULT_PIXELS] = group.read(PIXELS if last.key == default_key else DEFAULT_PIXELS)
        else:
            mesh = _skin_mesh(source, found, Rendering())
            _, arrays[DEFAULT_PIXELS] = _photograph(mesh, pose, source.lattice, Rendering())
    return group.write(key, facts, arrays)


def store_landmarks(
    store: Store,
    group: Group,
    picture: Group,
    rendered: Receipt,
    denoiser: str,
    denoise: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Receipt:
    """A trained denoiser brings its own `denoise`, and is named by its weights' digest."""
    key = landmarks_key(rendered.key, denoiser)
    if receipt := group.receipt(key):
        return receipt
    pixels, arrays = picture.read(DEFAULT_PIXELS if denoiser == DEFAULT_PICTURE else PIXELS), {}
    if denoiser == "classic":
        from petveil.pipeline.denoising import classic

        denoise = classic.denoise
    if denoise:
        pixels = arrays[PIXELS] = denoise(pixels)
    found = landmarker(store).place(pixels)
    if found and denoiser != DEFAULT_PICTURE:
        arrays |= {LANDMARKS: found.points, WORLD_LANDMARKS: on_surface(found.points, picture.read(SURFACE))}
    return group.write(key, {"confidence": found.confidence if found else None}, arrays)


def _skin_mesh(source: Source, head: HeadFacts, rendering: Rendering) -> Mesh:
    assert head.pose is not None and head.skin_level is not None
    pose, modality = head.pose, head.modality
    sigma_mm = {Modality.PET: rendering.pet_smoothing_mm, Modality.CT: rendering.ct_smoothing_mm}.get(modality)
    skin = source.skin(transform(pose, FACE_BOX), modality, head.levels, sigma_mm)
    return picture.mesh_of(Skin(skin.grid, head.skin_level))


def _mask_mesh(source: Source, modality: Modality, rendering: Rendering) -> tuple[Mesh, dict[str, Any]]:
    slabs = mask.Slabs(source, modality)
    if modality == Modality.PET:
        threshold = mask.percentile_threshold(slabs, slabs.count, rendering.pet_percentile)
    else:
        threshold = mask.otsu_threshold(slabs)
    inside, means = mask.binarise(slabs, threshold, mask.LOWEST_HU if modality == Modality.CT else 0)
    del slabs  # it may hold the whole scan
    return mask.top_quarter_mesh(inside, rendering.laplacian_steps), {"threshold": threshold, **means}


def _photograph(mesh: Mesh, pose: np.ndarray, lattice: Lattice, rendering: Rendering) -> tuple[View, np.ndarray]:
    if rendering.camera == "scanner":
        view = picture.cast(mesh, picture.scanner_rays(lattice, rendering.size))
    else:
        view = picture.cast(mesh, picture.frontal_rays(pose, rendering.size))
    if rendering.shading == "normal":
        return view, picture.grey_of_normal(view)
    return view, picture.lambert(view, pose, rendering.light_degrees)

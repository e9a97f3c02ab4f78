"""Render a stored head, and place landmarks on the picture."""

import numpy as np

from petveil.pipeline.faces.examination import Source
from petveil.pipeline.faces.landmarks import on_surface, place_landmarks
from petveil.pipeline.faces.modality import Levels
from petveil.pipeline.faces.picture import FACE_BOX, cast, frontal_rays, lambert, mesh_of
from petveil.pipeline.faces.surface import Skin
from petveil.pipeline.grid import transform
from petveil.settings import Rendering
from petveil.stages.plan import LANDMARKS_VERSION, PICTURE_VERSION, model_digest
from petveil.storage.store import Group, Receipt, key_of
from petveil.storage.variables import LANDMARKS, PIXELS, SURFACE, TRIANGLES, VERTICES, WORLD_LANDMARKS


def store_picture(group: Group, head: Receipt, source: Source, rendering: Rendering) -> Receipt:
    key = key_of(PICTURE_VERSION, head.key, rendering.model_dump())
    if receipt := group.receipt(key):
        return receipt
    pose, modality = np.array(head.facts["pose"]), head.facts["modality"]
    sigma_mm = {"PET": rendering.pet_smoothing_mm, "CT": rendering.ct_smoothing_mm}.get(modality)
    skin = source.skin(transform(pose, FACE_BOX), modality, Levels(**head.facts["levels"]), sigma_mm)
    mesh = mesh_of(Skin(skin.grid, head.facts["skin_level"]))
    view = cast(mesh, frontal_rays(pose, rendering.size))
    pixels = lambert(view, pose, rendering.light_degrees)
    arrays = {VERTICES: mesh.vertices, TRIANGLES: mesh.triangles, SURFACE: view.points, PIXELS: pixels}
    return group.write(key, {"modality": modality}, arrays)


def store_landmarks(group: Group, picture: Group, rendered: Receipt, denoiser: str) -> Receipt:
    key = key_of(LANDMARKS_VERSION, rendered.key, denoiser, model_digest())
    if receipt := group.receipt(key):
        return receipt
    pixels, arrays = picture.read(PIXELS), {}
    if denoiser == "classic":
        from petveil.pipeline.denoising.classic import denoise

        pixels = arrays[PIXELS] = denoise(pixels)
    found = place_landmarks(pixels)
    if found:
        arrays |= {LANDMARKS: found.points, WORLD_LANDMARKS: on_surface(found.points, picture.read(SURFACE))}
    return group.write(key, {"confidence": found.confidence if found else None}, arrays)

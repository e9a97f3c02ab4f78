"""Lay heads that petveil did not sculpt in its random scenes: another pose, size, grid, view, noise and company."""

from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from petveil.pipeline.faces.examination import examine
from petveil.pipeline.faces.head import Head
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Lattice, transform
from petveil.pipeline.phantom import props
from petveil.pipeline.phantom.canvas import Canvas, Material, filled
from petveil.pipeline.phantom.scene import Scene, height
from petveil.pipeline.phantom.solids import frame, rod
from petveil.pipeline.surfaces.surface import size_of
from petveil.pipeline.surfaces.template import CENTRE, Rays

ARM = Material(40, 0.6)
#: A head scan shows no more of a person than this, in mm above the ear canals.
LOWEST = -130


@dataclass(frozen=True)
class Reposed:
    volumes: dict[str, np.ndarray]
    affine: np.ndarray
    template_to_world: np.ndarray
    original: Head

    def on_skin(self, points: np.ndarray) -> np.ndarray:
        """The world points at which this person's skin lies, over or under these of the template."""
        radii = np.linalg.norm(points - CENTRE, axis=1)
        directions = (points - CENTRE) / radii[:, None]
        own = self.original.skin.probe(self.original.pose, Rays(directions, radii, directions))[0]
        return transform(self.template_to_world, CENTRE + directions * np.where(np.isnan(own), radii, own)[:, None])


def repose(files: dict[str, Path], scene: Scene, rng: np.random.Generator) -> Reposed:
    """`files` are a clean, upright `CT`, and perhaps its `PET` and `brain` in the same frame."""
    images = {kind: nib.load(path) for kind, path in files.items()}
    original = _head_in(images["CT"])
    found = original.pose
    head = frame(turn=(0, 0, scene.body_turn), scale=scene.size) @ frame(turn=(scene.pitch, scene.roll, scene.yaw))
    posed = head @ np.diag([size_of(found)] * 3 + [1])
    canvas = _canvas(scene, posed)
    affine = nib.affines.from_matvec(np.diag(scene.spacing), canvas.origin)
    volumes = {
        kind: ndimage.affine_transform(
            image.get_fdata(dtype=np.float32),
            np.linalg.inv(image.affine) @ found @ np.linalg.inv(posed) @ affine,
            output_shape=canvas.hu.shape,
            order=1,
            mode="nearest" if kind != "brain" else "constant",
        )
        for kind, image in images.items()
    }
    for part in _company(scene, posed):
        canvas.paint(part)
    volumes["CT"] = np.maximum(volumes["CT"], canvas.hu) + rng.normal(0, scene.ct_noise, canvas.hu.shape).astype("f4")
    if "PET" in volumes:
        blur = scene.pet_blur / 2.355 / np.array(scene.spacing)
        grain = ndimage.gaussian_filter(rng.standard_normal(canvas.suv.shape, "f4"), blur)
        pet = np.maximum(volumes["PET"], ndimage.gaussian_filter(canvas.suv, blur))
        volumes["PET"] = (pet + scene.pet_noise * np.sqrt(pet) * grain / grain.std()).clip(0)
    if "brain" in volumes:
        volumes["brain"] = (volumes["brain"] > 0.5).astype("u1")
    return Reposed(volumes, affine, posed, original)


def _head_in(ct: nib.Nifti1Image) -> Head:
    values = np.ascontiguousarray(ct.get_fdata(dtype=np.float32).T)
    lattice = Lattice(values.shape, ct.affine[:, [2, 1, 0, 3]])
    head = examine(Source(lattice, lambda box: [(0, values[box] if box else values)]), "CT").head
    if not head or not head.is_beyond_doubt:
        raise ValueError(f"{ct.get_filename()}: its face is not plain enough to serve as the truth")
    return head


def _canvas(scene: Scene, posed: np.ndarray) -> Canvas:
    bottom, top = (
        transform(posed, np.array([0, np.interp(z, [40, 130], [90, 0]), z]))[2]
        for z in (max(height(scene.bottom), LOWEST), height(scene.top))
    )
    half = (scene.width or 420 * scene.size) / 2
    low, high = np.array([-half, -half, bottom]), np.array([half, half, top])
    spacing = np.array(scene.spacing)
    return Canvas(low + spacing / 2, spacing, tuple(np.maximum((high - low) / spacing, 2).astype(int)))


def _company(scene: Scene, posed: np.ndarray) -> list:
    around = (np.array([-85, -112, -130]) * scene.size, np.array([85, 112, 140]) * scene.size)
    objects = {
        "table": [props.table(around)],
        "head_rest": [props.head_rest(posed, size_of(posed))],
        "tubes": props.tubes(posed),
        "bottle": [props.bottle(around, 20)],
        "cushion": [props.cushion(around, 20)],
    }
    arms = {
        "down": [],
        "raised": [rod((side * 135, 10, -250), (side * 115, 25, 220), 42) for side in (-1, 1)],
        "over_face": [rod((150, 60, -250), (150, 110, 10), 42), rod((150, 110, 10), (-70, 140, 45), 34)],
    }
    return [part for name in scene.props for part in objects[name]] + [filled(a, posed, ARM) for a in arms[scene.arms]]

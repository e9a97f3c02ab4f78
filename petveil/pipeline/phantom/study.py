"""One synthetic PET/CT study, with the truth about it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from petveil.pipeline.phantom import body, head, props
from petveil.pipeline.phantom.canvas import Canvas, Material, Part, filled
from petveil.pipeline.phantom.distortion import distort
from petveil.pipeline.phantom.person import Person
from petveil.pipeline.phantom.scene import LEVELS, Scene, height, random_scene
from petveil.pipeline.phantom.solids import Solid, carry, frame
from petveil.pipeline.surfaces.sculpt import Shape

__all__ = ["LEVELS", "Scene", "Study", "distort", "draw_study", "random_scene"]

_LESION = Material(55, 9.0)
_AIR_MARGIN_MM = 16.0


@dataclass(frozen=True)
class Study:
    """Arrays on one grid, indexed [x, y, z], which `affine` maps to RAS millimetres.

    `brain`, `head` (all of it above the neck) and `head_to_world` are true of the CT; `lesions` and
    `pet_head_to_world` are true of the PET. The two agree unless the scene gives each its own pose. The maps carry
    the sculpted head of `shape` into the world, and include the scene's size.
    """

    ct: np.ndarray
    pet: np.ndarray
    lesions: np.ndarray
    brain: np.ndarray
    head: np.ndarray
    affine: np.ndarray
    head_to_world: np.ndarray
    pet_head_to_world: np.ndarray
    shape: Shape


def draw_study(seed: int, patient: int, scene: Scene = Scene(), *, visit: int = 0) -> Study:  # noqa: B008
    """Scan a person. The seed and patient decide who it is, whatever the scene; the visit, their pose and the noise."""
    lifelong = np.random.default_rng([seed, patient, 0])
    today = np.random.default_rng([seed, patient, 1, visit])
    person = Person.draw(lifelong).on_another_day(today)
    lesions = [head.lesion(site, person.shape, lifelong) for site in scene.lesions]
    placement = frame(turn=(0, 0, scene.body_turn), scale=scene.size, shift=today.normal(0, (8, 20, 150)))
    ct_pose = _Pose(person, scene, placement, today)
    pet_pose = ct_pose if scene.shared_pose else _Pose(person, scene, placement, today)

    bottom, top = _ends(scene, ct_pose, pet_pose)
    fixtures = ct_pose.props(bottom, top)
    origin, counts = _grid(ct_pose, fixtures, bottom, top)
    spacing = np.array(scene.spacing, float)
    ct = ct_pose.paint(Canvas(origin, spacing, counts), fixtures, lesions)
    pet = ct if pet_pose is ct_pose else pet_pose.paint(Canvas(origin, spacing, counts), [], lesions)

    affine = np.diag([*spacing, 1])
    affine[:3, 3] = origin
    return Study(
        ct=_scan_ct(ct.hu, scene, today),
        pet=_scan_pet(pet.suv, scene, today),
        lesions=pet.mask(*((lesion, pet_pose.head_to_world) for lesion in lesions)).view(np.uint8),
        brain=ct.mask((head.brain(person.shape, scene.size), ct_pose.head_to_world)),
        head=ct.mask((head.above_neck(person.shape), ct_pose.head_to_world)),
        affine=affine,
        head_to_world=ct_pose.head_to_world,
        pet_head_to_world=pet_pose.head_to_world,
        shape=person.shape,
    )


class _Pose:
    """A person as they lie during one scan."""

    def __init__(self, person: Person, scene: Scene, placement: np.ndarray, rng: np.random.Generator) -> None:
        self.person, self.scene = person, scene
        pitch, roll, yaw = rng.normal((scene.pitch, scene.roll, scene.yaw), scene.pose_spread)
        nod = frame(turn=(pitch, roll, yaw), about=body.NECK_PIVOT, shift=rng.normal(0, scene.pose_spread / 3, 3))
        self.head_to_world = placement @ nod
        self.body_to_world = placement @ frame(scale=person.stature, about=body.NECK_PIVOT)
        self.head_to_body = np.linalg.solve(self.body_to_world, self.head_to_world)
        self.limbs = body.limbs(person, scene.arms, self.head_to_body)
        self.flesh = [*body.flesh(person, self.limbs, self.body_to_world), head.flesh(person.shape, self.head_to_world)]

    def level(self, level: str | float) -> float:
        """The world's z at a level of the body."""
        z = height(level)
        if z > LEVELS["below_chin"]:
            on_profile = np.array([0, np.interp(z, [LEVELS["brow"], 130], [90, 0]), z]) * self.person.shape.stretch
            return carry(self.head_to_world, on_profile)[2]
        return carry(self.body_to_world, (0, 0, z))[2]

    def under_head(self) -> float:
        """A world z just below all of the head."""
        step = 4
        points = np.moveaxis(np.mgrid[-90:90:step, -110:130:step, -135:0:step], 0, -1)
        inside = points[head.above_neck(self.person.shape).distance(points) < 0]
        return carry(self.head_to_world, inside)[:, 2].min() - 1.5 * step * self.scene.size

    def props(self, bottom: float, top: float) -> list[Part]:
        """The scene's objects. Loose ones lie beside the head, or else in the middle of the scan."""
        head_z = carry(self.head_to_world, (0, 0, 30))[2]
        z = head_z if self.scene.size * 90 + top > head_z else (bottom + top) / 2
        beside = _bounds(self.flesh, z - 20, z + 20)
        parts = {
            "table": [props.table(_bounds(self.flesh))],
            "head_rest": [props.head_rest(self.head_to_world, self.scene.size)],
            "tubes": props.tubes(self.head_to_world),
            "bottle": [props.bottle(beside, z)],
            "cushion": [props.cushion(beside, z)],
        }
        return [part for name in self.scene.props for part in parts[name]]

    def paint(self, canvas: Canvas, fixtures: list[Part], lesions: list[Solid]) -> Canvas:
        for part in fixtures:
            canvas.paint(part)
        canvas.paint(*self.flesh)
        for part in (
            *body.contents(self.person, self.limbs, self.body_to_world, self.head_to_body),
            *head.contents(self.person, self.head_to_world, self.scene.size),
            *(filled(lesion, self.head_to_world, _LESION) for lesion in lesions),
        ):
            canvas.paint(part)
        return canvas


def _ends(scene: Scene, *poses: _Pose) -> tuple[float, float]:
    """The world's z at the bottom and top. What the scene asks for is in view, or out of it, in every pose."""
    top = max(pose.level(scene.top) for pose in poses)
    if height(scene.top) <= LEVELS["below_chin"]:
        top = min(top, *(pose.under_head() for pose in poses))
    return min(top - scene.spacing[2], *(pose.level(scene.bottom) for pose in poses)), top


def _bounds(parts: list[Part], bottom: float = -np.inf, top: float = np.inf) -> props.Bounds:
    """The box round the parts that reach between two heights, or round them all if none does."""
    lows, highs = np.array([part.solid.bounds(part.frame) for part in parts]).swapaxes(0, 1)
    reach = (lows[:, 2] < top) & (highs[:, 2] > bottom)
    return (lows[reach].min(0), highs[reach].max(0)) if reach.any() else (lows.min(0), highs.max(0))


def _grid(pose: _Pose, fixtures: list[Part], bottom: float, top: float) -> tuple[np.ndarray, tuple[int, ...]]:
    """The first voxel's centre and the voxel counts. The last slice ends exactly at the top."""
    if pose.scene.width is None:
        low, high = _bounds([*pose.flesh, *fixtures], bottom, top)
        low, high = low - _AIR_MARGIN_MM, high + _AIR_MARGIN_MM
    else:
        centre = carry(pose.head_to_world, (0, 8, 0))
        low, high = centre - pose.scene.width / 2, centre + pose.scene.width / 2
    low[2], high[2] = bottom, top
    spacing = np.array(pose.scene.spacing)
    counts = np.maximum(np.rint((high - low) / spacing), 1).astype(int)
    return high - (counts - 0.5) * spacing, tuple(counts.tolist())


def _scan_ct(hu: np.ndarray, scene: Scene, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(hu.shape, np.float32)
    noise *= scene.ct_noise
    hu += noise
    return np.maximum(hu, -1024, out=hu)


def _scan_pet(suv: np.ndarray, scene: Scene, rng: np.random.Generator) -> np.ndarray:
    """Add counting noise and then blur, so that the noise is as coarse as it is after reconstruction."""
    sigmas = scene.pet_blur / np.sqrt(8 * np.log(2)) / np.array(scene.spacing)
    impulse = np.arange(-50, 51) == 0
    noise_left = np.prod([np.linalg.norm(ndimage.gaussian_filter(impulse * 1.0, s, truncate=3)) for s in sigmas])
    # Uniform draws are quicker than normal ones, and the blur makes them normal.
    noise = rng.random(suv.shape, np.float32)
    noise -= 0.5
    noise *= float(np.sqrt(12) * scene.pet_noise / noise_left)
    noise *= np.sqrt(suv)
    suv += noise
    ndimage.gaussian_filter(suv, sigmas, output=suv, mode="reflect", truncate=3)
    return np.maximum(suv, 0, out=suv)

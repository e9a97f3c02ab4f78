"""How a synthetic person is laid in the scanner, and how much of them it sees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

#: Heights in mm above the ear canals of the average adult. Those of the face are read on its profile, so a cut at
#: the nose stays there in any pose. A top at `below_chin` or lower leaves out all of the head.
LEVELS = {
    "above_head": 170.0,
    "brow": 40.0,
    "eyes": 17.0,
    "nose": -13.0,
    "mouth": -47.0,
    "chin": -78.0,
    "below_chin": -115.0,
    "lower_neck": -150.0,
    "shoulders": -230.0,
    "diaphragm": -400.0,
    "waist": -560.0,
    "groin": -770.0,
    "mid_thigh": -920.0,
    "knees": -1090.0,
    "ankles": -1490.0,
    "below_feet": -1620.0,
}

Arms = Literal["down", "raised", "over_face"]
Prop = Literal["table", "head_rest", "tubes", "bottle", "cushion"]
LesionSite = Literal["neck", "cheek"]


@dataclass(frozen=True)
class Scene:
    """Lengths are in millimetres and angles in degrees.

    Attributes:
        top, bottom: The ends of the scan, as names from `LEVELS` or as heights on the same scale.
        width: The side of a square field of view, centred on the head. By default the field fits the body.
        size: A factor on the whole person; 0.7 is a child.
        yaw, pitch, roll: The head turned to its left, lifted chin up, and tipped to its right shoulder.
        body_turn: The whole body turned about its long axis: 180 is prone, and ±90 is on one side.
        pose_spread: The standard deviation of what each visit adds to yaw, pitch and roll.
        shared_pose: If false, the head moves between the CT and the PET as it does between visits.
        pet_noise: The standard deviation of the PET at an SUV of 1. It grows with the root of the uptake.
        pet_blur: The PET's resolution, as a full width at half maximum.
        ct_noise: The standard deviation of the CT, in HU.
    """

    spacing: tuple[float, float, float] = (2.0, 2.0, 3.0)
    top: str | float = "above_head"
    bottom: str | float = "shoulders"
    width: float | None = None
    size: float = 1.0
    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    body_turn: float = 0.0
    pose_spread: float = 3.0
    shared_pose: bool = True
    arms: Arms = "down"
    props: tuple[Prop, ...] = ("table",)
    lesions: tuple[LesionSite, ...] = ()
    pet_noise: float = 0.12
    pet_blur: float = 6.0
    ct_noise: float = 12.0

    def __post_init__(self) -> None:
        named_ends = [end for end in (self.top, self.bottom) if isinstance(end, str)]
        for given, known in (
            (named_ends, tuple(LEVELS)),
            ([self.arms], get_args(Arms)),
            (self.props, get_args(Prop)),
            (self.lesions, get_args(LesionSite)),
        ):
            if not set(given) <= set(known):
                raise ValueError(f"{given!r} must be among: {', '.join(known)}")
        if height(self.top) <= height(self.bottom):
            raise ValueError(f"the top, {self.top!r}, must be above the bottom, {self.bottom!r}")
        if min(*self.spacing, self.size) <= 0:
            raise ValueError("spacing and size must be positive")


def height(level: str | float) -> float:
    return LEVELS[level] if isinstance(level, str) else level


# Each kind of scan, as the ranges from which its top and its bottom are drawn.
_WITH_HEAD = (
    ((150, 220), (-320, -120)),  # head and neck
    ((150, 220), (-320, -120)),
    ((150, 220), (-1000, -750)),  # crown to thigh
    ((150, 220), (-1640, -1600)),  # crown to toe
    ((-32, 70), (-1000, -750)),  # skull base to thigh
    ((-32, 70), (-450, -170)),  # the face cut from above
    ((150, 200), (-90, -4)),  # a brain scan, which cuts the face from below
    ((45, 100), (-70, -10)),  # a slab through the eyes
)
_HEADLESS = (
    ((-170, -116), (-520, -380)),  # chest, from the neck down
    ((-200, -116), (-1000, -750)),  # neck to thigh
    ((-300, -240), (-480, -420)),  # heart
    ((-420, -350), (-680, -580)),  # abdomen
    ((-600, -520), (-860, -760)),  # pelvis
    ((-820, -740), (-1080, -980)),  # thighs
    ((-1020, -940), (-1260, -1160)),  # knees
    ((-1450, -1300), (-1640, -1600)),  # feet
    ((-850, -700), (-1640, -1600)),  # legs
)
_VOXEL_BUDGET = 9e6


def random_scene(rng: np.random.Generator, *, with_head: bool) -> Scene:
    """Draw widely from all that a scene can set.

    With a head, at least the chin and mouth, or the eyes, are in the field of view (an arm may lie over them).
    Without, nothing of the head is. Long scans get coarser voxels, so that every study is quick to make.
    """
    kinds = _WITH_HEAD if with_head else _HEADLESS
    top, bottom = (rng.uniform(*limits) for limits in kinds[rng.integers(len(kinds))])
    size = rng.uniform(0.68, 0.9) if rng.random() < 0.25 else rng.uniform(0.92, 1.08)
    width = size * rng.uniform(290, 400) if with_head and bottom > -330 and rng.random() < 0.5 else None
    pixel = rng.uniform(1.0, 4.2)
    spacing = np.array([pixel, pixel, rng.uniform(1.0, 5.0)])
    volume = (width**2 if width else 600 * 380 * size**2) * (top - bottom) * size
    spacing *= max(1, (volume / spacing.prod() / _VOXEL_BUDGET) ** (1 / 3))
    dx, dy, dz = spacing.round(2).tolist()
    yaw, pitch, roll = (rng.uniform(-1, 1, 3) * (40, 25, 15) * rng.choice([0.3, 1])).tolist()
    arms: tuple[Arms, ...] = ("down", "raised", "over_face")
    return Scene(
        spacing=(dx, dy, dz),
        top=top,
        bottom=bottom,
        width=width,
        size=size,
        yaw=yaw,
        pitch=pitch,
        roll=roll,
        body_turn=float(rng.choice([0, 180, 90, -90], p=[0.64, 0.16, 0.1, 0.1]) + rng.normal(0, 5)),
        shared_pose=rng.random() < 0.7,
        arms=arms[rng.choice(3, p=[0.55, 0.33, 0.12])],
        props=tuple(prop for prop in get_args(Prop) if rng.random() < (0.85 if prop == "table" else 0.25)),
        lesions=tuple(site for site in get_args(LesionSite) if rng.random() < 0.2),
        pet_noise=float(np.exp(rng.uniform(np.log(0.05), np.log(0.4)))),
        pet_blur=rng.uniform(4, 9),
        ct_noise=rng.uniform(4, 35),
    )

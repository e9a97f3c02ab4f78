"""What sets one synthetic person apart from the next, and what changes between their visits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from petveil.pipeline.phantom.canvas import Material
from petveil.pipeline.surfaces.sculpt import Shape

SKIN = Material(30, 0.6)
FAT = Material(-90, 0.42)
MUSCLE = Material(48, 0.72)
BONE = Material(1000, 0.6)
MARROW = Material(220, 1.3)

#: Standard deviations in mm of the traits that follow weight and expression.
_DRIFT = {
    "cheek_fullness": 0.7,
    "double_chin": 1.0,
    "neck_girth": 1.0,
    "lip_fullness": 0.3,
    "mouth_width": 0.6,
    "mouth_forward": 0.4,
    "chin_up": 0.6,
    "brow_up": 0.4,
}


@dataclass(frozen=True)
class Person:
    """`stature` and `girth` are factors on the average body; the uptakes are in SUV."""

    shape: Shape
    stature: float
    girth: float
    cortex_uptake: float
    heart_uptake: float
    bladder_uptake: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Person:
        shape = Shape.draw(rng)
        return cls(
            shape,
            stature=shape.size * rng.uniform(0.95, 1.05),
            girth=rng.uniform(0.9, 1.2),
            cortex_uptake=rng.uniform(6, 11),
            heart_uptake=rng.uniform(1.8, 8),
            bladder_uptake=rng.uniform(8, 35),
        )

    def on_another_day(self, rng: np.random.Generator) -> Person:
        drifted = {name: getattr(self.shape, name) + rng.normal(0, spread) for name, spread in _DRIFT.items()}
        return replace(
            self,
            shape=replace(self.shape, **drifted),
            girth=self.girth + rng.normal(0, 0.01),
            cortex_uptake=self.cortex_uptake * rng.uniform(0.9, 1.1),
        )

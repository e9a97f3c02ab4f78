"""The inside of a head, in the frame of the sculpted skin."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from petveil.pipeline.phantom.canvas import AIR, Material, Part, filled
from petveil.pipeline.phantom.person import BONE, FAT, MUSCLE, SKIN, Person
from petveil.pipeline.phantom.solids import Solid, blend, ellipsoid
from petveil.pipeline.surfaces.sculpt import Blob, Shape, skin_distance

_FLUID = Material(10, 0.4)
_SKULL_MM = 6.0
_FLUID_MM = 1.5


def skin(shape: Shape) -> Solid:
    """The head and its neck."""
    envelope = [
        Blob((0, -6, 50), (88, 104, 88)),
        Blob((0, 58, -38), (72, 60, 72)),
        Blob((0, 102, -14), (16, 18, 30)),
        Blob((78, -11, 5), (12, 22, 36)),
        Blob((0, -25, -105), (66, 66, 72)),
    ]
    return replace(blend(envelope, shape), distance=partial(skin_distance, shape=shape))


def above_neck(shape: Shape) -> Solid:
    """The head alone: all above a boundary that runs from under the jaw up to the nape."""
    _, length, height = shape.stretch.tolist()

    def below_boundary(points: np.ndarray) -> np.ndarray:
        return np.clip(-68 - 0.75 / length * points[..., 1], -115, -32) * height - points[..., 2]

    return skin(shape).trimmed(below_boundary)


def brain(shape: Shape, size: float) -> Solid:
    """The brain of a head that is shown at `size`. A child's keeps 10 mm of scalp and skull over it too."""
    rise = shape.vault_height / 2
    lobes = [
        Blob((0, -12, 66 + rise), (70, 84, 56 + rise)),
        Blob((0, 42 + shape.forehead_forward, 62), (52, 42, 29), 10),
        Blob((40, 6, 16), (22, 42, 20), 10, (-12, 0, 0)),
        Blob((0, -54, 34), (52, 36, 28), 10),
        Blob((20, -45, -2), (30, 27, 21), 8),
        Blob((0, -10, 2), (13, 13, 32), 8, (-15, 0, 0)),
    ]
    return blend(lobes, shape).trimmed(skin(shape).distance, max(13.0, 12.0 / size))


def flesh(shape: Shape, frame: np.ndarray) -> Part:
    return Part(skin(shape), frame, ((0, SKIN), (2, FAT), (5.5, MUSCLE)))


def contents(person: Person, frame: np.ndarray, size: float) -> list[Part]:
    """Bones, cavities, glands and brain, in the order in which they are painted."""
    s = person.shape
    under_skin = skin(s).distance

    def part(material: Material, *blobs: Blob, depth: float = 4.0) -> Part:
        return filled(blend(blobs, s).trimmed(under_skin, depth), frame, material)

    eye_x, eye_y, eye_z = 31.5 + s.eye_spacing, s.eye_forward, 17 + s.eye_up
    bite_y, bite_z = s.mouth_forward, -47 + s.mouth_up
    mouth = Blob((0, 52 + bite_y, bite_z - 8), (20, 29, 24), carved=True)
    teeth = blend([Blob((0, 60 + bite_y, bite_z), (29, 30, 14)), mouth], s)
    layers = (
        (-_SKULL_MM - _FLUID_MM, BONE),
        (-_FLUID_MM, _FLUID),
        (0, Material(38, person.cortex_uptake)),
        (11, Material(28, 0.4 * person.cortex_uptake)),
    )
    return [
        part(
            Material(700, 0.7),
            Blob((0, 66, 24), (52, 22, 26)),
            Blob((0, 58 + bite_y, -16), (34, 30, 28), 6),
            Blob((45 + s.cheekbone_width, 56 + s.cheekbone_forward, -2 + s.cheekbone_up), (11, 16, 13), 6),
            Blob((59 + s.cheekbone_width, 28, 0), (4, 30, 5), 4),
            Blob((0, 90, 14), (7, 9, 14), 4),
            Blob((46, -10, -8), (15, 13, 15), 4),
            mouth,
        ),
        part(
            BONE,
            Blob((0, 76 + s.chin_forward, -72 + s.chin_up), (17, 8, 15)),
            Blob((30 + s.jaw_width, 44, -64 + s.chin_up / 2), (6, 42, 13), 6, (-16, 0, 26)),
            Blob((48 + s.jaw_width, 13, -32), (4.5, 15, 31), 6),
        ),
        filled(teeth.sliced((1, 0, 0), 8, 7).trimmed(under_skin, 6), frame, Material(1900, 0.2)),
        part(FAT, Blob((eye_x - 2, 62 + eye_y, eye_z), (17, 28, 16), turn=(0, 0, -12)), depth=2),
        part(Material(15, 0.3), Blob((eye_x, 66 + eye_y, eye_z), (12, 12, 12)), depth=1.5),
        part(Material(55, 3.0), Blob((eye_x - 8, 45 + eye_y, eye_z), (5, 10, 5))),
        part(Material(20, 1.7), Blob((54, -4, -32), (8, 11, 18)), Blob((26, 24, -76), (9, 13, 9))),
        part(Material(50, 3.2), Blob((15, 18, -44), (6, 7, 11))),
        part(
            AIR,
            Blob((24, 58, -14), (12, 16, 14)),
            Blob((9, 79, 40), (10, 4, 8)),
            Blob((0, 28, 6), (11, 11, 8)),
            Blob((5, 58, -6), (3.5, 36, 18)),
            Blob((0, 15, -45), (10, 7, 42)),
            depth=5,
        ),
        Part(brain(s, size), frame, layers),
        part(_FLUID, Blob((10, -6, 56), (6, 32, 9))),
    ]


def lesion(site: str, shape: Shape, rng: np.random.Generator) -> Solid:
    """A tumour 14 to 22 mm across, under the skin of one cheek or one side of the neck."""
    x, y, z = {"cheek": (42, 58, -30), "neck": (34, -12, -105)}[site]
    centre = (np.array([rng.choice([-x, x]), y, z]) + rng.uniform(-3, 3, 3)) * shape.stretch
    radius = rng.uniform(7, 11)
    return ellipsoid(centre, (radius, radius, radius)).trimmed(skin(shape).distance, 2)

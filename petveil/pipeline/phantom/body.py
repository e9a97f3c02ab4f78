"""Trunk, limbs and organs of an adult 1.7 m tall, in the frame of the head when it faces straight ahead."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from petveil.pipeline.phantom.canvas import AIR, Material, Part, filled
from petveil.pipeline.phantom.person import BONE, FAT, MARROW, MUSCLE, SKIN, Person
from petveil.pipeline.phantom.solids import Solid, blend, carry, ellipsoid, rod
from petveil.pipeline.surfaces.sculpt import Blob, Triple

#: The point in the neck about which the head turns.
NECK_PIVOT: Triple = (0, -22, -100)

#: A limb's joints in turn, each with the radius of the flesh and of the bone there.
Limb = list[tuple[ArrayLike, float, float]]


def limbs(person: Person, arms: str, head_to_body: np.ndarray) -> list[Limb]:
    """Both arms and both legs. A forearm over the face is the right one, and it follows the head."""
    flank = 172 * person.girth
    result: list[Limb] = []
    joints: list[ArrayLike]
    for side in (1, -1):
        if arms == "raised":
            joints = [(side * 150, -25, -190), (side * 135, 5, 90), (side * 25, -30, 250), (side * -25, -45, 345)]
        elif arms == "over_face" and side == 1:
            across = np.array([(150, 112, 5), (-85, 118, 28), (-180, 85, 35)]) * person.shape.stretch
            joints = [(160, -15, -200), *carry(head_to_body, across)]
        else:
            joints = [(side * 178, -28, -222), (side * (flank + 28), -45, -500), (side * (flank + 22), 0, -745)]
            joints.append((side * (flank + 14), 12, -880))
        result.append(list(zip(joints, (52, 39, 26, 22), (15, 12, 9, 6), strict=True)))
        result.append(
            [
                ((side * 88, -22, -730), 88 * person.girth, 18),
                ((side * 82, -22, -1090), 53, 20),
                ((side * 82, -42, -1220), 57, 15),
                ((side * 80, -45, -1490), 31, 14),
                ((side * 80, -55, -1535), 35, 20),
                ((side * 100, 115, -1560), 22, 7),
            ]
        )
    return result


def flesh(person: Person, limbs: list[Limb], frame: np.ndarray) -> list[Part]:
    girth = person.girth
    trunk = [
        Blob((0, -28, -150), (52, 50, 60)),
        Blob((0, -50, -172), (100, 42, 45), 30),
        Blob((0, -42, -205), (150, 58, 46), 36),
        Blob((0, -14, -345), (152 * girth, 106 * girth, 175), 36),
        Blob((0, -14, -440), (148 * girth, 104 * girth, 190), 10),
        Blob((0, -18 + 60 * (girth - 1), -520), (142 * girth, 98 * girth**1.5, 180), 20),
        Blob((0, -22, -680), (165 * girth, 98 * girth, 115), 30),
        Blob((70, -62, -725), (85 * girth, 66 * girth, 90), 20),
    ]
    solids = [blend(trunk)]
    solids += [rod(a, b, radius, end) for limb in limbs for (a, radius, _), (b, end, _) in pairwise(limb)]
    return [Part(solid, frame, ((0, SKIN), (2, FAT), (10 * girth**3, MUSCLE))) for solid in solids]


def contents(person: Person, limbs: list[Limb], frame: np.ndarray, head_to_body: np.ndarray) -> list[Part]:
    """Organs and bones, in the order in which they are painted."""
    skull_base, throat = carry(head_to_body, np.array([(0, -10, -38), (0, 14, -75)]) * person.shape.stretch)
    spine = [(skull_base, 10), ((0, -24, -105), 11), ((0, -48, -190), 13), ((0, -72, -330), 16)]
    spine += [((0, -48, -540), 21), ((0, -75, -690), 16)]
    pelvis = [
        Blob((88, -40, -610), (9, 52, 58), turn=(0, 24, -28)),
        Blob((52, 12, -722), (48, 11, 14), 14, (0, -20, -28)),
    ]
    organs: list[tuple[Solid, Material]] = [
        (blend([Blob((0, -16, -345), (130, 86, 150))]).hollowed(7).sliced((0, 0.4, 1), 26, 11), Material(500, 0.9)),
        (blend([Blob((62, -22, -325), (52, 66, 112), turn=(0, -8, 0))]), Material(-820, 0.4)),
        (ellipsoid((42, -6, -452), (82, 68, 66)), Material(58, 2.3)),
        (ellipsoid((-88, -42, -455), (26, 36, 46)), Material(48, 1.9)),
        (ellipsoid((-22, 18, -362), (56, 44, 48)), Material(45, person.heart_uptake)),
        (ellipsoid((-22, 18, -362), (42, 30, 35)), Material(42, 1.6)),
        (blend([Blob((62, -54, -535), (24, 22, 50))]), Material(35, 4.0)),
        (ellipsoid((-48, 30, -545), (34, 18, 20)), Material(-900, 0.3)),
        (ellipsoid((0, 8, -690), (36, 34, 30)), Material(8, person.bladder_uptake)),
        (rod(throat, (0, 2, -125), 7), AIR),
        (rod((0, 2, -125), (0, -18, -280), 8), AIR),
        (blend(pelvis), Material(450, 1.1)),
    ]
    bones = [rod(a, b, radius, end).sliced((0, 0, 1), 24, 19) for (a, radius), (b, end) in pairwise(spine)]
    bones += [rod((side * 20, 18, -205), (side * 150, -28, -198), 7) for side in (1, -1)]
    bones += [rod(a, b, radius, end) for limb in limbs for (a, _, radius), (b, _, end) in pairwise(limb)]
    return [
        *(filled(solid, frame, material) for solid, material in organs),
        *(Part(solid, frame, ((0, BONE), (3, MARROW))) for solid in bones),
    ]

"""Fit the average head to a face whose nose and eyes a person has marked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.sculpt import ANATOMY, rotation
from petveil.pipeline.surfaces.surface import HEAD_BOX, Skin, face_likeness, fit_head, size_of, tissue_level, turned
from petveil.terms import Modality

#: The tip of the nose, then the eyes.
FEATURES = np.array([ANATOMY["nose_tip"], ANATOMY["right_eye"], np.multiply(ANATOMY["right_eye"], (-1, 1, 1))])
#: From a newborn's head to the largest adult's.
SIZES = 0.55, 1.25
#: A fit that leaves a mark by more than this has found something else than was meant.
FARTHEST_MM = 20
#: As for a face that the search finds: the share of the skin that must lie on the template's.
LEAST_CLOSENESS = 0.62


class MarkedFace(NamedTuple):
    pose: np.ndarray
    skin: Skin
    closeness: float
    likeness: float


def fit_marked_face(source: Source, modality: Modality, levels: Levels, marks: np.ndarray) -> MarkedFace | None:
    """None if no face fits there. The eyes may be in either order."""
    starts = list(_starts(marks))
    skin = source.skin(np.vstack([transform(start, HEAD_BOX) for start in starts]), modality, levels)

    def fitted(skin: Skin, start: np.ndarray) -> MarkedFace:
        pose, closeness = fit_head(skin, start)
        return MarkedFace(pose, skin, closeness, face_likeness(skin, pose)[0])

    def is_at_the_marks(face: MarkedFace) -> bool:
        gaps = np.linalg.norm(transform(face.pose, FEATURES)[:, None] - marks, axis=-1).min(0)
        return bool(gaps.max() < FARTHEST_MM and SIZES[0] < size_of(face.pose) < SIZES[1])

    fits = filter(is_at_the_marks, (fitted(skin, start) for start in starts))
    face = max(fits, key=lambda face: face.closeness + face.likeness, default=None)
    # The face's own uptake sets its skin level better than the whole body's does.
    if face and modality not in (Modality.CT, Modality.LABEL) and (tissue := tissue_level(skin, face.pose)):
        face = fitted(replace(skin, level=(levels.air + tissue) / 2), face.pose)
    return face if face and is_at_the_marks(face) and face.closeness > LEAST_CLOSENESS else None


def _starts(marks: np.ndarray) -> Iterator[np.ndarray]:
    """Three points so close together say little of how far the head is tilted, so several tilts are tried."""
    own = FEATURES - FEATURES.mean(0)
    for ordered in (marks, marks[[0, 2, 1]]):
        centred = ordered - ordered.mean(0)
        left, _, right = np.linalg.svd(centred.T @ own)
        size = np.clip(np.linalg.norm(centred) / np.linalg.norm(own), SIZES[0] + 0.05, 1.1)
        for pitch in (0, -12, 12):
            pose = np.eye(4)
            pose[:3, :3] = size * left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
            pose = turned(pose, rotation((pitch, 0, 0)))
            pose[:3, 3] += ordered.mean(0) - transform(pose, FEATURES.mean(0))
            yield pose

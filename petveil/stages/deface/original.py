"""An audited file, or some of its frames, with what the store holds of it."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from petveil.pipeline.defacing.alignment import confirm_pose, lie_together
from petveil.pipeline.faces.examination import Examination
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.surface import HEAD_BOX, Skin
from petveil.storage.store.groups import DamagedResultError, Receipt, Store
from petveil.storage.store.heads import HeadFacts
from petveil.storage.store.results import ScanResult
from petveil.storage.store.variables import WORLD_LANDMARKS
from petveil.storage.store.volume import Volume


class Original:
    """`head` is what was found in the mean of its `frames`."""

    def __init__(self, store: Store, result: ScanResult) -> None:
        self.store, self.result = store, result
        group = store.root / "scans" / result.scan.id
        volume, head = ((group / name).receipt(result.keys[name]) for name in ("volume", "head"))
        if volume is None or head is None:
            raise DamagedResultError("the stored audit is incomplete")
        self.stored: Receipt = volume
        self.volume = Volume.of(group / "volume", volume)
        self.lattice = self.volume.layout.lattice
        self.frames = tuple(range(self.volume.layout.frames))
        self.head = HeadFacts.read(head.facts)
        # Whether the pose is sure enough to cut by: the relief says so, or the landmarks lie where it says.
        self.locates_face = not self.head.is_hollow and (
            self.head.is_located
            or (
                "none" in result.confidence
                and self.pose is not None
                and confirm_pose((group / "landmarks-none").read(WORLD_LANDMARKS), self.pose)
            )
        )

    def only(self, frames: tuple[int, ...], found: Examination) -> Self:
        """These frames, in whose mean that was found."""
        part = copy(self)
        vars(part).pop("skin", None)
        part.frames, part.head = frames, HeadFacts.of(found)
        part.locates_face = bool(found.head and found.head.is_located)
        return part

    @property
    def is_mask(self) -> bool:
        return self.result.is_mask

    @property
    def levels(self) -> Levels:
        return self.head.levels

    @property
    def pose(self) -> np.ndarray | None:
        return self.head.pose

    @property
    def source(self) -> Source:
        return self.volume.source(self.frames)

    def skin_around(self, pose: np.ndarray) -> Skin:
        skin = self.source.skin(transform(pose, HEAD_BOX), self.result.modality, self.levels)
        if self.head.lacks_equipment:
            skin = skin.without_equipment()
        return skin if self.head.skin_level is None else replace(skin, level=self.head.skin_level)

    @cached_property
    def skin(self) -> Skin:
        assert self.pose is not None
        return self.skin_around(self.pose)

    def lies_as(self, leader: Original) -> bool:
        """Checked even for a file called `no_head`: if its skin follows the leader's face, it shows that face."""
        assert leader.pose is not None
        if self.head.blank or self.head.is_hollow or (self.is_mask and not self.result.has_head):
            return False
        if self.pose is not None and self.locates_face and (gap := pose_gap(self.pose, leader.pose)) < 12:
            return gap < 2 or lie_together(leader.skin, self.skin, leader.pose)
        return lie_together(leader.skin, self.skin_around(leader.pose), leader.pose)

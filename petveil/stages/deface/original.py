"""An audited file, or some of its frames, with what the store holds of it."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from petveil.pipeline.defacing.proof import confirm_pose, share_a_frame
from petveil.pipeline.faces.examination import Examination
from petveil.pipeline.faces.modality import Levels
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.faces.source import Source
from petveil.pipeline.faces.surface import HEAD_BOX, Skin
from petveil.pipeline.grid import transform
from petveil.stages.audit.scan import head_facts
from petveil.storage.store.groups import DamagedResultError, Receipt, Store
from petveil.storage.store.results import ScanResult
from petveil.storage.store.variables import WORLD_LANDMARKS
from petveil.storage.store.volume import Volume


class Original:
    """`facts` say where its head is, in the mean of its `frames`."""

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
        self.facts: dict[str, Any] = head.facts
        # Whether the pose is sure enough to cut by: the relief says so, or the landmarks lie where it says.
        self.locates_face = not head.facts.get("is_hollow") and (
            bool(head.facts.get("is_located"))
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
        part.frames, part.facts = frames, head_facts(found)
        part.locates_face = bool(found.head and found.head.is_located)
        return part

    @property
    def is_mask(self) -> bool:
        return self.result.modality == "label"

    @property
    def levels(self) -> Levels:
        return Levels(**self.facts["levels"])

    @property
    def pose(self) -> np.ndarray | None:
        return np.array(self.facts["pose"]) if self.facts["pose"] else None

    @property
    def source(self) -> Source:
        return self.volume.source(self.frames)

    def skin_around(self, pose: np.ndarray) -> Skin:
        skin = self.source.skin(transform(pose, HEAD_BOX), self.result.modality, self.levels)
        if self.facts.get("is_bared"):
            skin = skin.bared()
        return replace(skin, level=self.facts.get("skin_level", skin.level))

    @cached_property
    def skin(self) -> Skin:
        assert self.pose is not None
        return self.skin_around(self.pose)

    def lies_as(self, leader: Original) -> bool:
        """Checked even for a file called `no_head`: if its skin follows the leader's face, it shows that face."""
        assert leader.pose is not None
        if self.facts["blank"] or self.facts.get("is_hollow") or (self.is_mask and not self.result.has_head):
            return False
        if self.pose is not None and self.locates_face and (gap := pose_gap(self.pose, leader.pose)) < 12:
            return gap < 2 or share_a_frame(leader.skin, self.skin, leader.pose)
        return share_a_frame(leader.skin, self.skin_around(leader.pose), leader.pose)

"""What the store keeps of an examination, in the receipt of a scan's `head`."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from petveil.pipeline.faces.examination import Examination
from petveil.pipeline.modality import Levels
from petveil.terms import Extent, Modality


@dataclass(frozen=True)
class HeadFacts:
    """Without a `pose` no head was found. The fields are those of `Examination`, its `Head`, and that one's `Skin`.

    `coverage` is the share of the face whose skin was measured. In a scan that petveil has `defaced`, the pose is its
    replacement's.
    """

    modality: Modality
    levels: Levels
    blank: bool
    pose: np.ndarray | None = None
    skin_level: float | None = None
    lacks_equipment: bool = False
    is_hollow: bool = False
    shows_face: bool = False
    is_beyond_doubt: bool = False
    is_located: bool = False
    likeness: float = 0
    closeness: float = 0
    out_of_view: float = 0
    covered: float = 0
    coverage: float = 0
    defaced: Extent | None = None

    @classmethod
    def of(cls, found: Examination) -> Self:
        if not (head := found.head):
            return cls(found.modality, found.levels, found.is_blank)
        measured = ("shows_face", "is_beyond_doubt", "is_located", "likeness", "closeness", "out_of_view", "covered")
        return cls(
            found.modality,
            found.levels,
            found.is_blank,
            head.pose,
            head.skin.level,
            head.skin.lacks_equipment,
            found.is_hollow,
            **{name: getattr(head, name) for name in measured},
        )

    @classmethod
    def read(cls, facts: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {
            "modality": Modality(facts["modality"]),
            "levels": Levels(**facts["levels"]),
            "defaced": facts["defaced"] and Extent(facts["defaced"]),
            "pose": facts["pose"] and np.array(facts["pose"]),
        }
        return cls(**facts | typed)

    def stored(self) -> dict[str, Any]:
        return asdict(self) | {"pose": None if self.pose is None else self.pose.tolist()}

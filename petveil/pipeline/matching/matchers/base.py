"""What a matcher must say about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

import numpy as np

#: From n and m flattened features to their (n, m) distances; NaN where two have too little in common to compare.
type Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]
MILLIMETRES = "millimetres"


class Denoiser(StrEnum):
    """What is done to a PET's picture before landmarks are placed on it."""

    NONE = "none"
    CLASSIC = "classic"
    DEEP = "deep"


class Runs(Enum):
    IF_CHOSEN = auto()
    #: Before and after every defacing, and in an audit if it is chosen.
    IN_EVERY_DEFACING = auto()
    #: After every defacing. It cannot be chosen, since an original scan lacks its feature.
    ONLY_AFTER_DEFACING = auto()


class Proof(Enum):
    """A matcher's part in the proof of a defacing."""

    #: It measures what a defacing is not meant to remove, and is only reported.
    NONE = auto()
    #: It must do no better than luck. It may find nothing to compare.
    AT_CHANCE = auto()
    #: It must also have compared some faces.
    MEASURED_AT_CHANCE = auto()


@dataclass(frozen=True)
class Feature:
    """One stored array of each scan. Matchers with the same feature share its blocks, which `name` names."""

    name: str
    #: The name of a variable of the store, and of the scan's result that holds it.
    array: str
    result: str
    #: Landmarks have a result for each denoiser, may be missing, and leave out the excluded studies.
    is_landmarks: bool = False
    #: A scan that shows none of the face's skin has nothing to compare.
    needs_face: bool = False
    #: Only some defaced scans have it, and those have this among their keys. The others are left out, and not missed.
    only_with_key: str | None = None

    def result_name(self, denoiser: Denoiser) -> str:
        return f"{self.result}-{denoiser}" if self.is_landmarks else self.result

    def block_name(self, denoiser: Denoiser) -> str:
        return f"{self.name}-{denoiser}" if self.is_landmarks else self.name


@dataclass(frozen=True)
class Learner:
    """How a distance is learned from a cohort. It must be a log likelihood ratio, as the estimate at scale assumes."""

    #: Makes stored features into what `fit` takes, row for row. A row must depend on its own scan alone.
    prepare: Callable[[np.ndarray], np.ndarray]
    #: From two scans of each of some people, row for row, and a gallery: what gives any queries' distances to that.
    fit: Callable[[np.ndarray, np.ndarray, np.ndarray], Callable[[np.ndarray], np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class Matcher:
    name: str
    #: Raise it when a change would alter the distances, and the stored ones are computed again.
    version: int
    #: What it compares: `queries` of each PET or defaced scan, with `gallery` of each original CT, or of other kinds.
    queries: Feature
    gallery: Feature
    #: An entry must depend on its two features alone, since the matrix is stored in tiles that outlive runs.
    distance: Distance | None = None
    #: In place of `distance`. It is fitted for each fold of patients, to the other folds' pairs.
    learner: Learner | None = None
    unit: str
    #: Ends the sentence "It compares ..." in reports.
    description: str
    #: What a match is said to have been made from.
    subject: str = "the face"
    #: The title of its panel in the figure of a defacing, if it has one.
    panel: str | None = None
    #: Whether a camera that is fixed to the scanner makes it measure pose, more than the face.
    is_swayed_by_pose: bool = False
    runs: Runs = Runs.IF_CHOSEN
    proof: Proof = Proof.AT_CHANCE
    #: The distance to faces in photos, whose framing says nothing. Without it, photos do not join the gallery.
    photo_distance: Distance | None = None

    @property
    def uses_landmarks(self) -> bool:
        return self.queries.is_landmarks

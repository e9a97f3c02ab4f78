"""The few words that every layer shares. Their values are what tables, summaries and the store hold."""

from enum import StrEnum


class Modality(StrEnum):
    CT = "CT"
    PET = "PET"
    MR = "MR"
    LABEL = "label"
    UNKNOWN = "unknown"


class Verdict(StrEnum):
    """What an audit found in a scan."""

    FACE = "face"
    HEAD = "head"
    DEFACED = "defaced"
    NO_HEAD = "no_head"
    UNASSESSED = "unassessed"


class Outcome(StrEnum):
    """What a defacing did with a scan."""

    DEFACED = "defaced"
    NO_HEAD = "no_head"
    BY_DECISION = "by_decision"
    WITHHELD = "withheld"


class Extent(StrEnum):
    """How much a defacing replaces, the least first."""

    SKIN = "skin"
    FACE = "face"
    HEAD = "head"

    @property
    def rank(self) -> int:
        return list(Extent).index(self)

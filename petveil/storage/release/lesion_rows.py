"""What a release records of each marked lesion."""

from typing import TypedDict


class Lesion(TypedDict):
    """`lesion` is its number in the mask."""

    lesion: int
    in_face: bool
    mask_ml: float


class MeasuredLesion(Lesion):
    """In a PET: its SUVmax, SUVmean and volume, in the original and in the file as written."""

    max_before: float
    max_after: float
    max_change: float
    mean_before: float
    mean_after: float
    mean_change: float
    ml_before: float
    ml_after: float
    ml_change: float

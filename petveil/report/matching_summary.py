"""The parts of `summary.json` about scans other than a PET and its CT, and about galleries larger than the cohort."""

from typing import TypedDict

from petveil.pipeline.matching.ranks import TopRate
from petveil.terms import Modality


class PairingRates[Rates](TypedDict):
    """How each matcher did with queries of one modality and a gallery of another, or of the same at another visit."""

    query: Modality
    gallery: Modality
    across_visits: bool
    matching: list[Rates]
    not_learned: str | None


class EstimatedRate(TopRate):
    gallery: int


class AtScale(TypedDict):
    """Estimates, and no measurements, of one matcher's top-1 in galleries larger than the `measured_among`."""

    matcher: str
    query: Modality
    gallery: Modality
    across_visits: bool
    measured_among: int
    estimates: list[EstimatedRate]

"""The parts of an audit's summary that repeat the published study."""

from typing import NotRequired, TypedDict

from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.pipeline.matching.ranks import Rate, TopRates


class ExclusionCounts(TypedDict):
    studies: int
    excluded: dict[str, int]
    unpaired: int
    kept: int
    waived: list[str]


class PhotoCounts(TypedDict):
    faces: int
    no_face: int
    unreadable: int
    other_files: int


class TrainedFold(TypedDict):
    fold: int
    patients: int
    curves: dict[str, list[float]]
    denoised: int


class Training(TypedDict, total=False):
    """Either why the deep denoiser was `skipped`, or all the rest."""

    skipped: str
    imported: bool
    trained_now: int
    held_out_checked: bool
    seen_by_every_model: int
    folds: list[TrainedFold]


class PlacementRow(TypedDict):
    """Of a denoiser, or of the control. The well placed are given for each limit of error, in percent."""

    denoiser: str
    studies: int
    misses: int
    placed: Rate
    well_placed: dict[str, Rate]
    well_placed_without_misses: dict[str, Rate] | None


class Placement(TypedDict):
    ct_placed: Rate
    rows: list[PlacementRow]


class InGallery(TypedDict):
    gallery: int
    top: TopRates
    top_without_misses: TopRates | None


class AtGallerySize(TypedDict):
    gallery: int
    top: dict[str, float]


class Beaten(TypedDict):
    """How often a given other patient, a given photo, or any photo is nearer than the own CT."""

    by_a_patient: float
    by_a_photo: float
    by_any_photo: float


class Retrieval(TypedDict):
    matcher: str
    denoiser: Denoiser
    queries: int
    one_fold: InGallery
    by_gallery_size: list[AtGallerySize]
    beaten: Beaten | None


class Likeness(TypedDict):
    """Of a denoiser, or of the control."""

    denoiser: str
    gallery: int
    first: Rate
    median_rank: float
    own: float
    nearest_stranger: float


class Histogram(TypedDict):
    counts: list[int]
    median: float


class Intensities(TypedDict):
    """The studies' means in one unit, over each choice of voxels."""

    edges: list[float]
    series: dict[str, Histogram]
    threshold_above_soft_tissue: NotRequired[int]


class Objectives(TypedDict):
    placement: Placement | None
    retrieval: list[Retrieval]
    likeness: list[Likeness] | None
    intensities: dict[str, Intensities] | None

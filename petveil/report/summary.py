"""The shape of `summary.json`, which `audit` and `deface` also return. Reports are written from it alone."""

from enum import StrEnum
from typing import Any, NotRequired, TypedDict, TypeIs

from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.pipeline.matching.ranks import Rate, TopRates
from petveil.report.matching_summary import AtScale, PairingRates
from petveil.report.paper_summary import ExclusionCounts, Objectives, PhotoCounts, Training
from petveil.terms import Modality, Outcome, Verdict


class Stage(StrEnum):
    """Whether a comparison's queries are the originals or their defaced copies."""

    BEFORE = "before"
    AFTER = "after"


class MatchRates(TypedDict):
    """How one matcher did. A query that it could not compare is a miss. Only a defacing has `stage` and `query`."""

    matcher: str
    denoiser: Denoiser
    gallery: int
    queries: int
    patients: int
    misses: int
    median_rank: float | None
    top: TopRates
    top_without_misses: TopRates | None
    photos: NotRequired[int]
    without_photos: NotRequired[MatchRates]
    stage: NotRequired[Stage]
    query: NotRequired[Modality]


class CohortCounts(TypedDict):
    layout: str
    files: int
    studies: int
    patients: int
    other_files: int
    grouping_is_guessed: bool


class HiddenText(TypedDict):
    files: int
    fields: dict[str, int]


class LandmarksPlaced(Rate):
    modality: Modality
    denoiser: Denoiser
    studies: int


class Separation(TypedDict):
    """Histograms of each PET's distance to its own CT, and to the nearest other patient's."""

    edges_mm: list[float]
    own: list[int]
    stranger: list[int]


class RunCounts(TypedDict):
    """Files worked on in this run, files whose stored result stood, and of all files those that failed or wait."""

    computed: int
    reused: int
    failed: int
    waiting: int


class RunFacts(RunCounts):
    date: str
    tiles: int
    seconds: float


class CohortFindings(TypedDict):
    """What an audit and a defacing both say of the original scans."""

    format: int
    version: str
    synthetic: bool
    cohort: CohortCounts
    verdicts: dict[Verdict, int]
    modalities: dict[Modality, dict[Verdict, int]]
    patients_with_face: int
    flags: dict[str, int]
    unassessed: dict[str, int]
    hidden_text: HiddenText
    landmarks: list[LandmarksPlaced]
    matching: list[MatchRates]
    matching_other_studies: list[MatchRates]
    no_matching: str | None
    not_learned: str | None
    separation: Separation | None
    settings: dict[str, Any]


class AuditSummary(CohortFindings):
    pairings: list[PairingRates[MatchRates]]
    at_scale: list[AtScale]
    exclusions: ExclusionCounts | None
    objectives: Objectives | None
    training: Training | None
    photos: PhotoCounts | None
    run: RunFacts


class LandmarksAfter(TypedDict):
    """The share of defaced files on which landmarks were placed, if there was any file to try."""

    files: int
    rate: NotRequired[float]
    low: NotRequired[float]
    high: NotRequired[float]


class Spread(TypedDict):
    scans: int
    median: float
    largest: float


class Changes(TypedDict):
    """A largest change is None where nothing was measured."""

    voxels: int
    median_ml: int
    tissue_ml: Spread | None
    deepest_mm: Spread | None
    water_equivalent_mm: Spread | None
    brains_measured: int
    largest_change_in_brain_mean: float | None
    lesions_measured: int
    pets_without_lesions_measured: int
    largest_change_in_lesion_max: float | None
    largest_change_in_lesion_mean: float | None
    largest_change_in_lesion_ml: float | None
    studies_with_a_lesion_in_the_face: int
    studies_with_several_frames: int


class ReleaseFindings(TypedDict):
    outcomes: dict[Outcome, int]
    withheld: dict[str, int]
    verdicts_after: dict[Verdict | None, int]
    landmarks_after: LandmarksAfter
    changes: Changes
    unheeded_masks: int
    left_out: int
    set_aside: int


class CohortProof(TypedDict):
    """If either is true, the defaced files are held back."""

    faces_still_match: bool
    matching_unmeasured: bool


class DecisionCounts(TypedDict):
    """Scans; but `kept` and `replaced` count uptakes and labels. Those `released` by a person are not proven.

    A person `agreed` to the release of a scan that had passed. `unread` ones were released, and cannot be read now.
    """

    awaiting: int
    released: int
    released_with_face: int
    rejected: int
    agreed: int
    faces_marked: int
    kept: int
    replaced: int
    lapsed: int
    unread: int


class TableFacts(TypedDict):
    """Of the clinical table. `lines_without_scans` are the first such lines of the user's file."""

    columns: list[str]
    date_columns: list[str]
    rows: int
    rows_without_scans: int
    lines_without_scans: list[int]
    rows_of_unreleased: int
    patients_without_rows: int


class SignatureFacts(TypedDict):
    """`void` says why the latest signature no longer holds."""

    date: str
    manifest: str
    void: str | None


class ReleaseFacts(ReleaseFindings, CohortProof):
    decisions: DecisionCounts
    table: TableFacts | None
    signature: SignatureFacts | None
    held_back: int
    kept_from_earlier: int
    pruned: int


class DefaceSummary(CohortFindings, ReleaseFacts):
    run: RunFacts


type Summary = AuditSummary | DefaceSummary


def is_defacing(summary: Summary) -> TypeIs[DefaceSummary]:
    return "outcomes" in summary

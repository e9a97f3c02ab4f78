"""Who is matched against whom. A series is one matcher and denoiser over one set of queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from petveil.pipeline.matching.ranks import top_rates
from petveil.settings import Settings
from petveil.storage.blocks import Member
from petveil.storage.results import ScanResult, representatives

SURFACE_MATCHERS = ("surface", "head")
FEWEST_PATIENTS = 2
MATCH_COLUMNS = (
    "path",
    "matcher",
    "denoiser",
    "rank",
    "gallery",
    "rank_other_study",
    "distance",
    "nearest_stranger",
    "note",
)


@dataclass(frozen=True)
class Entry:
    """One study's face. Without a member, nothing could be measured on it, and as a query it is a miss."""

    patient: str
    study: str
    path: str
    member: Member | None

    @classmethod
    def of(cls, result: ScanResult, member: Member | None) -> "Entry":
        return cls(result.scan.patient, result.scan.study, result.scan.path, member)


@dataclass(frozen=True)
class Side:
    """The queries or the gallery. `name` is that of its blocks in the store."""

    name: str
    entries: list[Entry]


@dataclass(frozen=True)
class Series:
    matcher: str
    denoiser: str
    queries: Side
    gallery: Side

    @property
    def name(self) -> str:
        return f"{self.matcher}.{self.queries.name}"

    @property
    def gallery_size(self) -> int:
        return len({entry.patient for entry in self.gallery.entries if entry.member})


@dataclass(frozen=True)
class Match:
    """See `rank_by_patient`. None is a miss, or nothing to compare with."""

    query: Entry
    rank: int | None = None
    rank_other_study: int | None = None
    own: float | None = None
    other_study: float | None = None
    stranger: float | None = None


def why_no_matching(results: Sequence[ScanResult]) -> str | None:
    pets, cts = ({r.scan.patient for r in representatives(results, modality)} for modality in ("PET", "CT"))
    if not pets or not cts:
        missing = "neither a PET nor a CT" if pets == cts else "no CT" if pets else "no PET"
        return f"Matching compares PETs with CTs, and {missing} in this cohort shows a head."
    if pets.isdisjoint(cts):
        return (
            "No patient has both a PET and a CT that show a head. If some should, say whose each file is in a manifest."
        )
    if len(cts) < FEWEST_PATIENTS:
        return "Only one patient has a CT that shows a head, so there is no one to tell them apart from."
    return None


def audit_series(results: Sequence[ScanResult], settings: Settings) -> list[Series]:
    if why_no_matching(results):
        return []
    pets, cts = representatives(results, "PET"), representatives(results, "CT")
    return [
        Series(matcher, denoiser, side_of(pets, "PET", matcher, denoiser), side_of(cts, "CT", matcher, "none"))
        for matcher in settings.matchers
        for denoiser in (("none",) if matcher in SURFACE_MATCHERS else settings.denoise)
    ]


def side_of(results: Sequence[ScanResult], modality: str, matcher: str, denoiser: str) -> Side:
    stage = "head" if matcher in SURFACE_MATCHERS else f"landmarks-{denoiser}"

    def member(result: ScanResult) -> Member | None:
        measured = result.coverage > 0 or matcher == "head" if stage == "head" else denoiser in result.confidence
        return Member(f"scans/{result.scan.id}/{stage}", result.keys[stage]) if measured else None

    name = f"{modality}-{matcher if stage == 'head' else stage}"
    return Side(name, [Entry.of(result, member(result)) for result in results])


def summarise(series: Series, matches: Sequence[Match], *, other_studies: bool = False) -> dict[str, Any] | None:
    """Rates over the queries that have a CT to be found: in their own study, or else in another of their patient's."""
    partners = _partners(series)
    asked = [
        match
        for match in matches
        if (
            partners[match.query.patient] - {match.query.study}
            if other_studies
            else match.query.study in partners[match.query.patient]
        )
    ]
    if not asked:
        return None
    ranks = [match.rank_other_study if other_studies else match.rank for match in asked]
    patients = [match.query.patient for match in asked]
    ranked = [rank for rank in ranks if rank]
    ranked_patients = [patient for rank, patient in zip(ranks, patients, strict=True) if rank]
    return {
        "matcher": series.matcher,
        "denoiser": series.denoiser,
        "gallery": series.gallery_size,
        "queries": len(asked),
        "patients": len(set(patients)),
        "misses": len(asked) - len(ranked),
        "median_rank": median(ranked) if ranked else None,
        "top": top_rates(ranks, patients, series.gallery_size),
        "top_without_misses": top_rates(ranked, ranked_patients, series.gallery_size) if ranked else None,
    }


def match_rows(series: Series, matches: Sequence[Match]) -> Iterator[dict[str, Any]]:
    partners, gallery = _partners(series), series.gallery_size
    for match in matches:
        query = match.query
        if query.study not in partners[query.patient]:
            note = "its study has no CT that shows a head, so it is not counted"
        elif match.rank is None:
            own = "its CT" if query.member else "it"
            note = (
                "too little of the face is in both scans"
                if series.matcher in SURFACE_MATCHERS
                else f"{own} has no landmarks"
            )
        else:
            note = ""
        yield {
            "path": query.path,
            "matcher": series.matcher,
            "denoiser": series.denoiser,
            "rank": match.rank,
            "gallery": gallery,
            "rank_other_study": match.rank_other_study,
            "distance": _rounded(match.own),
            "nearest_stranger": _rounded(match.stranger),
            "note": note,
        }


def _partners(series: Series) -> defaultdict[str, set[str]]:
    studies = defaultdict(set)
    for entry in series.gallery.entries:
        studies[entry.patient].add(entry.study)
    return studies


def _rounded(distance: float | None) -> float | None:
    return None if distance is None else float(f"{distance:.4g}")

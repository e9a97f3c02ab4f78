"""Who is matched against whom. A comparison is one matcher and denoiser over one set of queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple, TypedDict

from petveil.pipeline.matching.learning import FEWEST_TO_LEARN_FROM, own_pairs
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser, Feature, Matcher
from petveil.pipeline.matching.matchers.placement import PLACEMENT
from petveil.pipeline.matching.ranks import top_rates
from petveil.report.paper_summary import (
    PhotoCounts,
)
from petveil.report.summary import (
    MatchRates,
)
from petveil.settings import Settings
from petveil.storage.store.blocks import Block, Member
from petveil.storage.store.results import ScanResult, representatives
from petveil.terms import Modality, Verdict

FEWEST_PATIENTS = 2
#: Too little to recognise, a strip from the eyes up or the mouth down still matches if it is this large and face-like.
LEAST_COVERAGE, LEAST_LIKENESS = 0.12, 0.68
#: Two scans of a study show the same part of a face if their coverage differs by less.
SAME_VIEW = 0.15


class MatchRow(TypedDict):
    """A row of `matches.csv`."""

    path: str
    matcher: str
    denoiser: Denoiser
    rank: int | None
    gallery: int
    rank_without_photos: int | None
    rank_other_study: int | None
    distance: float | None
    nearest_stranger: float | None
    note: str


MATCH_COLUMNS = tuple(MatchRow.__annotations__)


@dataclass(frozen=True)
class Entry:
    """One study's face. Without a member, nothing could be measured on it, and as a query it is a miss."""

    patient: str
    study: str
    path: str
    member: Member | None

    @classmethod
    def of(cls, result: ScanResult, member: Member | None) -> Entry:
        return cls(result.scan.patient, result.scan.study, result.scan.path, member)


@dataclass(frozen=True)
class Side:
    """The queries or the gallery. `name` is that of its blocks in the store."""

    name: str
    entries: list[Entry]


@dataclass(frozen=True)
class Photos:
    """The blocks of nameless faces that join a gallery, one face for each photo; and the files that gave none."""

    blocks: tuple[Block, ...] = ()
    faces: int = 0
    no_face: int = 0
    unreadable: int = 0
    other_files: int = 0

    def summary(self) -> PhotoCounts:
        return PhotoCounts(
            faces=self.faces, no_face=self.no_face, unreadable=self.unreadable, other_files=self.other_files
        )


class Pairing(NamedTuple):
    query: Modality
    gallery: Modality


PET_AGAINST_CT = Pairing(Modality.PET, Modality.CT)


@dataclass(frozen=True)
class Comparison:
    """A matcher that learns does so from `examples`: original scans, each with its patient's in the gallery."""

    matcher: Matcher
    denoiser: Denoiser
    queries: Side
    gallery: Side
    photos: Photos = Photos()
    pairing: Pairing = PET_AGAINST_CT
    examples: Side | None = None

    @property
    def name(self) -> str:
        against = "" if self.pairing.gallery == Modality.CT else f".{self.pairing.gallery}"
        return f"{self.matcher.name}.{self.queries.name}{against}"

    def pairs_with(self, scans: Side) -> list[tuple[Entry, Entry]]:
        """Measured scans of that side, each with one of its patient's in the gallery, other than itself."""
        left, right = ([entry for entry in side.entries if entry.member] for side in (scans, self.gallery))
        labels = ([(entry.patient, entry.study) for entry in entries] for entries in (left, right))
        return [(left[i], right[j]) for i, j in own_pairs(*labels, within_studies=scans.name != self.gallery.name)]

    @property
    def gallery_size(self) -> int:
        """In patients, without the photos."""
        return len({entry.patient for entry in self.gallery.entries if entry.member})


@dataclass(frozen=True)
class Match:
    """See `rank_by_patient`. None is a miss, or nothing to compare with. Ranks are among patients."""

    query: Entry
    rank: int | None = None
    rank_other_study: int | None = None
    own: float | None = None
    other_study: float | None = None
    stranger: float | None = None
    photos_nearer: int | None = None
    photos_nearer_other_study: int | None = None

    def rank_with_photos(self, other_studies: bool = False) -> int | None:
        if other_studies:
            return self.rank_other_study and self.rank_other_study + (self.photos_nearer_other_study or 0)
        return self.rank and self.rank + (self.photos_nearer or 0)


def contenders(results: Sequence[ScanResult], modality: Modality) -> list[ScanResult]:
    """For each study, the file that stands for it in matching, if any shows some of a face.

    The average head is fitted to a crown or a trunk too, and the skin that it finds there is no one's face. A noisy
    scan stays in if it has the view of a clearer one of its study, or the rates would be of the easy scans alone.
    """
    clear = defaultdict(list)
    for result in results:
        is_strip = result.coverage > LEAST_COVERAGE and result.likeness > LEAST_LIKENESS
        if result.verdict == Verdict.FACE or result.confidence or is_strip:
            clear[result.scan.patient, result.scan.study].append(result.coverage)

    def has_clear_view(result: ScanResult) -> bool:
        return any(abs(result.coverage - other) < SAME_VIEW for other in clear[result.scan.patient, result.scan.study])

    return representatives(filter(has_clear_view, results), modality)


def why_no_matching(results: Sequence[ScanResult]) -> str | None:
    pets, cts = ({r.scan.patient for r in contenders(results, modality)} for modality in (Modality.PET, Modality.CT))
    if not pets or not cts:
        missing = "neither a PET nor a CT" if pets == cts else "no CT" if pets else "no PET"
        return f"Matching compares PETs with CTs, and {missing} in this cohort shows a face."
    if pets.isdisjoint(cts):
        return (
            "No patient has both a PET and a CT that show a face. If some should, say whose each file is in a manifest."
        )
    if len(cts) < FEWEST_PATIENTS:
        return "Only one patient has a CT that shows a face, so there is no one to tell them apart from."
    return None


def audit_comparisons(
    results: Sequence[ScanResult],
    settings: Settings,
    kept: Sequence[ScanResult] | None = None,
    photos: Photos = Photos(),
) -> list[Comparison]:
    """Exclusions and photos concern the landmark matchers alone: `kept` are the results that those compare."""
    comparisons = []
    for matcher in (MATCHERS[name] for name in settings.matchers):
        if not why_no_matching(chosen := kept if matcher.uses_landmarks and kept is not None else results):
            pets, cts = contenders(chosen, Modality.PET), contenders(chosen, Modality.CT)
            gallery = side_of(cts, Modality.CT, matcher.gallery)
            comparisons += [
                Comparison(
                    matcher,
                    denoiser,
                    side_of(pets, Modality.PET, matcher.queries, denoiser),
                    gallery,
                    photos if matcher.photo_distance else Photos(),
                )
                for denoiser in (map(Denoiser, settings.denoise) if matcher.uses_landmarks else [Denoiser.NONE])
                if any(matcher.queries.result_name(denoiser) in pet.keys for pet in pets)
            ]
    return [ready for comparison in comparisons if (ready := with_examples(comparison))]


def with_examples(comparison: Comparison, choices: Sequence[Side] = ()) -> Comparison | None:
    """Ready to run, or None if its matcher learns and has too little to learn from.

    It learns from the first of the `choices` that has enough pairs, or by default from its own queries.
    """
    if not comparison.matcher.learner:
        return comparison
    for side in choices or [comparison.queries]:
        if patients_with_pairs(comparison, side) >= FEWEST_TO_LEARN_FROM:
            return replace(comparison, examples=side)
    return None


def taught_by_originals(comparison: Comparison, modality: Modality, results: Sequence[ScanResult]) -> Comparison | None:
    """`with_examples`, for defaced queries of this modality. The question is whether the face is left in them.

    A model of defaced scans would learn the head's build instead, which the scalp gives away in any case.
    """
    if not comparison.matcher.learner:
        return comparison
    kinds = dict.fromkeys((modality, Modality.PET, Modality.CT))
    return with_examples(
        comparison, [side_of(contenders(results, kind), kind, comparison.matcher.gallery) for kind in kinds]
    )


def patients_with_pairs(comparison: Comparison, scans: Side) -> int:
    return len({scan.patient for scan, _ in comparison.pairs_with(scans)})


def placement_comparisons(by_landmarks: Sequence[Comparison]) -> list[Comparison]:
    return list({one.denoiser: replace(one, matcher=PLACEMENT, photos=Photos()) for one in by_landmarks}.values())


def paired(results: Sequence[ScanResult]) -> list[tuple[ScanResult, ScanResult]]:
    """The PET and the CT of each study in which both show a face."""
    cts = {(ct.scan.patient, ct.scan.study): ct for ct in contenders(results, Modality.CT)}
    return [
        (pet, ct) for pet in contenders(results, Modality.PET) if (ct := cts.get((pet.scan.patient, pet.scan.study)))
    ]


def result_path(result: ScanResult, name: str) -> str:
    """What the deep denoiser makes depends on other patients, so it is stored apart from the scan's own results."""
    return f"{'denoised' if name == f'landmarks-{Denoiser.DEEP}' else 'scans'}/{result.scan.id}/{name}"


def side_of(
    results: Sequence[ScanResult], modality: Modality, feature: Feature, denoiser: Denoiser = Denoiser.NONE
) -> Side:
    name = feature.result_name(denoiser)

    def member(result: ScanResult) -> Member | None:
        if (feature.is_landmarks and denoiser not in result.confidence) or (feature.needs_face and not result.coverage):
            return None
        return Member(result_path(result, name), result.keys[name])

    return Side(f"{modality}-{feature.block_name(denoiser)}", [Entry.of(result, member(result)) for result in results])


def counted(comparison: Comparison, matches: Sequence[Match], *, other_studies: bool = False) -> list[Match]:
    """The queries that have a scan to be found: in their own study, or else in another of their patient's."""
    partners = _partners(comparison)
    if other_studies:
        return [match for match in matches if partners[match.query.patient] - {match.query.study}]
    if comparison.queries.name == comparison.gallery.name:  # each would find itself
        return []
    return [match for match in matches if match.query.study in partners[match.query.patient]]


def summarise(comparison: Comparison, matches: Sequence[Match], *, other_studies: bool = False) -> MatchRates | None:
    """Rates over the counted queries. With photos, `without_photos` is the same entry among patients alone."""
    if not (asked := counted(comparison, matches, other_studies=other_studies)):
        return None
    patients = [match.query.patient for match in asked]

    def entry(ranks: list[int | None], gallery: int) -> MatchRates:
        ranked = [rank for rank in ranks if rank]
        ranked_patients = [patient for rank, patient in zip(ranks, patients, strict=True) if rank]
        return {
            "matcher": comparison.matcher.name,
            "denoiser": comparison.denoiser,
            "gallery": gallery,
            "queries": len(asked),
            "patients": len(set(patients)),
            "misses": len(asked) - len(ranked),
            "median_rank": median(ranked) if ranked else None,
            "top": top_rates(ranks, patients, gallery),
            "top_without_misses": top_rates(ranked, ranked_patients, gallery) if ranked else None,
        }

    alone = entry([match.rank_other_study if other_studies else match.rank for match in asked], comparison.gallery_size)
    if not (photos := comparison.photos.faces):
        return alone
    among_photos = entry([match.rank_with_photos(other_studies) for match in asked], comparison.gallery_size + photos)
    return among_photos | {"photos": photos, "without_photos": alone}


def match_rows(comparison: Comparison, matches: Sequence[Match]) -> Iterator[MatchRow]:
    partners, gallery = _partners(comparison), comparison.gallery_size + comparison.photos.faces
    for match in matches:
        query = match.query
        if query.study not in partners[query.patient]:
            note = "its study has no CT that shows a face, so it is not counted"
        elif match.rank is None:
            own = "its CT" if query.member else "it"
            note = (
                f"{own} has no landmarks"
                if comparison.matcher.uses_landmarks
                else "too little of the face is in both scans"
            )
        else:
            note = ""
        yield {
            "path": query.path,
            "matcher": comparison.matcher.name,
            "denoiser": comparison.denoiser,
            "rank": match.rank_with_photos(),
            "gallery": gallery,
            "rank_without_photos": match.rank,
            "rank_other_study": match.rank_with_photos(other_studies=True),
            "distance": _rounded(match.own),
            "nearest_stranger": _rounded(match.stranger),
            "note": note,
        }


def _partners(comparison: Comparison) -> defaultdict[str, set[str]]:
    studies = defaultdict(set)
    for entry in comparison.gallery.entries:
        studies[entry.patient].add(entry.study)
    return studies


def _rounded(distance: float | None) -> float | None:
    return None if distance is None else float(f"{distance:.4g}")

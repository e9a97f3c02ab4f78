"""The part of the proof that concerns the whole cohort: no defaced face leads back to its original CT."""

from collections.abc import Iterable, Sequence

from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Proof
from petveil.report.headline import harmless_rate, luck_of
from petveil.report.summary import (
    CohortProof,
    MatchRates,
    Stage,
)
from petveil.stages.audit.comparisons import FEWEST_PATIENTS
from petveil.storage.release.folder import Release
from petveil.terms import Outcome

#: A rate after defacing condemns the copy if scans with no face left would reach it less often than this.
LUCK = 0.001
#: Fewer could all be found by luck, so it would prove nothing to measure them.
FEWEST_TO_TELL = 5
STILL_MATCH = "held back, since the cohort's defaced faces still match more often than luck can explain"
UNMEASURED = "held back, since the cohort's defaced faces could not be compared with the originals"


def cohort_proof(same_study: Sequence[MatchRates], other_studies: Sequence[MatchRates]) -> CohortProof:
    return {
        "faces_still_match": faces_still_match([*same_study, *other_studies]),
        "matching_unmeasured": matching_unmeasured(same_study or other_studies),
    }


def faces_still_match(entries: Sequence[MatchRates]) -> bool:
    """By an exact binomial test, since three lucky guesses lift the 95% interval above chance in one cohort of 12."""
    return any(
        luck_of(entry, harmless_rate(entry)) < LUCK
        for entry in entries
        if entry["stage"] == Stage.AFTER and MATCHERS[entry["matcher"]].proof != Proof.NONE
    )


def matching_unmeasured(entries: Sequence[MatchRates]) -> bool:
    """Whether there were patients to tell apart, and yet a matcher that must compare faces compared none.

    Not every matcher must, since a defaced scan is meant to have no landmarks.
    """
    asked = [entry for entry in entries if entry["stage"] == Stage.AFTER and entry["gallery"] >= FEWEST_PATIENTS]
    return any(
        _compared_nothing([entry for entry in asked if entry["matcher"] == name])
        for name, matcher in MATCHERS.items()
        if matcher.proof == Proof.MEASURED_AT_CHANCE
    )


def _compared_nothing(asked: list[MatchRates]) -> bool:
    """In any modality, or in one that has enough patients to tell."""
    missed = [entry for entry in asked if entry["misses"] == entry["queries"]]
    return bool(missed) and (missed == asked or any(entry["patients"] >= FEWEST_TO_TELL for entry in missed))


def held_back(releases: Iterable[Release]) -> set[str]:
    """The ids of the files that a failed matching keeps out: those defaced, and the rest of their studies."""
    passed = [(release.original.scan, release.outcome) for release in releases if release.path]
    studies = {(scan.patient, scan.study) for scan, outcome in passed if outcome == Outcome.DEFACED}
    return {scan.id for scan, _ in passed if (scan.patient, scan.study) in studies}

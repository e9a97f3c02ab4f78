"""The part of the proof that concerns the whole cohort: no defaced face leads back to its original CT."""

from collections.abc import Iterable, Sequence

from petveil.report.headline import Entry, luck_of
from petveil.stages.audit.comparisons import FEWEST_PATIENTS
from petveil.storage.release.folder import Release
from petveil.terms import Outcome

#: A rate after defacing condemns the copy if guessing would reach it less often than this.
LUCK = 0.001
#: Fewer could all be found by luck, so it would prove nothing to measure them.
FEWEST_TO_TELL = 5
STILL_MATCH = "held back, since the cohort's defaced faces still match more often than luck can explain"
UNMEASURED = "held back, since the cohort's defaced faces could not be compared with the originals"


def faces_still_match(entries: Sequence[Entry]) -> bool:
    """By an exact binomial test, since three lucky guesses lift the 95% interval above chance in one cohort of 12.

    The `head` matcher is left out: it measures what defacing is not meant to remove.
    """
    return any(luck_of(entry) < LUCK for entry in entries if entry["stage"] == "after" and entry["matcher"] != "head")


def matching_unmeasured(entries: Sequence[Entry]) -> bool:
    """Whether there were patients to tell apart, and yet the surface matcher compared no face, or none of a modality.

    Only that matcher counts, since a defaced scan is meant to have no landmarks.
    """
    asked = [
        e for e in entries if e["stage"] == "after" and e["matcher"] == "surface" and e["gallery"] >= FEWEST_PATIENTS
    ]
    missed = [entry for entry in asked if entry["misses"] == entry["queries"]]
    return bool(missed) and (missed == asked or any(entry["patients"] >= FEWEST_TO_TELL for entry in missed))


def held_back(releases: Iterable[Release]) -> set[str]:
    """The ids of the files that a failed matching keeps out: those defaced, and the rest of their studies."""
    passed = [(release.original.scan, release.outcome) for release in releases if release.path]
    studies = {(scan.patient, scan.study) for scan, outcome in passed if outcome == Outcome.DEFACED}
    return {scan.id for scan, _ in passed if (scan.patient, scan.study) in studies}

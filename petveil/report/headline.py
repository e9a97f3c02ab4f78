"""Which rate leads, and what it supports, in a report and in the terminal alike."""

from collections.abc import Sequence

from petveil.pipeline.matching.learning import FEWEST_TO_LEARN_FROM
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Proof
from petveil.report.paper_summary import (
    Retrieval,
)
from petveil.report.summary import (
    CohortFindings,
    MatchRates,
    Stage,
)

#: A link is claimed if guessing would reach its rate less often than this: one tail of a 95% interval.
LUCK_OF_A_LINK = 0.025
#: A defacing keeps the head's rough build, which is no face but finds about twice what guessing does. In a large
#: cohort that beats luck. So defaced scans may find this many times what guessing does, but no more than this rate.
HARMLESS_TIMES_CHANCE, HARMLESS_RATE = 10, 0.01


def main_entries(summary: CohortFindings) -> list[MatchRates]:
    """The rates within each study, or else those across a patient's studies."""
    return summary["matching"] or summary["matching_other_studies"]


def galleries_of(row: Retrieval, matching: Sequence[MatchRates]) -> tuple[MatchRates, MatchRates | None]:
    """The same matcher's and denoiser's rates among all CTs, and among those and the photos, if there are any."""
    entry = next(e for e in matching if (e["matcher"], e["denoiser"]) == (row["matcher"], row["denoiser"]))
    return (entry["without_photos"], entry) if "without_photos" in entry else (entry, None)


def is_measured(entry: MatchRates) -> bool:
    """Where every query is a miss, the rate of 0 says nothing about the faces."""
    return entry["misses"] < entry["queries"]


def strongest(entries: Sequence[MatchRates]) -> MatchRates | None:
    """An audit answers for the best that anyone could do, not for the average matcher or the largest gallery."""
    among_patients = [entry | entry.get("without_photos", entry) for entry in entries if is_measured(entry)]
    return max(among_patients, key=lambda entry: (shows_link(entry), _lead_of(entry)), default=None)


def best_of_stage(entries: Sequence[MatchRates], stage: Stage, *, by_head: bool = False) -> MatchRates | None:
    """Before or after defacing; by the face, or by the matchers of what a defacing leaves of the head."""
    return strongest(_of_stage(entries, stage, by_head))


def beats_guessing(entry: MatchRates | None) -> bool:
    """By however little, and perhaps by luck."""
    return entry is not None and round(_lead_of(entry), 9) > 0


def shows_link(entry: MatchRates | None) -> bool:
    """The interval alone is too bold for a few patients: it clears two hits in two among three, a luck of 1 in 9."""
    return entry is not None and luck_of(entry) < LUCK_OF_A_LINK


def _lead_of(entry: MatchRates) -> float:
    return entry["top"]["1"]["rate"] - entry["top"]["1"]["chance"]


def luck_of(entry: MatchRates, expected: float | None = None) -> float:
    """The binomial's upper tail at the `expected` rate, or at chance, in the form that takes a share of a hit."""
    from scipy.special import betainc

    first = entry["top"]["1"]
    expected = expected or first["chance"]
    if first["low"] <= expected:
        return 1
    hits = first["rate"] * entry["patients"]
    return float(betainc(hits, entry["patients"] - hits + 1, expected))


def harmless_rate(entry: MatchRates) -> float:
    """The top-1 that scans may reach with no face left in them. Up to 100 patients, it is chance."""
    chance = entry["top"]["1"]["chance"]
    return max(chance, min(HARMLESS_TIMES_CHANCE * chance, HARMLESS_RATE))


def needs_a_look(entry: MatchRates | None) -> bool:
    """After defacing. Among a few patients no test can tell; among many, some matcher nearly always has a lucky hit."""
    if entry is None or entry["patients"] < FEWEST_TO_LEARN_FROM:
        return beats_guessing(entry)
    return luck_of(entry, harmless_rate(entry)) < LUCK_OF_A_LINK


def _of_stage(entries: Sequence[MatchRates], stage: Stage, by_head: bool) -> list[MatchRates]:
    return [
        entry
        for entry in entries
        if entry["stage"] == stage and (MATCHERS[entry["matcher"]].proof == Proof.NONE) == by_head
    ]

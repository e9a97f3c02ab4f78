"""Which rate leads, in a report and in the terminal alike."""

from collections.abc import Sequence
from typing import Any

Entry = dict[str, Any]
#: A rate after defacing condemns the copy if guessing would reach it less often than this.
LUCK = 0.001


def main_entries(summary: dict[str, Any]) -> list[Entry]:
    """The rates within each study, or else those across a patient's studies."""
    return summary["matching"] or summary["matching_other_studies"]


def strongest(entries: Sequence[Entry]) -> Entry | None:
    """An audit answers for the best that anyone could do, not for the average matcher or the largest gallery."""
    among_patients = [entry | entry.get("without_photos", {}) for entry in entries]
    return max(among_patients, key=lambda entry: entry["top"]["1"]["rate"] - entry["top"]["1"]["chance"], default=None)


def best_of_stage(entries: Sequence[Entry], stage: str, *, by_head: bool = False) -> Entry | None:
    """Before or after defacing; by the face, or by the whole head."""
    return strongest(_of_stage(entries, stage, by_head))


def is_above_chance(entry: Entry | None) -> bool:
    return entry is not None and entry["top"]["1"]["low"] > entry["top"]["1"]["chance"]


def faces_still_match(entries: Sequence[Entry]) -> bool:
    """By an exact binomial test, since three lucky guesses lift the 95% interval above chance in one cohort of 12."""
    return any(is_above_chance(entry) and _luck_of(entry) < LUCK for entry in _of_stage(entries, "after", False))


def _luck_of(entry: Entry) -> float:
    """The binomial's upper tail, in the form that takes a patient's share of a hit."""
    from scipy.special import betainc

    hits = entry["top"]["1"]["rate"] * entry["patients"]
    return float(betainc(hits, entry["patients"] - hits + 1, entry["top"]["1"]["chance"]))


def _of_stage(entries: Sequence[Entry], stage: str, by_head: bool) -> list[Entry]:
    return [entry for entry in entries if entry["stage"] == stage and (entry["matcher"] == "head") == by_head]

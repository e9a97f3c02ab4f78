"""Which rate leads, in a report and in the terminal alike."""

from collections.abc import Sequence
from typing import Any

Entry = dict[str, Any]


def main_entries(summary: dict[str, Any]) -> list[Entry]:
    """The rates within each study, or else those across a patient's studies."""
    return summary["matching"] or summary["matching_other_studies"]


def strongest(entries: Sequence[Entry]) -> Entry | None:
    """An audit answers for the best that anyone could do, not for the average matcher or the largest gallery."""
    among_patients = [entry | entry.get("without_photos", {}) for entry in entries]
    return max(among_patients, key=lambda entry: entry["top"]["1"]["rate"] - entry["top"]["1"]["chance"], default=None)


def best_of_stage(entries: Sequence[Entry], stage: str, *, by_head: bool = False) -> Entry | None:
    """Before or after defacing; by the face, or by the whole head."""
    return strongest(
        [entry for entry in entries if entry["stage"] == stage and (entry["matcher"] == "head") == by_head]
    )


def is_above_chance(entry: Entry | None) -> bool:
    return entry is not None and entry["top"]["1"]["low"] > entry["top"]["1"]["chance"]

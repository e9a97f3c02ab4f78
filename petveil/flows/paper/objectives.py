"""Score the published study: its objectives, the likeness of denoised PETs, and its figure of intensities."""

from collections.abc import Sequence
from typing import Any, cast

from petveil.flows.matching import match
from petveil.flows.run import Run
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.report.paper_summary import Intensities, Objectives
from petveil.stages.attempt import LazyFunction
from petveil.stages.audit.comparisons import (
    FEWEST_PATIENTS,
    Comparison,
    Match,
    paired,
    placement_comparisons,
)
from petveil.stages.audit.plan import STUDY_VERSION
from petveil.stages.paper import intensities
from petveil.stages.paper.objectives import LikenessFacts, placement, retrieval
from petveil.storage.store.groups import key_of
from petveil.storage.store.results import ScanResult

#: One job holds all their pictures.
MOST_PATIENTS_FOR_LIKENESS = 1000


def score_objectives(
    run: Run, kept: Sequence[ScanResult], matched: Sequence[tuple[Comparison, list[Match]]]
) -> Objectives:
    by_landmarks = [pair for pair in matched if pair[0].matcher.uses_landmarks]
    placing = placement_comparisons([comparison for comparison, _ in by_landmarks])
    placed = placement(list(zip(placing, match(run, placing), strict=True)))
    likeness = (
        _likeness(run, paired(kept), [comparison.denoiser for comparison in placing]) if len(placing) > 1 else None
    )
    if placed and likeness:
        placed["rows"].append(likeness["control"])
    return {
        "placement": placed,
        "retrieval": [row for pair in by_landmarks if (row := retrieval(*pair))],
        "likeness": likeness["rows"] if likeness else None,
        "intensities": _intensities(run, paired(kept)) if run.settings.rendering.surface == "mask" else None,
    }


def _likeness(
    run: Run, studies: list[tuple[ScanResult, ScanResult]], denoisers: list[Denoiser]
) -> LikenessFacts | None:
    stages = [f"landmarks-{denoiser}" for denoiser in denoisers]
    one_each = {pet.scan.patient: (pet, ct) for pet, ct in studies if all(stage in pet.keys for stage in stages)}
    chosen = [one_each[patient] for patient in sorted(one_each, key=key_of)[:MOST_PATIENTS_FOR_LIKENESS]]
    if len(chosen) < FEWEST_PATIENTS:
        return None
    group = run.store.root / "likeness"
    keys = [
        ([pet.keys[stage] for stage in stages], ct.keys["landmarks-none"], list(ct.confidence)) for pet, ct in chosen
    ]
    if not group.receipt(key := key_of(STUDY_VERSION, keys)):
        job = LazyFunction("petveil.stages.paper.likeness:measure_likeness")
        run.all_of("Measuring likeness", [run.workers.submit(job, run.store, group, key, chosen, denoisers)])
    receipt = group.receipt(key)
    return cast(LikenessFacts, receipt.facts) if receipt else None


def _intensities(run: Run, studies: list[tuple[ScanResult, ScanResult]]) -> dict[str, Intensities] | None:
    def look_up(study: tuple[ScanResult, ScanResult]) -> Any:
        group, key = intensities.place_of(run.store, *study)
        return group.receipt(key)

    missing = [study for study, found in zip(studies, run.store.each(look_up, studies), strict=True) if not found]
    run.all_of("Measuring intensities", [run.workers.submit(intensities.measure_study, run.store, *s) for s in missing])
    return intensities.histograms([receipt.facts for receipt in run.store.each(look_up, studies)]) if studies else None

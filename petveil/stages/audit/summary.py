"""The shareable summary of an audit: counts and rates, with no path, patient id or picture."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np

from petveil.pipeline.matching.learning import FEWEST_TO_LEARN_FROM
from petveil.pipeline.matching.matchers.base import MILLIMETRES, Denoiser
from petveil.pipeline.matching.ranks import rate
from petveil.pipeline.matching.scale import FEWEST_TO_ESTIMATE_FROM, larger_galleries, top_1_among
from petveil.report.matching_summary import AtScale
from petveil.report.summary import CohortFindings, LandmarksPlaced, RunCounts, Separation
from petveil.settings import Settings
from petveil.stages.audit.comparisons import (
    Comparison,
    Match,
    contenders,
    counted,
    patients_with_pairs,
    summarise,
    why_no_matching,
)
from petveil.storage.cohort.phantoms import SYNTHETIC_NOTE
from petveil.storage.cohort.scans import Cohort
from petveil.storage.formats import format_of
from petveil.storage.store.flags import Flag
from petveil.storage.store.results import ScanResult
from petveil.terms import Modality, Verdict

FORMAT = 1


def audit_summary(
    cohort: Cohort,
    results: Sequence[ScanResult],
    matched: Sequence[tuple[Comparison, list[Match]]],
    settings: Settings,
    kept: Sequence[ScanResult] | None = None,
) -> CohortFindings:
    """`kept` are the results that the landmark matchers compared, if not all."""
    verdicts = Counter((result.modality, result.verdict) for result in results)
    studies = studies_in(results)
    # What is cut off or covered in a crown or a trunk is the average head's face, and not the patient's.
    flags = Counter(
        flag for r in results for flag in r.flags if r.verdict == Verdict.FACE or flag not in (Flag.CUT, Flag.COVERED)
    )
    return {
        "format": FORMAT,
        "version": version("petveil"),
        "synthetic": SYNTHETIC_NOTE in cohort.others,
        "cohort": {
            "layout": cohort.layout,
            "files": len(results),
            "studies": len(studies),
            "patients": len({patient for patient, _ in studies}),
            "other_files": len(cohort.others),
            "grouping_is_guessed": cohort.guessed,
        },
        "verdicts": {verdict: sum(verdicts[modality, verdict] for modality in Modality) for verdict in Verdict},
        "modalities": {
            modality: {verdict: verdicts[modality, verdict] for verdict in Verdict}
            for modality in Modality
            if any(verdicts[modality, verdict] for verdict in Verdict)
        },
        "patients_with_face": len({result.scan.patient for result in results if result.verdict == Verdict.FACE}),
        "flags": dict(sorted(flags.items())),
        "unassessed": dict(Counter(r.public_reason for r in results if r.verdict == Verdict.UNASSESSED).most_common()),
        "hidden_text": {
            "files": sum(bool(result.hidden) for result in results),
            "fields": dict(Counter(name for result in results for name in result.hidden).most_common()),
        },
        "landmarks": _placed(results if kept is None else kept, settings),
        "matching": [entry for pair in matched if (entry := summarise(*pair))],
        "matching_other_studies": [entry for pair in matched if (entry := summarise(*pair, other_studies=True))],
        "no_matching": why_no_matching(results),
        "not_learned": why_not_learned([comparison for comparison, _ in matched]),
        "separation": next(
            (_separation(matches) for comparison, matches in matched if comparison.matcher.unit == MILLIMETRES), None
        ),
        "settings": settings.shareable(),
    }


def why_not_learned(comparisons: Sequence[Comparison]) -> str | None:
    """Of the comparisons of one pairing; None if one of them learned, or if there are none."""
    if not comparisons or any(comparison.matcher.learner for comparison in comparisons):
        return None
    patients = patients_with_pairs(comparisons[0], comparisons[0].queries)
    return (
        f"The learned matcher needs pairs of scans from {FEWEST_TO_LEARN_FROM} patients, and has them from {patients}, "
        "so the surface matcher stands. Someone with more scans to learn from could do better."
    )


def at_scale(matched: Sequence[tuple[Comparison, list[Match]]]) -> list[AtScale]:
    """For each rate of a matcher that learns, if it rests on enough patients."""
    found: list[AtScale] = []
    for (comparison, matches), across in product(matched, (False, True)):
        asked = counted(comparison, matches, other_studies=across) if comparison.matcher.learner else []
        patients = [match.query.patient for match in asked]
        if len(set(patients)) < FEWEST_TO_ESTIMATE_FROM:
            continue
        gallery = comparison.gallery_size
        own, sizes = [match.other_study if across else match.own for match in asked], larger_galleries(gallery)
        rates = top_1_among(sizes, own, [match.stranger for match in asked], patients, gallery)
        found.append(
            {
                "matcher": comparison.matcher.name,
                "query": comparison.pairing.query,
                "gallery": comparison.pairing.gallery,
                "across_visits": across,
                "measured_among": gallery,
                "estimates": [{"gallery": n, **one, "chance": 1 / n} for n, one in zip(sizes, rates, strict=True)],
            }
        )
    return found


def studies_in(results: Sequence[ScanResult]) -> set[tuple[str, str]]:
    """As patient and study. A document or an archive makes none, wherever it lies."""
    scans = (result.scan for result in results if not result.scan.unreadable or format_of(result.scan.path))
    return {(scan.patient, scan.study) for scan in scans if scan.patient}


def scan_rows(results: Sequence[ScanResult]) -> list[dict[str, Any]]:
    kinds = (Modality.CT, Modality.PET, Modality.MR)
    chosen = {result.scan.id for modality in kinds for result in contenders(results, modality)}
    return [result.row() | {"in_matching": "yes" if result.scan.id in chosen else "no"} for result in results]


def run_counts(results: Sequence[ScanResult]) -> RunCounts:
    return {
        "computed": sum(result.computed for result in results),
        "reused": sum(not result.computed and result.verdict != Verdict.UNASSESSED for result in results),
        "failed": sum(result.has_failed for result in results),
        "waiting": sum(result.verdict == Verdict.UNASSESSED and not result.has_failed for result in results),
    }


def _placed(results: Sequence[ScanResult], settings: Settings) -> list[LandmarksPlaced]:
    """The share of studies on whose picture landmarks were placed."""
    return [
        {
            "modality": modality,
            "denoiser": denoiser,
            "studies": len(chosen),
            **rate([denoiser in result.confidence for result in chosen], [result.scan.patient for result in chosen]),
        }
        for modality in (Modality.CT, Modality.PET)
        if (chosen := contenders(results, modality))
        for denoiser in (map(Denoiser, settings.denoise) if modality == Modality.PET else [Denoiser.NONE])
        if any(f"landmarks-{denoiser}" in result.keys for result in chosen)
    ]


def _separation(matches: Sequence[Match]) -> Separation | None:
    pairs = np.array([(m.own, m.stranger) for m in matches if m.own is not None and m.stranger is not None])
    if not len(pairs):
        return None
    edges = np.linspace(0, np.ceil(np.percentile(pairs, 98) * 2.4 + 0.01) / 2, 31)
    own, stranger = (np.histogram(column.clip(None, edges[-1]), edges)[0].tolist() for column in pairs.T)
    return {"edges_mm": edges.round(4).tolist(), "own": own, "stranger": stranger}

"""The shareable summary of an audit: counts and rates, with no path, patient id or picture."""

from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from petveil.pipeline.matching.matchers.base import MILLIMETRES, Denoiser
from petveil.pipeline.matching.ranks import rate
from petveil.report.summary import CohortFindings, LandmarksPlaced, RunCounts, Separation
from petveil.settings import Settings
from petveil.stages.audit.comparisons import Comparison, Match, contenders, summarise, why_no_matching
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
        "separation": next(
            (_separation(matches) for comparison, matches in matched if comparison.matcher.unit == MILLIMETRES), None
        ),
        "settings": settings.shareable(),
    }


def studies_in(results: Sequence[ScanResult]) -> set[tuple[str, str]]:
    """As patient and study. A document or an archive makes none, wherever it lies."""
    scans = (result.scan for result in results if not result.scan.unreadable or format_of(result.scan.path))
    return {(scan.patient, scan.study) for scan in scans if scan.patient}


def scan_rows(results: Sequence[ScanResult]) -> list[dict[str, Any]]:
    chosen = {result.scan.id for modality in (Modality.CT, Modality.PET) for result in contenders(results, modality)}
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

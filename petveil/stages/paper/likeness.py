"""Whether denoised PETs look like their own patients, beside a control that paints one face for everybody."""

from collections.abc import Sequence

import numpy as np

from petveil.pipeline.denoising.likeness import constant_face, likeness_matrix, own_ranks
from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.pipeline.matching.placement import placement_errors
from petveil.pipeline.matching.ranks import rate
from petveil.report.paper_summary import Likeness
from petveil.stages.audit.comparisons import result_path
from petveil.stages.audit.models import landmarker
from petveil.stages.paper.objectives import CONTROL, placement_row
from petveil.storage.store.groups import Group, Store
from petveil.storage.store.results import ScanResult
from petveil.storage.store.variables import LANDMARKS, PIXELS


def measure_likeness(
    store: Store, group: Group, key: str, studies: Sequence[tuple[ScanResult, ScanResult]], denoisers: Sequence[str]
) -> None:
    """Takes one study of each patient. Only rates and means are stored."""
    pets, cts = zip(*studies, strict=True)
    patients = [pet.scan.patient for pet in pets]

    def pictures(results: Sequence[ScanResult], denoiser: str) -> np.ndarray:
        stage = "picture" if denoiser == Denoiser.NONE else f"landmarks-{denoiser}"
        return np.stack([(store.root / result_path(result, stage)).read(PIXELS) for result in results])

    gallery = pictures(cts, Denoiser.NONE)
    control = constant_face(gallery, len(pets))
    rows = [
        _likeness(name, control if name == CONTROL else pictures(pets, name), gallery, patients)
        for name in (*denoisers, CONTROL)
    ]
    painted = landmarker(store).place(control[0])
    errors = [
        float(placement_errors(painted.points[None], _landmarks(store, ct)[None])[0, 0])
        if painted and Denoiser.NONE in ct.confidence
        else None
        for ct in cts
    ]
    group.write(key, {"rows": rows, "control": placement_row(CONTROL, [bool(painted)] * len(cts), errors, patients)})


def _landmarks(store: Store, ct: ScanResult) -> np.ndarray:
    return (store.root / result_path(ct, "landmarks-none")).read(LANDMARKS)


def _likeness(denoiser: str, queries: np.ndarray, gallery: np.ndarray, patients: Sequence[str]) -> Likeness:
    likeness = likeness_matrix(queries, gallery)
    ranks, own = own_ranks(likeness, np.arange(len(likeness))), np.eye(len(likeness), dtype=bool)
    return {
        "denoiser": denoiser,
        "gallery": len(gallery),
        "first": rate(ranks == 1, patients),
        "median_rank": float(np.median(ranks)),
        "own": float(likeness[own].mean()),
        "nearest_stranger": float(np.where(own, -1, likeness).max(1).mean()),
    }

"""A private sheet on which to see what the denoisers did: each one's picture of a PET, beside that of its CT."""

from collections.abc import Sequence

from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.stages.audit.comparisons import paired, result_path
from petveil.stages.audit.review import Cell, Panel, Sheet, sheets_of
from petveil.storage.store.results import ScanResult

MOST_STUDIES = 24


def denoiser_sheets(results: Sequence[ScanResult], denoisers: Sequence[str]) -> list[Sheet]:
    names = [name for name in denoisers if any(f"landmarks-{name}" in result.keys for result in results)]
    if len(names) < 2:
        return []
    studies = [study for study in paired(results) if all(f"landmarks-{name}" in study[0].keys for name in names)]
    sample = sorted(studies, key=lambda study: study[0].scan.id)[:MOST_STUDIES]
    cells = [
        Cell(
            pet.scan.id,
            pet.scan.path,
            ", ".join([*names, "CT"]),
            "",
            (*(_panel(pet, name) for name in names), _panel(ct, Denoiser.NONE)),
            (*pet.keys.values(), *ct.keys.values()),
        )
        for pet, ct in sorted(sample, key=lambda study: -len(study[0].confidence))
    ]
    return sheets_of(
        "4-denoised", "A sample of PETs after each denoiser, beside their CTs; the most often recognised first", cells
    )


def _panel(result: ScanResult, denoiser: str) -> Panel:
    landmarks = result_path(result, f"landmarks-{denoiser}")
    pixels = result_path(result, "picture") if denoiser == Denoiser.NONE else landmarks
    return Panel(pixels, "pixels", landmarks if denoiser in result.confidence else None)

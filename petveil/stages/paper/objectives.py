"""The published study's three objectives, as rates that may be shared."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from petveil.pipeline.denoising.folds import FOLDS
from petveil.pipeline.matching.ranks import chances_in_part, rate, top_rates_in_part
from petveil.report.headline import galleries_of
from petveil.report.paper_summary import (
    AtGallerySize,
    InGallery,
    Likeness,
    Objectives,
    Placement,
    PlacementRow,
    Retrieval,
)
from petveil.report.summary import MatchRates
from petveil.stages.audit.comparisons import FEWEST_PATIENTS, Comparison, Match, counted

WELL_PLACED = {"15": 0.15, "10": 0.10}
CONTROL = "constant"
TOP_BY_SIZE = (1, 10)
OBJECTIVE_COLUMNS = ("objective", "denoiser", "matcher", "gallery", "n", "studies", "rate", "low", "high", "chance")


class LikenessFacts(TypedDict):
    """What the store keeps of the likeness of denoised PETs, with how well landmarks are placed on the control."""

    rows: list[Likeness]
    control: PlacementRow


def placement_row(
    denoiser: str, placed: Sequence[bool], errors: Sequence[float | None], patients: Sequence[str]
) -> PlacementRow:
    """Objectives 1 and 2. An error is None where the PET or the CT has no landmarks, which is a miss."""
    measured = [(error, patient) for error, patient in zip(errors, patients, strict=True) if error is not None]
    return {
        "denoiser": denoiser,
        "studies": len(placed),
        "misses": len(placed) - len(measured),
        "placed": rate(placed, patients),
        "well_placed": {
            name: rate([error is not None and error < limit for error in errors], patients)
            for name, limit in WELL_PLACED.items()
        },
        "well_placed_without_misses": {
            name: rate([error < limit for error, _ in measured], [patient for _, patient in measured])
            for name, limit in WELL_PLACED.items()
        }
        if measured
        else None,
    }


def placement(matched: Sequence[tuple[Comparison, list[Match]]]) -> Placement | None:
    """From the comparison whose distance is the error of placement; over the studies with both a PET and a CT."""
    rows, ct = [], None
    for comparison, matches in matched:
        if asked := counted(comparison, matches):
            patients = [match.query.patient for match in asked]
            placed = [match.query.member is not None for match in asked]
            rows.append(placement_row(comparison.denoiser, placed, [match.own for match in asked], patients))
            on_ct = {(entry.patient, entry.study) for entry in comparison.gallery.entries if entry.member}
            ct = rate([(match.query.patient, match.query.study) in on_ct for match in asked], patients)
    return {"ct_placed": ct, "rows": rows} if ct else None


def retrieval(comparison: Comparison, matches: Sequence[Match]) -> Retrieval | None:
    """Objective 3 in other galleries than the whole: the mean over every way to draw one that holds the own CT."""
    asked, cts = counted(comparison, matches), comparison.gallery_size
    if not asked or cts < FEWEST_PATIENTS:
        return None
    patients = [match.query.patient for match in asked]
    ranked = [match for match in asked if match.rank]
    nearer = [match.rank - 1 if match.rank else None for match in asked]
    fold, photos = max(FEWEST_PATIENTS, round(cts / FOLDS)), comparison.photos.faces

    def at_size(size: int) -> AtGallerySize:
        def chances(n: int) -> np.ndarray:
            if size <= cts:
                return chances_in_part(nearer, cts - 1, size - 1, n)
            allowed = [n - (ahead or 0) for ahead in nearer]
            return chances_in_part([m.photos_nearer if m.rank else None for m in asked], photos, size - cts, allowed)

        return {"gallery": size, "top": {str(n): rate(chances(n), patients)["rate"] for n in TOP_BY_SIZE}}

    steps = (step * 10**power for power in range(7) for step in (1, 2, 5))
    sizes = sorted({cts, cts + photos, *(size for size in steps if 1 < size < cts + photos)})
    found: Retrieval = {
        "matcher": comparison.matcher.name,
        "denoiser": comparison.denoiser,
        "queries": len(asked),
        "one_fold": {
            "gallery": fold,
            "top": top_rates_in_part(nearer, patients, cts, fold),
            "top_without_misses": top_rates_in_part(
                [ahead for ahead in nearer if ahead is not None], [m.query.patient for m in ranked], cts, fold
            )
            if ranked
            else None,
        },
        "by_gallery_size": list(map(at_size, sizes)),
        "beaten": None,
    }
    if photos and ranked:
        found["beaten"] = {
            "by_a_patient": sum((m.rank or 1) - 1 for m in ranked) / len(ranked) / (cts - 1),
            "by_a_photo": sum(m.photos_nearer or 0 for m in ranked) / len(ranked) / photos,
            "by_any_photo": sum(bool(m.photos_nearer) for m in ranked) / len(ranked),
        }
    return found


def objective_rows(objectives: Objectives, matching: Sequence[MatchRates]) -> Iterator[dict[str, object]]:
    """The cells of `objectives.csv`: every rate of the three objectives, one to a row."""
    if placed := objectives["placement"]:
        yield {"objective": "ct_placed", "studies": placed["rows"][0]["studies"], **placed["ct_placed"]}
        for row in placed["rows"]:
            yield {**row, **row["placed"], "objective": "placed"}
            for kind, studies, rates in (
                ("", row["studies"], row["well_placed"]),
                ("_without_misses", row["studies"] - row["misses"], row["well_placed_without_misses"]),
            ):
                for limit, found in (rates or {}).items():
                    yield {**row, **found, "objective": f"well_placed_{limit}{kind}", "studies": studies}
    for retrieved in objectives["retrieval"]:
        alone, with_photos = galleries_of(retrieved, matching)
        galleries: dict[str, InGallery | None] = {
            "_one_fold": retrieved["one_fold"],
            "": alone,
            "_with_photos": with_photos,
        }
        for where, gallery in galleries.items():
            if gallery:
                for kind, studies, top in (
                    ("top", alone["queries"], gallery["top"]),
                    ("top_without_misses", alone["queries"] - alone["misses"], gallery["top_without_misses"]),
                ):
                    common = {**retrieved, "objective": kind + where, "gallery": gallery["gallery"], "studies": studies}
                    yield from ({**common, **found, "n": n} for n, found in (top or {}).items())

"""What the second audit compares, and the tables, sheets and shareable summary that come of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import cast

from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Denoiser, Feature, Runs
from petveil.pipeline.matching.ranks import rate
from petveil.report.summary import (
    LandmarksAfter,
    ReleaseFindings,
    Spread,
)
from petveil.settings import Settings
from petveil.stages.audit.comparisons import (
    FEWEST_PATIENTS,
    Comparison,
    Entry,
    Side,
    contenders,
    side_of,
    taught_by_originals,
)
from petveil.stages.audit.review import MOST_OF_THE_REST, Cell, Panel, Sheet, describe, sheets_of, worst_first
from petveil.storage.release.folder import Release
from petveil.storage.release.lesion_rows import MeasuredLesion
from petveil.storage.store.blocks import Member
from petveil.terms import Modality, Outcome, Verdict


def defacing_matchers(chosen: Sequence[str]) -> tuple[str, ...]:
    """The names of those that compare the scans both before and after."""
    always = [name for name, matcher in MATCHERS.items() if matcher.runs == Runs.IN_EVERY_DEFACING]
    return tuple(dict.fromkeys((*always, *chosen)))


def comparisons_after(releases: Sequence[Release], settings: Settings) -> list[tuple[Modality, Comparison]]:
    """Each study's released PET, and its released CT, against the original CTs; with the queries' modality."""
    defaced = [release for release in releases if release.outcome == Outcome.DEFACED]
    originals = [release.original for release in releases]
    cts = contenders(originals, Modality.CT)
    if len({result.scan.patient for result in cts}) < FEWEST_PATIENTS:
        return []
    matchers = [MATCHERS[name] for name in settings.matchers]
    matchers += [matcher for matcher in MATCHERS.values() if matcher.runs == Runs.ONLY_AFTER_DEFACING]
    asked = [
        (modality, Comparison(matcher, Denoiser.NONE, queries, side_of(cts, Modality.CT, matcher.gallery)))
        for modality in (Modality.PET, Modality.CT)
        for matcher in matchers
        if (queries := _defaced_side(defaced, modality, matcher.queries)).entries
    ]
    return [(modality, ready) for modality, one in asked if (ready := taught_by_originals(one, modality, originals))]


def _defaced_side(defaced: Sequence[Release], modality: Modality, feature: Feature) -> Side:
    name = feature.result_name(Denoiser.NONE)
    key = feature.only_with_key or name
    # The other modality's scans stay, since a clear one vouches for the view of a noisy one.
    releases = {
        release.original.scan.id: release
        for release in defaced
        if not feature.only_with_key or key in release.keys or release.original.modality != modality
    }

    def member(release: Release) -> Member | None:
        if feature.is_landmarks and not release.confidence:
            return None
        return Member(f"defaced/{release.original.scan.id}/{name}", release.keys[key])

    queries = contenders([release.original for release in releases.values()], modality)
    entries = [Entry.of(result, member(releases[result.scan.id])) for result in queries]
    return Side(f"defaced-{modality}-{feature.block_name(Denoiser.NONE)}", entries)


def release_summary(releases: Sequence[Release], left_out: int, set_aside: int, unheeded: int) -> ReleaseFindings:
    defaced = [release for release in releases if release.outcome == Outcome.DEFACED]
    tried = [release for release in releases if "picture" in release.keys and not release.original.is_mask]
    lesions = [lesion for release in defaced for lesion in _measured_lesions(release)]
    brains = [release.brain for release in defaced if release.brain and not release.original.is_mask]
    outcomes = Counter(release.outcome for release in releases)
    studies = {(r.original.scan.patient, r.original.scan.study): r for r in defaced}
    return {
        "outcomes": {one: outcomes[one] for one in Outcome if outcomes[one] or one != Outcome.BY_DECISION},
        "withheld": dict(Counter(r.public_reason for r in releases if r.outcome == Outcome.WITHHELD).most_common()),
        "verdicts_after": dict(
            Counter(r.verdict_after for r in releases if r.outcome != Outcome.WITHHELD).most_common()
        ),
        "landmarks_after": _landmarks_after(tried),
        "changes": {
            "voxels": sum(release.voxels_changed for release in defaced),
            "median_ml": round(median(release.ml_changed for release in defaced)) if defaced else 0,
            "tissue_ml": _spread([release.tissue_ml for release in defaced]),
            "deepest_mm": _spread([release.deepest_mm for release in defaced]),
            "water_equivalent_mm": _spread([release.water_equivalent_mm for release in defaced]),
            "brains_measured": len(brains),
            "largest_change_in_brain_mean": max((abs(after - before) for before, after in brains), default=None),
            "lesions_measured": len(lesions),
            "pets_without_lesions_measured": sum(
                r.original.modality == Modality.PET and not _measured_lesions(r) for r in defaced
            ),
            "largest_change_in_lesion_max": max((abs(row["max_change"]) for row in lesions), default=None),
            "largest_change_in_lesion_mean": max((abs(row["mean_change"]) for row in lesions), default=None),
            "largest_change_in_lesion_ml": max((abs(row["ml_change"]) for row in lesions), default=None),
            "studies_with_a_lesion_in_the_face": sum(
                any(row["in_face"] for row in r.lesions) for r in studies.values()
            ),
            "studies_with_several_frames": sum(release.frames > 1 for release in studies.values()),
        },
        "unheeded_masks": unheeded,
        "left_out": left_out,
        "set_aside": set_aside,
    }


def _spread(measures: Sequence[float | None]) -> Spread | None:
    known = [measure for measure in measures if measure is not None]
    return {"scans": len(known), "median": round(median(known), 1), "largest": max(known)} if known else None


def _landmarks_after(tried: Sequence[Release]) -> LandmarksAfter:
    if not tried:
        return {"files": 0}
    return {"files": len(tried), **rate([bool(r.confidence) for r in tried], [r.original.scan.patient for r in tried])}


def _measured_lesions(release: Release) -> list[MeasuredLesion]:
    return [cast(MeasuredLesion, lesion) for lesion in release.lesions if "max_change" in lesion]


def lesion_rows(releases: Sequence[Release]) -> Iterator[dict[str, object]]:
    """The cells of `lesions.csv`."""
    for release in releases:
        for lesion in _measured_lesions(release):
            rounded = {name: float(f"{value:.6g}") for name, value in lesion.items() if isinstance(value, float)}
            in_face = "yes" if lesion["in_face"] else "no"
            yield {**lesion, **rounded, "path": release.original.scan.path, "in_face": in_face}


def release_sheets(releases: Sequence[Release]) -> list[Sheet]:
    def cells(outcome: Outcome) -> list[Cell]:
        chosen = [r for r in releases if r.outcome == outcome and r.original.verdict != Verdict.UNASSESSED]
        return [_cell(release) for release in sorted(chosen, key=worst_release_first)]

    return [
        *sheets_of(
            "1-withheld",
            "Withheld: before, and after where it was tried; faces that are left first",
            cells(Outcome.WITHHELD),
        ),
        *sheets_of(
            "2-defaced",
            "Defaced: the skin, then slices down the midline and across the orbits and the mouth, each before and "
            "after. Lesions in the face come first, then the least certain",
            cells(Outcome.DEFACED)[:MOST_OF_THE_REST],
        ),
        *sheets_of("1-decided", "Released by a person's decision: voxels unchanged", cells(Outcome.BY_DECISION)),
        *sheets_of("3-no-head", "No head: voxels unchanged", cells(Outcome.NO_HEAD)[:MOST_OF_THE_REST]),
    ]


def worst_release_first(release: Release) -> tuple[float, ...]:
    """A face that is left, then skin that was kept over a lesion, and then as in the audit."""
    result, has_lesion = release.original, any(row["in_face"] for row in release.lesions)
    if release.outcome == Outcome.WITHHELD:
        return release.verdict_after != Verdict.FACE, result.verdict != Verdict.FACE, -round(result.likeness, 2)
    return not has_lesion, result.verdict == Verdict.FACE, *worst_first(result)


def _cell(release: Release) -> Cell:
    result = release.original
    panels = []
    for group, keys, placed in (
        ("scans", result.keys, result.confidence),
        ("defaced", release.keys, release.confidence),
    ):
        group = f"{group}/{result.scan.id}"
        if "picture" in keys:
            panels.append(
                Panel(f"{group}/picture", "pixels", f"{group}/landmarks-none" if Denoiser.NONE in placed else None)
            )
    group, shown = ("defaced", "slices") if release.keys else ("scans", "silhouettes")
    panels.append(Panel(f"{group}/{result.scan.id}/head", shown))
    scan_id, path, caption, _ = describe(result, release.outcome)
    return Cell(scan_id, path, caption, release.reason, tuple(panels), (*result.keys.values(), *release.keys.values()))

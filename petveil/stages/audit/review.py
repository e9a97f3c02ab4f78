"""Plan and draw the private contact sheets on which a person checks the verdicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from petveil.pipeline.matching.matchers.base import Denoiser
from petveil.storage.files import Location, write_file
from petveil.storage.store.flags import Flag
from petveil.storage.store.groups import Store, key_of
from petveil.storage.store.results import ScanResult
from petveil.terms import Modality, Verdict

SHEET_NAME = re.compile(r"index\.html|[\w-]+-\d{3,}-[0-9a-f]{8}\.png")
PER_SHEET = 24
#: Every file that needs a look is shown; of the others, the most doubtful.
MOST_OF_THE_REST = 480


@dataclass(frozen=True)
class Panel:
    """A stored picture, by its group's path in the store; with landmarks from another group drawn on it."""

    result: str
    variable: str
    landmarks: str | None = None


@dataclass(frozen=True)
class Cell:
    scan_id: str
    path: str
    caption: str
    reason: str
    panels: tuple[Panel, ...]
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Sheet:
    title: str
    name: str
    cells: tuple[Cell, ...]


def audit_sheets(results: Sequence[ScanResult]) -> list[Sheet]:
    def cells(verdict: Verdict) -> list[Cell]:
        chosen = sorted((result for result in results if result.verdict == verdict), key=worst_first)
        return [
            Cell(*describe(r, r.verdict), picture_panels(r, f"scans/{r.scan.id}"), tuple(r.keys.values()))
            for r in chosen
        ]

    return [
        *sheets_of(
            "1-head", "A head, but no recognised face: look at each, the most face-like first", cells(Verdict.HEAD)
        ),
        *sheets_of("2-face", "Faces, the least certain first", cells(Verdict.FACE)[:MOST_OF_THE_REST]),
        *sheets_of("3-defaced", "Defaced by petveil", cells(Verdict.DEFACED)[:MOST_OF_THE_REST]),
        *sheets_of("3-no-head", "No head", cells(Verdict.NO_HEAD)[:MOST_OF_THE_REST]),
    ]


def worst_first(result: ScanResult) -> tuple[float, ...]:
    """Among scans of one verdict, the worst is the one whose verdict is the most likely to be wrong."""
    likeness, is_mask = round(result.likeness, 2), result.is_mask
    if result.verdict == Verdict.FACE:
        return Flag.COVERED not in result.flags, is_mask, bool(result.confidence), likeness
    if result.verdict == Verdict.HEAD:
        return -likeness, -result.coverage
    return Flag.MISNAMED not in result.flags, result.modality != Modality.UNKNOWN, not result.hidden, is_mask


def describe(result: ScanResult, label: str) -> tuple[str, str, str, str]:
    return result.scan.id, result.scan.path, ", ".join([result.modality, label, *result.flags]), result.reason


def picture_panels(result: ScanResult, group: str) -> tuple[Panel, ...]:
    landmarks = f"{group}/landmarks-none" if Denoiser.NONE in result.confidence else None
    face: tuple[Panel, ...] = (Panel(f"{group}/picture", "pixels", landmarks),) if "picture" in result.keys else ()
    if "landmarks-default" in result.keys:  # another rendering can be blank, and verdicts are checked on this one
        face = (Panel(f"{group}/picture", "default_pixels"), *face)
    return (*face, Panel(f"{group}/head", "silhouettes"))


def sheets_of(stem: str, title: str, cells: Sequence[Cell]) -> list[Sheet]:
    """A sheet's name holds a digest of all that it shows, so one that exists is up to date."""
    pages = [tuple(cells[start : start + PER_SHEET]) for start in range(0, len(cells), PER_SHEET)]
    return [
        Sheet(title, f"{stem}-{number:03}-{key_of(repr(page))[:8]}.png", page) for number, page in enumerate(pages, 1)
    ]


def tidy_review(out: Location, sheets: Sequence[Sheet]) -> list[Sheet]:
    """Remove the sheets that no longer stand, but none of the user's files, and give those still to be drawn."""
    folder, names = out / "review", {sheet.name for sheet in sheets}
    present = {file.name for file in folder.iterdir()} if folder.is_dir() else set()
    for name in filter(SHEET_NAME.fullmatch, present - names):
        (folder / name).unlink()
    return [sheet for sheet in sheets if sheet.name not in present]


def draw_sheet(store: Store, out: Location, sheet: Sheet) -> None:
    from petveil.report.contact_sheet import contact_sheet, marked
    from petveil.storage.store.variables import LANDMARKS, variable_named

    cells = [
        (
            f"{cell.scan_id}  {cell.caption}",
            [
                marked(
                    (store.root / panel.result).read(variable_named(panel.variable)),
                    (store.root / panel.landmarks).read(LANDMARKS) if panel.landmarks else None,
                )
                for panel in cell.panels
            ],
        )
        for cell in sheet.cells
    ]
    write_file(out / "review" / sheet.name, contact_sheet(cells))


def write_review_index(out: Location, sheets: Sequence[Sheet], results: Sequence[ScanResult]) -> None:
    from petveil.report.page import render_page

    unassessed = [result for result in results if result.verdict == Verdict.UNASSESSED]
    left_out = len(results) - len(unassessed) - len({cell.scan_id for sheet in sheets for cell in sheet.cells})
    page = render_page("review.html", sheets=sheets, unassessed=unassessed, left_out=left_out)
    write_file(out / "review" / "index.html", page)

"""Read a manifest: a table that lists a cohort's files, with their patients and studies."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from petveil.errors import PetveilError
from petveil.storage.cohort.layouts.base import Place
from petveil.storage.cohort.layouts.filed_apart import OUTLINES
from petveil.storage.cohort.words import claim_of, split_structure
from petveil.storage.files import Location, locate
from petveil.storage.formats import format_of
from petveil.storage.tables import NO_NAME, ROUNDED, NoHeaderError, Table, read_table, tidy_name
from petveil.terms import Modality

NAME = "manifest.csv"
ROOT_COLUMN = "cohort_folder"
SPELLINGS = {
    "path": "path file filepath filename image imagepath imagefile nifti niftipath relativepath",
    "patient": "patient patientid subject subjectid participant participantid case caseid pid id",
    "study": "study studyid studyuid studyinstanceuid session sessionid visit timepoint exam studydate date",
    "modality": "modality type kind",
}
NOT_GIVEN = ("", "na", "n/a", "nan", "none", "null", "-")


def read_cohort_table(table: Location) -> tuple[Location, dict[str, Place]]:
    """The cohort's folder, and the files that the table names, relative to that folder where they lie in it."""
    try:
        read = read_table(table, is_header=_is_header)
    except NoHeaderError as error:
        raise NoHeaderError(f"{error}; a manifest needs the columns path and patient, or ct and pet") from None
    places: dict[str, Place] = {}
    root = _root(table, read)
    lines: dict[str, int] = {}
    extras: defaultdict[str, list[Place]] = defaultdict(list)
    for line, cell, place, is_extra in _named_files(table, read):
        path = _relative(cell, root, f"{table}, line {line}")
        if is_extra:
            extras[path].append(place)
            continue
        if places.setdefault(path, place) != place:
            raise PetveilError(
                f"{table}, lines {lines[path]} and {line}: {cell} is listed with two patients, studies or modalities"
            )
        lines[path] = line
    # Such a column may only refer to a file: to another visit's CT, or to an atlas that is nobody's.
    owned = {path: named[0] for path, named in extras.items() if len({one.patient for one in named}) == 1}
    return root, owned | places


def _root(table: Location, read: Table) -> Location:
    """The table's own folder, unless it names another."""
    at = read.columns.index(ROOT_COLUMN) if ROOT_COLUMN in read.columns else None
    lines = {cells[at]: line for line, cells in reversed(read.rows) if at is not None and cells[at]}
    if len(lines) > 1:
        first, second, *_ = sorted(lines.values())
        raise PetveilError(f"{table}, lines {first} and {second}: {ROOT_COLUMN} must be the same on every row")
    if not lines:
        return table.parent
    (folder,) = lines
    return locate(folder) if "://" in folder or Path(folder).is_absolute() else table.parent / folder


def columns_for(columns: list[str], *roles: str) -> list[int]:
    """The columns that may play these roles, the likeliest first."""
    plain = [column.replace("_", "") for column in columns]
    return [plain.index(name) for role in roles for name in SPELLINGS[role].split() if name in plain]


def _wide_columns(columns: list[str]) -> dict[int, Modality]:
    """Columns such as `ct`, `pet_path` and `mask_file`; not `pet_date` or `suv_max`."""
    fillers = {"path", "file", "filename", "filepath", "image", "nifti", "scan"}
    words = [[word for word in column.split("_") if word not in fillers] for column in columns]
    bare = {at: rest[0].removesuffix("path").removesuffix("file") for at, rest in enumerate(words) if len(rest) == 1}
    return {at: claim for at, word in bare.items() if word.isalnum() and (claim := claim_of(word))}


def _other_image_columns(read: Table) -> dict[int, Modality]:
    """A longer title, such as `lesion_mask`, `tumor` or `ct_resampled`, counts if its column names scans."""
    titles = [re.sub("_(path|file|filename)$", "", column) for column in read.columns]
    claims = [claim_of(t) or (Modality.LABEL if split_structure(t)[1] or OUTLINES.search(t) else None) for t in titles]
    return {
        at: claim for at, claim in enumerate(claims) if claim and any(format_of(cells[at]) for _, cells in read.rows)
    }


def _is_header(columns: list[str]) -> bool:
    kinds = set(_wide_columns(columns).values())
    has_files = kinds or columns_for(columns, "path")
    return bool(has_files and columns_for(columns, "patient")) or {Modality.CT, Modality.PET} <= kinds


def _is_path(cell: str) -> bool:
    return cell.lower() not in NOT_GIVEN and bool(re.search(r"[/\\]|\.[A-Za-z]+$", cell))


def _named_files(table: Location, read: Table) -> Iterator[tuple[int, str, Place, bool]]:
    """The line, cell and place of each file, and whether it is from one of `_other_image_columns`."""
    at = {role: next(iter(columns_for(read.columns, role)), None) for role in SPELLINGS}
    # A column named `label` or `suv` may hold a diagnosis or a number.
    files: dict[int, Modality | None] = {
        column: claim
        for column, claim in _wide_columns(read.columns).items()
        if any(_is_path(cells[column]) for _, cells in read.rows)
    }
    if at["path"] is not None:
        files[at["path"]] = None
    extras = {column: claim for column, claim in _other_image_columns(read).items() if column not in files}
    visits: dict[str, int] = {}
    spellings: dict[str, str] = {}

    @cache
    def as_first_spelt(name: str) -> str:
        return spellings.setdefault(tidy_name(name).casefold(), name)

    for line, cells in read.rows:
        given = {role: "" if column is None else cells[column] for role, column in at.items()}
        named = {column: cells[column] for column in files if cells[column].lower() not in NOT_GIVEN}
        named |= {column: cells[column] for column in extras if _is_path(cells[column])}
        if not named:
            continue
        patient, study = (as_first_spelt(given[role]) for role in ("patient", "study"))
        if at["patient"] is None:
            patient = posixpath.splitext(next(iter(named.values())).removesuffix(".gz"))[0]
        elif NO_NAME.fullmatch(given["patient"]):
            what = repr(given["patient"]) if given["patient"] else "empty"
            raise PetveilError(f"{table}, line {line}: the patient is {what}; fill it in on every row")
        elif ROUNDED.fullmatch(patient):
            raise PetveilError(
                f"{table}, line {line}: the patient is {patient}, a long number that a spreadsheet has rounded, "
                "which may join several patients; export the column again as text"
            )
        if at["path"] is None and at["study"] is None:
            # Each row of a wide table is one study.
            visits[patient] = visits.get(patient, 0) + 1
            study = str(visits[patient])
        for column, cell in named.items():
            claim = extras.get(column) or files[column] or claim_of(given["modality"])
            yield line, cell, Place("manifest", patient, study, claim), column in extras


def _relative(cell: str, root: Location, where: str) -> str:
    if "\0" in cell:
        raise PetveilError(f"{where}: the path holds a zero byte")
    path = cell.replace("\\", "/").removeprefix(f"{str(root).rstrip('/')}/")
    if "://" in path:
        raise PetveilError(
            f"{where}: {cell} lies outside the manifest's folder; move the manifest above it, "
            f"or name the cohort's folder in a column {ROOT_COLUMN}"
        )
    if isinstance(root, Path):
        # `link/..` is not the folder above `link`, so only the harmless steps are tidied.
        return Path(path).as_posix()
    return posixpath.normpath(path)

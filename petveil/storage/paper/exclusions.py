"""Read a list of the patients or studies to leave out of the landmark study."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePosixPath

from petveil.errors import PetveilError
from petveil.storage.cohort.cohort_table import columns_for
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.files import Location
from petveil.storage.tables import NoHeaderError, Row, read_table, tidy_name

#: A patient, and one of their studies.
Study = tuple[str, str]


def read_exclusions(
    path: Location, scans: Sequence[ScanFile], alias: Callable[[str], str], forgotten: Collection[str] = ()
) -> set[Study]:
    """Each row names a patient (by name or opaque id) and perhaps a study, or else a file or folder of the cohort.

    A row that names nothing is an error, since a slip of the keyboard would otherwise leave the study in.
    """
    named: defaultdict[str, set[Study]] = defaultdict(set)
    for scan in scans:
        file = PurePosixPath(scan.path)
        for name in (scan.patient, alias(scan.patient), file, *file.parents[:-1]):
            named[_plain(str(name))].add((scan.patient, scan.study))
    excluded: set[Study] = set()
    for line, (name, study) in _rows(path):
        found = {one for one in named.get(_plain(name), ()) if not study or _plain(one[1]) == _plain(study)}
        if not found and name not in forgotten and alias(name) not in forgotten:
            what = f"study {study!r} of {name!r}" if study else f"patient, folder or file {name!r}"
            raise PetveilError(f"{path}, line {line}: the cohort has no {what}; scans.csv lists what it has")
        excluded |= found
    return excluded


def _rows(path: Location) -> list[Row]:
    """Rows of a name and a study, from a table with a header or from a bare list."""
    try:
        table = read_table(path, is_header=lambda names: bool(columns_for(names, "patient", "path")))
    except NoHeaderError:
        table = read_table(path, is_header=lambda _: True)
        if len(table.titles) > 1:
            raise PetveilError(f"{path}: list one name on each line, or head the columns patient and study") from None
        return [(line, [name, ""]) for line, (name,) in [(1, table.titles), *table.rows]]
    names, studies, paths = (columns_for(table.columns, *roles) for roles in (["patient", "path"], ["study"], ["path"]))
    rows = []
    for line, cells in table.rows:
        file = next((cells[at] for at in paths if cells[at]), "")
        rows.append((line, [file, ""] if file else [cells[names[0]], cells[studies[0]] if studies else ""]))
    return rows


def _plain(name: str) -> str:
    return tidy_name(name.replace("\\", "/").removeprefix("./").strip("/")).casefold()

"""Write down how a cohort's files were grouped, as a manifest that its custodian can correct and then use."""

import csv
import hashlib
import io
from collections.abc import Callable, Iterable

from petveil.storage.cohort.cohort_table import ROOT_COLUMN
from petveil.storage.cohort.scans import Cohort, read_json
from petveil.storage.digests import sha256_of
from petveil.storage.files import Location, spreadsheet_cell, write_file, write_json

NAME = "patients-to-confirm.csv"
#: The digests of the tables that petveil wrote, by which it knows them from one that was edited.
RECEIPT = ".patients-to-confirm.json"
RECEIPT_FORMAT = 1


def write_guessed_manifest(cohort: Cohort, out: Location) -> None:
    """Write `out / NAME`, for its owner alone, unless that file holds the user's edits."""
    if not _is_edited(out):
        files = (scan for scan in cohort.scans if not scan.series)
        rows = ((scan.path, scan.patient, scan.study, scan.claimed, str(cohort.root)) for scan in files)
        _write(out, (map(spreadsheet_cell, row) for row in rows if row[1]))


def drop_from_guessed_manifest(out: Location, is_dropped: Callable[[str], bool]) -> bool:
    """Remove the rows with such paths. False if the file holds the user's edits, and so is left as it is."""
    if _is_edited(out):
        return False
    if (out / NAME).exists():
        _, *rows = csv.reader(io.StringIO((out / NAME).read_bytes().decode("utf-8-sig"), newline=""))
        _write(out, (row for row in rows if not is_dropped(row[0]) and not is_dropped(row[0].removeprefix("'"))))
    return True


def _is_edited(out: Location) -> bool:
    receipt = read_json(out / RECEIPT)
    return (out / NAME).exists() and not (isinstance(receipt, dict) and sha256_of(out / NAME) in receipt["sha256"])


def _write(out: Location, rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([["path", "patient", "study", "modality", ROOT_COLUMN], *rows])
    # Excel reads a table as UTF-8 only if it starts with a byte order mark.
    content = text.getvalue().encode("utf-8-sig", errors="backslashreplace")
    # The present one is still petveil's own, should the run end before the new one is written.
    digests = [hashlib.sha256(content).hexdigest(), *([sha256_of(out / NAME)] if (out / NAME).exists() else [])]
    write_json(out / RECEIPT, {"format": RECEIPT_FORMAT, "sha256": digests})
    write_file(out / NAME, content)

"""Write down how a cohort's files were grouped, as a manifest that its custodian can correct and then use."""

import csv
import hashlib
import io

from petveil.storage.cohort import Cohort, read_json
from petveil.storage.cohort_table import ROOT_COLUMN
from petveil.storage.files import Location, spreadsheet_cell, write_file, write_json

NAME = "patients-to-confirm.csv"
#: The digests of the tables that petveil wrote, by which it knows them from one that was edited.
RECEIPT = ".patients-to-confirm.json"
RECEIPT_FORMAT = 1


def write_guessed_manifest(cohort: Cohort, out: Location) -> bool:
    """Write `out / NAME`, for its owner alone. False if that file holds the user's edits, and so is left as it is."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["path", "patient", "study", "modality", ROOT_COLUMN])
    rows = ((scan.path, scan.patient, scan.study, scan.claimed, str(cohort.root)) for scan in cohort.scans)
    writer.writerows(map(spreadsheet_cell, row) for row in rows if row[1])
    # Excel reads a table as UTF-8 only if it starts with a byte order mark.
    content = text.getvalue().encode("utf-8-sig", errors="backslashreplace")
    digests = [hashlib.sha256(content).hexdigest()]
    if (out / NAME).exists():
        present = hashlib.sha256((out / NAME).read_bytes()).hexdigest()
        if present in digests:
            return True
        receipt = read_json(out / RECEIPT)
        if not isinstance(receipt, dict) or present not in receipt.get("sha256", ()):
            return False
        digests.append(present)  # It is still petveil's own, should the run end before the new one is written.
    write_json(out / RECEIPT, {"format": RECEIPT_FORMAT, "sha256": digests})
    write_file(out / NAME, content)
    return True

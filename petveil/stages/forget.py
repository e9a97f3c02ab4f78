"""Remove all that was derived from one patient. It needs only the output folder, and is safe to repeat."""

import csv
import io
from collections.abc import Callable
from typing import Any

from petveil.errors import PetveilError
from petveil.report.page import count_of
from petveil.stages.deface_jobs import mask_name
from petveil.stages.review import tidy_review
from petveil.stages.withdrawn import marks_of_content
from petveil.storage import manifest
from petveil.storage.blocks import drop_blocks
from petveil.storage.cohort import belonging_to, find_cohort
from petveil.storage.companions import companions
from petveil.storage.files import Location, output_errors, write_file
from petveil.storage.ledger import AS_DEFACED, Ledger
from petveil.storage.lock import exclusive
from petveil.storage.output_folder import AUDIT_TABLES, DEFACING_TABLES
from petveil.storage.release import Shelf
from petveil.storage.store import Store
from petveil.storage.weights import forget_in_training, weights_trained_on


def forget_patient(out: Location, patient: str, *, undo: bool) -> dict[str, Any]:
    store = Store.open(out)
    ledger, shelf = Ledger(store), Shelf(out, store)
    with output_errors(out), exclusive(out):
        scans, as_defaced = ledger.scans(), ledger.scans(AS_DEFACED)
        forgotten = ledger.forgotten()
        names = {scan["patient"] for scan in (*scans, *as_defaced)}
        known = {*map(store.alias, names), *shelf.claimed("scans").values(), *forgotten}
        alias = patient if patient in known else store.alias(patient)
        weights = weights_trained_on(out, store, alias)
        if alias not in known and not weights:
            raise PetveilError(f"{out}: it holds nothing of a patient {patient!r}; scans.csv lists its patients")
        if undo:
            ledger.set_forgotten({other: files for other, files in forgotten.items() if other != alias})
            return {"patient": alias, "notes": ["The next run will take this patient in again."]}
        own = [scan for scan in scans if store.alias(scan["patient"]) == alias]
        # Since the defacing, their files may have left the cohort, or been given another name.
        settled = {scan["id"] for scan in scans if own}
        own += [scan for scan in as_defaced if scan["id"] not in settled and store.alias(scan["patient"]) == alias]
        paths, ids = {scan["path"] for scan in own}, {scan["id"] for scan in own}
        marks = {*map(store.alias, paths), *marks_of_content(store, ids, {scan["id"] for scan in scans} - ids)}
        ledger.set_forgotten(forgotten | {alias: sorted(marks.union(forgotten.get(alias) or ()))})
        released = _withdraw_released(shelf, alias, paths, ids)
        tidy_review(out, [])
        shelf.clear_staging()
        _drop_rows(out, belonging_to(paths, {scan["path"] for scan in (*scans, *as_defaced)} - paths))
        drop_blocks(store, lambda member: not ids.isdisjoint(member.result.split("/")))
        for section in ("denoised", "defaced", "failures", "scans"):
            for scan_id in ids:
                (store.root / section / scan_id).remove()
        forget_in_training(store, alias)
        ledger.unlist(ids)
    notes = [
        f"Removed {count_of(len(ids), 'scan')} from the store and the tables, {count_of(released, 'file')} from the "
        "defaced cohort, and the review sheets. Later runs pass over this patient's files.",
        "Run the audit or the defacing again to redraw the sheets and bring the report's figures up to date.",
        "The source cohort, copies already shared, and reader studies made from this audit's pictures are untouched.",
    ]
    if weights:
        notes += ["These weights learned from this patient. Delete them and any copies, or retrain:", *weights]
    return {"patient": alias, "scans": len(ids), "released": released, "weights": weights, "notes": notes}


def _withdraw_released(shelf: Shelf, alias: str, sources: set[str], ids: set[str]) -> int:
    """They may have been released under another name, so their files are also found by their scans."""
    scans = shelf.claimed("scans")
    receipts = ((shelf.store.root / "defaced" / scan_id).receipt(whole=False) for scan_id in ids)
    theirs = {receipt.facts["path"] for receipt in receipts if receipt}
    own = {path for path, whose in scans.items() if whose == alias or path in theirs}
    if not own:
        return 0
    present = shelf.stamps(own)
    for path in present:
        (shelf.cohort / path).unlink()
    finished = (shelf.out / manifest.NAME).exists()
    record = manifest.read_manifest(shelf.out) if finished else {"files": dict.fromkeys(shelf.stamps(scans), "")}
    kept = {path: digest for path, digest in record["files"].items() if path in scans and path not in own}
    extra = {}
    if kept:
        # The copy has its source's layout, so its sidecars and lists can be rebuilt from itself.
        copy = find_cohort(shelf.cohort)
        extra = companions(copy, {scan.id: scan.path for scan in copy.scans if scan.path in kept}, None).files
    own_masks = set(map(mask_name, sources))
    masks = [path for path, whose in shelf.claimed("masks").items() if whose != alias and path not in own_masks]
    files = shelf.settle(kept, masks, extra)
    if finished:
        inputs = {path: digest for path, digest in record["inputs"].items() if path not in sources}
        manifest.write_manifest(shelf.out, files=files, inputs=inputs, settings=record["settings"])
    return len(present)


def _drop_rows(out: Location, belongs: Callable[[str], bool]) -> None:
    for table in (out / name for name in (*AUDIT_TABLES, *DEFACING_TABLES)):
        if table.exists():
            header, *rows = csv.reader(io.StringIO(table.read_bytes().decode(), newline=""))
            column, text = header.index("path"), io.StringIO()
            kept = (row for row in rows if not belongs(row[column]) and not belongs(row[column].removeprefix("'")))
            csv.writer(text).writerows([header, *kept])
            write_file(table, text.getvalue())

"""Remove all that was derived from one patient. It needs only the output folder, and is safe to repeat."""

import csv
import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from markupsafe import escape

from petveil.errors import PetveilError
from petveil.report.page import count_of
from petveil.stages.audit.review import tidy_review
from petveil.stages.deface.jobs import mask_name
from petveil.stages.release.publication import publish_release
from petveil.stages.release.signed_state import note_signature
from petveil.stages.release.withdrawn import marks_of_content, some_of
from petveil.storage.cohort import guessed_manifest
from petveil.storage.cohort.scans import belonging_to, id_of
from petveil.storage.files import Location, output_errors, sweep_drafts, write_file
from petveil.storage.paper.weights import forget_in_training, weights_trained_on
from petveil.storage.release import manifest
from petveil.storage.release.folder import OutputFolder
from petveil.storage.release.old_versions import remove_old_versions
from petveil.storage.release.overwriting import AUDIT_TABLES, DEFACING_TABLES, FOLDERS, is_result
from petveil.storage.release.records import RECORD_FOLDERS, has_records, open_store
from petveil.storage.release.register import Register
from petveil.storage.release.register_migration import current_register
from petveil.storage.release.review.cases import drop_cases, read_cases
from petveil.storage.release.review.decisions import erase_decisions, histories, read_decisions
from petveil.storage.release.review.findings import FINDINGS
from petveil.storage.release.review.signatures import erase_pages
from petveil.storage.release.withdrawals import read_withdrawals, write_withdrawals
from petveil.storage.store.blocks import drop_blocks
from petveil.storage.store.groups import Store, remove_folder
from petveil.storage.store.ledger import AS_DEFACED, Ledger
from petveil.storage.store.lock import exclusive
from petveil.storage.store.results import DICOM_INDEX


def forget_patient(out: Location, patient: str, *, undo: bool) -> dict[str, Any]:
    with output_errors(out):
        if not has_records(out):
            Store.open(out)  # says so if this is no output folder, before the lock would make one
    with output_errors(out), exclusive(out):
        store = open_store(out)
        ledger, output = Ledger(store), OutputFolder(out, store)
        forgotten, register = read_withdrawals(store), current_register(output)
        scans, as_defaced = ledger.scans(), [*ledger.scans(AS_DEFACED), *_ever_released(register)]
        names = {scan["patient"] for scan in (*scans, *as_defaced)}
        decisions = read_decisions(out).values()
        names |= {decision.patient for decision in decisions}
        known = {*map(store.alias, names), *output.claimed("scans").values(), *forgotten}
        edited: list[str] = []
        alias = patient if patient in known else store.alias(patient)
        weights = weights_trained_on(out, store, alias)
        if alias not in known and not weights:
            raise PetveilError(f"{out}: it holds nothing of a patient {patient!r}; scans.csv lists its patients")
        if undo:
            write_withdrawals(store, {other: files for other, files in forgotten.items() if other != alias})
            return {"patient": alias, "notes": ["The next run will take this patient in again."]}
        own = [scan for scan in scans if store.alias(scan["patient"]) == alias]
        # Since the defacing, their files may have left the cohort, or been given another name.
        settled = {scan["id"] for scan in scans if own}
        own += [scan for scan in as_defaced if scan["id"] not in settled and store.alias(scan["patient"]) == alias]
        paths, ids = {scan["path"] for scan in own}, {scan["id"] for scan in own}
        holders = {scan["patient"] for scan in scans if scan["id"] in ids}
        if wider := {scan["patient"] for scan in scans if scan["patient"] in holders and scan["id"] not in ids}:
            raise PetveilError(
                f"{out}: the scans of {patient!r} now belong to {some_of(wider)}, who has others too; "
                "give that name, or first tell them apart in a manifest"
            )
        marks = {
            *map(store.alias, paths),
            *marks_of_content(store, register, ids, {scan["id"] for scan in scans} - ids),
        }
        write_withdrawals(store, forgotten | {alias: sorted(marks.union(forgotten.get(alias) or ()))})
        on_theirs = histories(decisions, cases.contents if (cases := read_cases(store)) else {})
        theirs = {one for scan_id in ids for one in on_theirs.get(scan_id, ())}
        theirs |= {one for one in decisions if one.scan in ids or store.alias(one.patient) == alias}
        named = paths | {one.path for one in theirs}
        released = _withdraw_released(output, register, alias, paths, ids, {one.name for one in theirs})
        pages = erase_pages(out, lambda page: any(f">{escape(path)}<" in page for path in named))
        erase_decisions(out, (one.name for one in theirs))
        drop_cases(store, ids)
        note_signature(out)
        tidy_review(out, [])
        output.clear_staging()
        is_theirs = belonging_to(paths, {scan["path"] for scan in (*scans, *as_defaced)} - paths)
        _drop_rows(out, is_theirs)
        if not guessed_manifest.drop_from_guessed_manifest(out, is_theirs):
            edited = [f"You edited {out / guessed_manifest.NAME}, so it is as it was: remove their rows yourself."]
        drop_blocks(store, lambda member: not ids.isdisjoint(member.result.split("/")))
        for section in ("denoised", "defaced", "failures", FINDINGS, "scans"):
            for scan_id in ids:
                (store.root / section / scan_id).remove()
        (store.root / DICOM_INDEX).remove()
        forget_in_training(store, alias)
        ledger.unlist(ids)
        sweep_drafts(out, (*FOLDERS, *RECORD_FOLDERS))
        of_others = {f"cohort/{entry.path}" for scan_id, entry in register.scans.items() if scan_id not in ids}
        versions = remove_old_versions(out, lambda path: is_result(path) and path not in of_others)
    notes = [
        f"Removed {count_of(len(ids), 'scan')} from the store and the tables, {count_of(released, 'file')} from the "
        "defaced cohort, and the review sheets. Later runs pass over this patient's files.",
        "Run the audit or the defacing again to redraw the sheets and bring the report's figures up to date.",
        "The source cohort, copies already shared, and reader studies made from this audit's pictures are untouched.",
    ]
    notes += edited
    if theirs or pages:
        notes.append(f"Removed {count_of(len(theirs), 'decision')} and {count_of(pages, 'signed record')} of theirs.")
    if versions:
        notes.append(f"Removed {count_of(versions, 'old version')} of this folder's files from the bucket.")
    if weights:
        notes += ["These weights learned from this patient. Delete them and any copies, or retrain:", *weights]
    return {"patient": alias, "scans": len(ids), "released": released, "weights": weights, "notes": notes}


def _ever_released(register: Register) -> list[dict[str, str]]:
    """Each scan under its latest name and its first, also one that has been pruned."""
    named = [(entry.scan.path, entry.scan.patient) for entry in register.scans.values()]
    named += [(path, patient) for path, (patient, _) in register.first_names.items()]
    return [{"id": id_of(path), "path": path, "patient": patient} for path, patient in named]


def _withdraw_released(
    output: OutputFolder, before: Register, alias: str, sources: set[str], ids: set[str], decisions: set[str]
) -> int:
    output.discard(ids)
    own = {path for scan_id in ids & before.scans.keys() for path in before.scans[scan_id].release.files}
    own_masks = {*map(mask_name, sources), *(path for path, whose in output.claimed("masks").items() if whose == alias)}
    was_claimed = alias in output.claimed("scans").values()
    last = manifest.read_manifest(output.out) if (output.out / manifest.NAME).exists() else {}
    patients = {entry.scan.patient for scan_id, entry in before.scans.items() if scan_id in ids}
    clinical = before.clinical.only({p for p in before.clinical.rows if output.store.alias(p) != alias} - patients)
    was_reviewed = decisions & {*before.decisions} or ids & {*last.get("withheld", ())} or clinical != before.clinical
    has_masks = own_masks & output.claimed("masks").keys()
    if not (own or was_claimed or was_reviewed or has_masks or sources & before.first_names.keys()):
        return 0
    present = output.stamps(own)
    names = {path: first for path, first in before.first_names.items() if path not in sources}
    left = [name for name in before.decisions if name not in decisions]
    after = replace(before.without(ids), first_names=names, clinical=clinical, decisions=left)
    publish_release(
        output,
        before,
        after,
        waiting_masks=output.claimed("masks").keys() - own_masks,
        settings=last.get("settings"),
        held_back=last.get("held_back", 0),
        withheld={scan_id: digest for scan_id, digest in last.get("withheld", {}).items() if scan_id not in ids},
    )
    is_theirs = belonging_to(own, {entry.path for entry in after.scans.values()})
    for path, kind in sorted(manifest.everything_in(output.aside), reverse=True):
        if is_theirs(path.rstrip("~") + "/" * (kind == "folder")):
            remove_folder(output.aside / path) if kind == "folder" else (output.aside / path).unlink(missing_ok=True)
    return len(present)


def _drop_rows(out: Location, belongs: Callable[[str], bool]) -> None:
    for table in (out / name for name in (*AUDIT_TABLES, *DEFACING_TABLES)):
        if table.exists():
            header, *rows = csv.reader(io.StringIO(table.read_bytes().decode(), newline=""))
            column, text = header.index("path"), io.StringIO()
            kept = (row for row in rows if not belongs(row[column]) and not belongs(row[column].removeprefix("'")))
            csv.writer(text).writerows([header, *kept])
            write_file(table, text.getvalue())

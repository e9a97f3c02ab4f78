"""The files that tell of a release as a whole: its README and clinical table, and the private crosswalk."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from textwrap import fill

from petveil.storage.cohort.layouts.base import patient_code
from petveil.storage.files import Location, spreadsheet_cell, write_csv, write_file
from petveil.storage.release.clinical.columns import NUMBER, POOLED
from petveil.storage.release.clinical.dates import moved
from petveil.storage.release.companions.credits import BIDS
from petveil.storage.release.overwriting import CROSSWALK
from petveil.storage.release.register import Register, Registered
from petveil.terms import Extent, Outcome, Verdict

README, CLINICAL, IGNORED = "README", "clinical.csv", ".bidsignore"
REPLACED = {
    Extent.SKIN: "the skin of the face and what lies just beneath it",
    Extent.FACE: "the face, with the ears, the jaw and the teeth",
    Extent.HEAD: "the face and the scalp",
}


def with_pseudonym(entry: Registered, first_name: str, key: bytes | None) -> Registered:
    """The pseudonym as its released path spells it, and the days by which that patient's dates move."""
    from petveil.storage.formats.dicom.release.identity import Identity

    if key is None:
        return replace(entry, pseudonym=entry.scan.patient, days=0)
    code = patient_code(key, first_name)
    spelt = re.search(f"[A-Za-z_-]*{code}", entry.path)
    return replace(entry, pseudonym=spelt[0] if spelt else f"pat{code}", days=Identity(key, f"pat{code}").shift.days)


def with_recipients_files(register: Register) -> Register:
    files = {path: content for path, content in register.companions.items() if path != CLINICAL}
    ignored = set(files.pop(IGNORED, b"").splitlines()) - {f"/{CLINICAL}".encode()}
    if register.clinical.columns:
        files[CLINICAL] = _clinical(register)
        ignored |= {f"/{CLINICAL}".encode()} if BIDS in files else set()
    if ignored:
        files[IGNORED] = b"".join(line + b"\n" for line in sorted(ignored))
    return replace(register, companions=dict(sorted((files | {README: _readme(register)}).items())))


def write_crosswalk(out: Location, register: Register) -> None:
    """Earlier releases wrote none, so one with other columns is the user's own, and is set aside."""
    columns, rows = ("patient", "pseudonym", "date_shift_days", "clinical_rows"), register.clinical.rows
    if (out / CROSSWALK).exists() and not (found := (out / CROSSWALK).read_bytes()).startswith(
        ",".join(columns).encode()
    ):
        write_file(out / "set-aside" / f"{sha256(found).hexdigest()[:8]}-{CROSSWALK}", found)
    people = sorted((patient, *rest, len(rows.get(patient, ()))) for patient, *rest in _people(register))
    write_csv(out / CROSSWALK, columns, (dict(zip(columns, person, strict=True)) for person in people))


def _people(register: Register) -> set[tuple[str, str, int]]:
    return {(entry.scan.patient, entry.pseudonym, entry.days) for entry in register.shared_scans() if entry.pseudonym}


def _clinical(register: Register) -> bytes:
    """In the pseudonyms' order, since the source's order could tell who is who."""
    table, text = register.clinical, io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(spreadsheet_cell, ["patient", *table.columns]))
    for patient, pseudonym, days in sorted(_people(register), key=lambda person: person[1]):
        for row in table.rows.get(patient, ()):
            cells = (
                moved(cell, days) if name in table.dates else cell
                for name, cell in zip(table.columns, row, strict=True)
            )
            writer.writerow(c if NUMBER.fullmatch(c) else spreadsheet_cell(c) for c in (pseudonym, *cells))
    return text.getvalue().encode(errors="backslashreplace")


def _readme(register: Register) -> bytes:
    releases = [entry.release for entry in register.shared_scans()]
    counts, extents = Counter(release.outcome for release in releases), {release.extent for release in releases}
    unproven = sorted(
        f"  {release.path}{' (shows a face)' * (release.verdict_after == Verdict.FACE)}"
        for release in releases
        if release.outcome == Outcome.BY_DECISION
    )
    keeps_names = any(entry.pseudonym == entry.scan.patient for entry in register.shared_scans())
    sections: dict[str, list[object]] = {
        "What this is": [
            f"A cohort of medical scans, prepared for sharing with petveil. Scans: {len(releases):,}. With the face "
            f"replaced: {counts[Outcome.DEFACED]:,}. With no head in view: {counts[Outcome.NO_HEAD]:,}.",
            "Ask its custodian for the data set's description and terms of use.",
        ],
        "What was changed": [
            counts[Outcome.DEFACED]
            and "In each defaced scan, one smooth, featureless shape replaces "
            f"{'; or '.join(REPLACED[extent] for extent in Extent if extent in extents)}. That region is no anatomy: "
            "do not measure it. The brain and marked lesions were kept, and all values outside it are unchanged.",
            "Headers and sidecars were rebuilt from lists of allowed fields, without free text. "
            + ("Files keep their names." if keeps_names else "Patients have pseudonyms, and no date is a true one."),
        ],
        CLINICAL: [
            register.clinical.columns
            and "Its first column is the patient, as the scans' paths name them. Each patient's dates are moved by one "
            f"number of days, so intervals are true. Ages over 89 read {POOLED}, and those patients have no date of "
            "birth. Text that a spreadsheet would take for a formula starts with an apostrophe."
        ],
        "Released by a person's decision": [
            unproven and "These scans have their voxels unchanged. petveil did not show them to be free of a face."
        ],
        "What still links these scans": [
            "Someone who holds another scan of a patient can match it by the skull, the brain, bones, organs or "
            "lesions. So this data is not anonymous. Do not try to identify anyone, and tell the custodian if you "
            "find a face, a name or a true date."
        ],
    }
    blocks = []
    for heading, paragraphs in sections.items():
        if texts := [fill(text, 100) for text in paragraphs if isinstance(text, str)]:
            listed = ["\n".join(unproven)] if heading.startswith("Released") else []
            blocks += [f"{heading}\n{'-' * len(heading)}", *texts, *listed]
    return ("\n\n".join(blocks) + "\n").encode(errors="backslashreplace")

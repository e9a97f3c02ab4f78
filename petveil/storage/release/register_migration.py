"""Work out the register of a folder that release 0.1.0 or 0.2.0 wrote, from its store, manifest and table."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from hashlib import sha256
from typing import Any

from petveil.storage.digests import keyed_digest, sha256_of
from petveil.storage.files import Location, spreadsheet_cell
from petveil.storage.release import manifest
from petveil.storage.release.companions.credits import is_description, without_credits
from petveil.storage.release.folder import OutputFolder
from petveil.storage.release.register import Register, Registered, read_register, registered
from petveil.storage.store.ledger import AS_DEFACED, Ledger
from petveil.terms import Modality

#: Stands for a study's name until the key can tell it. No real name holds a zero byte.
UNKNOWN_STUDY = "\0"
MOST_NUMBERED_VISITS = 99


def current_register(output: OutputFolder) -> Register:
    """The folder's register, or what it would hold. Nothing is written."""
    if register := read_register(output.out):
        return register
    if not (present := output.stamps(output.claimed("scans"))):
        return Register()
    is_finished = (output.out / manifest.NAME).exists()
    listed = manifest.read_manifest(output.out) if is_finished else {"files": {}, "inputs": {}}
    entries = list(_entries(output, set(present), listed))
    return Register(
        scans={entry.scan.id: entry for entry in entries},
        first_names={entry.scan.path: (entry.scan.patient, entry.scan.study) for entry in entries},
        companions=dict(_companions(output, listed["files"])),
    )


def with_studies(register: Register, key: bytes | None) -> Register:
    """Find the studies' names that a later audit took out of the table: each gave a pseudonym in a released path."""
    scans, names = dict(register.scans), dict(register.first_names)
    for entry in (entry for entry in register.scans.values() if entry.scan.study == UNKNOWN_STUDY):
        scan = entry.scan
        fitting = (
            study
            for study in _possible_studies(scan.path)
            if key and keyed_digest(key, "study", scan.patient, study)[:8] in entry.path
        )
        original = replace(entry.release.original, scan=replace(scan, study=next(fitting, "")))
        scans[scan.id] = replace(entry, release=replace(entry.release, original=original))
        names[scan.path] = scan.patient, original.scan.study
    return replace(register, scans=scans, first_names=names)


def _possible_studies(path: str) -> Iterator[str]:
    edges = sorted({edge for word in re.finditer(r"\d+|[^\W\d_]+|.", path) for edge in word.span()})
    yield from (path[start:end] for start in edges for end in edges if start < end)
    yield from map(str, range(1, MOST_NUMBERED_VISITS + 1))


def _entries(output: OutputFolder, present: set[str], listed: dict[str, Any]) -> Iterator[Registered]:
    store, ledger = output.store, Ledger(output.store)
    scans, rows = ledger.scans(AS_DEFACED) or ledger.scans(), _table(output.out)

    def facts(*names: str) -> dict[str, Any]:
        receipt = (store.root / "/".join(names)).receipt(whole=False)
        return receipt.facts if receipt else {}

    releases = store.each(lambda scan: facts("defaced", scan["id"]), scans)
    untraced = defaultdict(list)
    whose, masks = output.claimed("scans"), output.claimed("masks")
    for path in sorted(present - {release.get("path") for release in releases}):
        untraced[whose[path]].append(path)
    for scan, release in zip(scans, releases, strict=True):
        source = scan["path"]
        mask = next((name for name in (source, f"{source}.nii.gz") if name in masks), None)
        # An audit of another cohort removed the receipts, so which file is which is told by their names.
        if not release and source in listed["inputs"] and (theirs := untraced[store.alias(scan["patient"])]):
            theirs.remove(path := max(theirs, key=lambda path: SequenceMatcher(None, source, path).ratio()))
            release = {
                "outcome": "defaced" if mask else "no_head",
                "reason": "it passed in an earlier run",
                "verdict_after": "head" if mask else "no_head",
                "path": path,
                "files": {path: listed["files"].get(path) or sha256_of(output.cohort / path)},
                "inputs": {source: listed["inputs"][source]},
            }
        if release.get("path") not in present:
            continue
        row, volume = rows.get(spreadsheet_cell(source), {}), facts("scans", scan["id"], "volume")
        is_current = row.get("patient") == spreadsheet_cell(scan["patient"])
        study = re.sub(r"^'(?=[-=+@\t\r])", "", row["study"]) if is_current else UNKNOWN_STUDY
        unknown = {
            "modality": Modality.UNKNOWN,
            "verdict": release["verdict_after"],
            "reason": "its audit is no longer stored",
        }
        yield registered(
            scan={name: scan[name] for name in ("id", "path", "patient")}
            | {"study": study, "claimed": None, "stamp": volume.get("stamp", "")},
            result=facts("scans", scan["id"]) or unknown,
            release=release,
            mask=mask,
            digest=volume.get("digest"),
            source=None,
        )


def _table(out: Location) -> dict[str, dict[str, str]]:
    text = (out / "scans.csv").read_bytes().decode(errors="replace") if (out / "scans.csv").exists() else ""
    rows = csv.DictReader(io.StringIO(text, newline=""))
    return {row["path"]: row for row in rows if row.get("path") and row.get("study") is not None}


def _companions(output: OutputFolder, digests: dict[str, str]) -> Iterator[tuple[str, bytes]]:
    """Of one that was edited since, only what is needed to list the data set is taken."""
    for path in output.stamps(output.claimed("companions")):
        content = (output.cohort / path).read_bytes()
        if digests.get(path) in (None, sha256(content).hexdigest()):
            yield path, content
        elif path.endswith("participants.tsv"):
            yield path, b"".join(line.partition(b"\t")[0] + b"\n" for line in content.splitlines())
        elif is_description(path):
            yield path, without_credits(path, content)

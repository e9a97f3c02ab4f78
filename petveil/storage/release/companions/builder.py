"""Rebuild the files that keep a released cohort valid in its layout. Nothing is copied."""

import csv
import io
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from petveil.storage.cohort import cohort_table, vocabulary
from petveil.storage.cohort.bids_schema import bids_schema
from petveil.storage.cohort.layouts.bids import BIDS, dataset_of, entities_of
from petveil.storage.cohort.layouts.nnunet import NNUNET, NNUNET_FOLDER, nnunet_path
from petveil.storage.cohort.scans import LARGEST_JSON, Cohort, ScanFile, beside, read_json, read_jsons
from petveil.storage.files import Location, spreadsheet_cell
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.release.companions import bids_tables, sidecars
from petveil.storage.release.companions.nnunet_description import describe_dataset
from petveil.storage.release.companions.times import moment
from petveil.storage.release.companions.visits import Visit, order_visits, shifted_times
from petveil.storage.release.earlier_names import NOTHING_EARLIER, Earlier
from petveil.storage.release.pseudonyms import released_names
from petveil.terms import Extent, Modality

BIDS_VERSION = "1.10.0"
LICENCES = ("CC0", "CC0-1.0", "PDDL", "PD", "CC-BY-4.0", "CC BY 4.0", "CC-BY-NC-4.0", "CC BY-NC 4.0", "CC-BY-SA-4.0")
VISITS = "visits.csv"
LARGEST_TABLE = 1 << 20
NOT_JSON = f"it is not a JSON object of at most {LARGEST_JSON >> 20} MB; check its commas and remove any comments"
ASL_VOLUMES = frozenset({"volume_type", "control", "label", "m0scan", "deltam", "cbf", "noRF", "n/a"})
GRADIENT = re.compile(r"[-+]?([0-9]{1,6}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
README = b"""This data set is part of a cohort that was prepared for sharing with petveil. The README at the top of that
cohort says what was changed. Ask the custodian for this data set's description, authors and terms of use.
"""


@dataclass(frozen=True)
class Companions:
    """`files` go beside the released scans. `left_out` are the source's other files, each with the reason."""

    files: dict[str, bytes]
    left_out: list[tuple[str, str]]


def companions(
    cohort: Cohort,
    released: dict[str, str],
    key: bytes | None,
    earlier: Earlier = NOTHING_EARLIER,
    *,
    defaced: Collection[str] = (),
    extent: Extent = Extent.FACE,
) -> Companions:
    """`released` maps the id of each scan that was written to its new path. `defaced` are ids among them."""
    builder = _Builder(cohort, released)
    names = released_names(cohort, key, earlier)
    files = builder.scan_companions(set(defaced), extent) | builder.visits(names)
    if cohort.layout == "manifest":
        files |= builder.manifest(names)
    else:
        files |= builder.bids_datasets() | builder.nnunet_datasets()
    orphans = {scan.sidecar for scan in cohort.scans if scan.id not in released}
    left_out = []
    for path in cohort.others:
        if path in cohort.left_out:
            left_out.append((path, cohort.left_out[path]))
        elif path in builder.refused:
            left_out.append((path, builder.refused[path]))
        elif path not in builder.used:
            unassessed = "it was not assessed, and may hold names or dates"
            left_out.append((path, "its scan was not released" if path in orphans else unassessed))
    return Companions(dict(sorted(files.items())), left_out)


def _json(content: Any) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(spreadsheet_cell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def _rows(path: Location) -> list[list[str]]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_TABLE)
            return [] if file.read(1) else [line.split() for line in content.decode("utf-8-sig").splitlines() if line]
    except OSError, UnicodeDecodeError:
        return []


class _Builder:
    def __init__(self, cohort: Cohort, released: dict[str, str]) -> None:
        self.used: set[str] = set()
        self.refused: dict[str, str] = {}
        self._cohort = cohort
        self._scans = [(scan, released[scan.id]) for scan in cohort.scans if scan.id in released]
        self._renamed = {scan.path: path for scan, path in self._scans}
        self._others = set(cohort.others)
        self._by_folder = defaultdict(list)
        self._tables_read: dict[str, dict[str, bids_tables.Row]] = {}
        self._visits: dict[str, Visit] = {}
        for path in cohort.others:
            stem, ending = split_ending(path)
            entities, suffix = entities_of(stem)
            self._by_folder[posixpath.dirname(path), suffix + ending].append((entities, path))

    def scan_companions(self, defaced: set[str], extent: Extent) -> dict[str, bytes]:
        """Each scan gets one sidecar, with what it inherits merged in."""
        sources = [self._applying(scan, ".json") for scan, _ in self._scans]
        read = read_jsons(self._cohort.root, [path for paths in sources for path in paths])
        self.used |= read.keys()
        self.refused |= {path: NOT_JSON for path in read if not isinstance(read[path], dict)}
        studies = defaultdict(list)
        for (scan, path), paths in zip(self._scans, sources, strict=True):
            contents = [read[source] for source in paths if source not in self.refused]
            merged = {key: value for content in contents for key, value in content.items()}
            studies[scan.patient, scan.study].append((scan, path, merged, bool(contents)))
        files = {}
        for study in studies.values():
            scrubbed = sidecars.scrub_study([merged for _, _, merged, _ in study])
            for (scan, path, merged, has_sidecar), (clean, shift) in zip(study, scrubbed, strict=True):
                stem = split_ending(path)[0]
                if scan.id in defaced:
                    clean["DeidentificationMethod"] = [sidecars.DEFACED.format(extent)]
                if has_sidecar or (clean and dataset_of(path) is not None):
                    files[f"{stem}.json"] = _json(dict(sorted(clean.items())) | self._references(merged, scan, path))
                files |= self._tables(scan, stem) | self._blood(scan, stem, shift)
        return files

    def visits(self, names: dict[str, tuple[str, str]]) -> dict[str, bytes]:
        """The order of each patient's visits. A released copy's own table gives it again when a patient withdraws."""
        patients = defaultdict(list)
        for scan, _ in self._scans:
            patients[names[scan.id][0]].append(scan)
        stated = self._rows_by(VISITS, "path")
        for scans in patients.values():
            acquired = {s.study: self._session(s).get("acq_time", "") for s in scans if s.study and not s.series}
            # A UID says nothing of a study's date, and a mask is often drawn on another day.
            volumes = ((s.study, s.series.facts.when) for s in scans if s.series and not s.series.reference)
            acquired |= {study: when for study, when in volumes if moment(when)}
            order = order_visits(sorted(acquired), acquired) if len(acquired) > 1 else {}
            for scan in scans:
                row = stated.get(scan.path, {})
                number, days = row.get("visit", ""), row.get("days_since_first_visit", "")
                if re.fullmatch(r"[0-9]{1,3}", number):
                    self._visits[scan.id] = Visit(int(number), int(days) if re.fullmatch(r"[0-9]{1,4}", days) else None)
                elif scan.study in order:
                    self._visits[scan.id] = order[scan.study]
        rows = [(path, *self._visits[scan.id]) for scan, path in self._scans if scan.id in self._visits]
        return {VISITS: _csv([("path", "visit", "days_since_first_visit"), *sorted(rows)])} if rows else {}

    def manifest(self, names: dict[str, tuple[str, str]]) -> dict[str, bytes]:
        self.used.add(cohort_table.NAME)
        rows = sorted(((path, *names[scan.id], scan.claimed) for scan, path in self._scans), key=lambda row: row[0])
        return {cohort_table.NAME: _csv([("path", "patient", "study", "modality"), *rows])} if rows else {}

    def bids_datasets(self) -> dict[str, bytes]:
        datasets: defaultdict[tuple[str, str], dict[str, list[tuple[ScanFile, str]]]] = defaultdict(dict)
        for scan, path in self._scans:
            if (source := dataset_of(scan.path)) is not None and (target := dataset_of(path)) is not None:
                datasets[source, target].setdefault(path[len(target) :].partition("/")[0], []).append((scan, path))
        files: dict[str, bytes] = {}
        for (source, target), subjects in datasets.items():
            known = self._rows_by(source + "participants.tsv", "participant_id")
            participants, made = [], {}
            for subject, scans in sorted(subjects.items()):
                row = known.get(scans[0][0].path[len(source) :].partition("/")[0], {})
                participants.append({"participant_id": subject} | bids_tables.weights(row))
                if sessions := self._sessions(scans):
                    made[f"{subject}/{subject}_sessions.tsv"] = bids_tables.as_tsv(sessions)
            made |= {
                "dataset_description.json": _json(self._bids_description(source)),
                "participants.tsv": bids_tables.as_tsv(participants),
                "README": README,
            }
            if ignored := sorted(set(self._outside_bids(target))):
                made[".bidsignore"] = "\n".join([*ignored, ""]).encode(errors="backslashreplace")
            files |= {target + name: content for name, content in made.items()}
            self.used |= {source + "dataset_description.json"}
            self.refused[source + "participants.tsv"] = "only its patients' ids and weights were kept"
            self.refused[source + "README"] = "it is free text, so a neutral one took its place"
        return files

    def nnunet_datasets(self) -> dict[str, bytes]:
        datasets = defaultdict(list)
        for scan, path in self._scans:
            source = NNUNET.fullmatch(nnunet_path(scan.path, self._cohort.root.name))
            if source and (target := NNUNET.fullmatch(path)):
                datasets[source[1], target[1]].append(path[len(target[1]) :])
        up = "../" if NNUNET_FOLDER.fullmatch(self._cohort.root.name) else ""
        files = {}
        for (folder, new_folder), paths in datasets.items():
            path = f"{up}{folder}dataset.json"
            if isinstance(description := read_json(beside(self._cohort.root, path)), dict):
                files[f"{new_folder}dataset.json"] = _json(describe_dataset(description, paths))
                self.used.add(path)
            else:
                self.refused[path] = NOT_JSON
        return files

    def _rows_by(self, path: str, column: str) -> dict[str, bids_tables.Row]:
        """One of the source's tables, by the cell in this column."""
        if path not in self._tables_read:
            rows = bids_tables.read_rows(self._cohort.root / path, column) if path in self._others else []
            self._tables_read[path] = {row[column]: row for row in rows}
            self.used.update([path] if rows else [])
        return self._tables_read[path]

    def _session(self, scan: ScanFile) -> bids_tables.Row:
        """A scan's row in its subject's sessions.tsv."""
        if not (found := BIDS.fullmatch(scan.path)):
            return {}
        return self._rows_by(f"{scan.path[: found.end(1)]}/{found[1]}_sessions.tsv", "session_id").get(scan.study, {})

    def _sessions(self, scans: list[tuple[ScanFile, str]]) -> list[bids_tables.Row]:
        """A subject's sessions, in their order where that is known. None if there is nothing to say of them."""
        sessions = {found[2]: scan for scan, path in scans if (found := BIDS.fullmatch(path)) and found[2]}
        acquired = shifted_times({name: self._session(scan).get("acq_time", "") for name, scan in sessions.items()})
        numbers = {name: self._visits[scan.id].number for name, scan in sessions.items() if scan.id in self._visits}
        rows = [
            {"session_id": name, "acq_time": acquired.get(name, ""), "visit": str(numbers.get(name, ""))}
            | bids_tables.weights(self._session(sessions[name]))
            for name in sorted(sessions, key=lambda name: (numbers.get(name, 0), name))
        ]
        return rows if numbers or any(map(self._session, sessions.values())) else []

    def _blood(self, scan: ScanFile, stem: str, shift: float) -> dict[str, bytes]:
        """A PET's blood samples, which kinetic models need. Their names follow the scan's."""
        if scan.claimed != Modality.PET or dataset_of(scan.path) is None:
            return {}
        folder, name = posixpath.split(split_ending(scan.path)[0])
        renamed = dict(zip(name.split("_"), posixpath.basename(stem).split("_"), strict=False))
        files = {}
        for at, (entities, source) in enumerate(self._by_folder.get((folder, "blood.tsv"), []), 1):
            recordings = {entity for entity in entities if entity.startswith("recording-")}
            if not entities - recordings <= renamed.keys():
                continue
            samples = bids_tables.blood_samples(bids_tables.read_rows(self._cohort.root / source, "time"), shift)
            if not samples:
                self.refused[source] = "it is not a table with a column time and only numbers in the standard columns"
                continue
            label = min(recordings, default="").removeprefix("recording-")
            label = (
                label if label.lower() in vocabulary.BLOOD_RECORDINGS or re.fullmatch("[0-9]{1,2}", label) else f"{at}"
            )
            own = [new for old, new in renamed.items() if old in entities]
            start = stem if dataset_of(stem) is None else f"{posixpath.dirname(stem)}/{'_'.join(own)}"
            target = f"{start}_recording-{label}_blood"
            files[f"{target}.tsv"] = bids_tables.as_tsv(samples)
            described = self._inherited(split_ending(source)[0], ".json")
            contents = [read for path in described if isinstance(read := read_json(self._cohort.root / path), dict)]
            if contents:
                merged = {key: value for content in contents for key, value in content.items()}
                files[f"{target}.json"] = _json(bids_tables.blood_sidecar(merged))
            self.used |= {source, *described}
        return files

    def _applying(self, scan: ScanFile, ending: str, suffix: str | None = None) -> list[str]:
        """The files that describe a scan, the most general first."""
        stem = split_ending(scan.path)[0]
        if scan.series or dataset_of(scan.path) is None:
            own = scan.sidecar if ending == ".json" else stem + ending
            return [own] if own in self._others and own and not suffix else []
        return self._inherited(stem, ending, suffix)

    def _inherited(self, stem: str, ending: str, suffix: str | None = None) -> list[str]:
        """By BIDS's inheritance principle."""
        dataset = dataset_of(stem) or ""
        entities, own_suffix = entities_of(stem)
        below = stem[len(dataset) :].split("/")[:-1]
        found = []
        for depth in range(len(below) + 1):
            folder = (dataset + "/".join(below[:depth])).rstrip("/")
            near = self._by_folder.get((folder, (suffix or own_suffix) + ending), [])
            found += [path for named, path in sorted(near, key=lambda pair: len(pair[0])) if named <= entities]
        return found

    def _references(self, content: dict[str, Any], scan: ScanFile, path: str) -> dict[str, Any]:
        """Keys that BIDS ties to file names, which follow the new ones."""
        source, target = dataset_of(scan.path), dataset_of(path)
        if source is None or target is None:
            return {}
        references: dict[str, Any] = {}
        if "TaskName" in content and (task := re.search(r"_task-([^_]+)", posixpath.basename(path))):
            references["TaskName"] = task[1]
        if intended := content.get("IntendedFor"):
            subject = scan.path[len(source) :].partition("/")[0]
            named = [str(name) for name in (intended if isinstance(intended, list) else [intended])]
            old = [source + (name[6:] if name.startswith("bids::") else f"{subject}/{name}") for name in named]
            references["IntendedFor"] = [f"bids::{self._renamed[p][len(target) :]}" for p in old if p in self._renamed]
        return references

    def _tables(self, scan: ScanFile, stem: str) -> dict[str, bytes]:
        """Diffusion gradients and the order of ASL volumes, without which such scans mean nothing."""
        files = {}
        wanted: list[tuple[str, str | None, str]] = [(".bval", None, f"{stem}.bval"), (".bvec", None, f"{stem}.bvec")]
        if stem.endswith("_asl"):
            wanted.append((".tsv", "aslcontext", f"{stem}context.tsv"))
        for ending, suffix, target in wanted:
            for source in self._applying(scan, ending, suffix)[-1:]:
                rows = _rows(self._cohort.root / source)
                if rows and all(c in ASL_VOLUMES if suffix else GRADIENT.fullmatch(c) for row in rows for c in row):
                    files[target] = "".join(" ".join(row) + "\n" for row in rows).encode()
                    self.used.add(source)
                else:
                    self.refused[source] = "it holds more than its format allows"
        return files

    def _bids_description(self, folder: str) -> dict[str, Any]:
        read = read_json(self._cohort.root / f"{folder}dataset_description.json")
        source = read if isinstance(read, dict) else {}
        stated = source.get("BIDSVersion")
        derived = source.get("DatasetType", "derivative" if "derivatives/" in folder else "raw") == "derivative"
        return {
            "Name": "Defaced cohort",
            "BIDSVersion": stated if re.fullmatch(r"1\.[0-9]{1,2}\.[0-9]", str(stated)) else BIDS_VERSION,
            "DatasetType": "derivative" if derived else "raw",
            **({"License": source["License"]} if source.get("License") in LICENCES else {}),
            "GeneratedBy": [{"Name": "petveil", "Version": version("petveil")}],
        }

    def _outside_bids(self, dataset: str) -> Iterator[str]:
        """Patterns for the released files that BIDS has no place for, such as CT."""
        if self._visits and not dataset:
            yield f"/{VISITS}"
        for _, path in self._scans:
            inner = path[len(dataset) :]
            if not path.startswith(dataset) or inner.startswith(("derivatives/", "sourcedata/")):
                continue
            found = BIDS.fullmatch(inner)
            stem = split_ending(inner)[0]
            entities, suffix = entities_of(stem)
            if not found or found.start(1):
                yield f"/{inner.partition('/')[0]}" if "/" in inner else f"/{stem}.*"
            elif not found[3]:
                yield f"/{stem}.*"
            elif found[3][:-1] not in bids_schema().datatypes:
                yield found[3][:-1]
            elif suffix.lower() not in bids_schema().suffixes or (
                suffix in ("mask", "dseg", "probseg") and "derivatives/" not in dataset
            ):
                yield f"*_{suffix}.*"
            elif any(name.partition("-")[0] not in {"sub", "ses", *bids_schema().entities} for name in entities):
                yield f"/{stem}.*"

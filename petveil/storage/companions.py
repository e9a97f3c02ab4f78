"""Rebuild the files that keep a released cohort valid in its layout. Nothing is copied."""

import csv
import io
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from petveil.storage import cohort_table, layouts, sidecars, vocabulary
from petveil.storage.cohort import LARGEST_JSON, Cohort, ScanFile, beside, read_json, read_jsons
from petveil.storage.file_kinds import split_ending
from petveil.storage.files import Location, spreadsheet_cell
from petveil.storage.nnunet_description import describe_dataset
from petveil.storage.pseudonyms import released_names

BIDS_VERSION = "1.10.0"
LICENCES = ("CC0", "CC0-1.0", "PDDL", "PD", "CC-BY-4.0", "CC BY 4.0", "CC-BY-NC-4.0", "CC BY-NC 4.0", "CC-BY-SA-4.0")
LARGEST_TABLE = 1 << 20
NOT_JSON = f"it is not a JSON object of at most {LARGEST_JSON >> 20} MB; check its commas and remove any comments"
ASL_VOLUMES = frozenset({"volume_type", "control", "label", "m0scan", "deltam", "cbf", "noRF", "n/a"})
GRADIENT = re.compile(r"[-+]?([0-9]{1,6}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
README = b"""petveil assessed every scan here and replaced the faces that it found. Free text was removed from
the metadata. Ask the custodian for this data set's description, authors and terms of use.
"""


@dataclass(frozen=True)
class Companions:
    """`files` go beside the released scans. `left_out` are the source's other files, each with the reason."""

    files: dict[str, bytes]
    left_out: list[tuple[str, str]]


def companions(cohort: Cohort, released: dict[str, str], key: bytes | None) -> Companions:
    """`released` maps the id of each scan that was written to its new path."""
    builder = _Builder(cohort, released)
    files = builder.scan_companions()
    if cohort.layout == "manifest":
        files |= builder.manifest(key)
    else:
        files |= builder.bids_datasets() | builder.nnunet_datasets()
    orphans = {scan.sidecar for scan in cohort.scans if scan.id not in released}
    left_out = []
    for path in cohort.others:
        if path in builder.refused:
            left_out.append((path, builder.refused[path]))
        elif path not in builder.used:
            unassessed = "it was not assessed, and may hold names or dates"
            left_out.append((path, "its scan was not released" if path in orphans else unassessed))
    return Companions(dict(sorted(files.items())), left_out)


def _json(content: Any) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def _entities(stem: str) -> tuple[frozenset[str], str]:
    *entities, suffix = posixpath.basename(stem).split("_")
    return frozenset(entities), suffix


def _dataset_of(path: str) -> str | None:
    """The folder, with its slash, of the BIDS data set that holds a scan."""
    return path[: found.start(1)] if (found := layouts.BIDS.fullmatch(path)) else None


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
        for path in cohort.others:
            stem, ending = split_ending(path)
            entities, suffix = _entities(stem)
            self._by_folder[posixpath.dirname(path), suffix + ending].append((entities, path))

    def scan_companions(self) -> dict[str, bytes]:
        """Each scan gets one sidecar, with what it inherits merged in."""
        sources = [self._applying(scan, ".json") for scan, _ in self._scans]
        read = read_jsons(self._cohort.root, [path for paths in sources for path in paths])
        self.used |= read.keys()
        self.refused |= {path: NOT_JSON for path in read if not isinstance(read[path], dict)}
        files = {}
        for (scan, path), paths in zip(self._scans, sources, strict=True):
            stem = split_ending(path)[0]
            if contents := [read[source] for source in paths if source not in self.refused]:
                merged = {key: value for content in contents for key, value in content.items()}
                files[f"{stem}.json"] = _json(sidecars.scrub(merged) | self._references(merged, scan, path))
            files |= self._tables(scan, stem)
        return files

    def manifest(self, key: bytes | None) -> dict[str, bytes]:
        self.used.add(cohort_table.NAME)
        text = io.StringIO()
        rows = [(path, *released_names(scan, key), scan.claimed) for scan, path in self._scans]
        writer = csv.writer(text)
        writer.writerow(["path", "patient", "study", "modality"])
        writer.writerows(map(spreadsheet_cell, row) for row in sorted(rows, key=lambda row: row[0]))
        return {cohort_table.NAME: text.getvalue().encode(errors="backslashreplace")} if rows else {}

    def bids_datasets(self) -> dict[str, bytes]:
        datasets = defaultdict(list)
        for scan, path in self._scans:
            if (source := _dataset_of(scan.path)) is not None and (target := _dataset_of(path)) is not None:
                datasets[source, target].append(path)
        files: dict[str, bytes] = {}
        for (source, target), paths in datasets.items():
            subjects = sorted({path[len(target) :].partition("/")[0] for path in paths})
            made = {
                "dataset_description.json": _json(self._bids_description(source)),
                "participants.tsv": "\n".join(["participant_id", *subjects, ""]).encode(errors="backslashreplace"),
                "README": README,
            }
            if ignored := sorted(set(self._outside_bids(target))):
                made[".bidsignore"] = "\n".join([*ignored, ""]).encode(errors="backslashreplace")
            files |= {target + name: content for name, content in made.items()}
            self.used |= {source + "dataset_description.json"}
            self.refused[source + "participants.tsv"] = "only its patients' ids were kept"
            self.refused[source + "README"] = "it is free text, so a neutral one took its place"
        return files

    def nnunet_datasets(self) -> dict[str, bytes]:
        datasets = defaultdict(list)
        for scan, path in self._scans:
            source = layouts.NNUNET.fullmatch(layouts.nnunet_path(scan.path, self._cohort.root.name))
            if source and (target := layouts.NNUNET.fullmatch(path)):
                datasets[source[1], target[1]].append(path[len(target[1]) :])
        up = "../" if layouts.NNUNET_FOLDER.fullmatch(self._cohort.root.name) else ""
        files = {}
        for (folder, new_folder), paths in datasets.items():
            path = f"{up}{folder}dataset.json"
            if isinstance(description := read_json(beside(self._cohort.root, path)), dict):
                files[f"{new_folder}dataset.json"] = _json(describe_dataset(description, paths))
                self.used.add(path)
            else:
                self.refused[path] = NOT_JSON
        return files

    def _applying(self, scan: ScanFile, ending: str, suffix: str | None = None) -> list[str]:
        """The files that describe a scan, the most general first, by BIDS's inheritance principle."""
        stem = split_ending(scan.path)[0]
        dataset = _dataset_of(scan.path)
        if dataset is None:
            own = scan.sidecar if ending == ".json" else stem + ending
            return [own] if own in self._others and own and not suffix else []
        entities, own_suffix = _entities(stem)
        below = stem[len(dataset) :].split("/")[:-1]
        found = []
        for depth in range(len(below) + 1):
            folder = (dataset + "/".join(below[:depth])).rstrip("/")
            near = self._by_folder.get((folder, (suffix or own_suffix) + ending), [])
            found += [path for named, path in sorted(near, key=lambda pair: len(pair[0])) if named <= entities]
        return found

    def _references(self, content: dict[str, Any], scan: ScanFile, path: str) -> dict[str, Any]:
        """Keys that BIDS ties to file names, which follow the new ones."""
        source, target = _dataset_of(scan.path), _dataset_of(path)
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
        for _, path in self._scans:
            inner = path[len(dataset) :]
            if not path.startswith(dataset) or inner.startswith(("derivatives/", "sourcedata/")):
                continue
            found = layouts.BIDS.fullmatch(inner)
            stem = split_ending(inner)[0]
            entities, suffix = _entities(stem)
            if not found or found.start(1):
                yield f"/{inner.partition('/')[0]}" if "/" in inner else f"/{stem}.*"
            elif not found[3]:
                yield f"/{stem}.*"
            elif found[3][:-1] not in vocabulary.BIDS_FOLDERS:
                yield found[3][:-1]
            elif suffix.lower() not in vocabulary.BIDS_SUFFIXES or (
                suffix in ("mask", "dseg", "probseg") and "derivatives/" not in dataset
            ):
                yield f"*_{suffix}.*"
            elif any(name.partition("-")[0] not in {"sub", "ses", *vocabulary.BIDS_ENTITIES} for name in entities):
                yield f"/{stem}.*"

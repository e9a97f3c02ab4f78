"""Keep the companions of released scans right without their source: take some scans out, or join another batch's."""

import csv
import io
import json
import posixpath
from collections.abc import Mapping
from pathlib import PurePosixPath

from petveil.storage.files import StopError
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.release.companions.credits import NNUNET, json_file
from petveil.storage.release.companions.nnunet_description import describe_dataset

#: The first column of each table that has a row for a patient, a visit or a file.
INDEX_COLUMNS = (b"participant_id", b"session_id", b"filename", b"path")
UNLIKE = "this batch's nnU-Net channels or labels are not those of the scans released earlier"


def without_scans(companions: Mapping[str, bytes], gone: set[str], kept: set[str]) -> dict[str, bytes]:
    """`gone` and `kept` are released paths."""
    if not gone:
        return dict(companions)
    standing = _with_folders(kept)
    fallen = _with_folders(gone) - standing
    stems = {split_ending(path)[0] for path in gone} - {split_ending(path)[0] for path in kept}
    files = {}
    for path, content in companions.items():
        folder = PurePosixPath(path).parent
        if folder in fallen or not {*folder.parents}.isdisjoint(fallen):
            continue
        if split_ending(path)[0].removesuffix("context") in stems:
            continue
        if _is_index(path, content):
            header, *rows = _rows(path, content)
            content = _table(path, [header, *(r for r in rows if folder / r[0].removeprefix("'") not in fallen)])
        elif posixpath.basename(path) == NNUNET:
            content = _recounted(path, json.loads(content), kept)
        files[path] = content
    return files


def joined(earlier: Mapping[str, bytes], new: Mapping[str, bytes], scans: set[str]) -> dict[str, bytes]:
    """The companions of two batches as one. `scans` are the released paths of both."""
    files = {**earlier, **new}
    for path in earlier.keys() & new.keys():
        name = posixpath.basename(path)
        if _is_index(path, earlier[path]) and _is_index(path, new[path]):
            files[path] = _joined_tables(path, earlier[path], new[path])
        elif name == ".bidsignore":
            files[path] = b"".join(sorted({*earlier[path].splitlines(True), *new[path].splitlines(True)}))
        elif name == NNUNET:
            files[path] = _recounted(path, _wider(path, json.loads(earlier[path]), json.loads(new[path])), scans)
    return dict(sorted(files.items()))


def _with_folders(paths: set[str]) -> set[PurePosixPath]:
    return {place for path in map(PurePosixPath, paths) for place in (path, *path.parents)}


def _is_index(path: str, content: bytes) -> bool:
    return path.endswith((".tsv", ".csv")) and content.replace(b",", b"\t").split(maxsplit=1)[:1] in (
        [column] for column in INDEX_COLUMNS
    )


def _dialect(path: str) -> dict:
    return {} if path.endswith(".csv") else {"delimiter": "\t", "lineterminator": "\n"}


def _rows(path: str, content: bytes) -> list[list[str]]:
    text = io.StringIO(content.decode(errors="surrogateescape"), newline="")
    return list(filter(None, csv.reader(text, **_dialect(path))))


def _table(path: str, rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, **_dialect(path)).writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")


def _joined_tables(path: str, *contents: bytes) -> bytes:
    tables = [_rows(path, content) for content in contents]
    columns = list(dict.fromkeys(column for header, *_ in reversed(tables) for column in header))
    by_name = {row[0]: dict(zip(header, row, strict=False)) for header, *rows in tables for row in rows}
    # The rows of a sessions file are in the order of the visits.
    names = list(by_name) if columns[0] == "session_id" else sorted(by_name)
    absent = "" if path.endswith(".csv") else "n/a"
    return _table(path, [columns, *([by_name[name].get(column, absent) for column in columns] for name in names)])


def _recounted(path: str, description: dict, scans: set[str]) -> bytes:
    folder = path.removesuffix(NNUNET)
    inside = sorted(scan.removeprefix(folder) for scan in scans if scan.startswith(folder))
    return json_file(describe_dataset(description, inside) if inside else description)


def _wider(path: str, *descriptions: dict) -> dict:
    """The one whose labels include the other's."""
    fewer, more = sorted(descriptions, key=lambda description: len(description.get("labels", {})))
    has_same_channels = all(fewer.get(key) == more.get(key) for key in ("channel_names", "modality"))
    if not has_same_channels or any(more["labels"].get(key) != value for key, value in fewer.get("labels", {}).items()):
        raise StopError(f"{path}: {UNLIKE}; correct its dataset.json, or choose another --out", UNLIKE)
    return more

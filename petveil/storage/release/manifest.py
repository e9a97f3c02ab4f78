"""Record what a defaced cohort holds, and check later that it holds exactly that."""

import json
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.digests import sha256_of
from petveil.storage.files import Location, write_json
from petveil.storage.listing import REQUESTS_AT_ONCE

FORMAT = 1
NAME = "manifest.json"


def write_manifest(
    out: Location,
    *,
    files: dict[str, str],
    inputs: dict[str, str],
    settings: dict[str, Any],
    held_back: int = 0,
    withheld: dict[str, str | None] | None = None,
    decisions: Iterable[str] = (),
) -> None:
    """`files` and `inputs` map paths, from `out/cohort` and from the source cohort, to SHA-256 digests in hex.

    `withheld` has the digest of each withheld scan by its id, and `decisions` names those that were applied. With
    them, the manifest's own hash stands for all that a signer saw.
    """
    content = {"files": dict(sorted(files.items())), "inputs": dict(sorted(inputs.items()))}
    reviewed = {
        "held_back": held_back,
        "withheld": dict(sorted((withheld or {}).items())),
        "decisions": sorted(decisions),
    }
    write_json(
        out / NAME, {"format": FORMAT, "petveil": version("petveil"), "settings": settings, **reviewed, **content}
    )


def read_manifest(out: Location) -> dict[str, Any]:
    path = out / NAME
    try:
        manifest = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise PetveilError(f"{out}: it has no {NAME}; name the --out folder of a finished `petveil deface`") from None
    except (OSError, ValueError) as error:
        raise PetveilError(f"{path}: cannot be read ({error})") from error
    if not isinstance(manifest, dict) or not all(isinstance(manifest.get(part), dict) for part in ("files", "inputs")):
        raise PetveilError(f"{path}: not a manifest that petveil wrote")
    if manifest.get("format") != FORMAT:
        raise PetveilError(f"{path}: its format is {manifest.get('format')!r}, and this petveil reads format {FORMAT}")
    return manifest


def verify(out: Location) -> list[str]:
    """Each way in which `out/cohort` differs from the manifest, as `fault: path`; and whether its proof failed."""
    manifest, cohort = read_manifest(out), out / "cohort"
    expected = manifest["files"]
    folders = {str(folder) for path in expected for folder in PurePosixPath(path).parents}
    try:
        found = dict(everything_in(cohort))
    except OSError as error:
        raise PetveilError(f"{cohort}: cannot be listed ({error})") from error
    faults = dict.fromkeys(expected.keys() - found.keys(), "missing")
    for path, kind in found.items():
        if kind == "file" and path not in expected:
            faults[path] = "extra"
        elif kind == "folder" and path not in folders:
            faults[path] = "extra folder"
        elif kind not in ("file", "folder"):
            faults[path] = kind

    def compare(path: str) -> str | None:
        try:
            return None if sha256_of(cohort / path) == expected[path] else "changed"
        except OSError:
            return "unreadable"

    present = [path for path in expected if path not in faults]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1) if isinstance(out, Path) else REQUESTS_AT_ONCE) as pool:
        faults |= {path: fault for path, fault in zip(present, pool.map(compare, present), strict=True) if fault}
    held_back = (
        [f"held back: {count:,} files, since the cohort's matching did not pass"]
        if (count := manifest.get("held_back"))
        else []
    )
    return [*held_back, *(f"{fault}: {path}" for path, fault in sorted(faults.items()))]


def everything_in(cohort: Location) -> Iterator[tuple[str, str]]:
    """Unlike the listing of a source cohort, this skips no litter and follows no link."""
    if not isinstance(cohort, Path):
        prefix = cohort.path.rstrip("/") + "/"
        cohort.fs.invalidate_cache()
        for key, info in cohort.fs.find(cohort.path, detail=True).items():
            if key.startswith(prefix):
                is_marker = key.endswith("/") and not info["size"]
                yield (key[len(prefix) :].rstrip("/") or ".", "folder") if is_marker else (key[len(prefix) :], "file")
    elif cohort.is_symlink():
        yield ".", "link"
    elif cohort.exists():
        yield from _local(str(cohort), "")


def _local(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as children:
        for child in children:
            path = prefix + child.name
            if child.is_symlink():
                yield path, "link"
            elif child.is_dir():
                yield path, "folder"
                yield from _local(child.path, path + "/")
            else:
                yield path, "file" if child.is_file() else "pipe or device"

"""Keep a run from overwriting something that is not its own."""

import json
from pathlib import Path

from petveil.errors import PetveilError
from petveil.storage.files import Location, is_inside, write_file
from petveil.storage.manifest import NAME as MANIFEST

AUDIT_FOLDERS = ("store.zarr", "review", "weights")
FOLDERS = (*AUDIT_FOLDERS, "cohort", "masks", ".staging")
SHAREABLE_FILES = ("report.html", "summary.json")
#: The private tables, whose rows each have a `path`.
AUDIT_TABLES, DEFACING_TABLES = ("scans.csv", "matches.csv"), ("lesions.csv", "left_out.csv")
AUDIT_FILES = (*SHAREABLE_FILES, *AUDIT_TABLES, "objectives.csv", "review")
DEFACING_FILES = (MANIFEST, *DEFACING_TABLES)


def check_output(out: Location, inputs: dict[str, Location], *, defacing: bool) -> None:
    """`inputs` are by what the user would call them."""
    if isinstance(out, Path) and out.is_file():
        raise PetveilError(f"{out}: is a file; --out takes a folder")
    written = AUDIT_FILES + (DEFACING_FILES if defacing else ())
    is_defaced = (out / "store.zarr" / "released").exists()
    # A folder called cohort is a natural place for the input, so an audit minds it only where it holds a defaced copy.
    folders = FOLDERS if defacing or is_defaced else AUDIT_FOLDERS
    for what, given in inputs.items():
        if any(is_inside(given, out / name) for name in (*folders, *written)):
            raise PetveilError(f"{given}: {what} cannot lie where petveil writes its results; choose another --out")
    if not (out / "store.zarr").exists():
        for name in written:
            if (out / name).exists():
                raise PetveilError(f"{out / name}: is not from an audit, and would be replaced; choose another --out")


def keep_defacing_report(out: Location) -> None:
    """An audit is about to replace the evidence for `cohort/`, so give that another name."""
    if (out / "summary.json").exists() and "outcomes" in json.loads((out / "summary.json").read_bytes()):
        for name in SHAREABLE_FILES:
            if (out / name).exists():
                write_file(out / f"defacing-{name}", (out / name).read_bytes(), private=False)


def drop_kept_report(out: Location) -> None:
    for name in SHAREABLE_FILES:
        (out / f"defacing-{name}").unlink(missing_ok=True)

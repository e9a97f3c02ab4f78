"""Keep a run from overwriting something that is not its own."""

from pathlib import Path

from petveil.errors import PetveilError
from petveil.storage.cohort.guessed_manifest import NAME as GUESSED_MANIFEST
from petveil.storage.cohort.scans import read_json
from petveil.storage.files import Location, is_inside, write_file
from petveil.storage.release.manifest import NAME as MANIFEST
from petveil.storage.release.records import RECORD_FOLDERS, RECORDS, REGISTER, has_records

AUDIT_FOLDERS = ("store.zarr", "review", "weights")
FOLDERS = (*AUDIT_FOLDERS, "cohort", "masks", ".staging", ".waiting")
SHAREABLE_FILES = ("report.html", "summary.json")
KEPT_REPORT = ("defacing-report.html", "defacing-summary.json")
#: The private tables, whose rows each have a `path`.
AUDIT_TABLES, DEFACING_TABLES = ("scans.csv", "matches.csv"), ("lesions.csv", "left_out.csv")
AUDIT_FILES = (*SHAREABLE_FILES, *AUDIT_TABLES, "objectives.csv", "review")
CROSSWALK = "crosswalk.csv"
DEFACING_FILES = (MANIFEST, *DEFACING_TABLES, CROSSWALK, *RECORD_FOLDERS)


def check_output(out: Location, inputs: dict[str, Location], *, defacing: bool) -> None:
    """`inputs` are by what the user would call them."""
    if isinstance(out, Path) and out.is_file():
        raise PetveilError(f"{out}: is a file; --out takes a folder")
    written = AUDIT_FILES + (DEFACING_FILES if defacing else ())
    is_defaced = (out / "store.zarr" / "released").exists() or (out / REGISTER).exists()
    # A folder called cohort is a natural place for the input, so an audit minds it only where it holds a defaced copy.
    folders = FOLDERS if defacing or is_defaced else AUDIT_FOLDERS
    for what, given in inputs.items():
        if any(is_inside(given, out / name) for name in (*folders, *written, *RECORDS)):
            raise PetveilError(f"{given}: {what} cannot lie where petveil writes its results; choose another --out")
    if not (out / "store.zarr").exists() and not has_records(out):
        for name in written:
            if (out / name).exists():
                raise PetveilError(f"{out / name}: is not from an audit, and would be replaced; choose another --out")


def withdraw_report(out: Location, *, defacing: bool) -> None:
    """A run is starting, so what the last one said may no longer hold. The evidence for `cohort/` outlasts an audit."""
    names = [*SHAREABLE_FILES, *AUDIT_TABLES, "objectives.csv", "review/index.html"]
    if defacing:
        names += [*DEFACING_TABLES, *KEPT_REPORT]
    elif isinstance(summary := read_json(out / "summary.json"), dict) and "outcomes" in summary:
        for name, kept in zip(SHAREABLE_FILES, KEPT_REPORT, strict=True):
            if (out / name).exists():
                write_file(out / kept, (out / name).read_bytes(), private=False)
    for name in names:
        (out / name).unlink(missing_ok=True)


def is_result(path: str) -> bool:
    """Whether a path in an output folder is one at which petveil writes something of a patient."""
    return path.partition("/")[0] in (*FOLDERS, *AUDIT_FILES, *DEFACING_FILES, REGISTER, GUESSED_MANIFEST, "set-aside")

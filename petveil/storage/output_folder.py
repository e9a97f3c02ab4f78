"""Refuse an output folder in which a run would overwrite something that is not its own."""

from petveil.errors import PetveilError
from petveil.storage.files import Location, is_inside

FOLDERS = ("store.zarr", "review", "weights", "cohort", "masks", ".staging")
AUDIT_FILES = ("report.html", "summary.json", "scans.csv", "matches.csv", "objectives.csv", "review")
DEFACING_FILES = ("manifest.json", "lesions.csv", "left_out.csv")


def check_output(out: Location, inputs: dict[str, Location], *, defacing: bool) -> None:
    """`inputs` are by what the user would call them."""
    written = AUDIT_FILES + (DEFACING_FILES if defacing else ())
    is_defaced = (out / "store.zarr" / "released").exists()
    # A folder called cohort is a natural place for the input, so an audit minds it only where it holds a defaced copy.
    folders = FOLDERS if defacing or is_defaced else FOLDERS[:2]
    for what, given in inputs.items():
        if any(is_inside(given, out / name) for name in (*folders, *written)):
            raise PetveilError(f"{given}: {what} cannot lie where petveil writes its results; choose another --out")
    if is_defaced and not defacing:
        raise PetveilError(
            f"{out}: it holds a defaced cohort, whose report and tables an audit would replace; "
            "run petveil deface again, which audits too, or choose another --out"
        )
    if not (out / "store.zarr").exists():
        for name in written:
            if (out / name).exists():
                raise PetveilError(
                    f"{out / name}: petveil did not write it, and would replace it; choose another --out"
                )

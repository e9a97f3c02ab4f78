"""The commands' verbs, for Python. Each imports its work when called."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from petveil.errors import PetveilError

if TYPE_CHECKING:
    from petveil.report.status import SignatureStatus, Status
    from petveil.report.summary import AuditSummary, DefaceSummary

Where = str | os.PathLike[str]


def audit(
    cohort: Where,
    out: Where,
    *,
    photos: Where | None = None,
    exclude: Where | None = None,
    weights: Where | None = None,
    retrain: bool | None = None,
    **options: Any,
) -> AuditSummary:
    """Audit a cohort, write the results to `out`, and return what `summary.json` holds.

    `options` are `config`, `models`, `workers`, `scheduler`, `only_failed` and `patients`, as the command has them;
    and any setting, as a TOML file would give it: `preset="paper"`, `rendering={"size": 256}`.
    """
    from petveil.flows.audit import run_audit

    flags = {
        "photos": _given(photos),
        "exclusions": {"file": _given(exclude)},
        "training": {"weights": _given(weights), "retrain": retrain},
    }
    return run_audit(*_arguments(cohort, out, flags, **options))


def deface(
    cohort: Where,
    out: Where,
    *,
    extent: str | None = None,
    format: str | None = None,
    keep_names: bool | None = None,
    key_file: Where | None = None,
    add: bool | None = None,
    prune: bool | None = None,
    authors: Sequence[str] | None = None,
    licence: str | None = None,
    table: Where | None = None,
    columns: Sequence[str] | None = None,
    id_column: str | None = None,
    sheet: str | None = None,
    dates: str | None = None,
    **options: Any,
) -> DefaceSummary:
    """Write a copy without faces to `out/cohort`, audit it again, and return what `summary.json` holds.

    If `cohort` lacks scans that `out` released earlier, `add` keeps them and `prune` removes them; with neither, the
    run stops. `authors` and `licence` go into the data set's description, and stay. So do the `columns` of a
    `table`, in `clinical.csv`. Recorded decisions are applied. `options` are those of `audit`.
    """
    from petveil.flows.deface import run_deface

    if bool(add) != bool(prune):  # the one that was given wins over the other in a settings file
        add, prune = bool(add), bool(prune)
    names = {"keep_names": keep_names, "key_file": _given(key_file)}
    flags = {
        "defacing": {
            "extent": extent,
            "format": format,
            **names,
            "add": add,
            "prune": prune,
            "authors": authors,
            "licence": licence,
            "table": _given(table),
            "columns": columns,
            "id_column": id_column,
            "sheet": sheet,
            "dates": dates,
        }
    }
    return run_deface(*_arguments(cohort, out, flags, **options))


def decide(
    out: Where,
    path: str,
    decision: str,
    *,
    by: str,
    reason: str = "",
    with_face: bool = False,
    at: Sequence[Sequence[float]] = (),
    label: float | None = None,
    frame: int = 0,
) -> dict[str, Any]:
    """Record a decision on the scan with this `path` in `scans.csv`, and return it. The next defacing applies it.

    `decision` is `release`, `reject`, `undo`, `mark-face` with the nose and both eyes `at` points in world mm (RAS),
    or `keep` or `replace` with one such point in a PET, or with a mask's `label`.
    """
    from petveil.stages.review import deciding
    from petveil.storage.files import locate
    from petveil.storage.release.review.decisions import Act

    if (word := decision.strip().lower()) not in Act:
        raise PetveilError(f"{decision!r} is no decision; give one of {', '.join(Act)}")
    points: Any = tuple(tuple(map(float, point)) for point in at)
    wish = deciding.Wish(Act(word), by, reason, with_face, points, None if label is None else (frame, float(label)))
    made, standing = deciding.decide(locate(out), os.fspath(path), wish)
    facts = {name: str(getattr(made, name)) for name in ("name", "path", "act", "wording", "by", "reason", "date")}
    return facts | {"standing": [f"{one.by} {one.wording}" for one in standing.decisions]}


def apply(out: Where, *, workers: int | None = None) -> DefaceSummary:
    """Deface again, with the source and settings of the last defacing into `out`, so that decisions take effect."""
    from petveil.stages.review.standing import required_cases
    from petveil.storage.files import locate

    cases = required_cases(locate(out))
    return deface(cases.source, out, workers=workers, **cases.settings)


def sign(out: Where, *, by: str) -> SignatureStatus:
    """Verify a release in which every scan is settled, and write the dated record of it, whose path is returned."""
    from petveil.stages.review import signing
    from petveil.storage.files import locate

    return signing.sign(locate(out), by)


def verify(out: Where) -> list[str]:
    """How `out/cohort` differs from what passed, was decided and was signed. Empty means not at all."""
    from petveil.stages.review import standing
    from petveil.storage.files import locate, output_errors

    with output_errors(locate(out)):
        return standing.verify(locate(out))


def forget(out: Where, patient: str, *, undo: bool = False) -> dict[str, Any]:
    """Remove all that was derived from a patient, given by name or opaque id, and pass over their files from now on."""
    from petveil.stages.release.forget import forget_patient
    from petveil.storage.files import locate

    return forget_patient(locate(out), patient, undo=undo)


def status(out: Where) -> Status:
    """The latest run's state, where the release stands, and each file's state, verdict, reason and opaque id."""
    from petveil.stages.status import read_status
    from petveil.storage.files import locate

    return read_status(locate(out))


def models(folder: Where | None = None) -> str:
    """Fetch the face models that a folder lacks, by default petveil's own, and return the folder."""
    from petveil.storage.models import default_folder, fetch_models, local_folder

    target = default_folder() if folder is None else local_folder(folder)
    fetch_models(target)
    return str(target)


def phantom(
    folder: Where,
    *,
    patients: int = 12,
    seed: int = 0,
    visits: int = 1,
    whole_body: bool = False,
    cut: bool = False,
    arms: bool = False,
    dicom: bool = False,
) -> None:
    """Write a synthetic PET/CT cohort in AutoPET's layout, or as a DICOM export."""
    from petveil.flows.phantom import draw_all
    from petveil.stages.phantom import phantom_jobs
    from petveil.storage.files import locate, output_errors

    with output_errors(locate(folder)):
        recipe = {"whole_body": whole_body, "cut": cut, "arms": arms, "dicom": dicom}
        draw_all(phantom_jobs(locate(folder), patients=patients, seed=seed, visits=visits, **recipe))


def demo(
    out: Where = "petveil-demo", *, patients: int = 12, workers: int | None = None, dicom: bool = False
) -> AuditSummary:
    """Write phantoms to `out/phantoms`, and audit them into `out`."""
    from petveil.storage.files import locate, make_folder, output_errors
    from petveil.storage.release.overwriting import check_output

    folder = locate(out)
    cohort: Any = folder / "phantoms"
    with output_errors(folder):
        check_output(folder, {}, defacing=False)
        if (folder / "store.zarr").exists() and not cohort.exists():
            raise PetveilError(f"{folder}: the demo would replace the audit that it holds; choose another --out")
        make_folder(folder)
    phantom(cohort, patients=patients, dicom=dicom)
    return audit(cohort, out, workers=workers)


def _given(path: Where | None) -> str | None:
    """An empty path is refused. Passed over, it would bring a new key, or leave the excluded in."""
    from petveil.storage.files import locate

    return None if path is None else str(locate(path))


def _arguments(
    cohort: Where,
    out: Where,
    flags: dict[str, Any],
    /,
    *,
    config: Where | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    models: Where | None = None,
    only_failed: bool = False,
    patients: Sequence[str] | None = None,
    **settings: Any,
) -> tuple[Any, Any, Any, Any]:
    from petveil.flows.run import Choice
    from petveil.settings import load_settings, merged
    from petveil.storage.files import locate

    if workers and scheduler:
        raise PetveilError("give --workers or --scheduler, not both: a scheduler brings its own workers")
    flags = merged(merged(settings, flags), {"models": _given(models)})
    flags = merged(flags, {"compute": {"workers": workers, "scheduler": scheduler}})
    choice = Choice(only_failed, (patients,) if isinstance(patients, str) else tuple(patients or ()))
    return locate(cohort), locate(out), load_settings(config, **flags), choice

"""Write a cohort of people who do not exist."""

from collections.abc import Callable
from functools import partial

from petveil.errors import PetveilError
from petveil.storage.cohort.phantoms import SYNTHETIC_NOTE, mark_synthetic, save_export, save_volume
from petveil.storage.files import Location

MOST_PATIENTS = 100_000


def phantom_jobs(
    folder: Location,
    *,
    patients: int,
    seed: int,
    visits: int,
    whole_body: bool,
    cut: bool,
    arms: bool,
    dicom: bool = False,
) -> list[Callable[[], None]]:
    """A job for each study. Those that the same recipe wrote before are kept, so a cohort can grow."""
    import numpy as np

    from petveil.pipeline.phantom.study import Scene, draw_study

    if not 1 <= patients <= MOST_PATIENTS or not 1 <= visits <= 20 or seed < 0:
        raise PetveilError(f"give 1 to {MOST_PATIENTS:,} patients, 1 to 20 visits, and a seed that is not negative")
    flags = {"--whole-body": whole_body, "--cut": cut, "--arms": arms, "--dicom": dicom}
    chosen = [flag for flag, given in flags.items() if given]
    _claim(folder, " ".join(["--seed", str(seed), *chosen]))

    def write(study_folder: Location, patient: int, visit: int) -> None:
        scene = Scene(
            top=np.random.default_rng([seed, patient, visit]).uniform(-5, 40) if cut else "above_head",
            bottom="groin" if whole_body else "shoulders",
            width=None if whole_body or arms else 320,
            arms="raised" if arms else "down",
            lesions=("neck",) if patient % 3 == 0 else (),
        )
        study = draw_study(seed, patient, scene, visit=visit)
        if dicom:
            save_export(study_folder, study, visit)
            return
        for name, voxels in (("CTres", study.ct.round().astype("i2")), ("SUV", study.pet), ("SEG", study.lesions)):
            save_volume(study_folder / f"{name}.nii.gz", voxels, study.affine)

    last_file = "RS/RS00001" if dicom else "SEG.nii.gz"
    return [
        partial(write, study_folder, patient, visit)
        for patient in range(patients)
        for visit in range(visits)
        if not ((study_folder := folder / f"PETCT_{patient:05}" / f"visit-{visit + 1}") / last_file).exists()
    ]


def _claim(folder: Location, recipe: str) -> None:
    note = folder / SYNTHETIC_NOTE
    if note.exists() and note.read_text().endswith(f"phantom {recipe}\n"):
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PetveilError(f"{folder}: already holds other files; name an empty or new folder")
    mark_synthetic(folder, recipe)

"""Cohorts of very small studies, in which orchestration is most of the cost."""

import shutil
from pathlib import Path

import numpy as np

from petveil.storage.cohort.phantoms import save_volume


def add_blobs(folder: Path, numbers: range) -> None:
    """A study for each number: one mask of 16 × 16 × 16 voxels, with a blob of its own and no head."""
    for number in numbers:
        x, y, z = np.random.default_rng(number).integers(0, 12, 3)
        mask = np.zeros((16, 16, 16), "u1")
        mask[x : x + 3, y : y + 4, z : z + 2] = 1
        save_volume(folder / f"PETCT_{number:05}" / "visit" / "SEG.nii.gz", mask, np.diag([4.0, 4.0, 4.0, 1]))


def add_heads(folder: Path, numbers: range, *, people: int = 100_000) -> None:
    """A coarse PET and CT of a head for each number. Past `people`, the same ones recur under other names."""
    from petveil.pipeline.phantom.study import Scene, draw_study

    for number in numbers:
        study_folder, first = (folder / f"PETCT_{n:05}" / "visit" for n in (number, number % people))
        if first != study_folder and (first / "SUV.nii.gz").exists():
            shutil.copytree(first, study_folder, dirs_exist_ok=True)
        else:
            study = draw_study(0, number % people, Scene(spacing=(4, 4, 4), width=260))
            save_volume(study_folder / "CTres.nii.gz", study.ct.round().astype("i2"), study.affine)
            save_volume(study_folder / "SUV.nii.gz", study.pet, study.affine)

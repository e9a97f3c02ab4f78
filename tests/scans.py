"""Small scans and cohorts for tests, and a way to run petveil on them without servers."""

import csv
import subprocess
import sys
from functools import cache

import nibabel as nib
import numpy as np

from petveil.pipeline.faces.examination import examine
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Lattice
from petveil.pipeline.phantom.study import Scene, draw_study
from petveil.pipeline.pictures.landmarks import Landmarker
from petveil.pipeline.surfaces.sculpt import ANATOMY
from petveil.storage.models import load_models

FEATURES = np.array([ANATOMY[name] for name in ("nose_tip", "nasion", "right_eye", "mouth", "chin")])


@cache
def study(patient=0, visit=0, **scene):
    usual = {"spacing": (2.5, 2.5, 3.0), "bottom": "lower_neck", "width": 290}
    return draw_study(11, patient, Scene(**usual | scene), visit=visit)


def features(drawn):
    return nib.affines.apply_affine(drawn.head_to_world, FEATURES * drawn.shape.stretch)


@cache
def landmarker():
    return Landmarker(load_models())


def save(path, voxels, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, affine), path)
    return path


def save_study(cohort, patient, visit=0, name=None, **scene):
    drawn = study(patient, visit, **scene)
    folder = cohort / (name or f"PETCT_{patient:04}") / f"visit {visit}"
    save(folder / "CTres.nii", drawn.ct.round().astype("i2"), drawn.affine)
    save(folder / "SUV.nii", drawn.pet, drawn.affine)
    return folder


def stored(path):
    return nib.load(path).dataobj.get_unscaled()


def look(voxels, affine, claimed=None):
    """Examine an array indexed x, y, z."""
    values = np.ascontiguousarray(voxels.T, np.float32)
    lattice = Lattice(values.shape, affine[:, [2, 1, 0, 3]])
    return examine(Source(lattice, lambda box: [(0, values[box] if box else values)]), claimed)


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scans(out):
    return {row["path"]: row for row in rows(out / "scans.csv")}


def command(*arguments, **options):
    words = [sys.executable, "-m", "petveil", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, **options)


def run_here(monkeypatch):
    """Jobs run in the test's own process, where they are quick and can be given faults."""
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PETVEIL_COMPUTE__EXECUTOR", "inline")

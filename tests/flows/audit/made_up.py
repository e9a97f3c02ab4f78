"""Stored depths that are made up, and a run that can match them, without any scan."""

from functools import cache
from types import SimpleNamespace

import numpy as np

from petveil.pipeline.surfaces.surface import smoothed_over
from petveil.pipeline.surfaces.template import FACE_GRID
from petveil.settings import Settings
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.store.groups import Store
from petveil.storage.store.results import ScanResult
from petveil.storage.store.variables import FACE_DEPTHS


def new_run(folder):
    """All that `match` needs of a run. Its jobs are done at once, and their names noted."""
    run = SimpleNamespace(store=Store.open(folder, create=True), jobs=[], tiles_computed=0, all_of=lambda *_: None)
    run.workers = SimpleNamespace(submit=lambda job, *given, **_: (run.jobs.append(job.__name__), job(*given)))
    run.settings = Settings()
    return run


def audited(run, patient, modality, depths, study=""):
    name = f"{patient}{study}-{modality}"
    (run.store.root / "scans" / name / "head").write("k", {}, {FACE_DEPTHS: depths})
    scan = ScanFile(name, name, (name,), str(patient), study, None, "", 0, None, None)
    return ScanResult(scan, modality, "face", "", coverage=1, keys={"head": "k"})


def waves(seed, sigma, count=None):
    """Smooth random depths with a spread of 1 mm."""
    shape = (count, np.prod(FACE_GRID)) if count else np.prod(FACE_GRID)
    field = smoothed_over(FACE_GRID, np.random.default_rng(seed).normal(size=shape), sigma)
    return field / field.std()


@cache
def _traits():
    traits = waves(0, 2, 12).reshape(-1, *FACE_GRID)
    return (traits + traits[..., ::-1]).reshape(12, -1) / 24**0.5


def person(patient):
    """People differ in a dozen fine ways, alike on left and right."""
    return 2 * np.random.default_rng([1, patient]).normal(size=12) @ _traits()


def noisy(patient, visit=0):
    """A scan whose broad errors drown the person, unless a matcher learns to look past them."""
    return person(patient) + 7 * waves([2, patient, visit], 8) + 0.5 * waves([3, patient, visit], 0.5)

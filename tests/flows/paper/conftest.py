import shutil

import pytest

import petveil
from petveil.flows.runtime.workers import Workers
from petveil.report.summary import (
    AuditSummary,
)
from tests.report.shapes import assert_shape
from tests.scans import run_here


@pytest.fixture(scope="session")
def inline():
    """`petveil.audit` with its jobs run in this process, which saves starting a cluster. It notes each job's name."""

    def audit(cohort, out, **settings):
        jobs = []

        def noted(self, function, *arguments, **options):
            jobs.append(getattr(function, "__name__", None) or function.name.partition(":")[2])
            return submit(self, function, *arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            run_here(patch)
            submit = Workers.submit
            patch.setattr(Workers, "submit", noted)
            summary = petveil.audit(cohort, out, workers=1, **settings)
        assert_shape(summary, AuditSummary)
        return summary, jobs

    return audit


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    petveil.phantom(folder, patients=7, seed=3)
    for labels in folder.rglob("SEG.nii.gz"):
        labels.unlink()
    return folder


@pytest.fixture(scope="session")
def cohort_of(people):
    """Makes a cohort of the first few people, or adds those that it lacks."""

    def grow(folder, count):
        for patient in sorted(people.glob("PETCT_*"))[:count]:
            if not (folder / patient.name).exists():
                shutil.copytree(patient, folder / patient.name)
        return folder

    return grow

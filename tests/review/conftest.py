import pytest

import petveil
from tests.review.folders import save_blank, save_knee


@pytest.fixture
def cohort(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small(here, cohort, out):
    """A defacing in which `p1/ct.nii` passed, and `p2/ct.nii` awaits a decision."""
    save_blank(cohort / "p1/ct.nii")
    save_knee(cohort / "p2/ct.nii")
    assert petveil.deface(cohort, out)["decisions"]["awaiting"] == 1

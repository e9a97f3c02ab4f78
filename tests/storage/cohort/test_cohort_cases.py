"""Whole archives, through `deface`."""

import json

import numpy as np
import pytest

import petveil
from tests.scans import save, scans, stored, study

pytestmark = pytest.mark.usefixtures("here")


def test_an_nnunet_case_is_released_whole_or_not_at_all(tmp_path, make):
    cohort, out = tmp_path / "in", tmp_path / "out"
    make(cohort, {"dataset.json": {"channel_names": {"0": "CT", "1": "SUV"}, "labels": {"background": 0}}})
    drawn = study()
    for case in "ab":
        save(cohort / f"imagesTr/{case}_0000.nii", drawn.ct, drawn.affine)
        save(cohort / f"imagesTr/{case}_0001.nii", drawn.pet, drawn.affine)
        save(cohort / f"labelsTr/{case}.nii", np.zeros(drawn.ct.shape, "u1"), drawn.affine)
    make(cohort, {"imagesTr/a.png": b"", "imagesTr/b_0001.nii": b"cut off"})

    def released():
        assert petveil.verify(out) == []
        count = json.loads((out / "cohort/dataset.json").read_text())["numTraining"]
        return count, len(list(out.glob("cohort/imagesTr/*"))), len(list(out.glob("cohort/labelsTr/*")))

    petveil.deface(cohort, out)
    assert released() == (1, 2, 1)
    assert "nnU-Net case" in scans(out)["imagesTr/b_0000.nii"]["outcome_reason"]
    assert petveil.deface(cohort, out)["run"]["computed"] == 1, "only the damaged file is tried again"
    assert released() == (1, 2, 1)

    save(cohort / "imagesTr/b_0001.nii", drawn.pet, drawn.affine)
    petveil.deface(cohort, out)
    assert released() == (2, 4, 2)

    make(cohort, {"imagesTr/b_0000.nii.gz": b"a stray"})
    petveil.deface(cohort, out)
    (cohort / "imagesTr/b_0000.nii.gz").unlink()
    petveil.deface(cohort, out)
    assert released() == (2, 4, 2)


def test_hecktors_lesions_are_kept(tmp_path):
    cohort, out = tmp_path / "in", tmp_path / "out"
    drawn = study(lesions=("cheek",), props=())
    save(cohort / "imagesTr/CHUM-001__PT.nii", drawn.pet, drawn.affine)
    save(cohort / "imagesTr/CHUM-001__CT.nii", drawn.ct, drawn.affine)
    save(cohort / "labelsTr/CHUM-001.nii", drawn.lesions, drawn.affine)
    petveil.deface(cohort, out)
    row = scans(out)["imagesTr/CHUM-001__PT.nii"]
    assert row["outcome"] == "defaced"
    inside = drawn.lesions > 0
    assert np.array_equal(stored(out / "cohort" / row["released_path"])[inside], drawn.pet[inside])

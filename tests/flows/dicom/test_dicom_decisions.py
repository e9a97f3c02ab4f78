"""Decisions, withdrawals and the clinical table, where DICOM makes them harder."""

import numpy as np
import pytest

import petveil
from petveil.pipeline.grid import Grid
from petveil.storage.formats.dicom.synthetic import Structure, Study
from tests.flows.dicom.studies import by_kind, write_block
from tests.scans import rows
from tests.storage.dicom.exports import edit


def write_namesake(folder):
    for file in write_block(folder, "P1", seed=1, when=Study("").when.replace(year=2025)):
        edit(file, PatientName="Another^Name", PatientBirthDate="19500102")


def test_releasing_a_scan_unproven_does_not_release_its_contours(export, out):
    x, y = np.mgrid[-15:15, -15:15]
    knee = np.broadcast_to(x * x + 1.4 * y * y < 150, (16, 30, 30))
    values = np.where(knee, 40, -1000) + np.random.default_rng(0).integers(0, 9, knee.shape)
    spot = np.zeros_like(knee)
    spot[6:9, 13:17, 13:17] = True
    affine = np.array([[0, 0, -2.5, 0], [0, -2.5, 0, 0], [2.5, 0, 0, 0], [0, 0, 0, 1]])
    Study("P1").write(export, Grid(values, affine), None, [Structure("GTV", "GTV", spot)])
    petveil.deface(export, out)
    for kind, outcomes in (("CT", ["by_decision", "withheld"]), ("RTSTRUCT", ["by_decision", "by_decision"])):
        petveil.decide(out, by_kind(out)[kind]["path"], "release", by="Custodian", reason="a knee")
        petveil.deface(export, out)
        assert [by_kind(out)[one]["outcome"] for one in ("CT", "RTSTRUCT")] == outcomes


def test_one_who_withdrew_stays_out_under_a_corrected_name(export, out):
    write_block(export / "a", "P1")
    write_block(export / "b", "P2", seed=2)
    petveil.deface(export, out)
    petveil.forget(out, "P1")
    write_namesake(export / "c")
    petveil.deface(export, out)
    assert [row["patient"] for row in rows(out / "scans.csv")] == ["P2"]


def test_a_row_that_two_patients_could_own_stops_the_run(export, out, tmp_path):
    write_block(export, "P1")
    (table := tmp_path / "table.csv").write_text("patient,weight\nP1,55\n")
    petveil.deface(export, out, table=table, columns=["weight"])
    write_namesake(tmp_path / "later")
    table.write_text("patient,weight\nP1,99\n")
    with pytest.raises(petveil.PetveilError, match="two patients have the id P1"):
        petveil.deface(tmp_path / "later", out, add=True, table=table, columns=["weight"])
    assert [row["weight"] for row in rows(out / "cohort/clinical.csv")] == ["55"]

"""Only the chosen columns of released patients leave, and nothing in them names or dates anyone."""

from datetime import date, datetime, timedelta

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petveil
from petveil.settings import Defacing
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.release.clinical.dates import read_date
from petveil.storage.release.clinical.table import Clinical, next_clinical
from petveil.storage.release.key import load_key
from tests.review.folders import save_blank
from tests.scans import rows, scans


def read(tmp_path, text, columns, patients=("p1", "p2", "p3"), **options):
    (tmp_path / "t.csv").write_text(text)
    return next_clinical(
        Defacing(table=str(tmp_path / "t.csv"), columns=columns, **options), Clinical(), {*patients}, set()
    )


def column(tmp_path, title, cells, **options):
    text = f"Patient,Surname,{title}\n" + "".join(f'p{n},Xyzzy{"abc"[n - 1]},"{c}"\n' for n, c in enumerate(cells, 1))
    return [own[0][0] for own in read(tmp_path, text, title, **options).rows.values()]


def test_a_workbook_is_released_under_the_scans_pseudonyms(small, cohort, out, tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Cohort list"],
        ["Name", "MRN", "Age", "Scan Date", "Change", "Stage"],
        ["Xyzzy", "P1", 92, datetime(2021, 3, 4), -1.5, "@cmd"],
        ["Xyzzy", "P1", 89, datetime(2021, 5, 6), 2, "+IV"],
        ["Plugh", "p2", 50, datetime(2021, 3, 4), 0, "I"],
        ["Plover", "p9", 50, datetime(2021, 3, 4), 0, "I"],
    ):
        book.active.append(row)
    book.save(table := tmp_path / "table.xlsx")
    facts = petveil.deface(cohort, out, table=table, columns=["age", "scan_date", "CHANGE", "stage"])["table"]
    assert (facts["rows"], facts["lines_without_scans"], facts["rows_of_unreleased"]) == (2, [6], 1)
    (person,) = rows(out / "crosswalk.csv")
    pseudonym, shift = person["pseudonym"], timedelta(int(person["date_shift_days"]))
    assert person["patient"] == "p1" and scans(out)["p1/ct.nii"]["released_path"].startswith(f"{pseudonym}/")
    assert shift == Identity(load_key(out / "pseudonyms.key"), pseudonym).shift
    assert [list(row.values()) for row in rows(out / "cohort/clinical.csv")] == [
        [pseudonym, "90+", str(date(2021, 3, 4) + shift), "-1.5", "'@cmd"],
        [pseudonym, "89", str(date(2021, 5, 6) + shift), "2", "'+IV"],
    ]
    assert (out / "crosswalk.csv").stat().st_mode & 0o077 == 0 and petveil.verify(out) == []


def test_the_table_lasts_through_batches_until_it_is_cleared(small, cohort, out, tmp_path):
    for patient, source, options in (("p1", cohort, {}), ("p3", tmp_path / "later", {"add": True})):
        save_blank(source / patient / "ct.nii", 0 if source == cohort else 1)
        (table := tmp_path / "table.csv").write_text(f"id,arm\n{patient},arm {patient[1]}\n")
        petveil.deface(source, out, table=table, columns=["arm"], **options)
        table.unlink()
    save_blank(tmp_path / "later/p4/ct.nii", 2)
    assert petveil.apply(out)["table"]["patients_without_rows"] == 1
    assert sorted(row["arm"] for row in rows(out / "cohort/clinical.csv")) == ["arm 1", "arm 3"]
    petveil.forget(out, "p1")
    assert [row["arm"] for row in rows(out / "cohort/clinical.csv")] == ["arm 3"]
    assert [row["patient"] for row in rows(out / "crosswalk.csv")] == ["p3", "p4"]
    assert petveil.deface(tmp_path / "later", out, columns=[])["table"] is None
    assert not (out / "cohort/clinical.csv").exists() and petveil.verify(out) == []


@pytest.mark.parametrize(
    ("title", "cells", "cause"),
    [
        ("ReferringPhysician", ["a", "b"], "holds names"),
        ("who", ["Xyzzy Plugh", "Plover, Frotz"], "people's names"),
        ("who", ["XYZZY^PLUGH", "x"], "people's names"),
        ("contact", ["Xyzzya", "none"], "people's names"),
        ("Accession No.", ["1", "2"], "holds ids"),
        ("key", ["4829103", "5571932"], "like ids"),
        ("sample", ["H21-48291", "x"], "like ids"),
        ("copy", ["p1", "p2"], "like ids"),
        ("reach", ["a@example.org", ""], "like ids"),
        ("Comments", ["ok", "ok"], "free text"),
        ("course", ["came back with pain in the left knee after a fall", ""], "free text"),
        ("relapse", ["yes 12/03/2020", "no"], "parts of dates"),
        ("onset", ["03/2020", "Mar 2021"], "parts of dates"),
        ("year of diagnosis", ["2019", "2019"], "years"),
        ("seen", ["2021-03-04", "spring 21"], "line 3.*not a whole date"),
        ("seen", ["03/04/2021", "05/06/2021"], "--dates dmy"),
        ("seen", ["2021-02-30"], "no date that exists"),
        ("seen", ["9999-12-31"], "give the shift away"),
        ("DOB", ["13/04/25"], "no century"),
    ],
)
def test_a_column_that_could_identify_is_refused_with_the_reason(tmp_path, title, cells, cause):
    with pytest.raises(petveil.PetveilError, match=cause):
        column(tmp_path, title, cells)


@pytest.mark.parametrize(
    ("title", "cells", "released"),
    [
        ("diagnosis", ["Hodgkin Lymphoma", "Lung Cancer", "Melanoma"], None),
        ("drug name", ["cisplatin", "R-CHOP"], None),
        ("activity_bq", ["350000000", "312500000"], None),
        ("TNM", ["T2N0M0", "pT1b N2"], None),
        ("weight", ["72,5", "80"], ["72.5", "80"]),
        ("AgeAtScan", ["089Y", "092Y", ">95"], ["089Y", "90+", "90+"]),
        ("patientage", ["9.3E+01", "93.0", "89,5"], ["90+", "90+", "89,5"]),
        ("age (months)", ["1100", "400"], ["1080+", "400"]),
        ("seen", ["03/04/2021", "13/04/2021", "unknown"], ["2021-04-03", "2021-04-13", "unknown"]),
        ("seen", ["3/4/21 2:05 PM", "4/13/21"], ["2021-03-04 14:05:00", "2021-04-13"]),
        ("date", ["44259", "20210304", "4-Mar-21"], ["2021-03-04"] * 3),
        ("date of birth", ["1925-01-01", "1990-01-01"], ["", "1990-01-01"]),
    ],
)
def test_an_ordinary_column_is_released(tmp_path, title, cells, released):
    assert column(tmp_path, title, cells) == (released or cells)


@given(st.dates(date(1900, 1, 1), date(2099, 1, 1)), st.sampled_from(["%Y%m%d", "%d.%m.%Y", "%d %B %Y", "%b %d, %Y"]))
def test_a_date_reads_back_as_it_was_written(day, form):
    assert read_date(day.strftime(form), "dmy", is_birth=False) == day.isoformat()


def test_ids_are_matched_as_spreadsheets_leave_them_but_never_by_a_guess(tmp_path):
    patients = ("sub-01", "002", "3", "03")
    found = read(tmp_path, "row,Subject,x\n2,1,a\n1,2.0,b\n3,003,c\n4,03,d\n", "x", patients)
    assert (found.rows, found.unmatched) == ({"sub-01": [["a"]], "002": [["b"]], "03": [["d"]]}, [4])
    for text, cause in (
        ("row,x\n1,a\n", "no column was found"),
        ("id,mrn,x\n1,2,a\n2,1,b\n", "could each hold"),
        ("id,x\n1.23457E+11,a\n", "rounded"),
        ("id,y\n1,a\n", "no column 'x'; it has id, y"),
    ):
        with pytest.raises(petveil.PetveilError, match=cause):
            read(tmp_path, text, "x", patients)
    assert read(tmp_path, "row,x\n1,a\n", "x", patients, id_column="ROW").rows == {"sub-01": [["a"]]}


def test_a_crosswalk_of_the_users_own_is_not_lost(small, out):
    (out / "crosswalk.csv").write_text("mine")
    petveil.apply(out)
    assert [file.read_text() for file in (out / "set-aside").iterdir()] == ["mine"]


def test_a_pruned_patients_row_does_not_pass_to_the_next_of_that_name(small, cohort, out, tmp_path):
    (table := tmp_path / "table.csv").write_text("id,arm\np1,first\n")
    petveil.deface(cohort, out, table=table, columns=["arm"])
    assert len(rows(out / "cohort/clinical.csv")) == 1
    save_blank(tmp_path / "later/p1/ct.nii", 7)
    petveil.deface(tmp_path / "later", out, prune=True)
    assert rows(out / "cohort/clinical.csv") == []

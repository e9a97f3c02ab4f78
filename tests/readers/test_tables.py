import subprocess
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from petveil.errors import PetveilError
from petveil.storage import tables
from petveil.storage.files import write_csv
from petveil.storage.tables import read_table


def read(path, **options):
    return read_table(path, is_header=lambda cells: "path" in cells, **options)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('path,patient_id\n"a,b",7\n', 2),
        ("\ufeffPath ;Patient ID;\r\n;;\r\na,b; 7;\r\n;;\r\n", 3),
        ("My cohort, 2024\r\rPATH\tpatient-id\ra,b\t7", 4),
        ('sep=;\n"path";"patient id"\n"a,b";"7"\n', 3),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, line):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read(tmp_path / "t.csv")
    assert (table.columns, table.rows) == (["path", "patient_id"], [(line, ["a,b", "7"])])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "expected column names"),
        (b"path,x,X\n", "2 columns are named 'x'"),
        (b"path,x\na,1,5\n", "line 2: 3 cells"),
        (b'path,x\na,1\n"b,2\nc,3\n', "line 3.*quotes"),
        ("path\né\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(PetveilError, match=rf"t\.csv.*{cause}"):
        read(tmp_path / "t.csv")


def test_workbook_is_searched_for_its_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("scans")
    for row in (["Title"], [], ["Path", "Age"], ["a", 3.0], [], ["b"]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").rows == [(4, ["a", "3"]), (6, ["b", ""])]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(PetveilError, match="each hold a table"):
        read(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx", sheet="scans").rows) == 2


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    ("limit", "most", "cause"),
    [("LARGEST_FILE", 50_000, "MB"), ("MOST_ROWS", 100, "100 rows"), ("MOST_CELLS", 100, "100 cells")],
)
def test_a_table_past_a_limit_is_refused(tmp_path, monkeypatch, name, limit, most, cause):
    frame = pd.DataFrame({"path": ["a" * 50] * 2000})
    (frame.to_csv if name == "t.csv" else frame.to_excel)(tmp_path / name, index=False)
    monkeypatch.setattr(tables, limit, most)
    with pytest.raises(PetveilError, match=f"{cause} at most"):
        read(tmp_path / name)


@given(st.lists(st.text('=+-@ab,;"é\n', min_size=1).filter(lambda text: text == text.strip()), max_size=5))
def test_reads_back_what_petveil_writes(names):
    path = UPath("memory://tables/t.csv")
    write_csv(path, ["path", "n"], [{"path": name, "n": 1} for name in names])
    assert [cells[0] for _, cells in read(path).rows] == names


def test_text_tables_load_no_heavy_library():
    check = "import sys, petveil.storage.tables; sys.exit(any(name in sys.modules for name in ('pandas', 'openpyxl')))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0

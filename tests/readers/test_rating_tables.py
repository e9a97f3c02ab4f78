import numpy as np
import pandas as pd
import pytest

from petveil import readers
from petveil.errors import PetveilError
from petveil.settings_readers import RatingTable
from petveil.storage.ratings import read_ratings

LONG = "reader,item,rating\nA,1,1\nA,2,2\nA,3,4\nB,1,1\nB,2,4\nB,3,4\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "ratings.csv").write_text(text)
        return tmp_path / "ratings.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        LONG + "reader,item,rating\n",
        LONG.replace("A,2,2", "a. ,2.0,2.0").replace("B,3", "Ｂ,3E+00"),
        LONG.replace("A,2,2", "A\0,2\u200b,2") + "Reader,Item,Rating\n",
        "```\n" + LONG + "```\n",
        "Pilot\nReader,Ann\n\nScore;Rater ID;Case\n-;-;-\n1,0;A;x\n2;A;y\n4;A;z\n4;B;z\n4;B;y\n1;B;x\n",
        "item,A,B\nx,1,1\ny,2,4\nz,4,4\n",
        "item,Max,SD,notes,year\nx,1,1,,2020\ny,2,4,hard,2021\nz,4,4,,2021\n",
        ",lesion,patient,A,B,mean,sd\n0,x,1,1,1,1,0\n1,y,1,2,4,3,1.4\n2,z,2,4,4,4,0\n",
        "reader 1,reader 2\n1,1\n2,4\n4,4\n",
        "image_a,image_b,A,B\np,q,1,\nq,p,,1\np,r,2,4\nq,r,4,4\n",
        "reader,item,attribute,rating\nA,1,rim,1\nA,2,rim,2\nA,3,rim,4\nB,1,rim,1\nB,2,rim,4\nB,3,rim,4\n",
    ],
)
def test_every_form_gives_two_thirds_although_a_level_is_unused(saved, text):
    (row,) = readers.analyze(saved(text), scale="1-4").agreement.itertuples()
    assert (row.n, row.kappa) == (3, pytest.approx(2 / 3))


def test_workbooks_and_data_frames(tmp_path):
    wide = pd.DataFrame({"Ann": [1, 2, 4, None], "Bo": [1, 4, 4, 3]})
    named = wide.rename_axis("item")
    named.to_excel(tmp_path / "ratings.xlsx", startrow=2)
    for source in (wide, named, tmp_path / "ratings.xlsx"):
        assert readers.analyze(source, scale=(1, 4)).agreement.kappa.tolist() == pytest.approx([2 / 3])


def test_one_constant_rating_is_undefined_with_the_reason(saved, tmp_path):
    (row,) = readers.analyze(saved("item,A,B\n1,2,2\n2,2,2\n"), out=tmp_path / "out").agreement.itertuples()
    assert np.isnan(row.kappa)
    assert "same rating throughout" in row.reason
    assert row.reason in (tmp_path / "out/report.html").read_text()


def test_a_pair_is_the_same_in_either_order(saved):
    ratings = read_ratings(saved("reader,image_a,image_b,rating\n1,A,B,3\n2,B,A,5\n"), RatingTable())
    assert ratings.scores.tolist() == [[[3], [5]]]


def test_first_rating_counts_and_skips_are_shown(saved):
    result = readers.analyze(saved(LONG + "A,2,4\nA,4,1\nB,4,n/a\n"), scale="1-4")
    assert result.agreement.kappa.tolist() == pytest.approx([2 / 3])
    assert result.counts[["rated", "skipped", "repeats"]].to_numpy().tolist() == [[4, 0, 1], [3, 1, 0]]


def test_anaesthetists(shared):
    result = readers.analyze(shared / "data/ratings/anesthesia.csv", scale="1-4")
    assert result.agreement.kappa.mean() == pytest.approx(0.80007, abs=5e-6)
    assert result.counts.repeats.tolist() == [90, 0, 0, 0, 0]


def test_an_exports_bookkeeping_is_no_attribute(saved):
    header = "reader,image_a,image_b,count,overall,position,seconds,rated_at\n"
    ratings = read_ratings(saved(header + "A,p,q,2,3,1,4,2026-01-01\nB,p,q,2,3,1,6,2026-01-01\n"), RatingTable())
    assert (ratings.attributes, ratings.seconds.tolist(), ratings.ignored) == (["count", "overall"], [4, 6], [])


def test_a_stray_reader_is_pointed_out(saved):
    rows = "".join(f"{reader},{item},{item % 9 + 1}\n" for reader in ("Ann", "Bo") for item in range(20))
    ratings = read_ratings(saved(f"reader,item,rating\n{rows}Anne,1,2\n"), RatingTable())
    assert any("misspelt" in note for note in ratings.notes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LONG.replace("A,3,4", "A,3,0"), "line 4: rating is '0'"),
        (LONG.replace("B,1,1", "B,1,10"), "line 5: rating is '10'"),
        (LONG.replace("B,1,1", "B,1,2.5"), "line 5.*whole number"),
        (LONG.replace("B,1,1", "B,1,inf"), "line 5"),
        (LONG.replace("B,1,1", "B,#REF!,1"), "line 5: item is '#REF!'"),
        ("item,A,B\nx,1,1\ny,2,four\nz,4,4\n", "line 3: B is 'four'"),
        ("item,A,B\nx,1,1\ny,3,3\nMean,2,2\n", "line 4.*summary"),
        ("who,item,rating\n1,1,1\n2,1,2\n", "which reader"),
        ("who,item,mark\n1,1,1\n2,1,2\n", "no column is named reader"),
        ("reader,thing,rating\n1,1,1\n", "which item"),
        ("reader,image_a,rating\n1,1,1\n", "no column the other"),
        ("reader,patient,lesion,rating\nA,1,1,3\nA,2,1,4\n", "line 3: one lesion has more than one patient"),
        ("reader,item,rating\nA,1,1\nB,2,2\n", "no item has ratings from two readers"),
        ("reader,item,rating\nA,1,\n", "every rating is empty"),
        ("reader,item,rating\n", "no ratings"),
        ("a,b\n1,2\n", "a rating table has the columns"),
    ],
)
def test_bad_tables_name_the_file_and_cause(saved, text, cause):
    with pytest.raises(PetveilError, match=rf"ratings\.csv.*{cause}"):
        readers.analyze(saved(text))

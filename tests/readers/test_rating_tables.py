import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petveil import readers
from petveil.errors import PetveilError
from petveil.readers.tables.cells import parse_seconds
from petveil.readers.tables.ratings import read_ratings
from petveil.settings.readers import RatingTable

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
        # Names that only look like one number
        'item,A,B\n1,1,1\n"1,000",2,4\n1E0,4,4\n',
        # Google Forms and Microsoft Forms
        "Timestamp,Email Address,Your name,Image 1,Image 2,Image 3\n9:00,a@x,A,1,2,4\n9:05,a@x,B,1,4,4\n",
        "Zeitstempel;Reader;Paar 1;Paar 2;Paar 3\n9:00;A;1 - ähnlich;2;4 (unähnlich)\n9:05;B;1;4;4 = unähnlich\n",
        "ID,Start time,Completion time,Name,x,y,z\n1,9:00,9:01,A,1,2,4\n2,9:05,9:06,B,1,4,4\n3,9:07,9:08,A,3,3,3\n",
        # REDCap
        "record_id,redcap_repeat_instance,ann,bo,pilot_complete\n1,1,1,1,2\n2,1,2,4,2\n3,1,4,4,0\n",
        "record_id,rater,q1,q2,q3,pilot_complete\n1,A,1,2,4,2\n2,B,1,4,4,2\n",
        # SPSS and R
        "item;A;B;filter_$;Time (s)\nx;1,00;1,00;1;3\ny;2,00;4,00;1;4\nz;4,00;4,00;1;2\nw;#NULL!;3,00;1;2\n",
        '"X","Case.No.","A","B"\n1,"x",1,1\n2,"y",2,4\n4,"z",4,4\n7,"v",NA,1\n8,"w",<NA>,1\n',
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


def test_items_keep_the_names_of_their_rows(saved):
    wide = pd.DataFrame({"rater1": [1, 2, 4], "rater2": [1, 4, 4]}, index=[7, 8, 9])
    long = wide.reset_index(names="item").melt("item", var_name="reader")
    frames = wide.rename(index=str), wide.rename_axis("slide"), long.pivot(index="item", columns="reader")
    for source in (saved(wide.to_csv()), *frames):
        gold = readers.analyze(source).gold_standard
        assert dict(zip(gold["item"], gold["mean"], strict=True)) == {"7": 1, "8": 3, "9": 4}


def test_names_with_dots_as_r_writes_them(saved):
    text = '"","Reader.ID","image.a","image.b","rim","Overall.rating"\n"1","A","p","q",1,2\n"2","B","q","p",3,4\n'
    ratings = read_ratings(saved(text), RatingTable())
    assert ratings.of(ratings.overall).tolist() == [[2], [4]]


def test_says_which_columns_were_read(saved, capsys):
    readers.analyze(saved("item,A,B,slice,notes\n01,1,1,3,\n1,2,4,5,hard\n"))
    said = capsys.readouterr().err
    assert all(words in said for words in ("as readers: A, B, slice.", "not read as ratings: notes.", "leading zeros"))


@pytest.mark.parametrize(("column", "ignore"), [("session", ()), ("visit", "visit")])
def test_a_second_reading_is_left_out(saved, column, ignore):
    rows = "A,x,1,3,1\nB,x,1,4,2\nA,x,2,5,8\nB,x,2,6,9\n"
    ratings = read_ratings(saved(f"reader,item,{column},effort,rating\n{rows}"), RatingTable(ignore=ignore))
    assert ratings.scores.tolist() == [[[1], [2]]]


def seconds_of(*cells):
    return parse_seconds(range(len(cells)), cells).tolist()


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["1,200.5", "1,200", "30"], [1200.5, 1200, 30]),
        (["1.200", "4,5"], [1200, 4.5]),
        (["1.200", "4.5"], [1.2, 4.5]),
        (["12.345", "8.000"], [12.345, 8]),
        (["4,5", "4.5", ",5"], [4.5, 4.5, 0.5]),
        (["12 s", "1.2E+03", "", "NA", "0"], [12, 1200]),
    ],
)
def test_seconds_as_people_write_them(cells, seconds):
    assert seconds_of(*cells) == seconds


@given(st.lists(st.integers(1, 10**9)), st.sampled_from([",.", ".,", "\u202f,", "\xa0,", "’.", "'."]))
def test_seconds_in_any_locale(hundredths, marks):
    cells = [f"{count / 100:,.2f}".translate(str.maketrans(",.", marks)) for count in hundredths]
    assert seconds_of(*cells) == [count / 100 for count in hundredths]


@pytest.mark.parametrize(
    ("cell", "cause"), [("1,200", "may be 1.2 or 1200"), ("0:45", "is not a number"), ("-3", "is not a number")]
)
def test_a_time_in_doubt_stops_only_a_plan_that_needs_it(make_pilot, cell, cause):
    table = make_pilot().assign(seconds="20")
    table.loc[1, "seconds"] = cell
    with pytest.raises(PetveilError, match=f"line 3: seconds is '{cell}', which {cause}"):
        readers.plan(table, images=10)
    for options, seconds in (({"seconds": 7}, 7), ({"ignore": "seconds"}, 30)):
        assert readers.plan(table, images=10, max_readers=2, **options).attrs["database"]["seconds"] == seconds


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
    assert (ratings.attributes, ratings.seconds().tolist(), ratings.ignored) == (["count", "overall"], [4, 6], [])


def test_readers_numbered_within_groups_are_readers(saved, capsys):
    readers.analyze(saved("item,senior_1,senior_2,junior_1,junior_2\nx,1,1,2,2\ny,2,3,3,4\nz,4,4,3,4\n"))
    assert "junior_2" in capsys.readouterr().err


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
        ("item,A,B\nx,1,1\ny,2,3-Apr\nz,4,4\n", "line 3: B is '3-Apr'"),
        ("item,A,B\n1.23457E+12,1,1\n", "line 2: .* rounded"),
        ("reader,item,dose,rating\nA,1,low,1\nA,1,full,2\nB,1,full,3\nB,1,low,4\n", "a row for each dose"),
        ("ID,Wer,Pair 1,Pair 2\n1,Ann,1,2\n2,Bo,3,4\n", "which reader"),
        ("Timestamp,Image 1,Image 2,Image 3,Image 4\n9:00,1,2,3,4\n9:05,1,3,3,5\n", "a rating table has the columns"),
        ("reader,thing,rim\nA,1,1\nA,2,2\nB,1,1\nB,2,2\n", "which item"),
        ("who,item,rating\n1,1,1\n2,1,2\n", "which reader"),
        ("who,item,mark\n1,1,1\n2,1,2\n", "no column is named reader"),
        ("reader,thing,rating\n1,1,1\n", "which item"),
        ("reader,image_a,rating\n1,1,1\n", "no column the other"),
        ("reader,patient,lesion,rating\nA,1,1,3\nA,2,1,4\n", "line 3: one lesion has more than one patient"),
        ("reader,item,rating\nA,1,1\nA,2,2\n", "all ratings are by one reader"),
        ("reader,item,rating\nA,1,\n", "every rating is empty"),
        ("item,Ann_rim,Ann_size,Bo_rim,Bo_size\nx,1,1,2,2\ny,2,3,3,4\n", "both a reader and an attribute"),
        ("item,rim 1,rim 2,overall 1,overall 2\nx,1,1,2,2\ny,2,3,3,4\n", "both a reader and an attribute"),
        ("reader,item,rating\n", "no ratings"),
        ("a,b\n1,2\n", "a rating table has the columns"),
    ],
)
def test_bad_tables_name_the_file_and_cause(saved, text, cause):
    with pytest.raises(PetveilError, match=rf"ratings\.csv.*{cause}"):
        readers.analyze(saved(text))

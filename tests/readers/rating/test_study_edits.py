"""The study file changes after ratings exist."""

import base64
import os
from collections import Counter

import pytest

from petveil.errors import PetveilError
from petveil.readers.rating import records


def counts(rows):
    return Counter(frozenset((row["image_a"], row["image_b"])) for row in rows)


def test_readers_and_images_can_be_added_reordered_and_removed(bench, connect):
    bench.write(images=4)
    with bench.serving() as before:
        seen = connect(before["ana"]).rate(3)
        on_screen = connect(before["ana"]).begin()
    bench.write(images=[4, 3, 2, 1, 0], readers=["cy", "ana"], top='guide = "Reworded."')
    with bench.serving() as links:
        assert links["ana"].split("#")[1] == before["ana"].split("#")[1]
        assert connect(links["ana"].split("#")[0] + "#" + before["ben"].split("#")[1]).get("turn").status_code == 401
        ana = connect(links["ana"])
        assert ana.answer(on_screen).json()["total"] == 10
        seen += [ana.seen(on_screen), *ana.rate()]
        assert len(connect(links["cy"]).rate()) == 10
    assert [(row["image_a"], row["image_b"]) for row in bench.rows() if row["reader"] == "ana"] == seen
    assert list(counts(bench.rows()).values()) == [2] * 10

    bench.write(images=3)
    with bench.serving() as links:
        assert links["ben"].split("#")[1] == before["ben"].split("#")[1]
        assert len(connect(links["ben"]).rate()) == 3
    assert len(bench.rows()) == 23


def test_a_newcomer_takes_over_from_a_reader_who_left(bench, connect):
    pairs = "[pairs]\nsample = 12\nreaders_per_pair = 2"
    bench.write(images=8, readers=["ana", "ben", "cy"], tables=pairs)
    with bench.serving() as links:
        assert len(connect(links["ana"]).rate()) == 8
        connect(links["ben"]).rate(3)
    bench.write(images=9, readers=["ana", "cy", "di"], tables=pairs)
    with bench.serving() as links:
        for link in links.values():
            connect(link).rate()
    assert list(counts(bench.rows()).values()) == [2] * 12
    ben = records.progress(bench.file)["readers"][1]
    assert (ben["reader"], ben["active"], ben["rated"], ben["total"]) == ("ben", False, 3, 3)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[2, 4, 13, 11]", "[0, 0, 3, 3]", "no longer the picture"),
        ('path = "patient0.png"', 'path = "patient0.png"\nid = "first"', 'Keep them with id = "patient0"'),
        ('path = "patient0.png"', 'path = "patient7.png"\nid = "patient0"', "no longer the picture"),
        ('"rim"', '"edge"', "other questions"),
        ("high = 9", "high = 7", "another scale"),
        ("high = 9", 'high = 9\nlow_label = "Unlike"', "another scale"),
    ],
)
def test_an_edit_that_changes_a_ratings_meaning_is_refused_whole(bench, connect, old, new, cause):
    text = bench.write(images=2, tables="[scale]\nhigh = 9").read_text()
    bench.paint(7)
    with bench.serving() as links:
        connect(links["ana"]).rate()
    log = records.ratings_folder(bench.file) / records.LOG
    before = log.read_bytes()
    bench.file.write_text(text.replace(old, new).replace('"ben"', '"cy"'))
    with pytest.raises(PetveilError, match=cause):
        bench.restart()
    assert log.read_bytes() == before


def test_a_file_replaced_under_the_same_name_and_date_is_noticed(bench, connect):
    bench.write(images=2)
    with bench.serving() as links:
        connect(links["ana"]).rate()
    file = bench.folder / "patient1.png"
    dates = file.stat().st_atime_ns, file.stat().st_mtime_ns
    bench.paint(1, grey=11)
    os.utime(file, ns=dates)
    with pytest.raises(PetveilError, match="'patient1' is no longer the picture"):
        bench.restart()
    bench.paint(1)
    assert list(bench.restart()) == ["ana", "ben"]


def test_a_pair_that_changed_while_on_screen_cannot_be_rated(bench, connect):
    bench.write(images=2)
    with bench.serving() as links:
        on_screen = connect(links["ana"]).begin()
    bench.paint(1, grey=90)
    with bench.serving() as links:
        ana = connect(links["ana"])
        assert ana.answer(on_screen).status_code == 409
        assert set(ana.seen(ana.begin())) == {"patient0", "patient9"}


def test_a_removed_picture_leaves_the_log(bench, connect):
    bench.write(images=3)
    with bench.serving() as links:
        ana = connect(links["ana"])
        turn = ana.begin()
    png = base64.b64decode(turn["pictures"][0]["source"].split(",")[1])
    log = records.ratings_folder(bench.file) / records.LOG
    assert png in log.read_bytes()
    bench.write(images=[number for number in range(3) if f"patient{number}" != ana.seen(turn)[0]])
    bench.restart()
    assert png not in log.read_bytes()

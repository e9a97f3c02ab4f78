import csv
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing

import nibabel
import numpy as np
import pytest
from typer.testing import CliRunner

from petveil.cli.collect import app
from petveil.errors import PetveilError
from petveil.readers import analyze
from petveil.readers.rating import prepare, records
from petveil.readers.rating.images import Painter
from petveil.readers.rating.study import read_study


def pairs_of(rows):
    return Counter(frozenset((row["image_a"], row["image_b"])) for row in rows)


def as_format_1(bench):
    log = records.ratings_folder(bench.file) / records.LOG
    with closing(sqlite3.connect(log)) as db:
        db.executescript(
            "DROP TABLE pairs; DROP TABLE voided; PRAGMA user_version = 1;"
            "DELETE FROM facts WHERE name IN ('one_scale', 'reliability')"
        )
    return log


def test_an_adaptive_study_deals_evenly_and_stops_at_its_target(bench, connect):
    bench.write(images=10, readers=6, tables="[reliability]\ntarget = 0.85\nadaptive = true")
    chance = random.Random(0)
    with bench.serving() as links:
        assert "not known yet" in records.progress(bench.file)["reliability"]["answer"]
        turns = {reader: reader.begin() for reader in map(connect, links.values())}
        while working := [reader for reader, turn in turns.items() if turn["ticket"]]:
            for reader in working:
                truth = 2 + sum(int(name[7:]) for name in reader.seen(turns[reader])) % 7
                turns[reader] = reader.answer(turns[reader], rim=1, overall=truth + chance.randint(-1, 1)).json()
    standing, rows = records.progress(bench.file)["reliability"], bench.rows()
    counts = pairs_of(rows)
    assert (standing["reached"], len(counts)) == (True, 45)
    assert len(rows) < 45 * 3
    assert max(Counter((row["image_a"], row["image_b"]) for row in rows).values()) <= (max(counts.values()) + 1) // 2
    panel = analyze(records.export(bench.file)).panel.set_index(["attribute", "measure"])
    assert standing["value"] == pytest.approx(panel.value["overall", "icc_mean"])
    assert "you can stop" in CliRunner().invoke(app, ["progress", str(bench.file)]).stdout
    higher = json.loads(CliRunner().invoke(app, ["progress", str(bench.file), "--target", "0.995", "--json"]).stdout)
    assert "add readers" in higher["reliability"]["answer"]


def test_one_reader_for_each_pair_keeps_some_overlap_through_edits(bench, connect):
    bench.write(images=10, tables="[pairs]\nreaders_per_pair = 1")
    with bench.serving() as links:
        for link in links.values():
            connect(link).rate(12)
    bench.write(images=10, readers=["ana", "ben", "cy"], tables="[pairs]\nreaders_per_pair = 1")
    with bench.serving() as links:
        for link in links.values():
            connect(link).rate()
    assert Counter(pairs_of(bench.rows()).values()) == {1: 15, 2: 30}


def test_voided_ratings_leave_the_export_and_are_dealt_again(bench, connect):
    bench.write()
    with bench.serving() as links:
        connect(links["ana"]).rate(4)
        before, earlier = bench.rows(), records.export(bench.file, bench.folder / "mine.csv")
        with pytest.raises(PetveilError, match="has 4 ratings"):
            records.links(bench.file, renew="ana", void_from=5)
        assert records.links(bench.file) == links
        arguments = ["links", str(bench.file), "--renew", "ana", "--void-from", "3", "--json"]
        renewed = json.loads(CliRunner().invoke(app, arguments).stdout)
        for name, rows in ((records.RATINGS, before[:2]), (records.VOIDED, before[2:])):
            assert list(csv.DictReader((records.ratings_folder(bench.file) / name).read_text().splitlines())) == rows
        assert len(connect(renewed["ana"]).rate()) == 4
    assert list(pairs_of(bench.rows()).values()) == [1] * 6
    assert len(records.export(bench.file, earlier).read_text().splitlines()) == 7


def test_others_take_over_the_voided_pairs_of_a_reader_who_left(bench, connect):
    bench.write(readers=["ana", "ben", "cy"], tables="[pairs]\nreaders_per_pair = 2")
    with bench.serving() as links:
        connect(links["cy"]).rate()
    bench.write(tables="[pairs]\nreaders_per_pair = 2")
    bench.restart()
    records.links(bench.file, renew="cy", void_from=1)
    bench.restart()
    state = records.progress(bench.file)
    assert (state["rated"], state["total"]) == (0, 12)


def test_a_log_of_format_1_is_read_as_it_is_and_upgraded_when_served(bench, connect):
    bench.write()
    with bench.serving() as links:
        connect(links["ana"]).rate(4)
    rows, state = bench.rows(), records.progress(bench.file)
    log = as_format_1(bench)
    stored = log.read_bytes()
    assert (bench.rows(), records.progress(bench.file), log.read_bytes()) == (rows, state, stored)
    assert bench.restart().keys() == links.keys()
    assert (bench.rows(), records.progress(bench.file)) == (rows, state)


def test_a_study_rated_on_crops_that_grew_goes_on(bench, connect, monkeypatch):
    voxels = np.random.default_rng(0).integers(-100, 200, (30, 30, 3)).astype("i2")
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(bench.folder / "ct.nii")
    images = (f'[[images]]\npath = "ct.nii"\nslice = {index}\nregion = [2, 2, 20, 20]' for index in range(3))
    bench.write(images=0, top="window = 400\nlevel = 40\ncrop_mm = 10", tables="\n".join(images))
    with pytest.raises(PetveilError, match="raise crop_mm"):
        bench.restart()
    with monkeypatch.context() as patch:
        patch.setattr(prepare, "Painter", lambda study, file, one_scale: Painter(study, file, one_scale=False))
        with bench.serving() as links:
            connect(links["ana"]).rate(1)
    as_format_1(bench)
    (bench.folder / "ct.nii").touch()
    with bench.serving() as links:
        assert len(connect(links["ana"]).rate()) == 2


def test_a_photo_cannot_share_a_scale_in_mm(bench):
    bench.write(top="crop_mm = 60")
    with pytest.raises(PetveilError, match="has no size in mm"):
        bench.restart()


def test_an_export_replaces_only_an_earlier_export_of_its_study(bench, connect):
    bench.write()
    with bench.serving() as links:
        connect(links["ana"]).rate(2)
    target = records.export(bench.file, bench.folder / "out.csv")
    own = target.read_text()
    for other in ("id,weight\n1,70\n", own.replace("ana", "cy"), own.replace(",7,", ",8,"), own + "a note\n", "\0\xff"):
        target.write_text(other)
        with pytest.raises(PetveilError, match="something other than this study's ratings"):
            records.export(bench.file, target)
        assert target.read_text() == other


@pytest.mark.parametrize("name", ["nan", "NULL", "n/a", "-", "#REF!", "1.2E+10"])
def test_a_name_that_the_export_could_not_carry_is_refused_at_once(bench, name):
    for options in ({"readers": ["ana", name]}, {"tables": f'[[images]]\nid = "{name}"\npath = "patient0.png"'}):
        with pytest.raises(PetveilError, match="give it another name"):
            read_study(bench.write(**options))


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("br[1]/*.png", ["br[1]/C", "br[1]/a"]),
        ("br[1]/**/*.NII.gz", ["br[1]/d", "br[1]/in/e"]),
        ("*/[aC]*.png", ["br1/a", "br[1]/C", "br[1]/a"]),
    ],
)
def test_patterns_take_any_case_of_ending_and_brackets_in_names(bench, pattern, found):
    for name in ("br[1]/a.png", "br[1]/C.PNG", "br[1]/d.nii.gz", "br[1]/in/e.NII.GZ", "br1/a.png"):
        (bench.folder / name).parent.mkdir(exist_ok=True)
        (bench.folder / name).touch()
    study = read_study(bench.write(images=0, tables=f'[[images]]\npath = "{pattern}"'))
    assert [image.id for image in study.images] == found

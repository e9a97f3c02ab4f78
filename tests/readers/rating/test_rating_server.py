import json
import random
import shutil
import sqlite3
import ssl
import subprocess
from contextlib import closing
from itertools import combinations

import pytest
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

from petveil.cli.collect import app
from petveil.errors import PetveilError
from petveil.readers import analyze
from petveil.readers.rating import records
from petveil.readers.rating.serve import collect


def test_the_export_holds_what_each_reader_saw_in_order_and_side(bench, connect):
    bench.write(images=5)
    with bench.serving() as links:
        seen = {name: connect(link).rate() for name, link in links.items()}
    rows = bench.rows()
    assert list(rows[0]) == ["reader", "image_a", "image_b", "rim", "overall", "position", "seconds", "rated_at"]
    assert {(row["rim"], row["overall"], row["seconds"]) for row in rows} == {("2", "7", "4.5")}
    for name, pairs in seen.items():
        own = [(int(row["position"]), (row["image_a"], row["image_b"])) for row in rows if row["reader"] == name]
        assert own == list(enumerate(pairs, 1))
        assert sorted(tuple(sorted(pair)) for pair in pairs) == list(combinations([f"patient{n}" for n in range(5)], 2))
    assert {pair[::-1] for pair in seen["ana"]} == set(seen["ben"])


def test_the_export_goes_straight_into_analyze(bench, connect):
    bench.write(images=7, readers=["ana", "ben", "cy"], tables="[pairs]\nreaders_per_pair = 2")
    chance, given = random.Random(0), {}
    with bench.serving() as links:
        for name, link in links.items():
            reader = connect(link)
            turn = reader.begin()
            while turn["ticket"]:
                scores = {"rim": chance.randint(1, 9), "overall": chance.randint(1, 9)}
                given.setdefault(name, {})[frozenset(reader.seen(turn))] = scores
                turn = reader.answer(turn, **scores).json()
    analysis = analyze(records.export(bench.file), scale="1-9")
    assert len(analysis.agreement) == 6
    for row in analysis.agreement.itertuples():
        both = given[row.reader_a].keys() & given[row.reader_b].keys()
        scores = ([given[name][pair][row.attribute] for pair in both] for name in (row.reader_a, row.reader_b))
        assert row.n == len(both)
        assert row.kappa == pytest.approx(cohen_kappa_score(*scores, weights="quadratic", labels=range(1, 10)))


def test_no_pair_before_the_guide_and_no_name_at_all(bench, connect):
    bench.write(tables='[[examples]]\nscore = 9\nimages = ["patient0", "patient3"]')
    with bench.serving() as links:
        ana = connect(links["ana"])
        assert ana.get("turn").json() == {"guided": False, "rated": 0, "total": 6, "ticket": None, "pictures": []}
        answers = [ana.get("study"), ana.post("start"), ana.get(links["ana"].split("#")[0])]
        answers.append(ana.answer(answers[1].json()))
    assert ana.seen(answers[0].json()["questions"][-1]["examples"][0]) == ("patient0", "patient3")
    for answer in answers:
        assert answer.headers["referrer-policy"] == "no-referrer"
        assert answer.headers["cache-control"] == "no-store"
        assert not any(word in answer.text + str(answer.headers) for word in ("patient", '"ben"', bench.folder.name))


def test_the_first_answer_stands(bench, connect):
    bench.write()
    with bench.serving() as links:
        ana, ben = connect(links["ana"]), connect(links["ben"])
        turn = ana.begin()
        assert ben.answer(turn).status_code == 409
        assert ana.answer(turn).json() == ana.answer(turn).json() == ana.get("turn").json()
        assert ana.answer(turn, rim=1, overall=1).status_code == 409
    assert [(row["reader"], row["overall"]) for row in bench.rows()] == [("ana", "7")]


def test_bad_answers_and_links_store_nothing(bench, connect):
    bench.write()
    with bench.serving() as links:
        ana = connect(links["ana"])
        turn = ana.begin()
        for scores in [{"rim": bad, "overall": 5} for bad in (0, 10, 2.5, "3", True, None)] + [{"overall": 5}]:
            assert ana.answer(turn, **scores).status_code == 422
        body = json.dumps({"ticket": turn["ticket"], "scores": {"rim": 1, "overall": 1}, "seconds": float("nan")})
        assert ana.post("ratings", content=body, headers={"Content-Type": "application/json"}).status_code == 422
        assert ana.post("ratings", content=b" " * 20_000).status_code == 413
        stranger = connect(links["ana"][:-1])
        answers = [stranger.get("study"), stranger.get("turn"), stranger.post("start"), stranger.answer(turn)]
        assert {answer.status_code for answer in answers} == {401}
    assert bench.rows() == []


def test_a_renewed_link_replaces_the_old_one_at_once(bench, connect):
    bench.write()
    with bench.serving() as links:
        connect(links["ana"]).rate(2)
        renewed = json.loads(CliRunner().invoke(app, ["links", str(bench.file), "--renew", "ana", "--json"]).stdout)
        assert connect(links["ana"]).get("turn").status_code == 401
        assert connect(renewed["ana"]).get("turn").json()["rated"] == 2
        assert renewed["ben"] == links["ben"]


def test_progress_and_export_need_no_images_and_keep_text_as_text(bench, connect):
    bench.write(readers=["=1+1", "[bold]ben"])
    with bench.serving() as links:
        connect(links["=1+1"]).rate(4)
    for picture in bench.folder.glob("*.png"):
        picture.unlink()
    state = records.progress(bench.file)
    assert (state["rated"], state["total"], state["pairs"]) == (4, 12, 6)
    assert [reader["median_seconds"] for reader in state["readers"]] == [4.5, None]
    assert "[bold]ben" in CliRunner().invoke(app, ["progress", str(bench.file)]).stdout
    assert {row["reader"] for row in bench.rows()} == {"'=1+1"}
    folder = records.ratings_folder(bench.file)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.iterdir()])
    for target in (bench.file, folder / records.LOG, folder / records.LINKS):
        with pytest.raises(PetveilError, match="file of their own"):
            records.export(bench.file, target)


def test_one_server_for_a_study_and_one_for_a_port(bench):
    bench.write()
    with bench.serving() as links:
        assert links["ana"].startswith("http://127.0.0.1:")
        with pytest.raises(PetveilError, match="already being served"):
            collect(bench.file, port=0)
        with pytest.raises(PetveilError, match="cannot listen"):
            collect(bench.file, out=bench.folder / "other", port=int(links["ana"].split(":")[2].split("/")[0]))
    assert bench.restart(url="https://example.org/liver")["ana"].startswith("https://example.org/liver/#")


def test_a_log_of_another_format_is_left_alone(bench):
    bench.write()
    bench.restart()
    log = records.ratings_folder(bench.file) / records.LOG
    with closing(sqlite3.connect(log)) as db:
        db.execute("PRAGMA user_version = 3")
    for content, cause in ((log.read_bytes(), "is in format 3"), (b"notes " * 99, "not a database")):
        log.write_bytes(content)
        with pytest.raises(PetveilError, match=cause):
            bench.restart()
        assert log.read_bytes() == content


def test_a_study_past_the_limit_is_refused_before_any_image_is_drawn(bench):
    bench.write(images=0, readers=500, tables='[[images]]\npath = "*.png"')
    for number in range(120):
        (bench.folder / f"{number}.png").touch()
    with pytest.raises(PetveilError, match="3,570,000 ratings"):
        bench.restart()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https(bench, connect):
    certificate, key = bench.folder / "certificate.pem", bench.folder / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    bench.write()
    with bench.serving(certificate=certificate, key=key) as links:
        assert links["ana"].startswith("https://")
        assert len(connect(links["ana"], verify=ssl.create_default_context(cafile=certificate)).rate()) == 6
    with pytest.raises(PetveilError, match="cannot load it"):
        bench.restart(certificate=certificate)

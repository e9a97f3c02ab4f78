import json

import pytest

from petveil import readers
from petveil.errors import PetveilError


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def run(make_pilot, tmp_path):
    verbs = {
        "analyze": lambda: readers.analyze(make_pilot(), out=tmp_path),
        "plan": lambda: readers.plan(make_pilot(), max_readers=3, out=tmp_path),
        "simulate": lambda: readers.simulate(noise=2, readers=2, iterations=5, out=tmp_path),
    }
    return lambda command: verbs[command]()


def test_commands_that_share_a_folder_keep_each_others_reports(run, tmp_path):
    made = {}
    for command in ("analyze", "plan", "simulate", "simulate", "analyze"):
        run(command)
        files = contents(tmp_path)
        made[command] = files["report.html"], files["summary.json"]
        assert json.loads(files["summary.json"])["command"] == f"readers {command}"
        assert f"{command}-report.html" not in files
        for other in made.keys() - {command}:
            assert (files[f"{other}-report.html"], files[f"{other}-summary.json"]) == made[other]


def test_a_study_file_is_told_from_its_ratings(tmp_path):
    (tmp_path / "study.toml").write_text("readers = 3")
    with pytest.raises(PetveilError, match="readers export"):
        readers.analyze(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("earlier", "name", "content"),
    [
        (None, "report.html", "<p>mine"),
        (None, "summary.json", '{"format": 1, "verdicts": {}}'),
        (None, "summary.json", "[]"),
        (None, "model.csv", "mine"),
        ("simulate", "model.csv", "mine"),
        ("simulate", "simulate-report.html", "<p>mine"),
    ],
)
def test_a_file_of_another_origin_is_never_replaced(earlier, name, content, run, tmp_path):
    if earlier:
        run(earlier)
    (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    with pytest.raises(PetveilError, match=f"{name}: .* would replace it"):
        run("plan")
    assert contents(tmp_path) == before


def test_a_panel_table_beside_an_analysis_that_wrote_none_is_kept(run, tmp_path):
    (tmp_path / "summary.json").write_text('{"format": 1, "command": "readers analyze"}')
    (tmp_path / "panel.csv").write_text("mine")
    with pytest.raises(PetveilError, match=r"panel\.csv: .* would replace it"):
        run("analyze")

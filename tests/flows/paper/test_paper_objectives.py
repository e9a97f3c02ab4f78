import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petveil import PetveilError
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.placement import EYE_CORNERS, placement_errors
from petveil.pipeline.matching.ranks import chances_in_part
from petveil.report.headline import strongest
from petveil.stages.audit.comparisons import Comparison, Entry, Match, Photos, Side, match_rows, summarise
from petveil.stages.paper.objectives import placement_row, retrieval
from petveil.storage.paper.exclusions import read_exclusions
from petveil.storage.store.blocks import Member


def test_the_error_of_placement_is_in_the_truths_eye_distances():
    truth = np.random.default_rng(0).random((1, 468, 3))
    truth[0, EYE_CORNERS, :2] = [[[0.2, 0.5], [0.4, 0.5]], [[0.6, 0.5], [0.8, 0.5]]]
    assert placement_errors(truth + np.array([0.03, -0.01, 9]), truth) == pytest.approx(0.04 / 0.4)


def test_a_pet_without_landmarks_is_a_miss_and_is_also_shown_apart():
    row = placement_row("none", [True, True, True, False], [0.05, 0.12, 0.15, None], list("abcd"))
    assert [row["placed"]["rate"], *(share["rate"] for share in row["well_placed"].values())] == [0.75, 0.5, 0.25]
    assert row["well_placed_without_misses"]["15"]["rate"] == pytest.approx(2 / 3)


@given(
    st.integers(1, 8).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n), st.integers(0, n))), st.integers(-1, 9)
)
def test_accuracy_in_a_smaller_gallery_is_the_mean_over_all_of_them(counts, top):
    others, nearer, drawn = counts
    hits = [sum(rival < nearer for rival in part) < top for part in itertools.combinations(range(others), drawn)]
    assert chances_in_part([nearer, None], others, drawn, top) == pytest.approx([np.mean(hits), 0], abs=1e-6)


def test_rates_with_photos_without_them_and_by_size_agree():
    entries = [Entry(str(n), "", f"{n}.nii", Member(str(n), "")) for n in range(10)]
    series = Comparison(MATCHERS["icp"], "none", Side("q", entries), Side("g", entries), Photos(faces=90))
    ranks = [(1, 0)] * 3 + [(1, 5)] * 2 + [(2, 0), (3, 20), (10, 90), (None, 0), (None, 0)]
    matches = [Match(entry, rank, photos_nearer=nearer) for entry, (rank, nearer) in zip(entries, ranks, strict=True)]
    entry, found = summarise(series, matches), retrieval(series, matches)
    assert (entry["gallery"], entry["top"]["1"]["rate"], entry["top"]["1"]["chance"]) == (100, 0.3, 0.01)
    assert (strongest([entry])["gallery"], strongest([entry])["top"]["1"]["rate"]) == (10, 0.5)
    by_size = {point["gallery"]: point["top"] for point in found["by_gallery_size"]}
    assert by_size[10] == pytest.approx({"1": 0.5, "10": 0.8}) and by_size[100] == pytest.approx({"1": 0.3, "10": 0.6})
    assert found["one_fold"]["gallery"] == 2
    assert found["one_fold"]["top"]["1"]["rate"] == pytest.approx((5 + 8 / 9 + 7 / 9) / 10)
    row = list(match_rows(series, matches))[6]
    assert (row["rank"], row["rank_without_photos"], row["gallery"]) == (23, 3, 100)


def excluded(tmp_path, text):
    studies = [("Ann", "day  1"), ("Ann", "day 2"), ("Bo", "day 1")]
    scans = [SimpleNamespace(patient=p, study=s, path=f"{p}/{s}/SUV.nii.gz") for p, s in studies]
    (tmp_path / "list.csv").write_text(text)
    found = read_exclusions(tmp_path / "list.csv", scans, lambda name: f"patient-{len(name)}", {"patient-4"})
    return sorted(studies.index(study) for study in found)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ann\n", [0, 1]),
        ("\ufeffBo\r\n\r\nAnn/day 2/\r\n", [1, 2]),
        ("patient-2\nGone\n", [2]),
        ("Left out\n\nSubject ID;Study;Why\nAnn;Day 1;arms\nBo;;short\n", [0, 2]),
        ("path,patient\nAnn\\day 2\\SUV.nii.gz,Ann\n", [1]),
        ("patient\n", []),
    ],
)
def test_a_list_of_exclusions_is_read_as_people_write_it(tmp_path, text, expected):
    assert excluded(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Ann\nBob\n", "line 2: .* 'Bob'"),
        ("patient,study\nBo,day 2\n", "line 2: .* study 'day 2' of 'Bo'"),
        ("", "empty"),
        ("Ann,Bo\n", "one name on each line"),
    ],
)
def test_an_exclusion_that_names_nothing_is_an_error(tmp_path, text, message):
    with pytest.raises(PetveilError, match=message):
        excluded(tmp_path, text)

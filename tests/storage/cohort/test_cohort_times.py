"""Every gap is kept, and nothing that is released depends on the hour of the day."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petveil.storage.release.companions.sidecars import scrub, scrub_study
from petveil.storage.release.companions.visits import order_visits

DAY = 86_400
MIDNIGHT = {"TimeZero": "00:00:00"}


def clock(seconds):
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


#: Ways to write down an injection and a scan, each given in seconds from midnight.
STYLES = [
    lambda i, s: {"RadiopharmaceuticalStartTime": clock(i), "AcquisitionTime": clock(s)},
    lambda i, s: {"TimeZero": clock(i), "InjectionStart": 0, "AcquisitionTime": clock(s)},
    lambda i, s: {"TimeZero": clock(i), "InjectionStart": 0, "ScanStart": s - i, "SeriesTime": clock(s)},
    lambda i, s: {"TimeZero": clock(s), "InjectionStart": i - s, "RadiopharmaceuticalStartTime": clock(i)},
    lambda i, s: MIDNIGHT | {"InjectionStart": i, "AcquisitionTime": clock(s)},
    lambda i, s: MIDNIGHT | {"InjectionStart": i, "ScanStart": s, "FrameTimesStart": [s, s + 60]},
    lambda i, s: MIDNIGHT | {"InjectionStart": i, "ScanStart": s % DAY, "FrameTimesStart": [0, 60]},
    lambda i, s: MIDNIGHT | {"InjectionStart": i, "ScanStart": 0, "AcquisitionTime": clock(s)},
    lambda i, s: MIDNIGHT | {"InjectionStart": i - s, "ScanStart": 0, "AcquisitionTime": clock(s)},
    lambda i, s: {"InjectionStart": i, "ScanStart": s, "ImageDecayCorrectionTime": 0},
]


def gap_in(sidecar):
    def seconds(key):
        hours, minutes, rest = map(int, sidecar[key].split(":"))
        return hours * 3600 + minutes * 60 + rest

    zero = seconds("TimeZero") if "TimeZero" in sidecar else 0
    injection = zero + sidecar["InjectionStart"] if "InjectionStart" in sidecar else None
    injection = seconds("RadiopharmaceuticalStartTime") if injection is None else injection
    scan = seconds("AcquisitionTime") if "AcquisitionTime" in sidecar else zero + sidecar.get("ScanStart", 0)
    return scan - injection


@settings(derandomize=True, max_examples=300)
@given(st.sampled_from(STYLES), st.integers(2, 23), st.integers(0, 20 * 6))
def test_the_gap_is_kept_and_the_hour_is_not(style, hour, steps):
    gap = steps * 600
    one, other = (scrub(style(start, start + gap)) for start in (hour * 3600 + 671, 10 * 3600 + 671))
    assert one == other
    assert gap_in(one) == gap
    assert scrub(one) == one


def test_the_hour_survives_in_no_key():
    clean = scrub(MIDNIGHT | {"InjectionStart": 36000, "AcquisitionTime": "11:00:00"})
    assert {key: clean[key] for key in ("TimeZero", "InjectionStart", "AcquisitionTime")} == MIDNIGHT | {
        "InjectionStart": 0,
        "AcquisitionTime": "01:00:00",
    }
    assert scrub({"SeriesTime": "00:00:00", "AcquisitionTime": "11:00:00"}) == {"AcquisitionTime": "00:00:00"}
    assert scrub(MIDNIGHT | {"AcquisitionTime": "11:00:00"}) == MIDNIGHT | {"AcquisitionTime": "00:00:00"}


def test_days_between_injection_and_scan_are_kept():
    dated = {"RadiopharmaceuticalStartDateTime": "20030102170000.00", "AcquisitionDateTime": "2003-01-06T08:00:00"}
    clean = scrub(dated)
    assert (clean["InjectionStart"], clean["ScanStart"], clean["AcquisitionTime"]) == (0, 87 * 3600, "15:00:00")


def test_gaps_between_a_studys_scans_are_kept():
    study = [{"AcquisitionTime": "00:05:00"}, {"AcquisitionTime": "00:07:00", "RadiopharmaceuticalStartTime": "230000"}]
    clean = [content for content, _ in scrub_study(study)]
    assert [content["AcquisitionTime"] for content in clean] == ["01:05:00", "01:07:00"]
    assert list(map(scrub, clean)) == clean


def test_blood_samples_move_with_their_scan(tmp_path, make, release):
    at = "sub-1/pet/sub-1_{}".format
    files = {at("pet.nii"): b"", at("pet.json"): MIDNIGHT | {"InjectionStart": 36000, "ScanStart": 36030}}
    files |= {at("recording-manual_blood.tsv"): "time\tplasma_radioactivity\n36010.5\t3\n"}
    made = release(make(tmp_path / "in", files), tmp_path / "out", key=None)[1].files
    assert json.loads(made[at("pet.json")])["ScanStart"] == 30
    assert made[at("recording-manual_blood.tsv")] == b"time\tplasma_radioactivity\n10.5\t3\n"


@pytest.mark.parametrize(
    ("studies", "visits"),
    [
        (["ses-2", "ses-10"], [(1, None), (2, None)]),
        (["baseline", "week6", "month3", "followup"], [(1, None), (2, None), (3, None), (4, None)]),
        (["2003-12-30", "20040102"], [(1, 0), (2, 3)]),
        (["12-01-2003-NA-x-12345", "01-02-2004-NA-x-54321"], [(1, 0), (2, 32)]),
        (["01.02.2003", "13.02.2003"], [(1, 0), (2, 12)]),
        (["01-02-2003", "01-03-2003"], [(1, 0), (2, None)]),
        (["19000101", "20030102"], [(1, None), (2, None)]),
        (["01-02-2003", "02-01-2003"], []),
        (["neck", "thorax"], []),
    ],
)
def test_visits_are_ordered_only_where_their_names_tell(studies, visits):
    assert order_visits(studies[::-1], {}) == dict(zip(studies, visits, strict=False))


def test_a_released_cohort_lists_its_visits(tmp_path, make, release):
    sources = ["PETCT_0a/12-01-2003-x-12345/SUV.nii", "PETCT_0a/01-02-2004-x-54321/SUV.nii"]
    paths, extra = release(make(tmp_path / "in", [*sources, "PETCT_0b/a/SUV.nii"]), tmp_path / "out")
    new = {scan.path: path for scan, path in paths.items()}
    _, *rows = csv.reader(io.StringIO(extra.files["visits.csv"].decode()))
    assert sorted(rows) == sorted([[new[sources[0]], "1", "0"], [new[sources[1]], "2", "32"]])
    assert release(tmp_path / "out", tmp_path / "again", key=None)[1].files == extra.files

"""What the report, the terminal and Prefect say of results that are made up here, so that each case is exact."""

import html
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from petveil.flows.runtime.artifacts import summary_markdown
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.report.audit import audit_report
from petveil.report.console import summary_text
from petveil.report.deface import deface_report
from petveil.report.headline import shows_link
from petveil.settings import Settings
from petveil.stages.audit.comparisons import Comparison, Entry, Match, Side, contenders, summarise
from petveil.stages.audit.review import audit_sheets, write_review_index
from petveil.stages.audit.summary import audit_summary, run_counts
from petveil.stages.deface.summary import release_sheets, release_summary
from petveil.stages.release.matching_proof import faces_still_match
from petveil.storage.cohort.scans import Cohort, ScanFile
from petveil.storage.release.folder import Release
from petveil.storage.store.blocks import Member
from petveil.storage.store.results import ScanResult

LESION = {"in_face": False, "max_change": 0.0, "mean_change": 0.0, "ml_change": 0.0}


def result(patient, verdict="face", modality="PET", **facts):
    path = f"{patient}/{modality}.nii"
    scan = ScanFile(path, path, (path,), patient, "", None, "", 0, None, None)
    return ScanResult(scan, modality, verdict, "", **facts)


def entry(ranks, gallery=None, matcher="surface", **more):
    people = [Entry(str(n), "", "", Member(str(n), "")) for n in range(gallery or len(ranks))]
    series = Comparison(MATCHERS[matcher], "none", Side("q", people[: len(ranks)]), Side("g", people))
    return summarise(series, list(map(Match, people, ranks, strict=False))) | more


def after(ranks, matcher="surface"):
    return entry(ranks, matcher=matcher, stage="after", query="PET")


def audit(*entries, results=None):
    results = results or [result(patient, modality=modality) for patient in "abc" for modality in ("CT", "PET")]
    summary = audit_summary(Cohort(Path(), "folder", [], []), results, [], Settings())
    summary |= dict.fromkeys(("objectives", "training", "photos", "exclusions")) | {"pairings": [], "at_scale": []}
    return summary | {"matching": list(entries), "run": run_counts(results) | {"date": "2031-02-03T04:05:06+00:00"}}


def defacing(*entries, releases=None, **more):
    releases = releases or [Release(result(p, modality=m), "defaced", "") for p in "abc" for m in ("CT", "PET")]
    summary = audit(*entries, results=[release.original for release in releases])
    return summary | release_summary(releases, 0, 0, 0) | {"faces_still_match": False} | more


def page(summary):
    return (deface_report if "outcomes" in summary else audit_report)(summary)


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup.partition("<body>")[2])).split())


def everywhere(summary):
    return words(page(summary)), summary_text(summary, "out"), summary_markdown(summary)


@pytest.mark.parametrize(
    ("ranks", "gallery", "is_claimed"), [([1, 1], 3, False), ([1, 1, 2], 3, False), ([1] * 4, 4, True)]
)
def test_a_link_is_claimed_only_beyond_luck(ranks, gallery, is_claimed):
    report, terminal, _ = everywhere(audit(entry(ranks, gallery)))
    assert ("can be linked" in report) == is_claimed
    assert ("can be luck" in report) == ("can be luck" in terminal) == (not is_claimed)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(2, 200))
def test_a_claimed_link_is_what_scipys_exact_test_and_the_interval_both_support(hits, others, spare):
    found = entry([1] * hits + [2] * (others + 1), hits + others + spare)
    first = found["top"]["1"]
    luck = binomtest(hits, found["patients"], first["chance"], "greater").pvalue
    assert shows_link(found) == (luck < 0.025 and first["low"] > first["chance"])


@pytest.mark.parametrize(("ranks", "is_offered"), [([1, 2, 3], True), ([1, 1, 2], False)])
def test_a_copy_is_not_offered_beside_a_rate_above_chance(ranks, is_offered):
    summary = defacing(after(ranks))
    report, terminal, _ = everywhere(summary)
    assert ("To share" in terminal) == ("then share" in report) == ("answer good" in page(summary)) == is_offered
    assert ("matches.csv" in terminal) != is_offered


def test_the_floor_is_explained_and_leads_when_it_matches_best():
    summary = defacing(after([2] * 6), after([1] * 6, "floor"), faces_still_match=True)
    report, terminal, _ = everywhere(summary)
    assert "the floor laid bare: what is left if the fill is peeled off" in report
    assert "(floor matcher;" in terminal and "Do not share" in terminal


def test_a_rate_is_no_upper_bound():
    report = words(page(defacing(after([2] * 6))))
    assert "0% of PETs (95% interval 0% to 39%)" in report and "at most" not in report


@pytest.mark.parametrize(
    "summary",
    [audit(entry([None] * 3)), defacing(after([None] * 3), after([None] * 3, "head"))],
    ids=["audit", "defacing"],
)
def test_misses_alone_are_never_a_rate(summary):
    for text in everywhere(summary):
        assert "not measured" in text and not re.search(r"(?<![\d.])0%", text)
    assert "answer good" not in page(summary) and "<img" not in page(summary)


def test_some_misses_are_counted_beside_the_rate():
    for text in everywhere(audit(entry([1, None, None]))):
        assert "2 of 3" in text


@pytest.mark.parametrize("hidden", [[], ["sidecar key PatientName"], ["descrip"]])
def test_text_that_could_name_a_patient_is_never_green(hidden):
    summary = audit(results=[result("a", "no_head", hidden=hidden)])
    assert ("answer good" in page(summary)) == ("tile good" in page(summary)) == (not hidden)
    for text in everywhere(summary):
        assert ("Do not share" in text) == ("could hold a name or date" in text) == bool(hidden)


@pytest.mark.parametrize("cause", ["faces_still_match", "matching_unmeasured"])
def test_a_failed_proof_comes_first(cause):
    releases = [Release.withheld(result(patient), "held back") for patient in "abc"]
    ranks = [1 if cause == "faces_still_match" else None] * 6
    summary = defacing(after(ranks), releases=releases, held_back=3, **{cause: True})
    report, terminal, prefect = everywhere(summary)
    assert "<h1>Do not share" in page(summary) and "answer bad" in page(summary)
    assert terminal.startswith("Do not share") and prefect.startswith("# Do not share")
    for text in (report, terminal, prefect):
        assert "3 files that passed their own checks were not published" in text
        assert "To share" not in text and "then share" not in text


@pytest.mark.parametrize("outcome", ["defaced", "no_head", "withheld"])
def test_what_still_links_is_said_whenever_a_file_is_released(outcome):
    summary = defacing(releases=[Release(result("a"), outcome, "why", "why")])
    assert ("What still links these scans" in page(summary)) == (outcome != "withheld")


def test_no_change_is_claimed_for_lesions_that_were_not_measured():
    bare, marked = Release(result("a"), "defaced", ""), Release(result("b"), "defaced", "", lesions=[LESION])
    summary = defacing(releases=[bare])
    assert summary["changes"]["largest_change_in_lesion_max"] is None and "SUVmax" not in page(summary)
    report = words(page(defacing(releases=[bare, marked])))
    assert "marked lesion's SUVmax 0" in report and "not measured no mask marks one in 1 defaced PET" in report


@pytest.mark.parametrize("make", [audit, defacing])
def test_the_date_and_a_guessed_grouping_are_shown(make):
    summary = make()
    assert "2031-02-03" in words(page(summary)).partition("patients")[0]
    assert not any("guess" in text for text in everywhere(summary))
    summary["cohort"]["grouping_is_guessed"] = True
    assert all("grouped by a guess" in text and "patients-to-confirm.csv" in text for text in everywhere(summary))
    assert "out/patients-to-confirm.csv" in summary_text(summary, "out/")


def test_the_review_page_has_a_date(tmp_path):
    write_review_index(tmp_path, [], [])
    assert re.search(r"\d{4}-\d\d-\d\d", words((tmp_path / "review/index.html").read_text()))


def test_a_crown_is_not_counted_as_a_cut_face():
    results = [result("a", "head", flags=["cut"]), result("b", flags=["cut"])]
    assert audit(results=results)["flags"] == {"cut": 1}


def test_a_noisy_pet_stays_a_query_only_if_it_has_its_cts_view():
    ct = result("a", modality="CT", coverage=0.97)
    noisy = result("a", "head", coverage=0.9, likeness=0.3)
    assert contenders([ct, noisy], "PET") == [noisy]
    assert contenders([ct, replace(noisy, coverage=0.45)], "PET") == contenders([noisy], "PET") == []


def order_on(sheets):
    return ["".join(cell.path[0] for cell in sheet.cells) for sheet in sheets]


def test_the_worst_scan_is_first_on_every_sheet_of_an_audit():
    results = [
        result("c", "head", likeness=0.1),
        result("b", "head", modality="label", likeness=0.5),
        result("a", "head", likeness=0.9),
        result("c", likeness=0.9, confidence={"none": 1}),
        result("b", likeness=0.6),
        result("a", likeness=0.9, flags=["covered"]),
        result("c", "no_head"),
        result("b", "no_head", hidden=["descrip"]),
        result("a", "no_head", flags=["misnamed"]),
    ]
    assert order_on(audit_sheets(results)) == ["abc"] * 3


def test_the_worst_scan_is_first_on_every_sheet_of_a_defacing():
    releases = [
        Release(result("c", "head", likeness=0.2), "withheld", ""),
        Release(result("b", likeness=0.9), "withheld", ""),
        Release(result("a", likeness=0.6), "withheld", "", verdict_after="face"),
        Release(result("c", likeness=0.9), "defaced", ""),
        Release(result("b", likeness=0.6), "defaced", ""),
        Release(result("a", likeness=0.9), "defaced", "", lesions=[LESION | {"in_face": True}]),
    ]
    assert order_on(release_sheets(releases)) == ["abc"] * 2


@pytest.mark.parametrize(
    ("hits", "patients", "is_doubted", "is_held"),
    [
        (4, 200, False, False),
        (6, 200, True, False),
        (9, 200, True, True),
        (12, 10_000, False, False),
        (30, 10_000, True, True),
    ],
)
def test_a_large_cohort_is_held_back_by_faces_and_not_by_a_few_times_chance(hits, patients, is_doubted, is_held):
    found = after([1] * hits + [2] * (patients - hits), "learned")
    assert ("Look first" in summary_text(defacing(found), "out")) == is_doubted
    assert faces_still_match([found]) == is_held


def test_a_defacing_says_what_was_learned_or_why_nothing_was():
    assert "the floor laid bare, weighted as" in words(page(defacing(after([2] * 6), after([2] * 6, "learned_floor"))))
    for text in everywhere(defacing(after([2] * 6), not_learned="Too few pairs."))[:2]:
        assert "Too few pairs." in text


def test_other_pairings_and_the_estimate_are_told_even_without_a_pet():
    kinds = {"query": "MR", "gallery": "MR", "across_visits": True}
    estimate = {"gallery": 500, "rate": 0.8, "low": 0.7, "high": 0.9, "chance": 0.002}
    summary = audit() | {
        "pairings": [kinds | {"matching": [entry([1] * 45 + [2] * 5, matcher="learned")], "not_learned": None}],
        "at_scale": [kinds | {"matcher": "learned", "measured_among": 50, "estimates": [estimate]}],
    }
    for text in everywhere(summary)[:2]:
        assert "MR against MR of another visit: 90% (95% interval 79% to 96%)" in text and "chance 2%" in text
        assert "Among 500 patients" in text and "about 80% (an estimate; 95% interval 70% to 90%)" in text
        assert "not measured." not in text.replace("These rates were not measured.", "") and "No matching" not in text

"""The matcher that learns, and the other pairings, from stored depths to the summary and the proof."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from petveil.flows.matching import match
from petveil.pipeline.matching.learning import FEWEST_TO_LEARN_FROM, fold_of
from petveil.pipeline.matching.matchers import MATCHERS
from petveil.pipeline.matching.matchers.base import Learner
from petveil.report.matching_summary import AtScale, PairingRates
from petveil.report.summary import MatchRates
from petveil.settings import Settings
from petveil.stages.audit.comparisons import audit_comparisons, summarise
from petveil.stages.audit.pairings import other_comparisons, pairing_rates
from petveil.stages.audit.summary import at_scale, audit_summary
from petveil.stages.deface.summary import comparisons_after
from petveil.stages.release.matching_proof import cohort_proof
from petveil.storage.cohort.scans import Cohort
from petveil.storage.release.folder import Release
from petveil.storage.store.variables import FACE_DEPTHS, FLOOR_DEPTHS
from tests.flows.audit.made_up import audited, new_run, noisy, person, waves
from tests.report.shapes import as_json, assert_shape

SETTINGS = Settings(matchers=["surface"])


@pytest.fixture
def run(tmp_path):
    return new_run(tmp_path)


@pytest.fixture
def lessons(monkeypatch):
    """A quick learner stands in, and notes whose scans it had learned from when it was asked about each patient."""
    patient_of = {np.float32(person(n)[0]): n for n in range(40)}
    asked = {}

    def fit(examples, partners, gallery):
        taught = [[patient_of[face[0]] for face in faces] for faces in (examples, partners)]
        assert taught[0] == taught[1], "pairs are row for row"

        def distances(queries):
            asked.update({patient_of.get(query[0]): set(taught[0]) for query in queries})
            return cdist(queries, gallery)

        return distances

    for name in ("learned", "learned_floor"):
        monkeypatch.setitem(MATCHERS, name, replace(MATCHERS[name], learner=Learner(lambda rows: rows[:, :50], fit)))
    return asked


def pets_and_cts(run, patients, pet=noisy):
    return [audited(run, n, kind, draw(n)) for n in patients for kind, draw in (("PET", pet), ("CT", person))]


def matched(run, comparisons):
    run.jobs.clear()
    return list(zip(comparisons, match(run, comparisons), strict=True))


def audit(run, results):
    return matched(run, audit_comparisons(results, SETTINGS))


def top_1(pairs):
    return {pair[0].matcher.name: summarise(*pair)["top"]["1"]["rate"] for pair in pairs}


def test_learning_finds_faces_that_the_plain_distance_loses_and_estimates_larger_galleries(run):
    found = audit(run, pets_and_cts(run, range(50)))
    assert top_1(found)["surface"] < 0.8 and top_1(found)["learned"] > 0.95
    (scale,) = at_scale(found)
    assert_shape(as_json(scale), AtScale)
    assert [row["gallery"] for row in scale["estimates"]] == [100, 200, 500]


def test_pets_that_are_filed_with_other_peoples_cts_are_not_found(run):
    found = audit(run, pets_and_cts(run, range(120), pet=lambda patient: noisy((patient + 1) % 120)))
    assert top_1(found)["learned"] <= 0.025


def test_no_query_is_ranked_by_a_model_that_saw_any_visit_of_its_patient(run, lessons):
    results = [audited(run, n, kind, person(n), visit) for n in range(30) for kind in ("PET", "CT") for visit in "ab"]
    assert top_1(audit(run, results))["learned"] == 1
    assert lessons == {n: {m for m in range(30) if fold_of(str(m)) != fold_of(str(n))} for n in range(30)}


def test_a_grown_cohort_ranks_as_a_fresh_one(run, tmp_path):
    def cut(patient):
        return np.where(np.arange(2730) < 65 * (24 + patient % 18), noisy(patient), np.nan)

    audit(run, pets_and_cts(run, range(5, 35), cut))
    results = pets_and_cts(run, range(40), cut)
    grown = audit(run, results)
    assert run.jobs.count("pack_block") == 2 and run.jobs.count("rank_in_folds") == 1
    assert audit(run, results) == grown and run.jobs == []
    fresh = new_run(tmp_path / "fresh")
    assert audit(fresh, pets_and_cts(fresh, range(40), cut))[1] == grown[1]


@pytest.mark.parametrize("patients", [FEWEST_TO_LEARN_FROM - 1, FEWEST_TO_LEARN_FROM])
def test_with_too_few_pairs_it_says_so_and_surface_stands(run, lessons, patients):
    results = pets_and_cts(run, range(patients), person) + [audited(run, n, "CT", person(n)) for n in range(35, 40)]
    summary = audit_summary(Cohort(Path(), "folder", [], []), results, audit(run, results), SETTINGS)
    if patients < FEWEST_TO_LEARN_FROM:
        assert [entry["matcher"] for entry in summary["matching"]] == ["surface"]
        assert f"has them from {patients}" in summary["not_learned"]
    else:
        assert [entry["matcher"] for entry in summary["matching"]] == ["surface", "learned"]
        assert summary["not_learned"] is None


def proof(run, skin, floor):
    releases = []
    for original in pets_and_cts(run, range(30)):
        patient = int(original.scan.patient)
        arrays = {FACE_DEPTHS: skin(patient), FLOOR_DEPTHS: floor(patient)}
        (run.store.root / "defaced" / original.scan.id / "head").write("d", {}, arrays)
        releases.append(Release(original, "defaced", "", keys={"head": "d", "floor": "d"}))
    comparisons = [one for kind, one in comparisons_after(releases, SETTINGS) if kind == "PET"]
    entries = [summarise(*pair) | {"stage": "after"} for pair in matched(run, comparisons)]
    assert [entry["matcher"] for entry in entries] == ["surface", "learned", "floor", "learned_floor"]
    return [entry["matcher"] for entry in entries if cohort_proof([entry], [])["faces_still_match"]]


def featureless(patient):
    return waves(9, 6) + 4 * (patient % 3)


def warped(patient):
    """Most of the person's detail is left, under broad changes that mislead the plain distance."""
    return 0.7 * person(patient) + 40 * waves([4, patient], 8)


@pytest.mark.parametrize(
    ("skin", "floor", "alarms"), [(warped, featureless, ["learned"]), (featureless, warped, ["learned_floor"])]
)
def test_the_proof_catches_a_face_that_only_learning_finds(run, skin, floor, alarms):
    assert proof(run, skin, floor) == alarms


def test_mr_and_other_visits_are_each_reported_apart(run):
    """Four patients have PET, CT and MR at one visit. Three of them return for an MR, and two for a PET too."""
    visits = [(n, kind, "a") for n in range(4) for kind in ("PET", "CT", "MR")]
    visits += [(n, "MR", "b") for n in range(3)] + [(n, "PET", "b") for n in range(2)]
    # The third MR of the second visit is a stranger's.
    results = [
        audited(run, n, kind, person(3 if (n, visit) == (2, "b") else n) + waves(seed, 1) / 4, visit)
        for seed, (n, kind, visit) in enumerate(visits)
    ]
    found = pairing_rates(matched(run, other_comparisons(results, SETTINGS)))
    assert_shape(as_json(found), list[PairingRates[MatchRates]])
    counts = {(p["query"], p["gallery"], p["across_visits"]): p["matching"][0]["queries"] for p in found}
    assert counts == {
        ("MR", "CT", False): 4,
        ("MR", "CT", True): 3,
        ("PET", "MR", False): 6,
        ("PET", "MR", True): 5,
        ("PET", "PET", True): 4,
        ("MR", "MR", True): 6,
    }
    rates = [pairing["matching"][0]["top"]["1"] for pairing in found]
    assert (rates[0]["rate"], rates[1]["rate"], rates[4]["rate"]) == (1, pytest.approx(2 / 3), 1)
    assert {rate["chance"] for rate in rates} == {1 / 4}


def test_visits_of_one_modality_are_learned_from_and_no_scan_finds_itself(run):
    results = [audited(run, n, "PET", noisy(n, visit), str(visit)) for n in range(30) for visit in range(2)]
    (pairing,) = pairing_rates(matched(run, other_comparisons(results, SETTINGS)))
    surface, learned = (entry["top"]["1"]["rate"] for entry in pairing["matching"])
    assert pairing["across_visits"] and surface < 0.5 and learned > 0.9

"""What a person says of a face, an uptake or a label changes the region, and the usual proof follows."""

from dataclasses import replace

import numpy as np
import pytest

import petveil
from petveil.errors import ScanError
from petveil.pipeline.faces.examination import examine
from petveil.storage.release.review.cases import read_cases
from petveil.storage.release.review.findings import read_findings
from petveil.storage.store.groups import Store
from tests.flows.deface.outcomes import assert_defaced, assert_withheld, changed, region_of
from tests.flows.deface.test_lesions import ball
from tests.review.folders import BY, nose_and_eyes, save_hot_cheek, save_knee
from tests.scans import rows, save, scans, study

pytestmark = pytest.mark.usefixtures("here")


def findings(out):
    store = Store.open(out)
    return read_findings(store, next(iter(read_cases(store).scans.values())).findings).listed


@pytest.mark.parametrize(("verdict", "modality"), [("no_head", "ct"), ("unassessed", "pet"), ("face", "ct")])
def test_a_face_that_was_missed_or_misplaced_is_defaced_once_marked(cohort, out, monkeypatch, verdict, modality):
    drawn, path = study(props=()), f"p/{modality}.nii"

    def faulty(*arguments):
        if verdict == "unassessed":
            raise ScanError("it is too strange; look at it")
        found = examine(*arguments)
        backwards = replace(found.head, pose=found.head.pose @ np.diag([-1, -1, 1, 1]))
        return replace(found, head=None if verdict == "no_head" else backwards)

    monkeypatch.setattr("petveil.stages.audit.scan.examine", faulty)
    monkeypatch.setattr("petveil.stages.audit.scan.check_for_hidden_faces", lambda *_: None)
    save(cohort / path, getattr(drawn, modality), drawn.affine)
    assert petveil.deface(cohort, out)["outcomes"]["defaced"] == 0
    by_hand = nose_and_eyes(drawn) + np.random.default_rng(0).normal(0, 3, (3, 3))
    petveil.decide(out, path, "mark-face", at=by_hand if modality == "ct" else by_hand[[0, 2, 1]], **BY)
    assert petveil.apply(out)["decisions"]["faces_marked"] == 1
    assert_defaced(cohort, out, path, drawn)
    assert (scans(out)[path]["verdict"], scans(out)[path]["verdict_after"]) == (verdict, "defaced")
    assert petveil.verify(out) == []


def test_marks_on_no_face_erase_nothing_and_the_scan_then_needs_with_face(cohort, out):
    save_knee(cohort / "p/ct.nii")
    petveil.deface(cohort, out)
    petveil.decide(out, "p/ct.nii", "mark-face", at=[(37, 62, 5), (10, 45, 30), (64, 45, 30)], **BY)
    assert petveil.apply(out)["decisions"]["awaiting"] == 1
    assert_withheld(out, "p/ct.nii", "no face fits")
    with pytest.raises(petveil.PetveilError, match="--with-face"):
        petveil.decide(out, "p/ct.nii", "release", **BY)


def test_an_uptake_is_kept_or_replaced_as_a_person_says(cohort, out):
    drawn, hot = save_hot_cheek(cohort / "p")
    petveil.deface(cohort, out)
    (focus,) = findings(out)
    with pytest.raises(petveil.PetveilError, match="a face was found"):
        petveil.decide(out, "p/ct.nii", "release", **BY)
    petveil.decide(out, "p/pet.nii", "keep", at=[focus.point], **BY)
    petveil.apply(out)
    for path in scans(out):
        assert_defaced(cohort, out, path, drawn)
        assert not changed(cohort, out, path)[hot].any()
    assert [(row["in_face"], row["max_change"]) for row in rows(out / "lesions.csv")] == [("yes", "0.0")]
    petveil.decide(out, "p/pet.nii", "replace", at=[focus.point], **BY)
    petveil.decide(out, "p/ct.nii", "release", with_face=True, **BY)
    assert petveil.apply(out)["decisions"]["released_with_face"] == 1
    assert region_of(out, "p/pet.nii")[hot].any() and not changed(cohort, out, "p/ct.nii").any()
    assert scans(out)["p/ct.nii"]["verdict_after"] == "face" and "(shows a face)" in (out / "cohort/README").read_text()


def test_a_word_on_a_label_wins_over_its_name(cohort, out):
    drawn = study(props=())
    nose = ball(drawn, (0, 103, -10), 10)
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    save(cohort / "p/nose.nii", nose.astype("u1"), drawn.affine)
    save(cohort / "p/PTV.nii", ball(drawn, (0, 75, -10), 48).astype("u1"), drawn.affine)
    petveil.deface(cohort, out)
    assert {one.name: one.is_kept for one in findings(out)} == {
        "Label 1 of PTV.nii": True,
        "Label 1 of nose.nii": False,
    }
    petveil.decide(out, "p/PTV.nii", "replace", label=1, **BY)
    petveil.decide(out, "p/nose.nii", "keep", label=1, **BY)
    petveil.apply(out)
    assert scans(out)["p/ct.nii"]["outcome"] == "defaced" and not region_of(out, "p/ct.nii")[nose].any()
    assert changed(cohort, out, "p/PTV.nii").any()


def test_an_unreadable_mask_holds_its_study_until_it_is_rejected(cohort, out):
    drawn = study(props=())
    save(cohort / "p/ct.nii", drawn.ct, drawn.affine)
    (cohort / "p/lesion.nii").write_text("not a mask")
    assert petveil.deface(cohort, out)["decisions"]["awaiting"] == 2
    petveil.decide(out, "p/lesion.nii", "reject", **BY)
    assert petveil.apply(out)["decisions"]["awaiting"] == 0
    assert_defaced(cohort, out, "p/ct.nii", drawn)

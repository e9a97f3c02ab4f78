"""A decision is a record: it lasts, lapses with its file, and is never mistaken for a proof."""

import json
import shutil

import numpy as np
import pytest

import petveil
from petveil.report import console
from petveil.report.status import Status
from petveil.report.summary import DefaceSummary
from tests.flows.deface.outcomes import assert_withheld, released
from tests.report.shapes import assert_shape
from tests.review.folders import BY, save_blank, save_knee
from tests.scans import scans, stored

pytestmark = pytest.mark.usefixtures("small")
PASSED, KNEE = "p1/ct.nii", "p2/ct.nii"


def outcomes(out):
    return [row["outcome"] for row in scans(out).values()]


def test_a_released_knee_has_a_clean_header_and_never_reads_as_without_a_face(cohort, out):
    petveil.decide(out, KNEE, "release", **BY)
    assert petveil.verify(out) == [f"decision not applied: {KNEE}"]
    summary, row = petveil.apply(out), scans(out)[KNEE]
    assert summary["outcomes"] == {"defaced": 0, "no_head": 1, "by_decision": 1, "withheld": 0}
    assert (row["verdict"], row["verdict_after"], row["decided_by"]) == ("unassessed", "unassessed", "Custodian")
    assert np.array_equal(stored(released(out, KNEE)), stored(cohort / KNEE))
    assert b"MARKER" in (cohort / KNEE).read_bytes() and b"MARKER" not in released(out, KNEE).read_bytes()
    assert row["released_path"] in (out / "cohort/README").read_text()
    assert not console.has_gaps(summary) and not summary["run"]["failed"] and petveil.verify(out) == []
    assert petveil.status(out)["files"] == {"done": 2, "failed": 0, "to_do": 0}
    assert_shape(summary, DefaceSummary)
    assert_shape(petveil.status(out), Status)
    for shared in (out / "report.html", out / "summary.json", out / "cohort/README"):
        assert not any(private in shared.read_text() for private in ("Custodian", "looked at it", "p2/"))


def test_decisions_outlast_the_store_a_new_time_and_a_move(cohort, out):
    petveil.decide(out, KNEE, "release", **BY)
    petveil.decide(out, PASSED, "reject", **BY)
    shutil.rmtree(out / "store.zarr")
    (cohort / KNEE).touch()
    (cohort / PASSED).rename(cohort / "p1/scan.nii")
    petveil.deface(cohort, out, prune=True)
    assert outcomes(out) == ["withheld", "by_decision"]
    assert len(list((out / "cohort").rglob("*.nii"))) == 1


def test_a_decision_lapses_when_its_file_changes(cohort, out):
    petveil.decide(out, KNEE, "release", **BY)
    petveil.apply(out)
    save_knee(cohort / KNEE, seed=1)
    counts = petveil.apply(out)["decisions"]
    assert (counts["lapsed"], counts["awaiting"], outcomes(out)) == (1, 1, ["no_head", "withheld"])
    assert len(list((out / "cohort").rglob("*.nii"))) == 1


def test_a_withdrawn_decision_has_no_effect_and_stays_on_record(out):
    for path, act in ((KNEE, "release"), (PASSED, "reject")):
        petveil.decide(out, path, act, **BY)
    petveil.apply(out)
    assert_withheld(out, PASSED, "rejected by Custodian")
    for path in (KNEE, PASSED):
        assert petveil.decide(out, path, "undo", by="Custodian")["standing"] == []
    petveil.apply(out)
    assert outcomes(out) == ["no_head", "withheld"] and petveil.verify(out) == []
    assert len(list((out / "decisions").iterdir())) == 4
    with pytest.raises(petveil.PetveilError, match="no such decision"):
        petveil.decide(out, KNEE, "undo", by="Custodian")


def test_to_release_a_rejected_scan_gives_it_back_its_own_proof(out):
    for act in ("reject", "release"):
        petveil.decide(out, PASSED, act, **BY)
        summary = petveil.apply(out)
    assert (outcomes(out)[0], summary["decisions"]["agreed"]) == ("no_head", 1)


def test_a_scan_of_an_earlier_batch_can_be_rejected(tmp_path, out):
    save_blank(tmp_path / "later/p3/ct.nii", 1)
    petveil.deface(tmp_path / "later", out, add=True)
    earlier = released(out, PASSED)
    petveil.decide(out, PASSED, "reject", **BY)
    assert petveil.apply(out)["decisions"]["rejected"] == 1
    assert not earlier.exists() and list((out / "set-aside").rglob("*.nii")) and petveil.verify(out) == []


def test_a_file_that_is_no_image_can_only_be_rejected(cohort, out):
    (cohort / "p1/letter.pdf").write_bytes(b"%PDF")
    petveil.apply(out)
    with pytest.raises(petveil.PetveilError, match="could not be read"):
        petveil.decide(out, "p1/letter.pdf", "release", **BY)
    petveil.decide(out, "p1/letter.pdf", "reject", **BY)
    (cohort / "p1/letter.pdf").touch()
    assert petveil.apply(out)["decisions"]["rejected"] == 1


@pytest.mark.parametrize("harm", ["deleted", "edited"])
def test_a_lost_or_edited_rejection_stops_the_run(out, harm):
    record = out / "decisions" / petveil.decide(out, PASSED, "reject", **BY)["name"]
    petveil.apply(out)
    record.unlink() if harm == "deleted" else record.write_text(record.read_text().replace("reject", "release"))
    with pytest.raises(petveil.PetveilError, match="restore it from a backup"):
        petveil.apply(out)
    assert not list((out / "cohort").rglob("*.nii"))


def test_a_decision_can_follow_an_audit_alone(cohort, tmp_path):
    petveil.audit(cohort, out := tmp_path / "audited")
    petveil.decide(out, KNEE, "release", **BY)
    petveil.deface(cohort, out)
    assert outcomes(out) == ["no_head", "by_decision"]


def test_forget_leaves_no_word_of_the_patient(cohort, out, tmp_path):
    (table := tmp_path / "table.csv").write_text("patient,site\np1,lung\np2,kneecap\n")
    petveil.decide(out, KNEE, "reject", by="Custodian", reason="a private remark")
    petveil.deface(cohort, out, table=table, columns=["site"])
    petveil.sign(out, by="Custodian")
    petveil.forget(out, "p2")
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        assert not any(word in file.read_bytes() for word in (b"p2/", b"private remark", b"kneecap")), file
    assert [fault.partition(":")[0] for fault in petveil.verify(out)] == ["signature void"]
    assert json.loads((out / "summary.json").read_text())["signature"]["void"]
    petveil.apply(out)
    assert petveil.sign(out, by="Custodian")["void"] is None


def test_bad_decisions_are_refused_with_the_cause(out):
    for path, act, options, cause in [
        ("p2/ct.ni", "reject", BY, "did you mean 'p2/ct.nii'"),
        (KNEE, "bin", BY, "give one of release, reject"),
        (KNEE, "reject", {"by": " ", "reason": "x"}, "your name"),
        (KNEE, "reject", {"by": "x"}, "a reason"),
        (KNEE, "mark-face", BY | {"at": [(0, 0, 0)] * 3}, "15 to 110 mm apart"),
        (KNEE, "keep", BY | {"at": [(0, 0, 0)]}, "not a PET"),
    ]:
        with pytest.raises(petveil.PetveilError, match=cause):
            petveil.decide(out, path, act, **options)
    assert not (out / "decisions").exists()

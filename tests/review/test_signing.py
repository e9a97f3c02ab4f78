"""A signature needs a finished release, and any later change voids it."""

import hashlib
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import petveil
from petveil.cli import app
from petveil.stages.release import forget
from tests.flows.deface.outcomes import released
from tests.review.folders import BY, save_blank, save_knee
from tests.scans import rows

MARKUP = '<script>alert("x")</script>'


@pytest.fixture
def signed(small, out):
    petveil.decide(out, "p2/ct.nii", "reject", by=MARKUP, reason=f"={MARKUP}")
    petveil.apply(out)
    return petveil.sign(out, by=MARKUP)


def test_each_command_ends_with_the_next_one_until_the_release_is_signed(here, cohort, out, tmp_path):
    def run(*words, status):
        done = CliRunner().invoke(app, list(map(str, words)))
        assert done.exit_code == status, done.output
        return shlex.split(done.stdout.splitlines()[-1].rpartition("petveil ")[2])

    save_blank(cohort / "p1/ct.nii")
    save_knee(cohort / "p2/ct.nii")
    (table := tmp_path / "table.csv").write_text("Export\nPatient ID;Name;AGE\np1;x;93\np2;y;41\n")
    words = run("audit", cohort, "--out", out, status=1)
    assert run(*words, "--table", table, "--columns", "age", status=1) == ["review", str(out)]
    words = run("decide", out, "p2/ct.nii", "release", "--by", "Custodian", "--reason", "a knee", status=0)
    assert run("status", out, status=0) == run("verify", out, status=1) == words
    assert (words := run(*words, status=0))[0] == "sign"
    assert (words := run(*words, status=0))[0] == "verify"
    assert run(*words, status=0)[0] == "Nothing"
    assert sorted(row["age"] for row in rows(out / "cohort/clinical.csv")) == ["41", "90+"]


def test_it_refuses_an_unfinished_release(small, out):
    with pytest.raises(petveil.PetveilError, match=r"1 scan awaits a decision \(p2/ct.nii\)"):
        petveil.sign(out, by="Custodian")
    petveil.decide(out, "p2/ct.nii", "reject", **BY)
    with pytest.raises(petveil.PetveilError, match="petveil apply"):
        petveil.sign(out, by="Custodian")
    petveil.apply(out)
    (out / "cohort/extra.txt").touch()
    with pytest.raises(petveil.PetveilError, match="does not verify"):
        petveil.sign(out, by="Custodian")
    assert not (out / "signatures").exists()


def test_the_record_has_the_manifests_hash_and_keeps_text_as_text(signed, out):
    (page,) = (file.read_text() for file in (out / "signatures").glob("*.html"))
    assert hashlib.sha256((out / "manifest.json").read_bytes()).hexdigest() in page
    assert "<script" not in page and page.count("&lt;script&gt;") == 4 and "p2/ct.nii" in page
    assert "This release was signed on" in (report := (out / "report.html").read_text()) and "script" not in report


def test_a_rerun_or_an_audit_that_changes_nothing_leaves_it_standing(signed, cohort, out):
    assert petveil.deface(cohort, out)["signature"]["void"] is None
    petveil.audit(cohort, out)
    assert petveil.verify(out) == [] and petveil.sign(out, by="Another")["record"] != signed["record"]


@pytest.mark.parametrize("change", ["decision", "credits", "withheld scan", "file", "page"])
def test_any_change_voids_it(signed, cohort, out, change):
    if change == "decision":
        petveil.decide(out, "p2/ct.nii", "undo", by="Custodian")
    elif change == "credits":
        petveil.deface(cohort, out, licence="CC0")
    elif change == "withheld scan":
        save_knee(cohort / "p3/ct.nii", seed=3)
        petveil.apply(out)
    else:
        (released(out, "p1/ct.nii") if change == "file" else next((out / "signatures").glob("*.html"))).write_text("x")
    assert petveil.verify(out)[-1].startswith("signature void")
    if change not in ("file", "page"):
        assert re.search("signature of .* is void", (out / "report.html").read_text())
        assert petveil.status(out)["release"]["signature"]["void"]


def test_many_decisions_go_in_an_annex(small, out):
    for number in range(21):
        petveil.decide(out, "p2/ct.nii", "reject", by="Custodian", reason=f"reason {number}")
    petveil.apply(out)
    before, annex = Path(petveil.sign(out, by="Custodian")["record"]).read_text().split("Annex")
    assert "reason 0" not in before and all(f"reason {number}<" in annex for number in range(21))


def test_a_withdrawal_that_was_cut_short_fails_verification(small, out, monkeypatch):
    def interrupt(*arguments, write=forget.write_withdrawals):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(forget, "write_withdrawals", interrupt)
    with pytest.raises(KeyboardInterrupt):
        petveil.forget(out, "p1")
    assert [fault.partition(":")[0] for fault in petveil.verify(out)] == ["withdrawn, but not removed"]

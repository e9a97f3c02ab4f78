"""A rerun never destroys: keys, batches, withdrawals, credits, and the proof of the whole cohort."""

import json
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import petveil
from petveil import PetveilError
from petveil.pipeline.matching.ranks import top_rates
from petveil.stages.audit.comparisons import Match
from petveil.stages.release.matching_proof import faces_still_match, matching_unmeasured
from petveil.storage.release.companions.kept import joined, without_scans
from petveil.storage.release.register import read_register
from tests.scans import rows, save, save_study, scans, stored, study

pytestmark = pytest.mark.usefixtures("here")
COARSE = {"spacing": (4.0, 4.0, 4.0)}
NNUNET = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "tumour": 1}}


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    """Drawing takes most of a small run's time."""
    monkeypatch.setattr("petveil.flows.deface_results.deface_report", lambda summary: summary["run"]["date"])
    monkeypatch.setattr("petveil.flows.audit.audit_report", lambda summary: summary["run"]["date"])
    monkeypatch.setattr("petveil.flows.audit.draw_sheet", lambda *_: None)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def blank(path, value=-1000):
    """A scan of nothing, which costs next to nothing to release."""
    return save(path, np.full((4, 4, 4), value, "i2"), np.eye(4))


def batch(folder, *patients, layout="bids", value=-1000):
    for name in patients:
        if layout == "bids":
            blank(folder / f"sub-{name}/pet/sub-{name}_pet.nii", value).with_suffix(".json").write_text("{}")
        elif layout == "nnunet":
            blank(folder / f"imagesTr/{name}_0000.nii", value)
            (folder / "dataset.json").write_text(json.dumps(NNUNET))
        else:
            blank(folder / f"{name}/ct.nii", value)
    if layout == "manifest":
        (folder / "manifest.csv").write_text("path,patient\n" + "".join(f"{name}/ct.nii,{name}\n" for name in patients))
    return folder


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outside_the_store(out):
    return {path: content for path, content in files(out).items() if not path.startswith("store.zarr")}


def patients(out):
    return {row["patient"] for row in scans(out).values()}


@pytest.mark.parametrize("slip", ["lost", "mistyped", "another", "keep_names", "names_were_kept", "store_too"])
def test_another_key_stops_the_run_before_anything_changes(tmp_path, out, slip):
    cohort = batch(tmp_path / "in", "01")
    petveil.deface(cohort, out, keep_names=slip == "names_were_kept")
    if slip in ("lost", "store_too"):
        (out / "pseudonyms.key").unlink()
    if slip == "store_too":
        shutil.rmtree(out / "store.zarr")
    if slip == "another":
        (out / "pseudonyms.key").write_text(json.dumps({"format": 1, "key": "ab" * 32}))
    before = outside_the_store(out)
    with pytest.raises(PetveilError, match="this folder was made with"):
        key_file = tmp_path / "typo.key" if slip == "mistyped" else None
        petveil.deface(cohort, out, key_file=key_file, keep_names=slip == "keep_names", prune=True)
    assert outside_the_store(out) == before
    assert not (tmp_path / "typo.key").exists()


@pytest.mark.parametrize("layout", ["bids", "nnunet", "manifest", "folders"])
def test_batches_that_are_added_give_the_release_of_one_cohort(tmp_path, out, layout):
    options = {"key_file": tmp_path / "key", "authors": ["PET unit"]}
    first, second = batch(tmp_path / "1", "p1", "p2", layout=layout), batch(tmp_path / "2", "p3", "p4", layout=layout)
    petveil.deface(first, out, **options)
    before = outside_the_store(out)
    with pytest.raises(PetveilError, match=r"lacks 2 .*--add.*--prune"):
        petveil.deface(second, out, **options)
    assert outside_the_store(out) == before
    petveil.audit(second, out)
    summary = petveil.deface(second, out, add=True, **options)
    assert (summary["cohort"]["patients"], summary["outcomes"]["no_head"], summary["kept_from_earlier"]) == (4, 4, 2)
    assert petveil.status(out)["files"] == {"done": 4, "failed": 0, "to_do": 0}
    whole = tmp_path / "whole"
    petveil.deface(batch(tmp_path / "all", "p1", "p2", "p3", "p4", layout=layout), whole, **options)
    assert files(out / "cohort") == files(whole / "cohort")
    assert scans(out) == scans(whole)
    assert petveil.verify(out) == []

    assert petveil.forget(out, min(patients(out)))["released"] == 1
    petveil.deface(batch(tmp_path / "rest", "p2", "p3", "p4", layout=layout), whole, prune=True, **options)
    assert files(out / "cohort") == files(whole / "cohort")
    assert petveil.deface(second, out, prune=True, **options)["pruned"] == 1
    assert len(patients(out)) == len(list(out.glob("store.zarr/scans/*/volume"))) == 2
    assert petveil.verify(out) == petveil.verify(whole) == []


@pytest.mark.parametrize("folder", ["1", "2"])
def test_another_batch_at_the_same_paths_replaces_nothing_unasked(tmp_path, out, folder):
    petveil.deface(batch(tmp_path / "1", "01", "02"), out)
    before = files(out / "cohort")
    other = batch(tmp_path / folder, "01", "02", value=-999)
    for add in (False, True):
        with pytest.raises(PetveilError, match="other scans at paths"):
            petveil.deface(other, out, add=add)
    assert files(out / "cohort") == before
    assert petveil.deface(other, out, prune=True)["set_aside"] == 2


def test_a_cohort_may_move_and_a_corrected_scan_sets_its_release_aside(tmp_path, out):
    petveil.deface(batch(tmp_path / "1", "01", "02"), out)
    moved = shutil.copytree(tmp_path / "1", tmp_path / "2")
    assert petveil.deface(moved, out)["run"]["computed"] == 0
    petveil.deface(batch(moved, "01", value=-999), out)
    (old,) = out.glob("set-aside/**/*.nii")
    assert (stored(old) == -1000).all()
    petveil.forget(out, "sub-01")
    assert not files(out / "set-aside")


def test_a_kept_scan_is_not_overwritten_by_one_that_gets_its_name(tmp_path, out, monkeypatch):
    monkeypatch.setattr("petveil.stages.deface.jobs.released_paths", lambda c, *_: {s.id: "a.nii" for s in c.scans})
    petveil.deface(blank(tmp_path / "1/a.nii"), out)
    with pytest.raises(PetveilError, match="would take the released name"):
        petveil.deface(blank(tmp_path / "2/b.nii", -999), out, add=True)
    petveil.deface(blank(tmp_path / "2/moved.nii"), out, add=True)
    assert (list(scans(out)), petveil.verify(out)) == (["moved.nii"], [])


def test_a_scan_that_gets_a_new_file_name_replaces_the_old_file(tmp_path, out, monkeypatch):
    cohort = batch(tmp_path / "in", "01")
    petveil.deface(cohort, out)
    monkeypatch.setattr("petveil.stages.deface.jobs.released_paths", lambda c, *_: {s.id: "a.nii" for s in c.scans})
    assert petveil.deface(cohort, out)["set_aside"] == 0
    assert (set(files(out / "cohort")), petveil.verify(out)) == ({"a.nii", "a.json", "README"}, [])


def test_first_names_outlast_renaming_and_pruning(tmp_path, out):
    cohort = batch(tmp_path / "in", "p1", "p2", layout="manifest")
    petveil.deface(cohort, out)
    (cohort / "list.csv").write_text("path,patient,study\np1/ct.nii,renamed,2\n")
    petveil.deface(cohort / "list.csv", out, prune=True)
    assert read_register(out).first_names == {"p1/ct.nii": ("p1", ""), "p2/ct.nii": ("p2", "")}
    petveil.forget(out, "p2")
    assert list(read_register(out).first_names) == ["p1/ct.nii"]


@pytest.mark.parametrize("mishap", ["broken", "arriving", "not_chosen", "link"])
def test_a_released_scan_that_cannot_be_read_now_stays_released(tmp_path, out, mishap):
    cohort = batch(tmp_path / "in", "01", "02")
    petveil.deface(cohort, out)
    before, scan = files(out / "cohort"), cohort / "sub-01/pet/sub-01_pet.nii"
    scan.write_text("cut short")
    if mishap == "link":
        scan.unlink()
        scan.symlink_to(tmp_path / "unmounted")
    options = {"arriving": {"settle_seconds": 300}, "not_chosen": {"patients": ["sub-02"]}}.get(mishap, {})
    assert petveil.deface(cohort, out, **options)["verdicts"]["unassessed"] == 1
    assert (files(out / "cohort"), petveil.verify(out)) == (before, [])


def test_a_folder_that_cannot_be_listed_is_not_pruned(tmp_path, out):
    cohort = batch(tmp_path / "in", "01", "02")
    petveil.deface(cohort, out)
    before = files(out / "cohort")
    shutil.rmtree(cohort / "sub-01")
    (cohort / "sub-01").symlink_to(tmp_path / "unmounted")
    assert petveil.deface(cohort, out, prune=True)["pruned"] == 0
    assert files(out / "cohort") == before


def test_a_deleted_register_is_rebuilt(tmp_path, out):
    petveil.deface(batch(tmp_path / "1", "01"), out)
    petveil.deface(later := batch(tmp_path / "2", "02"), out, add=True)
    before = files(out / "cohort")
    (out / "register.json").unlink()
    with pytest.raises(PetveilError, match="lacks 1 "):
        petveil.deface(later, out)
    petveil.deface(later, out, add=True)
    assert (files(out / "cohort"), petveil.verify(out)) == (before, [])


def test_a_scan_is_not_defaced_again_without_its_mask(tmp_path, out):
    scene = {"lesions": ("cheek",), **COARSE}
    folder, drawn = save_study(tmp_path / "in", 0, **scene), study(0, **scene)
    (folder / "SUV.nii").rename(tmp_path / "SUV.nii")
    mask = save(folder / "SEG.nii", drawn.lesions, drawn.affine)
    assert petveil.deface(tmp_path / "in", out)["outcomes"]["withheld"] == 0
    before = files(out / "cohort")
    mask.unlink()
    (tmp_path / "SUV.nii").rename(folder / "SUV.nii")
    petveil.deface(tmp_path / "in", out, add=True)
    assert "mask was released from another batch" in scans(out)["PETCT_0000/visit 0/SUV.nii"]["outcome_reason"]
    assert (files(out / "cohort"), petveil.verify(out)) == (before, [])


def test_a_deleted_store_loses_no_release_and_no_withdrawal(tmp_path, out):
    petveil.deface(batch(tmp_path / "1", "01", "02", "03"), out)
    petveil.forget(out, "sub-01")
    second = batch(tmp_path / "2", "01", "04")
    shutil.rmtree(out / "store.zarr")
    with pytest.raises(PetveilError, match="lacks 2 "):
        petveil.deface(second, out)
    assert petveil.deface(second, out, add=True)["set_aside"] == 0
    assert patients(out) == {"sub-02", "sub-03", "sub-04"}
    shutil.rmtree(out / "store.zarr")
    assert petveil.forget(out, "sub-02")["released"] == 1
    assert (len(list(out.glob("cohort/**/*.nii"))), petveil.verify(out)) == (2, [])
    assert not (out / "set-aside").exists()


@pytest.mark.parametrize("name", ["withdrawals.json", "register.json"])
def test_a_damaged_record_stops_every_run(tmp_path, out, name):
    cohort = batch(tmp_path / "in", "01", "02")
    petveil.deface(cohort, out)
    petveil.forget(out, "sub-01")
    record = json.loads((out / name).read_text())
    for damage in ("", "{}", "[]", "\0" * 9, json.dumps(record | {"content": {}}), json.dumps(record | {"format": 2})):
        (out / name).write_text(damage)
        for verb in (petveil.audit, petveil.deface):
            with pytest.raises(PetveilError, match=name):
                verb(cohort, out)


@pytest.mark.parametrize("lost", ["withdrawals.json", "store.zarr/forgotten/zarr.json"])
def test_either_copy_of_the_withdrawals_is_enough(tmp_path, out, lost):
    cohort = batch(tmp_path / "in", "01", "02")
    petveil.deface(cohort, out)
    petveil.forget(out, "sub-01")
    (out / lost).unlink()
    petveil.deface(cohort, out)
    assert patients(out) == {"sub-02"}


def test_half_of_a_patient_is_not_forgotten_by_an_earlier_name(tmp_path, out):
    cohort = batch(tmp_path / "in", "neck", "thorax", layout="manifest")
    petveil.deface(cohort, out)
    (cohort / "manifest.csv").write_text("path,patient\nneck/ct.nii,one\nthorax/ct.nii,one\n")
    petveil.audit(cohort, out)
    with pytest.raises(PetveilError, match="now belong to one"):
        petveil.forget(out, "neck")
    assert petveil.forget(out, "one")["released"] == 2


@pytest.mark.parametrize(
    ("layout", "name", "keys"),
    [
        ("bids", "dataset_description.json", ("Authors", "License")),
        ("folders", "dataset_description.json", ("Authors", "License")),
        ("nnunet", "dataset.json", ("authors", "licence")),
    ],
)
def test_authors_and_licence_stay_until_they_are_changed(tmp_path, out, layout, name, keys):
    def credits():
        assert petveil.verify(out) == []
        return [json.loads((out / "cohort" / name).read_text()).get(key) for key in keys]

    cohort = batch(tmp_path / "in", "p1", "p2", layout=layout)
    summary = petveil.deface(cohort, out, authors="Imaging core, Zürich; PET unit", licence="CC0")
    assert "PET unit" not in json.dumps(summary)
    assert petveil.deface(cohort, out)["set_aside"] == 0
    petveil.forget(out, min(patients(out)))
    assert credits() == [["Imaging core, Zürich", "PET unit"], "CC0"]
    petveil.deface(cohort, out, authors=[""])
    assert credits() == [None, "CC0"]


@pytest.mark.parametrize("then", ["deface", "forget"])
def test_no_edit_of_a_companion_is_lost(tmp_path, out, then):
    cohort = batch(tmp_path / "in", "01", "02")
    petveil.deface(cohort, out)
    description = out / "cohort/dataset_description.json"
    edited = json.dumps(json.loads(description.read_text()) | {"Authors": ["PET unit"], "Notes": "mine"})
    description.write_text(edited[:-1] + ",}")
    with pytest.raises(PetveilError, match=r"dataset_description\.json: it was edited.*line 1"):
        petveil.deface(cohort, out)
    description.write_text(edited, encoding="utf-8-sig")
    (out / "cohort/README").write_text("mine")
    petveil.deface(cohort, out) if then == "deface" else petveil.forget(out, "sub-01")
    assert petveil.deface(cohort, out)["set_aside"] == 0
    assert json.loads(description.read_text())["Authors"] == ["PET unit"]
    assert files(out / "set-aside") == {"README": b"mine", "dataset_description.json": edited.encode("utf-8-sig")}
    assert petveil.verify(out) == []


def test_a_release_that_is_cut_short_is_finished_by_the_next_run(tmp_path, out, monkeypatch):
    petveil.deface(batch(tmp_path / "1", "01"), out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("petveil.storage.release.folder.OutputFolder.publish", lambda *_: 1 / 0)
        petveil.deface(batch(tmp_path / "2", "02"), out, add=True)
    assert petveil.deface(batch(tmp_path / "3", "03"), out, add=True)["set_aside"] == 0
    assert (len(list(out.glob("cohort/**/*.nii"))), petveil.verify(out)) == (3, [])


def test_nothing_is_released_until_the_faces_are_shown_not_to_match(tmp_path, out, monkeypatch):
    def deface(cohort, fault=None, **options):
        with monkeypatch.context() as patch:
            if fault == "faces_still_match":
                patch.setattr(
                    "petveil.stages.audit.comparisons.top_rates", lambda *_: top_rates([1, 1], ["a", "b"], 1000)
                )
            elif fault:
                patch.setattr("petveil.flows.matching._matches", lambda s, _: list(map(Match, s.queries.entries)))
            summary = petveil.deface(cohort, out, **options)
        released = len(list(out.glob("cohort/**/*.nii")))
        assert [name for name in ("faces_still_match", "matching_unmeasured") if summary[name]] == [fault] * bool(fault)
        assert bool(petveil.verify(out)) == bool(fault)
        assert summary["held_back"] == summary["outcomes"]["withheld"] == summary["cohort"]["files"] - released
        return released, summary["run"]["computed"]

    heads, later = tmp_path / "heads", batch(tmp_path / "later", "01")
    for patient in range(2):
        (save_study(heads, patient, **COARSE) / "SUV.nii").unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("petveil.flows.deface_results.match", lambda *_: 1 / 0)
        petveil.deface(heads, out)
    assert not files(out / "cohort")
    assert deface(heads, "matching_unmeasured") == deface(heads, "faces_still_match") == (0, 0)
    assert deface(heads) == (2, 0)
    before = files(out / "cohort"), files(out / "masks")
    assert deface(later, "faces_still_match", add=True) == (1, 1)
    assert deface(later, add=True) == (3, 0)
    del before[0]["README"]  # it counts the scans
    assert before[0].items() < files(out / "cohort").items() and before[1] == files(out / "masks")
    assert len(rows(out / "matches.csv")) == 8


def after(matcher="surface", *, patients=10, misses=0, gallery=10, hits=0):
    top = top_rates([1] * hits + [None] * (patients - hits), list(map(str, range(patients))), gallery)
    counts = {"patients": patients, "queries": patients, "misses": misses, "gallery": gallery}
    return {"stage": "after", "matcher": matcher, "top": top, **counts}


@pytest.mark.parametrize(
    ("entries", "is_unmeasured"),
    [
        ([], False),
        ([after(misses=9)], False),
        ([after(patients=1, misses=1, gallery=1)], False),
        ([after(), after("head", misses=10), after("procrustes", misses=10)], False),
        ([after(), after(patients=1, misses=1)], False),
        ([after(), after(misses=10)], True),
        ([after(patients=2, misses=2, gallery=2)], True),
    ],
)
def test_only_a_matching_that_could_have_measured_is_unmeasured(entries, is_unmeasured):
    assert matching_unmeasured(entries) == is_unmeasured


@pytest.mark.parametrize("size", [2, 4, 5, 12, 200])
def test_luck_holds_back_under_one_cohort_in_a_thousand(size):
    condemned = [
        hits for hits in range(min(size, 20) + 1) if faces_still_match([after(patients=size, gallery=size, hits=hits)])
    ]
    assert binom.pmf(condemned, size, 1 / size).sum() < 0.001
    assert condemned == list(range({5: 5, 200: 9}.get(size, 6), min(size, 20) + 1))


@pytest.mark.parametrize("verb", [petveil.audit, petveil.deface])
def test_an_old_report_is_withdrawn_as_a_run_starts(tmp_path, out, monkeypatch, verb):
    date = verb(batch(tmp_path / "in", "01"), out)["run"]["date"]
    assert abs(datetime.now(UTC) - datetime.fromisoformat(date)).total_seconds() < 60
    assert (out / "report.html").read_text() == date
    monkeypatch.setattr("petveil.stages.audit.scan.audit_scan", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        verb(batch(tmp_path / "in", "02"), out)
    tables = {*out.glob("*.csv")} - {out / "crosswalk.csv"}  # that one describes the release, which still stands
    assert not [*out.glob("*.html"), *tables, *out.glob("summary.json"), *out.glob("review/*.html")]


def test_a_failed_scan_stays_failed_until_it_is_assessed(tmp_path, out):
    cohort = batch(tmp_path / "in", "01", "02")
    (cohort / "sub-01/pet/sub-01_pet.nii").write_text("broken")
    petveil.audit(cohort, out)
    batch(cohort, "01", "03")
    for only_failed in (True, True, False):
        run = petveil.audit(cohort, out, only_failed=only_failed, settle_seconds=300)["run"]
        assert (run["failed"], run["waiting"]) == (1, 1)
    failed, _, waiting = petveil.status(out)["scans"]
    assert (failed["state"], failed["reason"].count("has changed since")) == ("failed", 1)
    assert waiting["state"] == "to_do" and "may still be arriving" in waiting["reason"]
    run = petveil.audit(cohort, out, only_failed=True)["run"]
    assert (run["computed"], run["failed"]) == (1, 0)


@given(st.sets(st.integers(0, 30), min_size=1), st.sets(st.integers(0, 30), min_size=1))
def test_tables_of_batches_join_and_part_as_sets_do(first, second):
    def paths(numbers):
        return {f"sub-{n:02}/pet/sub-{n:02}_pet.nii" for n in numbers}

    def companions(numbers):
        table = "participant_id\n" + "".join(f"sub-{n:02}\n" for n in sorted(numbers))
        return {"participants.tsv": table.encode()} | {path[:-3] + "json": b"{}" for path in paths(numbers)}

    both = joined(companions(first), companions(second), paths(first | second))
    assert both == companions(first | second)
    assert without_scans(both, paths(second - first), paths(first)) == companions(first)


def test_batches_whose_nnunet_channels_differ_are_not_joined():
    other = NNUNET | {"channel_names": {"0": "PET"}}
    with pytest.raises(PetveilError, match="channels or labels"):
        joined(*({"dataset.json": json.dumps(one).encode()} for one in (NNUNET, other)), {"imagesTr/a_0000.nii"})

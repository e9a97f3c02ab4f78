import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import s3fs
from botocore.retries.standard import ExponentialBackoff

import petveil
from benchmarks.faults import leftovers, upload
from benchmarks.tiny_cohort import add_blobs
from petveil.errors import PetveilError
from petveil.storage.files import replacing, sweep_drafts, write_file
from petveil.storage.listing import list_files
from petveil.storage.store import lease
from petveil.storage.store.groups import Group
from petveil.storage.store.lease import Lease
from petveil.storage.store.lock import LOCK, BusyError, exclusive, is_held
from tests.service.servers import Cable


@pytest.fixture(params=["local", "s3"])
def out(request, tmp_path):
    return tmp_path if request.param == "local" else request.getfixturevalue("bucket")


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.2)
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 5)


def test_one_run_at_a_time(out, monkeypatch):
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 30)
    assert not is_held(out)
    with exclusive(out):
        assert is_held(out)
        with pytest.raises(BusyError), exclusive(out):
            pass
    assert not is_held(out)
    with exclusive(out):
        assert is_held(out)


def test_one_of_many_racers_takes_the_lease(bucket):
    start = threading.Barrier(8)

    def race(_):
        start.wait()
        return Lease(bucket / LOCK)._claim(None)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(race, range(8))) == 1


def test_a_live_holder_keeps_the_lease_past_its_term(bucket):
    with exclusive(bucket):
        time.sleep(lease.LAPSE_SECONDS + 1.2)
        assert not Lease(bucket / LOCK).take()


def test_a_paused_holder_is_outwaited_and_then_writes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 600)
    write_file(bucket / "result" / "kept", "x")
    with exclusive(bucket):
        assert Lease(bucket / LOCK).take()
        for harm in (lambda: write_file(bucket / "late", "x"), Group(bucket / "result").remove):
            with pytest.raises(PetveilError, match="another has taken it"):
                harm()
    assert (bucket / "result" / "kept").exists() and not (bucket / "late").exists()
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 600)  # nothing renews the new lease
    assert is_held(bucket), "the old holder must not free the new one's lease"


def test_a_renewal_whose_answer_was_lost_does_not_lose_the_lease(bucket):
    held = Lease(bucket / LOCK)
    assert held.take()
    stale = held._etag
    assert held._claim(stale) and held._claim(stale)


def test_what_another_process_writes_or_removes_is_seen_at_once(bucket):
    other, group = s3fs.S3FileSystem(skip_instance_cache=True), Group(bucket / "scans")
    write_file(group.location / "a" / "chunk", "1234")
    (group / "a").write("key", {}, files={"chunk": 4})
    assert group.children() == ["a"] and (group / "a").receipt() and not (group.location / "b").exists()
    other.pipe_file(f"{group.location.path}/b/chunk", b"1")
    other.rm_file(f"{group.location.path}/a/chunk")
    assert group.children() == ["a", "b"] and not (group / "a").receipt() and (group.location / "b").exists()


def test_removal_takes_names_as_they_are(out):
    for name in ("a[1]", "a1", "a[1]-b"):
        write_file(out / name / "file", "x")
    Group(out / "a[1]").remove()
    assert sorted(list_files(out)) == ["a1/file", "a[1]-b/file"]


def test_unlinking_takes_names_as_they_are(out):
    for name in ("pet_[18F]FDG.nii", "pet_1FDG.nii", "a*", "a?", "ab"):
        write_file(out / name, "x")
    for name in ("pet_[18F]FDG.nii", "a*", "a?"):
        (out / name).unlink()
    (out / "a*").unlink(missing_ok=True)
    with pytest.raises(FileNotFoundError):
        (out / "a*").unlink()
    assert sorted(list_files(out)) == ["ab", "pet_1FDG.nii"]


def test_an_upload_that_lands_twice_changes_nothing(bucket, tmp_path, here):
    """A PUT that timed out is sent again, and the first may still land, after a run has listed the cohort."""
    add_blobs(tmp_path, range(1))
    cohort, scans = upload(tmp_path, bucket / "in"), bucket / "out/store.zarr/scans"
    petveil.audit(str(cohort), str(bucket / "out"))
    listed, stored = list_files(cohort), list_files(scans)
    time.sleep(1.1)  # S3 counts whole seconds
    assert list_files(upload(tmp_path, cohort)) != listed
    petveil.audit(str(cohort), str(bucket / "out"))
    assert list_files(scans) == stored
    ((path, entry),) = listed.items()
    write_file(cohort / path, bytes((cohort / path).stat().st_size))
    assert list_files(cohort)[path].stamp != entry.stamp


def test_killed_writes_are_swept_but_not_from_others_folders(out):
    writes = [replacing(out / name) for name in ("report.html", "review/deep/a", "other/a")]
    for write in writes:
        write.__enter__().write(bytes(17 << 20))
    assert leftovers(out) == 3 and not (out / "report.html").exists()
    sweep_drafts(out, ["review"])
    assert leftovers(out) == 1


def test_a_failed_write_leaves_the_old_file(out):
    write_file(out / "a", "old")
    with pytest.raises(KeyError), replacing(out / "a") as file:
        file.write(bytes(17 << 20))
        raise KeyError
    assert (out / "a").read_text() == "old" and not leftovers(out)


def test_a_store_that_is_away_is_not_an_empty_one(bucket, monkeypatch):
    with closing(Cable(port=0)) as cable:
        cable.cut()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{cable.port}")
        monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0.001)
        with pytest.raises(PetveilError, match=f"{bucket}: .*(onnect|closed)"):
            petveil.status(str(bucket))


def test_a_missing_bucket_is_named(bucket, heads):
    with pytest.raises(PetveilError, match=r"s3://absent/cohort"):
        petveil.audit("s3://absent/cohort", str(bucket))


def test_a_cohort_is_defaced_verified_and_forgotten_on_s3(bucket, heads):
    for patient in ("PETCT_00000", "PETCT_00001"):
        upload(heads / patient, bucket / "in" / patient)
    out = bucket / "out"
    command = [sys.executable, "-m", "petveil", "deface", str(bucket / "in"), "--out", str(out), "--workers=1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len([name for name in list_files(out / "cohort") if name.endswith(".nii.gz")]) == 4
    assert petveil.verify(str(out)) == [] and not leftovers(out)
    assert petveil.deface(str(bucket / "in"), str(out), workers=1)["run"]["computed"] == 0
    petveil.forget(str(out), "PETCT_00001")
    assert len([name for name in list_files(out / "cohort") if name.endswith(".nii.gz")]) == 2
    assert {scan["patient"] for scan in petveil.status(str(out))["scans"]} == {"PETCT_00000"}

import os

import numpy as np
import pytest

import petveil
from petveil.storage.files import locate
from petveil.storage.listing import list_files
from tests.scans import save

pytestmark = pytest.mark.usefixtures("here")


def cohort_of(folder, *paths):
    for path in paths:
        save(folder / path, np.zeros((4, 4, 4), "f4"), np.eye(4))
    return folder


def test_a_name_is_never_read_as_a_pattern(bucket, tmp_path):
    paths = ["p1/pet_1FDG.nii.gz", "p1/pet_[18F]FDG.nii.gz"]
    cohort = cohort_of(tmp_path, *paths)
    petveil.deface(cohort, str(bucket), keep_names=True)
    assert sorted(list_files(bucket / "cohort")) == ["README", *paths]
    (cohort / paths[1]).unlink()
    petveil.deface(cohort, str(bucket), keep_names=True, prune=True)
    assert (sorted(list_files(bucket / "cohort")), petveil.verify(str(bucket))) == (["README", paths[0]], [])


def test_forget_removes_old_versions_or_says_why_not(bucket, tmp_path, monkeypatch):
    def traces():
        listed = fs.call_s3("list_object_versions", Bucket=name, Prefix="out/")
        assert not listed["IsTruncated"]
        found = [one["Key"] for one in listed.get("DeleteMarkers", []) if "p1/" in one["Key"]]
        for one in listed["Versions"]:
            content = (
                fs.cat_file(f"{name}/{one['Key']}", one["VersionId"], start=0, end=one["Size"]) if one["Size"] else b""
            )
            found += [one["Key"]] * any(sign in one["Key"] or sign.encode() in content for sign in ("p1/pet", own_id))
        return found

    def refusing(method, *arguments, **options):
        if method == "delete_object" and "VersionId" in options:
            raise PermissionError("Access Denied")
        return call(method, *arguments, **options)

    name = f"versioned-{os.urandom(3).hex()}"
    fs = type(bucket.fs)(version_aware=True, skip_instance_cache=True)
    fs.mkdir(name)
    fs.make_bucket_versioned(name)
    out = locate(f"s3://{name}/out")
    fs.pipe_file(f"{name}/out/notes.txt", b"first")
    fs.pipe_file(f"{name}/out/notes.txt", b"second")
    notes = fs.object_version_info(f"{name}/out/notes.txt")
    petveil.deface(cohort_of(tmp_path, "p1/pet.nii", "p2/pet.nii"), str(out), keep_names=True)
    own_id, call = petveil.status(str(out))["scans"][0]["id"], out.fs.call_s3
    with (
        monkeypatch.context() as patch,
        pytest.raises(petveil.PetveilError, match=r"keeps old versions.*Access Denied"),
    ):
        patch.setattr(out.fs, "call_s3", refusing)
        petveil.forget(str(out), "p1")
    assert traces()
    petveil.forget(str(out), "p1")
    assert not traces()
    assert (sorted(list_files(out / "cohort")), petveil.verify(str(out))) == (["README", "p2/pet.nii"], [])
    assert fs.object_version_info(f"{name}/out/notes.txt") == notes and len(notes) > 1

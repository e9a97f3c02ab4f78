"""A folder that release 0.2.0 wrote.

`cohort` is in BIDS, and holds two patients of `petveil phantom` at 5 mm. Both were defaced into `out`, and then sub-02
was forgotten. `study` is a reader study with 8 of 12 ratings, made by a script.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import petveil
from petveil import PetveilError
from petveil.readers.rating import records
from petveil.storage.release.register import read_register
from petveil.storage.store.groups import Group
from tests.scans import rows, save, scans

pytestmark = pytest.mark.usefixtures("here")
NAMES = {f"sub-01/ses-1/{kind}/sub-01_ses-1_{kind}.nii.gz": ("sub-01", "ses-1") for kind in ("ct", "pet")}


@pytest.fixture
def cohort(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "0.2.0/folder.tar.xz", tmp_path, filter="data")
    return tmp_path / "cohort"


@pytest.fixture
def out(cohort):
    return cohort.with_name("out")


@pytest.fixture
def later(tmp_path):
    save(tmp_path / "later/sub-03/pet/sub-03_pet.nii", np.zeros((4, 4, 4), "f4"), np.eye(4))
    return tmp_path / "later"


def released(out):
    return {path.relative_to(out): path.read_bytes() for path in out.glob("cohort/sub-*/**/*.*")}


def test_a_rerun_keeps_pseudonyms_withdrawal_and_volumes_and_places_landmarks_again(cohort, out):
    def state():
        folders = {path.parts[:3] for path in released(out) if len(path.parts) > 3}
        volumes = {path: path.stat().st_mtime_ns for path in out.glob("store.zarr/scans/*/volume/voxels/c.*")}
        return folders, volumes, {Group(path).receipt().key for path in out.glob("store.zarr/scans/*/landmarks-none")}

    assert petveil.verify(out) == []
    folders, volumes, landmarks = state()
    description = out / "cohort/dataset_description.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"Authors": ["PET unit"]}))
    (cohort / "sub-02").rename(cohort / "sub-09")
    (scan,) = cohort.glob("sub-09/*/*/*")
    scan.rename(scan.with_name("sub-09_ses-1_ct.nii.gz"))
    assert petveil.deface(cohort, out)["outcomes"] == {"defaced": 2, "no_head": 0, "withheld": 0}
    assert state()[:2] == (folders, volumes)
    assert len(volumes) == len(landmarks) == len(state()[2] - landmarks) == 2
    assert scans(out).keys() == NAMES.keys()
    assert read_register(out).first_names == NAMES
    assert json.loads(description.read_text())["Authors"] == ["PET unit"]
    assert petveil.verify(out) == []


@pytest.mark.parametrize("slip", ["lost", "another", "keep_names"])
def test_its_key_is_told_from_its_pseudonyms(cohort, out, slip):
    if slip == "lost":
        (out / "pseudonyms.key").unlink()
    elif slip == "another":
        (out / "pseudonyms.key").write_text(json.dumps({"format": 1, "key": "ab" * 32}))
    with pytest.raises(PetveilError, match="this folder was made with"):
        petveil.deface(cohort, out, keep_names=slip == "keep_names")
    assert (petveil.verify(out), (out / "pseudonyms.key").exists()) == ([], slip != "lost")


@pytest.mark.parametrize("content", ["", "{}", '{"attributes": {}}', None])
def test_an_emptied_list_of_withdrawals_stops_the_run(cohort, out, content):
    listed = out / "store.zarr/forgotten/zarr.json"
    listed.unlink() if content is None else listed.write_text(content)
    with pytest.raises(PetveilError, match="patients who withdrew is empty or damaged"):
        petveil.deface(cohort, out)


@pytest.mark.parametrize("has_audited_another", [False, True])
def test_a_batch_is_added_to_it(out, later, has_audited_another):
    if has_audited_another:  # what release 0.2.0 removed in doing so
        (out / "scans.csv").unlink()
        for section in ("scans", "defaced"):
            shutil.rmtree(out / "store.zarr" / section)
    before = released(out)
    with pytest.raises(PetveilError, match=r"--add.*--prune"):
        petveil.deface(later, out)
    assert petveil.deface(later, out, add=True)["outcomes"] == {"defaced": 2, "no_head": 1, "withheld": 0}
    assert before.items() < released(out).items()
    assert NAMES.items() < read_register(out).first_names.items()
    assert len((out / "cohort/participants.tsv").read_text().splitlines()) == 3
    assert petveil.forget(out, "sub-01")["released"] == 2
    assert (len(released(out)), petveil.verify(out)) == (1, [])


def test_its_ratings_are_whole(cohort):
    expected = rows(cohort.with_name("exported.csv"))
    assert len(expected) == 8
    assert rows(records.export(cohort.parent / "study/study.toml")) == expected

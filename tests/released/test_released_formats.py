"""What a release stored still opens, whole.

Each archive holds what that release wrote: two phantom patients and an unreadable file in `cohort`, their defacing in
`out`, a reader study with 8 of 12 ratings made in `study`, and its export.
"""

import shutil
from pathlib import Path

import pytest
import xarray as xr
import zarr

import petveil
from petveil.readers.rating import records
from tests.readers.rating.conftest import Bench, Reader
from tests.scans import rows, scans, stored


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def kept(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def test_the_store_is_read_without_a_run(kept):
    status = petveil.status(kept / "out")
    assert status["files"] == {"done": 3, "failed": 1, "to_do": 0}
    assert status["verdicts"] == {"face": 3, "head": 0, "defaced": 0, "no_head": 0, "unassessed": 1}
    for scan in (scan for scan in status["scans"] if scan["state"] == "done"):
        volume = xr.open_zarr(kept / "out/store.zarr", group=f"scans/{scan['id']}/volume", consolidated=False)
        assert (stored(kept / "cohort" / scan["path"]) == volume.voxels.values.T).all()
    assert petveil.verify(kept / "out") == []


def test_a_run_reuses_the_volumes_and_keeps_the_pseudonyms(kept, here):
    before = scans(kept / "out")
    shards = {path: path.stat().st_ino for path in kept.glob("out/store.zarr/scans/*/volume/voxels/c.*")}
    shutil.rmtree(kept / "out/cohort")
    petveil.deface(kept / "cohort", kept / "out")
    assert len(shards) == 3
    assert shards == {path: path.stat().st_ino for path in shards}
    for path, row in scans(kept / "out").items():
        assert all(row[name] == before[path][name] for name in ("verdict", "outcome", "released_path"))
    assert petveil.verify(kept / "out") == []


def test_a_patient_can_still_be_forgotten(kept):
    (gone,) = {row["patient"] for path, row in scans(kept / "out").items() if "0000" in path}
    assert petveil.forget(kept / "out", gone)["released"] == 2
    assert len(list(zarr.open_group(kept / "out/store.zarr/scans", mode="r").groups())) == 1
    assert petveil.verify(kept / "out") == []


def test_ratings_are_whole_and_the_study_goes_on(kept):
    bench = Bench(kept / "study")
    assert rows(records.export(bench.file)) == rows(kept / "exported.csv")
    with bench.serving() as links, Reader(links["ben"]) as reader:
        assert len(reader.rate()) == 4
    assert len(bench.rows()) == 12

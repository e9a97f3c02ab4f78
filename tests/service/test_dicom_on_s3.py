import petveil
from petveil.storage.release.manifest import everything_in
from tests.flows.dicom.studies import write_block


def test_an_export_is_released_rerun_and_forgotten_on_s3(bucket, here, tmp_path):
    for path in [*write_block(tmp_path / "a", "P1", structures=True), *write_block(tmp_path / "b", "P2", seed=1)]:
        (bucket / "in" / str(path.relative_to(tmp_path))).write_bytes(path.read_bytes())
    out = bucket / "out"
    assert petveil.deface(bucket / "in", out)["outcomes"]["no_head"] == 3
    assert petveil.deface(bucket / "in", out)["run"]["computed"] == 0
    assert petveil.forget(out, "P1")["released"] == 9
    assert petveil.verify(out) == [] and len(list(everything_in(out / "cohort"))) == 8 + 1  # and the README
    assert not (out / "store.zarr/dicom-index/headers.jsonl.gz").exists()

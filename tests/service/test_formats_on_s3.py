import numpy as np

import petveil
from petveil.storage.release.manifest import everything_in, verify
from tests.formats import load, save_as


def test_each_format_is_released_and_forgotten_on_s3(bucket, here, tmp_path):
    mask, affine = np.zeros((30, 30, 30), "u1"), np.diag([4.0, 4, 4, 1])
    mask[5:8, 5:9, 5:10] = 1
    for patient, ending in enumerate((".nhdr", ".mhd", ".mha", ".mgz")):
        save_as(tmp_path / f"in/p{patient}/tumor{ending}", mask, affine, compressed=True)
    for path in (tmp_path / "in").glob("*/*"):
        (bucket / str(path.relative_to(tmp_path))).write_bytes(path.read_bytes())
    out = bucket / "out"
    assert petveil.deface(bucket / "in", out)["outcomes"]["no_head"] == 4
    assert petveil.forget(out, "p0")["released"] == 2
    assert verify(out) == []
    copies = {}
    for path in (path for path, kind in everything_in(out / "cohort") if kind == "file"):
        (copy := tmp_path / path.rpartition("/")[2]).write_bytes((out / "cohort" / path).read_bytes())
        copies[copy.suffix] = copy
    assert sorted(copies) == ["", ".mgz", ".mha", ".mhd", ".zraw"]
    assert all(np.array_equal(load(copies[ending])[0], mask) for ending in (".mgz", ".mha", ".mhd"))

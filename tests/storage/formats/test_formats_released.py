"""Whole runs on cohorts that are not NIfTI."""

import json

import numpy as np
import pytest

import petveil
from petveil.storage.release.manifest import verify
from tests.flows.deface.outcomes import region_of, released
from tests.formats import load, save_as
from tests.scans import scans, study

pytestmark = pytest.mark.usefixtures("here")


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_each_format_gives_the_verdicts_and_voxels_of_nifti(tmp_path):
    drawn, results = study(), []
    affine = (drawn.affine * 1024).round() / 1024  # MGH stores the centre, so it holds few origins exactly
    images = {"ct": drawn.ct.round().astype("i2"), "pet": drawn.pet.astype("f4"), "tumor": drawn.lesions.astype("u1")}
    mixes = [(".nii",) * 3, (".nrrd", ".mhd", ".mgz"), (".mgz", ".nhdr", ".mha"), (".mha", ".mgz", ".seg.nrrd")]
    for number, endings in enumerate(mixes):
        cohort, out = tmp_path / f"in{number}", tmp_path / f"out{number}"
        paths = [f"Anna/{name}{ending}" for name, ending in zip(images, endings, strict=True)]
        for path, voxels in zip(paths, images.values(), strict=True):
            save_as(cohort / path, voxels, affine, compressed=True)
        petveil.deface(cohort, out)
        rows = scans(out)
        assert rows.keys() == set(paths)
        assert len({(row["patient"], row["study"]) for row in rows.values()}) == 1
        assert [rows[path]["outcome"] for path in paths] == ["defaced", "defaced", "no_head"]
        assert all(released(out, path).name.endswith(ending) for path, ending in zip(paths, endings, strict=True))
        assert verify(out) == []
        assert not any(b"Anna" in (out / "cohort" / path).read_bytes() for path in files_in(out / "cohort"))
        written = [load(released(out, path)) for path in paths]
        assert all(np.allclose(own, affine) for _, own in written)
        assert np.array_equal(*(v[~region_of(out, paths[0])] for v in (written[0][0], images["ct"])))
        results.append(([rows[path]["verdict"] for path in paths], [voxels for voxels, _ in written]))
    for verdicts, voxels in results[1:]:
        assert verdicts == results[0][0]
        assert all(map(np.array_equal, voxels, results[0][1], strict=True))


def test_an_nnunet_cohort_with_data_files_is_released_mended_and_forgotten(tmp_path):
    cohort, out = tmp_path / "in", tmp_path / "out"
    for number, case in enumerate(("anna", "bob")):
        mask = np.zeros((30, 30, 30), "u1")
        mask[5 : 8 + number, 5:8, 5:8] = 1
        save_as(cohort / f"labelsTr/{case}.mhd", mask, np.diag([4, 4, 4, 1]), compressed=True)
        save_as(cohort / f"imagesTr/{case}_0000.mhd", np.full(mask.shape, number, "i2"), np.diag([4, 4, 4, 1]))
    (cohort / "dataset.json").write_text('{"channel_names": {"0": "CT"}, "labels": {"tumor": 1}}')
    petveil.deface(cohort, out)
    description, manifest = (json.loads((out / name).read_text()) for name in ("cohort/dataset.json", "manifest.json"))
    assert (description["file_ending"], description["numTraining"]) == (".mhd", 2)
    assert set(manifest["files"]) == files_in(out / "cohort")
    assert set(manifest["inputs"]) == files_in(cohort) - {"dataset.json"}

    data = released(out, "labelsTr/anna.mhd").with_suffix(".zraw")
    before = data.stat().st_mtime_ns
    petveil.deface(cohort, out)
    assert data.stat().st_mtime_ns == before
    data.write_bytes(b"damaged")
    assert verify(out) == [f"changed: labelsTr/{data.name}"]
    petveil.deface(cohort, out)
    assert verify(out) == []

    assert petveil.forget(out, "anna")["released"] == 4
    assert len(files_in(out / "cohort") - {"README"}) == 5
    assert not (out / "set-aside").exists()
    assert verify(out) == []

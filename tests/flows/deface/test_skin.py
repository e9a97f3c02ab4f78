"""The default extent takes the skin of the face, and no more."""

import json
import runpy

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import petveil
from petveil.pipeline.defacing import recognition
from petveil.pipeline.defacing.extents import EXTENTS
from petveil.stages.deface import second_audit
from petveil.storage.release import recipients
from petveil.terms import Extent
from tests.flows.deface.outcomes import assert_defaced, changed, region_of, released
from tests.scans import save, save_study, scans, stored, study

pytestmark = pytest.mark.usefixtures("here")
CT, PET = "PETCT_0000/visit 0/CTres.nii", "PETCT_0000/visit 0/SUV.nii"


def in_the_head(drawn):
    places = np.moveaxis(np.indices(drawn.ct.shape), 0, -1)
    return nib.affines.apply_affine(np.linalg.inv(drawn.head_to_world) @ drawn.affine, places)


def test_only_a_shell_changes_and_the_table_says_how_deep(cohort, out):
    drawn = study(props=())
    save_study(cohort, 0, props=())
    petveil.deface(cohort, out)
    body = ndimage.binary_fill_holes(drawn.ct > -480)
    spacing = nib.affines.voxel_sizes(drawn.affine)
    depth, region = ndimage.distance_transform_edt(body, sampling=spacing), region_of(out, CT)
    row = scans(out)[CT]
    assert depth[region].max() < 30
    assert float(row["deepest_mm"]) == pytest.approx(depth[region].max(), abs=spacing.max() + 1)
    assert float(row["tissue_ml"]) == pytest.approx(
        (region & (drawn.ct > -480)).sum() * spacing.prod() / 1000, rel=0.05
    )
    assert 0 < float(row["water_equivalent_mm"]) < 60
    assert scans(out)[PET]["water_equivalent_mm"] == ""
    for tongue_or_throat in ((0, 50, -48), (0, 10, -70)):
        assert not region[np.linalg.norm(in_the_head(drawn) - tongue_or_throat, axis=-1) < 18].any()


@pytest.mark.parametrize("extent", ["skin", "face", "head"])
def test_a_release_is_known_by_its_voxels_and_is_not_changed_again(cohort, out, tmp_path, extent):
    save_study(cohort, 0)
    petveil.deface(cohort, out, extent=extent, keep_names=True)
    assert {row["verdict_after"] for row in scans(out).values()} == {"defaced"}
    again = tmp_path / "again"
    summary = petveil.deface(out / "cohort", again, extent=extent, keep_names=True)
    assert summary["verdicts"]["defaced"] == summary["outcomes"]["defaced"] == 2
    for path in (CT, PET):
        assert np.array_equal(stored(released(again, path)), stored(released(out, path)))


def test_a_surface_as_smooth_as_the_replacement_is_not_enough(cohort, out, tmp_path):
    drawn = study(props=())
    save_study(cohort, 0, props=())
    petveil.deface(cohort, out)
    voxels = stored(released(out, CT))
    noise = np.random.default_rng(0).integers(-30, 31, voxels.shape, "i2")
    save(tmp_path / "noisy/ct.nii", np.where(region_of(out, CT), voxels + noise, voxels.clip(None, 40)), drawn.affine)
    assert petveil.audit(tmp_path / "noisy", tmp_path / "again")["verdicts"]["defaced"] == 0


def test_a_header_that_says_defaced_is_not_believed(cohort, out):
    drawn = study()
    save(cohort / "sub-a/pet/sub-a_pet.nii", drawn.pet, drawn.affine)
    (cohort / "sub-a/pet/sub-a_pet.json").write_text(
        json.dumps({"DeidentificationMethod": ["petveil"], "Defaced": True})
    )
    assert petveil.audit(cohort, out)["verdicts"]["face"] == 1


def test_a_second_face_beside_a_replaced_one_is_not_called_defaced(cohort, out, tmp_path):
    save_study(cohort, 0, props=())
    petveil.deface(cohort, out)
    both = np.concatenate([stored(released(out, CT)), study(props=()).ct.round().astype("i2")])
    save(tmp_path / "both/ct.nii", both, study(props=()).affine)
    assert petveil.audit(tmp_path / "both", tmp_path / "again")["verdicts"]["face"] == 1


def test_a_folder_keeps_its_extent_until_another_is_asked_for(cohort, out):
    save_study(cohort, 0)
    petveil.deface(cohort, out, extent="face")
    deep, body = changed(cohort, out, CT), study().ct > -480
    assert petveil.deface(cohort, out)["run"]["computed"] == 0
    assert np.array_equal(changed(cohort, out, CT), deep)
    petveil.deface(cohort, out, extent="skin")
    assert (changed(cohort, out, CT) & body).sum() < 0.7 * (deep & body).sum()


def test_the_bared_floor_is_matched_too(cohort, out):
    for patient in range(2):
        save_study(cohort, patient)
    matching = petveil.deface(cohort, out)["matching"]
    assert {entry["query"] for entry in matching if entry["matcher"] == "floor"} == {"PET", "CT"}


def test_a_view_too_narrow_for_the_cheeks_is_not_taken_for_a_wrap(cohort, out):
    drawn = study(props=())
    image = nib.Nifti1Image(drawn.ct, drawn.affine).slicer[33:-33]
    save(cohort / "ct.nii", image.get_fdata(dtype="f4"), image.affine)
    assert petveil.deface(cohort, out)["outcomes"]["defaced"] == 1


def test_empty_planes_beyond_a_cut_are_no_part_of_the_view(cohort, out):
    drawn = study(props=())
    save(cohort / "ct.nii", np.where(in_the_head(drawn)[..., 2].mean((0, 1)) < -30, -1000, drawn.ct), drawn.affine)
    petveil.deface(cohort, out)
    assert_defaced(cohort, out, "ct.nii", drawn)


def test_the_cut_in_a_raised_arm_is_not_taken_for_a_second_face(shared, cohort, out):
    maker = runpy.run_path(str(shared / "tools/make_cohort.py"))
    ct, _, _ = maker["draw_study"](513, 32, maker["DIFFICULTIES"]["typical"], cut=True, arms=True)
    save(cohort / "ct.nii", ct.astype("f4"), np.diag([*maker["SPACING"], 1]))
    assert petveil.deface(cohort, out)["outcomes"]["defaced"] == 1


def test_real_heads_are_released_and_a_skull_is_held(shared, out):
    petveil.deface(shared / "data/real-heads", out)
    assert [path.split("/")[0] for path, row in scans(out).items() if row["outcome"] != "defaced"] == ["skull"]


@pytest.mark.parametrize("table", [EXTENTS, recognition.REPLACEMENTS, second_audit.REPLACED, recipients.REPLACED])
def test_every_extent_is_placed_recognised_and_described(table):
    assert set(table) == set(Extent)

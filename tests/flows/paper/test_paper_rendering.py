import csv
import itertools

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.measure import marching_cubes

from petveil import PetveilError
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Grid, Lattice
from petveil.pipeline.phantom.study import Scene, draw_study
from petveil.pipeline.pictures import mask, picture
from petveil.pipeline.pictures.pieces import largest_piece
from petveil.settings import Rendering, load_settings
from petveil.storage.cohort.phantoms import save_volume


def source_of(voxels, affine):
    """From NIfTI's order of axes."""
    values = np.ascontiguousarray(voxels.T, "f4")

    def read(box):
        part = values[box or ...]
        return [(start, part[start : start + 25]) for start in range(0, len(part), 25)]

    return Source(Lattice(values.shape, affine[:, [2, 1, 0, 3]]), read)


def our_picture(voxels, affine, modality):
    source = source_of(voxels, affine)
    slabs = mask.Slabs(source, modality)
    level = mask.percentile_threshold(slabs, slabs.count, 95) if modality == "PET" else mask.otsu_threshold(slabs)
    mesh = mask.top_quarter_mesh(mask.binarise(slabs, level, 0)[0], 5)
    return picture.grey_of_normal(picture.cast(mesh, picture.scanner_rays(source.lattice, 208)))


def library_picture(voxels, spacing, modality):
    """The recipe by whole arrays, SciPy, and Open3D's own smoothing and camera."""
    import open3d as o3d

    level = np.percentile(voxels, 95) if modality == "PET" else threshold_otsu(voxels)
    labels, _ = ndimage.label(voxels > level, np.ones((3, 3, 3)))
    body = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    first = voxels.shape[2] * 3 // 4
    vertices, triangles, _, _ = marching_cubes(body[..., first:], 0.5, spacing=spacing)
    mesh = o3d.geometry.TriangleMesh(o3d.utility.Vector3dVector(vertices), o3d.utility.Vector3iVector(triangles))
    scene = o3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(o3d.t.geometry.TriangleMesh.from_legacy(mesh.filter_smooth_laplacian(5)))
    aim = (np.array(voxels.shape) * [1 / 2, 1 / 2, 7 / 8] - 0.5 - [0, 0, first]) * spacing
    rays = scene.create_rays_pinhole(90, aim, aim + np.array([0, 407.3, 0]), [0, 0, -1], 512, 512)
    normals = scene.cast_rays(rays, nthreads=1)["primitive_normals"].numpy()
    return (255 * np.abs(normals) @ [0.2125, 0.7154, 0.0721]).astype("u1")[152:360, 152:360]


@pytest.fixture(scope="module")
def body():
    return draw_study(1, 0, Scene(bottom="groin", spacing=(4, 4, 4), width=680, yaw=15))


@pytest.mark.parametrize("modality", ["PET", "CT"])
def test_the_picture_is_the_one_that_the_libraries_give(body, modality):
    voxels = body.pet if modality == "PET" else body.ct
    ours, theirs = our_picture(voxels, body.affine, modality), library_picture(voxels, (4, 4, 4), modality)
    assert (theirs > 0).mean() > 0.1
    assert (np.abs(ours.astype(int) - theirs) <= 2).mean() > 0.99


@pytest.mark.parametrize("order", [[[2, -1], [0, 1], [1, 1]], [[0, -1], [1, -1], [2, -1]], [[1, 1], [2, 1], [0, -1]]])
def test_the_picture_does_not_depend_on_the_order_of_axes(body, order):
    turned = nib.Nifti1Image(body.ct, body.affine).as_reoriented(np.array(order))
    pictures = our_picture(body.ct, body.affine, "CT"), our_picture(turned.dataobj, turned.affine, "CT")
    assert (np.abs(np.subtract(*pictures, dtype=int)) <= 1).mean() > 0.999


@given(arrays("f4", (6, 3, 5), elements=st.integers(-2, 30)), st.integers(80, 99), st.sampled_from([1, 2, 6]))
def test_the_streamed_percentile_selects_what_numpys_does(values, percentile, parts):
    slabs = [Grid(part, np.eye(4)) for part in np.split(values, parts)]
    threshold = mask.percentile_threshold(slabs, values.size, percentile)
    assert ((values > threshold) == (values > np.percentile(values.astype(float), percentile) + 1e-9)).all()


def test_a_scan_with_too_many_voxels_is_averaged_and_never_held(body, monkeypatch):
    monkeypatch.setattr(mask, "MOST_VOXELS", body.ct.size / 4)
    monkeypatch.setattr(mask, "MOST_VOXELS_KEPT", 0)
    slabs = mask.Slabs(source_of(body.ct, body.affine), "CT")
    assert slabs.count == sum(slab.values.size for slab in slabs) <= body.ct.size / 4
    assert mask.otsu_threshold(slabs) == pytest.approx(threshold_otsu(body.ct), abs=40)


@given(st.integers(0, 10**6), st.sampled_from([0.03, 0.1, 0.15, 0.5]), st.tuples(*[st.integers(1, 14)] * 3))
def test_the_largest_piece_is_scipys(seed, share, shape):
    values = np.random.default_rng(seed).random(shape) < share
    labels, count = ndimage.label(values, np.ones((3, 3, 3)))
    expected = labels == 1 + np.bincount(labels.ravel())[1:].argmax() if count else values
    assert (largest_piece(values, shape[0] // 2) == expected[shape[0] // 2 :]).all()


def test_masks_with_nothing_to_show_give_an_empty_mesh():
    low = np.zeros((12, 6, 6), bool)
    low[1:4, 1:4, 1:4] = True
    for values in (low, np.zeros_like(low), np.ones_like(low)):
        assert not len(mask.top_quarter_mesh(Grid(values, np.eye(4)), 5).triangles)


def test_the_mean_under_a_mask_reads_a_ct_on_another_grid(body):
    finer = body.affine @ np.diag([0.5, 0.5, 1, 1]) - np.pad([[1], [1]], ((0, 2), (3, 0)))
    ct = source_of(body.ct.repeat(2, 0).repeat(2, 1), finer)
    found = mask.mean_under_mask(mask.Slabs(source_of(body.pet, body.affine), "PET"), 0.5, ct)
    assert found == pytest.approx(body.ct[body.pet > 0.5].mean(), abs=0.01)


def test_the_preset_only_fills_in_what_was_not_said(tmp_path, monkeypatch):
    paper = load_settings(preset=" Paper")
    assert (paper.denoise, paper.rendering.size, paper.rendering.surface) == (("none", "classic", "deep"), 208, "mask")
    assert set(paper.matchers) == {"surface", "learned", "unaligned", "icp", "procrustes"}
    (tmp_path / "s.toml").write_text('preset = "paper"\n[rendering]\nsize = 128\n')
    monkeypatch.setenv("PETVEIL_RENDERING__SHADING", "lambert")
    changed = load_settings(tmp_path / "s.toml", denoise="classic", matchers="icp")
    assert (changed.denoise, changed.matchers) == (("none", "classic"), ("surface", "icp", "learned"))
    assert changed.rendering == Rendering(size=128, surface="mask", camera="scanner")


def test_options_of_the_study_bring_its_matchers_and_share_no_path():
    for given_alone in ({"denoise": "classic"}, {"photos": "/secret"}, {"training": {"weights": "/secret"}}):
        settings = load_settings(**given_alone, exclusions={"file": "/secret"})
        assert len(settings.matchers) == 5 and settings.wants_objectives
        assert "secret" not in str(settings.shareable())
    assert not load_settings().wants_objectives


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"preset": "papre"}, "preset: .*'papre'"),
        ({"photos": "p", "matchers": "head"}, "photos are matched by landmarks"),
        ({"denoise": "deep", "matchers": "surface"}, "denoisers serve the landmark matchers"),
        ({"training": {"weights": "w", "retrain": True}}, "not both"),
        ({"training": {"weights": "w"}, "denoise": "classic"}, "add deep"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(given, message):
    with pytest.raises(PetveilError, match=message):
        load_settings(**given)


def test_the_preset_reports_exclusions_and_intensities_and_keeps_the_verdicts(inline, tmp_path):
    scenes = [Scene(bottom="groin", spacing=(3, 3, 4), width=520)] * 3 + [Scene(width=320)]
    studies = [draw_study(2, number, scene) for number, scene in enumerate(scenes)]
    for number, study in enumerate(studies):
        for name, voxels in (("CTres", study.ct), ("SUV", study.pet)):
            save_volume(tmp_path / f"cohort/PETCT_{number}/visit/{name}.nii.gz", voxels, study.affine)
    (tmp_path / "out.txt").write_text("petct_2\n")

    def audit(**settings):
        summary, _ = inline(tmp_path / "cohort", tmp_path / "out", **settings)
        with (tmp_path / "out/scans.csv").open() as file:
            return summary, list(csv.DictReader(file))

    _, plain = audit()
    summary, rows = audit(preset="paper", denoise="none", exclude=tmp_path / "out.txt")
    assert [(row["verdict"], row["reason"]) for row in rows] == [(row["verdict"], row["reason"]) for row in plain]
    assert [row["excluded"] for row in rows[::2]] == ["", "", "listed by the user", "not a whole-body scan"]
    assert summary["exclusions"]["kept"] == 2
    assert {(entry["matcher"] == "surface", entry["queries"]) for entry in summary["matching"]} == {
        (True, 4),
        (False, 2),
    }

    def means(study):
        hot = study.pet > np.percentile(study.pet, 95)
        suv = [study.pet[study.pet != 0], study.pet[hot]]
        hu = [study.ct[study.ct != -1024], study.ct[study.ct > threshold_otsu(study.ct)], study.ct[hot]]
        return [values.mean(dtype=float) for values in itertools.chain(suv, hu)]

    found = [s["median"] for unit in summary["objectives"]["intensities"].values() for s in unit["series"].values()]
    assert found == pytest.approx(np.mean([means(study) for study in studies[:2]], 0), rel=1e-3)

    summary, _ = audit(preset="paper", denoise="none", exclusions={"shortest_mm": 2000})
    assert summary["exclusions"]["waived"] == ["not a whole-body scan"] and summary["exclusions"]["kept"] == 4
    assert summary["objectives"]["intensities"]["suv"]["threshold_above_soft_tissue"] >= 1  # the head scan, at least
    assert "was not applied" in (tmp_path / "out/report.html").read_text()

import itertools
import os

import nibabel
import numpy as np
import PIL.Image
import PIL.PngImagePlugin
import pytest

from petveil.errors import PetveilError
from petveil.readers.rating.images import Painter
from petveil.readers.rating.study import Image, Study


@pytest.fixture
def draw(tmp_path):
    def draw(path, window=400, level=40, **settings):
        study = Study(readers=1, window=window, level=level)
        return Painter(study, tmp_path / "study.toml").draw(Image(path=path, id="one", **settings))

    return draw


def lopsided(spacing=(1, 1, 1)):
    """In RAS, dark but for a block toward the patient's right, front and head."""
    voxels = np.full((20, 30, 40), -1000, np.int16)
    voxels[14:18, 21:27, 28:36] = 1000
    return nibabel.Nifti1Image(voxels, np.diag([*spacing, 1.0]))


def bright_box(picture):
    rows, columns = np.nonzero(picture.pixels > 127)
    height, width = picture.pixels.shape
    return columns.min() / width, rows.min() / height, (np.ptp(columns) + 1) / width, (np.ptp(rows) + 1) / height


@pytest.mark.parametrize(("plane", "shape"), [("axial", (30, 20)), ("coronal", (80, 20)), ("sagittal", (80, 30))])
def test_all_48_axis_orders_give_one_radiological_picture(tmp_path, draw, plane, shape):
    image = lopsided((1, 1, 2))
    nibabel.Nifti1Image((image.get_fdata() > 0).astype(np.uint8), image.affine).to_filename(tmp_path / "mask.nii.gz")
    digests = set()
    for axes, flips in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        image.as_reoriented(np.c_[axes, flips]).to_filename(tmp_path / "ct.nii")
        picture = draw("ct.nii", mask="mask.nii.gz", plane=plane)
        digests.add(picture.digest)
    assert len(digests) == 1
    assert picture.pixels.shape == shape
    assert bright_box(picture) == pytest.approx((0.1, 0.1, 0.2, 0.2))  # top left, in every plane
    assert picture.region == pytest.approx((0.1, 0.1, 0.2, 0.2))


def test_slice_and_region_count_in_the_files_own_voxels(tmp_path, draw):
    turned = lopsided().as_reoriented(np.array([[2, -1], [1, 1], [0, -1]]))
    turned.to_filename(tmp_path / "ct.nii")
    block = np.argwhere(turned.get_fdata() > 0)
    (index, *first), (_, *last) = block.min(axis=0).tolist(), block.max(axis=0).tolist()
    picture = draw("ct.nii", slice=index, region=(*first, *last))
    assert picture.region == pytest.approx(bright_box(picture))
    with pytest.raises(PetveilError, match="is blank"):
        draw("ct.nii", slice=index - 1)


@pytest.mark.parametrize("tilt", [-18, 18])
def test_a_ball_scanned_with_a_tilted_gantry_is_round(tmp_path, draw, tilt):
    affine = np.diag([1, np.cos(np.radians(tilt)), 2, 1])
    affine[2, 1] = np.sin(np.radians(tilt))
    place = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((3, 80, 40)), 0, -1) - (1, 40, 20))
    ball = np.where(np.linalg.norm(place, axis=-1) < 25, 240, -160).astype(np.int16)
    nibabel.Nifti1Image(ball, affine).to_filename(tmp_path / "ct.nii")
    picture = draw("ct.nii", plane="sagittal", mask="ct.nii")
    spread = np.linalg.eigvalsh(np.cov(np.nonzero(picture.pixels > 127)))
    assert np.sqrt(spread[1] / spread[0]) < 1.03  # 1.38 as stored
    assert picture.region == pytest.approx(bright_box(picture), abs=0.03)


def test_the_window_applies_to_scaled_values(tmp_path, draw):
    image = nibabel.Nifti1Image(np.array([[0], [420], [470], [570], [620], [2000]], np.int16), np.diag([-1.0, 1, 1, 1]))
    image.header.set_slope_inter(2, -1000)  # -1000, -160, -60, 140, 240 and 3000 HU
    image.to_filename(tmp_path / "ct.nii.gz")
    assert draw("ct.nii.gz").pixels.tolist() == [[0, 0, 64, 191, 255, 255]]


def test_a_frame_is_chosen_and_nan_is_black(tmp_path, draw):
    voxels = np.zeros((2, 1, 1, 3), np.float32)
    voxels[:, 0, 0, 2] = np.nan, 240
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / "pet.nii")
    assert draw("pet.nii", plane="axial", frame=2).pixels.tolist() == [[255, 0]]
    with pytest.raises(PetveilError, match="needs a frame from 0 to 2"):
        draw("pet.nii")


def test_a_crop_follows_the_region_and_stays_inside(tmp_path, draw):
    lopsided().to_filename(tmp_path / "ct.nii")
    for crop in (8, 16):
        picture = draw("ct.nii", slice=30, region=(14, 21, 17, 26), crop_mm=crop)
        assert picture.pixels.shape == (crop, crop)
        assert picture.region == pytest.approx(bright_box(picture))


def test_a_slice_smaller_than_the_crop_keeps_the_scale(tmp_path, draw):
    lopsided().to_filename(tmp_path / "ct.nii")
    picture = draw("ct.nii", slice=30, region=(14, 21, 17, 26), crop_mm=60)
    assert picture.pixels.shape == (60, 60)
    assert picture.region == pytest.approx(bright_box(picture))
    assert picture.region[2:] == pytest.approx((4 / 60, 6 / 60))


def test_photos_are_turned_upright_and_lose_their_metadata(tmp_path, draw):
    photo = PIL.Image.new("RGB", (40, 16))
    photo.paste("white", (0, 0, 8, 16))
    exif = PIL.Image.Exif()
    exif.update({0x0112: 6, 0x010E: "SECRETNAME"})  # a quarter turn clockwise; a description
    photo.save(tmp_path / "a.jpg", exif=exif, comment="SECRETNAME", icc_profile=b"SECRETNAME")
    text = PIL.PngImagePlugin.PngInfo()
    text.add_text("Patient", "SECRETNAME")
    photo.save(tmp_path / "a.png", exif=exif, pnginfo=text)
    for name in ("a.jpg", "a.png"):
        picture = draw(name, region=(0, 0, 15, 7))
        assert picture.pixels.shape == (40, 16, 3)
        assert picture.pixels[:8].min() > 200 > picture.pixels[8:].max()
        assert picture.region == (0, 0, 1, 0.2)
        assert b"SECRETNAME" in (tmp_path / name).read_bytes()
        (tmp_path / "sent.png").write_bytes(picture.png())
        with PIL.Image.open(tmp_path / "sent.png") as sent:
            assert not sent.info
            assert not sent.text


def test_transparent_pixels_stay_unseen_and_16_bits_are_windowed(tmp_path, draw):
    PIL.Image.fromarray(np.array([[[9, 9, 9, 255], [200, 200, 200, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert draw("a.png").pixels.tolist() == [[[9, 9, 9], [0, 0, 0]]]
    PIL.Image.fromarray(np.array([[1000, 1500, 3000]], np.uint16)).save(tmp_path / "deep.png")
    assert draw("deep.png", window=2000, level=2000).pixels.tolist() == [[0, 64, 255]]


@pytest.mark.parametrize(
    ("path", "settings", "cause"),
    [
        ("absent.png", {}, "No such file"),
        ("text.png", {}, "not a NIfTI, NRRD, MetaImage, MGH, PNG or JPEG"),
        ("text.nii.gz", {}, "not a NIfTI file"),
        ("cut.nii.gz", {"slice": 1}, "cut off before its last voxel"),
        ("checksum.nii.gz", {"slice": 30}, "CRC"),
        ("vast.nii", {"slice": 1}, "limit of 4 GiB"),
        ("boastful.nii", {"slice": 1}, "cut off: its header promises"),
        ("ct.nii.gz", {"slice": 30, "region": (2, 2, 17, 9), "crop_mm": 12}, "16 mm across, and crop_mm is 12"),
        ("ct.nii.gz", {}, "needs a slice from 0 to 39"),
        ("ct.nii.gz", {"slice": 40}, "needs a slice from 0 to 39"),
        ("ct.nii.gz", {"slice": 30, "window": None}, "needs a window"),
        ("ct.nii.gz", {"slice": 30, "region": (0, 0, 20, 5)}, "within 20 × 30"),
        ("ct.nii.gz", {"mask": "coarse.nii"}, "another grid"),
        ("ct.nii.gz", {"mask": "ct.nii.gz", "label": 7}, "marks nothing"),
        ("ct.nii.gz", {"mask": "ct.nii.gz", "slice": 2}, "marks nothing in slice 2"),
        ("a.png", {"slice": 3}, "slice does not apply"),
    ],
)
def test_a_bad_image_is_named_with_its_cause(tmp_path, draw, path, settings, cause):
    lopsided().to_filename(tmp_path / "ct.nii.gz")
    lopsided((2, 2, 2)).to_filename(tmp_path / "coarse.nii")
    PIL.Image.new("L", (4, 4)).save(tmp_path / "a.png")
    good, vast = (tmp_path / "ct.nii.gz").read_bytes(), lopsided().header
    vast.set_data_shape((1300, 1300, 1300))
    vast.set_data_offset(352)
    damaged = {"cut.nii.gz": good[:-30], "checksum.nii.gz": good[:-8] + b"oops" + good[-4:]}
    damaged |= {"text.png": b"hello", "text.nii.gz": b"hello", "vast.nii": vast.binaryblock + bytes(2000)}
    damaged["boastful.nii"] = damaged["vast.nii"]
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
    if path == "vast.nii":
        os.truncate(tmp_path / path, 352 + 2 * 1300**3)  # whole, but sparse, so it takes no room
    with pytest.raises(PetveilError, match=rf"study\.toml: image 'one' \({path}\).*({cause})"):
        draw(path, **settings)

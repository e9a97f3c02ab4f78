import gzip
import hashlib
import io

import nibabel as nib
import numpy as np
import pytest

from petveil.errors import PetveilError
from petveil.storage.formats import open_image
from petveil.storage.formats.nifti_writer import write_clean
from petveil.storage.release.manifest import read_manifest, verify, write_manifest

GEOMETRY = (
    "srow_x",
    "srow_y",
    "srow_z",
    "quatern_b",
    "quatern_c",
    "quatern_d",
    "qoffset_x",
    "qform_code",
    "sform_code",
)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("names", [["a.nii"], ["a.NII.GZ"], ["a.hdr", "a.img"], ["a.hdr.gz", "a.img.gz"]])
def test_only_voxels_and_geometry_are_written(tmp_path, kind, order, names):
    stored = np.random.default_rng(0).integers(-1000, 3000, (5, 6, 40, 2)).astype(f"{order}i2")
    affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2, 0.3) * [-1, 2, 3], [4, 5, 6])
    image = kind(stored, affine, kind.header_class(endianness=order), dtype=stored.dtype)
    image.set_sform(affine, 2)
    image.set_qform(affine, 1)
    image.header.set_slope_inter(0.5, -1024)
    image.header.extensions.append(nib.nifti1.Nifti1Extension(6, b"Anna"))
    for field in {"descrip", "aux_file", "db_name", "intent_name", "data_type", "unused_str"} & set(image.header):
        image.header[field] = b"Anna"
    image.header["pixdim"][7] = np.frombuffer(b"Anna", "f4")[0]
    image.to_filename(tmp_path / "source.nii")

    for name in names:
        copies = [io.BytesIO(), io.BytesIO()]
        for file in copies:
            with open_image((tmp_path / "source.nii",)) as scan:
                write_clean(file, scan.header, (slab for *_, slab in scan.slabs()), name=name)
        content = copies[0].getvalue()
        assert content == copies[1].getvalue()
        assert b"Anna" not in (gzip.decompress(content) if name.lower().endswith(".gz") else content)
        (tmp_path / name).write_bytes(content)

    source, written = nib.load(tmp_path / "source.nii"), nib.load(tmp_path / names[0])
    assert written.header["sizeof_hdr"] == source.header["sizeof_hdr"]
    assert all(np.array_equal(written.header[field], source.header[field]) for field in GEOMETRY)
    assert np.array_equal(written.dataobj.get_unscaled(), stored)
    assert (written.dataobj.slope, written.dataobj.inter, written.get_data_dtype()) == (0.5, -1024, np.int16)
    with open_image(tuple(tmp_path / name for name in names)) as scan:
        list(scan.slabs())
        assert scan.hidden == []


@pytest.mark.parametrize("slab", [np.zeros((1, 2, 2), "f4"), np.zeros((2, 2, 2), "f8")])
def test_slabs_must_fit_the_header(slab):
    with pytest.raises(ValueError, match="header"):
        write_clean(io.BytesIO(), nib.Nifti1Image(np.zeros((2, 2, 2), "f4"), None).header, [slab], name="a.nii")


def copy_of(tmp_path, **fields):
    header = nib.Nifti1Image(np.zeros((2, 2, 2), "f4"), np.diag([2, 3, 4, 1])).header
    header.set_qform(np.diag([2, 3, 4, 1]), 1)
    for field, value in (fields | {"vox_offset": 352}).items():
        header[field] = value
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4 + 32))
    with open_image((tmp_path / "a.nii",)) as scan, (tmp_path / "b.nii").open("wb") as file:
        write_clean(file, scan.header, (slab for *_, slab in scan.slabs()), name="b.nii")
    return nib.load(tmp_path / "b.nii")


def test_a_zero_sform_gives_way_to_the_qform(tmp_path):
    assert np.allclose(copy_of(tmp_path, srow_x=0, srow_y=0, srow_z=0).affine, np.diag([2, 3, 4, 1]))


@pytest.mark.parametrize("part", [0.707107, 0.70711, 0.7072])
def test_a_rounded_quaternion_is_read(tmp_path, part):
    affine = copy_of(tmp_path, sform_code=0, quatern_c=part, quatern_d=part).affine
    assert np.allclose(affine[:3, :3], [[-2, 0, 0], [0, 0, 4], [0, 3, 0]], atol=1e-2)


def test_only_a_statistics_parameters_are_kept_and_no_time_of_day(tmp_path):
    header = copy_of(tmp_path, intent_code=3, intent_p1=24, intent_p2=1965, toffset=30).header
    assert (header["intent_p1"], header["intent_p2"], header["toffset"]) == (24, 0, 30)
    header = copy_of(tmp_path, intent_p1=1965, toffset=39600).header
    assert (header["intent_p1"], header["toffset"]) == (0, 0)


def test_verify_names_every_difference(tmp_path, make):
    files = {f"p/{name}": name.encode() for name in "abcd"}
    cohort = make(tmp_path / "cohort", files)
    hashes = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
    write_manifest(tmp_path, files=hashes, inputs={"in": "0"}, settings={"extent": "face"})
    assert verify(tmp_path) == []
    assert read_manifest(tmp_path)["settings"] == {"extent": "face"}
    assert (tmp_path / "manifest.json").stat().st_mode & 0o777 == 0o600

    make(cohort, {"p/a": b"x", ".DS_Store": b""})
    (cohort / "p/b").unlink()
    (cohort / "p/c").rename(tmp_path / "c")
    (cohort / "p/c").symlink_to(tmp_path / "c")
    (cohort / "Anna").mkdir()
    assert verify(tmp_path) == ["extra: .DS_Store", "extra folder: Anna", "changed: p/a", "missing: p/b", "link: p/c"]


@pytest.mark.parametrize("content", [None, "{", "[]", '{"format": 9, "files": {}, "inputs": {}}'])
def test_no_usable_manifest_is_an_error(tmp_path, make, content):
    with pytest.raises(PetveilError, match=r"manifest\.json"):
        verify(make(tmp_path, {"manifest.json": content} if content else []))

"""Each format against independent readers and writers: SimpleITK, pynrrd and nibabel."""

import bz2
import gzip
import io
import tracemalloc
import zlib
from dataclasses import replace

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from upath import UPath

from petveil.errors import ScanError
from petveil.storage.cohort.scans import find_cohort, parts_of
from petveil.storage.digests import content_digest
from petveil.storage.formats import names_like, open_image, write_like
from petveil.storage.release.pseudonyms import released_paths
from petveil.storage.store.groups import Group
from petveil.storage.store.volume import Volume
from tests.formats import itk_affine, save_as

AFFINE = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.1, 0.2, 0.3) * [-1, 2, 3], [4, 5, 6])
VOXELS = np.random.default_rng(0).integers(-1000, 3000, (5, 6, 40)).astype("i2")
RAW = VOXELS.T.tobytes()
NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 5 6 40\nendian: little\nspacings: 1 2 3\n"
META = "NDims = 3\nDimSize = 5 6 40\nElementSpacing = 1 2 3\nElementType = MET_SHORT\n"


def parts(path):
    return tuple(path.parent / part for part in parts_of(path))


def read(path):
    """The image, and its voxels indexed x, y, z, frame."""
    with open_image(parts(path)) as image:
        voxels = np.concatenate([slab for *_, slab in image.slabs()])
    assert image.digest == content_digest(parts(path))
    return image, voxels.reshape(-1, *image.layout.lattice.shape).T


def copy(path, name=None):
    """A released copy, which must hide nothing and read as its source does."""
    source, voxels = read(path)
    with open_image(parts(path)) as image:
        targets = tuple(path.parent / "out" / one for one in names_like(image, name or f"new{path.suffix}"))
        write_like(image, targets, voxels.T)
    written, again = read(targets[0])
    assert written.hidden == []
    assert np.array_equal(again, voxels)
    assert again.dtype == voxels.dtype
    assert np.allclose(written.layout.affine, source.layout.affine, atol=1e-5)
    assert not any(b"Anna" in target.read_bytes() for target in targets)
    return targets[0]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


@pytest.mark.parametrize("ending", [".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("frames", ["one", "vector", "time"])
def test_what_itk_writes_is_read_and_itk_reads_the_copy(tmp_path, ending, compressed, frames):
    voxels = VOXELS if frames == "one" else np.stack([VOXELS, VOXELS[::-1], -VOXELS], -1)
    path = save_as(tmp_path / f"Anna{ending}", voxels, AFFINE, compressed=compressed, is_vector=frames == "vector")
    image, found = read(path)
    assert np.array_equal(found.squeeze(), voxels)
    assert np.array_equal(image.layout.affine, read(save_as(tmp_path / "a.nii", voxels, AFFINE))[0].layout.affine)
    assert "key/value pairs" in image.hidden
    target = copy(path)
    before, after = sitk.ReadImage(path), sitk.ReadImage(target)
    assert (after.GetPixelID(), after.GetSize()) == (before.GetPixelID(), before.GetSize())
    assert np.array_equal(sitk.GetArrayFromImage(after), sitk.GetArrayFromImage(before))
    assert np.allclose(itk_affine(after), AFFINE)
    assert read(target)[0].encoding == image.encoding
    assert np.allclose(nib.load(copy(path, "other.nii.gz")).affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize(("space", "signs"), [("RAS", [1, 1, 1]), ("left-anterior-superior", [-1, 1, 1])])
@pytest.mark.parametrize("ending", [".nrrd", ".nhdr"])
def test_nrrd_spaces_encodings_and_big_endian(tmp_path, encoding, space, signs, ending):
    header = {"space": space, "space directions": AFFINE[:3, :3].T * signs, "space origin": AFFINE[:3, 3] * signs}
    voxels = (VOXELS / 7).astype(">f4")
    nrrd.write(str(path := tmp_path / f"a{ending}"), voxels, header | {"encoding": encoding})
    image, found = read(path)
    assert np.array_equal(found[..., 0], voxels)
    assert np.allclose(image.layout.affine, AFFINE)
    again, written = nrrd.read(str(copy(path)))
    assert np.array_equal(again, voxels)
    assert (written["space"].lower(), written["encoding"]) == (space.lower(), encoding)
    assert encoding == "ascii" or written["endian"] == "big"


def test_a_slicer_segmentation_keeps_its_layers_and_loses_its_names(tmp_path):
    layers = np.stack([VOXELS > 0, VOXELS > 2000]).astype("u1")
    header = {"space": "left-posterior-superior", "kinds": ["list", "domain", "domain", "domain"], "content": "Anna"}
    header |= {"space directions": [[np.nan] * 3, *np.eye(3)], "labels": ["Anna", "", "", ""]}
    header |= {"Segment1_Name": "Anna", "Segment1_Layer": "1", "Segment1_LabelValue": "1", "Segment0_Layer": "Anna"}
    nrrd.write(str(path := tmp_path / "a.seg.nrrd"), layers, header)
    image, found = read(path)
    assert np.array_equal(found, np.moveaxis(layers, 0, -1))
    assert set(image.hidden) == {"comments", "content", "labels", "segment names and tags"}
    again, written = nrrd.read(str(copy(path)))
    assert np.array_equal(again, layers)
    assert [written[f"Segment1_{key}"] for key in ("Layer", "LabelValue", "Name")] == ["1", "1", "Segment_2"]


@pytest.mark.parametrize("ending", [".mgz", ".mgh"])
def test_mgh_keeps_its_parameters_and_loses_its_tags(tmp_path, ending):
    source = nib.MGHImage(np.stack([VOXELS, -VOXELS], -1), AFFINE)
    source.header["tr"], source.header["te"] = 2300, 3
    content = source.to_bytes() + (3).to_bytes(4) + (16).to_bytes(8) + b"mri_convert Anna"
    path = write(tmp_path, {f"a{ending}": gzip.compress(content, mtime=0) if ending == ".mgz" else content})
    assert [place.split()[0] for place in read(path)[0].hidden] == ["tags"]
    assert np.allclose(read(path)[0].layout.affine, AFFINE, atol=1e-4)
    written = nib.load(copy(path))
    assert np.array_equal(written.dataobj, source.dataobj)
    assert (written.header["tr"], written.header["te"]) == (2300, 3)


def named_gzip(content):
    with gzip.GzipFile("Anna", "wb", fileobj=(file := io.BytesIO()), mtime=0) as packer:
        packer.write(content)
    return file.getvalue()


HALVES = {"s01.raw": RAW[:1200], "s02.raw": RAW[1200:]}
BEFORE, AFTER = "bytes before the voxels", "bytes after the voxels"


@pytest.mark.parametrize(
    ("files", "hidden"),
    [
        ({"a.nrrd": f"{NRRD}encoding: raw\n\n".replace("\n", "\r\n").encode() + RAW + b"Anna"}, [AFTER]),
        ({"a.nrrd": f"{NRRD}encoding: gz\n\n".encode() + named_gzip(RAW) + b"A"}, ["gzip file name or comment", AFTER]),
        ({"a.nrrd": f"{NRRD}encoding: bz2\n\n".encode() + b"".join(map(bz2.compress, HALVES.values()))}, []),
        ({"a.NHDR": f"{NRRD}type:=Anna\nencoding: raw\ndatafile: d/Anna 1", "d/Anna 1": RAW}, ["key/value pairs"]),
        ({"a.nhdr": f"{NRRD}encoding: raw\nbyte skip: -1\ndata file: b.raw\n", "b.raw": b"Anna" + RAW}, [BEFORE]),
        ({"a.nhdr": f"{NRRD}encoding: raw\nline skip: 1\ndata file: b.raw\n", "b.raw": b"Anna\n" + RAW}, [BEFORE]),
        ({"a.nhdr": f"{NRRD}encoding: raw\ndata file: s%02d.raw 1 2 1 3\n"} | HALVES, []),
        ({"a.nhdr": f"{NRRD}encoding: raw\ndata file: LIST 3\ns01.raw\ns02.raw\n"} | HALVES, []),
        (
            {"a.mhd": f"{META}ElementDataFile = LIST\ns01.raw\ns02.raw"} | HALVES | {"s02.raw": RAW[1200:] + b"A"},
            [AFTER],
        ),
        ({"a.mhd": f"{META}ElementDataFile = s%02d.raw 1 2 1\n"} | HALVES, []),
        ({"a.mhd": f"{META}HeaderSize = 4\nElementDataFile = .\\b.raw\n", "b.raw": b"Anna" + RAW}, [BEFORE]),
        ({"a.mhd": f"{META}Name = Anna\nElementDataFile = LOCAL\n".encode() + RAW}, ["Name"]),
        ({"a.mha": f"{META}CompressedData = True\nElementDataFile = LOCAL\n".encode() + zlib.compress(RAW)}, []),
        (
            {
                "a.mha": f"{META}ElementByteOrderMSB = True\nElementDataFile = LOCAL\n".encode()
                + VOXELS.T.byteswap().tobytes()
            },
            [],
        ),
    ],
)
def test_unusual_files_give_the_plain_files_voxels(tmp_path, files, hidden):
    path = write(tmp_path, files)
    assert [(scan.path, scan.unreadable) for scan in find_cohort(tmp_path).scans] == [(path.name, None)]
    image, found = read(path)
    assert image.hidden == hidden
    assert np.array_equal(found[..., 0], VOXELS)
    assert np.array_equal(image.layout.affine.diagonal(), [-1, -2, 3, 1])
    copy(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{NRRD}encoding: raw\n\n".encode() + RAW[:-1], "cut off"),
        (f"{NRRD}encoding: gzip\n\n".encode() + gzip.compress(RAW)[:-30], "cut off"),
        (f"{NRRD}encoding: gzip\n\n".encode() + gzip.compress(RAW[:-4]) + b"Anna", "cut off"),
        (f"{NRRD}encoding: gzip\n\n".encode() + gzip.compress(RAW)[:-8] + bytes(8), "damaged"),
        (NRRD.replace("5 6 40", "90000 90000 90000") + "encoding: raw\n\n", "limit"),
        (NRRD.replace("spacings: 1 2 3\n", "") + "encoding: raw\n\n", "size of its voxels"),
        (NRRD.replace("short", "Anna") + "encoding: raw\n\n", "damaged"),
        (f"{NRRD}encoding: raw\ndata file: /data/Anna.raw\n", "must end in .nhdr"),
        (f"{NRRD}encoding: raw\ndata file: %d 0 999999999 1\n", "more than"),
        (f"{NRRD}#" + "x" * (17 << 20), "limit of 16 MB"),
    ],
    ids=range(10),
)
def test_a_bad_file_gets_a_cause_that_quotes_nothing(tmp_path, content, cause):
    with pytest.raises(ScanError, match=cause) as error:
        read(write(tmp_path, {"a.nrrd": content}))
    assert "Anna" not in str(error.value)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([".nrrd", ".mha", ".mgh"]),
    st.integers(0, 420),
    st.sampled_from([b"", *(bytes([c]) for c in b"09-e(,\n\xff ")]),
)
def test_a_damaged_header_is_read_or_refused(tmp_path, ending, at, new):
    if not (clean := tmp_path / f"clean{ending}").exists():
        save_as(clean, VOXELS, AFFINE)
    content = clean.read_bytes()
    path = write(tmp_path, {f"a{ending}": content[:at] + new + content[at + 1 :]})
    try:
        read(path)
    except ScanError:
        return
    copy(path)


@pytest.mark.parametrize("name", ["../../far.raw", "{far}", "..\\..\\far.raw", "link.raw", "s3://b/far.raw"])
@pytest.mark.parametrize("given", ["", "p/a.mhd", "list.csv"])
def test_a_header_cannot_name_a_file_outside_the_cohort(tmp_path, name, given):
    far = write(tmp_path, {"far.raw": RAW})
    header = f"{META}ElementDataFile = {name.format(far=far)}\n"
    write(tmp_path / "in", {"p/a.mhd": header, "list.csv": "path,patient\np/a.mhd,1"})
    (tmp_path / "in/p/link.raw").symlink_to(far)
    (scan,) = (scan for scan in find_cohort(tmp_path / "in" / given).scans if scan.path.endswith("a.mhd"))
    assert len(scan.parts) == 1
    assert "outside the cohort" in scan.unreadable


def test_data_files_follow_their_header_in_an_object_store(tmp_path):
    root = UPath(f"memory:///{tmp_path.name}")
    files = {"p/ct.mhd": f"{META}ElementDataFile = ../data/x.raw\n", "data/x.raw": RAW, "p/y.raw": RAW}
    files |= {"p/ct.nhdr": f"{NRRD}encoding: raw\ndata file: y.raw", "p/gone.mhd": f"{META}ElementDataFile = z\n"}
    write(root, files)
    first, second, gone = (cohort := find_cohort(root)).scans
    assert (first.parts, second.parts) == (("p/ct.mhd", "data/x.raw"), ("p/ct.nhdr", "p/y.raw"))
    assert "missing" in gone.unreadable
    for key in (None, bytes(32)):
        assert len({path.rpartition(".")[0] for path in released_paths(cohort, key).values()}) == 3
    (root / "data/x.raw").write_bytes(RAW + b"\0")
    assert find_cohort(root).scans[0].stamp != first.stamp


def test_memory_does_not_grow_with_a_files_length(tmp_path):
    header = "NRRD0004\ntype: uchar\ndimension: 4\nsizes: 2 256 256 1500\nspacings: nan 1 1 1\nencoding: gzip\n\n"
    path = write(tmp_path, {"a.nrrd": header.encode() + gzip.compress(bytes(2 * 256 * 256 * 100), 1) * 15})
    with open_image((path,)) as image:
        tracemalloc.start()
        size = sum(slab.nbytes for *_, slab in image.slabs())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert size == 2 * 256 * 256 * 1500
    assert peak < size / 2


def test_the_store_keeps_a_slope_for_each_slice(tmp_path):
    image, voxels = read(save_as(tmp_path / "a.nrrd", VOXELS, AFFINE))
    scaling = np.stack([np.arange(1, 41), np.full(40, -5)], -1)[None]
    volume = Volume(Group(tmp_path / "volume"), replace(image.layout, slice_scaling=scaling))
    files = volume.write((0, start, voxels.T[0, start : start + 20]) for start in (0, 20))
    stored = Volume.of(volume.group, volume.seal("key", files, {}))
    found = np.concatenate([values for _, values in stored.source().read((slice(15, 30), slice(0, 6), slice(0, 5)))])
    assert np.array_equal(found.T, (VOXELS * np.arange(1, 41) - 5)[..., 15:30])

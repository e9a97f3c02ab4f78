import gzip
import io
import struct
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.core.buffer import cpu

from petveil.errors import ScanError
from petveil.pipeline.grid import Grid, Lattice, Pool, transform
from petveil.stages.audit.scan import ingest
from petveil.storage.digests import content_digest
from petveil.storage.formats import open_image, streams
from petveil.storage.store.chunks import Shard, array_metadata, chunk_in
from petveil.storage.store.groups import DamagedResultError, Group
from petveil.storage.store.volume import Volume
from tests.scans import save

AFFINE = np.diag([2.0, 2.0, 3.0, 1.0])


def into_store(folder, *parts):
    group = Group(folder / "store" / "volume")
    return Volume.of(group, ingest(group, open_image(parts), {})[0])


@given(
    shape=st.tuples(st.integers(2, 140), st.integers(2, 140), st.integers(2, 40)) | st.tuples(*[st.integers(2, 9)] * 4),
    dtype=st.sampled_from(["u1", "i1", "<i2", ">i2", "u2", "i4", "<f4", ">f4", "f8", "i8"]),
    name=st.sampled_from(["a.nii", "a.nii.gz", "a.img"]),
    version=st.sampled_from([1, 2]),
)
def test_zarr_reads_back_every_stored_bit(shape, dtype, name, version):
    dtype = np.dtype(dtype)
    voxels = np.frombuffer(np.random.default_rng(0).bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    kind = getattr(nib, f"Nifti{version}{'Pair' if name == 'a.img' else 'Image'}")
    header = kind.header_class(endianness=">" if dtype.byteorder == ">" else "<")
    header.set_data_dtype(dtype)
    with tempfile.TemporaryDirectory() as name_of_folder:
        folder = Path(name_of_folder)
        nib.save(kind(voxels, AFFINE, header), folder / name)
        parts = (folder / "a.hdr", folder / name) if name == "a.img" else (folder / name,)
        volume = into_store(folder, *parts)
        read = zarr.open_array(folder / "store/volume/voxels")[:]
        assert read.T.tobytes() == voxels.astype(dtype.newbyteorder("=")).tobytes()
        assert b"".join(slab.tobytes() for *_, slab in volume.slabs()) == read.tobytes()
        assert volume.group.receipt().facts["digest"] == content_digest(parts)


def test_a_long_scan_is_whole_after_it_has_left_the_file_cache(tmp_path):
    voxels = np.random.default_rng(0).random((150, 150, 220, 2), "f4")
    volume = into_store(tmp_path, save(tmp_path / "a.nii", voxels, AFFINE))
    volume.evict()
    assert b"".join(slab.tobytes() for *_, slab in volume.slabs()) == voxels.T.tobytes()


@given(
    chunk=st.tuples(*[st.integers(1, 9)] * 3),
    ends=st.tuples(*[st.lists(st.integers(0, 11), min_size=2, max_size=2, unique=True).map(sorted)] * 3),
    dtype=st.sampled_from(["i2", "f4"]),
)
def test_any_box_of_a_shard_is_what_zarr_reads_there(chunk, ends, dtype):
    values = np.random.default_rng(0).integers(0, 999, (11, 11, 11)).astype(dtype)
    metadata = array_metadata(values.shape, values.dtype, ("z", "y", "x"), chunk, sharded_axes=3)
    shard, file = Shard(values.shape, chunk_in(metadata), values.dtype), io.BytesIO()
    size = shard.write(file, (values[start : start + chunk[0]] for start in range(0, 11, chunk[0])))
    box, content = tuple(slice(*pair) for pair in ends), file.getvalue()
    assert np.array_equal(shard.reader(lambda start, stop: content[start:stop], size)(box), values[box])
    files = {"zarr.json": cpu.Buffer.from_bytes(metadata), "c.0.0.0": cpu.Buffer.from_bytes(content)}
    assert np.array_equal(zarr.open_array(files)[box], values[box])


def test_xarray_gives_real_units_and_the_group_is_ome_zarr(tmp_path):
    image = nib.Nifti1Image(np.arange(60, dtype="i2").reshape(5, 4, 3), AFFINE)
    image.header.set_slope_inter(2, -1024)
    nib.save(image, tmp_path / "a.nii.gz")
    into_store(tmp_path, tmp_path / "a.nii.gz")
    data = xr.open_zarr(tmp_path / "store/volume", consolidated=False)
    assert np.array_equal(data.voxels.transpose("x", "y", "z"), nib.load(tmp_path / "a.nii.gz").get_fdata())
    (scales,) = data.attrs["ome"]["multiscales"]
    assert [axis["name"] for axis in scales["axes"]] == list(data.voxels.dims)
    assert scales["datasets"][0]["coordinateTransformations"][0]["scale"] == [3, 2, 2]


@pytest.mark.parametrize("slices", [100, 400])
def test_a_gzipped_file_is_read_once(tmp_path, monkeypatch, slices):
    path = save(tmp_path / "a.nii.gz", np.random.default_rng(0).random((40, 40, slices), "f4"), AFFINE)
    counts, read = [], streams.Hashing.readinto
    monkeypatch.setattr(streams.Hashing, "readinto", lambda *given: counts.append(read(*given)) or counts[-1])
    into_store(tmp_path, path)
    assert sum(counts) == path.stat().st_size


def test_a_box_reads_only_its_own_chunks_and_a_corrupt_one_is_refused(tmp_path):
    voxels = np.random.default_rng(0).random((200, 200, 64), "f4")
    volume = into_store(tmp_path, save(tmp_path / "a.nii", voxels, AFFINE))
    shard = tmp_path / "store/volume/voxels/c.0.0.0"
    with shard.open("r+b") as file:
        file.seek(5000)
        file.write(b"rot")
    box = (slice(40, 60), slice(110, 190), slice(5, 150))
    assert np.array_equal(np.concatenate([slab for *_, slab in volume.slabs(box)]), voxels.T[box])
    with pytest.raises(DamagedResultError):
        list(volume.slabs())
    assert volume.group.receipt() is None


def test_damaged_metadata_never_gives_other_voxels(tmp_path):
    volume = into_store(tmp_path, save(tmp_path / "a.nii", np.ones((44, 9, 9), "f4"), AFFINE))
    metadata = tmp_path / "store/volume/voxels/zarr.json"
    metadata.write_text(metadata.read_text().replace("44", "45"))
    with pytest.raises(DamagedResultError):
        list(volume.slabs())


def test_a_deleted_chunk_is_never_read_as_air(tmp_path):
    volume = into_store(tmp_path, save(tmp_path / "a.nii", np.ones((9, 9, 9), "f4"), AFFINE))
    (tmp_path / "store/volume/voxels/c.0.0.0").unlink()
    with pytest.raises(DamagedResultError):
        list(volume.slabs())


def patched(content, offset, layout, *values):
    return content[:offset] + struct.pack(layout, *values) + content[offset + struct.calcsize(layout) :]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda raw: gzip.compress(raw)[:-8] + b"\0\0\0\0" + struct.pack("<I", len(raw)), "gzip data is damaged"),
        (lambda raw: gzip.compress(raw)[:9000], "cut off"),
        (lambda raw: gzip.compress(raw)[:-4], "cut off"),
        (lambda raw: raw[:9000], "cut off"),
        (lambda raw: raw[:100], "cut off"),
        (lambda raw: b"", "not a NIfTI"),
        (lambda raw: b"version 1\noid sha256:0\nsize 12\n", "not a NIfTI"),
        (lambda raw: gzip.compress(patched(raw, 40, "<4h", 3, 8000, 8000, 4000)), "promises"),
        (lambda raw: gzip.compress(patched(raw, 40, "<5h", 4, 1000, 1000, 900, 300)), "promises"),
        (lambda raw: patched(raw, 40, "<5h", 4, 2, 2, 2, 10_001), "10,001 frames"),
        (lambda raw: patched(raw, 40, "<4h", 3, -5, 20, 20), "shape"),
        (lambda raw: patched(raw, 40, "<4h", 2, 20, 20, 1), "one slice"),
        (lambda raw: patched(raw, 70, "<h", 77), "damaged"),
        (lambda raw: patched(raw, 70, "<2h", 32, 64), "not real numbers"),
        (lambda raw: patched(raw, 108, "<f", 1e12), "cannot be"),
        (lambda raw: patched(raw, 280, "<4f", 0, 0, 0, 0), "where the voxels lie"),
        (lambda raw: patched(raw, 280, "<f", np.nan), "where the voxels lie"),
    ],
)
def test_a_bad_file_gives_its_cause_and_no_receipt(tmp_path, spoil, cause):
    raw = nib.Nifti1Image(np.random.default_rng(0).random((20, 20, 20), "f4"), AFFINE).to_bytes()
    (tmp_path / "SUV.nii.gz").write_bytes(spoil(raw))
    with pytest.raises(ScanError, match=cause):
        into_store(tmp_path, tmp_path / "SUV.nii.gz")
    assert Group(tmp_path / "store/volume").receipt() is None


@given(
    codes=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    pixdim=st.tuples(st.sampled_from([-1, 0, 1]), *[st.sampled_from([-2, 2, 3])] * 3),
    scaling=st.sampled_from([(0, 5), (np.nan, np.nan), (1, 0), (2, -1024), (-1, 0), (np.inf, 0)]),
    offset=st.sampled_from([352, 368, 400]),
)
def test_a_header_is_read_as_nibabel_reads_it(codes, pixdim, scaling, offset):
    image = nib.Nifti1Image(np.arange(60, dtype="i2").reshape(5, 4, 3), AFFINE)
    image.header.set_qform(nib.affines.from_matvec(nib.eulerangles.euler2mat(0.2, 0.1) * 2, [5, 6, 7]))
    raw = patched(patched(image.to_bytes(), 252, "<2h", *codes), 76, "<4f", *pixdim)
    raw = patched(raw[:352] + bytes(offset - 352) + raw[352:], 108, "<3f", offset, *scaling)
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name, "a.nii")).write_bytes(raw)
        volume, expected = into_store(Path(name), path), nib.load(path)
        assert volume.layout.lattice.affine[:, [2, 1, 0, 3]] == pytest.approx(expected.affine)
        assert (expected.get_fdata() == next(iter(volume.source().read(None)))[1].T).all()


def test_metres_are_read_as_millimetres(tmp_path):
    image = nib.Nifti1Image(np.ones((4, 4, 4), "u1"), np.diag([0.002, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "a.nii")
    assert into_store(tmp_path, tmp_path / "a.nii").layout.lattice.spacing == pytest.approx([3, 2, 2])


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-2.1, -1.0, 0.7, 3.0])] * 3), st.integers(1, 20))
def test_pooling_keeps_a_ramp_in_place_in_the_world(order, steps, slab):
    affine = np.eye(4)
    affine[:3, :3] = np.diag(steps)[list(order)]
    lattice = Lattice((23, 19, 26), affine)
    slope = np.array([1.0, 2.0, -3.0])
    values = transform(affine, np.moveaxis(np.indices(lattice.shape), 0, -1)) @ slope
    pool = Pool(lattice, 6)
    for start in range(0, 23, slab):
        pool.add(start, values[start : start + slab])
    pooled = pool.result()
    centres = transform(pooled.affine, np.moveaxis(np.indices(pooled.values.shape), 0, -1))
    assert pooled.values == pytest.approx(centres @ slope, abs=1e-3)
    assert (np.diag(pooled.affine[2::-1, :3]) > 0).all()


def test_smoothing_and_sampling_agree_with_scipy():
    from scipy import ndimage

    rng = np.random.default_rng(0)
    grid = Grid(rng.random((12, 14, 16), "f4"), np.diag([3.0, 2, 1, 1]))
    expected = ndimage.gaussian_filter(grid.values, [2 / 3, 1, 2], mode="nearest", truncate=3)
    assert grid.smoothed(2).values == pytest.approx(expected, abs=1e-5)
    indices = rng.uniform(0, 11, (50, 3))
    assert grid.at(indices * [3, 2, 1]) == pytest.approx(
        ndimage.map_coordinates(grid.values, indices.T, order=1), abs=1e-5
    )
    assert np.isnan(grid.at(np.array([[-2.0, 0, 0]]))).all()

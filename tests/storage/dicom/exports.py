"""Tiny exports, and the steps from a folder to its series and its release."""

import numpy as np
import pydicom

from petveil.pipeline.grid import Grid
from petveil.storage.files import write_file
from petveil.storage.formats.dicom.index import index_files
from petveil.storage.formats.dicom.masks import Mask
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.masks import write_mask
from petveil.storage.formats.dicom.release.scans import write_scan
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.series import group
from petveil.storage.formats.dicom.synthetic import Structure, Study
from petveil.storage.listing import list_files

IDENTITY = Identity(bytes(range(32)), "0123456789ab")
AFFINE = np.array([[0, 0, -2, 11], [0, -1.5, 0, 7], [3, 0, 0, -20], [0, 0, 0, 1.0]])
CT = Grid(np.random.default_rng(0).integers(-1000, 1000, (6, 10, 12)).astype("f4"), AFFINE)
SUV = Grid((np.abs(CT.values) / 500 * np.arange(1, 7)[:, None, None]).astype("f4"), AFFINE)
BODY, LESION = np.zeros((2, *CT.values.shape), bool)
BODY[:, 1:9, 1:11] = True
BODY[2, 5:7, 5:7] = False
LESION[2:4, 1:4, 3:6] = True
STRUCTURES = [Structure("Body", "EXTERNAL", BODY), Structure("GTV_1", "GTV", LESION)]


def export(folder, *, ct=CT, suv=None, structures=()):
    Study("P001").write(folder, ct, suv, structures)
    return sorted(path for path in folder.rglob("*") if path.is_file())


def edit(path, to=None, **values):
    dataset = pydicom.dcmread(path)
    for keyword, value in values.items():
        if value is None:
            delattr(dataset, keyword)
        else:
            setattr(dataset, keyword, value)
    dataset.save_as(to or path)


def series_in(root):
    return group(record for _, indexed in index_files(root, list_files(root)) for record in indexed.records)


def only_scan(root):
    (series,) = (each for each in series_in(root) if each.kind == Kind.VOLUME)
    return Scan(root, series)


def volume(scan, frame=0, factors=None):
    return np.concatenate([values for _, values in scan.values(frame, factors)])


def released_files(root, series, region=None):
    if series.frames:
        return list(write_scan(Scan(root, series), IDENTITY))
    return [write_mask(Mask(root, series), IDENTITY, region)]


def save(files, out):
    for file in files:
        write_file(out / file.path, file.content)
    return out


def release(root, out, region=None):
    for series in series_in(root):
        if series.kind != Kind.LEFT_OUT:
            save(released_files(root, series, region), out)
    return out

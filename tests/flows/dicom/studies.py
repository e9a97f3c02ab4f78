"""Synthetic exports, and an independent reading of what was released from them."""

from datetime import datetime

import numpy as np
import pydicom

from petveil.pipeline.grid import Grid
from petveil.storage.formats.dicom.synthetic import Structure, Study
from tests.scans import rows

BLOCK_AFFINE = np.array([[0, 0, -10, 0], [0, -10, 0, 0], [20, 0, 0, 0], [0, 0, 0, 1.0]])


def write_block(folder, patient, *, seed=0, when=datetime(2024, 3, 14, 10, 30), suv=False, structures=False):
    """A CT of a plain block, which is quick to clear."""
    inside = np.zeros((8, 24, 24), bool)
    inside[:, 5:19, 3:21] = True
    noise = np.random.default_rng(seed).uniform(0.8, 1.2, inside.shape)
    lesion = np.zeros_like(inside)
    lesion[3:5, 10:12, 10:12] = True
    Study(patient, when).write(
        folder,
        Grid(np.where(inside, 40 * noise, -1000), BLOCK_AFFINE),
        Grid(inside * noise + 5 * lesion, BLOCK_AFFINE) if suv else None,
        [Structure("GTV", "GTV", lesion)] if structures else (),
    )
    return sorted(path for path in folder.rglob("*") if path.is_file())


def grids(drawn):
    return (Grid(np.ascontiguousarray(voxels.T), drawn.affine[:, [2, 1, 0, 3]]) for voxels in (drawn.ct, drawn.pet))


def by_kind(out):
    """The rows of scans.csv, by the DICOM modality in their paths."""
    return {row["path"].rpartition("/")[2].partition("-")[0]: row for row in rows(out / "scans.csv")}


def released_folder(out, kind):
    row = by_kind(out)[kind]
    assert row["released_path"], row["outcome_reason"]
    return (out / "cohort" / row["released_path"]).parent


def read(folder):
    return sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda file: file.InstanceNumber)


def stored(folder):
    return np.stack([file.pixel_array for file in read(folder)])


def contours(folder):
    """By structure number, every point, in RAS."""
    (file,) = read(folder)
    return {
        each.ReferencedROINumber: np.concatenate(
            [np.zeros((0, 3)), *(np.reshape(one.ContourData, (-1, 3)) for one in each.get("ContourSequence", []))]
        )
        * [-1, -1, 1]
        for each in file.ROIContourSequence
    }


def everything_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

"""Tiny exports, and the steps from a folder to its series and its release."""

import copy
import json
import re

import numpy as np
import pydicom
from pydicom.datadict import DicomDictionary

from petveil.pipeline.grid import Grid, corners
from petveil.storage.files import write_file
from petveil.storage.formats.dicom.index import index_files
from petveil.storage.formats.dicom.masks import Mask
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.masks import Cut, write_mask
from petveil.storage.formats.dicom.release.rules import RULES, Action
from petveil.storage.formats.dicom.release.scans import write_scan
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.series import group
from petveil.storage.formats.dicom.synthetic import Structure, Study
from petveil.storage.formats.recognition import Role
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
MARKERS = {"DA": "19870623", "DT": "19870623112233", "UI": "1.2.3.98765431", "DS": "98765431", "IS": "98765431"}
MARKERS |= {"TM": "112233.987654", "AS": "097Y", "US": 0x5A51, "OB": b"QZMARKER", "OW": b"QZMARKER", "UN": b"QZMARKER"}
MARKED = re.compile(rb"(?i)QZMARK|MARKER|19870623|98765431|987654|097Y")


def read_profile(shared):
    rows = json.loads((shared / "data/dicom/confidentiality_profile.json").read_text())
    return {int(row["id"], 16): row for row in rows if re.fullmatch("[0-9a-fA-F]{8}", row["id"])}


def marked_dataset(profile):
    """A marker in each attribute that must not survive, in private ones, and nested."""
    marked = pydicom.Dataset()
    for tag, row in profile.items():
        if tag >> 16 > 2 and tag in DicomDictionary and "K" not in row.get("rtnPatCharsOpt", ""):
            vr = DicomDictionary[tag][0][:2]
            name = pydicom.Dataset()
            name.PatientName = name.CodeMeaning = name.CodeValue = "QZMARKER"
            if RULES.get(tag) != Action.TIME or vr != "TM":  # times of day stay, as whole days are what moves
                marked.add_new(tag, vr, [name] if vr == "SQ" else MARKERS.get(vr, "QZMARKER"))
    marked.PatientAge = MARKERS["AS"]
    for tag, vr in ((0x00090010, "LO"), (0x0009100D, "LO"), (0x70531000, "LO"), (0x60003000, "OW"), (0x50003000, "OW")):
        marked.add_new(tag, vr, MARKERS.get(vr, "QZMARKER"))
    marked.add_new(0x00091001, "SQ", [copy.deepcopy(marked)])
    return marked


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
    mask = Mask(root, series)
    anatomy = [label.number for label in mask.labels if label.role != Role.LESION]
    cut = region and Cut(
        region, corners([-1e4] * 3, [1e4] * 3), lambda points: -np.ones(len(points)), np.zeros(3), anatomy
    )
    return [write_mask(mask, IDENTITY, cut)]


def save(files, out):
    for file in files:
        write_file(out / file.path, file.content)
    return out


def release(root, out, region=None):
    for series in series_in(root):
        if series.kind != Kind.LEFT_OUT:
            save(released_files(root, series, region), out)
    return out

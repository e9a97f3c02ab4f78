import os
import pickle
import subprocess
import sys
import time
from datetime import datetime

import openpyxl
import pytest
from upath import UPath

from petveil.errors import PetveilError
from petveil.storage.cohort.scans import find_cohort
from petveil.storage.paper.exclusions import read_exclusions


def causes(root, **options):
    return {scan.path: scan.unreadable for scan in find_cohort(root, **options).scans}


def test_every_file_that_may_hold_an_image_gets_a_row(tmp_path, make):
    named = {
        "a.VTK": "ITK",
        "a.zraw": "no header",
        "a.mhd": "not a MetaImage",
        "a.v": "ECAT",
        "a.PAR": "PAR/REC",
        "a.jpg": "picture",
    }
    named |= {"a.tar.gz": "unpack", "a.npy": "array", "a.pdf": "document", "a.xyz": "not know", "blob": "not know"}
    named |= {"alone.hdr": "other half", "one/a.dcm": "cut short"}
    litter = [".DS_Store", "._ct.nii", "__MACOSX/ct.nii", "Thumbs.db", "out/cohort/ct.nii"]
    make(tmp_path, [*named, *litter, "README", "notes.txt", "ct.NII.GZ", ".hidden/ct.nii"])
    make(tmp_path, {f"series/1.2.840.{n}": bytes(128) + b"DICM" for n in range(5)})
    (tmp_path / "gone.nii").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.nii")
    found = causes(tmp_path, exclude=tmp_path / "out")
    assert (found.pop("ct.NII.GZ"), found.pop(".hidden/ct.nii")) == (None, None)
    named |= {f"series/1.2.840.{n}": "cut short" for n in range(5)} | {"gone.nii": "link", "pipe.nii": "pipe"}
    assert found.keys() == named.keys()
    assert all(named[path] in cause for path, cause in found.items())
    assert find_cohort(tmp_path).others == ["README", "notes.txt"]


def test_a_folder_that_cannot_be_listed_gets_a_row(tmp_path, make, monkeypatch):
    def scandir(folder, real=os.scandir):
        if str(folder).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return real(folder)

    make(tmp_path, ["ct.nii", "locked/ct.nii"])
    monkeypatch.setattr(os, "scandir", scandir)  # Permissions would not stop root.
    assert "Permission denied" in causes(tmp_path)["locked"]


def test_links_are_followed_once(tmp_path, make):
    make(tmp_path, ["in/p1/ct.nii", "far/ct.nii", "out/cohort/ct.nii", "beside.nii"])
    links = {"p2": "../far", "a_twin": "p1", "p1/loop": "..", "up": "..", "result": "../out/cohort"}
    for link, target in links.items():
        (tmp_path / "in" / link).symlink_to(target)
    assert causes(tmp_path / "in", exclude=tmp_path / "out") == {"p1/ct.nii": None, "p2/ct.nii": None}


def test_a_pair_and_its_sidecar_share_a_stamp_that_follows_each(tmp_path, make):
    files = ["CT.HDR", "CT.IMG", "CT.json"]
    make(tmp_path, [*files, "other.nii"])
    stamps = set()
    for path in files:
        (tmp_path / path).write_text("new")
        os.utime(tmp_path / path, (1, 1))
        cohort = pickle.loads(pickle.dumps(find_cohort(tmp_path / "CT.IMG")))
        header, image = cohort.scans
        assert (cohort.layout, header.parts, header.sidecar) == ("file", ("CT.HDR", "CT.IMG"), "CT.json")
        assert (header.parts, header.stamp) == (image.parts, image.stamp)
        assert header.modified > time.time() - 60
        stamps.add(header.stamp)
    assert len(stamps) == 3


@pytest.mark.parametrize("files", [[], ["notes.txt", "a.xyz"], {"manifest.csv": "path,patient\nct.nii,1"}])
def test_a_cohort_without_images_stops_the_run(tmp_path, make, files):
    with pytest.raises(PetveilError, match="mounted"):
        find_cohort(make(tmp_path, files))
    with pytest.raises(PetveilError, match="no such file"):
        find_cohort(tmp_path / "typo")


def test_a_cohort_of_links_into_a_failed_mount_stops_the_run(tmp_path):
    (tmp_path / "p1").symlink_to("unmounted/p1")
    (tmp_path / "p2_ct.nii").symlink_to("unmounted/p2_ct.nii")
    with pytest.raises(PetveilError, match=r"p1: it is a link.*mounted"):
        find_cohort(tmp_path)


@pytest.mark.parametrize(
    "table",
    [
        "path,patient,study,modality\na/x.nii,007,1,CT\n../y.nii,007,1,PT\ngone.nii,8,1,CT\n",
        "Our scans\n\nPatient ID;Visit;File Name;Modality\n007;1;.\\a\\x.nii;ct\n007;1;../y.nii;Pet\n8;1;gone.nii;CT",
        "subject\tCT path\tPET\tlabel\n007\t{root}/a/x.nii\t../y.nii\tsick\n8\tgone.nii\tNA\tn/a\n",
    ],
)
@pytest.mark.parametrize("key", [None, b"k" * 32])
def test_manifests(tmp_path, make, release, table, key):
    make(tmp_path, {"in/a/x.nii": b"", "y.nii": b"", "in/list.csv": table.format(root=tmp_path / "in")})
    assert [
        (s.path, s.patient, s.study, s.claimed, bool(s.unreadable)) for s in find_cohort(tmp_path / "in/list.csv").scans
    ] == [
        ("../y.nii", "007", "1", "PET", False),
        ("a/x.nii", "007", "1", "CT", False),
        ("gone.nii", "8", "1", "CT", True),
    ]
    paths, _ = release(tmp_path / "in/list.csv", tmp_path / "out", key)
    assert all((tmp_path / "out" / path).resolve().is_relative_to(tmp_path / "out") for path in paths.values())
    again = find_cohort(tmp_path / "out/manifest.csv").scans
    assert sorted(scan.claimed for scan in again) == ["CT", "PET"]
    assert len({(scan.patient, scan.study) for scan in again}) == 1


@pytest.mark.parametrize(
    "row",
    ["Anna\xa0Mu\u0308ller,1.0,PET", "anna  müller\0,1E+00,ＰＥＴ", "Anna Müller\u200b,１,pet."],
)
def test_a_patient_and_study_are_the_same_however_they_are_typed(tmp_path, make, row):
    header = "path,patient,study,modality\n"
    make(tmp_path, {"a.nii": b"", "b.nii": b"", "manifest.csv": f"{header}a.nii,Anna Müller,1,CT\n{header}b.nii,{row}"})
    found = [(scan.patient, scan.study, scan.claimed) for scan in find_cohort(tmp_path).scans]
    assert found == [("Anna Müller", "1", "CT"), ("Anna Müller", "1", "PET")]


def test_exclusions_match_names_from_a_mac_and_dates_from_a_workbook(tmp_path, make):
    cohort = find_cohort(make(tmp_path / "in", ["Mu\u0308ller/2021-03-04/ct.nii", "Mu\u0308ller/2022-01-01/ct.nii"]))
    book = openpyxl.Workbook()
    book.active.append(["Patient", "Date"])
    book.active.append(["Müller", datetime(2021, 3, 4)])
    book.save(tmp_path / "out.xlsx")
    assert read_exclusions(tmp_path / "out.xlsx", cohort.scans, str) == {("Mu\u0308ller", "2021-03-04")}


@pytest.mark.parametrize(
    ("title", "claimed"),
    [
        ("Lesion mask", ["label"]),
        ("tumor_path", ["label"]),
        ("Ground truth", ["label"]),
        ("CT resampled", ["CT"]),
        ("copied from", []),
    ],
)
def test_a_column_of_files_may_have_a_longer_title(tmp_path, make, title, claimed):
    make(tmp_path, {"list.csv": f"patient,ct,pet,tumor_site,{title}\n1,a.nii,b.nii,oral/nasal,c.nii.gz", "a.nii": b""})
    assert [scan.claimed for scan in find_cohort(tmp_path / "list.csv").scans] == ["CT", "PET", *claimed]


def test_a_column_that_only_refers_to_a_file_changes_nothing(tmp_path, make):
    rows = "1,a,1a.nii,1a.nii,atlas.nii,negative\n1,b,1b.nii,1a.nii,atlas.nii,t.nii\n2,a,2.nii,2.nii,atlas.nii,"
    make(tmp_path, {"list.csv": f"patient,study,ct,baseline_ct,atlas_mask,tumor\n{rows}", "1a.nii": b""})
    found = {scan.path: scan.patient + scan.study for scan in find_cohort(tmp_path / "list.csv").scans}
    assert found == {"1a.nii": "1a", "1b.nii": "1b", "t.nii": "1b", "2.nii": "2a"}


def test_excel_manifest_with_absolute_paths(tmp_path, make):
    make(tmp_path, ["far/ct.nii", "in/x.txt"])
    book = openpyxl.Workbook()
    book.active.append(["Patient", "Path"])
    book.active.append([12, str(tmp_path / "far/ct.nii")])
    book.save(tmp_path / "in/list.xlsx")
    cohort = find_cohort(tmp_path / "in/list.xlsx")
    assert [(cohort.root / s.path, s.patient, s.claimed) for s in cohort.scans] == [
        (tmp_path / "far/ct.nii", "12", "CT")
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,age\na,3", "needs the columns"),
        ("path,patient\nct.nii,1\nct.nii,2", "lines 2 and 3"),
        ("path,patient\nct.nii,", "line 2: the patient is empty"),
        ("path,patient\nct.nii,#N/A", "line 2: the patient is '#N/A'"),
        ("path,patient\nct.nii,1.23457E+11", "line 2: .* rounded"),
        ("path,patient\ns3://bucket/ct.nii,1", "outside"),
    ],
)
def test_bad_manifests(tmp_path, make, table, message):
    with pytest.raises(PetveilError, match=message):
        find_cohort(make(tmp_path, {"list.csv": table, "ct.nii": b""}) / "list.csv")


def test_an_object_store_is_read_like_a_folder(tmp_path, make):
    root = UPath(f"memory:///{tmp_path.name}/in")
    for path in ["p1/ct.nii", "p1/x.nii", "p1/._x.nii", "out/ct.nii"]:
        (root / path).write_bytes(b"0")
    (root / "p1/x.json").write_text('{"Modality": "PT"}')
    scans = find_cohort(root, exclude=root / "out").scans
    assert [(s.path, s.patient, s.claimed) for s in scans] == [("p1/ct.nii", "p1", "CT"), ("p1/x.nii", "p1", "PET")]
    (root / "p1/ct.nii").write_bytes(b"00")
    assert find_cohort(root / "p1/ct.nii").scans[0].stamp != scans[0].stamp


def test_finding_a_cohort_loads_no_heavy_library():
    code = "import sys, petveil.storage.cohort.scans; assert not {'numpy', 'nibabel', 'openpyxl'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)

"""Released names hold fields and pseudonyms alone, and stay as they are while a cohort changes."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from upath import UPath

from petveil.errors import PetveilError
from petveil.storage.cohort import guessed_manifest, vocabulary
from petveil.storage.cohort.guessed_manifest import write_guessed_manifest
from petveil.storage.cohort.scans import find_cohort
from petveil.storage.release.earlier_names import lasting_names
from petveil.storage.release.pseudonyms import released_names, released_paths

KEY = b"k" * 32
SURNAMES = "Hu Anat Val Bone Soft Reg Raw Roi Sul Bold Flair Lung Colon Head Heart Small Water Way Fet Test Trace Real"


def paths_in(where, earlier=None):
    cohort = find_cohort(where)
    paths = released_paths(cohort, KEY, earlier or {})
    return {scan.path: paths[scan.id] for scan in cohort.scans}


def pseudonyms_in(where, earlier=None):
    cohort = find_cohort(where)
    names = released_names(cohort, KEY, earlier or {})
    return {scan.path: names[scan.id] for scan in cohort.scans}


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "study",
    [
        "{}_Wei_pet {}_Wei_mask",
        "Wei_{}_pet Wei_{}_mask Wei_{}",
        "pet_{}_Wei mask_{}_Wei",
        "{}_pet {}_mask",
        "{}/pet {}/mask",
        "{}/Wei/pet",
        "pet/{} masks/{}",
        "p1/{}_pet p1/{}_mask",
        "p1/{}",
        "{}/PETCT_0a/x/{}_SUV {}/PETCT_0a/x/{}_SEG",
        "{}/sub-1/pet/sub-1_acq-{}_{}_pet {}/sub-1/{}/sub-1_{}",
        "sub-{}/pet/sub-{}_desc-{}_mask derivatives/{}/sub-{}/{}_mask",
        "{}/imagesTr/{}_0000 {}/labelsTr/{}",
    ],
)
def test_no_surname_is_released_whatever_else_it_means(tmp_path, make, study, listed):
    for name in SURNAMES.split():
        files = [f"{stem}.nii" for stem in study.replace("{}", name).split()]
        make(tmp_path / name, files)
        if listed:
            make(tmp_path / name, {"manifest.csv": "path,patient\n" + "".join(f"{file},7\n" for file in files)})
        for path in paths_in(tmp_path / name).values():
            assert not re.search(rf"(?<![a-z]){name}(?![a-z])", path.replace("/anat/", "/"), re.IGNORECASE), files


def test_no_word_for_anatomy_is_released_as_a_patients_name(tmp_path, make):
    names = [word.title() for word in vocabulary.ORGANS]
    paths = paths_in(make(tmp_path, [f"{name}_Wei_{kind}.nii" for name in names for kind in ("ct", "mask")]))
    assert all(re.fullmatch(r"pat\w{12}[_/](ct|mask)(_part\w{8})?\.nii", path) for path in paths.values())


def test_standard_layouts_keep_the_paths_of_release_0_2(tmp_path, make):
    given_by_0_2 = {
        "Dataset001_Mine/imagesTr/a_0001.nii":
            "Dataset001_part471f683d/imagesTr/pat8663f565930b_0001.nii",
        "FDG-PET-CT-Lesions/PETCT_0a/01-02-2003-Neck-12345/CTres.nii":
            "FDG-PET-CT-Lesions/PETCT_3e824d782b2c/studyf77efc5c/CTres.nii",
        "PETCT_0b/2003-01-02/totalseg/skull.nii":
            "PETCT_c6e83f3437a2/study80c3d086/totalseg/skull.nii",
        "PETCT_0b/x/SEG.nii":
            "PETCT_c6e83f3437a2/studyc1a07360/SEG.nii",
        "anna/ct.nii":
            "pata70d99c17750/ct.nii",
        "derivatives/freesurfer/sub-a/mri/aseg.nii":
            "derivatives/part2dc98ace/sub-a94890dbff57/mri/aseg.nii",
        "derivatives/tool/sub-a/anat/sub-a_desc-brain_mask.nii":
            "derivatives/part32bff398/sub-a94890dbff57/anat/sub-a94890dbff57_desc-brain_mask.nii",
        "imagesTr/psma_0a1b2c_2003-01-02_0000.nii":
            "imagesTr/psma_ed0bba597baa_6562baa9_0000.nii",
        "imagesTs/CHUM-001__PT.nii":
            "imagesTs/pat222788f02678__PT.nii",
        "labels/p2.nii":
            "labels/pat51021466b30b.nii",
        "p1_baseline_pet.nii":
            "pat7a3e0bd1a545_studyc5634187_pet.nii",
        "sub-a/anat/sub-a_acq-mine_T1w.nii":
            "sub-a94890dbff57/anat/sub-a94890dbff57_acq-045408c8_T1w.nii",
        "sub-a/ses-1/pet/sub-a_ses-1_trc-FDG_rec-acdyn_run-1_pet.nii":
            "sub-a94890dbff57/ses-f4cb031c/pet/sub-a94890dbff57_ses-f4cb031c_trc-FDG_rec-acdyn_run-1_pet.nii",
    }  # fmt: skip
    assert paths_in(make(tmp_path, list(given_by_0_2))) == given_by_0_2


WORDS = st.sampled_from(["ct", "CT", "pet", "mask", "Hu", "res", "anna", "p1", "baseline", "liver", "fdg", "images"])
STEMS = st.lists(st.tuples(WORDS, st.sampled_from("/_-")), min_size=1, max_size=4)


@settings(derandomize=True)
@given(st.lists(STEMS.map(lambda pairs: "".join(map("".join, pairs))[:-1] + ".nii"), min_size=2, max_size=10))
def test_no_two_files_share_a_path_or_need_each_other_to_differ(tmp_path_factory, make, files):
    paths = paths_in(make(tmp_path_factory.mktemp("in"), files))
    assert len(set(paths.values())) == len(paths)
    assert not any(len(re.findall("_part", path)) > 1 for path in paths.values())


def test_a_path_stays_when_files_that_would_take_it_arrive(tmp_path, make):
    before = paths_in(make(tmp_path, ["p1/ct.nii", "p1/pet_late.nii", "p1/masks/liver.nii"]))
    assert (
        before.items() < paths_in(make(tmp_path, ["p1/CT.nii", "p1_ct.nii", "p1/pet_early.nii", "ct/p1.nii"])).items()
    )


def test_a_patient_who_was_split_keeps_both_pseudonyms(tmp_path, make):
    files = [f"Task {task}/CHUM-001/CHUM-001__PT.nii" for task in (1, 3)]
    earlier = {file: (file.rpartition("/")[0], "") for file in files}
    new = ["Task 3/CHUM-001/CHUM-001__CT.nii", "Task 3/CHUM-001/followup/pet.nii"]
    names = lasting_names(find_cohort(make(tmp_path, files + new)), earlier)
    assert names == earlier | {new[0]: ("Task 3/CHUM-001", ""), new[1]: ("Task 3/CHUM-001", "followup")}
    assert lasting_names(find_cohort(tmp_path), names) == names


def test_a_correction_joins_patients_but_a_confirmation_moves_nobody(tmp_path, make):
    earlier = {f"Task {task}/CHUM-001/pet.nii": (f"Task {task}/CHUM-001", "") for task in (1, 3)}
    earlier |= {"anna/ct.nii": ("anna", ""), "ann/pet.nii": ("ann", ""), "bob/ct.nii": ("bob", "")}
    write_guessed_manifest(find_cohort(make(tmp_path / "in", list(earlier))), tmp_path)
    table = tmp_path / guessed_manifest.NAME
    assert lasting_names(find_cohort(table), earlier) == earlier
    table.write_bytes(table.read_bytes().replace(b",ann,", b",anna,").replace(b",bob,", b",Robert,"))
    assert lasting_names(find_cohort(table), earlier) == earlier | {"ann/pet.nii": ("anna", "")}


def test_people_who_were_merged_no_longer_share_a_pseudonym(tmp_path, make):
    earlier = dict.fromkeys(["Anat/pet.nii", "Hu/pet.nii"], ("in", "")) | {"Hu_Li_pet.nii": ("Li", "")}
    cohort = find_cohort(make(tmp_path, [*earlier, "Hu_Li_ct.nii", "Li_ct.nii"]))
    names = lasting_names(cohort, earlier)
    assert {path: patient for path, (patient, _) in names.items()} == {
        "Anat/pet.nii": "in",
        "Hu/pet.nii": "Hu",
        "Hu_Li_pet.nii": "Li",
        "Hu_Li_ct.nii": "Li",
        "Li_ct.nii": "Li#2",
    }
    assert lasting_names(cohort, names) == names
    assert len({path[:15] for path in paths_in(tmp_path, earlier).values()}) == 4


@pytest.mark.parametrize(
    ("files", "guessed"),
    [
        (["anna/ct.nii"], True),
        (["PETCT_0a/x/CT.nii", "notes.pdf"], False),
        (["sub-1/pet/sub-1_pet.nii"], False),
        (["imagesTr/a_0000.nii"], False),
        (["imagesTr/a_0000.nii", "imagesTs/a_0000.nii"], True),
        ({"anna/ct.nii": b"", "manifest.csv": "path,patient\nanna/ct.nii,1"}, False),
    ],
)
def test_a_guess_is_called_one(tmp_path, make, files, guessed):
    assert find_cohort(make(tmp_path, files)).guessed == guessed


@pytest.mark.parametrize("remote", [False, True])
def test_a_confirmed_guess_gives_the_same_release(tmp_path, make, remote):
    top = UPath(f"memory:///{tmp_path.name}") if remote else tmp_path
    root = make(top / "in", ["=Müller/ct.nii", "007_baseline_pet.nii", "007_week2_pet.nii", "Hu/pet.nii", "Hu/x.nii"])
    write_guessed_manifest(find_cohort(root), top / "out")
    table = top / "out" / guessed_manifest.NAME
    assert not find_cohort(table).guessed
    assert (pseudonyms_in(table), paths_in(table)) == (pseudonyms_in(root), paths_in(root))


def test_the_guess_follows_the_cohort_until_it_is_edited(tmp_path, make):
    root, table = make(tmp_path / "in", ["anna/ct.nii"]), tmp_path / guessed_manifest.NAME
    write_guessed_manifest(find_cohort(root), tmp_path)
    write_guessed_manifest(find_cohort(make(root, ["bob/ct.nii"])), tmp_path)
    assert table.stat().st_mode & 0o777 == 0o600
    table.write_bytes(edited := table.read_bytes().replace(b",bob,", b",anna,"))
    write_guessed_manifest(find_cohort(make(root, ["cy/ct.nii"])), tmp_path)
    assert (table.read_bytes(), find_cohort(table).patients) == (edited, {"anna"})
    table.write_bytes(edited + b"cy/ct.nii,cy,,CT,/elsewhere\r\n")
    with pytest.raises(PetveilError, match="lines 2 and 4: cohort_folder"):
        find_cohort(table)


def test_a_file_that_holds_no_scan_makes_no_patient(tmp_path, make):
    strays = ["consent.pdf", "docs/flow.png", "anna/report.pdf", "notes.xyz"]
    cohort = find_cohort(make(tmp_path, ["anna/ct.nii", "bob/ct.nrrd", *strays]))
    assert cohort.patients == {"anna", "bob"}
    assert [scan.patient for scan in cohort.scans if scan.path == "anna/report.pdf"] == ["anna"]
    assert len(set(paths_in(tmp_path).values())) == 6

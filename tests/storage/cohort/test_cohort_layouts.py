"""Each layout is read as its owner means it, and is read the same way once released under pseudonyms."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from petveil.errors import PetveilError
from petveil.stages.audit.mask_names import Meaning, marks_lesions, meaning_of
from petveil.storage.cohort.scans import ScanFile, find_cohort
from petveil.storage.release.key import load_key
from petveil.storage.release.pseudonyms import released_paths

CHANNELS = {"dataset.json": {"channel_names": {"0": "SUV", "1": "CT"}, "labels": {"background": 0, "Anna": 1}}}
MANIFEST = {"manifest.csv": "path,patient,study,modality\nBob/a.nii.gz,=Anna,2003,PT\nb.nii.gz,=Anna,2003,ct"}
# The layout, other files, and for each scan: path without .nii.gz | patient | study | claim
CASES = {
    "autopet": ("AutoPET", {}, """
        FDG/PETCT_0a1b/01-02-2003-Anna  é/CT | PETCT_0a1b | 01-02-2003-Anna  é | CT
        FDG/PETCT_0a1b/01-02-2003-Anna  é/CTres | PETCT_0a1b | 01-02-2003-Anna  é | CT
        FDG/PETCT_0a1b/01-02-2003-Anna  é/SEG | PETCT_0a1b | 01-02-2003-Anna  é | label
        FDG/PETCT_0a1b/=<b>/SUV | PETCT_0a1b | =<b> | PET
        FDG/PETCT_0c/=<b>/PET_Anna | PETCT_0c | =<b> | PET"""),
    "bids": ("BIDS", {}, """
        sub-Anna/ses-2003/pet/sub-Anna_ses-2003_trc-FDG_rec-Anna_run-2003_pet | sub-Anna | ses-2003 | PET
        sub-Anna/ses-2003/ct/sub-Anna_ses-2003_ct | sub-Anna | ses-2003 | CT
        sub-Anna/ses-b/anat/sub-Anna_ses-b_UNIT1 | sub-Anna | ses-b | MR
        derivatives/Anna/sub-Anna/ses-b/pet/sub-Anna_ses-b_desc-Bob_mask | sub-Anna | ses-b | label
        sub-Bob/anat/sub-Bob_Anna-Bob_CT2 | sub-Bob | | CT"""),
    "two bids sets": ("BIDS", {}, """
        Anna/sub-01/pet/sub-01_pet | Anna/sub-01 | | PET
        Bob/sub-01/pet/sub-01_pet | Bob/sub-01 | | PET"""),
    "nnunet": ("nnU-Net", CHANNELS, """
        imagesTr/Anna_1_0000 | Anna_1 | | PET
        imagesTr/Anna_1_0001 | Anna_1 | | CT
        labelsTr/Anna_1 | Anna_1 | | label
        imagesTs/Anna_1_0001 | Ts/Anna_1 | | CT
        imagesTr/fdg_0a1b2c_01-02-2003-PET-CT Anna_0000 | fdg_0a1b2c | 01-02-2003-PET-CT Anna | PET
        imagesTr/psma_0a1b2c_2003-01-02_0001 | psma_0a1b2c | 2003-01-02 | CT
        imagesTr/psma_0a1b2c_2003-05-06_0001 | psma_0a1b2c | 2003-05-06 | CT"""),
    "decathlon": ("nnU-Net", {"dataset.json": {"modality": {"0": "CT"}}}, """
        imagesTr/Anna_0000 | Anna_0000 | | CT
        imagesTr/Anna_0001 | Anna_0001 | | CT
        labelsTr/Anna_0001 | Anna_0001 | | label"""),
    "flat": ("folder", {"Bob.json": {"Modality": "PT"}}, """
        P01_CT | P01 | | CT
        p01-pet | P01 | | PET
        p01_pet_lesion_mask | P01 | | label
        PT_02_ct | PT_02 | | CT
        Anna__PT | Anna | | PET
        ct03 | 03 | | CT
        03pet | 03 | | PET
        Bob | Bob | | PET
        PET-CT_Bobt1_ct | Bobt1 | | CT
        p04_2003-01-02_ct | p04 | 2003-01-02 | CT
        p04_2003-01-02_suv | p04 | 2003-01-02 | PET
        p04_followup_ct | p04 | followup | CT"""),
    "by modality": ("folder", {}, """
        CT/Anna | Anna | | CT
        pet/Anna | Anna | | PET
        labels/Anna_ct | Anna | | label
        pet/Bob | Bob | | PET"""),
    "folders": ("folder", {}, """
        Anna/ct | Anna | | CT
        Anna/Anna_pet | Anna | | PET
        Bob/first/ct/image | Bob | first | CT
        Bob/first/pet/image | Bob | first | PET
        Bob/second/CT | Bob | second | CT
        p7/p7_CT_thin_2 | p7 | | CT
        p7/p7_PET_late_3 | p7 | | PET
        p8/20030102_ct | p8 | 20030102 | CT
        p8/20030506_pet | p8 | 20030506 | PET
        p9/a_ct | p9 | a | CT
        p9/a_pet | p9 | a | PET
        p9/b_ct | p9 | b | CT"""),
    "groups are not patients": ("folder", {}, """
        site1/Anna/ct | site1/Anna | | CT
        site2/Anna/pet | site2/Anna | | PET
        lymphoma/Anna_ct | lymphoma/Anna | | CT
        lymphoma/Bob_pet | lymphoma/Bob | | PET
        melanoma/p1/ct | melanoma/p1 | | CT
        trial/baseline/p1_ct | trial/p1 | baseline | CT
        trial/baseline/p2_pet | trial/p2 | baseline | PET
        baseline/p3/ct | p3 | baseline | CT
        followup/p3_ct | p3 | followup | CT"""),
    "unpacked archive": ("folder", {}, """
        upload/Anna/ct | upload/Anna | | CT
        upload/Bob/pet | upload/Bob | | PET"""),
    "almost autopet": ("folder", {}, """
        PETCT_01/ct/image | PETCT_01 | | CT
        PETCT_01/pet/image | PETCT_01 | | PET
        baseline/p2_ct | p2 | baseline | CT"""),
    "one study": ("folder", {}, """
        CT | in | | CT
        PT | in | | PET"""),
    "hecktor 2022": ("nnU-Net", {}, """
        imagesTr/Anna-001__CT | Anna-001 | | CT
        imagesTr/Anna-001__PT | Anna-001 | | PET
        labelsTr/Anna-001 | Anna-001 | | label
        imagesTs/Bob-002__PT | Bob-002 | | PET"""),
    "hecktor 2025": ("folder", {}, """
        all/training/Task 1/CHUM-001/CHUM-001__CT | all/training/CHUM-001 | | CT
        all/training/Task 1/CHUM-001/CHUM-001__PT | all/training/CHUM-001 | | PET
        all/training/Task 2/MDA-002/MDA-002__PT | all/training/MDA-002 | | PET
        all/training/Task 3/CHUM-001/CHUM-001__PT | all/training/CHUM-001 | | PET
        all/training/Task 1/case_1/ct | all/training/Task 1/case_1 | | CT
        all/training/Task 2/case_1/ct | all/training/Task 2/case_1 | | CT"""),
    "hecktor in two data sets": ("nnU-Net", {}, """
        Task01_a/imagesTr/CHUM-001__PT | CHUM-001 | | PET
        Task02_b/imagesTr/CHUM-001__PT | CHUM-001 | | PET"""),
    "dcm2niix with protocols": ("folder", {}, """
        MRN1/MRN1_NECK_20030102101112_6 | MRN1 | 20030102101112 |
        MRN1/MRN1_Thorax_20030506101112_3 | MRN1 | 20030506101112 |
        Anna/Anna_NECK_20030102101112_6 | Anna | 20030102101112 |
        Anna/Anna_Thorax_20030506101112_3 | Anna | 20030506101112 |
        A123/A123_NECK_ct | A123 | | CT
        A123/A123_Thorax_ct | A123 | | CT
        trial2/trial2_Anna_ct | trial2/trial2_Anna | | CT
        trial2/trial2_Bob_ct | trial2/trial2_Bob | | CT
        4711471_NECK_20030102101113_6 | 4711471 | 20030102101113 |
        4711471_Thorax_20030506101113_3 | 4711471 | 20030506101113 |"""),
    "names that are words": ("folder", {}, """
        Hu/pet | Hu | | PET
        Anat/ct_res | Anat | | CT
        Anat/pet | Anat | | PET
        Val/pet | Val | | PET
        Bone/baseline/pet | Bone | baseline | PET
        Hu_Wei_pet | Hu_Wei | | PET
        Wei_Anat_pet | Wei_Anat | | PET
        Wei_ct_hu | Wei | | CT
        Roi_Cohen_pet | Roi_Cohen | | PET
        Reg_pet | Reg | | PET
        RES/pet | RES | | PET
        Mr_Smith_pet | Mr_Smith | | PET
        Anna/anat/t1w | Anna | | MR
        Anna/pet | Anna | | PET"""),
    "names that are words, unpacked": ("folder", {}, """
        upload/Hu/pet | upload/Hu | | PET
        upload/Anat/pet | upload/Anat | | PET"""),
    "validation set": ("nnU-Net", CHANNELS, """
        imagesVa/Anna_0000 | Anna | | PET
        labelsVa/Anna | Anna | | label"""),
    "tcia": ("folder", {}, """
        HN/Anna/08-27-1885-NA-Neck-06980/2.0-CT WB-45678/x | HN/Anna | 08-27-1885-NA-Neck-06980 | CT
        HN/Anna/08-27-1885-NA-Neck-06980/4.0-PET AC-98765/x | HN/Anna | 08-27-1885-NA-Neck-06980 | PET
        HN/Bob/08-27-1885-NA-Neck-11111/Bob_PET_18850827101112_4 | HN/Bob | 08-27-1885-NA-Neck-11111 | PET
        PSMA-PET-CT-Lesions/PSMA_0a/01-02-2003-NA-x-12345/SUV | PSMA_0a | 01-02-2003-NA-x-12345 | PET"""),
    "dcm2niix": ("folder", {"Anna/DICOM_WB_20030102101112_2.json": {"Modality": "CT"}}, """
        Anna/DICOM_WB_20030102101112_2 | Anna | 20030102101112 | CT
        Anna/DICOM_PET_Corrected_20030102101112_4 | Anna | 20030102101112 | PET
        Anna/DICOM_PET_20030506101112_4_Eq_1 | Anna | 20030506101112 | PET
        Bob_Thorax_CT_3.0_20030102111111_2 | Bob | 20030102111111 | CT
        Bob_PET_20030102111111_4 | Bob | 20030102111111 | PET
        Anon_1_CT_19000101000000_2 | Anon_1 | 19000101000000 | CT
        Anon_2_CT_19000101000000_2 | Anon_2 | 19000101000000 | CT
        p01_CT_19010101000000_2 | p01 | 19010101000000 | CT
        p02_PET_19010101000000_5 | p02 | 19010101000000 | PET
        CT_cy_19020101000000_2 | cy | 19020101000000 | CT
        CT_di_19020101000000_2 | di | 19020101000000 | CT
        PETCT_0a1b_CT_20040102101112_2 | 0a1b | 20040102101112 | CT
        PETCT_0a1b_CT_20050102101112_2 | 0a1b | 20050102101112 | CT"""),
    "visits in sourcedata": ("BIDS", {}, """
        sourcedata/sub-01/baseline/ct | sub-01 | baseline | CT
        sourcedata/sub-01/followup/ct | sub-01 | followup | CT"""),
    "masks beside scans": ("folder", {}, """
        s0000/ct | s0000 | | CT
        s0000/segmentations/rib_left_1 | s0000 | | label
        s0000/segmentations/vertebrae_T3 | s0000 | | label
        s0000/segmentations/Anna | s0000 | | label
        Bob_ct | Bob | | CT
        Bob_mandible_mask | Bob | | label
        Bob_GTV_70 | Bob | | label
        Bob_baseline_mask | Bob | baseline | label
        lung_001_ct | lung_001 | | CT
        lung_001_seg | lung_001 | | label"""),
    "autopet with masks below": ("AutoPET", {}, """
        PETCT_0a/01-02-2003-Anna-12345/CT | PETCT_0a | 01-02-2003-Anna-12345 | CT
        PETCT_0a/01-02-2003-Anna-12345/totalseg/skull | PETCT_0a | 01-02-2003-Anna-12345 | label"""),
    "derivatives in their own style": ("BIDS", {}, """
        sub-Anna/ses-2003/pet/sub-Anna_ses-2003_pet | sub-Anna | ses-2003 | PET
        derivatives/Bob/sub-Anna/ses-2003/lesion | sub-Anna | ses-2003 | label
        derivatives/freesurfer/sub-Anna_ses-2003/mri/Anna_aseg | sub-Anna | ses-2003 | label"""),
    "archive unpacked into a folder of its name": ("folder", {}, """
        upload/upload/Anna/ct | upload/upload/Anna | | CT
        upload/upload/Bob/pet | upload/upload/Bob | | PET"""),
    "masks filed apart": ("folder", {}, """
        Anna/CT | Anna | | CT
        masks/Anna_tumor | Anna | | label
        masks/Anna_Li_seg | Anna_Li | | label
        ct/7 | 7 | | CT
        tumor/7 | 7 | |
        ground_truth/7 | 7 | |
        rtstruct/7/GTV | 7 | | label
        Bob/baseline/pet | Bob | baseline | PET
        Bob/followup/pet | Bob | followup | PET
        liver/Bob_followup | Bob | followup |"""),
    "manifest": ("manifest", MANIFEST, """
        Bob/a | =Anna | 2003 | PET
        b | =Anna | 2003 | CT
        unlisted_ct | unlisted | | CT"""),
}  # fmt: skip


def expected(table):
    rows = [[cell.strip() for cell in line.split("|")] for line in table.strip().splitlines()]
    return {f"{path}.nii.gz": (patient, study, claim or None) for path, patient, study, claim in rows}


def assert_read_alike(paths, out):
    again = {scan.path: scan for scan in find_cohort(out).scans}
    assert len(again) == len(paths)
    for names in (lambda scan: scan.patient, lambda scan: (scan.patient, scan.study)):
        links = {(names(scan), names(again[path])) for scan, path in paths.items()}
        assert len(links) == len({old for old, _ in links}) == len({new for _, new in links})
    assert {path: scan.claimed for scan, path in paths.items()} == {path: again[path].claimed for path in again}


@pytest.mark.parametrize("case", CASES)
def test_layout_before_and_after_release(case, tmp_path, make, release):
    layout, others, table = CASES[case]
    root = make(tmp_path / "in", dict.fromkeys(expected(table), b"") | others)
    cohort = find_cohort(root)
    assert {scan.path: (scan.patient, scan.study, scan.claimed) for scan in cohort.scans} == expected(table)
    assert (cohort.layout, cohort.others) == (layout, sorted(others))

    paths, extra = release(root, tmp_path / "out")
    assert_read_alike(paths, tmp_path / "out")
    assert find_cohort(tmp_path / "out").layout == layout
    assert not re.search(r"Anna|Bob|\b2003|_2003", str([*paths.values(), extra.files]))

    paths, _ = release(root, tmp_path / "kept", key=None)
    assert all(scan.path == path for scan, path in paths.items())
    assert_read_alike(paths, tmp_path / "kept")


WORDS = st.sampled_from("ct PET pt t1 mask res Anna Bob p1 P1 p2 baseline 20030102 site1 images 7 ct7 é body".split())  # noqa: SIM905
NAMES = st.builds(str.join, st.sampled_from(["_", "-", " ", "__"]), st.lists(WORDS, min_size=1, max_size=3))


@given(st.lists(st.lists(NAMES, min_size=1, max_size=4).map("/".join), min_size=1, max_size=12))
def test_any_loose_folder_is_read_alike_after_release(tmp_path_factory, make, release, stems):
    folder = tmp_path_factory.mktemp("loose")
    paths, _ = release(make(folder / "in", [f"{stem}.nii" for stem in stems]), folder / "out")
    assert_read_alike(paths, folder / "out")
    assert not re.search("Anna|Bob|20030102|é", " ".join(paths.values()))


def test_a_series_is_what_its_sidecar_says_whatever_its_protocol_is_called(tmp_path, make):
    name = "Anna/DICOM_PET_WB_20030102101112_2"
    make(tmp_path, {f"{name}.nii": b"", f"{name}.json": {"Modality": "CT"}})
    assert [scan.claimed for scan in find_cohort(tmp_path).scans] == ["CT"]


def test_masks_that_claim_nothing_or_cannot_be_read_are_of_their_scans_patient(tmp_path, make):
    files = {"Anna": ["Anna/ct.nii", "Anna/body.nii", "Anna/dose.nii", "Anna/PTV_70.nrrd", "Anna/x.nrrd"]}
    files |= {"Bob": ["Bob_ct.nii", "Bob_tumor.nii"], "Bob_Li": ["Bob_Li.nii"]}
    cohort = find_cohort(make(tmp_path, [path for paths in files.values() for path in paths]))
    assert {s.path: s.patient for s in cohort.scans} == {path: who for who, paths in files.items() for path in paths}


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("p1/segmentations/rib_left_1", "rib_left_1"),
        ("p1/p1_mandible_mask", "mask_mandible_X"),
        ("p1/Anna_Colon_mask", "mask_X"),
        ("p1/Colon_ct", "ct_X"),
        ("p1/Parotid_L", "Parotid_L"),
        ("p1/p1_Parotid_L", "Parotid_L_X"),
        ("p1/mumap", "mumap"),
        ("p1/late PSMA-1007 PET NAC", "pet_psma1007_nac_X"),
        ("p1/liver_4711", "X"),
        ("Colon/Colon_mask", "mask_X"),
        ("Lung/Lung_mask", "mask_X"),
    ],
)
def test_a_mask_keeps_its_structures_name_but_never_a_patients(tmp_path, make, release, path, name):
    scan = f"{path.partition('/')[0]}/pet.nii"
    paths, _ = release(make(tmp_path / "in", [scan, f"{path}.nii"]), tmp_path / "out")
    (released,) = (new for old, new in paths.items() if old.path != scan)
    assert re.sub("part[0-9a-f]{8}", "X", released.rpartition("/")[2]) == f"{name}.nii"


def named(path):
    return ScanFile("", f"{path}.nii.gz", (), "p01", "", None, "", 0, None, None)


@pytest.mark.parametrize(
    ("are_lesions", "paths"),
    [
        (True, "SEG wholebody_seg skin_lesion GTVp PTV70 bonemets_MTV liverTumor CHUM-001/CHUM-001 lesions/a"),
        (True, "bone_metastases labelsTr/liver labelsVa/a labelsTr/psma_0198face94fbb95f_2020-05-09"),
        (False, "skull p01_teeth_seg eye1 lesions/mandible masseter_left vertebrae_C1"),
        (False, "mask larynx_12 p01_lung_mask lymph_nodes Anna/Anna tongue_roi oropharynx_gt parotid_mask"),
    ],
)
def test_which_masks_are_named_for_lesions(are_lesions, paths):
    assert [path for path in paths.split() if marks_lesions(named(path)) != are_lesions] == []


@pytest.mark.parametrize(
    ("meaning", "paths"),
    [
        (Meaning.LESION, "skin_lesion GTVp PTV70 liverTumor nose_metastasis"),
        (Meaning.ORGAN, "teeth eye1 p01_mandible masseter_left Parotid_L"),
        (Meaning.LAYER, "skull skin_mask p01_bone_seg body"),
        (Meaning.UNKNOWN, "mask SEG skin_melanoma_mask lip_scc eye_melanoma tongue_roi larynx_12 nose_bcc eye_mask"),
    ],
)
def test_a_files_name_shows_anatomy_only_if_it_says_nothing_else(meaning, paths):
    found = {path: meaning_of(named(path), 1.0, is_only_label=True) for path in paths.split()}
    assert found == dict.fromkeys(found, meaning)


@pytest.mark.parametrize(
    ("labels", "meanings"),
    [
        ({"background": 0, "Cochlea_L": 2, "Nose": 1}, "ORGAN UNKNOWN"),
        ({"0": "background", "2": "SCC", "1": "Eye_L"}, "ORGAN UNKNOWN"),
        ({"background": 0, "lips": 1, "GTVp": 2}, "ORGAN LESION"),
        ({"background": 0, "tongue": [1, 2], "tongue carcinoma": [2]}, "ORGAN LESION"),
        ({"background": 0, "skull": "1", "ignore": 10**9}, "LAYER UNKNOWN"),
        (["nose"], "UNKNOWN UNKNOWN"),
    ],
)
def test_dataset_json_says_what_each_label_marks(tmp_path, make, labels, meanings):
    files = {"imagesTr/a_0000.nii": b"", "labelsTr/a.nii": b"", "dataset.json": {"labels": labels}}
    image, label = find_cohort(make(tmp_path, files)).scans
    assert image.structures == ()
    assert [meaning_of(label, value, is_only_label=False).name for value in (1.0, 2.0)] == meanings.split()


def test_images_folder_as_the_cohort(tmp_path, make, release):
    make(tmp_path / "in", {"imagesTr/a_0000.nii.gz": b"", "imagesTr/a_0001.nii.gz": b""} | CHANNELS)
    paths, _ = release(tmp_path / "in/imagesTr", tmp_path / "out")
    assert [(scan.patient, scan.claimed) for scan in paths] == [("a", "PET"), ("a", "CT")]
    assert_read_alike(paths, tmp_path / "out")


def test_pseudonyms_depend_on_the_key_and_not_on_other_patients(tmp_path, make):
    few = find_cohort(make(tmp_path, ["p2/visit1/ct.hdr", "p2/visit1/ct.img"]))
    more = find_cohort(make(tmp_path, ["p1/visit1/ct.nii", "p3/visit1/ct.nii"]))
    key = load_key(tmp_path / "key")
    assert released_paths(few, key).items() < released_paths(more, load_key(tmp_path / "key")).items()
    assert not set(released_paths(few, key).values()) & set(released_paths(few, load_key(tmp_path / "other")).values())
    header, image = released_paths(few, key).values()
    assert re.fullmatch(r"pat\w{12}/study\w{8}/ct\.hdr", header)
    assert image == header.replace(".hdr", ".img")
    assert len({path.split("/")[1] for path in released_paths(more, key).values()}) == 3
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "key": "ab"}', '{"format": 2}'])
def test_a_damaged_key_is_never_replaced(tmp_path, content):
    (tmp_path / "key").write_text(content)
    with pytest.raises(PetveilError, match="restore it"):
        load_key(tmp_path / "key")
    assert (tmp_path / "key").read_text() == content

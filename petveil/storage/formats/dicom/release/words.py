"""Reduce a description or a structure's name to words that name nobody."""

import re

MOST_DIGITS = 4

_SCANS = """ct pet pt mr mri nm spect suv ac nac ctac mrac wb whole body wholebody total axial ax tra transverse coronal
    cor sagittal sag oblique static dynamic gated delayed early late recon corrected uncorrected attenuation osem psf
    tof fbp qclear bsrem low dose ld ldct contrast native arterial venous portal pre post soft tissue standard std thin
    thick mm min sec kv flair dwi adc dti mprage spgr tse fse gre epi stir dixon vibe bold perfusion fat water in
    out phase rest stress planning plan segmentation structure set mask image localizer series and of fdg psma fet flt
    fdopa fmiso fapi fluoride naf dotatate dotatoc dotanoc choline fluciclovine florbetapir florbetaben flutemetamol
    flortaucipir pib raclopride methionine ammonia fluorodeoxyglucose fluorine gallium carbon oxygen nitrogen copper
    zirconium rubidium iodine yttrium technetium lutetium ga tc lu zr cu rb gadolinium iohexol iodixanol iopamidol
    intravenous oral route recumbent supine prone headfirst feet first source for processing operation"""
#: With TG-263's short forms.
_ANATOMY = """gtv gtvp gtvn gtvt gtvm ctv ctvp ctvn ptv ptvp ptvn itv igtv ictv prv mtv oar roi voi lesion lesions
    tumor tumour mass neoplasm metastasis met mets node nodes nodule ln lymph primary edema necrosis cyst boost high mid
    eval opt external patient outline skin bolus couch support marker isocenter cavity cav left right lt rt upper lower
    middle sup inf ant med lat superior inferior anterior posterior medial lateral head neck headneck brain brainstem
    stem cerebellum cerebrum hippocampus pituitary thalamus lobe frontal temporal parietal occipital eye eyes lens
    retina cornea optic nrv nerve chiasm cochlea ear nose nasal lips lip oral mouth tongue teeth mandible maxilla skull
    sinus parotid parotids glnd gland submand submandibular sublingual lacrimal thyroid larynx pharynx nasopharynx
    oropharynx hypopharynx glottis musc muscle constrict masseter esophagus trachea bronchus carina brachial plex plexus
    spinal cord canal spine cspine tspine lspine vb vertebra vertebrae cauda equina chest wall chestwall thorax breast
    lung lungs lul lll rul rml rll heart atrium ventricle pericardium aorta artery vein vena cava carotid pulmonary
    great ves mediastinum rib ribs sternum clavicle scapula shoulder humerus arm abdomen liver spleen stomach pancreas
    gallbladder duodenum jejunum ileum bowel bag small large colon sigmoid rectum anus anal kidney kidneys adrenal
    ureter urethra bladder prostate seminal sem vesicle penile bulb testis uterus cervix ovary vagina pelvis pelvic
    sacrum hip iliac femur femoral thigh knee leg foot extremity bone bones marrow blood pool background organ
    anatomical morphologically altered abnormal physical object"""
WORDS = frozenset(_SCANS.split()) | frozenset(_ANATOMY.split())
#: These count only beside a digit, as in T1w, 3D, L5 and Br40f, since alone they may be initials.
_WITH_DIGITS = frozenset({"t", "w", "d", "c", "l", "s", "f", "b", "br", "i", "m"})
_SIDES = frozenset({"l", "r"})

_TOKENS = re.compile(r"[^\W_]+")
_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words_in(text: str) -> frozenset[str]:
    return frozenset(_TOKENS.findall(text.lower()))


def known_words(text: str, forbidden: frozenset[str] = frozenset()) -> str:
    """Words keep their spelling. Numbers go unless they are too few for a date. `forbidden` is the patient's own."""
    kept = [token for token in _TOKENS.findall(text) if token.lower() not in forbidden and _is_known(token)]
    numbers = [token for token in _TOKENS.findall(text) if token.isdigit()]
    if len(numbers) > 1 or all(map(str.isdigit, kept)):
        kept = [token for token in kept if not token.isdigit()]
    if sum(map(str.isdigit, "".join(kept))) > MOST_DIGITS:
        kept = [token for token in kept if token.isalpha()]
    return ("_" if "_" in text and " " not in text else " ").join(kept)


def _is_known(token: str) -> bool:
    if not token.isascii() or re.search(r"[0-9]{3}", token):
        return False
    allowed = _SIDES if token.isalpha() else _WITH_DIGITS
    runs = re.findall(r"[A-Za-z]+", token)
    return all(
        run.lower() in WORDS or run.lower() in allowed or all(part.lower() in WORDS for part in _PARTS.findall(run))
        for run in runs
    )

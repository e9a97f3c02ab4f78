"""Read a file or folder name: which words say what the image is, and which say whose it is."""

import re
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from petveil.storage.cohort.vocabulary import LESIONS, MASKS, ORGANS, QUALIFIERS, USUAL_TARGETS
from petveil.terms import Modality

_CLAIM_WORDS = {
    Modality.CT: "ct ctres cect ncct ldct cbct ctac acct",
    Modality.PET: "pet suv suvbw sul suvlbm suvr petres petac petnac",
    Modality.MR: "mr mri t1w t2w t1c t1ce t1n t2f flair mprage mp2rage dwi adc bold pdw swi t2starw",
    Modality.LABEL: " ".join(MASKS),
}
CLAIMS = {word: claim for claim, words in _CLAIM_WORDS.items() for word in words.split()}
# Beside a word that is sure, these are a patient's prefix or a time point.
WEAK_CLAIMS = {"pt": Modality.PET, "t1": Modality.MR, "t2": Modality.MR}
# What a released cohort has in place of a word that names neither patient nor study.
PART = re.compile(r"part[0-9a-f]{8}")
# Words that tell one file of a study from another, and never one patient from another.
NEUTRAL = re.compile(
    r"petct|petmri?|res|resampled|reg|registered|coreg|aligned|crop|cropped|orig|original|raw|normalized|hu|bqml"
    r"|ac|nac|fdg|psma|wb|wholebody|static|dynamic|osem|psf|tof|soft|bone|contrast|axial|[34]d|\d\d?mm|b\d\df|nii"
    r"|nifti|niftis|image|images|img|imgs|imaging|volume|volumes|vol|scan|scans|data|dataset|defaced|anat"
    rf"|mumap|dicom|images(t[rs]|val?)|{PART.pattern}"
)
# Words above that are also people's names. All but the first two are taken for one only when written like one.
NAME_LIKE = re.compile(r"(?i:hu|anat)|Reg|Res|Raw|Soft|Bone|Crop|Vol|Nii|Ac|Nac|Tof|Orig|Gt|Mr|Roi|Sul|Bold|Flair")
# Folders that hold many patients.
GROUP = re.compile(
    r"(site|cent(er|re)|hospital|batch|fold|group|cohort|split|scanner)([\W_].*|\d*|[a-z])|task[\W_]?\d+"
    r"|train(ing)?|test(ing)?|val|valid(ation)?|patients|subjects|cases|controls|derivatives|sourcedata|export|(19|20)\d\d",
    re.IGNORECASE,
)
PATIENT = re.compile(r"(p|pt|pat|patient|sub|subj|subject|case|id|anon|mrn|petct)[\W_]?\d.*|sub-.+", re.IGNORECASE)
STUDY = re.compile(
    r"(?<![^\W_])(base[-_]?line|follow[-_]?up\d*|(pre|post|interim|retest|fu|bl)\d*|ses-[^\W_]+|t\d"
    r"|(ses|session|study|visit|exam|scan|tp|timepoint|week|month|day)[\W_]?\d+"
    r"|(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(t?\d{6})?|[0-3]\d[-_.][0-3]\d[-_.](19|20)\d\d)(?![^\W_])",
    re.IGNORECASE,
)
_BOTH = re.compile(r"(?<![a-z])pet[-_ +]?(ct|mri?)(?![a-z])", re.IGNORECASE)
_SEPARATORS = re.compile(r"([\W_]+)")
_STRUCTURE = "|".join(ORGANS | LESIONS)
_STRUCTURES = {
    sided: re.compile(
        rf"(?:^|[\W_]+)((?:(?:{'|'.join(QUALIFIERS)})[-_ ])*(?:{_STRUCTURE})"
        rf"(?:[-_ ](?:{_STRUCTURE}|{'|'.join(QUALIFIERS)}{sides}))*(?:[-_ ][ctls]?[1-9]\d?)?)$",
        re.IGNORECASE,
    )
    for sided, sides in ((False, ""), (True, "|[lr]t?"))
}
_GLUED = re.compile(r"(^(?:ct|pet|suv|mri?|seg|mask|label)(?=\d)|(?<=\d)(?:ct|pet|suv|mri?|seg|mask)$)", re.IGNORECASE)


class Name(NamedTuple):
    """`pieces` spell the name, each marked True if it only describes the image; `identity` joins the others."""

    claim: Modality | None
    identity: str
    pieces: tuple[tuple[str, bool], ...]


@lru_cache(maxsize=1 << 16)
def read_name(name: str, *, whole: bool = False) -> Name:
    """`whole` counts the `lung` of `lung_07_mask` as part of the identity."""
    split = _SEPARATORS.split(_BOTH.sub(r"PET\1", name))
    words = [
        (word, "" if index or not at else split[at - 1])
        for at in range(0, len(split), 2)
        for index, word in enumerate(_unglue(split[at]))
    ]
    spelt = [word for word, _ in words]
    lowered = ["" if _is_part_of_a_name(spelt, at) else word.lower() for at, word in enumerate(spelt)]
    claims = {CLAIMS[word] for word in lowered if word in CLAIMS}
    weak = None
    if not claims - {Modality.LABEL}:
        weak = next((word for word in reversed(lowered) if word in WEAK_CLAIMS), None)
        if weak == "pt" and lowered[-1] != "pt" and lowered[0] == "pt":
            weak = None
        claims |= {WEAK_CLAIMS[weak]} if weak else set()
    is_label = Modality.LABEL in claims

    pieces: list[tuple[str, bool]] = []
    for (word, separator), low in zip(words, lowered, strict=True):
        if low == weak or (is_label and not whole and low in USUAL_TARGETS) or _describes(low):
            pieces.append((word, True))
        elif pieces and not pieces[-1][1] and word:
            pieces[-1] = (pieces[-1][0] + separator + word, False)
        elif word:
            pieces.append((word, False))
    claim = Modality.LABEL if is_label else claims.pop() if len(claims) == 1 else None
    return Name(claim, "_".join(text for text, describes in pieces if not describes), tuple(pieces))


def claim_of(text: object) -> Modality | None:
    """The modality that a manifest's cell, a sidecar's value or a channel's name stands for."""
    return read_name(normalize("NFKC", text)).claim if isinstance(text, str) else None


@lru_cache(maxsize=1 << 16)
def split_structure(text: str, *, sided: bool = False) -> tuple[str, str]:
    """`anna_rib_left_3` gives `anna` and `rib_left_3`. The second is empty if the text ends in no structure.

    `sided` also reads the L and R of radiotherapy's names, such as `Parotid_L`.
    """
    found = _STRUCTURES[sided].search(text)
    return (text[: found.start()], found[1]) if found else (text, "")


def words_of(text: str) -> list[str]:
    """The runs of letters, in lower case. A hexadecimal id has none, though it may spell `face`."""
    return re.findall(r"[a-z]+", re.sub(r"(?=[a-f]*\d)[0-9a-f]{10,}", " ", text.lower()))


def tokens_of(text: str) -> list[str]:
    """The runs of letters and digits, as they are spelt."""
    return re.findall(r"[^\W_]+", text)


def looks_like_a_name(word: str) -> bool:
    """Abbreviations are written `PET` or `pet`. A short word written as `Sul` is may be a person."""
    return bool(re.fullmatch(r"[A-Z][a-z]{1,4}", word))


def _is_part_of_a_name(words: list[str], at: int) -> bool:
    """`Hu` is in `Hu_Wei_pet`, where it touches a name; not in `anna_ct_hu` or `p01_hu`."""
    if not NAME_LIKE.fullmatch(words[at]):
        return False
    others = [word.lower() for word in words[:at] + words[at + 1 :]]
    if words[at].lower() in CLAIMS and CLAIMS.keys().isdisjoint(others):
        return False
    return any(
        NAME_LIKE.fullmatch(word)
        or (word.isalpha() and not _describes(word.lower()) and word.lower() not in WEAK_CLAIMS)
        for word in words[max(at - 1, 0) : at] + words[at + 1 : at + 2]
    )


@lru_cache(maxsize=1 << 16)
def _unglue(word: str) -> list[str]:
    return [piece for piece in _GLUED.split(word) if piece] or [""]


@lru_cache(maxsize=1 << 16)
def _describes(word: str) -> bool:
    return word in CLAIMS or bool(NEUTRAL.fullmatch(word))

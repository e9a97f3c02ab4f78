"""The fields that a released name may hold beside its pseudonyms: split, modality, tracer, processing and structure.

A name is released as it stands only if it is nothing but these. Any other name is built anew from the fields that
could be read, with a keyed code to tell it from its neighbours.
"""

import re
from itertools import dropwhile, pairwise

from petveil.storage.cohort.layouts.base import Owner
from petveil.storage.cohort.layouts.grouping import claim_by_path
from petveil.storage.cohort.tracers import EVERYDAY_WORDS, is_tracer
from petveil.storage.cohort.words import CLAIMS, looks_like_a_name, split_structure, tokens_of
from petveil.terms import Modality

MODALITY_WORDS = {Modality.CT: "ct", Modality.PET: "pet", Modality.MR: "mr", Modality.LABEL: "mask"}
#: The kinds of image, each with the modality that it claims.
KINDS: dict[str, Modality | None] = CLAIMS | {"pt": Modality.PET, "t1": Modality.MR, "t2": Modality.MR, "mumap": None}
#: These are also people's names, so beside another kind they are not read as one.
DOUBTFUL_KINDS = frozenset({"sul", "roi", "bold", "flair"})
PROCESSING = frozenset({"ac", "nac", "resampled", "registered", "cropped", "static", "dynamic"})
SPLIT = re.compile(r"train|test|val|(?i:training|testing|validation)")
#: Folders above a data set that tools look for, or that every collection has.
CONTAINER = re.compile(
    r"raw|valid|(?i:derivatives|sourcedata|rawdata|nnunet_raw|patients|subjects|cases|data|dataset|niftis?|images"
    r"|imaging|scans|(fdg|psma)([-_]pet[-_]?ct([-_]lesions)?)?|pet[-_]?ct|pet|ct|mri?|masks|labels|segmentations)"
)
NNUNET_DATASET = re.compile(r"(Dataset|Task)[0-9]{2,3}_")


def shared_folders(above: str, owner: Owner) -> list[str]:
    """The folders above a patient's, given with a slash after each."""
    return [
        name
        if SPLIT.fullmatch(name) or CONTAINER.fullmatch(name)
        else (found[0] if (found := NNUNET_DATASET.match(name)) else "") + owner.part(name, shared=True)
        for name in above.split("/")[:-1]
    ]


def is_only_fields(name: str, owner: Owner) -> bool:
    """Whether a name below its patient and study, such as `SUV` or `segmentations/skull`, says only what it shows."""
    if not re.fullmatch(r"[A-Za-z0-9]+([-_/][A-Za-z0-9]+)*", name) or claim_by_path(name) != owner.claimed:
        return False
    words = tokens_of(name)
    rest = [word for word in words if not _is_technical(word, words)]
    return not rest or is_structure(rest, owner)


def built_name(stem: str, owner: Owner) -> str:
    """Modality, tracer, processing and structure, as far as they are known, and a code for the source's path."""
    words = tokens_of(stem.rpartition("/")[2])
    technical = [word.lower() for word in words if _is_technical(word, words)]
    kinds = [word for word in technical if word in KINDS and KINDS[word] == owner.claimed]
    kind = (
        kinds[-1]
        if kinds and kinds[-1] not in ("pt", "t1", "t2")
        else MODALITY_WORDS.get(owner.claimed or Modality.UNKNOWN, "")
    )
    # A tracer's name may be cut in two, as PSMA-1007 is.
    pairs = map("".join, pairwise(words))
    tracer = next((word.lower() for word in (*pairs, *words) if _is_tracer(word)), "")
    processing = next((word for word in technical if word in PROCESSING), "")
    return "_".join(filter(None, [kind, tracer, processing, _structure_in(stem, owner), owner.part(stem)]))


def is_structure(words: list[str], owner: Owner) -> bool:
    """Lung and Colon are surnames, so a mask's words are a structure only if nothing else of the patient's has them."""
    text = "_".join(words)
    may_be_mask = owner.claimed == Modality.LABEL or (owner.claimed is None and bool(owner.scan_words))
    organs = {word.casefold() for word in words if word.isalpha() and len(word) > 2}
    is_whole = split_structure(text, sided=True) == ("", text)
    return bool(words) and may_be_mask and is_whole and organs.isdisjoint(own_words(owner) | owner.scan_words)


def own_words(owner: Owner) -> set[str]:
    return set(tokens_of(" ".join([owner.patient, owner.study, *owner.found_as]).casefold()))


def _structure_in(stem: str, owner: Owner) -> str:
    """Where no other word of the path says whose the mask is, its one word may be that name."""
    whose = own_words(owner) | owner.scan_words
    if whose.isdisjoint(word for word in tokens_of(stem.casefold()) if word not in KINDS and not _is_shared(word)):
        return ""
    words = tokens_of(stem.rpartition("/")[2])
    rest = list(dropwhile(lambda word: word.casefold() in whose, (w for w in words if w.lower() not in KINDS)))
    return "_".join(rest) if is_structure(rest, owner) else ""


def _is_shared(folder: str) -> bool:
    return bool(CONTAINER.fullmatch(folder) or SPLIT.fullmatch(folder))


def _is_tracer(word: str) -> bool:
    """`water` alone may be a surname, and so may an element."""
    return is_tracer(word) and not looks_like_a_name(word) and word.lower() not in EVERYDAY_WORDS


def _is_technical(word: str, beside: list[str]) -> bool:
    low = word.lower()
    if looks_like_a_name(word) or (low in DOUBTFUL_KINDS and sum(other.lower() in KINDS for other in beside) > 1):
        return False
    return low in KINDS or low in PROCESSING or _is_tracer(word)

"""What a mask's name says that it marks."""

import re
from collections.abc import Sequence

from petveil.storage import vocabulary
from petveil.storage.file_kinds import split_ending
from petveil.storage.words import split_structure, words_of

#: HECKTOR's lesion mask has only the name of its patient's folder.
HECKTOR_MASK = re.compile(r"(?:.*/)?([A-Z]{3,4}-\d{3})/\1")
LESION_FOLDER = r"labels(t|va)|lesion|(tumou?rs?|gtvs?|metastas[ei]s)$"


def marks(path: str, structures: Sequence[str] = ()) -> str | None:
    """`lesions`, `anatomy` or None, by the names of its labels where those tell, and else by its path.

    Of the folders, only the file's own counts, and only for lesions.
    """
    labelled = words_of(" ".join(structures))
    if any(_is_lesion(word) or vocabulary.DISEASE.search(word) for word in labelled):
        return "lesions"
    if vocabulary.FACE.intersection(labelled):
        return "anatomy"
    stem = split_ending(path)[0]
    folder, _, name = stem.rpartition("/")
    folder, words = folder.rpartition("/")[2].lower(), words_of(name)
    if any(map(_is_lesion, words)) or HECKTOR_MASK.fullmatch(stem):
        return "lesions"
    if vocabulary.FACE.intersection(words):
        return "anatomy"
    if vocabulary.SEGMENTATIONS.intersection(words) or re.match(LESION_FOLDER, folder):
        return "lesions"
    # Another organ may name the disease, as in `larynx_12` or `tongue_roi`, so it counts only as the whole name.
    rest, structure = split_structure(name)
    return "anatomy" if structure and not rest and not re.search(r"[\W_]\d+$", structure) else None


def _is_lesion(word: str) -> bool:
    has_stem = any(stem in word for stem in vocabulary.LESION_STEMS)
    return has_stem or word in vocabulary.LESIONS or word.startswith(vocabulary.TARGET_VOLUMES)

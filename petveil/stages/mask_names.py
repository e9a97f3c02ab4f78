"""What a mask's name says that it marks."""

import re

LESION = re.compile(r"lesion|tumou?r|(?<![a-z])([gcp]tv|mtv|mets?(?![a-z]))")
#: AutoPET's and nnU-Net's names for their lesion masks, which others use for any segmentation.
SEGMENTATION = re.compile(r"(?<![a-z])(seg|segmentation|labelst[rs])(?![a-z])")
ANATOMY = re.compile(
    r"(?<![a-z])(skull|bones?|skin|mandible|maxilla|teeth|tooth|eyes?|lens|nose|lips|face|facial)(?![a-z])"
)


def marks(path: str) -> str | None:
    """`lesions`, `anatomy` or None. Of the folders, only the file's own counts, and only for lesions."""
    folder, _, name = path.lower().rpartition("/")
    folder = folder.rpartition("/")[2]
    if LESION.search(name):
        return "lesions"
    if ANATOMY.search(name):
        return "anatomy"
    return "lesions" if SEGMENTATION.search(name) or folder.startswith(("labelst", "lesion")) else None

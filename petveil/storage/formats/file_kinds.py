"""Tell from its name whether a file holds no image, or may hold one that petveil cannot read."""

import re
from functools import lru_cache

TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".xlsb", ".ods", ".numbers")
UNKNOWN = "petveil does not know this kind of file, which may hold an image; convert it to NIfTI or move it out"

_CAUSES = {
    "gipl vtk vti": "an ITK or VTK image; convert it to NIfTI with SimpleITK or 3D Slicer",
    "raw zraw": "a data file that no header names; put its .nhdr or .mhd header beside it",
    "mnc mnc2": "a MINC image; convert it to NIfTI with nib-convert or mnc2nii",
    "v ecat": "an ECAT image; convert it to NIfTI with dcm2niix or ecatpet2bids",
    "par rec": "a Philips PAR/REC image; convert it to NIfTI with dcm2niix or parrec2nii",
    "brik head": "an AFNI image; convert it to NIfTI with 3dAFNItoNIFTI",
    "mif mih": "an MRtrix image; convert it to NIfTI with mrconvert",
    "hv h33 i33": "an Interfile image; convert it to NIfTI with medcon",
    "npy npz h5 hdf5 hdf mat nc bin dat pt pth pkl pickle b2nd": "an array file; save its volume as NIfTI",
    "png jpg jpeg gif bmp tif tiff webp heic jp2 svg ppm pgm": "a picture, which may show a face; look at it yourself",
    "mp4 avi mov mkv webm mpg": "a film, which may show a face; look at it yourself",
    "pdf doc docx ppt pptx odt odp rtf html htm ipynb": "a document, which may show a face; look at it yourself",
    "stl obj ply gii glb gltf vtp": "a surface mesh, which may be a face; look at it yourself",
    "zip tar tgz 7z rar bz2 xz zst iso": "an archive; unpack it",
}
CAUSES = {f".{ending}": f"it is {cause}" for endings, cause in _CAUSES.items() for ending in endings.split()}
#: These need an answer in an audit, but are nobody's scan.
_NO_SCANS = tuple(f"it is {kind}" for kind in ("a picture", "a film", "a document", "a surface mesh", "an archive"))
_TEXT = re.compile(
    r".*\.(json|jsonl|[ct]sv|xls[xmb]?|ods|txt|md|rst|log|ya?ml|toml|ini|cfg|xml|bvals?|bvecs?|py|sh|r|m|cff|bib|tfm"
    r"|lta|md5|sha256|tcia)(\.gz)?|readme|licen[cs]e|changes|authors|notice|makefile|(md5|sha256)sums"
    r"|\.(bidsignore|gitignore|gitattributes|gitmodules|gitkeep)",
    re.IGNORECASE,
)
_ENDING = re.compile(r"(\.[a-z][a-z0-9]{0,5}|\.7z)?(\.gz)?$", re.IGNORECASE)


@lru_cache(maxsize=4096)
def split_ending(name: str) -> tuple[str, str]:
    """`CT.NII.GZ` gives `CT` and `.NII.GZ`. The digits that end a DICOM UID are no ending."""
    match = _ENDING.search(name, max(0, len(name) - 10))
    assert match
    return name[: match.start()], match[0]


def stem_of(path: str) -> str:
    return split_ending(path.rpartition("/")[2])[0]


def holds_no_image(name: str) -> bool:
    return bool(_TEXT.fullmatch(name))


def is_stray(cause: str | None) -> bool:
    """Whether a file that is unreadable for this cause is not known to hold a scan."""
    return cause is not None and (cause == UNKNOWN or cause.startswith(_NO_SCANS))


def why_unreadable(ending: str) -> str | None:
    """The cause and the way out, for a lower-case ending of a format that is known and is not read."""
    return CAUSES.get(ending.removesuffix(".gz"))


def may_be_dicom(path: str) -> bool:
    """Exports end their files in anything, or nothing. Only an ending that says what else a file is rules it out."""
    ending = split_ending(path.rpartition("/")[2])[1].lower()
    return ending in (".zip", ".dat", ".bin", ".raw") or not why_unreadable(ending)

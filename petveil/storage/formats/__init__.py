"""The file formats of scans. Each recognises its files, opens them, and writes new ones like them.

A DICOM scan is known by its tags and not by its files' names, so `dicom.image.open_series` opens it.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from petveil.errors import ScanError
from petveil.storage.files import Location
from petveil.storage.formats.recognition import Detachable, Format, Paired

if TYPE_CHECKING:
    import numpy as np

    from petveil.storage.formats.base import BlockImage, Image

#: Each names the class that reads and writes it, which is imported when a file needs it.
NIFTI = Paired("NIfTI", "nifti:NiftiImage", (".nii", ".nii.gz"), headers=(".hdr", ".hdr.gz"), data=(".img", ".img.gz"))
FORMATS: tuple[Format, ...] = (
    NIFTI,
    Detachable("NRRD", "nrrd:NrrdImage", (".seg.nrrd", ".nrrd"), headers=(".nhdr",)),
    Detachable("MetaImage", "metaimage:MetaImage", (".mha",), headers=(".mhd",)),
    Format("MGH", "mgh:MghImage", (".mgz", ".mgh", ".mgh.gz")),
)


def format_of(path: str) -> Format | None:
    return next((one for one in FORMATS if one.ending_of(path)), None)


def own_files(parts: tuple[str, ...], path: str) -> tuple[str, ...]:
    """Those of a scan's parts that go with its `path`. Each half of a .hdr and .img pair is listed by itself."""
    return tuple(part for part in parts if part == path or not format_of(part))


@contextmanager
def open_image(parts: tuple[Location, ...], *, as_scan: bool = True) -> Iterator[Image]:
    """Only `parts` are read, whatever a header says. Unless `as_scan`, one slice or an odd voxel size will do."""
    from petveil.storage.formats.streams import read_errors

    with ExitStack() as stack, read_errors():
        image = _image_class(parts[0].name)(parts, stack)
        if as_scan:
            image.layout.check_is_scan()
        image.check_size()
        yield image


def names_like(source: Image, path: str) -> tuple[str, ...]:
    """The paths of the files that hold `source` when it is written as `path`, in the order in which they are read."""
    return _image_class(path).names(source, path)


def write_like(source: Image, targets: tuple[Location, ...], slabs: Iterable[np.ndarray]) -> None:
    """Write stored values, frame by frame, under a header built from an allow-list.

    `targets` are as `names_like` gives them, and their ending decides the format.
    """
    _image_class(targets[0].name).write(source, targets, slabs)


def _image_class(path: str) -> type[BlockImage]:
    if not (found := format_of(path)):
        raise ScanError("its name does not end as a format's that petveil reads")
    return found.image_class

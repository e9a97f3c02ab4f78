"""Write a scan's released files from its slabs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from pydicom import uid

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.encoding import encode_file, header_of
from petveil.storage.formats.dicom.pixels import pixel_format
from petveil.storage.formats.dicom.release.headers import Cleaner
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.scan import Scan, Slab
from petveil.storage.formats.dicom.series import Series
from petveil.storage.formats.dicom.sources import naming

_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


class ReleasedFile(NamedTuple):
    #: Below the released cohort: pseudonym, study, series and number.
    path: str
    content: bytes


def released_path(series: Series, identity: Identity, number: int) -> str:
    return f"{identity.folder(series.facts.study, series.id)}/{number:06}.dcm"


def write_scan(scan: Scan, identity: Identity, slabs: Iterable[Slab] | None = None) -> Iterator[ReleasedFile]:
    """One uncompressed file for each source file. `slabs` are all of `scan.slabs()`, each as it came or `filled`.

    Without `slabs`, the pixels are unchanged. A file is yielded once its last frame has come.
    """
    wanted: dict[int, set[int]] = {}
    for frame in scan.series.frames:
        for image in frame:
            wanted.setdefault(id(image.record), set()).add(image.frame)
    numbers = {record: number for number, record in enumerate(wanted, 1)}
    waiting: dict[int, dict[int, np.ndarray]] = {}
    cleaner = None
    for slab in scan.slabs() if slabs is None else slabs:
        for (record, index), header, stored in zip(slab.images, slab.headers, slab.stored, strict=True):
            planes = waiting.setdefault(id(record), {})
            planes[index] = stored
            if len(planes) == len(wanted[id(record)]):
                del waiting[id(record)], wanted[id(record)]
                cleaner = cleaner or Cleaner(identity, header)
                with naming(record.path, record.member):
                    content = _image_file(header, planes, cleaner)
                yield ReleasedFile(released_path(scan.series, identity, numbers[id(record)]), content)
    if wanted:
        raise ValueError("the slabs did not cover the scan")


def with_pixels(released: Header, source: Header, planes: list[np.ndarray]) -> bytes:
    form = pixel_format(source)
    if any(plane.shape != (form.rows, form.columns) for plane in planes):
        raise ValueError("the slabs are not of the scan's shape")
    if source.text("TransferSyntaxUID") in _ALWAYS_LOSSY:
        released.update(header_of(LossyImageCompression="01"))
    values = np.asarray(planes, form.dtype)
    return encode_file(released, (np.packbits(values, bitorder="little") if form.allocated == 1 else values).tobytes())


def _image_file(source: Header, planes: dict[int, np.ndarray], cleaner: Cleaner) -> bytes:
    frames = sorted(planes)
    if len(frames) < pixel_format(source).frames:
        # The file's other frames, such as its other echoes, are other scans, each defaced and written by itself.
        if not (each := source.sequence("PerFrameFunctionalGroupsSequence")):
            raise ScanError("its frames are not one volume, and cannot be written apart")
        part = header_of(
            NumberOfFrames=len(frames),
            PerFrameFunctionalGroupsSequence=[each[frame] for frame in frames],
            SOPInstanceUID=f"{cleaner.identity.uid(source.text('SOPInstanceUID'))}.{frames[0]}",
        )
        source = Header(source | part)
    return with_pixels(cleaner.released(source), source, [planes[frame] for frame in frames])

"""Open and hash a scan of a cohort, whether it is a file or a DICOM series."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from petveil.storage.cohort.scans import ScanFile, beside
from petveil.storage.digests import content_digest, sha256_of
from petveil.storage.files import Location
from petveil.storage.formats import open_image, own_files

if TYPE_CHECKING:
    from petveil.storage.formats.base import Image
    from petveil.storage.formats.dicom.hashes import Hashes
    from petveil.storage.formats.dicom.series import Series


def open_scan(root: Location, scan: ScanFile) -> AbstractContextManager[Image]:
    if scan.series:
        from petveil.storage.formats.dicom.image import open_series

        return nullcontext(open_series(root, scan.series))
    return open_image(locations_of(root, scan))


def locations_of(root: Location, scan: ScanFile) -> tuple[Location, ...]:
    return tuple(beside(root, part) for part in scan.parts)


def scan_digest(root: Location, scan: ScanFile) -> str:
    """The same that reading its voxels gives."""
    return _hashed(root, scan.series).digest(scan.series) if scan.series else content_digest(locations_of(root, scan))


def sha256_by_file(root: Location, scan: ScanFile) -> dict[str, str]:
    if scan.series:
        return _hashed(root, scan.series, with_sha256=True).sha256
    return {path: sha256_of(beside(root, path)) for path in own_files(scan.parts, scan.path)}


def _hashed(root: Location, series: Series, *, with_sha256: bool = False) -> Hashes:
    from petveil.storage.formats.dicom.hashes import Hashes
    from petveil.storage.formats.dicom.sources import Export, naming

    export, hashes = Export(root), Hashes(with_sha256=with_sha256)
    for record in series.records:
        with naming(record.path, record.member):
            hashes.add(record, export.read(record.path, record.member, 0, record.size + 1))
    return hashes

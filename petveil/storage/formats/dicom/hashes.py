"""Hash a series' files as they are read, so that none is fetched only to be hashed."""

import hashlib
from typing import TYPE_CHECKING

import xxhash

if TYPE_CHECKING:
    from petveil.storage.formats.dicom.records import Record
    from petveil.storage.formats.dicom.series import Series


class Hashes:
    """`sha256` is by the files' names, and is filled only if it is asked for."""

    def __init__(self, *, with_sha256: bool = False) -> None:
        self.sha256: dict[str, str] = {}
        self._with_sha256 = with_sha256
        self._quick: dict[str, bytes] = {}

    def add(self, record: Record, content: bytes) -> None:
        self._quick[record.name] = xxhash.xxh3_128_digest(content)
        if self._with_sha256:
            self.sha256[record.name] = hashlib.sha256(content).hexdigest()

    def digest(self, series: Series) -> str:
        """Of all that its voxels depend on, whatever its files are called. Each file must have been read."""
        digest = xxhash.xxh3_128(b"".join(sorted(self._quick[record.name] for record in series.records)))
        # One file may hold several scans, and a mask is drawn on its scan's slices.
        for frame in (*series.frames[:1], *(series.reference.frames[:1] if series.reference else ())):
            places = [(image.frame, image.plane.position) for image in frame]
            digest.update(repr((frame[0].plane.layout[:4], places)).encode())
        return digest.hexdigest()

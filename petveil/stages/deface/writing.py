"""Write a scan's voxels back as its source holds them, and the mask of what was replaced."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap

import numpy as np
import xxhash

from petveil.errors import ScanError
from petveil.pipeline.defacing.fill import Patch
from petveil.pipeline.defacing.region import KEEP
from petveil.stages.deface.original import Original
from petveil.storage.cohort.scans import beside
from petveil.storage.digests import content_digest
from petveil.storage.files import Location
from petveil.storage.formats import names_like, open_image, own_files, write_like
from petveil.storage.formats.nifti import write_mask

#: Takes a slab's frame, first slice and stored values, and gives the values to write.
Change = Callable[[int, int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class SourceFiles:
    """The files in the cohort from which a scan was audited."""

    cohort: Location
    original: Original

    def unchanged_sha256(self) -> dict[str, str]:
        """By path. Raises if the files are no longer those that were audited."""
        scan = self.original.result.scan
        hashes = {path: hashlib.sha256() for path in own_files(scan.parts, scan.path)}
        also = {beside(self.cohort, path): one for path, one in hashes.items()}
        if content_digest(self._parts, also=also) != self.original.stored.facts["digest"]:
            raise ScanError("it changed after it was audited; run the same command again")
        return {path: one.hexdigest() for path, one in hashes.items()}

    def released_as(self, path: str) -> tuple[str, ...]:
        """The paths of the files to write, for the scan to be released as `path`."""
        with open_image(self._parts) as source:
            return names_like(source, path)

    def write(self, staged: tuple[Location, ...], change: Change) -> None:
        """The voxels come from the store, which is quicker than inflating them again."""
        with open_image(self._parts) as source:
            write_like(source, staged, starmap(change, self.original.volume.slabs()))
        self.original.volume.evict()

    def copy(self, staged: tuple[Location, ...]) -> None:
        """Write the same voxels under a clean header, and check that they read back."""
        written, read = xxhash.xxh3_128(), xxhash.xxh3_128()

        def unchanged(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            written.update(stored.data)
            return stored

        self.write(staged, unchanged)
        with open_image(staged) as copy:
            for _, _, stored in copy.slabs():
                read.update(stored.data)
        if copy.hidden or read.digest() != written.digest():
            raise OSError("the copy did not read back as it was written")

    def write_mask(self, target: Location, patches: Sequence[Patch]) -> None:
        """All that was replaced in any frame. These private masks are NIfTI, whatever the scan is."""
        (depth, *plane), step = self.original.lattice.shape, self.original.volume.layout.slab_depth

        def slabs() -> Iterator[np.ndarray]:
            for start in range(0, depth, step):
                slab = np.zeros((min(step, depth - start), *plane), np.uint8)
                for patch in patches:
                    box, painted = patch.painted(start, len(slab))
                    slab[box] |= painted != KEEP
                yield slab

        with open_image(self._parts) as source:
            write_mask(source, target, slabs())

    @property
    def _parts(self) -> tuple[Location, ...]:
        return tuple(beside(self.cohort, part) for part in self.original.result.scan.parts)

"""Write a scan's released files to staging, and read them back."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap

import numpy as np
import xxhash

from petveil.errors import ScanError
from petveil.pipeline.defacing.fill import Patch, palette
from petveil.pipeline.defacing.region import KEEP
from petveil.pipeline.modality import Levels
from petveil.stages.deface.measure import Changes, Measurements
from petveil.stages.deface.original import Original
from petveil.storage.cohort.content import locations_of, open_scan
from petveil.storage.cohort.scans import beside
from petveil.storage.digests import content_digest, sha256_of
from petveil.storage.files import Location
from petveil.storage.formats import names_like, open_image, own_files, write_like
from petveil.storage.formats.base import Image
from petveil.storage.formats.nifti import write_mask
from petveil.storage.page_cache import evict
from petveil.storage.store.volume import Volume
from petveil.terms import Extent

CHANGED = "it changed after it was audited; run the same command again"
NOT_AS_WRITTEN = "the copy did not read back as it was written"


class NotAsWrittenError(ScanError):
    """Rebuilt from the allow-list, a series has lost something that it needs. Trying again would not help."""


@dataclass(frozen=True)
class Fill:
    """What is written into some frames of a scan. `levels` has the values of air and tissue for each of them."""

    part: Original
    patch: Patch
    levels: dict[int, Levels]

    @cached_property
    def palettes(self) -> dict[int, np.ndarray]:
        """For a file that has one slope."""
        layout, is_label = self.part.volume.layout, self.part.is_mask
        return {
            frame: palette(levels, layout.dtype, layout.slope, layout.intercept, is_label=is_label)
            for frame, levels in self.levels.items()
        }

    @property
    def mean_levels(self) -> Levels:
        """At which the new skin lies exactly on the replacement. A mask's skin is that of all its labels."""
        means = np.mean([(levels.air, levels.tissue) for levels in self.levels.values()], 0).tolist()
        return Levels(*means) if means[1] > means[0] and not self.part.is_mask else self.part.levels


class Staged(ABC):
    """The files that are to hold one scan as `path`. They are written in `folder`; `files` are by released path."""

    #: Contours, segments and doses are cut, not filled voxel by voxel, so `holds` alone proves what they keep.
    is_outline = False

    def __init__(self, cohort: Location, original: Original, folder: Location, path: str) -> None:
        self.cohort, self.original, self.folder, self.path = cohort, original, folder, path
        self.files: dict[str, Location] = {}
        #: For a mask, whether each label that a person decided on is kept.
        self.to_keep: Mapping[tuple[int, float], bool] = {}

    @property
    @abstractmethod
    def inputs(self) -> dict[str, str]:
        """The SHA-256 of each source file, once the scan is written."""

    @abstractmethod
    def copy(self) -> None:
        """Write the same voxels under a clean header, and check that they read back."""

    @abstractmethod
    def deface(self, fills: Mapping[int, Fill], measurements: Measurements, *, has_no_skin: bool) -> Changes:
        """Write it with each frame's fill, and show `measurements` the values from before."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Image]:
        """What was written."""

    @abstractmethod
    def holds(self, volume: Volume, fill: Fill) -> bool:
        """Whether the written files have the fill in its region. `volume` is what `open` gave."""

    def finish(self, extent: Extent | None) -> dict[str, str]:
        """Once it has passed its proof: the SHA-256 of each file to release, by path."""
        return {path: sha256_of(staged) for path, staged in self.files.items()}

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

        if self.original.result.scan.series:
            write_mask(self.original.volume.layout, target, slabs())
        else:
            with open_scan(self.cohort, self.original.result.scan) as source:
                write_mask(source, target, slabs())


class StagedFile(Staged):
    """One file, or a header and its data."""

    def __init__(self, cohort: Location, original: Original, folder: Location, path: str) -> None:
        super().__init__(cohort, original, folder, path)
        self._parts = locations_of(cohort, original.result.scan)
        self._inputs = self._unchanged_sha256()
        with open_image(self._parts) as source:
            self._staged = {one: folder / one.rpartition("/")[2] for one in names_like(source, path)}
        self.files = {one: self._staged[one] for one in own_files(tuple(self._staged), path)}

    @property
    def inputs(self) -> dict[str, str]:
        return self._inputs

    def copy(self) -> None:
        written, read = xxhash.xxh3_128(), xxhash.xxh3_128()

        def unchanged(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            written.update(stored.data)
            return stored

        self._write(unchanged)
        with self.open() as copy:
            for _, _, stored in copy.slabs():
                read.update(stored.data)
        if copy.hidden or read.digest() != written.digest():
            raise OSError(NOT_AS_WRITTEN)

    def deface(self, fills: Mapping[int, Fill], measurements: Measurements, *, has_no_skin: bool) -> Changes:
        changes, layout = Changes(), self.original.volume.layout

        def replaced(frame: int, start: int, stored: np.ndarray) -> np.ndarray:
            measurements.add_before(frame, start, real := layout.real(stored, (frame, start)))
            new = fills[frame].patch.apply(start, stored, fills[frame].palettes[frame])
            if new is not stored:
                was = real[(new != stored) & (new == new)]  # a NaN that stays is no change
                changes.add(was, fills[frame].levels[frame], layout.lattice.voxel_ml / layout.frames)
            return new

        self._write(replaced)
        return changes

    def open(self) -> AbstractContextManager[Image]:
        return open_image(tuple(self._staged.values()))

    def holds(self, volume: Volume, fill: Fill) -> bool:
        box = fill.patch.region.box(fill.patch.lattice)
        for frame, start, stored in volume.slabs(box, fill.part.frames):
            painted = fill.patch.painted(box[0].start + start, len(stored))[1]
            if not np.array_equal(stored[painted != KEEP], fill.palettes[frame][painted[painted != KEEP]]):
                return False
        return True

    def finish(self, extent: Extent | None) -> dict[str, str]:
        digests = super().finish(extent)
        for staged in self.files.values():
            evict(staged)
        return digests

    def _write(self, change: Callable[[int, int, np.ndarray], np.ndarray]) -> None:
        """`change` takes a slab's frame, first slice and stored values. The store is quicker than inflating again."""
        with open_image(self._parts) as source:
            write_like(source, tuple(self._staged.values()), starmap(change, self.original.volume.slabs()))
        self.original.volume.evict()

    def _unchanged_sha256(self) -> dict[str, str]:
        """Raises if the files are no longer those that were audited."""
        scan = self.original.result.scan
        hashes = {path: hashlib.sha256() for path in own_files(scan.parts, scan.path)}
        also = {beside(self.cohort, path): one for path, one in hashes.items()}
        if content_digest(self._parts, also=also) != self.original.stored.facts["digest"]:
            raise ScanError(CHANGED)
        return {path: one.hexdigest() for path, one in hashes.items()}

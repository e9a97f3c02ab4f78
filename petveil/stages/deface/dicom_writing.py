"""Write a DICOM series to staging, each source slice in its place, and read it back."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from petveil.errors import ScanError
from petveil.pipeline.defacing.fill import Patch, palette
from petveil.pipeline.defacing.region import KEEP
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.grid import transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.template import CENTRE
from petveil.stages.deface.labels import anatomy_of
from petveil.stages.deface.measure import Changes, Measurements
from petveil.stages.deface.original import Original
from petveil.stages.deface.writing import CHANGED, NOT_AS_WRITTEN, Fill, NotAsWrittenError, Staged
from petveil.storage.files import Location, make_folder, write_file
from petveil.storage.formats.base import Image
from petveil.storage.formats.dicom.hashes import Hashes
from petveil.storage.formats.dicom.image import MaskImage, open_series, values_of
from petveil.storage.formats.dicom.index import index_files
from petveil.storage.formats.dicom.masks import Mask
from petveil.storage.formats.dicom.records import Kind
from petveil.storage.formats.dicom.release.identifiers import identifying_tags
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.masks import Cut, is_cut, write_mask
from petveil.storage.formats.dicom.release.nifti import write_as_nifti
from petveil.storage.formats.dicom.release.scans import ReleasedFile, write_scan
from petveil.storage.formats.dicom.release.sidecar import sidecar
from petveil.storage.formats.dicom.scan import Scan, Slab
from petveil.storage.formats.dicom.series import Series, group
from petveil.storage.formats.file_kinds import split_ending
from petveil.storage.listing import REQUESTS_AT_ONCE, look_up
from petveil.storage.release.companions.sidecars import DEFACED, scrub
from petveil.storage.store.volume import Volume
from petveil.terms import Extent


def staged_series(cohort: Location, original: Original, folder: Location, path: str, identity: Identity) -> Staged:
    series = original.result.scan.series
    assert series
    kind = {Kind.VOLUME: StagedVolume, Kind.DOSE: StagedDose}.get(series.kind, StagedMask)
    return kind(cohort, original, folder, path, identity, series)


class StagedSeries(Staged):
    """NIfTI is made from the DICOM that passed its proof, so that both formats hold the same voxels."""

    def __init__(
        self, cohort: Location, original: Original, folder: Location, path: str, identity: Identity, series: Series
    ) -> None:
        super().__init__(cohort, original, folder, path)
        self.identity, self.series = identity, series
        self._hashes = Hashes(with_sha256=True)
        self._sha256: dict[str, str] = {}

    @property
    def inputs(self) -> dict[str, str]:
        return self._hashes.sha256

    def open(self) -> AbstractContextManager[Image]:
        return nullcontext(open_series(self.folder, self._written, self.original.volume.layout))

    def finish(self, extent: Extent | None) -> dict[str, str]:
        above, _, name = self.path.rpartition("/")
        if name.endswith(".dcm"):
            self.files = {f"{above}/{own}": self.folder / own for own in self._sha256}
            return {f"{above}/{own}": sha256 for own, sha256 in self._sha256.items()}
        fields = {"DeidentificationMethod": [DEFACED.format(extent)]} if extent else {}
        if self.series.kind == Kind.VOLUME:
            told = sidecar(Scan(self.folder, self._written), self.identity)
            fields |= scrub(told) | {key: told[key] for key in ("SeriesDescription",) if key in told}
        names = write_as_nifti(self.folder, self._written, split_ending(name)[0], fields)
        self.files = {f"{above}/{own}": self.folder / own for own in names}
        return super().finish(extent)

    def _save(self, files: Iterable[ReleasedFile]) -> None:
        def save(file: ReleasedFile) -> tuple[str, str]:
            target = self.folder / file.path.rpartition("/")[2]
            if isinstance(target, Path):
                target.write_bytes(file.content)  # nothing reads the staging folder meanwhile
            else:
                write_file(target, file.content, private=False)
            return target.name, hashlib.sha256(file.content).hexdigest()

        make_folder(self.folder)
        vars(self).pop("_written", None)
        if isinstance(self.folder, Path):
            self._sha256 = dict(map(save, files))
        else:
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                self._sha256 = dict(pool.map(save, files, buffersize=REQUESTS_AT_ONCE))
        if self._hashes.digest(self.series) != self.original.stored.facts["digest"]:
            raise ScanError(CHANGED)

    @cached_property
    def _written(self) -> Series:
        """As a reader who knows nothing of the source would find it."""
        indexed = index_files(self.folder, look_up(self.folder, self._sha256))
        found = group(record for _, each in indexed for record in each.records)
        if len(found) != 1 or found[0].cause or _places(found[0]) != _places(self.series):
            raise NotAsWrittenError(NOT_AS_WRITTEN)
        return replace(found[0], reference=self.series.reference)


class StagedVolume(StagedSeries):
    @cached_property
    def _scan(self) -> Scan:
        return Scan(self.cohort, self.series, self._hashes)

    def copy(self) -> None:
        written, read = xxhash.xxh3_128(), xxhash.xxh3_128()

        def hashed(slabs: Iterable[Slab], digest: xxhash.xxh3_128) -> Iterator[Slab]:
            for slab in slabs:
                for values in (slab.stored, slab.slopes, slab.intercepts):
                    digest.update(np.ascontiguousarray(values).data)
                yield slab

        self._save(write_scan(self._scan, self.identity, hashed(self._scan.slabs(), written)))
        copy = hashed(Scan(self.folder, self._written).slabs(), read)
        headers = (header for slab in copy for header in {id(one): one for one in slab.headers}.values())
        if any(map(identifying_tags, headers)) or read.digest() != written.digest():
            raise NotAsWrittenError(NOT_AS_WRITTEN)

    def deface(self, fills: Mapping[int, Fill], measurements: Measurements, *, has_no_skin: bool) -> Changes:
        changes, self._patches = Changes(), dict[tuple[int, int], Patch]()

        def replaced(slab: Slab) -> Slab:
            new = self._filled(slab, fill := fills[slab.frame])
            if new is not slab:
                places = np.flatnonzero(new.stored != slab.stored)
                planes = places // slab.stored[0].size
                was = slab.stored.ravel()[places] * slab.slopes[planes] + slab.intercepts[planes]
                changes.add(was, fill.levels[slab.frame], slab.lattice.voxel_ml / self._scan.frames)
            return new

        self._save(write_scan(self._scan, self.identity, map(replaced, self._scan.slabs())))
        measurements.add_all_before()
        return changes

    def holds(self, volume: Volume, fill: Fill) -> bool:
        """The source slices are checked, as `volume` may lie between them."""
        written, near = Scan(self.folder, self._written), fill.patch.region.box(fill.patch.lattice)[0]
        slabs = (slab for frame in fill.part.frames for slab in written.slabs(frame, near))
        return all(np.array_equal(self._filled(slab, fill).stored, slab.stored) for slab in slabs)

    def _levels(self, fill: Fill, frame: int) -> Levels:
        return fill.levels[frame]

    def _filled(self, slab: Slab, fill: Fill) -> Slab:
        """The slab itself where the region does not reach it."""
        if self._scan.is_even:
            box, painted = fill.patch.painted(slab.start, len(slab.stored))
        else:
            if (key := (id(fill), slab.start)) not in self._patches:
                kept = self._on_source_slices(fill.patch.kept).within(slab.start, len(slab.stored))[1]
                self._patches[key] = Patch(fill.patch.region, slab.lattice, Voxels(slab.lattice, kept))
            box, painted = self._patches[key].painted(0, len(slab.stored))
        if not painted.any():
            return slab
        values = palette(self._levels(fill, slab.frame), np.dtype("f4"), 1, 0, is_label=fill.part.is_mask)
        return slab.filled(painted != KEEP, values[painted], box)

    def _on_source_slices(self, kept: Voxels) -> Voxels:
        """A voxel between two source slices keeps its value only if both do."""
        size = kept.lattice.shape[1] * kept.lattice.shape[2]
        planes, in_plane = np.divmod(kept.indices, size)
        at = self._scan.source_slices()[planes]
        return Voxels(
            kept.lattice, np.union1d(*(side(at).astype(int) * size + in_plane for side in (np.floor, np.ceil)))
        )


class StagedDose(StagedVolume):
    """It becomes zero in the region, but for the lesions."""

    is_outline = True

    def _levels(self, fill: Fill, frame: int) -> Levels:
        return Levels(0, 0)


class StagedMask(StagedSeries):
    """An RTSTRUCT or a SEG. Only the labels that are shown to be anatomy are changed."""

    is_outline = True
    _cut: Cut | None = None

    @cached_property
    def _mask(self) -> Mask:
        return Mask(self.cohort, self.series, self._hashes)

    def copy(self) -> None:
        self._write(None)
        written = Mask(self.folder, self._written)
        if identifying_tags(written.header) or not is_cut(written, self._mask, None):
            raise NotAsWrittenError(NOT_AS_WRITTEN)

    def deface(self, fills: Mapping[int, Fill], measurements: Measurements, *, has_no_skin: bool) -> Changes:
        fill, volume, changes = fills[0], self.original.volume, Changes()
        region, scan = fill.patch.region, self.original.result.scan
        numbers = {value: number for number, value in values_of(self._mask).items()}
        anatomy = {
            numbers[int(value)] for _, value in anatomy_of(scan, volume, region, self.to_keep) if value in numbers
        }
        filled = {numbers.get(int(levels.tissue)) for levels in fill.levels.values() if not levels.air}
        bodies, to_anchor = set() if has_no_skin else anatomy & filled, np.linalg.inv(region.anchor)

        def depth(points: np.ndarray) -> np.ndarray:
            return region.replacement.depth(transform(to_anchor, points))

        content = self._write(
            Cut(region.holds, region.corners, depth, transform(region.anchor, CENTRE), anatomy, bodies)
        )
        changes.is_any = content != write_mask(self._mask, self.identity, None).content
        if changes.is_any:
            for (frame, _, old), (_, _, new) in zip(volume.slabs(), self._image.slabs(), strict=True):
                changes.add(old[old != new], fill.levels[frame], volume.layout.lattice.voxel_ml)
        measurements.add_all_before()
        return changes

    def open(self) -> AbstractContextManager[Image]:
        return nullcontext(self._image)

    def holds(self, volume: Volume, fill: Fill) -> bool:
        return is_cut(self._image.mask, self._mask, self._cut)

    @cached_property
    def _image(self) -> MaskImage:
        return MaskImage(self.folder, self._written, self.original.volume.layout)

    def _write(self, cut: Cut | None) -> bytes:
        self._cut, file = cut, write_mask(self._mask, self.identity, cut)
        self._save([file])
        return file.content


def _places(series: Series) -> Sequence[object]:
    return [series.kind, *([(image.plane.position, image.plane.coding) for image in frame] for frame in series.frames)]

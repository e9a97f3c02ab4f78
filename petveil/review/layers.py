"""A scan as the page draws it: small upright volumes of before, after and the outlines, all on one grid."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.faces.search import OVERVIEW_MM
from petveil.pipeline.faces.source import Source
from petveil.pipeline.grid import Box, Grid, Lattice, Pool, transform
from petveil.pipeline.modality import AIR_HU, Levels, estimate_levels, recognise
from petveil.pipeline.surfaces.surface import HEAD_BOX
from petveil.storage.cohort.content import open_scan
from petveil.storage.cohort.scans import find_cohort
from petveil.storage.formats import format_of, open_image
from petveil.storage.formats.base import Image
from petveil.storage.release.folder import OutputFolder
from petveil.storage.release.review.cases import Case
from petveil.storage.release.review.findings import read_findings
from petveil.storage.store.groups import Store
from petveil.storage.store.heads import HeadFacts
from petveil.storage.store.volume import Volume
from petveil.terms import Modality

#: A head at under 2 mm, or a whole body at about 4. A browser gets and draws this many in a few hundredths of a second.
MOST_VOXELS = 4_000_000
#: The bits of the outlines' layer, and the value of the skin in a scan's.
REGION, LESION, FOCUS, LABEL, SKIN = 1, 2, 4, 8, 128
SHARP_MM, NOISY_MM = 1.0, 3.0
#: In the template's frame: slices through here show the nose, the cheeks and the profile.
BEHIND_THE_NOSE = np.array([0.0, 55, -5])

#: What the page needs to know of a layer, and its bytes.
Layer = tuple[dict[str, Any], bytes]


@dataclass
class View:
    """The head of a scan in which one was found; or else, or if `is_whole`, all of it. Frames are averaged."""

    output: OutputFolder
    case: Case
    is_whole: bool

    def before(self) -> Layer:
        return self._drawn(self._pooled(self._volume.source().read(self._box)))

    def after(self) -> Layer:
        """Read from the released files, so that what is seen is what is shared."""
        if not (path := self.case.row["released_path"]):
            raise PetveilError("It is not in the release.")
        with self._released(path) as image:
            return self._drawn(self._pooled(self._in_box(image)))

    def outlines(self, label: tuple[Case, int, float] | None) -> Layer:
        """With a mask's `label`, the facts say where that is."""
        grid = Pool(self._lattice.cropped(self._box), self._size_mm)
        grid.add(0, np.zeros((1, *self._lattice.cropped(self._box).shape[1:]), "f4"))
        lattice = grid.result().lattice
        bits, facts = np.zeros(lattice.shape, np.uint8), {}
        if self.case.mask and (self.output.masks / self.case.mask).exists():
            with open_image((self.output.masks / self.case.mask,)) as image:
                bits |= np.uint8(REGION) * (self._pooled(self._in_box(image)).values >= 0.5)
        findings = read_findings(self.output.store, self.case.findings)
        marked = [*((LESION, one) for one in findings.lesions), *((FOCUS, one) for one in findings.foci)]
        for bit, voxels in marked:
            bits.flat[voxels.on(lattice).indices] |= bit
        if label and len((voxels := self._label_on(lattice, *label)).indices):
            bits.flat[voxels.indices] |= LABEL
            points = voxels.points
            facts["centre"] = points[np.linalg.norm(points - points.mean(0), axis=1).argmin()].tolist()
        return facts, bits.tobytes()

    @cached_property
    def _volume(self) -> Volume:
        return _stored(self.output.store, self.case)

    @property
    def _lattice(self) -> Lattice:
        return self._volume.layout.lattice

    @cached_property
    def _head(self) -> HeadFacts | None:
        receipt = (self.output.store.root / "scans" / self.case.id / "head").receipt(whole=False)
        return HeadFacts.read(receipt.facts) if receipt else None

    @cached_property
    def _box(self) -> Box:
        depth, height, width = (slice(0, length) for length in self._lattice.shape)
        if self.is_whole or not self._head or self._head.pose is None:
            return depth, height, width
        box = self._lattice.box_around(transform(self._head.pose, HEAD_BOX))
        return box if all(part.stop - part.start > 1 for part in box) else (depth, height, width)

    @cached_property
    def _size_mm(self) -> float:
        lattice = self._lattice.cropped(self._box)
        size = float(lattice.spacing.min())
        while math.prod(lattice.shape / np.floor(size / lattice.spacing + 0.4).clip(1)) > MOST_VOXELS:
            size *= 1.1
        return size

    def _pooled(self, slabs: Iterable[tuple[int, np.ndarray]]) -> Grid:
        is_ct = self.case.row["modality"] == Modality.CT
        pool = Pool(self._lattice.cropped(self._box), self._size_mm, fill=AIR_HU if is_ct else 0)
        for start, values in slabs:
            pool.add(start, values)
        return pool.result()

    def _in_box(self, image: Image) -> Iterator[tuple[int, np.ndarray]]:
        if image.layout.lattice.shape != self._lattice.shape:
            raise PetveilError("The scan has changed since it was released; apply the decisions.")
        planes, rows, columns = self._box
        for frame, start, stored in image.slabs():
            first, last = max(planes.start, start), min(planes.stop, start + len(stored))
            if first < last:
                part = stored[first - start : last - start, rows, columns]
                yield first - planes.start, image.layout.real(part, (frame, first))
            if last == planes.stop and frame == image.layout.frames - 1:
                return

    @contextmanager
    def _released(self, path: str) -> Iterator[Image]:
        """A scan that no one file holds is found among the files of its folder."""
        file = self.output.cohort / path
        found = find_cohort(file if format_of(path) else file.parent)
        scan = next((scan for scan in found.scans if file.name in scan.parts and not scan.unreadable), None)
        if not scan:
            raise PetveilError("Its released files cannot be drawn by themselves.")
        with open_scan(found.root, scan) as image:
            yield image

    def _label_on(self, lattice: Lattice, case: Case, frame: int, value: float) -> Voxels:
        mask = _stored(self.output.store, case)
        own = mask.layout.lattice
        box = own.box_around(transform(lattice.affine, np.indices((2, 2, 2)).reshape(3, -1).T * lattice.shape))
        if not 0 <= frame < mask.layout.frames or any(part.start >= part.stop for part in box):
            return Voxels(lattice, np.zeros(0, np.int64))
        pool = Pool(own.cropped(box), self._size_mm)
        for start, values in mask.source([frame]).read(box):
            pool.add(start, values == value if value > 0 else values % 1 != 0)
        pooled = pool.result()
        return Voxels(pooled.lattice, np.flatnonzero(pooled.values > 0)).on(lattice)

    def _drawn(self, grid: Grid) -> Layer:
        """Its values in 16 bits, for slices; then smoothed, in 8 bits, for the surface."""
        modality, levels, level = self._levels_in(grid)
        low, high = float(grid.values.min()), float(grid.values.max())
        step = (high - low) / 65535 or 1.0
        values = ((grid.values - np.float32(low)) / np.float32(step)).clip(0, 65535).astype("<u2")
        smoothest = 0.6 * grid.lattice.spacing.max()  # less would leave the slices' steps in the skin
        is_sharp = modality in (Modality.CT, Modality.LABEL)
        skin = ((grid.values - np.float32(levels.air)) * np.float32(SKIN / (level - levels.air or 1))).clip(0, 255)
        skin = Grid(skin, grid.affine).smoothed(max(SHARP_MM if is_sharp else NOISY_MM, smoothest)).values
        pose = self._head.pose if self._head else None
        facts = {
            "shape": grid.values.shape,
            "affine": grid.affine.tolist(),
            "inverse": np.linalg.inv(grid.affine).tolist(),
            "spacing": grid.lattice.spacing.tolist(),
            "low": low,
            "step": step,
            "modality": modality,
            "air": levels.air,
            "tissue": levels.tissue,
            "start": None if pose is None else transform(pose, BEHIND_THE_NOSE).tolist(),
            "is_cropped": self._lattice.cropped(self._box).shape != self._lattice.shape,
        }
        return facts, values.tobytes() + skin.round().astype(np.uint8).tobytes()

    def _levels_in(self, grid: Grid) -> tuple[Modality, Levels, float]:
        """With the skin's value. They are the audit's, where it got that far."""
        if head := self._head:
            return head.modality, head.levels, head.skin_level or head.levels.skin
        overview = Source(grid.lattice, lambda _: [(0, grid.values)]).pooled(None, OVERVIEW_MM, (-1024, 1e30), 0)
        if (modality := Modality(self.case.row["modality"])) == Modality.UNKNOWN:
            modality = recognise(grid.values[::5].reshape(-1, grid.values.shape[2]), overview, None, self._size_mm)
        levels = estimate_levels(overview, modality)[0] if np.ptp(overview.values) else Levels(0, 1)
        return modality, levels, levels.skin


def warm_up() -> None:
    """Load the compiled code while the user is still opening the link."""
    pool = Pool(Lattice((2, 2, 2), np.eye(4)), 1)
    pool.add(0, np.zeros((2, 2, 2), "f4"))
    pool.result().smoothed(1)


def _stored(store: Store, case: Case) -> Volume:
    group = store.root / "scans" / case.id / "volume"
    if not (receipt := group.receipt()):
        raise PetveilError("Its voxels could not be read, so there is nothing to show.")
    if case.content not in (None, receipt.facts["digest"]):
        raise PetveilError("The scan has changed since it was defaced; apply the decisions.")
    return Volume.of(group, receipt)

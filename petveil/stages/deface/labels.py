"""Judge each label of a mask alone. One that is not shown to be anatomy may be a lesion, and is kept."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from petveil.pipeline.defacing.region import KEEP, Region
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.grid import Box, Lattice, transform
from petveil.pipeline.surfaces.surface import HEAD_BOX
from petveil.pipeline.surfaces.template import CENTRE, head_rays
from petveil.stages.audit.mask_names import Meaning, marks_lesions, meaning_of, meaning_of_label
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.store.volume import Volume

#: A frame of the mask, and a value in it.
Label = tuple[int, float]
#: Resampling leaves a faint ringing around a mask, and fractions along its edge, which count as one more label.
FAINTEST_MARK, SOFT_EDGE = 0.02, -1.0
MOST_LESION_ML, MOST_LESION_VOXELS = 5000, 4_000_000
#: Skin, skull and the air around them all pass this close to the average head's skin.
NEAR_THE_SKIN_MM = 24
#: The share of the head in view over which a label must follow the skin to be anatomy, as no lesion does.
SHARE_OF_THE_HEAD = {Meaning.ORGAN: 0.0, Meaning.LAYER: 0.15, Meaning.UNKNOWN: 0.5, Meaning.LESION: np.inf}


@dataclass
class Judgement:
    """`anatomy_in` has the readings under which anatomy lies in a region."""

    lesions: list[Voxels] = field(default_factory=list)
    anatomy_in: list[Lattice] = field(default_factory=list)
    is_too_large: bool = False
    #: Each label that lies in a region, and whether it is kept.
    labels: dict[Label, bool] = field(default_factory=dict)
    names: dict[float, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Survey:
    """The labels of a mask near one head: which lie in the region, and over how much of the head each follows it."""

    lattice: Lattice
    planes: slice
    in_region: set[Label]
    shares: dict[Label, float]


def judge_labels(
    scan: ScanFile, mask: Volume, readings: Sequence[Lattice], regions: Sequence[Region], to_keep: Mapping[Label, bool]
) -> Judgement:
    """`readings` are the places where the mask's voxels may lie. What is kept is kept under each."""
    surveys = [_survey(mask, lattice, region) for lattice, region in product(readings, regions)]
    anatomy = _as_said(_anatomy(scan, mask, surveys), to_keep)
    judgement = Judgement(anatomy_in=[survey.lattice for survey in surveys if survey.in_region & anatomy])
    judgement.labels = {label: label not in anatomy for survey in surveys for label in survey.in_region}
    judgement.names = dict(enumerate(scan.structures)) | {one.value: one.name for one in mask.layout.labels}
    # Lesions that are named as such are measured wherever they lie.
    has_lesions = marks_lesions(scan, mask.layout.labels)
    everywhere = _marked(mask, readings[0], None, anatomy, wanted=False) if has_lesions else None
    for lattice in readings:
        own = [survey for survey in surveys if survey.lattice is lattice and survey.in_region - anatomy]
        found = everywhere
        if found is None and own:
            planes = slice(min(survey.planes.start for survey in own), max(survey.planes.stop for survey in own))
            found = _marked(mask, lattice, planes, {one for survey in own for one in survey.in_region} - anatomy)
            judgement.is_too_large |= found is None
        if found is not None and (own or lattice is readings[0]):
            judgement.lesions += Voxels(lattice, found).pieces()
    return judgement


def anatomy_of(scan: ScanFile, mask: Volume, region: Region, to_keep: Mapping[Label, bool]) -> set[Label]:
    """As `judge_labels` finds them, and also the organs that cover no voxel near the head, as an open contour does."""
    named = (label for label in mask.layout.labels if meaning_of_label(label) is Meaning.ORGAN)
    surveyed = _anatomy(scan, mask, [_survey(mask, mask.layout.lattice, region)])
    return _as_said(surveyed | {(label.frame, label.value) for label in named}, to_keep)


def _as_said(anatomy: set[Label], to_keep: Mapping[Label, bool]) -> set[Label]:
    """A person's word on a label wins."""
    return {label for label in anatomy | to_keep.keys() if not to_keep.get(label)}


def _anatomy(scan: ScanFile, mask: Volume, surveys: Sequence[_Survey]) -> set[Label]:
    labels = {label for survey in surveys for label in survey.shares}
    is_only_label = len({label for label in labels if label[1] != SOFT_EDGE}) <= 1
    named: dict[Label, Meaning] = {(label.frame, label.value): meaning_of_label(label) for label in mask.layout.labels}
    return {
        label
        for survey in surveys
        for label, share in survey.shares.items()
        if share >= SHARE_OF_THE_HEAD[named.get(label) or meaning_of(scan, label[1], is_only_label=is_only_label)]
    }


def _survey(mask: Volume, lattice: Lattice, region: Region) -> _Survey:
    box = lattice.box_around(np.vstack([transform(region.pose, HEAD_BOX), region.corners]))
    near, rays = lattice.cropped(box), head_rays()[::2]
    depths = np.arange(-NEAR_THE_SKIN_MM, NEAR_THE_SKIN_MM, max(1, lattice.spacing.min()))
    points = transform(region.pose, CENTRE + rays.directions[:, None] * (rays.radii[:, None] + depths)[..., None])
    places = transform(np.linalg.inv(near.affine), points).round().astype(int)
    in_view = ((places >= 0) & (places < near.shape)).all(-1)
    places, ray_of = places[in_view], np.nonzero(in_view)[0]
    in_region, met = set[Label](), defaultdict[Label, set[int]](set)
    for frame, start, values in _label_slabs(mask, box):
        marked = np.argwhere(values.any((1, 2)))
        if not marked.size:
            continue
        slab = near.cropped((slice(start, start + len(values)), *(slice(0, length) for length in near.shape[1:])))
        in_region |= {(frame, value) for value in _values_in(values[region.paint(slab) != KEEP])}
        here = (places[:, 0] >= start) & (places[:, 0] < start + len(values))
        sampled = values[tuple((places[here] - [start, 0, 0]).T)]
        for value in _values_in(values):
            met[frame, value].update(np.unique(ray_of[here][sampled == value]).tolist())
    # A mask that is cropped to its lesion has only that much of the head in view, which shows nothing.
    seen = max(int(in_view.any(1).sum()), len(rays.radii) / 3)
    return _Survey(lattice, box[0], in_region, {label: len(own) / seen for label, own in met.items()})


def _marked(
    mask: Volume, lattice: Lattice, planes: slice | None, labels: set[Label], *, wanted: bool = True
) -> np.ndarray | None:
    """The flat indices of these labels, or of all others; None if they are more than lesions could be."""
    depth, height, width = lattice.shape
    planes, found = planes or slice(0, depth), np.zeros(0, np.int64)
    most = min(MOST_LESION_ML / lattice.voxel_ml, MOST_LESION_VOXELS)
    for frame, start, values in _label_slabs(mask, (planes, slice(0, height), slice(0, width))):
        indices = np.flatnonzero(values)
        indices = indices[np.isin(values.ravel()[indices], [v for f, v in labels if f == frame], invert=not wanted)]
        if len(indices) > most or len(found) > most:
            return None
        found = np.union1d(found, indices + (planes.start + start) * height * width)
    return found


def _label_slabs(mask: Volume, box: Box) -> Iterator[tuple[int, int, np.ndarray]]:
    layout = mask.layout
    for frame, start, stored in mask.slabs(box) if all(part.start < part.stop for part in box) else ():
        if stored.dtype.kind == "u" and (layout.slope, layout.intercept) == (1, 0) and layout.slice_scaling is None:
            yield frame, start, stored
        else:
            values = layout.real(stored, (frame, box[0].start + start))
            yield frame, start, np.where(values > FAINTEST_MARK, np.where(values % 1 == 0, values, SOFT_EDGE), 0)


def _values_in(values: np.ndarray) -> list[float]:
    return np.unique(values[values != 0]).astype(float).tolist()

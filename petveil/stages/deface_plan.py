"""Decide what becomes of each file of a study: which region it gets, if any, and which lesions are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from petveil.pipeline.defacing.proof import LESIONS_COVER, confirm_pose, lesions_cover_face, share_a_frame
from petveil.pipeline.defacing.region import Region, plan_region
from petveil.pipeline.defacing.voxels import Voxels
from petveil.pipeline.faces.modality import Levels
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.faces.surface import HEAD_BOX, Skin, tissue_level
from petveil.pipeline.faces.template import feature_rays
from petveil.pipeline.grid import transform
from petveil.settings import Settings
from petveil.stages.deface_jobs import StudyJob
from petveil.stages.mask_names import marks
from petveil.storage.results import ScanResult
from petveil.storage.store import DamagedResultError, Receipt, Store
from petveil.storage.variables import WORLD_LANDMARKS
from petveil.storage.volume import Volume

MOST_LESION_ML = 5000
#: A mask whose name says nothing is taken for anatomy if it marks this much of the face.
MOST_UNNAMED_ML = 60
#: Resampling leaves a faint ringing around a mask.
FAINTEST_MARK = 0.02
MOST_LESION_VOXELS = 4_000_000
OUT_OF_PLACE = "no head was found in it, yet its view takes in the place where its study has a face; check its affine"
HOLLOW = "it is a hollow mask, in which a new face can be neither placed nor checked; fill it, or leave it out"
NO_FACE = "part of a head is in view, but no face was found to replace, here or in a file that shares its frame"


class Original:
    """An audited file, with what the store holds of it."""

    def __init__(self, store: Store, result: ScanResult) -> None:
        self.store, self.result = store, result
        group = store.root / "scans" / result.scan.id
        volume, head = ((group / name).receipt(result.keys[name]) for name in ("volume", "head"))
        if volume is None or head is None:
            raise DamagedResultError("the stored audit is incomplete")
        self.stored: Receipt = volume
        self.head: Receipt = head
        self.volume = Volume.of(group / "volume", volume)
        self.lattice = self.volume.layout.lattice
        self.levels = Levels(**head.facts["levels"])
        self.pose = np.array(head.facts["pose"]) if head.facts["pose"] else None
        # Whether the pose is sure enough to cut by: the relief says so, or MediaPipe finds the face where it says.
        self.locates_face = bool(head.facts.get("is_located")) or (
            "none" in result.confidence
            and self.pose is not None
            and confirm_pose((group / "landmarks-none").read(WORLD_LANDMARKS), self.pose)
        )

    def skin_around(self, pose: np.ndarray) -> Skin:
        skin = self.volume.source().skin(transform(pose, HEAD_BOX), self.result.modality, self.levels)
        if self.head.facts.get("is_bared"):
            skin = skin.bared()
        return replace(skin, level=self.head.facts.get("skin_level", skin.level))

    @cached_property
    def skin(self) -> Skin:
        assert self.pose is not None
        return self.skin_around(self.pose)


@dataclass(frozen=True)
class Treatment:
    """With a region, the file is defaced; with a refusal, withheld; with neither, its voxels are copied.

    A mask that `has_no_skin`, such as a skull's, has no surface to check, so its region is checked to be featureless.
    """

    region: Region | None = None
    refusal: str | None = None
    has_no_skin: bool = False


@dataclass
class StudyPlan:
    treatments: dict[str, Treatment] = field(default_factory=dict)
    lesions: list[Voxels] = field(default_factory=list)
    frames: int = 0


def plan_study(store: Store, job: StudyJob, originals: Sequence[Original], settings: Settings) -> StudyPlan:
    strays, whole_head = [Original(store, stray) for stray in job.strays], settings.defacing.extent == "head"
    plan = StudyPlan()
    frames: list[tuple[Original, Region]] = []
    scans_in: list[tuple[Original, Region]] = []
    # The sharpest and surest face of each frame places the region for all of its files.
    for file in sorted(originals, key=_fitness, reverse=True):
        region = next((region for leader, region in frames if _shares_frame(file, leader)), None)
        is_inner_mask = file.result.modality == "label" and any(_is_covered(file, other) for _, other in frames)
        if region is None and file.locates_face and not is_inner_mask:
            assert file.pose is not None
            if file.result.modality == "label" and (tissue_level(file.skin, file.pose) or 0) < 0.5:
                plan.treatments[file.result.scan.id] = Treatment(refusal=HOLLOW)
                continue
            region = plan_region(file.skin, file.pose, whole_head=whole_head)
            frames.append((file, region))
        if region:
            plan.treatments[file.result.scan.id] = Treatment(region)
            scans_in.append((file, region))
    for file in originals:
        if file.result.scan.id in plan.treatments:
            continue
        if file.result.modality == "label" and frames and not file.head.facts["blank"]:
            region = next((region for scan, region in scans_in if scan.lattice.is_like(file.lattice)), frames[0][1])
            plan.treatments[file.result.scan.id] = _treat_mask(file, region, plan)
        elif file.result.has_head:
            plan.treatments[file.result.scan.id] = Treatment(refusal=NO_FACE)
        else:
            is_suspect = not file.head.facts["blank"] and any(_has_in_view(file, region) for _, region in frames)
            plan.treatments[file.result.scan.id] = Treatment(refusal=OUT_OF_PLACE if is_suspect else None)
    for stray in strays:
        if region := next((region for scan, region in scans_in if scan.lattice.is_like(stray.lattice)), None):
            lesions = _lesions_in(stray, region)
            plan.lesions += lesions.pieces() if lesions else []
    plan.frames = len(frames)
    return plan


def _fitness(file: Original) -> tuple[bool, bool, bool, float, str]:
    facts = file.head.facts
    sureness = round(facts.get("likeness", 0) + facts.get("coverage", 0), 1)
    return (
        file.locates_face,
        file.result.modality != "label",
        file.result.modality == "CT",
        sureness,
        file.result.scan.path,
    )


def _shares_frame(file: Original, leader: Original) -> bool:
    """Checked even for a file called `no_head`: if its skin follows the leader's face, it shows that face."""
    assert leader.pose is not None
    if file.head.facts["blank"] or (file.result.modality == "label" and not file.result.has_head):
        return False
    if file.pose is not None and file.locates_face:
        gap = pose_gap(file.pose, leader.pose)
        if gap < 12:
            return gap < 2 or share_a_frame(leader.skin, file.skin, leader.pose)
    return share_a_frame(leader.skin, file.skin_around(leader.pose), leader.pose)


def _lies_in(mask: Original, region: Region) -> bool:
    """A skull's or brain's outline fits the template at any turn, so only where it lies can be compared."""
    return mask.pose is not None and region.mm_from_head_at(mask.pose) < 70


def _is_covered(mask: Original, region: Region) -> bool:
    """Whether a mask's own face, below the eyes, lies in the region; a skull's does, a shifted body's does not."""
    points = feature_rays().points
    return mask.pose is not None and bool(region.holds(transform(mask.pose, points[points[:, 2] < 10])).mean() > 0.98)


def _has_in_view(file: Original, region: Region) -> bool:
    points = transform(region.pose, feature_rays().points[::9])
    indices = transform(np.linalg.inv(file.lattice.affine), points)
    return bool(((indices > 0) & (indices < file.lattice.shape)).all(1).mean() > 0.5)


def _treat_mask(file: Original, region: Region, plan: StudyPlan) -> Treatment:
    lesions = _lesions_in(file, region)
    if lesions:
        plan.lesions += lesions.pieces()
    if file.result.has_head and (lesions or not _lies_in(file, region)):
        return Treatment(refusal=NO_FACE)
    if not lesions:
        return Treatment(region, has_no_skin=True)
    near = lesions.between(region.box(file.lattice)[0]).points
    return Treatment(refusal=LESIONS_COVER if lesions_cover_face(region, near, file.lattice.spacing.max()) else None)


def _lesions_in(mask: Original, region: Region) -> Voxels | None:
    """None for a mask of anatomy, and for one of unknown meaning that keeps clear of the face."""
    kind = marks(mask.result.scan.path, mask.result.scan.structures)
    around_face = region.box(mask.lattice)[0]
    # A bulky tumour can pass for a head, so only a head where the study's head is rules lesions out.
    if kind == "anatomy" or mask.locates_face or (mask.result.has_head and _lies_in(mask, region)):
        return None
    if kind == "lesions":
        return _marked(mask, None) or _marked(mask, around_face)
    marked = _marked(mask, around_face)
    return (
        marked if marked and 0 < region.holds(marked.points).sum() * mask.lattice.voxel_ml < MOST_UNNAMED_ML else None
    )


def _marked(file: Original, planes: slice | None) -> Voxels | None:
    """The marked voxels in these slices or in all; None if they are more than lesions could be."""
    depth, height, width = file.lattice.shape
    planes = planes or slice(0, depth)
    most = min(MOST_LESION_ML / file.lattice.voxel_ml, MOST_LESION_VOXELS)
    found = np.zeros(0, np.int64)
    for start, values in file.volume.source().read((planes, slice(0, height), slice(0, width))):
        marked = values > FAINTEST_MARK
        if np.count_nonzero(marked) > most or len(found) > most:
            return None
        found = np.union1d(found, np.flatnonzero(marked) + (planes.start + start) * height * width)
    return Voxels(file.lattice, found)

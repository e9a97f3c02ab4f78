"""Audit a defaced file as it was written, and decide whether it may be released."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.defacing.changes import deepest_change, floor_depths
from petveil.pipeline.defacing.checks import Surfaces, faults_in
from petveil.pipeline.faces.examination import overview_of, silhouettes
from petveil.pipeline.faces.head import FAINT_RELIEF, Head
from petveil.pipeline.faces.remaining import SAME_HEAD_MM, remaining_face
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.faces.source import Preview
from petveil.pipeline.grid import transform
from petveil.pipeline.surfaces.surface import HEAD_BOX, face_likeness
from petveil.pipeline.surfaces.template import CENTRE, head_rays
from petveil.settings import Settings
from petveil.stages.audit.hidden_faces import frame_with_a_face
from petveil.stages.audit.picture import store_landmarks, store_picture
from petveil.stages.audit.scan import depths_of, ingest
from petveil.stages.deface.measure import Measurements
from petveil.stages.deface.writing import Fill, Staged
from petveil.storage.release.folder import Release
from petveil.storage.store.groups import Group, Receipt, key_of
from petveil.storage.store.variables import FLOOR_DEPTHS, HEAD_DEPTHS, SILHOUETTES, SLICES
from petveil.storage.store.volume import Volume
from petveil.terms import Extent, Outcome, Verdict

#: The fixed shape lies further from an eye socket than any real skin does.
REACH_MM = 38
REPLACED = {
    Extent.SKIN: "the face's skin was replaced",
    Extent.FACE: "the face was replaced",
    Extent.HEAD: "the face and scalp were replaced",
}
#: Among a release's keys, it says that `head` also holds the depths of a floor.
FLOOR = "floor"
STILL_A_FACE = "the second audit still recognises a face"


def audit_again(
    group: Group,
    staged: Staged,
    fills: Sequence[Fill],
    measurements: Measurements,
    settings: Settings,
    *,
    has_no_skin: bool,
) -> Release:
    """What stays in `group` is of the first fill, or of the one that failed."""
    result = fills[0].part.result
    stored, preview = ingest(group / "volume", staged.open(), {}, also=measurements.add_after, is_temporary=True)
    volume = Volume.of(group / "volume", stored)
    for fill in reversed(fills):
        own_preview = preview if len(fills) == 1 else volume.source(fill.part.frames).preview()
        written = _Written(staged, volume, fill, own_preview, has_no_skin)
        receipts = written.store(group, stored.key, measurements.slices(), settings)
        confidence = receipts["landmarks-none"].facts["confidence"]
        if fault := next(written.faults(has_landmarks=bool(confidence)), None):
            break
    (group / "volume").remove()
    if not fault and not staged.is_outline and not measurements.is_unchanged():
        fault = "its brain or a lesion would have changed"
    if not fault and stored.facts["hidden"]:
        fault = "its header still holds text"
    lesions = measurements.lesions()
    notes = [REPLACED[fills[0].patch.region.extent]]
    if len(fills) > 1:
        notes.append(f"the head moved, and was placed {len(fills)} times")
    if any(row["in_face"] for row in lesions):
        notes.append("a lesion in the face was kept, with the skin over it")
    return Release(
        result,
        Outcome.WITHHELD if fault else Outcome.DEFACED,
        fault or "; ".join(notes),
        public_reason=fault or "",
        verdict_after=_verdict_after(fault, has_head=result.has_head, has_no_skin=has_no_skin),
        extent=fills[0].patch.region.extent,
        deepest_mm=None if fault or result.is_mask else written.deepest_mm(),
        water_equivalent_mm=None if fault else measurements.water_equivalent_mm(),
        brain=None if fault else measurements.brain(),
        lesions=[] if fault else lesions,
        confidence={"none": confidence} if confidence else {},
        keys={name: receipt.key for name, receipt in receipts.items()},
    )


def _verdict_after(fault: str | None, *, has_head: bool, has_no_skin: bool) -> Verdict:
    """The checks stop at the first fault, so after any other the search for a face was not made."""
    if fault:
        return Verdict.FACE if fault.startswith(STILL_A_FACE) else Verdict.UNASSESSED
    if not has_no_skin:
        return Verdict.DEFACED
    return Verdict.HEAD if has_head else Verdict.NO_HEAD


class _Written:
    """The frames that got one fill, as read back.

    They are measured at the original's pose, since a fit that fails on the new face proves nothing.
    """

    def __init__(self, staged: Staged, volume: Volume, fill: Fill, preview: Preview, has_no_skin: bool) -> None:
        self._staged = staged
        self._volume, self._fill, self._glance, self._has_no_skin = volume, fill, preview, has_no_skin
        part, self._region = fill.part, fill.patch.region
        self._source, self._modality = volume.source(part.frames), part.result.modality
        if part.pose is not None and part.locates_face and pose_gap(part.pose, self._region.pose) < 12:
            self._pose, self._before = part.pose, part.skin
        else:
            self._pose, self._before = self._region.pose, part.skin_around(self._region.pose)
        self._after = self._source.skin(transform(self._pose, HEAD_BOX), self._modality, fill.mean_levels)

    def store(self, group: Group, volume_key: str, slices: np.ndarray, settings: Settings) -> dict[str, Receipt]:
        """Its depths, picture and landmarks."""
        part, pose, rays = self._fill.part, self._pose, head_rays()
        skin = self._after.without_equipment() if self._before.lacks_equipment else self._after
        arrays = depths_of(skin, pose, self._modality, part.levels, REACH_MM)
        # Whoever matches by the head would leave the fixed shape out; left in, it would drown the scalp and flatter us.
        reached = transform(pose, CENTRE + rays.directions[:, None] * (rays.radii[:, None] + [0, 8, 16])[..., None])
        arrays[HEAD_DEPTHS][self._region.holds(reached.reshape(-1, 3)).reshape(-1, 3).any(1)] = np.nan
        arrays[SLICES] = slices
        if self._region.extent == Extent.SKIN:
            arrays[FLOOR_DEPTHS] = floor_depths(self._after, pose, self._region)
        arrays[SILHOUETTES] = silhouettes(self._glance.pool.result(), part.levels)
        facts = replace(part.head, pose=pose, levels=self._fill.mean_levels, skin_level=self._after.level).stored()
        head = (group / "head").write(key_of(volume_key, part.result.keys["head"], part.frames), facts, arrays)
        source = self._source.unmarked() if part.head.is_hollow else self._source
        picture = store_picture(group / "picture", head, source, settings.rendering)
        landmarks = store_landmarks(part.store, group / "landmarks-none", group / "picture", picture, "none")
        floor = {FLOOR: head} if FLOOR_DEPTHS in arrays else {}
        return {"head": head, "picture": picture, "landmarks-none": landmarks} | floor

    def deepest_mm(self) -> float:
        return round(deepest_change(self._before, self._region), 1)

    def faults(self, *, has_landmarks: bool) -> Iterator[str]:
        """Why it must be withheld; the checks that cost least come first."""
        part, patch = self._fill.part, self._fill.patch
        voxel_mm = part.lattice.spacing.max()
        if not self._has_no_skin:
            yield from faults_in(Surfaces.measure(self._before, self._after, self._region, patch.kept.points, voxel_mm))
        if not self._staged.holds(self._volume, self._fill):
            yield "its region does not hold the fixed shape"
        if has_landmarks:
            yield f"{STILL_A_FACE}, by landmarks"
        try:
            if self._shows_a_face():
                yield f"{STILL_A_FACE}, by its surface"
        except ScanError as error:
            yield f"the second audit could not clear it: {error}"

    def _shows_a_face(self) -> bool:
        """Anywhere, at any turn, in the mean of its frames or in one of them."""
        part, modality, region = self._fill.part, self._modality, self._region
        is_sure = part.head.is_beyond_doubt

        def is_cleared(pose: np.ndarray) -> bool:
            """What is left of a skull can look like a brow, or like a child's head, where no face can be."""
            # A bare outline's nape can pass for a brow, upside down; but this head's one face is known.
            if self._staged.is_outline and is_sure and region.mm_from_head_at(pose) < SAME_HEAD_MM:
                return True
            return region.covers_face_at(pose) or (self._has_no_skin and region.encloses_head_at(pose))

        search = partial(remaining_face, known=region.pose, is_sure=is_sure, is_cleared=is_cleared)
        if search(self._source, self._glance, modality, part.levels, is_an_edge=self._is_an_edge):
            return True
        if len(part.frames) == 1 or part.is_mask:
            return False
        mean = overview_of(self._source, self._glance, modality)
        return frame_with_a_face(self._volume, part.frames, modality, mean, part.levels, search) is not None

    def _is_an_edge(self, head: Head) -> bool:
        """The corner that is cut into a raised arm can pass for a nose. A true face was in the original too."""
        part = self._fill.part
        if part.is_mask:
            return False
        before = part.source.skin(transform(head.pose, HEAD_BOX), self._modality, part.levels)
        before = before.without_equipment() if head.skin.lacks_equipment else before
        return face_likeness(before, head.pose)[0] < FAINT_RELIEF

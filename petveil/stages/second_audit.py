"""Audit a defaced file as it was written, and decide whether it may be released."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.defacing.fill import Patch
from petveil.pipeline.defacing.proof import fault_in
from petveil.pipeline.defacing.region import KEEP
from petveil.pipeline.faces.examination import examine, silhouettes
from petveil.pipeline.faces.head import Scope
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.faces.surface import HEAD_BOX
from petveil.pipeline.faces.template import CENTRE, head_rays
from petveil.pipeline.grid import transform
from petveil.settings import Settings
from petveil.stages.deface_plan import Original, Treatment
from petveil.stages.measure import Measurements
from petveil.stages.picture import store_landmarks, store_picture
from petveil.stages.scan import depths_of, ingest
from petveil.storage.files import Location
from petveil.storage.release import Release
from petveil.storage.store import Group, key_of
from petveil.storage.variables import HEAD_DEPTHS, SILHOUETTES
from petveil.storage.volume import Volume

#: The fixed shape lies further from an eye socket than any real skin does.
REACH_MM = 38


def audit_again(
    group: Group,
    staged: tuple[Location, ...],
    original: Original,
    treatment: Treatment,
    patch: Patch,
    palettes: Sequence[np.ndarray],
    measurements: Measurements,
    settings: Settings,
) -> Release:
    """Depths and picture are taken at the original's pose, since a fit that fails on the new face proves nothing."""
    result, region = original.result, patch.region
    stored, glance = ingest(group / "volume", staged, {}, also=measurements.after.add, is_temporary=True)
    volume = Volume.of(group / "volume", stored)
    source = volume.source()
    is_own = original.pose is not None and original.locates_face and pose_gap(original.pose, region.pose) < 12
    pose = original.pose if original.pose is not None and is_own else region.pose
    before = original.skin if pose is original.pose else original.skin_around(pose)
    after = replace(source.skin(transform(pose, HEAD_BOX), result.modality, original.levels), level=before.level)
    faults = [
        None
        if treatment.has_no_skin
        else fault_in(before, after, region, patch.kept.points, original.lattice.spacing.max()),
        None if _is_filled(volume, patch, palettes) else "its region does not hold the fixed shape",
        None if measurements.is_unchanged() else "its brain or a lesion would have changed",
        "its header still holds text" if stored.facts["hidden"] else None,
    ]
    arrays = depths_of(after.bared() if before.is_bared else after, pose, result.modality, original.levels, REACH_MM)
    # Whoever matches by the head would leave the fixed shape out; left in, it would drown the scalp and flatter us.
    rays = head_rays()
    reached = transform(pose, CENTRE + rays.directions[:, None] * (rays.radii[:, None] + [0, 8, 16])[..., None])
    arrays[HEAD_DEPTHS][region.holds(reached.reshape(-1, 3)).reshape(-1, 3).any(1)] = np.nan
    arrays[SILHOUETTES] = silhouettes(glance.pool.result(), original.levels)
    facts = original.head.facts | {"pose": pose.tolist(), "skin_level": before.level}
    receipts = {"head": (group / "head").write(key_of(stored.key, original.head.key), facts, arrays)}
    receipts["picture"] = store_picture(group / "picture", receipts["head"], source, settings.rendering)
    receipts["landmarks-none"] = store_landmarks(
        original.store, group / "landmarks-none", group / "picture", receipts["picture"], "none"
    )
    confidence = receipts["landmarks-none"].facts["confidence"] or 0

    def is_cleared(pose: np.ndarray) -> bool:
        """What is left of a skull can look like a brow, or like a child's head, where no face can be."""
        return region.holds_face_at(pose) or (treatment.has_no_skin and region.encloses_head_at(pose))

    scope = Scope() if any(faults) else Scope(bool(facts.get("is_beyond_doubt")), is_cleared)
    try:
        found = examine(source, result.modality, glance, scope).head
    except ScanError:  # it found no other head, and too little is left to call the scan headless
        found = None
    verdict = "face" if found and found.shows_face else "head" if result.has_head else "no_head"
    (group / "volume").remove()
    placed = {"none": confidence} if confidence else {}
    if verdict == "face" or placed:
        verdict = "face"
        faults.append(f"the second audit still recognises a face, by {'landmarks' if placed else 'its surface'}")
    fault = next(filter(None, faults), None)
    lesions = measurements.lesions()
    kept_note = (
        "; a lesion in the face was kept, with the skin over it" if any(row["in_face"] for row in lesions) else ""
    )
    return Release(
        result,
        "withheld" if fault else "defaced",
        fault or f"the {'face and scalp were' if region.whole_head else 'face was'} replaced{kept_note}",
        public_reason=fault or "",
        verdict_after=verdict,
        brain=None if fault else measurements.brain(),
        lesions=[] if fault else lesions,
        confidence=placed,
        keys={name: receipt.key for name, receipt in receipts.items()},
    )


def _is_filled(volume: Volume, patch: Patch, palettes: Sequence[np.ndarray]) -> bool:
    box = patch.region.box(patch.lattice)
    for frame, start, stored in volume.slabs(box):
        painted = patch.painted(box[0].start + start, len(stored))[1]
        if not np.array_equal(stored[painted != KEEP], palettes[frame][painted[painted != KEEP]]):
            return False
    return True

"""Find every mask that may mark a lesion in a study's scans, and each place where its voxels may lie."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from petveil.pipeline.defacing.region import Region
from petveil.pipeline.faces.examination import modality_of
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.grid import Lattice
from petveil.stages.deface.jobs import StudyJob, may_be_mask
from petveil.stages.deface.labels import Judgement, judge_labels
from petveil.stages.deface.original import Original
from petveil.storage.store.groups import Store
from petveil.storage.store.results import ScanResult
from petveil.storage.store.volume import Volume
from petveil.terms import Modality, Verdict

#: A head that lies this close to where it lay in another study has not been moved since, or has been registered.
SAME_PLACE_MM = 12


class UnreadMaskError(Exception):
    """A mask of the study may mark a lesion in the face, but its voxels could not be read."""


def judge_masks(
    store: Store, job: StudyJob, placed: Sequence[Original], regions: Sequence[Region]
) -> dict[str, Judgement]:
    """By the masks' scan ids. `placed` are the study's files that have a region."""
    if not regions:
        return {}
    judged, scans = {}, [file.lattice for file in placed if not file.is_mask]
    said = defaultdict(dict, {scan_id: standing.labels for scan_id, standing in job.decisions.items()})
    for result in (*filter(may_be_mask, job.results), *job.nearby):
        if mask := _stored_mask(store, result):
            readings = list(_readings(mask.layout.lattice, [] if result.scan.series else scans))
            judged[result.scan.id] = judge_labels(result.scan, mask, readings, regions, said[result.scan.id])
        elif may_be_mask(result):
            raise UnreadMaskError
    for study in job.other_studies:
        poses = [np.array(pose) for result in study if not may_be_mask(result) and (pose := _pose(store, result))]
        has_same_head = any(pose_gap(pose, region.pose) < SAME_PLACE_MM for pose in poses for region in regions)
        for result in filter(may_be_mask, study):
            mask = _stored_mask(store, result)
            if mask and (has_same_head or not poses or any(map(mask.layout.lattice.is_like, scans))):
                judged[result.scan.id] = judge_labels(
                    result.scan, mask, [mask.layout.lattice], regions, said[result.scan.id]
                )
            elif not mask and has_same_head:
                raise UnreadMaskError
    return judged


def _readings(own: Lattice, scans: Sequence[Lattice]) -> Iterator[Lattice]:
    """Where its header says; and voxel for voxel on any scan of its shape, since tools that save masks lose headers."""
    found: list[Lattice] = []
    for lattice in (own, *(scan for scan in scans if scan.shape == own.shape)):
        if not any(map(lattice.is_like, found)):
            found.append(lattice)
            yield lattice


def _stored_mask(store: Store, result: ScanResult) -> Volume | None:
    """A mask that is unassessed, such as one too tightly cropped to rule out a face, may still have been read."""
    group = store.root / "scans" / result.scan.id / "volume"
    receipt = group.receipt()
    if receipt is None or (result.verdict == Verdict.UNASSESSED and receipt.facts["stamp"] != result.scan.stamp):
        return None
    volume = Volume.of(group, receipt)
    is_label = may_be_mask(result) or modality_of(volume.source(), volume.source().preview(), None) == Modality.LABEL
    return volume if is_label else None


def _pose(store: Store, result: ScanResult) -> list[list[float]] | None:
    receipt = (store.root / "scans" / result.scan.id / "head").receipt(result.keys.get("head"))
    return receipt.facts["pose"] if receipt else None

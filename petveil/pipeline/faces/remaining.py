"""Search a whole scan, every way up, for any face but one that is known to be gone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from petveil.pipeline.faces.examination import check_other_voxel_sizes, face_in_hollow, overview_of
from petveil.pipeline.faces.head import Head, fit_candidates, lone_faces, search_in
from petveil.pipeline.faces.solid import pieces_of
from petveil.pipeline.faces.source import Preview, Source
from petveil.pipeline.grid import transform
from petveil.pipeline.modality import Levels
from petveil.pipeline.surfaces.template import MIDDLE
from petveil.terms import Modality

#: Two fits whose middles are closer than this are of one head, however they are turned.
SAME_HEAD_MM = 70
#: The least score of an outline that is worth more than one fit. Half a head in view scores about 0.3.
ROUND_ENOUGH = 0.2


def remaining_face(
    source: Source,
    preview: Preview,
    modality: Modality,
    levels: Levels,
    *,
    known: np.ndarray | None = None,
    is_sure: bool = False,
    is_cleared: Callable[[np.ndarray], bool] = lambda pose: False,
    is_an_edge: Callable[[Head], bool] = lambda head: False,
) -> Head | None:
    """`known` is the pose of a head that is accounted for, and `is_cleared` says at which poses no face can be.
    `is_an_edge` says whether a fit that passes for a face follows only what a defacing has cut.

    If that head's face was found beyond doubt, it `is_sure`, and its other sides get only one fit each, which
    must be close: the edge of a replacement can stand where a nose would.
    That head and the rest of the scan each get their own share of the fits, or its many good outlines would crowd out
    a second head. A face at another voxel size raises ScanError.
    """
    overview, read_skin = (
        overview_of(source, preview, modality),
        partial(source.skin, modality=modality, levels=levels),
    )

    def is_elsewhere(pose: np.ndarray) -> bool:
        return known is None or bool(np.linalg.norm(transform(pose - known, MIDDLE)) > SAME_HEAD_MM)

    def is_a_face(head: Head) -> bool:
        if is_cleared(head.pose):
            return False
        if is_elsewhere(head.pose):
            return head.shows_face or head.needs_a_look
        return head.shows_face and (head.is_close or not is_sure)

    search, heads = search_in(overview, levels, modality), list[Head]()
    candidates = [one for look in search.looks for one in look() if not is_cleared(one.pose)]
    candidates.sort(key=lambda one: -one.score)
    elsewhere = [one for one in candidates if is_elsewhere(one.pose)]
    heads += fit_candidates(elsewhere, read_skin, most=3, is_thorough=lambda head: head.outline.score > ROUND_ENOUGH)
    here = [one for one in candidates if not is_elsewhere(one.pose)]
    heads += fit_candidates(here, read_skin, most=3, is_thorough=lambda head: not is_sure)
    for piece in pieces_of(search.solid):
        heads += lone_faces(piece, read_skin, modality)
    if modality == Modality.LABEL and (hollow := face_in_hollow(source, overview)):
        heads.append(hollow)
    if found := next((head for head in heads if is_a_face(head) and not is_an_edge(head)), None):
        return found
    check_other_voxel_sizes(source, modality, levels, overview, trusts_header=True)
    return None

"""Split the frames of a 4D scan into those in which the head lay still."""

from contextlib import suppress

from petveil.errors import ScanError
from petveil.pipeline.faces.examination import Examination, examine, overview_of
from petveil.pipeline.faces.search import pose_gap
from petveil.pipeline.modality import estimate_levels
from petveil.stages.deface.original import Original

#: A head whose face is not recognised is placed only this well; and one of which noise leaves a ragged skin, this well.
OUTLINE_MM, RAGGED_MM = 10, 20


def split_by_motion(file: Original) -> list[Original]:
    """The file itself if its head never moved, or else a part for each place in which the head lay; the largest first.

    A frame that is too faint to show a head, as the first of a dynamic PET are, goes with the next that does.
    """
    if len(file.frames) == 1 or file.is_mask or not file.result.has_head:
        return [file]
    places: dict[Original, list[int]] = {file: []} if file.locates_face else {}
    waiting, last = [], None
    for frame in file.frames:
        waiting.append(frame)
        if last := _place_of(file, frame, places) or last:
            places.setdefault(last, []).extend(waiting)
            waiting = []
    groups = sorted(filter(None, places.values()), key=len, reverse=True)
    if len(groups) <= 1:
        return [file]
    modality = file.result.modality
    return [file.only(tuple(frames), examine(file.volume.source(frames), modality)) for frames in groups]


def _place_of(file: Original, frame: int, places: dict[Original, list[int]]) -> Original | None:
    """One of the places so far; or the frame itself, if its head lies elsewhere; or None if it shows none."""
    source, modality = file.volume.source([frame]), file.result.modality
    overview = overview_of(source, preview := source.preview(), modality)
    if overview.values.min() == overview.values.max():
        return None
    alone = file.only((frame,), Examination(modality, estimate_levels(overview, modality)[0], overview, None))
    # Comparing skins takes a tenth of the time of a search, and settles nearly every frame.
    if same := next(filter(alone.lies_as, reversed(places)), None):
        return same
    with suppress(ScanError):  # the mean was assessed, and the written frame is searched for a face
        found = examine(source, modality, preview)
        if found.head and (found.head.shows_face or found.head.needs_a_look):
            alone = file.only((frame,), found)
            for place in reversed(places):
                assert place.pose is not None
                is_near = pose_gap(found.head.pose, place.pose) < (OUTLINE_MM if found.head.is_close else RAGGED_MM)
                if alone.lies_as(place) or (is_near and not alone.locates_face):
                    return place
            return alone
    return None

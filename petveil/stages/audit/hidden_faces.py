"""Look for a face where the mean of a scan's frames, taken as a volume, would not show one."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from petveil.errors import SHOWS_A_FACE, ScanError
from petveil.pipeline.faces.examination import Examination, overview_of
from petveil.pipeline.faces.head import Head
from petveil.pipeline.faces.remaining import remaining_face
from petveil.pipeline.faces.solid import grown
from petveil.pipeline.faces.source import Preview, Source
from petveil.pipeline.grid import Grid
from petveil.pipeline.modality import Levels, estimate_levels
from petveil.pipeline.pictures.landmarks import Landmarker
from petveil.pipeline.pictures.photo import shows_a_portrait
from petveil.storage.store.volume import Volume
from petveil.terms import Modality

#: A frame whose body differs by less from one that was searched cannot show a face that the other does not.
NEW_TISSUE_ML = 30


def check_for_hidden_faces(landmarker: Landmarker, volume: Volume, preview: Preview, mean: Examination) -> None:
    """For a scan in which no head was found."""
    if any(shows_a_portrait(landmarker, picture) for picture in preview.pictures):
        raise ScanError(f"one of its slices {SHOWS_A_FACE}, as a photo does, so it is no volume; leave it out")
    if mean.modality != Modality.LABEL and volume.layout.frames > 1:
        frames = range(volume.layout.frames)
        if (frame := frame_with_a_face(volume, frames, mean.modality, mean.overview, mean.levels)) is not None:
            raise ScanError(f"frame {frame + 1} {SHOWS_A_FACE} that the others do not; save it as a file of its own")


def frame_with_a_face(
    volume: Volume,
    frames: Sequence[int],
    modality: Modality,
    mean: Grid,
    levels: Levels,
    search: Callable[[Source, Preview, Modality, Levels], Head | None] = remaining_face,
) -> int | None:
    """`mean` is the overview of these frames together, which has been searched at these levels."""
    for frame, source, preview, own in _unlike(volume, frames, modality, mean.values > levels.skin):
        if search(source, preview, modality, own):
            return frame
    return None


def _unlike(
    volume: Volume, frames: Sequence[int], modality: Modality, searched: np.ndarray
) -> Iterator[tuple[int, Source, Preview, Levels]]:
    """The frames whose outlines are new, so that hundreds of like frames cost one search."""
    bodies = [searched]
    for frame in frames:
        source = volume.source([frame])
        overview = overview_of(source, preview := source.preview(), modality)
        if overview.values.min() < overview.values.max():
            levels = estimate_levels(overview, modality)[0]
            body = overview.values > levels.skin
            # A difference one block thick is noise along the skin.
            differences = ((body & ~grown(other, 1)) | (other & ~grown(body, 1)) for other in bodies[-8:])
            if all(different.sum() * overview.lattice.voxel_ml > NEW_TISSUE_ML for different in differences):
                bodies.append(body)
                yield frame, source, preview, levels

"""Whether a denoised picture shows its own patient, or only a face: a question that placing landmarks cannot answer."""

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.denoising.pictures import check_pictures


def likeness_matrix(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """How alike each query (n, height, width) and gallery picture (m, height, width) are: (n, m) float32, -1 to 1.

    It is the correlation of what sets each picture apart: the cosine between query minus mean query and gallery
    picture minus mean gallery picture, each less its own mean grey. So what all queries share counts for nothing, and
    one face painted for everybody scores exactly 0 against everybody. Pass whole cohorts, not tiles: entries depend on
    the means. Pictures from one visit share a pose, which counts as likeness; read it beside that of the raw PETs.
    """
    queries, gallery = check_pictures(queries, "Query pictures"), check_pictures(gallery, "Gallery pictures")
    if queries.shape[1:] != gallery.shape[1:]:
        raise PetveilError(f"Pictures must be of one size, not {queries.shape[1:]} and {gallery.shape[1:]}.")
    if min(len(queries), len(gallery)) < 2:
        raise PetveilError(f"Likeness needs 2 or more pictures on each side, not {len(queries)} and {len(gallery)}.")
    return (_departures(queries) @ _departures(gallery).T).clip(-1, 1)


def own_ranks(likeness: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The rank, from 1, of column `own[i]` in row i. Ties count against it, so a constant face comes last."""
    return (~(likeness < likeness[np.arange(len(likeness)), own][:, None])).sum(axis=1)


def constant_face(gallery: np.ndarray, count: int) -> np.ndarray:
    """The control: `count` copies of the mean picture, as from a denoiser that ignores its input."""
    mean = np.rint(check_pictures(gallery, "Gallery pictures").mean(axis=0)).astype(np.uint8)
    return np.broadcast_to(mean, (count, *mean.shape))


def _departures(pictures: np.ndarray) -> np.ndarray:
    flat = pictures.reshape(len(pictures), -1)
    rows = flat - flat.mean(axis=0).astype(np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    # Under half a grey level in the whole picture is rounding, not a departure.
    rows /= np.where(lengths > 0.5, lengths, np.float32(np.inf))
    return rows

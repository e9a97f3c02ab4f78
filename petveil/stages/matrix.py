"""A worker's share of a distance matrix: pack a block of faces, fill a tile, rank a row of tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petveil.stages.series import PLACEMENT
from petveil.storage.blocks import Block
from petveil.storage.store import Group, Store
from petveil.storage.variables import DISTANCES, FACE_DEPTHS, FEATURES, HEAD_DEPTHS, LANDMARKS

FEATURE_OF = {
    "surface": FACE_DEPTHS,
    "head": HEAD_DEPTHS,
    "unaligned": LANDMARKS,
    "icp": LANDMARKS,
    "procrustes": LANDMARKS,
    PLACEMENT: LANDMARKS,
}


@dataclass(frozen=True)
class Tile:
    group: Group
    key: str
    queries: Group
    gallery: Group
    of_photos: bool = False


def pack_block(store: Store, block: Block, matcher: str) -> None:
    rows = [(store.root / member.result).read(FEATURE_OF[matcher]).ravel() for member in block.members]
    block.group.write(block.key, {"members": block.members}, {FEATURES: np.stack(rows)})


def fill_tile(tile: Tile, matcher: str) -> None:
    queries, gallery = tile.queries.read(FEATURES), tile.gallery.read(FEATURES)
    tile.group.write(tile.key, {}, {DISTANCES: _distances(queries, gallery, matcher, tile.of_photos)})


def rank_row(
    group: Group, key: str, tiles: Sequence[Tile], query_labels: np.ndarray, gallery_labels: np.ndarray
) -> None:
    """Photos are only counted, a tile at a time: which one was near is never known."""
    from petveil.pipeline.matching.ranks import rank_by_patient

    to_patients = np.hstack([tile.group.read(DISTANCES) for tile in tiles if not tile.of_photos])
    found = rank_by_patient(to_patients, query_labels, gallery_labels)
    for distances in (tile.group.read(DISTANCES) for tile in tiles if tile.of_photos):
        for name, own in (("photos_nearer", "own"), ("photos_nearer_other_study", "other_study")):
            found[name] = found.get(name, 0) + (distances < found[own][:, None]).sum(1)
    group.write(key, {name: [None if np.isnan(x) else x for x in values.tolist()] for name, values in found.items()})


def _distances(queries: np.ndarray, gallery: np.ndarray, matcher: str, of_photos: bool) -> np.ndarray:
    if FEATURE_OF[matcher] is LANDMARKS:
        from petveil.pipeline.matching.landmarks import distance_matrix
        from petveil.pipeline.matching.placement import photo_distances, placement_errors

        queries, gallery = (rows.reshape(len(rows), -1, 3) for rows in (queries, gallery))
        if matcher == PLACEMENT:
            return placement_errors(queries, gallery)
        return (photo_distances if of_photos else distance_matrix)(queries, gallery, matcher)
    from petveil.pipeline.faces.template import face_rays, head_rays
    from petveil.pipeline.matching.depths import depth_distances

    return depth_distances(queries, gallery, face_rays() if matcher == "surface" else head_rays())

"""A worker's share of a distance matrix: pack a block of faces, fill a tile, rank a row of tiles."""

from dataclasses import dataclass

import numpy as np

from petveil.storage.blocks import Block
from petveil.storage.store import Group, Store
from petveil.storage.variables import DISTANCES, FACE_DEPTHS, FEATURES, HEAD_DEPTHS, LANDMARKS

FEATURE_OF = {
    "surface": FACE_DEPTHS,
    "head": HEAD_DEPTHS,
    "unaligned": LANDMARKS,
    "icp": LANDMARKS,
    "procrustes": LANDMARKS,
}


@dataclass(frozen=True)
class Tile:
    group: Group
    key: str
    queries: Group
    gallery: Group


def pack_block(store: Store, block: Block, matcher: str) -> None:
    rows = [(store.root / member.result).read(FEATURE_OF[matcher]).ravel() for member in block.members]
    block.group.write(block.key, {"members": block.members}, {FEATURES: np.stack(rows)})


def fill_tile(tile: Tile, matcher: str) -> None:
    queries, gallery = tile.queries.read(FEATURES), tile.gallery.read(FEATURES)
    tile.group.write(tile.key, {}, {DISTANCES: _distances(queries, gallery, matcher)})


def rank_row(group: Group, key: str, tiles: list[Group], query_labels: np.ndarray, gallery_labels: np.ndarray) -> None:
    from petveil.pipeline.matching.ranks import rank_by_patient

    found = rank_by_patient(np.hstack([tile.read(DISTANCES) for tile in tiles]), query_labels, gallery_labels)
    group.write(key, {name: [None if np.isnan(x) else x for x in values.tolist()] for name, values in found.items()})


def _distances(queries: np.ndarray, gallery: np.ndarray, matcher: str) -> np.ndarray:
    if FEATURE_OF[matcher] is LANDMARKS:
        from petveil.pipeline.matching.landmarks import distance_matrix

        return distance_matrix(queries.reshape(len(queries), -1, 3), gallery.reshape(len(gallery), -1, 3), matcher)
    from petveil.pipeline.faces.template import face_rays, head_rays
    from petveil.pipeline.matching.depths import depth_distances

    return depth_distances(queries, gallery, face_rays() if matcher == "surface" else head_rays())

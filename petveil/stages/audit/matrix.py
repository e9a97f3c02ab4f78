"""A worker's share of a distance matrix: pack a block of faces, fill a tile, rank a row of tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petveil.stages.audit.comparisons import PLACEMENT
from petveil.storage.store.blocks import Block
from petveil.storage.store.groups import Group, Store
from petveil.storage.store.variables import DISTANCES, FACE_DEPTHS, FEATURES, HEAD_DEPTHS, LANDMARKS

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
    group: Group, key: str, tiles: Sequence[Tile], matcher: str, query_labels: np.ndarray, gallery_labels: np.ndarray
) -> None:
    """Photos are only counted, a tile at a time: which one was near is never known."""
    from petveil.pipeline.matching.ranks import rank_by_patient

    of_patients, of_photos = ([tile for tile in tiles if tile.of_photos == wanted] for wanted in (False, True))
    distances = np.hstack([tile.group.read(DISTANCES) for tile in of_patients])
    found = rank_by_patient(distances, query_labels, gallery_labels)
    if of_photos:
        same_patient = query_labels[:, None, 0] == gallery_labels[:, 0]
        to_beat = rank_by_patient(_as_if_photos(of_patients, same_patient, matcher), query_labels, gallery_labels)
        for distances in (tile.group.read(DISTANCES) for tile in of_photos):
            for name, own in (("photos_nearer", "own"), ("photos_nearer_other_study", "other_study")):
                found[name] = found.get(name, 0) + (distances < to_beat[own][:, None]).sum(1)
    group.write(key, {name: [None if np.isnan(x) else x for x in values.tolist()] for name, values in found.items()})


def _as_if_photos(tiles: Sequence[Tile], chosen: np.ndarray, matcher: str) -> np.ndarray:
    """The chosen distances in a row of tiles, with CTs framed as photos are. Photos would otherwise win by framing."""
    gallery = np.vstack([tile.gallery.read(FEATURES) for tile in tiles])
    distances = np.full(chosen.shape, np.nan, np.float32)
    for query, row, columns in zip(tiles[0].queries.read(FEATURES), distances, chosen, strict=True):
        if columns.any():
            row[columns] = _distances(query[None], gallery[columns], matcher, of_photos=True)[0]
    return distances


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

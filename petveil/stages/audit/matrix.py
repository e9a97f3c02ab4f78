"""A worker's share of a distance matrix: pack a block of faces, fill a tile, rank a row of tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petveil.pipeline.matching.learning import held_out_distances
from petveil.pipeline.matching.matchers.base import Feature, Matcher
from petveil.pipeline.matching.ranks import rank_by_patient
from petveil.storage.store.blocks import Block
from petveil.storage.store.groups import Group, Store
from petveil.storage.store.variables import DISTANCES, FEATURES, variable_named


@dataclass(frozen=True)
class Tile:
    group: Group
    key: str
    queries: Group
    gallery: Group
    of_photos: bool = False


@dataclass(frozen=True)
class Row:
    """Where the ranks of a block of queries go; and each query's patient and study, as numbers, and its fold."""

    group: Group
    key: str
    queries: Group
    labels: np.ndarray
    folds: np.ndarray


def pack_block(store: Store, block: Block, feature: Feature) -> None:
    variable = variable_named(feature.array)
    rows = [(store.root / member.result).read(variable).ravel() for member in block.members]
    block.group.write(block.key, {"members": block.members}, {FEATURES: np.stack(rows)})


def fill_tile(tile: Tile, matcher: Matcher) -> None:
    queries, gallery = tile.queries.read(FEATURES), tile.gallery.read(FEATURES)
    distance = matcher.photo_distance if tile.of_photos else matcher.distance
    assert distance
    tile.group.write(tile.key, {}, {DISTANCES: distance(queries, gallery)})


def rank_row(
    group: Group,
    key: str,
    tiles: Sequence[Tile],
    matcher: Matcher,
    query_labels: np.ndarray,
    gallery_labels: np.ndarray,
) -> None:
    """Photos are only counted, a tile at a time: which one was near is never known."""
    of_patients, of_photos = ([tile for tile in tiles if tile.of_photos == wanted] for wanted in (False, True))
    distances = np.hstack([tile.group.read(DISTANCES) for tile in of_patients])
    found = rank_by_patient(distances, query_labels, gallery_labels)
    if of_photos:
        same_patient = query_labels[:, None, 0] == gallery_labels[:, 0]
        to_beat = rank_by_patient(_as_if_photos(of_patients, same_patient, matcher), query_labels, gallery_labels)
        for distances in (tile.group.read(DISTANCES) for tile in of_photos):
            for name, own in (("photos_nearer", "own"), ("photos_nearer_other_study", "other_study")):
                found[name] = found.get(name, 0) + (distances < to_beat[own][:, None]).sum(1)
    _write_ranks(group, key, found)


def rank_in_folds(rows: Sequence[Row], gallery: Sequence[Group], gallery_labels: np.ndarray, matcher: Matcher) -> None:
    """For a matcher that learns. Its distances depend on the whole cohort, so only their ranks are stored."""
    blocks, faces = [row.queries.read(FEATURES) for row in rows], np.vstack([block.read(FEATURES) for block in gallery])
    labels, folds = np.vstack([row.labels for row in rows]), np.concatenate([row.folds for row in rows])
    learned = held_out_distances(matcher, np.vstack(blocks), faces, labels, gallery_labels, folds)
    for row, queries in zip(rows, blocks, strict=True):
        distances = np.empty((len(queries), len(faces)), np.float32)
        for fold in np.unique(row.folds).tolist():
            distances[row.folds == fold] = learned[fold](queries[row.folds == fold], faces)
        _write_ranks(row.group, row.key, rank_by_patient(distances, row.labels, gallery_labels))


def _write_ranks(group: Group, key: str, found: dict[str, np.ndarray]) -> None:
    group.write(key, {name: [None if np.isnan(x) else x for x in values.tolist()] for name, values in found.items()})


def _as_if_photos(tiles: Sequence[Tile], chosen: np.ndarray, matcher: Matcher) -> np.ndarray:
    """The chosen distances in a row of tiles, with CTs framed as photos are. Photos would otherwise win by framing."""
    assert matcher.photo_distance
    gallery = np.vstack([tile.gallery.read(FEATURES) for tile in tiles])
    distances = np.full(chosen.shape, np.nan, np.float32)
    for query, row, columns in zip(tiles[0].queries.read(FEATURES), distances, chosen, strict=True):
        if columns.any():
            row[columns] = matcher.photo_distance(query[None], gallery[columns])[0]
    return distances

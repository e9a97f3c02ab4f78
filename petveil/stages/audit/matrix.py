"""A worker's share of a distance matrix: pack a block of faces, fill a tile, rank a row of tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from petveil.pipeline.matching.matchers.base import Feature, Learner, Matcher
from petveil.pipeline.matching.ranks import rank_by_patient
from petveil.storage.store.blocks import Block
from petveil.storage.store.groups import Group, Store
from petveil.storage.store.variables import DISTANCES, FEATURES, variable_named

#: Queries are ranked this many at a time, so that memory grows with the gallery alone.
QUERIES_AT_ONCE = 128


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


@dataclass(frozen=True)
class Lessons:
    """Pairs to learn from: each one's place among the `examples`' members and among the gallery's, and its fold."""

    examples: Sequence[Group]
    places: np.ndarray
    partners: np.ndarray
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


def rank_in_folds(
    rows: Sequence[Row], gallery: Sequence[Group], gallery_labels: np.ndarray, lessons: Lessons, learner: Learner
) -> None:
    """For a matcher that learns. Its distances depend on the whole cohort, so only their ranks are stored."""

    def prepared(blocks: Sequence[Group]) -> np.ndarray:
        return np.vstack([learner.prepare(block.read(FEATURES)) for block in blocks])

    examples = prepared(lessons.examples)[lessons.places]
    queries, faces = prepared([row.queries for row in rows]), prepared(gallery)
    labels, folds = np.vstack([row.labels for row in rows]), np.concatenate([row.folds for row in rows])
    # In the order of their names, so that nothing depends on which block holds a scan.
    in_turn, columns = np.lexsort(labels.T), np.lexsort(gallery_labels.T)
    found: dict[str, np.ndarray] = {}
    for fold in np.unique(folds):
        seen = lessons.folds != fold
        distances_from = learner.fit(examples[seen], faces[lessons.partners[seen]], faces[columns])
        for some in map(list, batched(in_turn[folds[in_turn] == fold], QUERIES_AT_ONCE, strict=False)):
            ranked = rank_by_patient(distances_from(queries[some]), labels[some], gallery_labels[columns])
            for name, values in ranked.items():
                found.setdefault(name, np.empty(len(queries)))[some] = values
    ends = np.cumsum([len(row.labels) for row in rows])
    for row, end in zip(rows, ends, strict=True):
        _write_ranks(row.group, row.key, {name: values[end - len(row.labels) : end] for name, values in found.items()})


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

"""Bring each distance matrix up to date across the workers, and rank its queries."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from petveil.flows.run import Run
from petveil.pipeline.matching.learning import fold_of, thinned
from petveil.pipeline.matching.matchers.base import Matcher
from petveil.stages.audit.comparisons import Comparison, Entry, Match, Side
from petveil.stages.audit.matrix import Lessons, Row, Tile, fill_tile, pack_block, rank_in_folds, rank_row
from petveil.stages.audit.plan import MATRIX_VERSION
from petveil.storage.store.blocks import Block, plan_blocks
from petveil.storage.store.groups import Group, key_of


def match(run: Run, comparisons: Sequence[Comparison]) -> list[list[Match]]:
    """For each comparison, a match for each query. Only missing blocks, tiles and ranks are computed."""
    blocks: dict[str, list[Block]] = {}
    packing: list[Future[None]] = []
    for one in comparisons:
        originals = one.matcher.gallery
        for side, feature in ((one.queries, one.matcher.queries), (one.gallery, originals), (one.examples, originals)):
            if side and side.name not in blocks:
                blocks[side.name] = plan_blocks(run.store, side.name, [e.member for e in side.entries if e.member])
                new = [block for block in blocks[side.name] if not block.is_stored]
                packing += [run.workers.submit(pack_block, run.store, block, feature) for block in new]
    run.all_of("Packing faces into blocks", packing)

    grids = [_tiles(run, one, blocks[one.queries.name], blocks[one.gallery.name]) for one in comparisons]
    wanted = [(tile, one.matcher) for one, grid in zip(comparisons, grids, strict=True) for row in grid for tile in row]
    stored = run.store.each(lambda job: job[0].group.receipt(job[0].key), wanted)
    filling = [run.workers.submit(fill_tile, *job) for job, found in zip(wanted, stored, strict=True) if not found]
    run.all_of("Matching", filling)
    run.tiles_computed += len(filling)

    ranking: list[Future[None]] = []
    rows = [_start_ranking(run, one, blocks, grid, ranking) for one, grid in zip(comparisons, grids, strict=True)]
    run.all_of("Ranking", ranking)
    return [_matches(one, ranked) for one, ranked in zip(comparisons, rows, strict=True)]


def _version(matcher: Matcher) -> int:
    """Both start at 1 and only rise, so raising either outdates this matcher's tiles and ranks."""
    return MATRIX_VERSION + matcher.version - 1


def _tiles(run: Run, comparison: Comparison, queries: list[Block], gallery: list[Block]) -> list[list[Tile]]:
    """The photos' columns are stored apart, so that a run without photos leaves them be."""
    key = key_of(_version(comparison.matcher), comparison.matcher.name)
    grid: list[list[Tile]] = [[] for _ in queries]
    for suffix, columns in [
        ("", [] if comparison.matcher.learner else gallery),
        *([(".photos", comparison.photos.blocks)] if comparison.photos.blocks else []),
    ]:
        matrix = run.store.section("matrices", comparison.name + suffix)
        for row, q in zip(grid, queries, strict=True):
            row += [Tile(matrix / f"{q.key}-{g.key}", key, q.group, g.group, bool(suffix)) for g in columns]
        matrix.keep_only([*(q.key for q in queries), *(f"{q.key}-{g.key}" for q in queries for g in columns)])
    return grid


def _start_ranking(
    run: Run,
    comparison: Comparison,
    blocks: dict[str, list[Block]],
    grid: list[list[Tile]],
    jobs: list[Future[None]],
) -> list[tuple[Block, Group]]:
    """A row's ranks lie beside its tiles, under the name of its block."""
    queries, gallery = blocks[comparison.queries.name], blocks[comparison.gallery.name]
    if not gallery or not queries:
        return []
    entries = [*comparison.queries.entries, *comparison.gallery.entries]
    patients = {name: number for number, name in enumerate(sorted({entry.patient for entry in entries}))}
    studies = {name: number for number, name in enumerate(sorted({entry.study for entry in entries}))}

    def labels(side: Side, blocks: list[Block]) -> list[tuple[int, int]]:
        by_member = {entry.member: entry for entry in side.entries}
        return [
            (patients[by_member[m].patient], studies[by_member[m].study]) for block in blocks for m in block.members
        ]

    matcher, gallery_labels = comparison.matcher, labels(comparison.gallery, gallery)
    shared_key = key_of(_version(matcher), [b.key for b in (*gallery, *comparison.photos.blocks)], gallery_labels)
    folds = np.array([fold_of(patient) for patient in patients])
    if matcher.learner:
        lessons, lessons_key = _lessons(comparison, blocks)
        shared_key = key_of(shared_key, lessons_key, folds.tolist())
    rows = []
    for block in queries:
        group, own = run.store.root / "matrices" / comparison.name / block.key, labels(comparison.queries, [block])
        rows.append(Row(group, key_of(shared_key, own), block.group, np.array(own), folds[[p for p, _ in own]]))
    missing = [(row, tiles) for row, tiles in zip(rows, grid, strict=True) if not row.group.receipt(row.key)]
    columns = np.array(gallery_labels)
    if not matcher.learner:
        jobs += [
            run.workers.submit(rank_row, r.group, r.key, tiles, matcher, r.labels, columns) for r, tiles in missing
        ]
    elif missing:
        faces, timeout = [block.group for block in gallery], run.settings.compute.timeout_seconds * len(missing)
        to_do = [row for row, _ in missing]
        jobs.append(run.workers.submit(rank_in_folds, to_do, faces, columns, lessons, matcher.learner, timeout=timeout))
    return [(block, row.group) for block, row in zip(queries, rows, strict=True)]


def _lessons(comparison: Comparison, blocks: dict[str, list[Block]]) -> tuple[Lessons, str]:
    """With a key that changes when they do."""
    assert comparison.examples
    examples, gallery = blocks[comparison.examples.name], blocks[comparison.gallery.name]
    place_of, partner_of = (
        {member: place for place, member in enumerate(m for block in side for m in block.members)}
        for side in (examples, gallery)
    )
    pairs = [
        (place_of[scan.member], partner_of[partner.member], fold_of(scan.patient))
        for scan, partner in thinned(comparison.pairs_with(comparison.examples))
        if scan.member and partner.member
    ]
    lessons = Lessons([block.group for block in examples], *np.array(pairs).T)
    return lessons, key_of([block.key for block in examples], pairs)


def _matches(comparison: Comparison, rows: list[tuple[Block, Group]]) -> list[Match]:
    found: dict[Any, dict[str, Any]] = {}
    for block, group in rows:
        receipt = group.receipt()
        assert receipt
        found |= {m: {name: values[n] for name, values in receipt.facts.items()} for n, m in enumerate(block.members)}

    def match_of(query: Entry) -> Match:
        facts = found.get(query.member, {})
        return Match(query, **{name: int(v) if v and name.startswith("rank") else v for name, v in facts.items()})

    return list(map(match_of, comparison.queries.entries))

"""Which faces share a block of a distance matrix. Blocks outlive runs, so that new patients only add tiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from petveil.storage.store.groups import Group, Store, key_of

BLOCK = 512
#: A cohort that grows every night would otherwise gain a thin block, and a row and a column of tiles, each time.
MOST_THIN_BLOCKS = 8


class Member(NamedTuple):
    """A stored result, by its group's path in the store, and its key."""

    result: str
    key: str


@dataclass(frozen=True)
class Block:
    group: Group
    key: str
    members: tuple[Member, ...]
    is_stored: bool


def plan_blocks(store: Store, name: str, members: Sequence[Member]) -> list[Block]:
    """Keep the stored blocks of this name whose members are all still wanted, and put the rest into new ones."""
    section = store.section("blocks", name)
    unplaced = dict.fromkeys(members)
    kept = []
    for block in _stored(section):
        if all(member in unplaced for member in block.members):
            kept.append(block)
            for member in block.members:
                del unplaced[member]
    thin = [block for block in kept if len(block.members) < BLOCK // 2]
    if unplaced and len(thin) >= MOST_THIN_BLOCKS:
        kept = [block for block in kept if block not in thin]
        unplaced |= dict.fromkeys(member for block in thin for member in block.members)
    section.keep_only(block.key for block in kept)
    rest = sorted(unplaced)
    for start in range(0, len(rest), BLOCK):
        chosen = tuple(rest[start : start + BLOCK])
        key = key_of(chosen)[:20]
        kept.append(Block(section / key, key, chosen, is_stored=False))
    return sorted(kept, key=lambda block: block.key)


def drop_blocks(store: Store, is_gone: Callable[[Member], bool]) -> None:
    """Remove every block that holds a member who has gone, with its tiles and ranks."""
    blocks, matrices = store.root / "blocks", store.root / "matrices"
    standing: set[str] = set()
    for name in blocks.children():
        kept = {block.key for block in _stored(blocks / name) if not any(map(is_gone, block.members))}
        (blocks / name).keep_only(kept)
        standing |= kept
    for name in matrices.children():
        matrix = matrices / name
        matrix.keep_only(tile for tile in matrix.children() if set(tile.split("-")) <= standing)


def _stored(section: Group) -> list[Block]:
    receipts = filter(None, ((section / key).receipt(key) for key in section.children()))
    return [
        Block(section / r.key, r.key, tuple(Member(*m) for m in r.facts["members"]), is_stored=True) for r in receipts
    ]

"""Choose a study's pairs and deal them among its readers. Images and readers are numbers here."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

Pair = tuple[int, int]


def unordered(one: int, other: int) -> Pair:
    return (one, other) if one <= other else (other, one)


def sample_pairs(images: Sequence[int], count: int, begun: Iterable[Pair], seed: int) -> list[Pair]:
    """`count` pairs in which every image appears about equally often. Pairs already begun all stay.

    The images stand in a shuffled ring, and each round pairs every image with the one some distance ahead.
    The first distance is 1, which links all the images together.
    """
    chance = random.Random(seed)
    ring = chance.sample(images, len(images))
    distances = range(2, len(ring) // 2 + 1)
    rounds = (
        unordered(image, ring[(place + distance) % len(ring)])
        for distance in [1, *chance.sample(distances, len(distances))]
        for place, image in enumerate(ring)
    )
    present = set(images)
    return _top_up([pair for pair in begun if present.issuperset(pair)], rounds, count)


def lineup_pairs(
    own: Sequence[Pair],
    pets: Mapping[int, str],
    cts: Mapping[int, str],
    others: int,
    begun: Iterable[Pair],
    seed: int,
) -> list[Pair]:
    """The `own` pairs, and each PET with the CTs of `others` other patients. Both maps give an image's patient.

    CTs take turns, so that how often one appears gives nothing away.
    """
    chance = random.Random(seed)
    ring = chance.sample(list(cts), len(cts))
    places = {ct: place for place, ct in enumerate(ring)}
    starts = {pet: places[ct] for pet, ct in own}
    kept: dict[int, list[Pair]] = defaultdict(list)
    for pair in begun:
        for pet, ct in (pair, pair[::-1]):
            if pet in pets and ct in cts and pets[pet] != cts[ct]:
                kept[pet].append(pair)
    distances = chance.sample(range(len(ring)), len(ring))

    def strangers(pet: int) -> Iterator[Pair]:
        start = starts[pet] if pet in starts else chance.randrange(len(ring))
        for distance in distances:
            ct = ring[(start + distance) % len(ring)]
            if cts[ct] != pets[pet]:
                yield unordered(pet, ct)

    decoys = (_top_up(kept[pet], strangers(pet), others) for pet in pets)
    return list(chain((unordered(*pair) for pair in own), *decoys))


def deal(
    pairs: Sequence[Pair],
    readers: Collection[int],
    readers_per_pair: int | None,
    seats: Iterable[tuple[int, int, int]],
    seed: int,
    spare: int = 0,
) -> dict[int, list[Pair]]:
    """Each reader's remaining pairs, as (left, right), in that reader's own random order.

    `seats` are the (reader, left, right) already shown. Nobody gets a pair twice. A pair goes to all readers, or
    to as many as it still lacks: those with least work, ties broken at random so that readers overlap evenly.
    Each image of a pair is on the left for half of its readers. `spare` pairs get one reader more.
    """
    chance = random.Random(seed)
    shown: dict[Pair, dict[int, int]] = defaultdict(dict)
    load: Counter[int] = Counter()
    for reader, left, right in seats:
        shown[unordered(left, right)][reader] = 1 if left < right else -1
        load[reader] += 1
    queues: dict[int, list[Pair]] = {reader: [] for reader in sorted(readers)}
    idle = sorted((load[reader], chance.random(), reader) for reader in queues)
    shuffled = chance.sample(pairs, len(pairs))
    # Pairs that already have their extra reader count towards the spare ones.
    extra = set(heapq.nsmallest(spare, shuffled, key=lambda pair: len(shown.get(pair, ())) <= (readers_per_pair or 0)))
    # Pairs that some readers cannot take go first, while the loads can still be evened out.
    for pair in sorted(shuffled, key=lambda pair: (pair not in shown, pair not in extra)):
        sides = shown.get(pair, {})
        wanted = readers_per_pair + (pair in extra) - len(sides) if readers_per_pair else len(queues)
        lean = sum(sides.values())
        asked = []
        while wanted > 0 and idle:
            work, _, reader = heapq.heappop(idle)
            if reader not in sides:
                side = 1 if lean < 0 or (lean == 0 and chance.random() < 0.5) else -1
                queues[reader].append(pair if side == 1 else (pair[1], pair[0]))
                lean, work, wanted = lean + side, work + 1, wanted - 1
            asked.append((work, chance.random(), reader))
        for entry in asked:
            heapq.heappush(idle, entry)
    for queue in queues.values():
        chance.shuffle(queue)
    return queues


def _top_up(kept: Iterable[Pair], candidates: Iterator[Pair], count: int) -> list[Pair]:
    chosen = dict.fromkeys(kept)
    while len(chosen) < count and (pair := next(candidates, None)):
        chosen[pair] = None
    return list(chosen)

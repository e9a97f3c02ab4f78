from collections import Counter
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from petveil.readers.rating.pairs import deal, lineup_pairs, sample_pairs, unordered

SEEDS = st.integers(0, 2**32)


def seats_of(queues):
    return [(reader, *pair) for reader, queue in queues.items() for pair in queue]


@given(st.integers(2, 12), st.integers(1, 8), st.integers(1, 8), SEEDS)
def test_a_deal_is_even_in_ratings_work_and_sides(images, readers, per_pair, seed):
    pairs, per_pair = list(combinations(range(images), 2)), min(per_pair, readers)
    queues = deal(pairs, range(readers), per_pair, [], seed)
    assert Counter(unordered(*seat[1:]) for seat in seats_of(queues)) == dict.fromkeys(pairs, per_pair)
    assert all(len({unordered(*pair) for pair in queue}) == len(queue) for queue in queues.values())
    assert max(map(len, queues.values())) - min(map(len, queues.values())) <= 1
    sides = Counter(seat[1:] for seat in seats_of(queues))
    assert all(abs(sides[a, b] - sides[b, a]) <= 1 for a, b in pairs)


@given(st.sets(st.integers(0, 7), min_size=3), st.integers(0, 20), SEEDS)
def test_a_second_deal_completes_the_first_whoever_stays(readers, done, seed):
    pairs = list(combinations(range(9), 2))
    shown = seats_of({reader: queue[:done] for reader, queue in deal(pairs, range(5), 3, [], seed).items()})
    seats = shown + seats_of(deal(pairs, readers, 3, shown, seed))
    assert Counter(unordered(*seat[1:]) for seat in seats) == dict.fromkeys(pairs, 3)
    assert len({(seat[0], unordered(*seat[1:])) for seat in seats}) == len(seats)


def test_every_two_readers_share_pairs_and_no_two_share_an_order():
    queues = deal(list(combinations(range(60), 2)), range(10), 2, [], 1)
    rated = [{unordered(*pair) for pair in queue} for queue in queues.values()]
    assert min(len(one & other) for one, other in combinations(rated, 2)) > 20  # 39 if quite even
    queues = deal(list(combinations(range(19), 2)), range(10), None, [], 1)
    assert len({tuple(unordered(*pair) for pair in queue) for queue in queues.values()}) == 10


@given(st.integers(2, 25), st.floats(0, 1), SEEDS)
def test_a_sample_shows_every_image_about_equally_and_keeps_what_was_begun(images, share, seed):
    count = max(1, round(share * images * (images - 1) / 2))
    pairs = sample_pairs(range(images), count, [], seed)
    assert len(set(pairs)) == count
    shown = [sum(image in pair for pair in pairs) for image in range(images)]
    assert max(shown) - min(shown) <= 2
    again = sample_pairs(range(images + 3), count, pairs[::2], seed)
    assert len(set(again)) == count
    assert set(pairs[::2]) <= set(again)


def test_a_lineup_has_the_own_ct_and_only_strangers_besides():
    pets, cts = {n: f"p{n}" for n in range(8)}, {10 + n: f"p{n}" for n in range(8)}
    own = [(n, 10 + n) for n in range(8)]
    pairs = lineup_pairs(own, pets, cts, 3, [], 5)
    assert set(own) <= set(pairs)
    assert set(Counter(image for pair in set(pairs) for image in pair).values()) == {4}
    pairs = lineup_pairs(own, pets, cts | {20: "p0"}, 99, [], 5)  # a later CT of the first patient
    assert (0, 20) not in pairs
    assert len(pairs) == 8 * 9 - 1

"""Follow a running study's reliability, and deal its pairs by need until it reaches its target."""

from dataclasses import dataclass

import numpy as np

from petveil.pipeline.readers.reliability.stopping import Standing, assess, neediest
from petveil.readers.rating.log import RatingLog

# Each hand reads all the ratings, so hands grow with the study, which keeps the cost of a rating constant.
HANDS_PER_PASS = 30
SMALLEST_HAND = 5


@dataclass(frozen=True)
class Sheet:
    """One question's `scores`, shaped (reader's number, pair), over the study's present `pairs`.

    `lean` is how much more often a pair's first image has been on the left than on the right.
    """

    pairs: np.ndarray
    scores: np.ndarray
    lean: np.ndarray


def standing(log: RatingLog, question: str, target: float) -> Standing:
    with log.transaction(write=False):
        pairs, ratings = log.pairs(), log.scores(question)
    sheet = _tabulate(pairs, ratings)
    return assess(sheet.scores, sheet.pairs, target)


def deal_hand(log: RatingLog, reader: int, question: str, target: float) -> None:
    """Give a reader who has no work the pairs that need it most. At the target, take back everyone's instead."""
    with log.transaction():
        if log.has_work(reader):
            return
        sheet = _tabulate(log.pairs(), log.scores(question), reader)
        if assess(sheet.scores, sheet.pairs, target).reached:
            log.set_queues({})
            return
        (_, left, right), pair = _locate(sheet.pairs, log.awaited(), 3)
        held = np.bincount(pair, minlength=len(sheet.pairs))
        lean = sheet.lean + np.bincount(pair, np.sign(right - left), len(held))
        random = np.random.default_rng([log.fact("seed"), reader, int(np.isfinite(sheet.scores).sum())])
        size = max(SMALLEST_HAND, len(held) // HANDS_PER_PASS)
        # Shuffled, so that a pair's place in the hand says nothing of how it was rated.
        hand = random.permutation(neediest(sheet.scores, held, reader, size, random))
        swapped = lean[hand] + random.random(len(hand)) > 0.5
        log.set_queue(reader, np.where(swapped[:, None], sheet.pairs[hand, ::-1], sheet.pairs[hand]).tolist())


def _tabulate(pairs: list[tuple[int, int]], ratings: list[tuple[int, int, int, int]], with_reader: int = 0) -> Sheet:
    images = np.array(pairs, int).reshape(-1, 2)
    (reader, left, right, score), pair = _locate(images, ratings, 4)
    scores = np.full((reader.max(initial=with_reader) + 1, len(images)), np.nan)
    scores[reader, pair] = score
    return Sheet(images, scores, np.bincount(pair, np.sign(right - left), len(images)))


def _locate(pairs: np.ndarray, seats: list, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of the seats whose pairs are still in the study, and the places of those pairs."""
    columns = np.array(seats, int).reshape(-1, width).T
    keys, wanted = pairs[:, 0] << 32 | pairs[:, 1], columns[1:3].min(axis=0) << 32 | columns[1:3].max(axis=0)
    found = np.isin(wanted, keys)
    return columns[:, found], np.searchsorted(keys, wanted[found])

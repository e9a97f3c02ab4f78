import numpy as np
import pandas as pd
import pytest

from benchmarks.readers_panel import World, stop_when_told
from petveil.pipeline.readers.reliability.stopping import assess, neediest


def ratings(noise, readers=4):
    world, random = World(noise=noise), np.random.default_rng(0)
    drawn = world.draw_pairs(world.pairs, random)
    return world.rate(world.pairs, drawn, world.draw_readers(readers, random), random), world.pairs


def test_looking_often_does_not_flatter():
    random = np.random.default_rng(0)
    studies = pd.DataFrame(stop_when_told(World(readers=10), 0.8, random, 10) for _ in range(20))
    assert studies.stopped.all()
    assert studies.reached.mean() >= 0.9 > studies.naive.mean()
    assert studies.forecast.median() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_pair_with_no_rating_keeps_the_study_going(noise):
    scores, pairs = ratings(noise)
    assert assess(scores, pairs, 0.8).reached
    scores[:, :3] = np.nan
    standing = assess(scores, pairs, 0.8)
    assert (standing.reached, standing.unrated, standing.more) == (False, 3, 3)


def test_no_verdict_from_a_few_shared_pairs_or_from_one_score_throughout():
    scores, pairs = ratings(0.1)
    scores[1:, 12:] = np.nan
    for standing in (assess(scores, pairs, 0.8), assess(np.ones_like(scores), pairs, 0.8)):
        assert (standing.reached, standing.value, bool(standing.reason)) == (False, None, True)


def test_readers_who_guess_are_never_enough():
    standing = assess(np.random.default_rng(0).integers(1, 10, (3, 171)).astype(float), World().pairs, 0.8)
    assert (standing.reached, standing.more) == (False, None)


def test_pairs_with_fewest_ratings_come_first_then_the_disputed():
    scores = np.array([[np.nan, np.nan, np.nan, np.nan, 4], [5, 1, 5, 1, np.nan], [5, 9, np.nan, 9, np.nan]])
    held = np.array([0, 0, 2, 1, 0])
    assert neediest(scores, held, 0, 9, np.random.default_rng(0)).tolist() == [2, 1, 0, 3]

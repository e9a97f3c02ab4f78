"""How many pairs need two readers before agreement can be measured."""

from math import ceil

# Intervals from fewer pairs than this are too erratic for someone who looks again and again.
FEWEST_SHARED = 30


def second_readings(pairs: int) -> int:
    """How many pairs get a second reader where the plan is one for each, so that agreement can still be measured."""
    return min(pairs, max(FEWEST_SHARED, ceil(pairs / 10)))

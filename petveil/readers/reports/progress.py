"""A running study in sentences."""

from math import ceil, floor
from typing import Any

from petveil.pipeline.readers.reliability.stopping import LEVEL, Standing


def standing_wording(standing: Standing, attribute: str, counts: dict[str, Any]) -> str:
    if standing.value is None or standing.low is None or standing.high is None:
        return f"The reliability of the mean “{attribute}” is not known yet: {standing.reason}."
    # Rounded outwards, so that a lower end just short of the target never reads as the target.
    low, high = floor(standing.low * 100 + 1e-9) / 100, ceil(standing.high * 100 - 1e-9) / 100
    figure = (
        f"The mean “{attribute}” has a reliability of {standing.value:.2f} so far "
        f"({LEVEL:.0%} interval: {low:.2f} to {high:.2f})."
    )
    return f"{figure} {_advice(standing, counts)}"


def _advice(standing: Standing, counts: dict[str, Any]) -> str:
    goal = f"the target of {standing.target:g}"
    if standing.reached:
        return f"It has reached {goal}, so you can stop."
    if standing.more is None or standing.per_pair is None:
        return f"At this agreement no number of readers reaches {goal}."
    advice = f"Go on: about {standing.more:,} more ratings should reach {goal}, if they go to the pairs with fewest."
    if standing.unrated:
        advice += f" Pairs with no rating yet: {standing.unrated:,}."
    if standing.per_pair > len(counts["readers"]):
        advice += f" That takes {standing.per_pair} readers of a pair, so add readers to the study."
    elif not counts["adaptive"] and standing.more > counts["total"] - counts["rated"]:
        advice += " That is more than the study has left, so deal more readers to each pair."
    return advice

"""How many readers a study needs, judged from a pilot."""

from dataclasses import dataclass, replace
from math import ceil, isinf
from typing import NamedTuple

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.readers.planning.fit_check import Check, check_fit
from petveil.pipeline.readers.planning.forecast import MOST_PAIRS, Design, Forecast, all_pairs, forecast
from petveil.pipeline.readers.planning.larger_pilot import PilotSize, larger_pilot
from petveil.pipeline.readers.planning.paper_answer import PaperAnswer, paper_answer
from petveil.pipeline.readers.planning.pilot import Fit, Pilot, fit_pilot
from petveil.pipeline.readers.ratings import Columns, Ratings, histograms
from petveil.pipeline.readers.reliability.overlap import second_readings
from petveil.settings.readers import Planning

LEVEL = 0.9
QUANTILES = (0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2)
FEWEST_ITEMS = 10
MOST_RATINGS = 250_000
USUAL_POOL = 20
ASSUMED_SECONDS = 30.0


class Needed(NamedTuple):
    """A number of readers and its interval. None: more than the most that were tried."""

    readers: int | None
    low: int | None
    high: int | None


@dataclass(frozen=True)
class Database:
    """Every pair of `images`, each rated by `per_pair` readers out of a `pool`."""

    images: int
    pairs: int
    pool: int
    per_pair: Needed
    seconds: float
    seconds_from: str

    def effort(self, per_pair: int | None) -> dict[str, float | None]:
        if per_pair is None:
            return dict.fromkeys(("per_pair", "ratings", "hours", "hours_each"))
        ratings = self.pairs * per_pair + (second_readings(self.pairs) if per_pair == 1 < self.pool else 0)
        hours = ratings * self.seconds / 3600
        return {"per_pair": per_pair, "ratings": ratings, "hours": hours, "hours_each": hours / self.pool}


@dataclass(frozen=True)
class Plan:
    """`level_shares` has the pilot's share of ratings at each level, then the model's `QUANTILES` of it.

    `if_shared` is the answer if readers share the settings' part of their noise. `larger_pilot` is the pilot that
    should give `needed` an upper end, where it lacks one and the target may be in reach.
    """

    attribute: str
    pairs: int
    needed: Needed
    if_shared: Needed
    larger_pilot: PilotSize | None
    curve: Columns
    model: Columns
    readers: Columns
    checks: list[Check]
    chains_agree: bool
    level_shares: np.ndarray
    paper: PaperAnswer | None
    database: Database | None


def plan(ratings: Ratings, attribute: str, settings: Planning) -> Plan:
    pilot, names = _select(ratings, attribute)
    pace = _pace(ratings, settings) if settings.images else None
    random = np.random.default_rng(settings.seed)
    fit = fit_pilot(pilot, random)
    pairs = settings.pairs or pilot.scores.shape[1]
    simulated = min(pairs, MOST_PAIRS)
    if pilot.images is None:
        images = None
    elif settings.pairs is None:
        images = np.unique(random.permutation(pilot.images)[:simulated], return_inverse=True)[1].reshape(-1, 2)
    else:
        images = all_pairs(simulated)
    design = Design(simulated, images, settings.max_readers)
    needed, future = readers_needed(fit, design, pilot.scale, settings, random)
    if_shared = needed
    if settings.shared:
        sharing, own = replace(design, shared=settings.shared), np.random.default_rng([settings.seed, 1])
        if_shared, _ = readers_needed(replace(fit, models=fit.models[::2]), sharing, pilot.scale, settings, own)
    checks, shares = check_fit(pilot, fit, random)
    levels = histograms(pilot.scores, pilot.scale).sum(axis=0)
    return Plan(
        attribute=attribute,
        pairs=pairs,
        needed=needed,
        if_shared=if_shared,
        larger_pilot=pilot_to_settle(pilot, fit, needed, future, settings),
        curve={"readers": np.arange(1, settings.max_readers + 1)}
        | _with_interval("reach", future.reach)
        | _with_interval("agt", future.agt),
        model={"parameter": np.array(fit.models[0]._fields)} | _with_interval("estimate", np.array(fit.models)),
        readers={"reader": names, "label": np.array([ratings.labels[name] for name in names])}
        | {"rated": (~np.isnan(pilot.scores)).sum(axis=1)}
        | _with_interval("bias", fit.bias)
        | _with_interval("noise", fit.noise),
        checks=checks,
        chains_agree=fit.chains_agree(),
        level_shares=np.vstack([levels / levels.sum(), np.quantile(shares, QUANTILES, axis=0)]),
        paper=paper_answer(pilot, simulated, settings),
        database=_size_database(fit, pilot, needed, pace, settings, random),
    )


def readers_needed(
    fit: Fit, design: Design, scale: tuple[int, int], settings: Planning, random: np.random.Generator
) -> tuple[Needed, Forecast]:
    """Each posterior draw has its own answer; the plan's is their median, and its interval their middle 90%."""
    studies = max(100, round(10 / (1 - settings.assurance)))
    future = forecast(fit.models, design, scale, target=settings.target, studies=studies, random=random)
    answers = np.quantile(future.readers_needed(settings.assurance), QUANTILES, method="nearest")
    return Needed(*(None if isinf(answer) else int(answer) for answer in answers)), future


def pilot_to_settle(pilot: Pilot, fit: Fit, needed: Needed, future: Forecast, settings: Planning) -> PilotSize | None:
    if needed.low is None or needed.high is not None:
        return None
    pairs = pilot.scores.shape[1]
    now = PilotSize(max(round((~np.isnan(pilot.scores)).sum() / pairs), 2), pairs)
    assured = np.quantile(future.largest, 1 - settings.assurance, axis=1)
    size = larger_pilot(
        now,
        fit.agreement(),
        assured,
        settings.target,
        min(needed.readers or USUAL_POOL, USUAL_POOL, settings.max_readers),
    )
    return size if size.readers * size.pairs <= MOST_RATINGS else None


def _select(ratings: Ratings, attribute: str) -> tuple[Pilot, np.ndarray]:
    """The readers and items that have ratings. An image paired with itself is a catch trial, and is left out."""
    scores, images = ratings.of(attribute), ratings.images
    items = ~np.isnan(scores).all(axis=0)
    if images is not None:
        items &= images[:, 0] != images[:, 1]
    readers = ~np.isnan(scores[:, items]).all(axis=1)
    scores = scores[np.ix_(readers, items)]
    counts = (~np.isnan(scores)).sum(axis=0)
    if (shared := (counts >= 2).sum()) < FEWEST_ITEMS:
        raise PetveilError(f"a pilot needs {FEWEST_ITEMS} items that two readers rated; this one has {shared}")
    if counts.sum() > MOST_RATINGS:
        raise PetveilError(f"a pilot may hold {MOST_RATINGS:,} ratings at most; this one has {counts.sum():,}")
    if np.nanmin(scores) == np.nanmax(scores):
        raise PetveilError(f"every rating is {np.nanmin(scores):g}, so kappa is undefined and no study can be sized")
    return Pilot(scores, None if images is None else images[items], ratings.scale), np.array(ratings.readers)[readers]


def _with_interval(name: str, draws: np.ndarray) -> Columns:
    return dict(zip((name, f"{name}_low", f"{name}_high"), np.quantile(draws, QUANTILES, axis=0), strict=True))


def _size_database(
    fit: Fit,
    pilot: Pilot,
    panel: Needed,
    pace: tuple[float, str] | None,
    settings: Planning,
    random: np.random.Generator,
) -> Database | None:
    if settings.images is None or pace is None:
        return None
    pairs = settings.images * (settings.images - 1) // 2
    simulated = min(pairs, MOST_PAIRS)
    pool = settings.pool or min(settings.max_readers, max(USUAL_POOL, ceil(1.5 * (panel.high or settings.max_readers))))
    design = Design(simulated, None if pilot.images is None else all_pairs(simulated), pool, rotate=True)
    per_pair, _ = readers_needed(fit, design, pilot.scale, settings, random)
    return Database(settings.images, pairs, pool, per_pair, *pace)


def _pace(ratings: Ratings, settings: Planning) -> tuple[float, str]:
    """Seconds for one pair, and where the figure comes from."""
    if settings.seconds is not None:
        return settings.seconds, "as given"
    if not len(timings := ratings.seconds()):
        return ASSUMED_SECONDS, "assumed"
    # A pair left on screen over lunch is not reading time.
    return float(np.minimum(timings, 5 * np.median(timings)).mean()), "as timed in the pilot"

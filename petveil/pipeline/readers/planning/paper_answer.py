"""The number of readers as the paper would find it from a pilot."""

from typing import NamedTuple

import numpy as np

from petveil.pipeline.readers.agreement import pairwise_sums
from petveil.pipeline.readers.mixture import fit_peaks
from petveil.pipeline.readers.planning.pilot import Pilot
from petveil.pipeline.readers.ratings import histograms
from petveil.pipeline.readers.simulation import fewest_readers, simulate
from petveil.settings.readers import Planning, Simulation

RATINGS_PER_READER = 50_000
FEWEST_SHARED_ITEMS = 10


class PaperAnswer(NamedTuple):
    """Each pair of values runs from the best-agreeing two readers to the worst. None: no panel is enough."""

    kappa: tuple[float, float]
    noise: tuple[float, float]
    readers: tuple[int | None, int | None]


def paper_answer(pilot: Pilot, pairs: int, settings: Planning) -> PaperAnswer | None:
    """Average the readers' fitted peaks, find the noise whose IRA matches their kappas, and go by mean AGT.

    None where no two readers share enough items to have a kappa, or no reader's ratings vary.
    """
    sums = pairwise_sums(pilot.scores)
    kappas = sums.kappa()[np.tril(sums.n >= FEWEST_SHARED_ITEMS, -1)]
    fits = fit_peaks(histograms(pilot.scores, pilot.scale), pilot.scale)
    if np.isnan(kappas).all() or np.isnan(fits["low_peak"]).all():
        return None
    mean = {name: float(np.nanmean(values)) for name, values in fits.items() if name != "reason"}
    model = Simulation(
        pairs=pairs,
        scale=pilot.scale,
        peaks=(mean["low_peak"], mean["high_peak"]),
        peak_sd=(mean["low_sd"], mean["high_sd"]),
        low_share=mean["low_share"],
        noise=tuple(np.linspace(0, pilot.scale[1] - pilot.scale[0], 33)),
        readers=(2,),
        iterations=RATINGS_PER_READER // pairs + 1,
        seed=settings.seed,
    )
    observed = float(np.nanmax(kappas)), float(np.nanmin(kappas))
    falling = np.minimum.accumulate(np.nan_to_num(simulate(model)["ira"][:, 0], nan=1))
    least, most = np.interp(np.negative(observed), -falling, model.noise).tolist()
    counts = tuple(range(1, settings.max_readers + 1))
    best, worst = (
        simulate(model.model_copy(update={"noise": (least, most), "readers": counts}))["agt"] >= settings.target
    )
    return PaperAnswer(observed, (least, most), (fewest_readers(counts, best), fewest_readers(counts, worst)))

"""Summarise and save a simulated sweep."""

from typing import Any

import numpy as np

from petveil.pipeline.readers.ratings import Columns, rows_of
from petveil.pipeline.readers.simulation import Sweep, fewest_readers
from petveil.readers.outputs import save, stamp
from petveil.settings.readers import Simulation
from petveil.storage.files import Location

PAPER_PANEL = 3
ASSURANCE = 0.9


def summarise(settings: Simulation, sweep: Sweep) -> dict[str, Any]:
    """For each noise level: the panel nearest the paper's three readers, and the fewest readers for the target."""
    panel = min(settings.readers, key=lambda count: (count == 1, abs(count - PAPER_PANEL)))
    column = settings.readers.index(panel)
    by_noise = [
        row
        | {
            "readers_by_mean": fewest_readers(settings.readers, agt >= settings.target),
            "readers_in_90_percent": fewest_readers(settings.readers, reach >= ASSURANCE),
        }
        for row, agt, reach in zip(
            rows_of({"noise": np.array(settings.noise)} | {name: cells[:, column] for name, cells in sweep.items()}),
            sweep["agt"],
            sweep["agt_reach"],
            strict=True,
        )
    ]
    undefined = int(np.nanmax([sweep["ira_undefined"], sweep["agt_undefined"]]))
    return stamp(
        "simulate", settings=settings.model_dump(mode="json"), panel=panel, by_noise=by_noise, undefined=undefined
    )


def save_simulation(settings: Simulation, sweep: Sweep, out: Location) -> None:
    from petveil.readers.reports.simulation import simulation_page

    summary = summarise(settings, sweep)
    table: Columns = {
        "noise": np.repeat(settings.noise, len(settings.readers)),
        "readers": np.tile(settings.readers, len(settings.noise)),
    } | {name: cells.ravel() for name, cells in sweep.items()}
    save(out, "simulate", summary, simulation_page(settings, sweep, summary), [table])

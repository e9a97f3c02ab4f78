"""Reader studies from Python. Each function takes its command's options, and writes its files only if given `out`."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from petveil.settings import load_settings
from petveil.settings.readers import Planning, RatingTable, Simulation, choose
from petveil.storage.files import Location, locate

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from petveil.pipeline.readers.analysis import Analysis
    from petveil.readers.rating.records import export, links, progress
    from petveil.readers.rating.serve import collect

__all__ = ["analyze", "collect", "export", "links", "plan", "progress", "simulate"]

Where = str | os.PathLike[str] | Location


def simulate(
    *, out: Where | None = None, workers: int | None = None, scheduler: str | None = None, **settings: Any
) -> xr.Dataset:
    """Run the published reader model. `settings` are those of `Simulation`, and default to the paper's sweep.

    Returns `ira` and `agt`, with their spread and significance, over the dimensions `noise` and `readers`.
    """
    import xarray as xr

    from petveil.readers.sweep import run_simulation

    chosen = choose(Simulation, **settings)
    compute = load_settings(compute={"workers": workers, "scheduler": scheduler}).compute
    sweep = run_simulation(chosen, _folder(out), compute)
    return xr.Dataset(
        {name: (("noise", "readers"), cells) for name, cells in sweep.items()},
        coords={"noise": list(chosen.noise), "readers": list(chosen.readers)},
        attrs=chosen.model_dump(mode="json", exclude={"noise", "readers"}),
    )


def analyze(ratings: Where | pd.DataFrame, *, out: Where | None = None, **table: Any) -> Analysis[pd.DataFrame]:
    """Analyse a file or DataFrame of ratings. `table` may give `scale`, `sheet` and `ignore`.

    Returns a named tuple of DataFrames: `agreement`, `regression`, `weights`, `mixture`, `gold_standard`, `counts`,
    `panel`.
    """
    import pandas as pd

    from petveil.pipeline.readers.analysis import Analysis
    from petveil.readers.analysis import run_analysis

    tables, _ = run_analysis(ratings, choose(RatingTable, **table), _folder(out))
    return Analysis(*map(pd.DataFrame, tables))


def plan(ratings: Where | pd.DataFrame, *, out: Where | None = None, **settings: Any) -> xr.Dataset:
    """Size a study from a pilot. `settings` are those of `analyze` and of `Planning`.

    Returns the curve over `readers` and the fitted model over `parameter`. Its `attrs` hold the summary: the
    `answer` as a sentence; `readers`, `low` and `high` (None beyond `max_readers`); `warnings`, `paper`, `database`,
    `if_shared` and `larger_pilot`.
    """
    import xarray as xr

    from petveil.readers.analysis import run_plan

    table = choose(RatingTable, **{name: settings.pop(name, None) for name in RatingTable.model_fields})
    result, summary = run_plan(ratings, table, choose(Planning, **settings), _folder(out))
    curve = {name: ("readers", values) for name, values in result.curve.items()}
    return xr.Dataset(curve | {name: ("parameter", values) for name, values in result.model.items()}, attrs=summary)


def _folder(out: Where | None) -> Location | None:
    return None if out is None else locate(out)


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(
            importlib.import_module(f"petveil.readers.rating.{'serve' if name == 'collect' else 'records'}"), name
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Load a table of ratings, analyse it or plan from it, and save the results."""

import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from upath import UPath

from petveil.errors import PetveilError
from petveil.pipeline.readers.analysis import Analysis, analyze
from petveil.pipeline.readers.ratings import Columns, Ratings, rows_of
from petveil.pipeline.readers.regression import MEAN_READER
from petveil.readers.outputs import prepare, save, stamp
from petveil.readers.reports.methods import methods_paragraph
from petveil.readers.tables.ratings import frame_ratings, read_ratings
from petveil.settings.readers import PAPER_SCALE, Planning, RatingTable
from petveil.storage.files import Location, locate
from petveil.storage.tables import normalise

if TYPE_CHECKING:
    from petveil.pipeline.readers.planning.plan import Plan

Summary = dict[str, Any]


def run_analysis(source: Any, table: RatingTable, out: Location | None) -> tuple[Analysis[Columns], Summary]:
    """`source` is a path or a DataFrame."""
    ratings, path = _load(source, table)
    if out:
        prepare(out, "analyze", path)
    analysis = analyze(ratings)
    panel = list(rows_of(analysis.panel))
    labels = ratings.labels | {MEAN_READER: MEAN_READER}
    summary = stamp(
        "analyze",
        **_describe(ratings),
        panel=panel,
        methods=methods_paragraph(ratings, panel, version("petveil")),
        agreement=[_kappa_range(analysis.agreement, attribute) for attribute in ratings.attributes],
        **{
            name: [row | {"reader": labels[row["reader"]]} for row in rows_of(getattr(analysis, name))]
            for name in ("regression", "weights", "mixture", "counts")
        },
    )
    if out:
        from petveil.readers.reports.analysis import analysis_page

        save(out, "analyze", summary, analysis_page(ratings, analysis, summary), analysis)
    return analysis, summary


def run_plan(source: Any, table: RatingTable, settings: Planning, out: Location | None) -> tuple[Plan, Summary]:
    ratings, path = _load(source, table)
    if out:
        prepare(out, "plan", path)
    from petveil.pipeline.readers.planning.plan import LEVEL, plan
    from petveil.readers.reports.plan import plan_page
    from petveil.readers.reports.wording import plan_wording

    try:
        attribute = _choose_attribute(ratings, settings.attribute)
        if table.scale is None and (highest := np.nanmax(ratings.scores)) < PAPER_SCALE[1]:
            raise PetveilError(
                f"no rating is above {highest:g}, and a plan depends on where the scale ends; give --scale"
            )
        print("Fitting the pilot. The first run on a machine also compiles the sampler.", file=sys.stderr)
        result = plan(ratings, attribute, settings)
    except PetveilError as error:
        raise PetveilError(f"{path or 'the data frame'}: {error}") from None
    database = result.database
    summary = stamp(
        "plan",
        **plan_wording(result, settings),
        **result.needed._asdict(),
        level=LEVEL,
        if_shared=result.if_shared._asdict(),
        larger_pilot=result.larger_pilot and result.larger_pilot._asdict(),
        reachable=result.needed.readers is not None,
        fits=not any(check.failed for check in result.checks),
        settings=settings.model_dump(mode="json") | {"attribute": attribute, "pairs": result.pairs},
        paper=result.paper and result.paper._asdict(),
        database=database
        and vars(database)
        | database.effort(database.per_pair.readers)
        | {"low": database.effort(database.per_pair.low), "high": database.effort(database.per_pair.high)},
        model=list(rows_of(result.model)),
        checks=[check._asdict() | {"failed": check.failed} for check in result.checks],
        pilot=_describe(ratings),
    )
    if out:
        save(out, "plan", summary, plan_page(result, summary), (result.curve, result.model, result.readers))
    return result, summary


def _load(source: Any, table: RatingTable) -> tuple[Ratings, Location | None]:
    path = locate(source) if isinstance(source, str | os.PathLike | UPath) else None
    if path and path.suffix.lower() == ".toml":
        raise PetveilError(f"{path}: is a study file; give the table that `petveil readers export` writes from it")
    if not path and not hasattr(source, "columns"):
        raise PetveilError(f"ratings are a path or a pandas DataFrame, not a {type(source).__name__}")
    ratings = read_ratings(path, table) if path else frame_ratings(source, table)
    # These quote the table, so they stay out of the report.
    lines = [f"Columns not read as ratings: {', '.join(ratings.ignored)}."] if ratings.ignored else []
    if ratings.columns_are != "attributes":
        read = ratings.readers if ratings.columns_are == "readers" else ratings.items["item"]
        lines.append(f"Columns read as {ratings.columns_are}: {', '.join(read)}.")
    for line in ratings.notes + lines:
        print(line, file=sys.stderr)
    return ratings, path


def _describe(ratings: Ratings) -> Summary:
    return {
        "scale": list(ratings.scale),
        "attributes": ratings.attributes,
        "readers": len(ratings.readers),
        "items": ratings.scores.shape[2],
        "images": None if ratings.images is None else int(ratings.images.max()) + 1,
        "ratings": int((~np.isnan(ratings.scores)).sum()),
        "repeats": int(ratings.repeats.sum()),
        "ignored_columns": len(ratings.ignored),
        "notes": ratings.notes,
    }


def _kappa_range(agreement: Columns, attribute: str) -> Summary:
    kappas = agreement["kappa"][agreement["attribute"] == attribute]
    defined = kappas[~np.isnan(kappas)]
    figures: dict[str, Callable[[np.ndarray], Any]] = {"mean": np.mean, "lowest": np.min, "highest": np.max}
    return {"attribute": attribute, "reader_pairs": len(defined), "undefined": len(kappas) - len(defined)} | {
        name: float(figure(defined)) if len(defined) else None for name, figure in figures.items()
    }


def _choose_attribute(ratings: Ratings, wanted: str | None) -> str:
    known = {normalise(name): name for name in ratings.attributes}
    if chosen := known.get(normalise(wanted)) if wanted else ratings.overall:
        return chosen
    raise PetveilError(f"give --attribute as one of {', '.join(ratings.attributes)}")

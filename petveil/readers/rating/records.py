"""What a study's owner asks of its ratings. None of it needs the images, and all of it works while readers rate."""

import csv
import os
import sys
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any

from petveil.errors import PetveilError
from petveil.readers.rating.log import RatingLog
from petveil.readers.tables.columns import BOOKKEEPING
from petveil.settings.readers import OVERALL, USUAL_RELIABILITY
from petveil.storage.files import spreadsheet_cell, write_csv

LOG = "ratings.sqlite"
LINKS = "links.csv"
RATINGS = "ratings.csv"
VOIDED = "voided.csv"
PathLike = str | os.PathLike[str]


def ratings_folder(study: PathLike) -> Path:
    """`lesions.toml` keeps its ratings in `lesions-ratings/`. A folder stands for itself."""
    path = Path(study).expanduser().absolute()
    return path if path.is_dir() else path.with_name(f"{path.stem}-ratings")


def export(study: PathLike, out: PathLike | None = None) -> Path:
    """Write a row for each rating, as `petveil readers analyze` reads them. `image_a` was on the left."""
    folder = ratings_folder(study)
    target = Path(out).expanduser().absolute() if out else folder / RATINGS
    if target.suffix.lower() != ".csv" or target.resolve() in {(folder / name).resolve() for name in (LINKS, VOIDED)}:
        raise PetveilError(f"{target}: the ratings need a .csv file of their own")
    with _open_log(folder) as log:
        _write_ratings(log, target)
    return target


def progress(study: PathLike, *, target: float | None = None) -> dict[str, Any]:
    """The `counts`, and under `reliability` that of the gold standard so far. `target` replaces the study's own."""
    from petveil.readers.rating.reliability import standing
    from petveil.readers.reports.progress import standing_wording

    if target is not None and not 0 < target < 1:
        raise PetveilError(f"the target is a reliability between 0 and 1, not {target:g}")
    with _open_log(ratings_folder(study)) as log:
        state = counts(log)
        goal = log.fact("reliability") or {"attribute": OVERALL, "target": USUAL_RELIABILITY}
        found = standing(log, goal["attribute"], target or goal["target"])
    answer = standing_wording(found, goal["attribute"], state)
    return state | {"reliability": {"attribute": goal["attribute"]} | vars(found) | {"answer": answer}}


def counts(log: RatingLog) -> dict[str, Any]:
    """The ratings made and dealt, and for each reader their pace and the hours that they have left at that pace."""
    readers, pairs, scale = list(log.readers()), log.fact("pairs"), log.fact("scale")
    for reader in readers:
        seconds = reader.pop("seconds")
        pace = round(median(seconds), 2) if seconds else None
        reader["median_seconds"] = pace
        reader["hours_left"] = None if pace is None else round(pace * (reader["total"] - reader["rated"]) / 3600, 2)
    return {
        "pairs": pairs,
        "scale": f"{scale['low']}-{scale['high']}",
        "rated": sum(reader["rated"] for reader in readers),
        "total": sum(reader["total"] for reader in readers),
        "adaptive": (log.fact("reliability") or {}).get("adaptive", False),
        "readers": readers,
    }


def ratings_made(state: dict[str, Any]) -> str:
    """From the `counts`. An adaptive study has no set number of ratings."""
    return f"{state['rated']:,}{'' if state['adaptive'] else f' of {state["total"]:,}'} ratings made"


def links(study: PathLike, *, renew: str | None = None, void_from: int | None = None) -> dict[str, str]:
    """Each reader's secret link. `renew` names a reader whose old link is to stop working, at once.

    `void_from` sets aside that reader's ratings from this position on, and deals their pairs again.
    """
    if void_from is not None and renew is None:
        raise PetveilError("--void-from needs --renew, to say whose ratings are void")
    folder = ratings_folder(study)
    with _open_log(folder, upgrade=void_from is not None) as log:
        voided = 0
        if renew is not None:
            with log.transaction():
                voided = 0 if void_from is None else log.void(renew, void_from)
                # A reader who has left has ratings to void, but no link to renew.
                if not voided or renew in log.secrets():
                    log.renew_secret(renew)
        if voided:
            _write_ratings(log, folder / RATINGS)
            _write_ratings(log, folder / VOIDED, voided=True)
            print(f"Ratings voided: {voided:,}. They are listed in {folder / VOIDED}", file=sys.stderr)
        return write_links(log)


def write_links(log: RatingLog) -> dict[str, str]:
    address = log.fact("address")
    found = {name: f"{address}#{secret}" for name, secret in log.secrets().items()}
    write_csv(log.path.with_name(LINKS), ["reader", "link"], ({"reader": n, "link": found[n]} for n in found))
    return found


def _write_ratings(log: RatingLog, target: Path, *, voided: bool = False) -> None:
    columns = ["reader", "image_a", "image_b", *log.fact("questions"), *BOOKKEEPING]
    ours = target.resolve() == log.path.with_name(VOIDED if voided else RATINGS).resolve()
    try:
        if not ours and target.exists() and not _is_export(target, log, columns):
            raise PetveilError(f"{target}: holds something other than this study's ratings; choose another --out")
        write_csv(target, columns, log.ratings(voided=voided))
    except OSError as error:
        raise PetveilError(f"{target}: {error.strerror}") from error


def _is_export(path: Path, log: RatingLog, columns: list[str]) -> bool:
    """Whether the file holds nothing but ratings that the log has too, so that replacing it loses nothing."""
    with path.open(newline="", encoding="utf-8", errors="replace") as file:
        rows = csv.reader(file)
        try:
            header = next(rows, columns)
            if sorted(header) != sorted(columns):
                return False
            ratings = chain(log.ratings(), log.ratings(voided=True))
            known = {hash(tuple(str(spreadsheet_cell(rating[name])) for name in header)) for rating in ratings}
            return all(hash(tuple(row)) in known for row in rows)
        except csv.Error:
            return False


def _open_log(folder: Path, *, upgrade: bool = False) -> RatingLog:
    log = RatingLog(folder / LOG, upgrade=upgrade)
    if log.fact("plan") is None:
        raise PetveilError(f"{folder}: this study has not started yet; run `petveil readers collect`")
    return log

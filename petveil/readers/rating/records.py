"""What a study's owner asks of its ratings. None of it needs the images, and all of it works while readers rate."""

import os
from pathlib import Path
from statistics import median
from typing import Any

from petveil.errors import PetveilError
from petveil.readers.rating.log import RatingLog
from petveil.readers.tables.columns import BOOKKEEPING
from petveil.storage.files import write_csv

LOG = "ratings.sqlite"
LINKS = "links.csv"
RATINGS = "ratings.csv"
PathLike = str | os.PathLike[str]


def ratings_folder(study: PathLike) -> Path:
    """`lesions.toml` keeps its ratings in `lesions-ratings/`. A folder stands for itself."""
    path = Path(study).expanduser().absolute()
    return path if path.is_dir() else path.with_name(f"{path.stem}-ratings")


def export(study: PathLike, out: PathLike | None = None) -> Path:
    """Write a row for each rating, as `petveil readers analyze` reads them. `image_a` was on the left."""
    folder = ratings_folder(study)
    target = Path(out).expanduser().absolute() if out else folder / RATINGS
    if target.suffix.lower() != ".csv" or target.resolve() == (folder / LINKS).resolve():
        raise PetveilError(f"{target}: the ratings need a .csv file of their own")
    with _open_log(folder) as log:
        try:
            write_csv(target, ["reader", "image_a", "image_b", *log.fact("questions"), *BOOKKEEPING], log.ratings())
        except OSError as error:
            raise PetveilError(f"{target}: {error.strerror}") from error
    return target


def progress(study: PathLike) -> dict[str, Any]:
    """The ratings made and planned, and for each reader their pace and the hours that they have left at that pace."""
    with _open_log(ratings_folder(study)) as log:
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
        "readers": readers,
    }


def links(study: PathLike, *, renew: str | None = None) -> dict[str, str]:
    """Each reader's secret link. `renew` names a reader whose old link is to stop working, at once."""
    with _open_log(ratings_folder(study)) as log:
        if renew is not None:
            log.renew_secret(renew)
        return write_links(log)


def write_links(log: RatingLog) -> dict[str, str]:
    address = log.fact("address")
    found = {name: f"{address}#{secret}" for name, secret in log.secrets().items()}
    write_csv(log.path.with_name(LINKS), ["reader", "link"], ({"reader": n, "link": found[n]} for n in found))
    return found


def _open_log(folder: Path) -> RatingLog:
    log = RatingLog(folder / LOG)
    if log.fact("plan") is None:
        raise PetveilError(f"{folder}: this study has not started yet; run `petveil readers collect`")
    return log

"""The SQLite file that holds a study's readers, pictures, order of pairs and ratings."""

import json
import random
import secrets
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from petveil.errors import PetveilError
from petveil.storage.files import make_folder

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"pvRL")

# A turn is a pair put before a reader: open until it has scores. Each reader has at most one open turn.
# `queue` holds the pairs to come; `remaining` counts down to 1, so its top value is the queue's length.
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE readers (
    number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, secret TEXT NOT NULL UNIQUE, active INTEGER, guided_at TEXT
);
CREATE TABLE images (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, stamp TEXT, digest TEXT NOT NULL);
CREATE TABLE pictures (image INTEGER PRIMARY KEY, region TEXT NOT NULL, png BLOB NOT NULL);
CREATE TABLE queue (
    reader INTEGER, remaining INTEGER, left_image INTEGER NOT NULL, right_image INTEGER NOT NULL,
    PRIMARY KEY (reader, remaining)
) WITHOUT ROWID;
CREATE TABLE turns (
    reader INTEGER, position INTEGER, ticket TEXT NOT NULL UNIQUE,
    left_image INTEGER NOT NULL, right_image INTEGER NOT NULL, scores TEXT, seconds REAL, rated_at TEXT,
    PRIMARY KEY (reader, position)
);
CREATE UNIQUE INDEX once ON turns (reader, min(left_image, right_image), max(left_image, right_image));
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""
# Format 2 adds the study's pairs, and the ratings that were voided. A log of format 1 implies its pairs.
IMPLIED_PAIRS = """
SELECT DISTINCT min(left_image, right_image) AS one, max(left_image, right_image) AS other
FROM (SELECT left_image, right_image FROM turns UNION ALL SELECT left_image, right_image FROM queue)
WHERE left_image IN (SELECT image FROM pictures) AND right_image IN (SELECT image FROM pictures)
"""
VOIDED = "voided (reader, position, left_image, right_image, scores, seconds, rated_at)"
UPGRADE = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS pairs (one INTEGER, other INTEGER, PRIMARY KEY (one, other)) WITHOUT ROWID;
INSERT OR IGNORE INTO pairs {IMPLIED_PAIRS};
CREATE TABLE IF NOT EXISTS {VOIDED};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
READ_AS_UPGRADED = f"CREATE TEMP VIEW pairs AS {IMPLIED_PAIRS}; CREATE TEMP TABLE {VOIDED}"


class StoredImage(NamedTuple):
    number: int
    stamp: str | None
    digest: str


class StoredPicture(NamedTuple):
    png: bytes
    region: Sequence[float] | None


class Seat(NamedTuple):
    """Who sees which two images, on which sides."""

    reader: int
    left: int
    right: int


@dataclass(frozen=True)
class Turn:
    """Where a reader stands. There is no ticket before the guide is read, or after the last pair."""

    guided: bool
    rated: int
    total: int
    ticket: str | None = None
    pictures: tuple[StoredPicture, ...] = ()


class RatingLog:
    """Safe to share between threads. What a method wrote is on disk when the outermost transaction ends.

    A log of an older format is rewritten only with `create` or `upgrade`, so a backup can be read as it is.
    """

    def __init__(self, path: Path, *, create: bool = False, upgrade: bool = False) -> None:
        self.path = path
        self._lock = threading.RLock()
        if not create and not path.is_file():
            raise PetveilError(f"{path}: no ratings here; `petveil readers collect` makes this file")
        with self._explaining():
            if not path.exists():
                make_folder(path.parent)
                path.touch(mode=0o600)
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            # A rollback journal, not WAL: it works on network disks, and the one file holds every rating.
            self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON")
            if create and not self._value("SELECT count(*) FROM sqlite_master"):
                self._db.executescript(SCHEMA)
            application, version = self._value("PRAGMA application_id"), self._value("PRAGMA user_version")
        if application != APPLICATION_ID:
            raise PetveilError(f"{path}: not a petveil rating log")
        if not 1 <= version <= FORMAT_VERSION:
            raise PetveilError(f"{path}: is in format {version}, and this petveil reads up to format {FORMAT_VERSION}")
        if version == 1:
            with self._explaining():
                self._db.executescript(UPGRADE if create or upgrade else READ_AS_UPGRADED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """All or nothing. An inner transaction joins the outer one."""
        with self._lock, self._explaining():
            if self._db.in_transaction:
                yield self._db
                return
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._db:
                yield self._db

    # Setting a study up

    def fact(self, name: str) -> Any:
        return json.loads(self._value("SELECT value FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: Any) -> None:
        with self.transaction() as db:
            db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def images(self) -> dict[str, StoredImage]:
        return {row[0]: StoredImage(*row[1:]) for row in self._rows("SELECT id, number, stamp, digest FROM images")}

    def put_image(self, image_id: str, stamp: str, digest: str, picture: StoredPicture) -> None:
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO images (id, digest) VALUES (?, ?)", (image_id, digest))
            number = self._value("SELECT number FROM images WHERE id = ?", image_id)
            db.execute("UPDATE images SET stamp = ?, digest = ? WHERE number = ?", (stamp, digest, number))
            db.execute("REPLACE INTO pictures VALUES (?, ?, ?)", (number, json.dumps(picture.region), picture.png))

    def erase_picture(self, image: int) -> None:
        """The id and digest stay, so that its ratings keep their meaning."""
        with self.transaction() as db:
            db.execute("UPDATE images SET stamp = NULL WHERE number = ?", (image,))
            db.execute("DELETE FROM pictures WHERE image = ?", (image,))

    def picture(self, image: int) -> StoredPicture:
        [(png, region)] = self._rows("SELECT png, region FROM pictures WHERE image = ?", image)
        return StoredPicture(png, json.loads(region))

    def enrol(self, names: Iterable[str]) -> list[int]:
        """Only these readers' links work from now on. One who comes back keeps their link. Returns their numbers."""
        with self.transaction() as db:
            db.execute("UPDATE readers SET active = 0")
            numbers = []
            for name in names:
                db.execute("INSERT OR IGNORE INTO readers (name, secret) VALUES (?, ?)", (name, _new_secret()))
                db.execute("UPDATE readers SET active = 1 WHERE name = ?", (name,))
                numbers.append(self._value("SELECT number FROM readers WHERE name = ?", name))
            return numbers

    def secrets(self) -> dict[str, str]:
        return dict(self._rows("SELECT name, secret FROM readers WHERE active ORDER BY number"))

    def renew_secret(self, name: str) -> None:
        with self.transaction() as db:
            if name not in self.secrets():
                raise PetveilError(f"{self.path}: the study has no reader named {name!r}")
            db.execute("UPDATE readers SET secret = ? WHERE name = ?", (_new_secret(), name))

    def seats(self, *, rated: bool) -> list[Seat]:
        """The turns that are rated, or those that are open."""
        query = "SELECT reader, left_image, right_image FROM turns WHERE (scores NOT NULL) = ? ORDER BY rowid"
        return list(map(Seat._make, self._rows(query, rated)))

    def withdraw_turn(self, reader: int) -> None:
        """Void the open turn's ticket, so that a page still showing it cannot rate it."""
        with self.transaction() as db:
            db.execute("DELETE FROM turns WHERE reader = ? AND scores IS NULL", (reader,))

    def set_queues(self, queues: Mapping[int, list[tuple[int, int]]]) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM queue")
            for reader, pairs in queues.items():
                self.set_queue(reader, pairs)

    def set_queue(self, reader: int, pairs: Sequence[tuple[int, int]]) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM queue WHERE reader = ?", (reader,))
            rows = ((reader, remaining, *pair) for remaining, pair in enumerate(reversed(pairs), 1))
            db.executemany("INSERT INTO queue VALUES (?, ?, ?, ?)", rows)

    def pairs(self) -> list[tuple[int, int]]:
        """The study's pairs in order, each with its lower image first."""
        return self._rows("SELECT one, other FROM pairs ORDER BY one, other")

    def set_pairs(self, pairs: Iterable[tuple[int, int]]) -> None:
        with self.transaction() as db:
            db.execute("DELETE FROM pairs")
            db.executemany("INSERT INTO pairs VALUES (?, ?)", sorted(pairs))

    def awaited(self) -> list[tuple[int, int, int]]:
        """The seats that are open or queued."""
        columns = "SELECT reader, left_image, right_image"
        return self._rows(f"{columns} FROM turns WHERE scores IS NULL UNION ALL {columns} FROM queue")

    def void(self, name: str, first: int) -> int:
        """Set aside this reader's ratings from that position on, and count them. Their pairs are dealt again."""
        with self.transaction() as db:
            if (reader := self._value("SELECT number FROM readers WHERE name = ?", name)) is None:
                raise PetveilError(f"{self.path}: the study has no reader named {name!r}")
            rated, _ = self._counts(reader)
            if not 1 <= first <= rated:
                raise PetveilError(f"{self.path}: {name!r} has {rated:,} ratings, so none is at position {first:,}")
            later = "FROM turns WHERE reader = ? AND position >= ?"
            db.execute(
                "INSERT INTO voided SELECT reader, position, left_image, right_image, scores, seconds, rated_at "
                f"{later} AND scores NOT NULL",
                (reader, first),
            )
            in_study = "(min(left_image, right_image), max(left_image, right_image)) IN (SELECT * FROM pairs)"
            again = self._rows(f"SELECT left_image, right_image {later} AND {in_study}", reader, first)
            again += self._rows("SELECT left_image, right_image FROM queue WHERE reader = ?", reader)
            db.execute(f"DELETE {later}", (reader, first))
            if first == 1:
                db.execute("UPDATE readers SET guided_at = NULL WHERE number = ?", (reader,))
            if name in self.secrets():
                self.set_queue(reader, random.sample(again, len(again)))
            else:
                self.set_fact("plan", "to be dealt again")
            return rated - first + 1

    # Rating

    def reader_with(self, secret: str) -> tuple[int, str] | None:
        """The number and name of the reader whose secret this is."""
        return next(iter(self._rows("SELECT number, name FROM readers WHERE secret = ? AND active", secret)), None)

    def finish_guide(self, reader: int) -> None:
        with self.transaction() as db:
            db.execute("UPDATE readers SET guided_at = ? WHERE number = ? AND guided_at IS NULL", (_now(), reader))

    def has_work(self, reader: int) -> bool:
        with self.transaction(write=False):
            rated, total = self._counts(reader)
        return rated < total

    def turn(self, reader: int) -> Turn:
        """The open turn, which is taken from the reader's queue if there is none."""
        with self.transaction() as db:
            rated, total = self._counts(reader)
            guided = bool(self._value("SELECT guided_at FROM readers WHERE number = ?", reader))
            if not guided or rated == total:
                return Turn(guided, rated, total)
            query = "SELECT ticket, left_image, right_image FROM turns WHERE reader = ? AND position = ?"
            if not self._rows(query, reader, rated + 1):
                db.execute(
                    "INSERT INTO turns (reader, position, ticket, left_image, right_image) "
                    "SELECT reader, ?, ?, left_image, right_image FROM queue WHERE reader = ? AND remaining = ?",
                    (rated + 1, secrets.token_hex(12), reader, total - rated),
                )
                db.execute("DELETE FROM queue WHERE reader = ? AND remaining = ?", (reader, total - rated))
            [(ticket, *images)] = self._rows(query, reader, rated + 1)
            return Turn(guided, rated, total, ticket, tuple(map(self.picture, images)))

    def rate(self, reader: int, ticket: str, scores: Mapping[str, int], seconds: float) -> bool:
        """Whether these are now the turn's scores. The first answer stands, so sending one again is safe."""
        text = json.dumps(scores, sort_keys=True)
        with self.transaction() as db:
            db.execute(
                "UPDATE turns SET scores = ?, seconds = ?, rated_at = ? "
                "WHERE ticket = ? AND reader = ? AND scores IS NULL",
                (text, seconds, _now(), ticket, reader),
            )
            return self._value("SELECT scores FROM turns WHERE ticket = ? AND reader = ?", ticket, reader) == text

    # Results

    def scores(self, question: str) -> list[tuple[int, int, int, int]]:
        """The reader, left image, right image and score of every rating."""
        return self._rows(
            "SELECT reader, left_image, right_image, json_extract(scores, '$.' || ?) FROM turns WHERE scores NOT NULL",
            question,
        )

    def ratings(self, *, voided: bool = False) -> Iterator[dict[str, Any]]:
        """A reader at a time, so that a long export never keeps the server waiting."""
        query = (
            f"SELECT a.id, b.id, scores, position, seconds, rated_at FROM {'voided' if voided else 'turns'} "
            "JOIN images a ON a.number = left_image JOIN images b ON b.number = right_image "
            "WHERE reader = ? AND scores NOT NULL ORDER BY position"
        )
        for reader, name in self._rows("SELECT number, name FROM readers ORDER BY number"):
            for left, right, scores, position, seconds, rated_at in self._rows(query, reader):
                row = {"reader": name, "image_a": left, "image_b": right} | json.loads(scores)
                yield row | {"position": position, "seconds": seconds, "rated_at": rated_at}

    def readers(self) -> Iterator[dict[str, Any]]:
        """Each reader's counts and times. One who left the study is listed if they rated."""
        query = "SELECT seconds, rated_at FROM turns WHERE reader = ? AND scores NOT NULL ORDER BY position"
        for reader, name, active in self._rows("SELECT number, name, active FROM readers ORDER BY number"):
            with self.transaction(write=False):
                (rated, total), turns = self._counts(reader), self._rows(query, reader)
            if active or rated:
                times = {"seconds": [turn[0] for turn in turns], "last_rated_at": turns[-1][1] if turns else None}
                yield {"reader": name, "active": bool(active), "rated": rated, "total": total} | times

    def _counts(self, reader: int) -> tuple[int, int]:
        query = "SELECT position, scores IS NULL FROM turns WHERE reader = ? ORDER BY position DESC LIMIT 1"
        [(position, is_open)] = self._rows(query, reader) or [(0, 0)]
        queued = self._value("SELECT max(remaining) FROM queue WHERE reader = ?", reader) or 0
        return position - is_open, position + queued

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._lock, self._explaining():
            return self._db.execute(query, values).fetchall()

    def _value(self, query: str, *values: Any) -> Any:
        rows = self._rows(query, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise PetveilError(f"{self.path}: {error}") from error


def _new_secret() -> str:
    # Hex survives mail and chat programs, which cut a trailing - or _ off a link.
    return secrets.token_hex(16)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

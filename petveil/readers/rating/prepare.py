"""Bring the rating log in line with the study file, which may have been edited since ratings were made."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path

import xxhash
from rich.console import Console
from rich.progress import track

from petveil.errors import PetveilError
from petveil.pipeline.readers.reliability.overlap import second_readings
from petveil.readers.rating.images import Painter, Picture
from petveil.readers.rating.log import RatingLog, StoredPicture
from petveil.readers.rating.pairs import Pair, deal, lineup_pairs, sample_pairs, unordered
from petveil.readers.rating.study import Study, resolve
from petveil.readers.tables.ratings import MOST_CELLS
from petveil.storage.files import locate

MOST_RATINGS = 3_000_000


@dataclass(frozen=True)
class Source:
    """How to draw a picture, and a stamp that tells whether it must be drawn again."""

    stamp: str
    draw: Callable[[], Picture]
    named_by_user: bool = True


@dataclass(frozen=True)
class Scan:
    """What pairing needs to know of an audit's picture."""

    id: str
    patient: str
    study: str
    modality: str


def prepare(study: Study, study_file: Path, log: RatingLog) -> None:
    """Apply every edit or none. An edit that would change what a stored rating means is refused."""
    # Ratings from before crops were held to one scale keep the pictures that they were made on.
    one_scale = bool(log.fact("one_scale")) or not log.seats(rated=True)
    painter = Painter(study, study_file, one_scale=one_scale)
    by_file = sorted(study.images, key=lambda image: image.path)
    sources = {str(image.id): Source(painter.stamp(image), partial(painter.draw, image)) for image in by_file}
    scans = _add_audit(study, study_file, sources)
    _check_size(study, study_file, scans)
    with log.transaction():
        rated = log.seats(rated=True)
        reworded = _store_questions(study, study_file, log, frozen=bool(rated))
        redrawn = _store_pictures(sources, study_file, log, {image for seat in rated for image in seat[1:]})
        readers = log.enrol(study.readers)
        seed = next(seed for seed in (study.seed, log.fact("seed"), secrets.randbits(48)) if seed is not None)
        log.set_fact("seed", seed)
        log.set_fact("one_scale", one_scale)
        log.set_fact("reliability", study.reliability.model_dump())

        numbers = {name: image.number for name, image in log.images().items()}
        to_rate = sorted(numbers[str(image.id)] for image in study.images if not image.guide_only)
        adaptive, others = study.reliability.adaptive, study.audit and study.audit.others
        plan = repr((seed, sorted(readers), to_rate, scans, study.pairs, others, adaptive))
        digest = xxhash.xxh3_128_hexdigest(plan.encode())
        if not reworded and not redrawn and digest == log.fact("plan"):
            return
        on_screen = log.seats(rated=False)
        begun = [unordered(left, right) for _, left, right in rated + on_screen]
        pairs = _choose_pairs(study, to_rate, scans, numbers, begun, seed)
        planned, seats = set(pairs), list(rated)
        for seat in on_screen:
            stale = reworded or redrawn.intersection(seat[1:]) or unordered(*seat[1:]) not in planned
            if stale or seat.reader not in readers:
                log.withdraw_turn(seat.reader)
            else:
                seats.append(seat)
        per_pair = study.pairs.readers_per_pair
        spare = second_readings(len(pairs)) if per_pair == 1 else 0
        log.set_queues({} if adaptive else deal(pairs, readers, per_pair, seats, seed, spare))
        log.set_pairs(planned)
        log.set_fact("pairs", len(pairs))
        log.set_fact("plan", digest)


def _add_audit(study: Study, study_file: Path, sources: dict[str, Source]) -> list[Scan]:
    if not study.audit:
        return []
    from petveil.storage.store.results import audit_pictures

    where = study.audit.folder
    folder = locate(where if "://" in where else resolve(where, study_file.parent))
    scans = []
    for found in audit_pictures(folder):
        picture = Picture(found.pixels)
        sources[found.scan_id] = Source(picture.digest, partial(Picture, found.pixels), named_by_user=False)
        scans.append(Scan(found.scan_id, found.patient, found.study, found.modality))
    if not _own_pairs(scans):
        raise PetveilError(f"{study_file}: no study in {folder} has both a PET and a CT picture")
    return sorted(scans, key=lambda scan: scan.id)


def _own_pairs(scans: list[Scan]) -> list[tuple[str, str]]:
    cts = {(scan.patient, scan.study): scan.id for scan in scans if scan.modality == "CT"}
    pets = [scan for scan in scans if scan.modality == "PET"]
    return [(pet.id, cts[pet.patient, pet.study]) for pet in pets if (pet.patient, pet.study) in cts]


def _check_size(study: Study, study_file: Path, scans: list[Scan]) -> None:
    images = sum(not image.guide_only for image in study.images)
    possible = images * (images - 1) // 2
    if (study.pairs.sample or 0) > possible:
        raise PetveilError(f"{study_file}: pairs.sample is more than the {possible:,} pairs of {images:,} images")
    pairs = study.pairs.sample or len(study.pairs.only or ()) or possible
    if study.audit:
        pets = sum(scan.modality == "PET" for scan in scans)
        pairs = pets * min(study.audit.others + 1, len(scans) - pets)
    ratings = pairs * (study.pairs.readers_per_pair or len(study.readers))
    if ratings > MOST_RATINGS:
        raise PetveilError(
            f"{study_file}: the study asks for {ratings:,} ratings, and the limit is {MOST_RATINGS:,}; "
            "set sample or readers_per_pair under [pairs]"
        )
    if (cells := pairs * len(study.readers) * len(study.questions)) > MOST_CELLS:
        raise PetveilError(
            f"{study_file}: pairs × readers × questions come to {cells:,}, and the analysis takes {MOST_CELLS:,}; "
            "set sample under [pairs]"
        )


def _store_questions(study: Study, study_file: Path, log: RatingLog, *, frozen: bool) -> bool:
    """Whether the scale or the set of questions changed."""
    questions, scale = log.fact("questions") or [], log.fact("scale")
    changes = []
    if set(questions) != set(study.questions):
        changes.append(f"other questions ({', '.join(questions)})")
    if scale and scale != study.scale.model_dump():
        changes.append("another scale ({low} {low_label!r} to {high} {high_label!r})".format(**scale))
    if changes and frozen:
        raise PetveilError(
            f"{study_file}: the ratings in {log.path.parent} were made with {' and '.join(changes)}. "
            "Undo the change, or begin a new study with --out"
        )
    log.set_fact("questions", study.questions)
    log.set_fact("scale", study.scale.model_dump())
    return bool(changes)


def _store_pictures(sources: Mapping[str, Source], study_file: Path, log: RatingLog, rated: set[int]) -> set[int]:
    """Draw what is new or may have changed, and erase what left the study. Returns the images that changed."""
    known = log.images()
    gone = {name: image for name, image in known.items() if name not in sources}
    renamed = {image.digest: name for name, image in gone.items() if image.number in rated and image.stamp}
    stale = [name for name, source in sources.items() if name not in known or known[name].stamp != source.stamp]
    redrawn = set()
    console = Console(stderr=True)
    for name in track(stale, "Drawing images", console=console, transient=True, disable=not console.is_terminal):
        picture = sources[name].draw()
        if name in known and known[name].digest != picture.digest:
            if known[name].number in rated:
                raise PetveilError(
                    f"{study_file}: image {name!r} is no longer the picture that readers rated: its file, slice, "
                    "window, crop or region changed. Undo the change, give it a new id, or begin a new study with --out"
                )
            redrawn.add(known[name].number)
        if name not in known and sources[name].named_by_user and (old := renamed.get(picture.digest)):
            raise PetveilError(f'{study_file}: image {name!r} has ratings as {old!r}. Keep them with id = "{old}"')
        log.put_image(name, sources[name].stamp, picture.digest, StoredPicture(picture.png(), picture.region))
    for image in gone.values():
        log.erase_picture(image.number)
    return redrawn


def _choose_pairs(
    study: Study, images: list[int], scans: list[Scan], numbers: Mapping[str, int], begun: list[Pair], seed: int
) -> list[Pair]:
    if study.audit:
        pets, cts = ({numbers[s.id]: s.patient for s in scans if s.modality == kind} for kind in ("PET", "CT"))
        own = [(numbers[pet], numbers[ct]) for pet, ct in _own_pairs(scans)]
        return lineup_pairs(own, pets, cts, study.audit.others, begun, seed)
    if study.pairs.only:
        return sorted({unordered(numbers[one], numbers[other]) for one, other in study.pairs.only})
    if study.pairs.sample:
        return sample_pairs(images, study.pairs.sample, begun, seed)
    return list(combinations(images, 2))

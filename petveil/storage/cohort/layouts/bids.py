"""BIDS: `sub-01/ses-1/pet/sub-01_ses-1_pet.nii.gz`, and derivatives that keep only the subject's folder."""

import re

from petveil.storage.cohort import vocabulary
from petveil.storage.cohort.bids_schema import bids_schema
from petveil.storage.cohort.layouts import fields
from petveil.storage.cohort.layouts.base import Layout, Owner, Place, Source
from petveil.storage.cohort.layouts.grouping import claim_by_path
from petveil.storage.cohort.tracers import is_tracer
from petveil.storage.cohort.words import STUDY, claim_of, looks_like_a_name, tokens_of
from petveil.storage.digests import keyed_digest
from petveil.storage.formats.file_kinds import stem_of
from petveil.terms import Modality

BIDS = re.compile(r"(?:.*/)?(sub-[^/_]+)/(?:(ses-[^/_]+)/)?([^/]+/)?(\1_[^/]+)")
DERIVED = re.compile(r"((?:.*/)?(?:derivatives|sourcedata)/(?:.*?/)??)(sub-[^/_]+)(?:[/_](ses-[^/_]+))?/(.+)")
OFFSHOOT = re.compile(r"(?<![^/])(?:derivatives|sourcedata|rawdata)/")
#: A small number, a slice's thickness, or a CT kernel.
MEASURE = re.compile(r"[0-9]{1,2}(mm)?|[34]d|b[0-9]{2}f", re.IGNORECASE)


class Bids(Layout):
    def fits(self, path: str) -> bool:
        return bool(BIDS.fullmatch(path))

    def place(self, paths: list[str], source: Source) -> dict[str, Place]:
        places = {}
        for found in filter(None, map(BIDS.fullmatch, paths)):
            subject, session, folder, name = found.groups(default="")
            suffix = stem_of(name).rpartition("_")[2]
            claimed = claim_of(suffix) or (Modality.LABEL if suffix == "defacemask" else None)
            claimed = claimed or (Modality.MR if folder[:-1] in bids_schema().mr_datatypes else claim_of(folder))
            places[found[0]] = Place("BIDS", _subject(found[0][: found.start(1)], subject), session, claimed)
        return places

    def released(self, stem: str, owner: Owner) -> str:
        found = BIDS.fullmatch(stem)
        assert found
        own, folder = _own_folders(owner), found[3][:-1] if found[3] else ""
        _, *entities, suffix = found[4].split("_")
        renamed = [own[-1] if entity == found[2] else _entity(entity, owner) for entity in entities]
        name = "_".join([own[0], *renamed, _word(suffix, owner)])
        below = [folder if folder in bids_schema().datatypes else _word(folder, owner)] if folder else []
        return "/".join([*fields.shared_folders(stem[: found.start(1)], owner), *own, *below, name])


class BidsDerivative(Layout):
    """Tools such as FreeSurfer keep the subject's folder, and name their files in their own way."""

    def fits(self, path: str) -> bool:
        return bool(DERIVED.fullmatch(path))

    def place(self, paths: list[str], source: Source) -> dict[str, Place]:
        places = {}
        for found in filter(None, map(DERIVED.fullmatch, paths)):
            study = found[3] or next(filter(STUDY.match, found[4].split("/")[:-1]), "")
            places[found[0]] = Place("BIDS", _subject(found[1], found[2]), study, claim_by_path(found[4]))
        return places

    def released(self, stem: str, owner: Owner) -> str:
        found = DERIVED.fullmatch(stem)
        assert found
        name = found[4] if fields.is_only_fields(found[4], owner) else fields.built_name(stem, owner)
        return "/".join([*fields.shared_folders(found[1], owner), *_own_folders(owner), name])


def dataset_of(path: str) -> str | None:
    """The folder, with its slash, of the BIDS data set that holds a scan."""
    return path[: found.start(1)] if (found := BIDS.fullmatch(path)) else None


def entities_of(stem: str) -> tuple[frozenset[str], str]:
    """The entities and the suffix of a file's name."""
    *entities, suffix = stem.rpartition("/")[2].split("_")
    return frozenset(entities), suffix


def _subject(above: str, subject: str) -> str:
    """A data set shares its subjects with its derivatives, but not with the data set beside it."""
    return OFFSHOOT.split(above, 1)[0] + subject


def _own_folders(owner: Owner) -> list[str]:
    return [f"sub-{owner.patient_code}", *([f"ses-{owner.study_code}"] if owner.study else [])]


def _entity(entity: str, owner: Owner) -> str:
    key, _, value = entity.partition("-")
    if key not in bids_schema().entities:
        return owner.part(entity)
    if _is_field(key, value, owner):
        return entity
    # A protocol's label means the same for every patient, so its pseudonym does too.
    code = keyed_digest(owner.key, "entity", entity)[:8]
    return f"{key}-{int(code, 16) if key in bids_schema().indexes else code}"


def _is_field(key: str, value: str, owner: Owner) -> bool:
    if MEASURE.fullmatch(value) or (is_tracer(value) and (key == "trc" or not looks_like_a_name(value))):
        return True
    if value.casefold() in tokens_of(owner.found_as[0].rpartition("sub-")[2].casefold()):
        return False
    if value.lower() in vocabulary.BIDS_LABELS or _is_kind(value) or (value.islower() and value in vocabulary.ANATOMY):
        return not looks_like_a_name(value)
    return fields.is_structure(re.sub(r"(?<=[a-z])(?=[A-Z0-9])", " ", value).split(), owner)


def _is_kind(word: str) -> bool:
    return word.lower() in bids_schema().suffixes or word.lower() in fields.KINDS


def _word(word: str, owner: Owner) -> str:
    """A suffix or a data type's folder."""
    if _is_kind(word) and not looks_like_a_name(word):
        return word
    claim = claim_of(word)
    return f"{fields.MODALITY_WORDS[claim]}{int(owner.part(word)[4:], 16)}" if claim else owner.part(word)

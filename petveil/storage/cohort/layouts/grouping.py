"""Work out whose files are whose in folders that follow no standard."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from petveil.storage.cohort.layouts.base import Place
from petveil.storage.cohort.words import GROUP, NAME_LIKE, PART, PATIENT, STUDY, read_name, split_structure
from petveil.storage.formats.file_kinds import stem_of
from petveil.terms import Modality

PSEUDONYMS = re.compile(
    r"(?<![^\W_])(pat[0-9a-f]{12})(?![^\W_])(?:.*(?<![^\W_])(study(?:-[0-9a-f]{4})?[0-9a-f]{8})(?![^\W_]))?"
)
PATIENT_PREFIX = re.compile(r"(p|pt|pat|patient|sub|subj|subject|case|id|anon|mrn)[\W_]?\d+")
#: A record number at the start of a name.
RECORD = re.compile(rf"({PATIENT_PREFIX.pattern}|[a-z]*(?!(19|20)\d{{6}}_)\d{{5,}})(?=_)", re.IGNORECASE)
#: Three digits or more that are no year: an id, where `trial2` and `lung2020` are collections.
NUMBERED = re.compile(r"(?<!\d)(?!(19|20)\d\d(?!\d))\d{3,}")
#: A challenge files one patient under each task that uses them.
UNDER_TASK = re.compile(r"(.*/|)[^/]*(?<![a-z])task[\W_]?\d+[^/]*/((?:.*/)?([^/]+))", re.IGNORECASE)
#: The Cancer Imaging Archive names a study's folder by its date, its description and the end of its UID.
TCIA_STUDY = re.compile(r"/(\d\d-\d\d-\d{4}-[^/]*-\d{5})/")
#: dcm2niix's default name: the input's folder and the protocol, the study's time, and the series' number.
DCM2NIIX = re.compile(r"(.*)_((?:18|19|20)\d{12})_(\d+)")


Folders = tuple[str, ...]


class _File(NamedTuple):
    path: str
    identity: str
    claimed: Modality | None


def split_study(identity: str) -> tuple[str, str]:
    """`p01_baseline` is the study `baseline` of `p01`."""
    found = STUDY.search(identity, 1)
    return (identity[: found.start() - 1], identity[found.start() :]) if found else (identity, "")


@lru_cache(maxsize=1 << 16)
def _read_folders(folder: str) -> tuple[tuple[str, ...], Modality | None, bool]:
    """The folders that say whose the files are, the nearest claim, and whether one folder is just for labels."""
    if not folder:
        return (), None, False
    parent, name = posixpath.split(folder)
    kept, claim, for_labels = _read_folders(parent)
    read = read_name(name)
    if read.identity:
        kept += (read.identity if read.claim else name,)
    # `PSMA-PET-CT-Lesions` is a whole collection.
    is_collection = any(text.lower() == "petct" for text, _ in read.pieces)
    only_labels = read.claim == Modality.LABEL and not read.identity and not PART.search(name) and not is_collection
    return kept, read.claim or claim, for_labels or only_labels


def claim_by_path(path: str) -> Modality | None:
    """The modality by a file's name, or else by its nearest folder that names one."""
    _, folder_claim, for_labels = _read_folders(path.rpartition("/")[0])
    return Modality.LABEL if for_labels else read_name(stem_of(path)).claim or folder_claim


def place_loose_files(paths: list[str], root_name: str) -> dict[str, Place]:
    places = {}
    by_folders: dict[Folders, list[_File]] = defaultdict(list)
    for path in paths:
        claimed = claim_by_path(path)
        if found := PSEUDONYMS.search(path):
            places[path] = Place("folder", found[1], found[2] or "", claimed)
        elif (found := TCIA_STUDY.search(path)) and (above := _read_folders(path[: found.start()])[0]):
            places[path] = Place("folder", _join(*above), _join(*_read_folders(found[1])[0]), claimed, guessed=True)
        else:
            folders = _read_folders(path.rpartition("/")[0])[0]
            by_folders[folders].append(_File(path, read_name(stem_of(path)).identity, claimed))

    by_folders = _with_name_like_words(by_folders)
    wrappers = len(posixpath.commonprefix(list(by_folders)))
    spellings: dict[str, str] = {}
    for folders, files in by_folders.items():
        owner, visit, sure = _split_folders(folders, wrappers)
        own = None if sure is None else owner
        joined = list(_masks_with_scans(_series_by_study([_as_its_folder(file, own) for file in files], own), own))
        for path, patient, study, claimed in _share_out(joined, owner, visit, sure):
            names = _across_tasks(patient) or root_name, study
            patient, study = (spellings.setdefault(text.casefold(), text) for text in names)
            places[path] = Place("folder", patient, study, claimed, guessed=True)
    return places


def _across_tasks(patient: str) -> str:
    """`Task 1/CHUM-001` is `CHUM-001`. A bare `001` or `case_001` is not, since each task may count from 1."""
    if not (found := UNDER_TASK.fullmatch(patient)):
        return patient
    above, below, name = found.groups()
    is_counter = name.isdecimal() or PATIENT.fullmatch(name) or GROUP.fullmatch(name)
    is_record = name.lower().startswith("mrn") or re.search(r"[1-9]\d{5}", name)
    return above + below if is_record or not is_counter else patient


def _with_name_like_words(by_folders: dict[Folders, list[_File]]) -> dict[Folders, list[_File]]:
    """Where nothing else in a path says whose it is, `Hu` and `Anat` are people, not Hounsfield units and anatomy."""
    common = tuple(posixpath.commonprefix(list(by_folders)))
    # The folder above every file is itself a patient's if a file in it has no name at all.
    is_patients = any(map(PATIENT.fullmatch, common)) or any(
        not file.identity and not any(_name_like(file.path)) for file in by_folders.get(common, ())
    )
    regrouped = defaultdict(list)
    for folders, files in by_folders.items():
        telling = folders[0 if is_patients else len(common) :]
        is_nameless = all(GROUP.fullmatch(name) or STUDY.match(name) for name in telling)
        for file in files:
            folder, word = _name_like(file.path) if is_nameless else ("", "")
            if folder and (not file.identity or STUDY.match(file.identity)):
                above, _, below = f"/{file.path}".partition(f"/{folder}/")
                own = (*_read_folders(above[1:])[0], folder, *_read_folders(below.rpartition("/")[0])[0])
                regrouped[own].append(file)
            elif word and (not file.identity or STUDY.match(file.identity)):
                regrouped[folders].append(file._replace(identity="_".join(filter(None, [word, file.identity]))))
            else:
                regrouped[folders].append(file)
    return regrouped


def _name_like(path: str) -> tuple[str, str]:
    """The first folder that may be a person's name, and the file's first word if that may be."""

    def is_name_like(word: str) -> bool:
        return bool(NAME_LIKE.fullmatch(word.title() if word.isupper() and not read_name(word).claim else word))

    folder = next(filter(is_name_like, path.split("/")[:-1]), "")
    word, *rest = re.split(r"[\W_]+", stem_of(path))
    return folder, word if is_name_like(word) and (rest or not read_name(word).claim) else ""


def _as_its_folder(file: _File, owner: str | None) -> _File:
    """`A123/A123_NECK_ct` is of `A123`: plain words after the folder's id describe the scan."""
    own = (owner or "").rpartition("/")[2]
    rest = file.identity[len(own) :]
    if not (NUMBERED.search(own) and file.identity.startswith(own)) or PATIENT.fullmatch(own) or STUDY.search(rest):
        return file
    return file._replace(identity=own) if re.fullmatch(r"(?:[\W_]++[^\W\d_]++)+", rest) else file


def _series_by_study(files: list[_File], owner: str | None) -> list[_File]:
    """Give dcm2niix's series of one study one identity: the words that they all begin with, and its time."""
    named, studies = [], defaultdict(list)
    own = (owner or "").rpartition("/")[2]
    for file in files:
        if found := DCM2NIIX.match(stem_of(file.path)):
            # In a patient's folder, words after the image's kind are the protocol's. Elsewhere they may be a name.
            pieces = read_name(found[1]).pieces[: 1 if own and not _is_made_up(found[2]) else None]
            lead = next((tuple(text.split("_")) for text, describes in pieces if not describes), ())
            # dcm2niix puts the protocol after the name of the folder that it read.
            if record := RECORD.match(f"{found[1]}_"):
                lead = (record[0],)
            if own and f"{found[1]}_".casefold().startswith(f"{own}_".casefold()) and not _is_made_up(found[2]):
                lead = (own,)
            studies[found[2]].append((file, lead, found[3]))
        else:
            named.append(file)
    for time, series in studies.items():
        shared = posixpath.commonprefix([lead for _, lead, _ in series])
        numbers_repeat = len({number for *_, number in series}) < len({(lead, number) for _, lead, number in series})
        is_one_study = not numbers_repeat and (shared or not _is_made_up(time))
        named += [
            file._replace(identity="_".join([*(shared if is_one_study else lead), time])) for file, lead, _ in series
        ]
    return named


def _is_made_up(time: str) -> bool:
    """An anonymiser may give many patients one midnight."""
    return time.endswith("000000")


def _masks_with_scans(files: list[_File], owner: str | None) -> Iterator[_File]:
    """`anna_tumor` is of the patient in `anna_ct`; and `anna/skull`, or any other name, of the one in `anna/ct`."""
    scans = {file.identity.casefold() for file in files if file.claimed not in (None, Modality.LABEL)}
    own = {"", (owner or "").rpartition("/")[2].casefold()}
    is_one_patients = owner is not None and scans and scans <= own
    scans |= own if scans & own else set()
    for file in files:
        if file.identity.casefold() in scans:
            yield file
            continue
        name = read_name(stem_of(file.path), whole=True)
        guesses = [name.identity, split_structure(file.identity, sided=True)[0]]
        if not _is_telling(file.identity):
            guesses += [name.pieces[0][0]] if file.claimed == Modality.LABEL and name.pieces else []
            guesses += [""] if is_one_patients else []
        yield file._replace(identity=next((guess for guess in guesses if guess.casefold() in scans), file.identity))


def _is_telling(identity: str) -> bool:
    return bool(STUDY.search(identity) or PATIENT.fullmatch(identity))


def _split_folders(folders: tuple[str, ...], wrappers: int) -> tuple[str, str, bool | None]:
    """The patient, the study, and whether these hold one patient: surely, perhaps (False) or surely not (None).

    The first `wrappers` folders lie above every file, as an unpacked archive's do, and so tell no patients apart.
    """
    end = next((at for at, name in enumerate(folders) if PATIENT.fullmatch(name)), None)
    if end is None:
        end = next((at - 1 for at, name in enumerate(folders) if at and STUDY.match(name)), None)
    sure = end is not None and not GROUP.fullmatch(folders[end])
    if not sure:
        named = [at for at, name in enumerate(folders) if not GROUP.fullmatch(name) and not _is_visit_word(name)]
        if not named:
            return "/".join(folders), "", None
        end = next((at for at in named if at >= wrappers), named[-1])
    assert end is not None
    patient, study = split_study(folders[end])
    above = [name for name in folders[:end] if not _is_visit_word(name)]
    visits = [name for name in folders[:end] if _is_visit_word(name)]
    return "/".join([*above, patient]), "/".join(filter(None, [*visits, study, *folders[end + 1 :]])), sure


def _is_visit_word(name: str) -> bool:
    """`baseline` is one; `study1` and `20200101` are not, since above all else they may number patients."""
    return name.isalpha() and bool(STUDY.fullmatch(name))


def _share_out(
    files: list[_File], owner: str, visit: str, sure: bool | None
) -> Iterable[tuple[str, str, str, Modality | None]]:
    """Split a folder's files by what their names hold beyond the image's kind."""
    own = owner.rpartition("/")[2].casefold()
    names = {identity.casefold() for _, identity, _ in files} - {"", own}
    if sure is False and len(names) <= 1 and not any(map(_is_telling, names)):
        return [(path, owner, visit, claimed) for path, _, claimed in files]
    if sure and len({found[0] for name in names if (found := PATIENT_PREFIX.match(name))}) <= 1:
        return _studies_of_one_patient(files, owner, visit)
    shared = []
    for path, identity, claimed in files:
        if sure is not None and STUDY.match(identity):
            patient, study = "", identity
        else:
            patient, study = split_study(identity)
        if sure is None and _is_visit_word(owner):
            shared.append((path, patient, _join(owner, study), claimed))
        elif patient.casefold() in ("", own):
            shared.append((path, owner, _join(visit, study), claimed))
        elif STUDY.match(visit):
            shared.append((path, _join(owner, patient), _join(visit, study), claimed))
        else:
            shared.append((path, _join(owner, visit, patient), study, claimed))
    return shared


def _studies_of_one_patient(
    files: list[_File], owner: str, visit: str
) -> Iterable[tuple[str, str, str, Modality | None]]:
    own = owner.rpartition("/")[2].casefold()
    dated = [(path, found[0] if (found := STUDY.search(name)) else "", name, claim) for path, name, claim in files]
    named: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for _, date, name, claim in dated:
        if name.casefold() not in ("", own, date.casefold()):
            named[date.casefold(), claim].add(name.casefold())

    @cache
    def is_crowded(date: str) -> bool:
        """Whether the names, and not just the folder, must say which CT and PET belong together."""
        cts, pets = named[date.casefold(), Modality.CT], named[date.casefold(), Modality.PET]
        return len(cts | pets) > 1 if cts & pets else min(len(cts), len(pets)) > 1 and not visit

    for path, date, identity, claimed in dated:
        by_name = is_crowded(date) and identity.casefold() != own
        yield path, owner, _join(visit, identity if by_name else "" if date in visit else date), claimed


def _join(*names: str) -> str:
    return "/".join(filter(None, names))

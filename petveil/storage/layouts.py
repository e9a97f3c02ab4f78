"""Work out each file's patient, study and claimed modality from where it lies."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from petveil.storage.file_kinds import split_ending
from petveil.storage.words import GROUP, PART, PATIENT, STUDY, claim_of, read_name

AUTOPET = re.compile(r"(?:.*/)?(PETCT_[0-9a-f]+)/([^/]+)/[^/]+", re.IGNORECASE)
BIDS = re.compile(r"(?:.*/)?(sub-[^/_]+)/(?:(ses-[^/_]+)/)?([^/]+/)?(\1_[^/]+)")
NNUNET_FOLDER = re.compile(r"(images|labels)(T[rs])", re.IGNORECASE)
NNUNET = re.compile(rf"(.*/|){NNUNET_FOLDER.pattern}/([^/]+)", re.IGNORECASE)
CHANNEL = re.compile(r"(.+)_(00[0-9]{2})")
AUTOPET_CASE = re.compile(r"((?:fdg|psma|petct)_[0-9a-f]{4,})_(.+)", re.IGNORECASE)
PSEUDONYMS = re.compile(r"(?<![^\W_])(pat[0-9a-f]{12})(?![^\W_])(?:.*(?<![^\W_])(study[0-9a-f]{8})(?![^\W_]))?")
BIDS_OFFSHOOT = re.compile(r"(?<![^/])(?:derivatives|sourcedata|rawdata)/")
PATIENT_PREFIX = re.compile(r"(p|pt|pat|patient|sub|subj|subject|case|id|anon)[\W_]?\d+")
BIDS_MR_FOLDERS = ("anat/", "func/", "dwi/", "fmap/", "perf/")


class Place(NamedTuple):
    layout: str
    patient: str
    study: str
    claimed: str | None


def place_files(paths: Iterable[str], *, root_name: str, read_json: Callable[[str], Any]) -> dict[str, Place]:
    """Each file follows the first layout that it fits, so a stray file does not upset the rest."""
    places, loose, cases = {}, [], {}
    for path in paths:
        if match := NNUNET.fullmatch(nnunet_path(path, root_name)):
            cases[path] = match
        elif match := BIDS.fullmatch(path):
            places[path] = _bids(path[: match.start(1)], *match.groups(default=""))
        elif match := match_autopet(path):
            places[path] = Place("AutoPET", match[1], match[2], read_name(_stem(path)).claim)
        else:
            loose.append(path)
    up = "../" if NNUNET_FOLDER.fullmatch(root_name) else ""
    return places | _nnunet(cases, lambda folder: read_json(f"{up}{folder}dataset.json")) | _loose(loose, root_name)


def match_autopet(path: str) -> re.Match[str] | None:
    """Not `PETCT_01/ct/` or `PETCT_2020/p01/`, whose second folder is no study."""
    match = AUTOPET.fullmatch(path)
    return match if match and _names_a_study(match[2]) else None


@lru_cache(maxsize=64)
def _names_a_study(folder: str) -> bool:
    return bool(read_name(folder).identity) and not PATIENT.fullmatch(folder)


def nnunet_path(path: str, root_name: str) -> str:
    """The path as seen from the data set's folder, where the cohort is `imagesTr` itself."""
    return f"{root_name}/{path}" if NNUNET_FOLDER.fullmatch(root_name) else path


def channel_names(description: Any) -> dict[int, Any]:
    """The channels of an nnU-Net dataset.json, of version 2 or 1."""
    names = (description.get("channel_names") or description.get("modality")) if isinstance(description, dict) else {}
    return {int(key): name for key, name in names.items() if key.isdecimal()} if isinstance(names, dict) else {}


def _stem(path: str) -> str:
    return split_ending(path.rpartition("/")[2])[0]


def _bids(above: str, subject: str, session: str, folder: str, name: str) -> Place:
    # A data set shares its subjects with its derivatives, but not with the data set beside it.
    patient = BIDS_OFFSHOOT.split(above, 1)[0] + subject
    suffix = _stem(name).rpartition("_")[2]
    claimed = claim_of(suffix) or ("label" if suffix == "defacemask" else None)
    return Place("BIDS", patient, session, claimed or ("MR" if folder in BIDS_MR_FOLDERS else claim_of(folder)))


def _nnunet(cases: dict[str, re.Match[str]], describe: Callable[[str], Any]) -> dict[str, Place]:
    channels = {folder: channel_names(describe(folder)) for folder in {match[1] for match in cases.values()}}
    # Images named just as their labels are have no channel numbers, though their own numbers may look like them.
    stems = Counter((match[1], match[3].lower(), _stem(match[4])) for match in cases.values())
    labelled = {(m[1], m[3].lower(), _stem(m[4])) for m in cases.values() if m[2].lower() == "labels"}
    unnumbered = {name[0] for name in labelled if stems[name] > 1 and (*name[:2], f"{name[2]}_0000") not in stems}
    named = {}
    sets = defaultdict(set)
    for path, match in cases.items():
        folder, kind, split, name = match.groups()
        case, claimed = _stem(name), "label" if kind.lower() == "labels" else None
        if not claimed:
            found = None if folder in unnumbered else CHANNEL.fullmatch(case)
            case, channel = found.groups() if found else (case, None)
            if channel or len(channels[folder]) == 1:
                claimed = claim_of(channels[folder].get(int(channel or 0)))
        named[path] = case, folder + split.title(), claimed
        sets[case].add(folder + split.title())
    places = {}
    for path, (case, where, claimed) in named.items():
        if found := AUTOPET_CASE.fullmatch(case) or PSEUDONYMS.fullmatch(case):
            patient, study = found.groups(default="")
        else:
            # Numbering may start again in each set, so one name in two sets need not be one person.
            patient, study = _split_study(case if where == min(sets[case]) else f"{where}/{case}")
        places[path] = Place("nnU-Net", patient, study, claimed)
    return places


def _split_study(identity: str) -> tuple[str, str]:
    """`p01_baseline` is the study `baseline` of `p01`."""
    found = STUDY.search(identity, 1)
    return (identity[: found.start() - 1], identity[found.start() :]) if found else (identity, "")


@lru_cache(maxsize=1 << 16)
def _read_folders(folder: str) -> tuple[tuple[str, ...], str | None, bool]:
    """The folders that say whose the files are, the nearest claim, and whether one folder is just for labels."""
    if not folder:
        return (), None, False
    parent, name = posixpath.split(folder)
    kept, claim, for_labels = _read_folders(parent)
    read = read_name(name)
    if read.identity:
        kept += (read.identity if read.claim else name,)
    only_labels = read.claim == "label" and not read.identity and not PART.search(name)
    return kept, read.claim or claim, for_labels or only_labels


def _loose(paths: list[str], root_name: str) -> dict[str, Place]:
    places = {}
    by_folders = defaultdict(list)
    for path in paths:
        folders, folder_claim, for_labels = _read_folders(path.rpartition("/")[0])
        name = read_name(_stem(path))
        claimed = "label" if for_labels else name.claim or folder_claim
        if found := PSEUDONYMS.search(path):
            places[path] = Place("folder", found[1], found[2] or "", claimed)
        else:
            by_folders[folders].append((path, name.identity, claimed))

    # One folder above everything, such as an unpacked archive's, is no patient.
    tops = {folders[0] if folders else None for folders in by_folders}
    spellings: dict[str, str] = {}
    for folders, files in by_folders.items():
        owner, visit, sure = _split_folders(folders, wrapped=len(tops) == 1)
        for path, patient, study, claimed in _share_out(files, owner, visit, sure):
            patient, study = (spellings.setdefault(text.casefold(), text) for text in (patient or root_name, study))
            places[path] = Place("folder", patient, study, claimed)
    return places


def _split_folders(folders: tuple[str, ...], *, wrapped: bool) -> tuple[str, str, bool | None]:
    """The patient, the study, and whether these hold one patient: surely, perhaps (False) or surely not (None)."""
    end = next((at for at, name in enumerate(folders) if PATIENT.fullmatch(name)), None)
    if end is None:
        end = next((at - 1 for at, name in enumerate(folders) if at and STUDY.match(name)), None)
    sure = end is not None and not GROUP.fullmatch(folders[end])
    if not sure:
        named = [at for at, name in enumerate(folders) if not GROUP.fullmatch(name) and not _is_visit_word(name)]
        if not named:
            return "/".join(folders), "", None
        end = named[1] if wrapped and named[:2] == [0, 1] else named[0]
    assert end is not None
    patient, study = _split_study(folders[end])
    above = [name for name in folders[:end] if not _is_visit_word(name)]
    visits = [name for name in folders[:end] if _is_visit_word(name)]
    return "/".join([*above, patient]), "/".join(filter(None, [*visits, study, *folders[end + 1 :]])), sure


def _is_visit_word(name: str) -> bool:
    """`baseline` is one; `study1` and `20200101` are not, since above all else they may number patients."""
    return name.isalpha() and bool(STUDY.fullmatch(name))


def _share_out(
    files: list[tuple[str, str, str | None]], owner: str, visit: str, sure: bool | None
) -> Iterable[tuple[str, str, str, str | None]]:
    """Split a folder's files by what their names hold beyond the image's kind."""
    own = owner.rpartition("/")[2].casefold()
    names = {identity.casefold() for _, identity, _ in files} - {"", own}
    telling = any(STUDY.search(name) or PATIENT.fullmatch(name) for name in names)
    if sure is False and len(names) <= 1 and not telling:
        return [(path, owner, visit, claimed) for path, _, claimed in files]
    if sure and len({found[0] for name in names if (found := PATIENT_PREFIX.match(name))}) <= 1:
        return _studies_of_one_patient(files, owner, visit)
    shared = []
    for path, identity, claimed in files:
        if sure is not None and STUDY.match(identity):
            patient, study = "", identity
        else:
            patient, study = _split_study(identity)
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
    files: list[tuple[str, str, str | None]], owner: str, visit: str
) -> Iterable[tuple[str, str, str, str | None]]:
    own = owner.rpartition("/")[2].casefold()
    dated = [(path, found[0] if (found := STUDY.search(name)) else "", name, claim) for path, name, claim in files]
    named: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for _, date, name, claim in dated:
        if name.casefold() not in ("", own, date.casefold()):
            named[date.casefold(), claim].add(name.casefold())

    def is_crowded(date: str) -> bool:
        """Whether the names, and not just the folder, must say which CT and PET belong together."""
        cts, pets = named[date.casefold(), "CT"], named[date.casefold(), "PET"]
        return len(cts | pets) > 1 if cts & pets else min(len(cts), len(pets)) > 1 and not visit

    for path, date, identity, claimed in dated:
        by_name = is_crowded(date) and identity.casefold() != own
        yield path, owner, _join(visit, identity if by_name else "" if date in visit else date), claimed


def _join(*names: str) -> str:
    return "/".join(filter(None, names))

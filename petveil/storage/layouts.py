"""Work out each file's patient, study and claimed modality from where it lies."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from petveil.storage.file_kinds import stem_of
from petveil.storage.filed_apart import with_their_scans
from petveil.storage.loose_layout import PSEUDONYMS, Place, claim_by_path, place_loose_files, split_study
from petveil.storage.words import CLAIMS, PATIENT, STUDY, claim_of, read_name

AUTOPET = re.compile(r"(?:.*/)?(PETCT_[0-9a-f]+)/([^/]+)/(.+)", re.IGNORECASE)
BIDS = re.compile(r"(?:.*/)?(sub-[^/_]+)/(?:(ses-[^/_]+)/)?([^/]+/)?(\1_[^/]+)")
#: Tools such as FreeSurfer keep the subject's folder, and name their files in their own way.
BIDS_DERIVED = re.compile(r"((?:.*/)?(?:derivatives|sourcedata)/(?:.*?/)??)(sub-[^/_]+)(?:[/_](ses-[^/_]+))?/(.+)")
NNUNET_FOLDER = re.compile(r"(images|labels)(T[rs]|Val?)", re.IGNORECASE)
NNUNET = re.compile(rf"(.*/|){NNUNET_FOLDER.pattern}/([^/]+)", re.IGNORECASE)
_MODALITIES = "|".join(word for word, claim in CLAIMS.items() if claim != "label")
#: A case and its channel: nnU-Net's `_0001`, or HECKTOR's `__PT`.
CHANNEL = re.compile(rf"(.+?)(_00[0-9]{{2}}|_+(?:pt|{_MODALITIES}))", re.IGNORECASE)
AUTOPET_CASE = re.compile(r"((?:fdg|psma|petct)_[0-9a-f]{4,})_(.+)", re.IGNORECASE)
BIDS_OFFSHOOT = re.compile(r"(?<![^/])(?:derivatives|sourcedata|rawdata)/")
BIDS_MR_FOLDERS = ("anat/", "func/", "dwi/", "fmap/", "perf/")


def place_files(paths: Iterable[str], *, root_name: str, read_json: Callable[[str], Any]) -> dict[str, Place]:
    """Each file follows the first layout that it fits, so a stray file does not upset the rest."""
    places, loose, cases = {}, [], {}
    for path in paths:
        if match := NNUNET.fullmatch(nnunet_path(path, root_name)):
            cases[path] = match
        elif match := BIDS.fullmatch(path):
            places[path] = _bids(path[: match.start(1)], *match.groups(default=""))
        elif match := match_autopet(path):
            places[path] = Place("AutoPET", match[1], match[2], claim_by_path(match[3]))
        elif match := BIDS_DERIVED.fullmatch(path):
            study = match[3] or next(filter(STUDY.match, match[4].split("/")[:-1]), "")
            places[path] = Place("BIDS", _subject(match[1], match[2]), study, claim_by_path(match[4]))
        else:
            loose.append(path)
    up = "../" if NNUNET_FOLDER.fullmatch(root_name) else ""
    places |= _nnunet(cases, lambda folder: read_json(f"{up}{folder}dataset.json"))
    return with_their_scans(places | place_loose_files(loose, root_name))


def match_autopet(path: str) -> re.Match[str] | None:
    """Not `PETCT_01/ct/` or `PETCT_2020/p01/`, whose second folder is no study. Only a plain study has subfolders."""
    match = AUTOPET.fullmatch(path)
    if not match or ("/" in match[3] and not (STUDY.match(match[2]) or re.fullmatch("study[0-9a-f]{8}", match[2]))):
        return None
    return match if _names_a_study(match[2]) else None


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


def _label_names(description: Any) -> tuple[str, ...]:
    """Version 2 has them as keys, and version 1 as values."""
    labels = description.get("labels") if isinstance(description, dict) else None
    return tuple(str(labels[key]) if key.isdecimal() else key for key in labels) if isinstance(labels, dict) else ()


def _subject(above: str, subject: str) -> str:
    """A data set shares its subjects with its derivatives, but not with the data set beside it."""
    return BIDS_OFFSHOOT.split(above, 1)[0] + subject


def _bids(above: str, subject: str, session: str, folder: str, name: str) -> Place:
    suffix = stem_of(name).rpartition("_")[2]
    claimed = claim_of(suffix) or ("label" if suffix == "defacemask" else None)
    claimed = claimed or ("MR" if folder in BIDS_MR_FOLDERS else claim_of(folder))
    return Place("BIDS", _subject(above, subject), session, claimed)


def _nnunet(cases: dict[str, re.Match[str]], describe: Callable[[str], Any]) -> dict[str, Place]:
    described = {folder: describe(folder) for folder in {match[1] for match in cases.values()}}
    channels = {folder: channel_names(description) for folder, description in described.items()}
    structures = {folder: _label_names(description) for folder, description in described.items()}
    # Images named just as their labels are have no channel numbers, though their own numbers may look like them.
    stems = Counter((match[1], match[3].lower(), stem_of(match[4])) for match in cases.values())
    labelled = {(m[1], m[3].lower(), stem_of(m[4])) for m in cases.values() if m[2].lower() == "labels"}
    unnumbered = {name[0] for name in labelled if stems[name] > 1 and (*name[:2], f"{name[2]}_0000") not in stems}
    named = {}
    sets = defaultdict(set)
    for path, match in cases.items():
        folder, kind, split, name = match.groups()
        case, claimed = stem_of(name), "label" if kind.lower() == "labels" else None
        if not claimed:
            found = None if folder in unnumbered else CHANNEL.fullmatch(case)
            case, channel = found.groups() if found else (case, "")
            if channel[1:].isdecimal() or (not channel and len(channels[folder]) == 1):
                claimed = claim_of(channels[folder].get(int(channel[1:] or 0)))
            else:
                claimed = claim_of(channel)
        named[path] = case, folder + split.title(), claimed
        sets[case].add(folder + split.title())
    places = {}
    for path, (case, where, claimed) in named.items():
        if found := AUTOPET_CASE.fullmatch(case) or PSEUDONYMS.fullmatch(case):
            patient, study = found.groups(default="")
        else:
            # Numbering may start again in each set, so one name in two sets need not be one person.
            patient, study = split_study(case if where == min(sets[case]) else f"{where}/{case}")
        is_label = cases[path][2].lower() == "labels"
        places[path] = Place("nnU-Net", patient, study, claimed, structures[cases[path][1]] if is_label else ())
    return places

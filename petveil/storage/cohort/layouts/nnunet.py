"""nnU-Net, the Decathlon and HECKTOR 2022: `imagesTr/case_07_0000.nii.gz`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from petveil.storage.cohort.layouts.base import Layout, Owner, Place, Source
from petveil.storage.cohort.layouts.fields import shared_folders
from petveil.storage.cohort.layouts.grouping import PSEUDONYMS, split_study
from petveil.storage.cohort.words import CLAIMS, NAME_LIKE, claim_of
from petveil.storage.formats.file_kinds import stem_of
from petveil.terms import Modality

NNUNET_FOLDER = re.compile(r"(images|labels)(T[rs]|Val?)", re.IGNORECASE)
NNUNET = re.compile(rf"(.*/|){NNUNET_FOLDER.pattern}/([^/]+)", re.IGNORECASE)
_MODALITIES = "|".join(word for word, claim in CLAIMS.items() if claim != Modality.LABEL)
#: A case and its channel: nnU-Net's `_0001`, or HECKTOR's `__PT`.
CHANNEL = re.compile(rf"(.+?)(_00[0-9]{{2}}|_+(?!(?-i:{NAME_LIKE.pattern})$)(?:pt|{_MODALITIES}))", re.IGNORECASE)
AUTOPET_CASE = re.compile(r"((?:fdg|psma|petct)_[0-9a-f]{4,})_(.+)", re.IGNORECASE)
#: A hospital's code and a number, which mean one patient in every task and year.
HECKTOR_ID = re.compile(r"(?!PAT|SUB|CASE|ANON)[A-Z]{3,4}-\d{3}")


class NnUnet(Layout):
    def fits(self, path: str) -> bool:
        return bool(NNUNET.fullmatch(path))

    def place(self, paths: list[str], source: Source) -> dict[str, Place]:
        cases = {path: found for path in paths if (found := NNUNET.fullmatch(nnunet_path(path, source.name)))}
        up = "../" if NNUNET_FOLDER.fullmatch(source.name) else ""
        return _place_cases(cases, lambda folder: source.read_json(f"{up}{folder}dataset.json"))

    def released(self, stem: str, owner: Owner) -> str:
        found = NNUNET.fullmatch(stem)
        assert found
        above, kind, split, name = found.groups()
        case = "_".join(filter(None, [owner.found_as[0].rpartition("/")[2], owner.found_as[1]]))
        channel = CHANNEL.fullmatch(name) if len(name) > len(case) else None
        if AUTOPET_CASE.fullmatch(channel[1] if channel else name):
            case = f"{name.partition('_')[0]}_{owner.patient_code}_{owner.study_code}"
        else:
            case = "_".join(owner.pseudonyms)
        return "/".join([*shared_folders(above, owner), kind + split, case + channel[2] if channel else case])


def nnunet_path(path: str, root_name: str) -> str:
    """The path as seen from the data set's folder, where the cohort is `imagesTr` itself."""
    return f"{root_name}/{path}" if NNUNET_FOLDER.fullmatch(root_name) else path


def channel_names(description: Any) -> dict[int, Any]:
    """The channels of an nnU-Net dataset.json, of version 2 or 1."""
    names = (description.get("channel_names") or description.get("modality")) if isinstance(description, dict) else {}
    return {int(key): name for key, name in names.items() if key.isdecimal()} if isinstance(names, dict) else {}


def _label_names(description: Any) -> tuple[str, ...]:
    """By value. Version 2 has them as keys, and may give a value several; version 1 has them as values."""
    labels = description.get("labels") if isinstance(description, dict) else None
    names = defaultdict(list)
    for key, given in labels.items() if isinstance(labels, dict) else ():
        name, values = (given, key) if key.isdecimal() else (key, given)
        for value in map(str, values if isinstance(values, list) else [values]):
            if value.isdecimal() and len(value) <= 4:
                names[int(value)].append(str(name))
    return tuple(" ".join(names[value]) for value in range(max(names, default=-1) + 1))


def _place_cases(cases: dict[str, re.Match[str]], describe: Callable[[str], Any]) -> dict[str, Place]:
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
        case, claimed = stem_of(name), Modality.LABEL if kind.lower() == "labels" else None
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
        guessed = False
        if found := AUTOPET_CASE.fullmatch(case) or PSEUDONYMS.fullmatch(case):
            patient, study = found.groups(default="")
        else:
            # Numbering may start again in each set, so one name in two sets need not be one person.
            is_first = where == min(sets[case]) or HECKTOR_ID.fullmatch(case)
            patient, study = split_study(case if is_first else f"{where}/{case}")
            guessed = len(sets[case]) > 1
        is_label = cases[path][2].lower() == "labels"
        labels = structures[cases[path][1]] if is_label else ()
        places[path] = Place("nnU-Net", patient, study, claimed, labels, guessed)
    return places

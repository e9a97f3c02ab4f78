"""AutoPET: `PETCT_0a1b/<study>/SUV.nii.gz`."""

import re
from functools import lru_cache

from petveil.storage.cohort.layouts.base import Layout, Owner, Place, Source
from petveil.storage.cohort.layouts.fields import built_name, is_only_fields, shared_folders
from petveil.storage.cohort.layouts.grouping import claim_by_path
from petveil.storage.cohort.words import PATIENT, STUDY, read_name

AUTOPET = re.compile(r"(.*/|)(PETCT_[0-9a-f]+)/([^/]+)/(.+)", re.IGNORECASE)


class AutoPet(Layout):
    def fits(self, path: str) -> bool:
        """Not `PETCT_01/ct/` or `PETCT_2020/p01/`, whose second folder is no study. Only a plain study has folders."""
        if not (found := AUTOPET.fullmatch(path)):
            return False
        is_plain = STUDY.match(found[3]) or re.fullmatch("study[0-9a-f]{8}", found[3])
        return bool(is_plain or "/" not in found[4]) and _names_a_study(found[3])

    def place(self, paths: list[str], source: Source) -> dict[str, Place]:
        parts = {path: _parts(path) for path in paths}
        return {
            path: Place("AutoPET", who, study, claim_by_path(name)) for path, (_, who, study, name) in parts.items()
        }

    def released(self, stem: str, owner: Owner) -> str:
        above, _, _, name = _parts(stem)
        name = name if is_only_fields(name, owner) else built_name(stem, owner)
        return "/".join(
            [*shared_folders(above, owner), f"PETCT_{owner.patient_code}", f"study{owner.study_code}", name]
        )


def _parts(path: str) -> tuple[str, str, str, str]:
    found = AUTOPET.fullmatch(path)
    assert found
    return found[1], found[2], found[3], found[4]


@lru_cache(maxsize=64)
def _names_a_study(folder: str) -> bool:
    return bool(read_name(folder).identity) and not PATIENT.fullmatch(folder)

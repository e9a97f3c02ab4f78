"""Folders that follow no standard, and the files of a manifest."""

from petveil.storage.cohort.layouts.base import Layout, Owner, Place, Source
from petveil.storage.cohort.layouts.fields import SPLIT, built_name, is_only_fields
from petveil.storage.cohort.layouts.grouping import place_loose_files


class Loose(Layout):
    def fits(self, path: str) -> bool:
        return True

    def place(self, paths: list[str], source: Source) -> dict[str, Place]:
        return place_loose_files(paths, source.name)

    def released(self, stem: str, owner: Owner) -> str:
        """Three plain arrangements are kept. Each spells out its source's path, so no two files can meet in one."""
        names = list(filter(None, [owner.patient, owner.study]))
        split = [folder for folder in owner.patient.split("/")[:-1] if SPLIT.fullmatch(folder)][-1:]
        for separator in "/_" if names else "":
            before, found, after = stem.partition(separator.join(names))
            own = separator.join(owner.pseudonyms)
            if found and not before and (not after or (after[0] == separator and is_only_fields(after[1:], owner))):
                return "/".join([*split, own + after])
            if found and not after and before.endswith("/") and is_only_fields(before[:-1], owner):
                return "/".join([*split, before + own])
        return "/".join([*split, *owner.pseudonyms, built_name(stem, owner)])

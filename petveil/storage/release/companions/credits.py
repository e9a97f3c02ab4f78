"""The authors, licence and other words that the custodian adds to a released data set's description."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from petveil.storage.files import Location, StopError

BIDS, NNUNET = "dataset_description.json", "dataset.json"
#: By file, the keys of the authors and of the licence, and then the others that describe no scan.
KEYS = {
    BIDS: (
        *("Authors", "License", "Name", "Keywords", "Acknowledgements", "HowToAcknowledge"),
        *("Funding", "EthicsApprovals", "ReferencesAndLinks", "DatasetDOI"),
    ),
    NNUNET: (
        "authors",
        "licence",
        "name",
        "license",
        "description",
        "reference",
        "citation",
        "release",
        "converted_by",
    ),
}


@dataclass(frozen=True)
class Credits:
    """`edits` are, by released file, the keys that were changed there by hand. None is one that was deleted."""

    authors: list[str] = field(default_factory=list)
    licence: str = ""
    edits: dict[str, dict[str, Any]] = field(default_factory=dict)

    def given(self, authors: Sequence[str] | None, licence: str | None) -> Credits:
        """What is given wins over earlier edits. None was not given, and an empty value clears."""
        chosen = [at for at, value in enumerate((authors, licence)) if value is not None]
        edits = {
            path: {key: value for key, value in edit.items() if _keys(path).index(key) not in chosen}
            for path, edit in self.edits.items()
        }
        authors = self.authors if authors is None else list(authors)
        return Credits(authors, self.licence if licence is None else licence, edits)

    def with_edit(self, path: str, written: bytes, edited: bytes) -> Credits:
        old, new = _parsed(written), _parsed(edited)
        changed = {key: new.get(key) for key in _keys(path) if new and new.get(key) != old.get(key)}
        return replace(self, edits=self.edits | {path: self.edits.get(path, {}) | changed}) if changed else self


def is_description(path: str) -> bool:
    return bool(_keys(path))


def check_description(file: Location) -> None:
    """An edit that cannot be read could not be taken over, and the release would go out without it."""
    try:
        json.loads(file.read_bytes() or b"{}")
    except FileNotFoundError:
        pass
    except (ValueError, RecursionError) as error:
        message = f"{file}: it was edited, and is not valid JSON in UTF-8 ({error}); correct it, or delete it"
        raise StopError(message, "the released data set's description was edited, and is not valid JSON") from None


def credited(companions: Mapping[str, bytes], credits: Credits) -> dict[str, bytes]:
    """A layout that has no description of its own gets one like that of BIDS, if there is anything to say in it."""
    files = dict(companions)
    descriptions = list(filter(is_description, files))
    for path in descriptions or [BIDS]:
        given = zip(_keys(path), (credits.authors, credits.licence), strict=False)
        if added := {key: value for key, value in given if value} | credits.edits.get(path, {}):
            content = _parsed(files.get(path, b"")) | added
            files[path] = json_file({key: value for key, value in content.items() if value is not None})
    return files


def without_credits(path: str, content: bytes) -> bytes:
    return json_file({key: value for key, value in _parsed(content).items() if key not in _keys(path)})


def json_file(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _keys(path: str) -> tuple[str, ...]:
    return KEYS.get(posixpath.basename(path), ())


def _parsed(content: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except ValueError, RecursionError:
        return {}
    return parsed if isinstance(parsed, dict) else {}

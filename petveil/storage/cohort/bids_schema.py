"""What the BIDS standard says of PET and MR images, from its own schema. It is loaded at the first question."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

type Node = Mapping[str, Any]


@dataclass(frozen=True)
class BidsSchema:
    #: The folders below a subject or session.
    datatypes: frozenset[str]
    mr_datatypes: frozenset[str]
    #: In lower case.
    suffixes: frozenset[str]
    #: The keys in a file's name, without `sub` and `ses`; and those among them whose value is a number.
    entities: frozenset[str]
    indexes: frozenset[str]
    #: The sidecar keys that some image must have, and that may read "n/a".
    required_text_keys: frozenset[str]


@cache
def bids_schema() -> BidsSchema:
    from bidsschematools.schema import load_schema

    schema = load_schema().to_dict()
    rules, objects = schema["rules"], schema["objects"]
    mr, pet = (frozenset(rules["modalities"][name]["datatypes"]) for name in ("mri", "pet"))
    images = [
        rule
        for rule in _rules(rules["files"], having="suffixes")
        if ".nii.gz" in rule["extensions"] and (mr | pet).intersection(rule.get("datatypes", ()))
    ]
    entities = [entity for name, entity in objects["entities"].items() if name not in ("subject", "session")]
    other_datatypes = objects["datatypes"].keys() - mr - pet
    sidecars = {name: group for name, group in rules["sidecars"].items() if name not in other_datatypes}
    required = [
        objects["metadata"][name]
        for rule in _rules(sidecars, having="fields")
        for name, need in rule["fields"].items()
        if (need if isinstance(need, str) else need["level"]) == "required"
    ]
    return BidsSchema(
        datatypes=mr | pet,
        mr_datatypes=mr,
        suffixes=frozenset(suffix.lower() for rule in images for suffix in rule["suffixes"]),
        entities=frozenset(entity["name"] for entity in entities),
        indexes=frozenset(entity["name"] for entity in entities if entity["format"] == "index"),
        required_text_keys=frozenset(key["name"] for key in required if _may_be_unknown(key)),
    )


def _rules(node: Node, having: str) -> Iterator[Node]:
    if having in node:
        yield node
    else:
        for child in node.values():
            if isinstance(child, Mapping):
                yield from _rules(child, having)


def _may_be_unknown(kind: Node) -> bool:
    if "anyOf" in kind:
        return any(map(_may_be_unknown, kind["anyOf"]))
    if "items" in kind:
        return _may_be_unknown(kind["items"])
    return kind.get("type") == "string" and "n/a" in kind.get("enum", ["n/a"])

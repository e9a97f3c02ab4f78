"""The deep denoiser's weights, folds and unfinished training. Patients appear in them by opaque id alone."""

import json
from dataclasses import dataclass
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.files import Location
from petveil.storage.store.groups import Group, Store

FOLDER = "weights"
SUFFIX = ".safetensors"
LARGEST_HEADER = 100 << 20


@dataclass(frozen=True)
class Weights:
    """One fold's model. `patients` are the opaque ids, in the store marked `origin`, of all whom it saw.

    `recipe` is a key for the settings that it was trained with, and `pairs` one for the pictures.
    """

    path: Location
    digest: str
    fold: int
    origin: str
    patients: list[str]
    recipe: str
    pairs: str
    rendering: dict[str, Any]
    curves: dict[str, list[float]]


def weights_path(out: Location, fold: int, recipe: str) -> Location:
    """Each recipe has its own files, so that trying other settings loses no training."""
    return out / FOLDER / f"fold-{fold + 1}-{recipe[:8]}{SUFFIX}"


def origin_of(store: Store) -> str:
    """Tells whether opaque ids are this store's."""
    return store.alias("").removeprefix("patient-")


def read_weights(path: Location) -> Weights:
    """From the file's header, which is JSON after 8 bytes that give its length. It needs no torch."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), LARGEST_HEADER)))
        stamp = json.loads(header["__metadata__"]["petveil"])
        return Weights(path, stamp["checksum"], **stamp["details"])
    except ValueError, KeyError, TypeError:
        raise PetveilError(f"{path}: damaged, or not weights that petveil trained; move it away") from None


def weights_in(folder: Location) -> list[Weights]:
    files: list[Any] = sorted(folder.iterdir(), key=str) if folder.is_dir() else []
    return [read_weights(path) for path in files if path.name.endswith(SUFFIX) and not path.name.startswith(".")]


def weights_trained_on(out: Location, store: Store, alias: str) -> list[str]:
    """The paths of this output folder's weights that learned from a patient, or were validated on them."""
    origin = origin_of(store)
    return [str(w.path) for w in weights_in(out / FOLDER) if w.origin == origin and alias in w.patients]


def stored_folds(store: Store) -> dict[str, int]:
    return ((store.root / "training" / "folds").attributes() or {}).get("folds", {})


def store_folds(store: Store, folds: dict[str, int]) -> None:
    (store.section("training") / "folds").describe({"folds": folds})


def unfinished(store: Store) -> Group:
    """Holds a group for each fold in training, whose attributes name its `patients` before any state is written."""
    return store.root / "training" / "unfinished"


def forget_in_training(store: Store, alias: str) -> None:
    """Drop a patient from the folds, and delete unfinished training that saw them. Finished weights stay."""
    for name in unfinished(store).children():
        if alias in ((unfinished(store) / name).attributes() or {}).get("patients", [alias]):
            (unfinished(store) / name).remove()
    if alias in (folds := stored_folds(store)):
        del folds[alias]
        store_folds(store, folds)

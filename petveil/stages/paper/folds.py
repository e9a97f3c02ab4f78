"""Which models must be trained, and which may denoise whom. It needs no torch."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from petveil.errors import PetveilError
from petveil.pipeline.denoising.folds import assign_folds
from petveil.settings import Settings
from petveil.stages.audit.plan import TRAINING_VERSION
from petveil.storage.files import Location, locate
from petveil.storage.paper.weights import (
    FOLDER,
    Weights,
    origin_of,
    store_folds,
    stored_folds,
    unfinished,
    weights_in,
    weights_path,
)
from petveil.storage.store.groups import Group, Store, key_of
from petveil.storage.store.results import ScanResult


class Pair(NamedTuple):
    """One study's PET and CT, by their scans' ids, with a key for their two pictures."""

    patient: str
    pet: str
    ct: str
    key: str


@dataclass(frozen=True)
class Fold:
    """`pairs` are what its model learns from, which are those of every other fold."""

    number: int
    recipe: str
    pairs: tuple[Pair, ...]
    path: Location

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def pairs_key(self) -> str:
        return key_of(TRAINING_VERSION, [(pair.patient, pair.key) for pair in self.pairs])

    def epochs_done(self, store: Store) -> int:
        note = (unfinished(store) / self.name).attributes() or {}
        return note.get("epochs", 0) if note.get("pairs") == self.pairs_key else 0


@dataclass(frozen=True)
class Model:
    """Weights, with the store whose opaque ids they hold, where that is at hand."""

    weights: Weights
    origin: Store | None


def recipe_key(store: Store, settings: Settings) -> str:
    """Weights that outlived their store are not this one's: nothing says any more whom they saw."""
    training = settings.training.model_dump(exclude={"retrain", "weights"})
    return key_of(origin_of(store), settings.rendering.model_dump(), training)


def denoised_group(store: Store, scan_id: str) -> Group:
    return store.root / "denoised" / scan_id / "landmarks-deep"


def deal_folds(store: Store, pairs: Sequence[Pair], patients: Collection[str], seed: int) -> dict[str, int]:
    """Each patient's fold. They are dealt by name, so that two audits of one cohort agree, and stored by opaque id."""
    stored = stored_folds(store)
    known = {patient: stored[alias] for patient in patients if (alias := store.alias(patient)) in stored}
    folds = assign_folds(patients, assign_folds((pair.patient for pair in pairs), known, seed=seed), seed=seed)
    if folds != known:
        store_folds(store, stored | {store.alias(patient): fold for patient, fold in folds.items()})
    return folds


def folds_to_train(
    out: Location, store: Store, pairs: Sequence[Pair], folds: dict[str, int], settings: Settings
) -> list[Fold]:
    """Those without weights; and with `retrain`, those whose weights learned from other pictures than today's."""
    recipe = recipe_key(store, settings)
    trained = {weights.fold: weights.pairs for weights in own_weights(out, store, settings)}
    wanted = [
        Fold(number, recipe, tuple(p for p in pairs if folds[p.patient] != number), weights_path(out, number, recipe))
        for number in sorted(set(folds.values()))
    ]
    return [
        fold
        for fold in wanted
        if fold.number not in trained or (settings.training.retrain and trained[fold.number] != fold.pairs_key)
    ]


def own_weights(out: Location, store: Store, settings: Settings) -> list[Weights]:
    return [weights for weights in weights_in(out / FOLDER) if weights.recipe == recipe_key(store, settings)]


def imported_models(store: Store, settings: Settings) -> list[Model]:
    """From another audit's folder, its `weights` folder, or a copy of that. Of several trainings, the longest."""
    assert settings.training.weights
    given = locate(settings.training.weights)
    folder = given / FOLDER if (given / FOLDER).is_dir() else given
    if not (found := weights_in(folder)):
        raise PetveilError(f"{given}: holds no weights; give the weights folder of an audit with --denoise deep")
    rendering = settings.rendering.model_dump()
    if not (fitting := [weights for weights in found if weights.rendering == rendering]):
        others = ", ".join(f"rendering.{k} = {v}" for k, v in found[0].rendering.items() if rendering.get(k) != v)
        raise PetveilError(f"{given}: these weights learned from other pictures ({others}); render these the same way")
    recipe = max(fitting, key=lambda w: (len(w.curves["training"]), len(w.patients))).recipe
    return models_of([weights for weights in fitting if weights.recipe == recipe], store, folder.parent)


def models_of(weights: Sequence[Weights], store: Store, beside: Location) -> list[Model]:
    stores = [store, *([Store.open(beside)] if (beside / "store.zarr").is_dir() else [])]
    origins = {origin_of(one): one for one in stores}
    return [Model(one, origins.get(one.origin)) for one in weights]


def held_out_model(patient: str, fold: int | None, models: Sequence[Model]) -> Model | None:
    """Their own fold's model, or else any that is not known to have seen them. None if all have."""
    fair = [m for m in models if m.origin is None or m.origin.alias(patient) not in m.weights.patients]
    return min(fair, key=lambda m: (m.weights.fold != fold, key_of(patient, m.weights.fold)), default=None)


def pairs_of(studies: Sequence[tuple[ScanResult, ScanResult]]) -> list[Pair]:
    return sorted(
        Pair(pet.scan.patient, pet.scan.id, ct.scan.id, key_of(pet.keys["picture"], ct.keys["picture"]))
        for pet, ct in studies
    )

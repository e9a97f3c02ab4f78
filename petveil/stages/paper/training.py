"""A worker's share of the deep denoiser: time it, train one fold, or denoise some PETs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import numpy as np

from petveil.errors import PetveilError
from petveil.pipeline.denoising import unet
from petveil.pipeline.denoising.extra import torch
from petveil.pipeline.denoising.training import Curves, Recipe, estimate_seconds, is_sound, train
from petveil.settings import Settings, Training
from petveil.stages.audit.picture import store_landmarks
from petveil.stages.paper.folds import Fold, denoised_group
from petveil.storage.files import write_file
from petveil.storage.paper.weights import Weights, origin_of, unfinished
from petveil.storage.store.groups import DamagedResultError, Store
from petveil.storage.store.variables import PIXELS

STATE = "state.safetensors"


def seconds_an_epoch(pairs: int, settings: Settings, threads: int) -> tuple[float, str]:
    """On this worker; and the kind of device that it would use."""
    torch.set_num_threads(threads)
    seconds = estimate_seconds(pairs, settings.rendering.size, _recipe(settings.training))
    return seconds / settings.training.epochs, unet.best_device().type


def train_fold(store: Store, fold: Fold, settings: Settings, threads: int) -> None:
    """The state is stored after every epoch, so a kill loses one at most."""
    torch.set_num_threads(threads)
    pet, ct = (
        np.stack([(store.root / "scans" / scan_id / "picture").read(PIXELS) for scan_id in scan_ids])
        for scan_ids in zip(*((pair.pet, pair.ct) for pair in fold.pairs), strict=True)
    )
    patients = [pair.patient for pair in fold.pairs]
    note = {"pairs": fold.pairs_key, "patients": sorted(set(map(store.alias, patients)))}
    store.section("training", "unfinished")
    group, state = unfinished(store) / fold.name, None
    if fold.epochs_done(store):
        with suppress(FileNotFoundError):
            state = (group.location / STATE).read_bytes()
    else:
        group.remove()
        group.describe(note)

    def keep(state: bytes, curves: Curves) -> None:
        write_file(group.location / STATE, state)
        group.describe(note | {"epochs": len(curves.training)})

    if state and not is_sound(state):
        state = None
    model, curves = train(pet, ct, patients, _recipe(settings.training), resume=state, after_epoch=keep)
    details = {"fold": fold.number, "origin": origin_of(store), "recipe": fold.recipe, "curves": asdict(curves)}
    write_file(fold.path, unet.save_weights(model, details | note | {"rendering": settings.rendering.model_dump()}))
    group.remove()


def denoise_scans(store: Store, weights: Weights, scan_ids: Sequence[str]) -> None:
    torch.set_num_threads(1)
    try:
        model, _ = unet.load_weights(weights.path.read_bytes())
    except PetveilError as error:
        raise PetveilError(f"{weights.path}: {error} Restore the file, or remove it to train again.") from None
    for scan_id in scan_ids:
        picture = store.root / "scans" / scan_id / "picture"
        if not (rendered := picture.receipt()):
            raise DamagedResultError("a stored picture is incomplete")
        store.section("denoised", scan_id)
        store_landmarks(
            store, denoised_group(store, scan_id), picture, rendered, weights.digest, partial(_denoise, model)
        )


def _denoise(model: unet.UNet, picture: np.ndarray) -> np.ndarray:
    return unet.denoise(model, picture[None])[0]


def _recipe(training: Training) -> Recipe:
    return Recipe(**training.model_dump(exclude={"retrain", "weights"}))

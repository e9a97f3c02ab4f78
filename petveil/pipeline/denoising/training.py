"""Train one U-Net on pairs of pictures, epoch by epoch, so that the caller can store each and resume from it."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features

from petveil.errors import PetveilError
from petveil.pipeline.denoising.extra import torch
from petveil.pipeline.denoising.folds import validation_split
from petveil.pipeline.denoising.pictures import check_pictures
from petveil.pipeline.denoising.similarity import loss
from petveil.pipeline.denoising.tensor_files import pack, unpack
from petveil.pipeline.denoising.unet import UNet, as_tensor, best_device, fold_batch_norm

KIND = "denoiser training state"
WARM_UP_STEPS = 5


@dataclass(frozen=True)
class Recipe:
    """The defaults are the published ones. The learning rate is reached in five steps, then falls as a cosine."""

    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 0.01
    validation_share: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.epochs, self.batch_size) < 1 or self.seed < 0:
            raise PetveilError(f"Epochs and batch size must be 1 or more, and the seed 0 or more: {self}.")
        if not (self.learning_rate > 0 and 0 < self.validation_share < 1):
            raise PetveilError(f"The learning rate must be positive, and the validation share between 0 and 1: {self}.")


@dataclass(frozen=True)
class Curves:
    """The mean loss, 1 minus multi-scale structural similarity, of each epoch so far."""

    training: list[float]
    validation: list[float]


def train(
    pet: np.ndarray,
    ct: np.ndarray,
    patients: Sequence[str],
    recipe: Recipe = Recipe(),
    *,
    resume: bytes | None = None,
    after_epoch: Callable[[bytes, Curves], None] | None = None,
) -> tuple[UNet, Curves]:
    """Learn to turn each `pet` picture into the `ct` picture in the same place; both are uint8 (n, height, width).

    `patients` names the patient of each pair, for the validation split. Leave the held-out fold out of all three.
    Returns the model of lowest validation loss, ready for `unet.denoise` and `unet.save_weights`, and the curves.

    `after_epoch` is handed the whole state, as 8 MB of safetensors bytes that are as private as the pictures, and the
    curves so far. Pass the last state as `resume`, with the same other arguments, to go on: on the same kind of
    machine and number of threads, the weights are bit for bit those of an unbroken run. Another run's state is refused.
    It runs on a GPU where there is one, else on as many threads as `torch.set_num_threads` allows.
    """
    pet, ct = check_pictures(pet, "PET pictures"), check_pictures(ct, "CT pictures")
    if pet.shape != ct.shape or len(patients) != len(pet):
        raise PetveilError(f"Pictures must pair up: {pet.shape} PET, {ct.shape} CT and {len(patients)} patient names.")
    validating = validation_split(patients, recipe.validation_share, seed=recipe.seed)
    digest = hashlib.sha256(json.dumps([asdict(recipe), pet.shape, validating.tolist()]).encode())
    digest.update(pet.tobytes() + ct.tobytes())
    run = _Run(recipe, digest.hexdigest())
    if resume is not None:
        run.restore(resume)
    for epoch in range(len(run.curves.training), recipe.epochs):
        batches = _batches(np.random.default_rng([recipe.seed, epoch]).permutation(np.flatnonzero(~validating)), recipe)
        run.begin_epoch()
        training = sum(
            len(batch) * run.learn(pet[batch], ct[batch], _rate(step, recipe.epochs * len(batches), recipe))
            for step, batch in enumerate(batches, epoch * len(batches))
        )
        validation = sum(
            len(batch) * run.assess(pet[batch], ct[batch]) for batch in _batches(np.flatnonzero(validating), recipe)
        )
        run.end_epoch(float(training / (~validating).sum()), float(validation / validating.sum()))
        if after_epoch:
            after_epoch(run.save(), run.curves)
    return run.best, run.curves


def is_sound(state: bytes) -> bool:
    """Whether a stored state is whole. A damaged one is worth nothing, and training starts again."""
    try:
        return bool(unpack(KIND, state))
    except PetveilError:
        return False


def estimate_seconds(pairs: int, size: int, recipe: Recipe = Recipe()) -> float:
    """How long one `train` on `pairs` pictures of `size` pixels square will take here, from timing three steps."""
    run = _Run(recipe, "")
    count = max(1, min(pairs, recipe.batch_size))
    pet, ct = np.random.default_rng(0).integers(256, size=(2, count, size, size), dtype=np.uint8)
    seconds = []
    for _ in range(3):
        start = perf_counter()
        run.learn(pet, ct, recipe.learning_rate)
        seconds.append(perf_counter() - start)
    # The first step also prepares the kernels. A validation picture goes forward only, a third of the work.
    return float(np.mean(seconds[1:])) / count * pairs * (1 - 2 / 3 * recipe.validation_share) * recipe.epochs


def _batches(indices: np.ndarray, recipe: Recipe) -> list[np.ndarray]:
    # Of equal size, since batch norm learns nothing good from a last batch of one or two.
    return np.array_split(indices, math.ceil(len(indices) / recipe.batch_size))


def _rate(step: int, steps: int, recipe: Recipe) -> float:
    return recipe.learning_rate * min(1, (step + 1) / WARM_UP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2


def _has_bfloat16(device: torch.device) -> bool:
    """Where it is in hardware it makes a step three times faster; emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(get_host_cpu_features().get("avx512bf16"))


class _Run:
    """All that changes during training."""

    def __init__(self, recipe: Recipe, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self.device = best_device()
        self.bfloat16 = _has_bfloat16(self.device)
        self.model = UNet(batch_norm=True, seed=recipe.seed).to(self.device)
        self.best = fold_batch_norm(self.model)
        self.optimiser = torch.optim.Adam(self.model.parameters(), fused=True)
        self.curves = Curves([], [])

    def begin_epoch(self) -> None:
        # With a handful of steps an epoch, a running average would describe the weights of several epochs ago.
        for module in self.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.reset_running_stats()
                module.momentum = None

    def learn(self, pet: np.ndarray, ct: np.ndarray, rate: float) -> float:
        self.model.train()
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.zero_grad()
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            value = self._loss(pet, ct)
            value.backward()
        self.optimiser.step()
        return float(value.detach())

    def assess(self, pet: np.ndarray, ct: np.ndarray) -> float:
        self.model.eval()
        with torch.no_grad():
            return float(self._loss(pet, ct))

    def _loss(self, pet: np.ndarray, ct: np.ndarray) -> torch.Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            predicted = self.model(as_tensor(pet, self.device))
        return loss(predicted, as_tensor(ct, self.device))

    def end_epoch(self, training: float, validation: float) -> None:
        if not math.isfinite(training + validation):
            raise PetveilError(f"Training diverged in epoch {len(self.curves.training) + 1}. Lower the learning rate.")
        if validation < min(self.curves.validation, default=math.inf):
            self.best = fold_batch_norm(self.model)
        self.curves = Curves([*self.curves.training, training], [*self.curves.validation, validation])

    def save(self) -> bytes:
        groups = {"model": self.model.state_dict(), "best": self.best.state_dict()}
        groups |= {f"adam{index}": moments for index, moments in self.optimiser.state_dict()["state"].items()}
        tensors = {f"{group}/{name}": tensor for group, members in groups.items() for name, tensor in members.items()}
        return pack(KIND, tensors, {"fingerprint": self.fingerprint, "curves": asdict(self.curves)})

    def restore(self, state: bytes) -> None:
        tensors, details = unpack(KIND, state)
        if details["fingerprint"] != self.fingerprint:
            raise PetveilError("The saved training state belongs to other pictures or settings. Train from the start.")
        groups: dict[str, dict[str, Any]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor
        self.model.load_state_dict(groups["model"])
        self.best.load_state_dict(groups["best"])
        moments = {
            # Fused Adam walks a weight and its moments in memory order, so they must share a layout.
            index: {
                name: torch.empty_like(weight).copy_(tensor) if tensor.ndim else tensor
                for name, tensor in groups[f"adam{index}"].items()
            }
            for index, weight in enumerate(self.model.parameters())
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.curves = Curves(**details["curves"])

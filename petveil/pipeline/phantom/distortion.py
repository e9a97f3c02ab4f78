"""The ways in which files of the very same scan differ."""

from __future__ import annotations

import numpy as np


def distort(
    volume: np.ndarray, affine: np.ndarray, modality: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Store a phantom's volume as another scanner or converter might. Everything keeps its place in the world.

    Any modality gets one of the 48 axis orders, which is drawn first: generators in the same state give a scan and
    its masks the same one. "CT" (in HU) and "PET" (in SUV) may also get padding, other units and another type.
    """
    order, flipped = rng.permutation(3), np.flatnonzero(rng.random(3) < 0.5)
    if modality == "CT":
        volume = _store_ct(volume, rng)
    elif modality == "PET":
        volume = _store_pet(volume, rng)
    new_to_old = np.eye(4)
    for axis in flipped:
        new_to_old[axis, axis], new_to_old[axis, 3] = -1, volume.shape[axis] - 1
    return np.flip(volume, tuple(flipped)).transpose(order).copy(), (affine @ new_to_old)[:, [*order, 3]]


def _store_ct(hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    padding = float(rng.choice([-1024, -1500, -2000, -2048, -3024, np.nan]))
    padded = _pad(hu, padding, air_below=-800) if rng.random() < 0.7 else hu
    if np.isnan(padding) or rng.random() < 0.3:
        return padded
    return np.rint(padded).astype(np.int16 if rng.random() < 0.8 else np.int32)


def _store_pet(suv: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    padding = float(rng.choice([0, np.nan]))
    padded = _pad(suv, padding, air_below=0.25) if rng.random() < 0.7 else suv
    if rng.random() < 0.4:
        return padded
    becquerels = padded * rng.uniform(1500, 6000)
    if np.isnan(padding) or rng.random() < 0.4:
        return becquerels
    if rng.random() < 0.5:
        return np.rint(becquerels).astype(np.int32)
    # Scanners that write 16 bits scale the hottest voxel to the top of the range.
    return np.rint(becquerels * (32767 / becquerels.max())).astype(np.int16)


def _pad(volume: np.ndarray, padding: float, *, air_below: float) -> np.ndarray:
    """Fill the corners outside the round field of view, sparing the columns that hold anything but air."""
    x, y = (np.linspace(-1, 1, count) for count in volume.shape[:2])
    padded = volume.copy()
    padded[(np.hypot(x[:, None], y) > 1) & (volume.max(axis=2) < air_below)] = padding
    return padded

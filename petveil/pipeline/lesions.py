"""Synthetic focal liver lesions, which differ on the six attributes of Faruque et al. (2012). Not clinical images."""

from dataclasses import dataclass

import numpy as np

SIDE = 192
SPACING_MM = 0.6
LIVER_HU = 105.0


@dataclass(frozen=True)
class Lesion:
    compartments: int = 1
    densities: int = 1  # spots of further densities lie in the first
    contrast_hu: float = -55  # against liver
    blur_mm: float = 0.5  # of the margin
    lobulation: float = 0.03  # the contour's swing, as a share of the radius
    rim_hu: float = 0
    radius_mm: float = 22


def random_lesion(chance: np.random.Generator) -> Lesion:
    """Most are darker than liver and some brighter, so that pairs tend to be alike or far apart."""
    return Lesion(
        compartments=int(chance.choice([1, 1, 1, 2, 4, 6])),
        densities=int(chance.choice([1, 1, 2, 3])),
        contrast_hu=chance.uniform(-90, -35) if chance.random() < 0.7 else chance.uniform(35, 80),
        blur_mm=chance.uniform(0.3, 0.8) if chance.random() < 0.6 else chance.uniform(2, 4),
        lobulation=chance.uniform(0.02, 0.06) if chance.random() < 0.5 else chance.uniform(0.12, 0.25),
        rim_hu=0 if chance.random() < 0.6 else chance.uniform(45, 85),
        radius_mm=chance.uniform(15, 28),
    )


def draw_lesion(lesion: Lesion, chance: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A square of liver in HU with the lesion near its middle, and the lesion's mask."""
    line = (np.arange(SIDE) - SIDE / 2) * SPACING_MM
    place = line[:, None] + 1j * line - complex(*chance.uniform(-6, 6, 2))
    swing = np.sum([np.cos(lobes * np.angle(place) + chance.uniform(0, 2 * np.pi)) for lobes in (2, 3, 5, 7)], axis=0)
    depth = lesion.radius_mm * (1 + lesion.lobulation * swing / np.abs(swing).max()) - np.abs(place)

    def spread(count: int) -> np.ndarray:
        """Distances from every pixel to `count` points around the lesion's middle."""
        turns = (np.arange(count) + chance.uniform(0, 0.5, count)) / count + chance.random()
        points = lesion.radius_mm * chance.uniform(0.3, 0.6, count) * np.exp(2j * np.pi * turns)
        return np.abs(place - points[:, None, None])

    inside = np.full(place.shape, lesion.contrast_hu, float)
    if lesion.densities > 1:
        for step, distance in zip((55, -45, 110), spread(lesion.densities - 1), strict=False):
            inside += step * _edge(0.3 * lesion.radius_mm - distance, 0.8)
    if lesion.compartments > 1:
        nearest, second = np.sort(spread(lesion.compartments), axis=0)[:2]
        inside *= 1 - np.exp(-(((second - nearest) / 2.2) ** 2))
    rim = lesion.rim_hu * np.exp(-((depth / (1.4 + lesion.blur_mm / 2)) ** 2))
    liver = LIVER_HU + 3 * _mottle(chance, 12) + 9 * _mottle(chance, 0.7)
    return np.rint(liver + inside * _edge(depth, lesion.blur_mm) + rim).astype(np.int16), depth > 0


def _edge(depth: np.ndarray, blur_mm: float) -> np.ndarray:
    return (1 + np.tanh(depth / (1.5 * blur_mm))) / 2


def _mottle(chance: np.random.Generator, grain: float) -> np.ndarray:
    """Noise of SD 1, smoothed by a Gaussian of `grain` pixels."""
    response = np.exp(-2 * (np.pi * grain * np.fft.fftfreq(SIDE)) ** 2)
    noise = np.fft.ifft2(np.fft.fft2(chance.standard_normal((SIDE, SIDE))) * np.outer(response, response)).real
    return (noise - noise.mean()) / noise.std()

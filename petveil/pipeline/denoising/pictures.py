"""What every denoiser takes and gives: 8-bit grey pictures."""

import numpy as np

from petveil.errors import PetveilError


def check_pictures(pictures: np.ndarray, name: str) -> np.ndarray:
    """Refuse anything but a stack of uint8 grey pictures: floats from 0 to 1 would pass for black ones."""
    pictures = np.asarray(pictures)
    if pictures.dtype != np.uint8 or pictures.ndim != 3 or 0 in pictures.shape[1:]:
        raise PetveilError(f"{name} must be uint8 of shape (n, height, width), not {pictures.dtype} {pictures.shape}.")
    return pictures

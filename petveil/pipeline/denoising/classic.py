"""Denoising that needs no training: non-local means, then wavelets."""

import numpy as np
import pywt
from skimage.restoration import denoise_nl_means, denoise_wavelet

from petveil.errors import PetveilError


def denoise(picture: np.ndarray, *, strength: float = 0.1) -> np.ndarray:
    """Denoise one uint8 grey picture (height, width), and return another.

    `strength` is the cut-off `h` of non-local means, as a share of white. Like the other parameters it is
    scikit-image's default. It is not estimated from the picture: a render's noise is bumps several pixels wide, which
    estimators of pixel noise do not see.
    """
    if picture.dtype != np.uint8 or picture.ndim != 2 or min(picture.shape) < 2:
        raise PetveilError(f"A picture must be uint8 of shape (height, width), not {picture.dtype} {picture.shape}.")
    smoothed = denoise_nl_means(picture.astype(np.float32) / 255, h=strength)
    # scikit-image takes the noise from the finest diagonal details. Without any, as in a blank picture, it gives NaN.
    if pywt.dwtn(smoothed, "haar")["dd"].any():
        smoothed = denoise_wavelet(smoothed, wavelet="haar")
    return np.rint(255 * smoothed.clip(0, 1)).astype(np.uint8)

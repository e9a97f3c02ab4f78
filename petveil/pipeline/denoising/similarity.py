"""Structural similarity (Wang et al., 2004) and its multi-scale form (Wang et al., 2003), as a loss."""

from functools import lru_cache

from petveil.errors import PetveilError
from petveil.pipeline.denoising.extra import torch

WINDOW = 11
SIGMA = 1.5
SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
C1, C2 = 0.01**2, 0.03**2


def structural_similarity(a: torch.Tensor, b: torch.Tensor, *, scales: int = len(SCALE_WEIGHTS)) -> torch.Tensor:
    """The similarity of each pair of pictures (n, 1, height, width) with white at 1; 1 means equal.

    With local means m, variances v and covariance c under a Gaussian window, each scale gives the mean of
    (2 c + C2) / (v_a + v_b + C2), the coarsest also weighted by (2 m_a m_b + C1) / (m_a² + m_b² + C1). The result is
    their weighted geometric mean. Scales smaller than the window are left out: 128 pixels allow four, 208 all five.
    """
    scales = min(scales, (min(a.shape[-2:]) // WINDOW).bit_length())
    if scales < 1:
        raise PetveilError(f"Pictures must be at least {WINDOW} pixels each way, not {tuple(a.shape[-2:])}.")
    weights = SCALE_WEIGHTS[:scales]
    # Sum and difference need four blurs where the two pictures need five.
    both = torch.cat([a + b, a - b], 1)
    similarity = 1.0
    for scale, weight in enumerate(weights, 1):
        squared_means = _blur(both).square()
        term = _ratio(_blur(both.square()) - squared_means, C2)
        if scale == scales:
            term = term * _ratio(squared_means, C1)
        else:
            both = torch.nn.functional.avg_pool2d(both, 2)
        mean = term.mean((1, 2))
        # A fractional power of a negative similarity is undefined.
        similarity = similarity * (mean if scales == 1 else mean.clamp(min=1e-4) ** (weight / sum(weights)))
    return similarity


def loss(predicted: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    return 1 - structural_similarity(predicted, target).mean()


def _ratio(squares: torch.Tensor, constant: float) -> torch.Tensor:
    of_sum, of_difference = squares.unbind(1)
    return 1 - 2 * of_difference / (of_sum + of_difference + 2 * constant)


def _blur(pictures: torch.Tensor) -> torch.Tensor:
    """Two products with banded matrices, which torch does faster than one-channel convolutions."""
    rows, columns = (_band(size, pictures.dtype, pictures.device) for size in pictures.shape[-2:])
    return rows.T @ (pictures @ columns)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _band(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    offsets = torch.arange(size, dtype=dtype)[:, None] - torch.arange(WINDOW // 2, size - WINDOW // 2, dtype=dtype)
    band = torch.exp(-0.5 * (offsets.clamp(-WINDOW, WINDOW) / SIGMA) ** 2) * (offsets.abs() <= WINDOW // 2)
    return (band / band.sum(0)).to(device)

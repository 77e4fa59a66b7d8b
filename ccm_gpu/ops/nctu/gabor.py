"""Gabor texture features with Manjunath and Ma's filter bank (NCTU section 2.5)."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from ccm_gpu.ops.autograd import refuse_gradient

N_SCALES, N_ORIENTATIONS = 4, 6
LOWEST_FREQUENCY, HIGHEST_FREQUENCY = 0.05, 0.4


def gabor_features(
    images: Tensor,
    *,
    n_scales: int = N_SCALES,
    n_orientations: int = N_ORIENTATIONS,
    lowest: float = LOWEST_FREQUENCY,
    highest: float = HIGHEST_FREQUENCY,
) -> Tensor:
    """Give the mean and standard deviation of each Gabor filter's response magnitude.

    (B, 1, H, W) -> (B, 2 * n_scales * n_orientations), ordered by scale, orientation, then (mean, deviation). Scale 0
    is centred on `highest` cycles a pixel and the last on `lowest`. Orientation n answers to waves that travel at
    n * pi / n_orientations from the x axis, with y pointing down.

    The paper gives the numbers of scales and orientations only. The frequencies and widths are Manjunath and Ma's:
    neighbouring filters touch at half their peak. The filters ignore the mean grey, the image is taken as periodic, and
    the integrals of equation 6 are divided by the area.
    """
    refuse_gradient("the Gabor features, which work in place", images)
    bank = _filter_bank(*images.shape[-2:], n_scales, n_orientations, lowest, highest, images.device)
    spectra = torch.fft.fft2(images)
    # On the CPU one image's responses fill the cache; a GPU wants many at once.
    features = [_magnitude_moments(part * bank) for part in spectra.split(32 if images.is_cuda else 1)]
    return torch.cat(features).flatten(1)


def _magnitude_moments(spectra: Tensor) -> Tensor:
    squares = torch.view_as_real(torch.fft.ifft2(spectra)).square_()
    magnitude = (squares[..., 0] + squares[..., 1]).sqrt_().flatten(2)  # several times faster than abs()
    mean = magnitude.mean(2, keepdim=True)
    deviation = magnitude.sub_(mean).square_().mean(2, keepdim=True).sqrt_()
    return torch.cat([mean, deviation], dim=2)


@lru_cache(maxsize=4)
def _filter_bank(
    height: int, width: int, n_scales: int, n_orientations: int, lowest: float, highest: float, device: torch.device
) -> Tensor:
    """Return the filters' spectra, (n_scales * n_orientations, H, W): Gaussians around their centre frequencies."""
    ratio = (highest / lowest) ** (1 / (n_scales - 1))
    half_peak = 2 * math.log(2)  # a Gaussian is at half its peak at sqrt(half_peak) deviations
    sigma_along = (ratio - 1) * highest / ((ratio + 1) * math.sqrt(half_peak))
    sigma_across = math.tan(math.pi / (2 * n_orientations)) * math.sqrt(highest**2 / half_peak - sigma_along**2)

    v, u = torch.fft.fftfreq(height, dtype=torch.float64)[:, None], torch.fft.fftfreq(width, dtype=torch.float64)
    dilation = ratio ** torch.arange(n_scales, dtype=torch.float64)[:, None, None, None]
    angle = torch.arange(n_orientations, dtype=torch.float64)[:, None, None] * math.pi / n_orientations
    along = dilation * (u * angle.cos() + v * angle.sin()) - highest
    across = dilation * (v * angle.cos() - u * angle.sin())
    # The factor `dilation` gives every scale the same energy.
    bank = dilation * torch.exp(-0.5 * ((along / sigma_along) ** 2 + (across / sigma_across) ** 2))
    bank[bank < 1e-12] = 0  # denormal numbers would slow the CPU
    bank[..., 0, 0] = 0
    return bank.flatten(0, 1).to(device, torch.complex64)

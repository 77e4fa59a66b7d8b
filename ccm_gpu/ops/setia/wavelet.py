"""The two-dimensional discrete wavelet transform, equal to PyWavelets' `wavedec2` in its default mode."""

import math
from functools import cache

import torch
from torch import Tensor

from ccm_gpu.errors import require


@cache
def filter_bank(wavelet: str) -> tuple[list[float], list[float]]:
    """The low-pass and high-pass filters times sqrt(2), which makes Haar's exactly 1 and -1."""
    import pywt

    known = wavelet in pywt.wavelist(kind="discrete") and pywt.Wavelet(wavelet).orthogonal
    require(known, f"wavelet={wavelet} is no orthogonal PyWavelets wavelet: use haar, db2, sym4, coif1, ...")
    bank = pywt.Wavelet(wavelet)
    return [tap * math.sqrt(2) for tap in bank.dec_lo], [tap * math.sqrt(2) for tap in bank.dec_hi]


def _split(signal: Tensor, wavelet: str, dim: int) -> tuple[Tensor, Tensor]:
    """Filter and halve one axis: output i sums `filter[k] * signal[2 i + 1 - k]`, mirrored at the ends."""
    low_pass, high_pass = filter_bank(wavelet)
    length = signal.shape[dim]
    last = 2 * torch.arange((length + len(low_pass) - 1) // 2, device=signal.device) + 1
    positions = [(last - k) % (2 * length) for k in range(len(low_pass))]
    samples = [signal.index_select(dim, torch.minimum(at, 2 * length - 1 - at)) for at in positions]
    low, high = low_pass[0] * samples[0], torch.zeros_like(samples[0])
    for low_tap, high_tap, sample in zip(low_pass[1:], high_pass[1:], samples[1:], strict=True):
        low += low_tap * sample
        high += high_tap * (sample - samples[0])  # the taps sum to 0; this way a flat area gives exactly 0
    return low, high


def wavelet_details(images: Tensor, wavelet: str, levels: int) -> list[Tensor]:
    """The horizontal, vertical and diagonal details (B, 3, h, w) of images (B, 1, H, W), finest level first.

    >>> wavelet_details(torch.tensor([[[[1.0, 0.0], [1.0, 0.0]]]]), "haar", 1)[0].flatten()
    tensor([0., 1., 0.])
    """
    details = []
    for _ in range(levels):
        low, high = _split(images, wavelet, dim=3)
        smooth, horizontal = _split(low, wavelet, dim=2)
        vertical, diagonal = _split(high, wavelet, dim=2)
        details.append(torch.cat([horizontal, vertical, diagonal], dim=1) * 0.5)
        images = smooth * 0.5
    return details

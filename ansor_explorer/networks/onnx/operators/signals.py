"""Fourier transforms, as products with a matrix. That suits the short frames of speech models."""

from typing import Any

import numpy as np

from ....errors import DefinitionError
from ..tensors import Results, Site, Tensor, operator

_LONGEST = 8192


def _transformed(x: Tensor, length: int, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. The last has the real part, and perhaps the imaginary."""
    if length > _LONGEST:
        raise DefinitionError(f"It may be of at most {_LONGEST:,} points, not {length:,}.")
    *lead, points, parts = x.shape
    basis = (np.eye(points)[:, None] * np.array([1, 1j])[:parts, None]).reshape(-1, points)
    if inverse and onesided:
        matrix = np.fft.irfft(basis, length)[..., None]
    else:
        full = (np.fft.ifft if inverse else np.fft.fft)(basis, length)
        matrix = np.stack([full.real, full.imag], -1)[:, : length // 2 + 1 if onesided else None]
    product = x.reshape(-1, points * parts) @ x.like(matrix.reshape(points * parts, -1))
    return product.reshape(*lead, *matrix.shape[1:])


@operator("DFT")
def transform(site: Site, *_: Any) -> Results:
    x, length, axis = site.padded(3)
    at = (axis.array.item() if axis else site.get("axis", 1 if site.opset < 20 else -2)) % x.ndim
    inverse, onesided = site.get("inverse", 0), site.get("onesided", 0)
    usual = 2 * (x.shape[at] - 1) if inverse and onesided else x.shape[at]
    order = list(range(x.ndim))
    order[at], order[-2] = order[-2], order[at]
    length = length.array.item() if length else usual
    return _transformed(x.transpose(*order), length, inverse, onesided).transpose(*order)


@operator("STFT")
def short_time_transform(site: Site, *_: Any) -> Results:
    x, step, window, length = site.padded(4)
    x, length = x.reshape(*x.shape[:2], -1), length.array.item() if length else window.shape[0]
    starts = np.arange(0, x.shape[1] - length + 1, step.array.item())
    frames = x.take(starts[:, None] + np.arange(length), 1)
    frames = frames * window.along(2, 4) if window else frames
    return _transformed(frames, length, False, site.get("onesided", 1))

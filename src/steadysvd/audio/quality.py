"""The distance of an output from the clean target."""

import math

import numpy as np
from numpy.typing import ArrayLike

from steadysvd._utils.arrays import Array
from steadysvd.audio.validation import as_signal, compute_finite_peak


def si_sdr(estimate: ArrayLike, target: ArrayLike) -> float:
    """Compute the scale-invariant signal-to-distortion ratio.

    Means are removed. Gain and polarity do not affect the ratio; noise, delay and filtering do.

    Parameters
    ----------
    estimate : array_like
        The signal to score, ``(samples,)``.
    target : array_like
        The clean signal, of the same length.

    Returns
    -------
    float
        The ratio in decibels: ``inf`` for a perfect estimate, ``-inf`` for a silent one.

    Raises
    ------
    ValueError
        If the shapes differ, a sample is not finite, or ``target`` is silent.

    Examples
    --------
    >>> from steadysvd import audio
    >>> round(audio.si_sdr([11, -9, 9, -11], [1, -1, 1, -1]), 6)
    20.0
    """
    estimate, target = as_signal(estimate, "estimate"), as_signal(target, "target")
    if target.ndim != 1 or estimate.shape != target.shape or not len(target):
        raise ValueError(
            "estimate and target must be single channels of one length, "
            f"but their shapes are {estimate.shape} and {target.shape}"
        )
    target, estimate = _normalize_signal(target, "target"), _normalize_signal(estimate, "estimate")
    if not target.any():
        raise ValueError("target is silent, so SI-SDR is undefined")
    projection = target * (estimate @ target / (target @ target))
    distortion = estimate - projection
    signal_energy, distortion_energy = projection @ projection, distortion @ distortion
    if not signal_energy:
        return -math.inf
    return 10 * math.log10(signal_energy / distortion_energy) if distortion_energy else math.inf


def _normalize_signal(signal: Array, name: str) -> Array:
    """Return ``signal`` in float64, divided by its peak and with its mean removed."""
    signal = np.divide(signal, compute_finite_peak(signal, name) or 1, dtype=float)
    signal -= signal.mean()
    return signal

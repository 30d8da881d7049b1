"""``compress``: choose each plane's rank and the quantisation step."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from steadysvd._core.options import validate_fraction, validate_options, validate_real
from steadysvd._utils.memory import check_memory
from steadysvd.image.compressed import Compressed
from steadysvd.image.planes import Plane, compute_color_basis, compute_rounding_error
from steadysvd.image.raster import Raster, as_raster, compute_levels

#: At a given rank, rounding may add this fraction to the squared error: under 0.1 dB.
_ROUNDING_FRACTION = 0.02
#: At a given PSNR, a component is kept if its energy is this many times its rounding error.
_MIN_ENERGY_RATIO = 4.0
#: The search for a PSNR ends within this many decibels above it, or after this many trials.
_PSNR_TOLERANCE, _MAX_TRIALS = 0.05, 8
_MAX_FLOAT_PSNR = 140.0


def compress(
    pixels: Any, *, k: int | None = None, psnr: float | None = None, ratio: float | None = None
) -> Compressed:
    """Compress an image to its leading components, given one of ``k``, ``psnr`` and ``ratio``.

    Parameters
    ----------
    pixels
        A Pillow image, or an array of shape ``(height, width)`` or ``(height, width, channels)``:
        grey or RGB, each with or without alpha. Alpha is kept exactly.
    k
        The rank of each plane.
    psnr
        The minimum quality in decibels. The peak is 255 for uint8. For uint16 it is the maximum of
        the smallest depth, of 8, 10, 12, 14 and 16 bits, that holds every sample. For other dtypes
        it is the largest magnitude, or 1 if that is between 1/256 and 1.
    ratio
        The maximum count of stored numbers, as a fraction of the image's samples.

    Returns
    -------
    Compressed
        The quantised components, with their measured ``psnr``.

    Raises
    ------
    ValueError
        If ``pixels`` has an invalid shape or a non-finite value, or the target cannot be reached.
    TypeError
        If ``pixels`` is not real.

    Examples
    --------
    >>> small = compress(np.outer(np.arange(16), np.arange(16)).astype(np.uint8), k=1)
    >>> small.ratio, small.psnr
    (0.12890625, inf)
    """
    if sum(option is not None for option in (k, psnr, ratio)) != 1:
        raise ValueError("give exactly one of k, psnr and ratio")
    raster = as_raster(pixels)
    m, n, planes = raster.colours.shape
    nbytes = 8 * planes * (m * n + 2 * min(m, n) ** 2)
    check_memory(nbytes, f"compressing {m:,} x {n:,} pixels", "scale the image down")
    encoder = _Encoder(raster)
    if k is not None:
        return encoder.encode_at_ranks([validate_options((m, n), k).k or 0] * planes)
    if ratio is not None:
        return encoder.encode_at_ratio(validate_fraction(ratio, "ratio", allow_one=True))
    return encoder.encode_at_psnr(validate_real(psnr, "psnr"))


class _Encoder:
    """Errors are sums of squares over the image, with the peak as the unit."""

    def __init__(self, raster: Raster) -> None:
        self.raster, self.colours = raster, raster.colours
        self.levels = compute_levels(self.colours)
        self.mixing = compute_color_basis(self.colours, self.levels.peak)
        #: One grey level, or 0 if there are none.
        self.level = 0.0 if self.colours.dtype.kind == "f" else 1 / self.levels.peak

    @cached_property
    def planes(self) -> list[Plane]:
        return [Plane(self.colours, weights / self.levels.peak) for weights in self.mixing]

    def encode_at_ranks(self, ranks: list[int]) -> Compressed:
        loss = 0.0
        for plane, rank in zip(self.planes, ranks, strict=True):
            plane.compute_leading_values(rank)
            loss += plane.compute_truncation_error(rank)
        # Rounding to grey levels removes errors under half a level, so that near there the
        # measured error grows faster than the true one, and far below there is none.
        size = self.colours.size
        fraction = _ROUNDING_FRACTION / (3 if loss < size * self.level**2 / 8 else 1)
        max_error = max(
            fraction * loss, size * (self.level / 32 or 10 ** (-_MAX_FLOAT_PSNR / 20)) ** 2
        )
        return self._encode(ranks, math.sqrt(max_error / sum(ranks) / self._get_rounding_error(1)))

    def encode_at_ratio(self, ratio: float) -> Compressed:
        """Keep the components with the largest singular values, from any plane."""
        m, n, _ = self.colours.shape
        component_ratio = (1 + m + n) / self.colours.size
        if not (component_count := math.floor(ratio / component_ratio * (1 + 1e-12))):
            raise ValueError(
                f"ratio is {ratio}, but one component of this image takes {component_ratio:.3g}"
            )
        values = [plane.compute_leading_values(component_count) for plane in self.planes]
        plane_indices = np.repeat(range(len(values)), [len(part) for part in values])
        largest = np.argsort(-np.concatenate(values), stable=True)[:component_count]
        return self.encode_at_ranks(
            np.bincount(plane_indices[largest], minlength=len(values)).tolist()
        )

    def encode_at_psnr(self, target: float) -> Compressed:
        """Predict the step from the singular values, then correct it by decoding and measuring."""
        size = self.colours.size
        max_psnr = 10 * math.log10(size / self.level**2) if self.level else _MAX_FLOAT_PSNR
        if not 0 < target <= max_psnr:
            limit = f"at most {math.floor(max_psnr)} dB for this image"
            raise ValueError(f"psnr must be above 0 and {limit}, not {target}")
        max_error, quantisation_error = size * 10 ** (-target / 10), size * self.level**2 / 12
        # Rounding to grey levels adds to a large error, and removes a small one.
        step = self._predict_step(
            max(max_error - quantisation_error, max_error / 2, quantisation_error / 5)
        )
        best, fine, coarse, trials = None, 0.0, math.inf, 0
        while best is None or (trials < _MAX_TRIALS and best.psnr > target + _PSNR_TOLERANCE):
            trial, trials = self._encode(self._select_ranks(step), step), trials + 1
            if trial.psnr >= target:
                best, fine = trial, step
            elif trials > 8 * _MAX_TRIALS:
                raise ValueError(
                    f"psnr {target} cannot be reached: the maximum is {trial.psnr:.1f} dB"
                )
            else:
                coarse = step
            # Halving the step gains about 4 dB.
            excess = trial.psnr - target - _PSNR_TOLERANCE / 2
            step *= 10 ** (min(max(excess, -6), 6) / 13)
            if not fine < step < coarse:
                step = math.sqrt(fine * coarse)
        return best

    def _predict_step(self, max_error: float) -> float:
        """Search downwards, so that no plane is decomposed further than the result requires."""
        step = math.sqrt(self.colours.size / self._get_rounding_error(1))
        for factor in (1.25, 1.005):
            while self._predict_error(step / factor) > max_error:
                step /= factor
        return step

    def _predict_error(self, step: float) -> float:
        ranks = self._select_ranks(step)
        loss = sum(
            plane.compute_truncation_error(rank)
            for plane, rank in zip(self.planes, ranks, strict=True)
        )
        return loss + sum(ranks) * self._get_rounding_error(step)

    def _select_ranks(self, step: float) -> list[int]:
        threshold = math.sqrt(_MIN_ENERGY_RATIO * self._get_rounding_error(step))
        return [plane.count_above(threshold) for plane in self.planes]

    def _get_rounding_error(self, step: float) -> float:
        return compute_rounding_error(self.colours.shape, step)

    def _encode(self, ranks: list[int], step: float) -> Compressed:
        parts = [
            plane.quantize_components(rank, step)
            for plane, rank in zip(self.planes, ranks, strict=True)
        ]
        codes, gains = map(np.concatenate, zip(*parts, strict=True))
        (pixels, profile), alpha = self.raster, self.raster.alpha
        alpha = None if alpha is None else alpha.copy()
        fields = pixels.shape, pixels.dtype, tuple(ranks), math.nan, self.levels, self.mixing
        return Compressed(*fields, codes, gains, alpha, profile).measure_psnr(self.raster)

"""The convention for the smallest singular triplets, without the larger vectors."""

import numpy as np

from steadysvd._convention.canonical import apply_convention
from steadysvd._convention.pivoted_basis import compute_pivoted_basis, limit_margins
from steadysvd._core.factors import Factors, Scales
from steadysvd._core.results import FRAGILE, JOINED, NULL, Diagnostics
from steadysvd._core.tolerances import Thresholds
from steadysvd._kernels.scales import zero_null_values


def apply_convention_to_trailing(
    factors: Factors, scales: Scales, thresholds: Thresholds, diagnostics: Diagnostics
) -> None:
    """Put a batch of one under the convention, given null vectors that span the null spaces.

    ``apply_convention`` builds null vectors from all the others, which ``factors`` lacks.
    """
    values = factors.values[0]
    relative_values = values / (values[0] or 1)
    zero_null_values(factors.values, *scales, thresholds.noise)
    rank = int(np.count_nonzero(values))
    if rank:
        apply_convention(factors, rank, scales, thresholds, diagnostics)
    if rank == len(values):
        return

    scale = scales.components[0, rank] if len(scales.components) else 1.0
    tau, threshold = thresholds.tau * scale, max(0.0, thresholds.noise, *scales.input_noise) * scale
    gap = relative_values[rank - 1] if rank else 1.0
    distances = gap - threshold, threshold - relative_values[rank]
    is_fragile = distances[0] < max(tau, threshold) / 2 or distances[1] < threshold / 2
    nulls = diagnostics[0, rank:]
    nulls.flags[:], nulls.margin[:] = NULL | (FRAGILE if is_fragile else 0), max(min(distances), 0)
    nulls.flags[1:] |= JOINED
    for span in (factors.short_vectors[0, rank:], factors.long_vectors[0, rank:]):
        span[:], _, pivot_margins = compute_pivoted_basis(span, len(span), False, thresholds.tau)
        limit_margins(nulls, pivot_margins * gap, tau / 2)

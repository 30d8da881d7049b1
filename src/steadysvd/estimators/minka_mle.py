"""Minka's choice of the number of components, by the Laplace approximation to the evidence."""

import math

import numpy as np

from steadysvd._utils.arrays import Array


def estimate_rank_by_mle(values: Array, row_count: float) -> int:
    """Return the likeliest rank of a probabilistic PCA, given all singular values of a table."""
    column_count = len(values)
    if row_count <= column_count:
        raise ValueError("n_components='mle' needs more rows than columns")
    rank = int(np.count_nonzero(values))
    if rank < column_count or column_count == 1:  # without noise, the rank is known
        return max(rank, 1)

    variances = np.square(values / values[0])
    k = np.arange(1, column_count)
    noise_count = column_count - k
    noise = np.cumsum(variances[::-1])[::-1][1:] / noise_count
    halves = (noise_count + 1) / 2
    prior = np.cumsum([math.lgamma(h) - h * math.log(math.pi) - math.log(2) for h in halves])
    likelihood = -row_count / 2 * (np.cumsum(np.log(variances[:-1])) + noise_count * np.log(noise))
    angle_count = column_count * k - k * (k + 1) / 2
    volume = (angle_count + k) / 2 * math.log(2 * math.pi / row_count)
    with np.errstate(divide="ignore", invalid="ignore"):
        curvature = np.cumsum([_compute_log_curvature(variances, i) for i in range(len(k))])
        curvature += noise_count * [np.log(1 / noise[n - 1] - 1 / variances[:n]).sum() for n in k]
    evidence = prior + likelihood + volume - curvature / 2
    # The approximation breaks down at equal variances, where the curvature is zero.
    return int(np.where(np.isfinite(evidence), evidence, -np.inf).argmax()) + 1


def _compute_log_curvature(variances: Array, i: int) -> float:
    """Return the terms of the Hessian's log-determinant that keeping component ``i`` adds."""
    later, earlier = variances[i] - variances[i + 1 :], 1 / variances[i] - 1 / variances[:i]
    return np.log(later).sum() + np.log(earlier).sum()

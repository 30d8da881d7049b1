"""How many components to keep."""

import numpy as np

from steadysvd._core.tolerances import EPSILON
from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import get_namespace


def compute_energy_ranks(values: Array, energy: float, total: float | None = None) -> Array:
    """For each matrix, the fewest leading values that hold that fraction of the sum of squares.

    If ``values`` are only the leading ones, ``total`` is the Frobenius norm, and a count past
    their end means that they fall short.
    """
    xp = get_namespace(values)
    largest = xp.astype(values[..., :1], xp.float64)
    largest = xp.where(largest > 0, largest, 1.0)
    cumulative_energy = xp.cumsum(xp.square(values / largest), axis=-1)
    total_energy = cumulative_energy[..., -1:] if total is None else np.square(total / largest)
    # The slack keeps a fraction that is met exactly from depending on the solver's rounding.
    return (cumulative_energy < (energy - 32 * EPSILON) * total_energy).sum(axis=-1) + 1


def compute_energy_rank(values: Array, energy: float, total: float | None = None) -> int:
    """The one count that serves every matrix of a batch."""
    return int(compute_energy_ranks(values, energy, total).max()) if values.size else 0

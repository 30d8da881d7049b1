"""A few singular values far above a flat remainder, as a mean or a signal is above noise.

They would cost the remainder its accuracy in a Gram matrix. Subspace iteration finds them in a
few thin products, and the remainder can then be squared without them.
"""

import numpy as np

from steadysvd._core.tolerances import EPSILON
from steadysvd._utils.arrays import Array, adjoint

#: A sample's squared values are flat if within this factor, and round-off below this fraction.
_MAX_FLAT_RATIO, _UNRESOLVED_FRACTION = 8, 1e-13
#: The least ratio across the gap to the flat squares, which is larger in the whole matrix. On
#: long rows an iteration costs more beside the rest of the work, so there must be fewer.
_MIN_GAP_RATIO, _MIN_GAP_RATIO_FOR_LONG_ROWS = 4, 100
#: Rows outside the sample may be of any size, and the products must not overflow.
_MAX_NORM = 1e60
#: The residual to reach, relative to the largest value, and the least gain of an iteration.
_MAX_RESIDUAL, _MIN_GAIN = 25 * EPSILON, 8


def find_dominant_triplets(
    rows: Array, sample: Array, sample_gram: Array, largest: float
) -> tuple[Array, Array, Array] | None:
    """Return ``U``, ``S`` and ``Vh`` for the values that dominate the sample, or None.

    Each is a true singular triplet of ``rows``, but a larger value may lie outside the sample.
    Residuals are relative to ``largest``, or if that is 0 to the first of the values.
    """
    squares, vectors = np.linalg.eigh(sample_gram)
    flat_limit = _MAX_FLAT_RATIO * squares[0] + _UNRESOLVED_FRACTION * squares[-1]
    flat_limit += (_MAX_RESIDUAL * largest) ** 2
    flat_count = np.count_nonzero(squares <= flat_limit)
    if not len(squares) / 2 <= flat_count < len(squares):
        return None
    gap_ratio = _MIN_GAP_RATIO if rows.shape[1] <= 2 * len(rows) else _MIN_GAP_RATIO_FOR_LONG_ROWS
    has_gap = squares[flat_count] >= gap_ratio * squares[flat_count - 1]
    if not (has_gap and np.linalg.norm(rows) < _MAX_NORM):
        return None

    image, previous_residual = rows @ (adjoint(sample) @ vectors[:, flat_count:]), np.inf
    while True:
        basis = np.linalg.qr(image).Q
        V, S, rotation = np.linalg.svd(adjoint(adjoint(basis) @ rows), full_matrices=False)
        U, image = basis @ adjoint(rotation), rows @ V
        residual = np.linalg.norm((image - U * S) / (largest or S[0]), axis=0).max()
        if residual <= _MAX_RESIDUAL:
            return U, S, adjoint(V)
        if not residual < previous_residual / _MIN_GAIN:
            return None
        previous_residual = residual


def compute_block_reflector(U: Array) -> Array:
    """Return ``W`` such that ``I - W W^H`` reflects the span of ``U`` onto the first axes."""
    left, _, right = np.linalg.svd(U[: U.shape[1]])
    normals = U.copy()
    normals[: U.shape[1]] += left @ right  # the polar factor, which adds without cancellation
    return np.sqrt(2) * np.linalg.qr(normals).Q

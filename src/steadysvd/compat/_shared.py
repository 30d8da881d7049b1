"""Argument conversions that several of the drop-in modules need."""

from typing import Any

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd._utils.namespace import (
    conjugate_transpose,
    create_indices,
    get_namespace,
    is_complex,
)


def mirror_triangle(a: Any, is_lower: bool) -> Any:
    """Return the Hermitian matrices that one triangle of ``a`` defines, as LAPACK reads them."""
    xp, indices = get_namespace(a), create_indices(a.shape[-1], a)
    is_read = indices[:, None] >= indices if is_lower else indices[:, None] <= indices
    mirrored = xp.where(is_read, a, conjugate_transpose(a))
    return xp.where(indices[:, None] == indices, a.real, mirrored) if is_complex(a) else mirrored


def count_values_above(S: Array, atol: Any, rtol: Any) -> Any:
    """Return how many values of each matrix exceed ``atol + rtol * S[0]``."""
    thresholds = np.asarray(atol)[..., None] + np.asarray(rtol)[..., None] * S[..., :1]
    return np.count_nonzero(thresholds < S, axis=-1)


def get_default_rtol(a: Array) -> float:
    """Return the rank tolerance that NumPy and SciPy derive from the shape and the dtype."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)

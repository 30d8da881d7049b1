"""The groups that alignment forms, for callers whose vectors are held elsewhere."""

import numpy as np

from steadysvd._kernels.align_order import group_values
from steadysvd._kernels.jit import compile_kernel
from steadysvd._utils.arrays import Array

NULL_GROUP = -1


@compile_kernel
def label_groups(values: Array, flags: Array, spread: float) -> Array:
    """Return the index at which each value's group starts, or ``NULL_GROUP``."""
    labels = np.empty(values.shape, np.int64)
    for index in range(len(values)):
        rank = group_values(values[index], flags[index], spread, labels[index])
        for i in range(rank, values.shape[1]):
            labels[index, i] = NULL_GROUP
    return labels

"""Solve a process's first few small problems without compiling any kernel.

Compiling takes about ten seconds on a new machine, which one small matrix cannot repay. LAPACK and
the array form of the convention give the same result, to round-off, in about a millisecond.
"""

import os
from typing import Any

import numpy as np

from steadysvd._core.problem import Problem
from steadysvd._core.results import Solution
from steadysvd._kernels.convention import canonicalize_batch
from steadysvd._pipeline import planner
from steadysvd._utils.arrays import Array

#: More calls than this suggest a loop, which does repay compiling.
remaining_call_count = 16


def solve_uncompiled(problem: Problem, a: Array) -> Solution | None:
    """Return the solution, or None if the kernels are compiled already or should be now."""
    global remaining_call_count
    remaining_call_count = 0 if _is_compiled(canonicalize_batch) else remaining_call_count - 1
    if remaining_call_count <= 0:
        return None
    from steadysvd._pipeline import device_dense

    with np.errstate(all="ignore"):
        plan, a = planner.create_uncompiled_plan(problem), a.astype(problem.dtype, copy=False)
        return device_dense.build_solution(problem, *device_dense.solve(plan, a))


def _is_compiled(kernel: Any) -> bool:
    """Return whether a kernel has been compiled, in this process or into the disk cache."""
    cache_file = getattr(kernel._cache, "_cache_file", None)
    return bool(kernel.signatures or (cache_file and os.path.exists(cache_file._index_path)))

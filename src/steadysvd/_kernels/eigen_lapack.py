"""LAPACK's eigensolvers, called from compiled code.

NumPy's wrapper spends three times as long on checks as a 3 x 3 matrix takes to solve, and
SciPy's keeps the GIL.
"""

from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address

from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel
from steadysvd._utils.arrays import Array

_NO, _YES, _BY_INDEX, _LOWER = map(ord, "NVIL")
#: Entries of workspace for each row: ample for the small matrices that come here.
_WORK = 64


def _declare_routine(name: str, arguments: int) -> Any:
    """Cached code finds a routine by its name; an address would differ from run to run."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    binding.add_symbol(f"steadysvd_{name}", address)
    return types.ExternalFunction(f"steadysvd_{name}", types.void(*[types.uintp] * arguments))


_dgeev, _zgeev, _dsyevx = (
    _declare_routine("dgeev", 14),
    _declare_routine("zgeev", 14),
    _declare_routine("dsyevx", 20),
)


@compile_inline
def _get_address(x: Array, offset: int = 0) -> Any:
    return np.uintp(x.ctypes.data) + np.uintp(offset * x.itemsize)


@compile_kernel
def allocate_geev_workspace(a: Array) -> Any:
    """The arrays that :func:`run_geev` works in, for the matrices of the batch ``a``."""
    n = a.shape[1]
    matrix, packed = np.empty((n, n), a.dtype), np.empty((n, n), a.dtype)
    work = np.empty(_WORK * n, a.dtype)
    return matrix, packed, np.empty((2, n)), work, np.empty(3, np.int32), np.empty(2, np.uint8)


@compile_helper
def run_geev(a: Array, values: Array, rows: Array, workspace: Any) -> bool:
    """Write a matrix's eigenvalues and unit eigenvectors. Returns whether they converged."""
    n = len(a)
    matrix, packed, parts, work, numbers, jobs = workspace
    for i in range(n):
        for j in range(n):
            matrix[i, j] = a[j, i]
    numbers[0], numbers[1], jobs[0], jobs[1] = n, len(work), _NO, _YES
    order, length, info = _get_address(numbers), _get_address(numbers, 1), _get_address(numbers, 2)
    problem = _get_address(jobs), _get_address(jobs, 1), order, _get_address(matrix), order
    if isinstance(a[0, 0], complex):
        vectors = _get_address(packed), order, _get_address(rows), order
        _zgeev(
            *problem,
            _get_address(values),
            *vectors,
            _get_address(work),
            length,
            _get_address(parts),
            info,
        )
        return numbers[2] == 0

    vectors = _get_address(rows), order, _get_address(packed), order
    _dgeev(
        *problem,
        _get_address(parts),
        _get_address(parts, n),
        *vectors,
        _get_address(work),
        length,
        info,
    )
    for i in range(n):
        values[i] = complex(parts[0, i], parts[1, i])
        for j in range(n):
            if parts[1, i] < 0:
                rows[i, j] = rows[i - 1, j].conjugate()
            else:
                rows[i, j] = complex(packed[i, j].real, packed[i + 1, j].real if parts[1, i] else 0)
    return numbers[2] == 0


@compile_kernel
def compute_largest_eigenpairs(batch: Array, values: Array, rows: Array) -> None:
    """Write the largest eigenpairs, ascending, of real symmetric matrices, which are overwritten.

    A matrix on which LAPACK fails gets values of 0.
    """
    n = batch.shape[1]
    workspace = np.empty(_WORK * n), np.empty(n), np.zeros(1), np.empty(6 * n, np.int32)
    _run_syevx(batch, values, rows, workspace, np.empty(5, np.int32), np.empty(3, np.uint8))


@compile_helper  # LAPACK holds only addresses, so the arrays must be the caller's to outlive it
def _run_syevx(
    batch: Array, values: Array, rows: Array, arrays: Any, numbers: Array, jobs: Array
) -> None:
    n, count = batch.shape[1], values.shape[1]
    work, eigenvalues, unused, integers = arrays
    numbers[0], numbers[1], numbers[2] = n, n - count + 1, len(work)
    jobs[0], jobs[1], jobs[2] = _YES, _BY_INDEX, _LOWER
    for index in range(len(batch)):
        order = _get_address(numbers)
        problem = (
            _get_address(jobs),
            _get_address(jobs, 1),
            _get_address(jobs, 2),
            order,
            _get_address(batch[index]),
            order,
        )
        selection = (
            _get_address(unused),
            _get_address(unused),
            _get_address(numbers, 1),
            order,
            _get_address(unused),
        )
        results = (
            _get_address(numbers, 3),
            _get_address(eigenvalues),
            _get_address(rows[index]),
            order,
        )
        workspace = (
            _get_address(work),
            _get_address(numbers, 2),
            _get_address(integers),
            _get_address(integers, 5 * n),
        )
        _dsyevx(*problem, *selection, *results, *workspace, _get_address(numbers, 4))
        for i in range(count):
            values[index, i] = eigenvalues[i] if numbers[3] == count and not numbers[4] else 0.0

"""Cholesky's reduction of ``a x = w b x`` to an ordinary eigenproblem, ``SIMD_WIDTH`` at a time."""

import numpy as np

from steadysvd._kernels.jit import compile_helper, compile_kernel
from steadysvd._kernels.lanes import (
    SIMD_WIDTH,
    conj,
    load,
    load_lane,
    real,
    sqrt,
    store,
    store_lane,
)
from steadysvd._utils.arrays import Array


@compile_kernel
def whiten(a: Array, b: Array, lower: Array, out: Array) -> None:
    """``lower`` is the Cholesky factor L of ``b``, and ``out`` is ``L^-1 a L^-H``.

    Only lower triangles are read. Where there is no such factor, ``out`` is not finite.
    """
    n = a.shape[1]
    factor = np.zeros((n, n, SIMD_WIDTH), a.dtype)
    work = np.zeros((n, n, SIMD_WIDTH), a.dtype)
    inverses = np.zeros((n, SIMD_WIDTH), np.float64)
    for group in range(0, len(a), SIMD_WIDTH):
        lane_count = min(SIMD_WIDTH, len(a) - group)
        for lane in range(lane_count):
            for i in range(n):
                for j in range(i + 1):
                    store_lane(factor, (i, j), lane, b[group + lane, i, j])
                    store_lane(work, (i, j), lane, a[group + lane, i, j])
        _factor_cholesky(factor, inverses)
        _divide_both_sides(factor, inverses, work)
        for lane in range(lane_count):
            k = group + lane
            for i in range(n):
                for j in range(i):
                    lower[k, i, j], lower[k, j, i] = load_lane(factor, (i, j), lane), 0
                    out[k, i, j] = load_lane(work, (i, j), lane)
                    out[k, j, i] = out[k, i, j].conjugate()
                lower[k, i, i] = load_lane(factor, (i, i), lane)
                out[k, i, i] = load_lane(work, (i, i), lane).real


@compile_helper
def _factor_cholesky(factor: Array, inverses: Array) -> None:
    for i in range(len(factor)):
        for j in range(i + 1):
            remainder = load(factor, (i, j))
            for k in range(j):
                remainder = remainder - load(factor, (i, k)) * conj(load(factor, (j, k)))
            if j < i:
                store(factor, (i, j), remainder * load(inverses, (j,)))
            else:
                root = sqrt(real(remainder))
                store(factor, (i, i), root)
                store(inverses, (i,), 1.0 / root)


@compile_helper
def _divide_both_sides(factor: Array, inverses: Array, work: Array) -> None:
    """Replace the lower triangle of a Hermitian matrix with that of ``L^-1 work L^-H``."""
    n = len(work)
    for i in range(n):
        for j in range(i):
            store(work, (j, i), conj(load(work, (i, j))))
    for i in range(n):
        for j in range(n):
            remainder = load(work, (i, j))
            for k in range(i):
                remainder = remainder - load(factor, (i, k)) * load(work, (k, j))
            store(work, (i, j), remainder * load(inverses, (i,)))
    for i in range(n):
        for j in range(i + 1):
            remainder = load(work, (i, j))
            for k in range(j):
                remainder = remainder - load(work, (i, k)) * conj(load(factor, (j, k)))
            store(work, (i, j), remainder * load(inverses, (j,)))


@compile_kernel
def unwhiten(lower: Array, vectors: Array) -> None:
    """Replace each matrix's rows ``y`` with ``L^-H y``."""
    for k in range(len(lower)):
        for y in vectors[k]:
            for i in range(len(y) - 1, -1, -1):
                y[i] *= 1 / lower[k, i, i].real
                for j in range(i):
                    y[j] -= lower[k, i, j].conjugate() * y[i]

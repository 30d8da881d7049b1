"""Results that do not depend on the basis: ranks, norms, and functions of the singular values.

They skip the convention, and may take a shortcut that the planner names. A shortcut that cannot
verify its result falls back to the full decomposition.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from steadysvd._core.options import ITERATIVE_ENGINES, Options
from steadysvd._core.problem import create_problem
from steadysvd._core.rules import compute_p_norm
from steadysvd._core.tolerances import (
    EPSILON,
    MIN_TRUNCATION_GAP,
    TAIL_THRESHOLD,
    TAU,
    compute_rtol,
)
from steadysvd._core.validation import (
    check_representable,
    get_result_dtype,
    is_dask,
    is_operator,
    is_sparse,
    to_dense,
)
from steadysvd._engines import lapack
from steadysvd._engines.gram import functions as gram
from steadysvd._kernels.products import multiply_weighted
from steadysvd._pipeline import planner
from steadysvd._pipeline.chunks import map_chunks
from steadysvd._pipeline.executor import execute, run_matrix_engines
from steadysvd._pipeline.scaling import scale_to_safe_range
from steadysvd._utils.arrays import Array, DType, as_kernel_array

#: Maps descending singular values, which were divided by a scale factor, to the result's values
#: on the same scale. Zeros must come last.
type SpectralFunction = Callable[[Array, Any], Array]

_CHUNK_ENTRIES = 1 << 15
#: Products of more multiplications than this go to BLAS.
_MAX_KERNEL_WORK = 256
_ALL_COMPONENTS, _LARGEST_COMPONENT = Options(), Options(k=1)


def compute_values(a: Any, epsilon: float) -> Array:
    """Return the singular values of finite data that was rounded to ``epsilon``."""
    noise_epsilon = epsilon if epsilon > EPSILON else 0.0
    if planner.select_shortcut(a) == "lapack" and (factors := lapack.run_gesdd_once(a, False)):
        values = factors[1]
        if values[-1] > max(TAIL_THRESHOLD, 4 * noise_epsilon) * values[0]:
            return values
    return execute(create_problem("svdvals", a, _ALL_COMPONENTS, data_epsilon=noise_epsilon), a).S


def compute_rank(a: Any, epsilon: float) -> Array:
    """Return the number of singular values that are not null, for ``a`` in the safe range."""

    def count_values(a: Any) -> Array:
        return np.asarray((compute_values(a, epsilon) > 0).sum(axis=-1))

    if planner.select_shortcut(a) != "gram":
        return count_values(a)
    rcond = max(compute_rtol(TAU, a.shape), 4 * epsilon)
    return _run_with_fallback(a, partial(gram.prove_full_rank, rcond=rcond), count_values)


def compute_norm(a: Any, p: float) -> Array:
    """Return the Schatten norm of order ``p``, at least 1, for ``a`` in the safe range."""
    if p == math.inf and planner.may_iterate(a):
        plan = planner.create_plan(create_problem("svdvals", a, _LARGEST_COMPONENT))
        if solution := run_matrix_engines(plan, a, engines=ITERATIVE_ENGINES):
            return solution.S[0]
        a = to_dense(a) if is_sparse(a) else a
    shortcut = planner.select_shortcut(a, p)
    if shortcut == "gram":
        fallback = partial(_compute_norm_from_values, p=p)
        return _run_with_fallback(a, partial(gram.compute_norms, p=p), fallback)
    factors = lapack.run_gesdd_once(a, False) if shortcut == "lapack" else None
    return _reduce_values(factors[1], p) if factors else _compute_norm_from_values(a, p)


def _compute_norm_from_values(a: Any, p: float) -> Array:
    return _reduce_values(execute(create_problem("svdvals", a, _ALL_COMPONENTS), a).S, p)


def _reduce_values(values: Array, p: float) -> Array:
    if p == 1:
        return np.einsum("...i->...", values)
    return values[..., 0] if p == math.inf and values.shape[-1] else compute_p_norm(values, p)


def _run_with_fallback(
    a: Array, shortcut: Callable[[Array], Array | None], fallback: Callable[[Any], Array]
) -> Array:
    batch = a.reshape(-1, *a.shape[-2:])

    def process_chunk(chunk_slice: slice) -> Array:
        result = shortcut(batch[chunk_slice])
        return fallback(batch[chunk_slice]) if result is None else result

    results = map_chunks(process_chunk, batch.shape, _CHUNK_ENTRIES)
    return np.concatenate(results).reshape(a.shape[:-2])


def apply_spectral_function(
    a: Any, function: SpectralFunction, truncation: Options = _ALL_COMPONENTS
) -> tuple[Any, Array]:
    """Return ``U diag(function(S)) Vh``, and values in proportion to that matrix's own.

    ``truncation`` says that ``function`` keeps just the components that it selects, unchanged.
    """
    dtype = get_result_dtype(np.dtype(a.dtype))
    a, scale_factor, _ = scale_to_safe_range(a)
    result = None
    if scale_factor is None and planner.select_shortcut(a) == "lapack":
        result = _apply_by_gesdd(a, function, dtype)
    elif is_dask(a):
        result = _apply_lazily(a, function, truncation)
    elif truncation.truncates and planner.may_iterate(a):
        plan = planner.create_plan(create_problem("svd", a, truncation))
        if solution := run_matrix_engines(plan, a, engines=ITERATIVE_ENGINES):
            result = solution.to_svd().reconstruct(), solution.S
    if result is None:
        if is_operator(a):
            a, scale_factor, _ = scale_to_safe_range(to_dense(a))
        result = _apply_to_batch(to_dense(a), scale_factor, function, dtype)
    if scale_factor is None:
        return result
    with np.errstate(over="ignore"):
        matrix = result[0] * scale_factor[..., None, None]
    check_representable(matrix.view(np.float64), dtype)
    return matrix.astype(dtype, copy=False), result[1]


def _apply_by_gesdd(a: Array, function: SpectralFunction, dtype: DType) -> Any:
    if not (factors := lapack.run_gesdd_once(a, True)):
        return None
    U, S, Vh = factors
    weights = function(S, 1.0)
    count = np.count_nonzero(weights)
    if count and S[count - 1] < TAIL_THRESHOLD * S[0]:  # it may be null, or need refinement
        return None
    if 0 < count < len(S) and S[count - 1] - S[count] < MIN_TRUNCATION_GAP * S[0]:
        return None
    return np.dot(U * weights, Vh).astype(dtype, copy=False), weights


def _apply_lazily(a: Any, function: SpectralFunction, truncation: Options) -> tuple[Any, Array]:
    import dask.array

    U, S, Vh, *_ = execute(create_problem("svd", a, truncation), a)
    weights = S if truncation.truncates else function(S.astype(np.float64), 1.0)
    count = max(np.count_nonzero(weights), 1)
    right = weights[:count, None].astype(S.dtype) * Vh[:count]
    return dask.array.asarray(U)[:, :count] @ right, weights


def _apply_to_batch(
    a: Array, scale_factor: Array | None, function: SpectralFunction, dtype: DType
) -> tuple[Array, Array]:
    """Each chunk stays in cache from its decomposition to its product."""
    batch_size, (m, n) = math.prod(a.shape[:-2]), a.shape[-2:]
    batch, out = a.reshape(batch_size, m, n), np.empty((batch_size, m, n), dtype)
    uses_gram = planner.select_shortcut(a) == "gram"

    def process_chunk(chunk_slice: slice) -> Array:
        def compute_weights(values: Array) -> Array:
            if scale_factor is None:
                return function(values, 1.0)
            with np.errstate(over="ignore"):
                return function(values, scale_factor.reshape(batch_size, 1)[chunk_slice])

        chunk, target = batch[chunk_slice], out[chunk_slice]
        weights = gram.apply_function(chunk, compute_weights, target) if uses_gram else None
        if weights is None:
            U, S, Vh = _decompose_chunk(chunk)
            weights = compute_weights(S.astype(np.float64, copy=False)).astype(S.dtype, copy=False)
            _multiply_factors(U, weights, Vh, target)
        return weights

    weights = np.concatenate(map_chunks(process_chunk, batch.shape, _CHUNK_ENTRIES))
    return out.reshape(a.shape), weights.reshape(*a.shape[:-2], min(m, n))


def _decompose_chunk(chunk: Array) -> tuple[Array, Array, Array]:
    """Return canonical factors, since a function may keep only part of a cluster."""
    if len(chunk) == 1 and chunk.size > _CHUNK_ENTRIES:  # alone, it may go by blocks of rows
        U, S, Vh, *_ = execute(create_problem("svd", chunk[0], _ALL_COMPONENTS), chunk[0])
        return U[None], S[None], Vh[None]
    problem = create_problem("svd", chunk, _ALL_COMPONENTS, has_diagnostics=False)
    return execute(problem.with_double_results(), chunk)[:3]


def _multiply_factors(U: Array, weights: Array, Vh: Array, out: Array) -> None:
    """Write ``U @ diag(weights) @ Vh``, for weights whose zeros come last."""
    if math.prod(U.shape[1:]) * Vh.shape[2] <= _MAX_KERNEL_WORK:
        left, weights, right = (as_kernel_array(x, x.dtype) for x in (U.mT, weights, Vh))
        multiply_weighted(left, weights, right, out)
    else:
        count = int(np.count_nonzero(weights.any(axis=0)))
        np.matmul(U[..., :count], weights[:, :count, None] * Vh[:, :count], out=out)

"""Put factors that some other solver computed under the convention."""

import math

import numpy as np

from steadysvd._convention.canonical import apply_convention
from steadysvd._core.factors import UNIT_SCALES, Factors, is_wide
from steadysvd._core.options import Options
from steadysvd._core.problem import create_problem
from steadysvd._core.results import SVD, allocate_diagnostics, reshape_diagnostics
from steadysvd._core.tolerances import TAU, compute_thresholds
from steadysvd._core.validation import get_result_dtype
from steadysvd._pipeline.dense import get_dense_solver
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, DType, as_kernel_array, get_double_dtype, iter_slices

_CHUNK_ENTRIES = 1 << 16
#: A squared norm further than this from 1 belongs to scores or loadings, not to unit vectors.
MAX_NORM_ERROR = 0.1


def canonicalize_factors(U: Array, S: Array, Vh: Array, a: Array | None, tau: float) -> SVD:
    """Return canonical factors, given validated ones and optionally their finite matrix."""
    shape, batch_shape, count = (U.shape[-2], Vh.shape[-1]), S.shape[:-1], S.shape[-1]
    batch_size = math.prod(batch_shape)
    flat = (x.reshape(batch_size, *x.shape[len(batch_shape) :]) for x in (U, S, Vh))
    input_factors = Factors.from_svd(*flat)
    dtype = np.result_type(get_result_dtype(U.dtype), get_result_dtype(Vh.dtype))
    if a is not None and a.dtype.kind == "c":
        dtype = np.promote_types(dtype, np.complex64)
    out = Factors(
        np.empty(input_factors.short_vectors.shape, dtype),
        np.empty(input_factors.values.shape, get_result_dtype(S.dtype)),
        np.empty(input_factors.long_vectors.shape, dtype),
    )
    diagnostics = allocate_diagnostics((batch_size, count), tau)
    thresholds = compute_thresholds(tau, shape)
    vector_count = max(out.short_vectors.shape[1], out.long_vectors.shape[1])
    batch = None if a is None else a.reshape(batch_size, *shape)

    def process_chunk(chunk_slice: slice) -> None:
        work = _copy_sorted(input_factors.select_matrices(chunk_slice), get_double_dtype(dtype))
        _check_unit_vectors(work, thresholds.rtol, is_wide(shape))
        scales = UNIT_SCALES
        if batch is not None:
            solver = get_dense_solver(create_problem("svd", batch, Options(tau=tau)))
            chunk = as_kernel_array(batch[chunk_slice], work.short_vectors.dtype)
            scales = solver.refine_given(chunk, work)
        apply_convention(work, vector_count, scales, thresholds, diagnostics[chunk_slice])
        if not (np.isfinite(work.short_vectors).all() and np.isfinite(work.long_vectors).all()):
            raise ValueError("the singular vectors are not orthonormal")
        out.assign_matrices(work, chunk_slice)

    if count:
        chunk_size = max(1, _CHUNK_ENTRIES // (vector_count * max(shape)))
        parallel.map_threads(process_chunk, iter_slices(batch_size, chunk_size))
    else:
        for side in (out.short_vectors, out.long_vectors):
            side[:] = np.eye(*side.shape[1:])
    factors = out.unflatten_batch(batch_shape).to_svd(is_wide(shape))
    return SVD(*factors, "given", reshape_diagnostics(diagnostics, S.shape))


def canonicalize_subspaces(bases: Array) -> None:
    """Replace each matrix's orthonormal rows with the canonical basis of their span."""
    factors = Factors.from_one_side(bases, np.ones(bases.shape[:2]))
    apply_convention(factors, bases.shape[1], UNIT_SCALES, compute_thresholds(TAU, bases.shape))


def _copy_sorted(factors: Factors, dtype: DType) -> Factors:
    short, long = (np.array(side, dtype, order="C") for side in factors[::2])
    values = np.array(factors.values, np.float64, order="C")
    if (values[:, 1:] > values[:, :-1]).any():
        order = np.argsort(-values, stable=True)
        values = np.take_along_axis(values, order, axis=1)
        for side in (short, long):
            side[:, : order.shape[1]] = np.take_along_axis(side, order[..., None], axis=1)
    return Factors(short, values, long)


def _check_unit_vectors(factors: Factors, rtol: float, wide: bool) -> None:
    """Catch scores or loadings given for vectors. Null vectors may be anything."""
    short, values, long = factors
    is_nonzero = values > rtol * values[:, :1]
    for name, side in zip(("U", "Vh") if wide else ("Vh", "U"), (short, long), strict=True):
        vectors = side[:, : values.shape[1]]
        squared_norms = np.einsum("ijk,ijk->ij", vectors.conj(), vectors).real
        if (is_wrong := is_nonzero & (abs(squared_norms - 1) > MAX_NORM_ERROR)).any():
            norm = np.sqrt(squared_norms[is_wrong][0])
            raise ValueError(f"{name} must hold unit vectors, but one has length {norm:.3g}")

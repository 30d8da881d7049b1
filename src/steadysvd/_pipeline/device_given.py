"""Put another solver's factors under the convention, on their device and without reading them."""

import math
from typing import Any

import numpy as np

from steadysvd._convention.vectorized import apply_convention
from steadysvd._core.factors import Factors, is_wide
from steadysvd._core.options import Options
from steadysvd._core.problem import Problem
from steadysvd._core.results import SVD, reshape_diagnostics
from steadysvd._pipeline import device_dense
from steadysvd._pipeline.given import MAX_NORM_ERROR
from steadysvd._utils.namespace import abs_squared, gather_rows, get_namespace


def canonicalize_on_device(
    U: Any, S: Any, Vh: Any, a: Any, tau: float, dtype: np.dtype[Any]
) -> SVD:
    """Do as ``canonicalize_factors`` for non-empty tensors. Invalid factors give NaN."""
    xp, shape, count = get_namespace(U), (*U.shape[:-1], Vh.shape[-1]), S.shape[-1]
    double_dtype = xp.complex128 if dtype.kind == "c" else xp.float64
    flat = (x.reshape(-1, *x.shape[S.ndim - 1 :]) for x in (U, S, Vh))
    short, values, long = Factors.from_svd(*flat)
    vector_count, order = long.shape[1], xp.argsort(-values, axis=1, stable=True)
    short, long = (xp.astype(gather_rows(side, order), double_dtype) for side in (short, long))
    values = xp.astype(gather_rows(values, order), xp.float64)

    options = Options(count if count < min(shape[-2:]) else None, tau=tau)
    problem = Problem("svd", shape, dtype, "device", options)
    is_null = values <= problem.thresholds.rtol * values[:, :1]
    errors = [xp.abs(xp.sum(abs_squared(side), axis=2) - 1) for side in (short, long)]
    is_valid = (values >= 0) & (is_null | (xp.maximum(*errors) <= MAX_NORM_ERROR))
    validity = xp.where(
        xp.all(is_valid, axis=1, keepdims=True), xp.ones_like(values[:, :1]), math.nan
    )
    factors, scales, units = Factors(short, values, long), None, 1.0
    if a is not None:
        matrices, units = device_dense.scale_batch(problem, a, "a")
        factors = factors._replace(values=values / units)
        matrices = xp.astype(matrices, double_dtype, copy=False)
        factors, scales, _ = device_dense.refine_and_scale(problem, matrices, factors)
    factors = factors._replace(values=factors.values * validity)
    (short, values, long), diagnostics = apply_convention(
        factors, vector_count, scales, problem.thresholds
    )
    factors = Factors(*map(xp.astype, (short, values * units, long), (U.dtype, S.dtype, U.dtype)))
    outputs = factors.unflatten_batch(shape[:-2]).to_svd(is_wide(shape))
    return SVD(*outputs, "given", reshape_diagnostics(diagnostics, S.shape))

"""LAPACK: divide and conquer, then the slower QR iteration for a matrix on which that fails."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._utils.arrays import Array


def solve_svd(batch: Array, factors: Factors) -> None:
    if not factors.short_vectors.size:
        (factors.values[:],) = _run_with_fallback(_run_gesdd_values, _run_gesvd_values, batch)
        return
    # LAPACK reduces a tall matrix faster than a wide one, and the transpose has the same factors.
    tall = batch.mT if batch.shape[1] < batch.shape[2] else batch
    U, factors.values[:], factors.short_vectors[:] = compute_thin_svd(tall)
    factors.long_vectors[:, : U.shape[2]] = U.mT


def solve_eigh(batch: Array, factors: Factors) -> None:
    if not factors.short_vectors.size:
        factors.values[:] = np.linalg.eigvalsh(batch)[:, ::-1]
        return
    values, vectors = _run_with_fallback(np.linalg.eigh, _run_syev, batch)
    factors.values[:], factors.short_vectors[:] = values[:, ::-1], vectors.mT[:, ::-1]


def compute_thin_svd(batch: Array) -> Any:
    """Return NumPy-style ``U, S, Vh``."""
    return _run_with_fallback(_run_gesdd, _run_gesvd, batch)


def run_gesdd_once(a: Array, has_vectors: bool) -> list[Array] | None:
    """Return ``U, S, Vh`` of one small finite matrix with little overhead, or None on failure."""
    *factors, has_failed = _load_gesdd(a.dtype.kind)(a, has_vectors, False)
    return None if has_failed else factors


@cache
def _load_gesdd(kind: str) -> Callable[..., Any]:
    from scipy.linalg import lapack

    return lapack.zgesdd if kind == "c" else lapack.dgesdd


def _run_with_fallback(
    driver: Callable[[Array], Any], fallback: Callable[[Array], Any], a: Array
) -> Any:
    try:
        return driver(a)
    except np.linalg.LinAlgError:
        if a.ndim == 2:
            return fallback(a)
    # NumPy does not say which matrix of the batch failed.
    results = [_run_with_fallback(driver, fallback, matrix) for matrix in a]
    return [np.stack(outputs) for outputs in zip(*results, strict=True)]


def _run_gesdd(a: Array) -> Any:
    return np.linalg.svd(a, full_matrices=False)


def _run_gesdd_values(a: Array) -> list[Array]:
    return [np.linalg.svdvals(a)]


def _run_gesvd(a: Array, compute_uv: bool = True) -> Any:
    from scipy import linalg

    return linalg.svd(a, full_matrices=False, compute_uv=compute_uv, lapack_driver="gesvd")


def _run_gesvd_values(a: Array) -> list[Array]:
    return [_run_gesvd(a, compute_uv=False)]


def _run_syev(a: Array) -> Any:
    from scipy import linalg

    return linalg.eigh(a, driver="ev")

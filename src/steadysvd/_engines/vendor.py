"""The solvers of an array's own library: cuSOLVER on a GPU, LAPACK on a CPU."""

from typing import Any

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._engines import lapack
from steadysvd._utils.namespace import get_namespace


def compute_thin_svd(batch: Any) -> Any:
    """Return NumPy-style ``U, S, Vh``."""
    if isinstance(batch, np.ndarray):
        return lapack.compute_thin_svd(batch)
    return get_namespace(batch).linalg.svd(batch, full_matrices=False)


def compute_svd(rows: Any) -> Factors:
    """Return the factors of the matrices that have these long rows."""
    U, S, Vh = compute_thin_svd(rows.mT)
    return Factors(Vh, S, U.mT)


def compute_eigh(batch: Any) -> Factors:
    """Return the eigenpairs of Hermitian matrices in descending order."""
    if isinstance(batch, np.ndarray):
        factors = Factors.empty(len(batch), batch.shape[1], batch.shape[2], 0, batch.dtype)
        lapack.solve_eigh(batch, factors)
        return factors
    xp = get_namespace(batch)
    values, vectors = xp.linalg.eigh(batch)
    return Factors(xp.flip(vectors.mT, axis=1), xp.flip(values, axis=1), vectors[..., :0])

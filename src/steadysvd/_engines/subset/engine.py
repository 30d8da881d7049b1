"""The subset engine: a few of the smallest eigenpairs of one dense matrix, by LAPACK.

It reduces the matrix to tridiagonal form as a full decomposition does, but computes and
transforms only the requested vectors and a few more, which show where their group ends.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from steadysvd._core.problem import Problem
from steadysvd._core.protocols import Candidate, Context
from steadysvd._core.tolerances import TAU
from steadysvd._engines.lanczos.basis import estimate_spectrum
from steadysvd._engines.lanczos.engine import iter_search_candidates
from steadysvd._engines.lanczos.iteration import Spectrum
from steadysvd._engines.lanczos.setup import SearchResult, SearchSetup
from steadysvd._utils.arrays import adjoint

_EXTRA_COUNT = 4


def iter_candidates(problem: Problem, a: Any, context: Context) -> Iterator[Candidate]:
    """Yield a candidate, unless the last group continues past the computed eigenpairs."""
    return iter_search_candidates(problem, a, context, "subset", _iter_results)


def _iter_results(setup: SearchSetup) -> Iterator[SearchResult]:
    count, order = setup.count, setup.operator.shape[0]
    indices = order - count - _EXTRA_COUNT, order - 1
    try:
        matrix = setup.hermitian_matrix
        values, columns = linalg.eigh(matrix, subset_by_index=indices, check_finite=False)
    except linalg.LinAlgError:  # the next step solves it, or reports the entry that is not finite
        return
    min_value = estimate_spectrum(setup.apply_signed, order, setup.dtype, setup.workers).values[-1]
    values, min_value = values[::-1], min(min_value, values[0], 0)
    norm = max(values[0], -min_value)
    threshold = values[count - 1] - setup.create_tolerances().rtol * norm
    retained_count = np.count_nonzero(values >= threshold)
    if retained_count == len(values):
        return
    vectors = np.ascontiguousarray(columns.T[::-1][:retained_count])
    residuals = setup.apply_signed(vectors) - values[:retained_count, None] * vectors
    residual = np.linalg.norm(residuals, axis=1).max() / norm
    if max(residual, np.abs(vectors @ adjoint(vectors) - np.eye(retained_count)).max()) <= TAU / 4:
        values = values[: retained_count + 1]
        yield SearchResult(setup, Spectrum(count, values, vectors, residual, min_value, False, 0))

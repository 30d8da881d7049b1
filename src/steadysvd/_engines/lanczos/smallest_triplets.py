"""Candidates for the smallest singular triplets, from their short vectors.

The long vector ``A v / s`` magnifies the error of ``v`` by ``S[0] / s``, and does not exist for a
null value. So both sides are corrected by a least-squares solve with the rest of the matrix, which
removes the components along the larger singular vectors.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from steadysvd._core.protocols import Candidate, Outputs
from steadysvd._core.results import NULL, Diagnostics
from steadysvd._core.tolerances import EPSILON, MAX_PIVOTED_NULL_VECTORS, TAIL_THRESHOLD
from steadysvd._engines.lanczos.outputs import (
    add_placeholders,
    flag_fragile,
    rescale_values,
    select_first_group,
)
from steadysvd._engines.lanczos.setup import SearchResult
from steadysvd._kernels.scales import zero_null_values
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.operators import products
from steadysvd.operators.deflated import DeflatedOperator
from steadysvd.operators.probes import draw_random_rows

_MAX_CORRECTIONS = 4
#: Each correction reduces the error by up to this factor, in at most this multiple of the steps
#: that the search took.
_CORRECTION_RTOL, _MAX_STEP_RATIO = 1e-10, 4
#: A unit vector with less than this norm after a correction was mostly round-off.
_MIN_CORRECTED_NORM = 0.5
#: A result whose residual is over this multiple of ``tau`` raises ``LinAlgError``.
_MAX_RESIDUAL_RATIO = 1000


def create_smallest_candidate(result: SearchResult) -> Candidate:
    setup, count = result.setup, result.spectrum.k
    problem = setup.problem
    long, values, short, residual = _compute_triplets(result)
    if not residual <= _MAX_RESIDUAL_RATIO * result.thresholds.tau:
        raise np.linalg.LinAlgError(
            f"the smallest singular triplets have a relative residual of {residual:.1e}: "
            "pass tol to accept it, or engine='lapack' to convert a to a dense array"
        )
    result = result._replace(spectrum=result.spectrum._replace(residual=residual))
    factors, scales, _, is_incomplete = add_placeholders(result, short.conj(), values, long)
    short, values, long = (field[0, -count:] for field in factors)

    thresholded = factors.values.copy()
    zero_null_values(thresholded, *scales, result.thresholds.noise)
    nullity, order = int(np.count_nonzero(thresholded == 0)), short.shape[1]
    # Otherwise the convention's null vectors depend on all the vectors that were not computed.
    has_canonical_nulls = not nullity or (
        long.shape[1] == order and nullity <= max(order - nullity, MAX_PIVOTED_NULL_VECTORS)
    )

    def build_outputs(diagnostics: Diagnostics) -> Outputs:
        S = rescale_values(setup, values)
        if not problem.has_vectors:
            return Outputs(None, S, None)
        if is_incomplete:
            flag_fragile(diagnostics, select_first_group(diagnostics))
        if not has_canonical_nulls:
            flag_fragile(diagnostics, diagnostics.codes == NULL)
        left, right = (short, long) if setup.is_transposed else (long, short)
        return Outputs(left.astype(problem.dtype).T, S, right.astype(problem.dtype))

    is_canonical = not problem.has_vectors or (has_canonical_nulls and not is_incomplete)
    return Candidate(factors, count, scales, result.thresholds, build_outputs, None, is_canonical)


def _compute_triplets(result: SearchResult) -> tuple[Array, Array, Array, float]:
    """Return the rows ``u``, the descending values, the rows ``v`` and the relative residual."""
    setup, short = result.setup, result.spectrum.vectors
    operator, workers = setup.probed.operator, setup.workers
    corrector = _Corrector(result)
    images = np.ascontiguousarray(operator.apply(short, workers))
    short = short - corrector.correct_rows(images)
    inverse_factor = np.linalg.inv(np.linalg.cholesky(short @ adjoint(short)))
    U, values, Wh = np.linalg.svd((inverse_factor @ images).T, full_matrices=False)
    short, long = (Wh.conj() @ inverse_factor) @ short, np.ascontiguousarray(U.T)

    corrector.correct_rows(long)
    is_noise = np.linalg.norm(long, axis=1) < _MIN_CORRECTED_NORM
    rng = np.random.default_rng(3)
    long[is_noise] = draw_random_rows(rng, int(is_noise.sum()), long.shape[1], long.dtype)
    for _ in range(2 if is_noise.any() else 0):
        corrector.correct_rows(long)
        long = _orthonormalize_rows(long)
    long = _orthonormalize_rows(long)

    residuals = (
        operator.apply(short, workers) - values[:, None] * long,
        operator.apply_adjoint(long.conj(), workers).conj() - values[:, None] * short,
    )
    residual = max(np.linalg.norm(x, axis=1).max() for x in residuals)
    return long, values, short, float(residual) / (-result.spectrum.min_value or 1)


def _orthonormalize_rows(rows: Array) -> Array:
    """Return the result of Gram-Schmidt on the rows, in order."""
    Q, triangle = np.linalg.qr(rows.T)
    return np.ascontiguousarray((Q * np.copysign(1.0, triangle.diagonal().real)).T)


class _Corrector:
    """Least-squares solves with ``A`` restricted to the complement of the search's vectors."""

    def __init__(self, result: SearchResult) -> None:
        setup, spectrum = result.setup, result.spectrum
        self._operator = setup.deflated_operator or DeflatedOperator(setup.probed.operator)
        self._vectors, self._workers = spectrum.vectors, setup.workers
        self._max_step_count = _MAX_STEP_RATIO * spectrum.step_count
        self._gram = self._restrict(lambda x: self._operator.apply_gram(x, self._workers))
        self._preconditioner = result.preconditioner and self._restrict(result.preconditioner)
        norm, largest = -spectrum.min_value, -spectrum.values[len(spectrum.vectors) - 1]
        # A badly scaled matrix determines its small components to much less than its norm.
        if largest < TAIL_THRESHOLD * norm:
            min_scale = setup.scale_estimator.compute_lower_bounds(norm)[0]
            norm = max(min_scale * norm, largest / TAIL_THRESHOLD)
        tol = setup.problem.options.tol or 0
        self._tolerance = max(
            max(16 * EPSILON, setup.probed.noise) * norm, -tol * spectrum.values[0]
        )

    def correct_rows(self, rows: Array) -> Array:
        """Subtract from each row its projection ``A z`` on the larger vectors, and return ``z``."""
        operator, workers = self._operator, self._workers
        total = np.zeros((len(rows), operator.shape[1]), rows.dtype)
        rows[:] = operator.project_left(rows, workers)
        if len(self._vectors) == operator.shape[1]:
            return total
        min_norms = EPSILON * np.linalg.norm(rows, axis=1)
        for _ in range(_MAX_CORRECTIONS):
            norms = np.linalg.norm(rows, axis=1)
            gradients = self._deflate(operator.apply_adjoint(rows.conj(), workers).conj())
            limits = self._tolerance * norms
            is_active = (np.linalg.norm(gradients, axis=1) > limits) & (norms > min_norms)
            if not is_active.any():
                break
            steps = np.array(list(map(self._solve, gradients[is_active], limits[is_active] / 2)))
            rows[is_active] -= operator.apply(steps, workers)
            total[is_active] += steps
        return total

    def _solve(self, gradient: Array, atol: float) -> Array:
        solution, _ = cg(
            self._gram,
            gradient,
            rtol=_CORRECTION_RTOL,
            atol=atol,
            maxiter=self._max_step_count,
            M=self._preconditioner,
        )
        return solution

    def _deflate(self, rows: Array) -> Array:
        return products.project_out_twice(self._vectors, rows, self._workers)

    def _restrict(self, apply: Callable[[Array], Array]) -> LinearOperator:
        order, dtype = self._vectors.shape[1], self._vectors.dtype
        return LinearOperator(
            (order, order), lambda x: self._deflate(apply(x.reshape(1, -1))), dtype=dtype
        )

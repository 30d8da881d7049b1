"""Candidates for the largest singular triplets, from the vectors of one side."""

import numpy as np

from steadysvd._core.factors import UNIT_SCALES, Factors, Scales, is_wide
from steadysvd._core.protocols import Candidate, Outputs
from steadysvd._core.results import Diagnostics
from steadysvd._core.tolerances import MIN_SCALE, REFINEMENT_SCALE, TAIL_THRESHOLD
from steadysvd._engines.lanczos.outputs import rescale_values, scatter_rows
from steadysvd._engines.lanczos.setup import SearchResult
from steadysvd._engines.refinement import refine_triplets
from steadysvd._utils.arrays import Array
from steadysvd.operators.products import apply_cholesky_qr

#: A residual changes no decision whose margin is this many times as large.
_MIN_MARGIN_RATIO = 8
#: The images of vectors with smaller relative values are too noisy for a Cholesky factorisation.
_MIN_CHOLESKY_VALUE = 1e-9


def create_values_candidate(result: SearchResult) -> Candidate:
    spectrum = result.spectrum
    values, scales = spectrum.values.copy(), UNIT_SCALES
    if values[spectrum.k - 1] < TAIL_THRESHOLD * values[0]:
        _, values, _, scales = _compute_triplets(result, needs_images=False)
    factors = Factors.from_one_side(np.empty((1, 0, 0)), values[None])

    def build_outputs(diagnostics: Diagnostics) -> Outputs:
        return Outputs(None, rescale_values(result.setup, values[: spectrum.k]), None)

    return Candidate(factors, spectrum.k, scales, result.thresholds, build_outputs)


def create_svd_candidate(result: SearchResult) -> Candidate:
    problem, spectrum = result.setup.problem, result.spectrum
    (m, n), dtype = problem.shape, problem.dtype
    count, (row_indices, column_indices) = spectrum.k, result.setup.support
    is_one_sided = problem.operation == "right_vectors"
    needs_images = result.setup.is_transposed or not is_one_sided
    ritz_vectors, values, images, scales = _compute_triplets(result, needs_images)
    left, right = (ritz_vectors, images) if result.setup.is_transposed else (images, ritz_vectors)
    if is_one_sided:
        factors = Factors.from_one_side(right[None], values[None])
    else:
        short, long = (left, right) if is_wide(problem.shape) else (right, left)
        factors = Factors(short[None], values[None], long[None])

    def build_outputs(diagnostics: Diagnostics) -> Outputs | None:
        residual = spectrum.residual
        is_accurate = residual < result.thresholds.tau
        if not (is_accurate or diagnostics.margin.min() > _MIN_MARGIN_RATIO * residual):
            return None
        U = None if is_one_sided else scatter_rows(left, count, row_indices, m, dtype).T
        Vh = scatter_rows(right, count, column_indices, n, dtype)
        next_value = float(values[count:].max(initial=0)) / result.setup.probed.factor
        return Outputs(U, rescale_values(result.setup, values[: spectrum.k]), Vh, next_value)

    is_canonical = not spectrum.is_incomplete
    return Candidate(
        factors, count, scales, result.thresholds, build_outputs, is_canonical=is_canonical
    )


def _compute_triplets(
    result: SearchResult, needs_images: bool
) -> tuple[Array, Array, Array, Scales]:
    """Return the Ritz vectors, the values, the normalised images and the scales.

    Vectors are rows, as in ``Vh`` and ``U.T``. Those of zero values are zero, to be filled in.
    """
    setup, spectrum = result.setup, result.spectrum
    operator, workers = setup.probed.operator, setup.workers
    values = spectrum.values.copy()
    rank = int(np.count_nonzero(values[: len(spectrum.vectors)] > 0))
    vectors = spectrum.vectors[:rank]
    ritz_vectors, images = vectors.conj(), np.empty((rank, 0), vectors.dtype)
    has_tail = rank and values[rank - 1] < TAIL_THRESHOLD * values[0]
    min_scale = setup.scale_estimator.compute_lower_bounds(values[0])[0] if has_tail else 1.0
    if has_tail and (min_scale < 1 or values[rank - 1] < _MIN_CHOLESKY_VALUE * values[0]):
        U, values[:rank], V = refine_triplets(
            operator.apply(vectors, workers).T[None],
            lambda U: operator.apply_adjoint(U[0].T.conj(), workers).conj().T[None],
            values[None, :rank],
            np.full(1, max(min_scale, MIN_SCALE) / REFINEMENT_SCALE * values[0]),
        )
        np.minimum.accumulate(values, out=values)
        ritz_vectors, images = np.ascontiguousarray(V[0].T.conj()), np.ascontiguousarray(U[0].T)
    elif needs_images and rank:
        images = np.ascontiguousarray(operator.apply(vectors, workers))
        apply_cholesky_qr(images, values[:rank], workers)
    elif needs_images:
        images = np.empty((0, operator.shape[0]), vectors.dtype)

    sides = [ritz_vectors, images]
    if setup.problem.operation == "right_vectors":
        sides[not setup.is_transposed] = images[:, :0].copy()
    scales = setup.scale_estimator.compute_scales(sides[0], values, sides[1], spectrum.k)
    if rank < spectrum.k:
        padding = (0, spectrum.k - rank), (0, 0)
        ritz_vectors, images = np.pad(ritz_vectors, padding), np.pad(images, padding)
    return ritz_vectors, values, images, scales

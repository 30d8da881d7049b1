"""The inverse operators, and the choice of a shift that is verified by its inertia."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from steadysvd._core.tolerances import GRAM_RCOND, TAU
from steadysvd._engines.lanczos.basis import KrylovBasis, RitzPairs
from steadysvd._engines.lanczos.criteria import Tolerances
from steadysvd._engines.lanczos.transforms import Transform, find_first
from steadysvd._utils.arrays import Array
from steadysvd.operators import products
from steadysvd.operators.factorization import factorize_general, factorize_hermitian
from steadysvd.operators.generalized import SparseCholesky
from steadysvd.operators.probes import draw_random_rows

#: A round always resolves Ritz values down to ``1 / _SAFE_RATIO`` of its largest, and never
#: below ``1 / _MAX_RATIO``. A drop by ``_GAP_RATIO`` ends it.
_SAFE_RATIO, _MAX_RATIO, _GAP_RATIO = 300, 1e6, 1e3
#: Round-off can make a Ritz value zero or negative, so it is raised to this relative size.
_MIN_RITZ_VALUE = 1e-40
#: The first and the least distance from the shift to an eigenvalue, relative to a typical row.
_FIRST_OFFSET, _MIN_OFFSET = 2.0**-36, 2.0**-42
#: A new shift must be this many times nearer to the next eigenvalue to repay its factorisation.
_MIN_SHIFT_GAIN = 8
_MIN_STEPS_PER_SHIFT, _LOOKAHEAD_COUNT = 10, 4
_MAX_FIRST_SHIFTS, _MAX_REFINEMENTS = 30, 4
#: The regularisation of the Gram operator, relative to a typical column. It bounds the inverse
#: so that the round-off of deflated null vectors does not hide the other values.
_REGULARIZATION = 2.0**-27
#: After this many steps, singular values that are large enough to square get a nonzero shift.
_MAX_UNSHIFTED_STEPS = 24
#: That needs the Gram matrix, which may have this multiple of the entries of the matrix.
_MAX_GRAM_FILL = 50


class ShiftRequiredError(Exception):
    """The smallest singular values are close together, and far from 0."""


class _InverseTransform(Transform):
    """A positive definite operator whose eigenvalues are the reciprocals of *distances*."""

    first_check_step = 3

    def count_resolvable(self, values: Array, floor: float) -> int:
        distances = self._compute_distances(values)
        is_after_gap = distances[1:] > _GAP_RATIO * distances[:-1]
        return 1 + find_first(is_after_gap | (values[1:] < floor))

    def count_dominant_negative(self, values: Array, required_count: int) -> int:
        return 0

    def _compute_distances(self, values: Array) -> Array:
        raise NotImplementedError

    @staticmethod
    def _invert_ritz_values(ritz: RitzPairs) -> Array:
        if not ritz.values[0] > 0:
            raise np.linalg.LinAlgError("the factorisation of the shifted matrix is inaccurate")
        return 1 / np.maximum(ritz.values, _MIN_RITZ_VALUE * ritz.values[0])

    @staticmethod
    def _orthonormalize_last(basis: KrylovBasis, count: int) -> None:
        """Orthonormalise the last ``count`` locked vectors, against all the earlier ones too."""
        earlier, rows = np.split(basis.locked_vectors, [basis.locked_count - count])
        products.project_out(earlier, rows, basis.workers)
        products.apply_cholesky_qr(rows, np.ones(count), basis.workers)


class ShiftInvertTransform(_InverseTransform):
    """The operator is ``(shift - M)^-1``, and the values are the largest eigenvalues of ``M``.

    ``M`` is ``matrix``, or its reduction by ``cholesky``, and ``apply_matrix`` multiplies by it.
    Every eigenvalue above the shift is locked, which the signs of the pivots confirm.
    """

    def __init__(
        self,
        matrix: Any,
        cholesky: SparseCholesky | None,
        apply_matrix: Callable[[Array], Array],
        tolerances: Tolerances,
        estimate: RitzPairs,
    ) -> None:
        super().__init__(self._solve, tolerances)
        self._matrix, self._cholesky, self._apply_matrix = matrix, cholesky, apply_matrix
        self._mass = (
            cholesky.matrix if cholesky else sparse.eye_array(matrix.shape[0], format="csr")
        )
        row_sums, masses = abs(matrix) @ np.ones(matrix.shape[0]), self._mass.diagonal().real
        self._typical_norm = float(np.median((row_sums / masses)[row_sums > 0]))
        diagonal = matrix.diagonal().real
        gershgorin_bound = float(((row_sums - np.abs(diagonal) + diagonal) / masses).max())
        bounds = [gershgorin_bound] if not cholesky or cholesky.is_diagonal else []
        if not any(map(self._try_shift, self._iter_first_shifts(estimate, bounds))):
            raise np.linalg.LinAlgError("no shift gave a definite factorisation of a")
        #: An estimate of the next eigenvalue, and how far above it to try the next shift.
        self._planned_shift: tuple[float, float] | None = None
        self._min_step_count = _MIN_STEPS_PER_SHIFT

    def estimate_cost(self, block_size: int) -> float:
        cost = self._solver.estimate_cost(block_size)
        return cost + (self._cholesky.estimate_cost(block_size) if self._cholesky else 0)

    def convert_ritz_pairs(self, ritz: RitzPairs) -> tuple[Array, Array]:
        distances = self._invert_ritz_values(ritz)
        return self._shift - distances, ritz.residuals * distances**2

    def compute_floor(self, values: Array, missing_count: int) -> float:
        # The round-off of the largest Ritz value moves another by eps * distance**2 / nearest.
        nearest = self._shift - values[0]
        max_distance = math.sqrt(nearest * self.tolerances.compute_unit(values[0]))
        return self._shift - min(max(max_distance, _SAFE_RATIO * nearest), _MAX_RATIO * nearest)

    def get_resolution_unit(self, values: Array) -> float:
        return self._shift - values[-1]

    def plan_new_round(
        self, values: Array, residuals: Array, converged_count: int, required_count: int, step: int
    ) -> bool:
        # The rate of convergence depends on the gap to the values after those required.
        last_index = max(required_count, converged_count + 1) + _LOOKAHEAD_COUNT
        if step < self._min_step_count or last_index >= len(values):
            return False
        value = values[converged_count]
        spread = value - values[last_index]
        offset = max(
            2 * residuals[converged_count], spread / 8, _MIN_OFFSET * self._get_size(value)
        )
        if _MIN_SHIFT_GAIN * max(offset, spread) > self._shift - value:
            return False
        self._planned_shift = value, offset
        return True

    def start_round(self, basis: KrylovBasis, locked_values: Array, next_value: float) -> None:
        if not self._planned_shift:
            return
        (value, offset), self._planned_shift = self._planned_shift, None
        while 2 * offset < self._shift - value:
            larger_count = int(np.count_nonzero(locked_values > value + offset))
            if self._try_shift(value + offset, larger_count):
                return
            offset *= _MIN_SHIFT_GAIN
        self._min_step_count *= 2

    def finish_round(
        self, basis: KrylovBasis, values: Array, is_verified: bool
    ) -> tuple[Array, float]:
        """Refine by inverse iteration and a Rayleigh-Ritz step, both with the matrix itself."""
        rows = basis.locked_vectors[-len(values) :]
        residuals = self._apply_matrix(rows) - values[:, None] * rows
        for _ in range(_MAX_REFINEMENTS if self._is_indefinite else 1):
            rows += self._solve(residuals)
            self._orthonormalize_last(basis, len(values))
            images = self._apply_matrix(rows)
            values, rotation = np.linalg.eigh(rows.conj() @ images.T)
            values, rotation = values[::-1], rotation.T[::-1].copy()
            rows[:] = rotation @ rows
            residuals = rotation @ images - values[:, None] * rows
            self.tolerances.update_range(values[0], values[-1])
            residual = math.sqrt(np.vecdot(residuals, residuals).real.max())
            if residual <= TAU / 16 * self.tolerances.norm:
                break
        return values, residual

    def _compute_distances(self, values: Array) -> Array:
        return self._shift - values

    def _get_size(self, value: float) -> float:
        """Return the size of the entries of the matrix shifted by ``value``."""
        return self._typical_norm + abs(value)

    def _iter_first_shifts(self, estimate: RitzPairs, bounds: list[float]) -> Iterator[float]:
        """Yield ascending shifts, from just above the Ritz value until they exceed the spectrum."""
        value = estimate.values[0]
        offset = max(2 * estimate.residuals[0], _FIRST_OFFSET * self._get_size(value))
        # A semidefinite matrix is the common case.
        if value <= _FIRST_OFFSET * self.tolerances.norm:
            bounds = [*bounds, 0.0]
        shifts = [x + _FIRST_OFFSET * self._get_size(x) for x in bounds]
        yield from sorted(shifts + [value + offset * 4**i for i in range(_MAX_FIRST_SHIFTS)])

    def _try_shift(self, shift: float, larger_count: int = 0) -> bool:
        """Adopt ``shift`` if exactly ``larger_count`` eigenvalues exceed it."""
        factors = factorize_hermitian(shift * self._mass - self._matrix)
        if factors is None or np.count_nonzero(factors.pivots < 0) != larger_count:
            return False
        self._shift, self._solver = shift, factors.create_solver()
        self._is_indefinite = larger_count > 0
        return True

    def _solve(self, x: Array) -> Array:
        if not self._cholesky:
            return self._solver.solve(x)
        return self._cholesky.apply_adjoint(self._solver.solve(self._cholesky.apply(x)))


class InverseGramTransform(_InverseTransform):
    """The operator is ``(A^H A + delta^2)^-1``, and the values are ``-hypot(s, delta)``.

    It solves with ``[[delta, A], [A^H, -delta]]``, so the condition number is not squared.
    A square matrix that is far from singular is factorised alone, with ``delta`` 0.
    """

    is_one_sided = False

    def __init__(self, matrix: Any, tolerances: Tolerances) -> None:
        super().__init__(self._solve, tolerances)
        self._row_count, column_count = matrix.shape
        row_sizes = np.diff(matrix.tocsr().indptr).astype(float)
        self._may_square = row_sizes @ row_sizes <= _MAX_GRAM_FILL * matrix.nnz
        self.delta = _REGULARIZATION * tolerances.median_norm
        if self._row_count == column_count and self._try_square_factors(matrix):
            self.delta = 0.0
            return
        upper, lower = (self.delta * sparse.eye_array(size) for size in matrix.shape)
        solver = factorize_general(sparse.block_array([[upper, matrix], [matrix.T.conj(), -lower]]))
        if solver is None:
            raise np.linalg.LinAlgError("the augmented matrix of a is singular")
        self._solver = solver

    def estimate_cost(self, block_size: int) -> float:
        return self._solver.estimate_cost(block_size) * (1 if self.delta else 2)

    def convert_ritz_pairs(self, ritz: RitzPairs) -> tuple[Array, Array]:
        roots = np.sqrt(self._invert_ritz_values(ritz))
        return -roots, ritz.residuals * roots**3 / 2

    def compute_floor(self, values: Array, missing_count: int) -> float:
        return values[0] * math.sqrt(_SAFE_RATIO)

    def get_resolution_unit(self, values: Array) -> float:
        return -values[-1]

    def plan_new_round(
        self, values: Array, residuals: Array, converged_count: int, required_count: int, step: int
    ) -> bool:
        is_slow = step >= _MAX_UNSHIFTED_STEPS and not converged_count
        if is_slow and self._may_square and -values[0] > GRAM_RCOND * self.tolerances.norm:
            raise ShiftRequiredError
        return False

    def finish_round(
        self, basis: KrylovBasis, values: Array, is_verified: bool
    ) -> tuple[Array, float]:
        """Refine by inverse iteration. The residuals are measured once both sides are known."""
        self._may_square &= -values[0] > GRAM_RCOND * self.tolerances.norm
        earlier, rows = np.split(basis.locked_vectors, [basis.locked_count - len(values)])
        rows[:] = self._solve(rows) * values[:, None] ** 2
        products.project_out(earlier, rows, basis.workers)
        self._orthonormalize_last(basis, len(values))
        return values, 0.0

    def _compute_distances(self, values: Array) -> Array:
        return values**2

    def _try_square_factors(self, matrix: Any) -> bool:
        """Adopt the factors of ``matrix`` itself if its least value is above ``delta``."""
        if (solver := factorize_general(matrix)) is None:
            return False
        self._solver, adjoint_solver = solver, solver.create_adjoint()
        x = draw_random_rows(np.random.default_rng(0), 1, self._row_count, matrix.dtype)
        with np.errstate(all="ignore"):
            x = adjoint_solver.solve(x)
            return bool(self.delta * np.linalg.norm(solver.solve(x / np.linalg.norm(x))) < 1)

    def _solve(self, x: Array) -> Array:
        if not self.delta:
            return self._solver.solve(self._solver.create_adjoint().solve(x))
        padded = np.zeros((len(x), self._row_count + x.shape[1]), x.dtype)
        padded[:, self._row_count :] = x
        return self._solver.solve(padded)[:, self._row_count :] * (-1 / self.delta)

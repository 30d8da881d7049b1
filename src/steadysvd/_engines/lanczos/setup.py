"""The preparation of one matrix, which the Lanczos and the shift-invert engines share."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadysvd._core.problem import Problem
from steadysvd._core.protocols import Context
from steadysvd._core.tolerances import EPSILON, TAU, Thresholds, compute_thresholds
from steadysvd._engines.lanczos.cost_model import CostModel
from steadysvd._engines.lanczos.criteria import StoppingCriteria, Tolerances
from steadysvd._engines.lanczos.iteration import Spectrum
from steadysvd._engines.lanczos.scaling import ScaleEstimator
from steadysvd._utils import parallel
from steadysvd._utils.arrays import Array, get_double_dtype
from steadysvd.operators import Operator, as_operator
from steadysvd.operators.base import Support
from steadysvd.operators.deflated import DeflatedOperator
from steadysvd.operators.probes import (
    ProbeResult,
    draw_random_rows,
    probe_gram,
    probe_hermitian,
    scale_operator,
)

if TYPE_CHECKING:
    from steadysvd.operators.generalized import SparseCholesky

#: Errors that a result in single and in double precision cannot represent.
SINGLE_ROUNDING, DOUBLE_ROUNDING = 3e-8, 4 * EPSILON
#: Partial pivoting gives the factors about this many times the cost.
_PIVOTING_COST_RATIO = 4


class SearchSetup:
    """The operator to search, and what follows from it. Costly parts are computed on demand."""

    def __init__(self, problem: Problem, a: Any, context: Context, engine: str) -> None:
        self.problem, self._a, self._b = problem, a, context.b
        options, operator = problem.options, as_operator(a)
        self.workers, self.dtype = options.workers, get_double_dtype(problem.dtype)
        self.count = options.k or min(problem.shape)
        self.min_count = 1 if options.energy else self.count
        self.is_smallest = options.which == "smallest"
        self.is_smallest_svd = self.is_smallest and not problem.is_hermitian
        self.dense_cost = context.estimate_dense_cost(operator, self.min_count)
        self.support = Support()
        if not (problem.is_generalized or self.is_smallest_svd):
            # The convention takes null vectors from the first and last empty rows and columns.
            operator, self.support = operator.trim_empty(self.min_count + 1, problem.is_hermitian)
        #: The search is of ``A A^H``, and its vectors are those of ``U``.
        self.is_transposed = self._prefers_left_vectors(operator)
        #: The matrix within ``support``, or its transpose, before any check or scaling.
        self.operator = operator.T if self.is_transposed else operator
        # A small block needs fewer products in total, which dominates for one or two values.
        block_size = self.operator.block_size
        self.block_size = 2 if self.count <= 2 and block_size <= 4 else block_size
        #: The engine that should run next. Each engine sets it when it passes the problem on.
        self.next_engine = engine
        #: The operator of the last search for singular values, with what that search deflated.
        self.deflated_operator: DeflatedOperator | None = None
        self.may_factorize = (
            problem.storage == "sparse" and bool(options.k) and options.engine != "lanczos"
        )

    @cached_property
    def _probed_input(self) -> ProbeResult:
        if self.problem.is_hermitian:
            return probe_hermitian(self.operator, self._a, self.workers)
        return probe_gram(self.operator, self.block_size, self.workers)

    @cached_property
    def probed(self) -> ProbeResult:
        """The checked and scaled operator; for a generalised problem, its reduction."""
        probed = self._probed_input
        if self.cholesky is None:
            return probed
        from steadysvd.operators.generalized import ReducedOperator

        x = draw_random_rows(np.random.default_rng(1), 1, self.operator.shape[1], self.dtype)
        reduced = ReducedOperator(probed.operator, self.cholesky)
        operator, factor, _ = scale_operator(reduced, x, self.workers)
        if not 0 < probed.factor * factor < math.inf:
            raise ValueError("the eigenvalues are outside the range of float64: scale a or b")
        return ProbeResult(operator, probed.factor * factor, probed.noise)

    @cached_property
    def cholesky(self) -> "SparseCholesky | None":
        if self._b is None:
            return None
        from steadysvd.operators.generalized import SparseCholesky

        return SparseCholesky(self._b, self.dtype)

    @cached_property
    def thresholds(self) -> Thresholds:
        tau = max(self.problem.options.tau, TAU, 4 * self.probed.noise)
        return compute_thresholds(tau, self.problem.shape)

    @cached_property
    def scale_estimator(self) -> ScaleEstimator:
        shape = self.problem.shape[:: -1 if self.is_transposed else 1]
        return ScaleEstimator(self.probed.operator, shape, self.problem)

    @cached_property
    def hermitian_matrix(self) -> Any:
        """The matrix to factorise: the signed and scaled ``A``, or ``[[0, A], [A^H, 0]]``."""
        from scipy.sparse import block_array

        operator = self._probed_input.operator
        matrix = operator.toarray() if operator.is_dense else operator.to_sparse()
        matrix = matrix.astype(self.dtype, copy=False)
        if not self.problem.is_hermitian:
            return block_array([[None, matrix], [matrix.T.conj(), None]], format="csr")
        factor = self.probed.factor / self._probed_input.factor * (-1 if self.is_smallest else 1)
        return matrix if factor == 1 else matrix * factor

    @cached_property
    def factorization_cost(self) -> float:
        from steadysvd.operators.factorization import estimate_factorization_cost

        matrix = self.hermitian_matrix
        if not matrix.data.any():
            return math.inf
        if self.cholesky and not self.cholesky.is_diagonal:
            matrix = abs(matrix) + abs(self.cholesky.matrix)
        ratio = _PIVOTING_COST_RATIO if self.is_smallest_svd else 1
        return ratio * estimate_factorization_cost(matrix)

    @cached_property
    def min_factorization_cost(self) -> float:
        """A rough lower bound, under which ``factorization_cost`` is not worth computing."""
        order, entry_count = self.operator.shape[0], self._a.nnz
        if not self.problem.is_hermitian:
            order, entry_count = sum(self.operator.shape), 2 * entry_count
        return 1e-3 + 0.2e-6 * order + 10e-9 * entry_count**2 / order

    def apply_signed(self, x: Array) -> Array:
        """Return each row times the operator whose largest eigenvalues are requested."""
        operator = self.probed.operator
        apply = operator.apply if self.problem.is_hermitian else operator.apply_gram
        product = apply(x, self.workers)
        return np.negative(product, out=product) if self.is_smallest else product

    def create_cost_model(self, operator: Operator) -> CostModel:
        divisor = 2 if self.problem.is_hermitian else 1
        return CostModel(
            lambda size: operator.estimate_cost(size) / divisor, operator.shape[1], self.dtype
        )

    def create_tolerances(self, exponent: int = 1) -> Tolerances:
        rtol = max(self.thresholds.rtol, 4 * self.problem.input_epsilon)
        return Tolerances(rtol, self.thresholds.noise, self.scale_estimator, exponent)

    def create_criteria(self, precision: float) -> StoppingCriteria:
        """Return the criteria for a result in double precision, without a cost limit."""
        options = self.problem.options
        return StoppingCriteria(
            k=self.count,
            energy=(options.energy, self.probed.operator.norm()) if options.energy else None,
            # The smallest singular values are computed from their vectors.
            has_vectors=self.problem.has_vectors or self.is_smallest_svd,
            precision=max(precision, self.probed.noise),
            tol=(options.tol or 0) / 2,
            rounding=DOUBLE_ROUNDING,
            get_max_cost=lambda _: math.inf,
        )

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        """Limit BLAS to one thread, unless another library's products may want more."""
        is_limited = self.operator.has_exact_products or self.workers == 1
        return parallel.limit_blas_threads() if is_limited else nullcontext()

    def _prefers_left_vectors(self, operator: Operator) -> bool:
        m, n = operator.shape
        if self.problem.is_hermitian or self.is_smallest:
            return m < n
        return n / operator.max_gram_aspect > m / operator.T.max_gram_aspect


class SearchResult(NamedTuple):
    setup: SearchSetup
    #: For the smallest components, the values are negated.
    spectrum: Spectrum
    #: The search stopped at errors that single precision cannot represent.
    is_relaxed: bool = False
    #: For the smallest singular values, an approximate inverse of ``A^H A`` that takes rows.
    preconditioner: Any = None

    @property
    def thresholds(self) -> Thresholds:
        """The convention's thresholds, with ``tau`` raised above the residual."""
        thresholds, tol = self.setup.thresholds, self.setup.problem.options.tol or 0
        # Raising rtol as well would merge components that the iteration has separated.
        residual = 0 if self.is_relaxed else self.spectrum.residual
        return thresholds._replace(tau=max(thresholds.tau, tol, 2 * residual))


def get_setup(problem: Problem, a: Any, context: Context, engine: str) -> SearchSetup:
    """Return the set-up of this call, creating it for the first engine that asks."""
    if SearchSetup not in context.cache:
        context.cache[SearchSetup] = SearchSetup(problem, a, context, engine)
    return context.cache[SearchSetup]

"""The contracts between the executor and the engines. No engine applies the convention."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from steadysvd._core.factors import Factors, Scales
from steadysvd._core.problem import Problem
from steadysvd._core.results import Diagnostics
from steadysvd._core.tolerances import Thresholds
from steadysvd._utils.arrays import Array


class BatchEngine(Protocol):
    """A solver for dense matrices in memory."""

    def __call__(self, batch: Array, factors: Factors, /) -> Array | None:
        """Fill ``factors`` and return the indices of any matrices that the next step must solve.

        ``batch`` is finite, C-contiguous and in double precision. The values must descend and be
        accurate to a small multiple of ``EPSILON * S[0]``, and the short vectors must be
        orthonormal. Signs are arbitrary, and so are the long vectors of values at or under
        ``Thresholds.noise``, provided that they are finite.
        """


class Outputs(NamedTuple):
    """Results in the caller's layout and type. What the operation does not give is None.

    For ``eigh``, ``S`` holds the ascending eigenvalues and ``U`` the eigenvectors.
    """

    U: Any
    S: Any
    Vh: Any
    #: After an iterative solve, an estimate of the largest value that was left out.
    next_value: float | None = None


class Candidate(NamedTuple):
    """One matrix's requested components, ready for the convention."""

    #: A batch of one. It has the whole group of the last requested component, and the next value.
    #: The smallest components come last, after placeholders for the larger values. Their null
    #: vectors span the null spaces.
    factors: Factors
    component_count: int
    scales: Scales
    thresholds: Thresholds
    #: Called after the convention has changed ``factors``. None asks for the next candidate.
    build_outputs: Callable[[Diagnostics], Outputs | None]
    #: The scores of long vectors that are not in ``factors``.
    long_scores: Array | None = None
    #: False if the convention depends on vectors that were not computed.
    is_canonical: bool = True
    #: For a generalised problem, replaces each vector ``y`` in ``factors`` with ``x``.
    back_transform: Callable[[], None] | None = None


class ProductCost(Protocol):
    """What the planner needs to know of an operator."""

    is_dense: bool
    has_exact_products: bool

    def estimate_cost(self, block_size: int) -> float: ...


class DenseCost(NamedTuple):
    """The modelled seconds of the dense engines: infinite if they should not run."""

    #: They could run, because a dense copy of the matrix is affordable.
    is_feasible: bool
    for_flat_spectrum: float
    for_steep_spectrum: float


class Context(NamedTuple):
    """What the executor provides to an engine for one large matrix."""

    #: Solves a small dense problem as far as the scales, without the convention.
    solve_dense: Callable[[Problem, Array], tuple[Factors, Scales]]
    #: The cost of the steps after an iteration, given the operator and the component count.
    estimate_dense_cost: Callable[[ProductCost, int], DenseCost]
    #: The work that one step of this call leaves for later steps.
    cache: dict[Any, Any]
    #: The array to write ``U`` to, if the caller gave one.
    out: Array | None = None
    #: The sparse matrix of a generalised problem.
    b: Any = None


class MatrixEngine(Protocol):
    """A solver for one matrix that it reads by products or by blocks of rows."""

    def __call__(self, problem: Problem, a: Any, context: Context, /) -> Iterator[Candidate]:
        """Yield candidates until one gives outputs. If none does, the next step runs."""

"""What is to be solved, and the plan for it. Neither holds or reads a matrix entry."""

from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np

from steadysvd._core.options import ITERATIVE_ENGINES, Options
from steadysvd._core.tolerances import Thresholds, compute_thresholds, get_noise_epsilon
from steadysvd._core.validation import get_result_dtype, is_dask, is_sparse
from steadysvd._utils.arrays import DType, get_double_dtype

#: ``right_vectors`` is ``S`` and ``Vh`` without ``U``, with ``V`` oriented as eigenvectors are.
type Operation = Literal["svd", "svdvals", "right_vectors", "eigh", "eigvalsh"]
type Storage = Literal["dense", "sparse", "operator", "dask", "device"]


class Problem(NamedTuple):
    """A hashable description of one call."""

    operation: Operation
    shape: tuple[int, ...]
    #: The type of the result's vectors.
    dtype: DType
    storage: Storage
    options: Options
    #: ``U`` is written to an array that the caller supplies, which may be on disk.
    has_out: bool = False
    #: The eigenproblem is ``a x = w b x``.
    is_generalized: bool = False
    #: False skips the convention's signs and bases, for outputs that do not depend on them. Null
    #: values are still 0, but their vectors are arbitrary finite numbers.
    is_canonical: bool = True
    #: Whether the solution needs diagnostics.
    has_diagnostics: bool = True
    #: The epsilon of the original data, if that differs from what ``dtype`` implies.
    data_epsilon: float | None = None
    #: The matrix is a factor with the same Gram matrix as one with this many rows.
    summarized_rows: int | None = None
    #: Select the engine as for a batch of this size, so that chunks of a stream all get the same.
    planned_batch_size: int | None = None
    #: With ``device`` storage, the type of a tensor's device, or ``"jax"``.
    device: str | None = None

    @property
    def is_hermitian(self) -> bool:
        return self.operation in ("eigh", "eigvalsh")

    @property
    def has_vectors(self) -> bool:
        return self.operation not in ("svdvals", "eigvalsh")

    @property
    def input_epsilon(self) -> float:
        """The epsilon behind the convention's ``input_noise``."""
        return get_noise_epsilon(self.dtype) if self.data_epsilon is None else self.data_epsilon

    @property
    def thresholds(self) -> Thresholds:
        shape = self.summarized_rows or self.shape[-2], self.shape[-1]
        return compute_thresholds(self.options.tau, shape)

    def with_all_components(self) -> "Problem":
        """Return the problem without ``k``, for the engines that do not iterate."""
        engine = "lapack" if self.options.engine in ITERATIVE_ENGINES else self.options.engine
        options = self.options._replace(k=None, which="largest", engine=engine)
        return self._replace(options=options, has_out=False)

    def with_double_results(self) -> "Problem":
        """Return the problem with the same decisions, but with results in double precision."""
        return self._replace(dtype=get_double_dtype(self.dtype), data_epsilon=self.input_epsilon)


def create_problem(operation: Operation, a: Any, options: Options, **details: Any) -> Problem:
    """Describe ``operation`` on the output of ``as_matrix_input``, with validated ``options``."""
    storage: Storage = "dense"
    if not isinstance(a, np.ndarray):
        storage = "sparse" if is_sparse(a) else "dask" if is_dask(a) else "operator"
    dtype = get_result_dtype(np.dtype(a.dtype))
    return Problem(operation, tuple(a.shape), dtype, storage, options, **details)


class Step(NamedTuple):
    """One engine of a plan."""

    engine: str
    reason: str
    #: The engine computes only the leading components, and leaves close calls to the next step.
    is_partial: bool = False


class Plan(NamedTuple):
    """The engines that a call tries, in order. ``str(plan)`` names each and says why.

    Attributes
    ----------
    problem : Problem
        The operation, shape, type and options.
    steps : tuple of Step
        Each has an ``engine`` and a ``reason``. A matrix that one engine cannot solve to full
        accuracy passes to the next.
    chunk_size : int
        The number of matrices that a thread solves at a time.

    Examples
    --------
    >>> import numpy as np, steadysvd as ss
    >>> [step.engine for step in ss.explain_plan(np.ones((100, 3, 3))).steps]
    ['jacobi', 'lapack']
    """

    problem: Problem
    steps: tuple[Step, ...]
    chunk_size: int = 1

    def __str__(self) -> str:
        operation, shape, dtype, storage, *_ = self.problem
        title = f"{operation} of {storage} {' x '.join(map(str, shape))}, {dtype}"
        lines = (f"{i}. {step.engine}: {step.reason}" for i, step in enumerate(self.steps, 1))
        return "\n".join([title, *lines])


class ExecutionInfo(NamedTuple):
    """How a result was computed. ``str(info)`` gives the plan and the counts.

    Attributes
    ----------
    plan : Plan
        The engines in the order in which they were tried.
    step_counts : tuple of int
        The number of matrices that each step of the plan solved.
    refined_count : int
        The number of badly scaled matrices whose small components were solved again.

    Examples
    --------
    >>> import numpy as np, steadysvd as ss
    >>> ss.svd(np.ones((100, 3, 3))).info.solved_counts
    {'jacobi': 100}
    """

    plan: Plan
    step_counts: tuple[int, ...]
    refined_count: int = 0

    @property
    def solved_counts(self) -> dict[str, int]:
        """The number of matrices that each engine solved, for those that solved any."""
        counts: dict[str, int] = {}
        for step, count in zip(self.plan.steps, self.step_counts, strict=False):
            if count:
                counts[step.engine] = counts.get(step.engine, 0) + count
        return counts

    @property
    def engine(self) -> str:
        """The engine that solved the most matrices."""
        return self.plan.steps[self.step_counts.index(max(self.step_counts))].engine

    def __str__(self) -> str:
        counts = [f"{count:,} by {engine}" for engine, count in self.solved_counts.items()]
        refined = [f"{self.refined_count:,} refined"] if self.refined_count else []
        return f"{self.plan}\nmatrices solved: {', '.join(counts + refined) or 0}"


def merge_execution_info(infos: list[ExecutionInfo]) -> ExecutionInfo:
    """Return the totals of several calls, with every step that any of them planned."""
    counts: Counter[Step] = Counter()
    for info in infos:
        counts.update(dict(zip(info.plan.steps, info.step_counts, strict=True)))
    plan = infos[0].plan._replace(steps=tuple(counts))
    return ExecutionInfo(plan, tuple(counts.values()), sum(info.refined_count for info in infos))

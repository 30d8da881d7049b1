"""Run a problem's plan: each engine in turn, then the convention and the truncation."""

from functools import partial
from importlib import import_module
from typing import Any

from steadysvd._convention.canonical import apply_convention
from steadysvd._convention.trailing import apply_convention_to_trailing
from steadysvd._core.problem import ExecutionInfo, Plan, Problem
from steadysvd._core.protocols import Candidate, Context, MatrixEngine
from steadysvd._core.results import Diagnostics, Solution, allocate_diagnostics
from steadysvd._core.validation import as_finite_array, is_sparse, to_dense
from steadysvd._kernels.scales import zero_null_values
from steadysvd._pipeline import planner
from steadysvd._pipeline.batch import get_batch_executor
from steadysvd._pipeline.dense import solve_dense
from steadysvd._pipeline.hermitian import orient_generalized_vectors, symmetrize
from steadysvd._utils.arrays import Array, get_double_dtype, get_real_dtype


def execute(problem: Problem, a: Any, b: Any = None, out: Array | None = None) -> Solution:
    """Solve ``problem`` for the matrix or batch ``a``.

    ``b`` is the finite Hermitian matrix of a generalised problem, whose ``a`` is the same. A
    sparse ``b`` goes with a sparse or implicit ``a``, and neither need have been checked. An
    engine may write ``U`` to ``out``; the solution's ``U`` shows whether it did.
    """
    if problem.options.which == "smallest":
        return _execute_smallest(problem, a, b)
    executor = get_batch_executor(problem)
    if executor.first_step_index and (solution := run_matrix_engines(executor.plan, a, out, b=b)):
        return solution
    if is_sparse(b):
        a, b = (symmetrize(as_finite_array(x, name), name) for x, name in ((a, "a"), (b, "b")))
    elif problem.storage != "dense":
        is_operator = problem.storage == "operator"
        a = to_dense(a, get_double_dtype(problem.dtype) if is_operator else None)
    return executor.solve(a, b)


def _execute_smallest(problem: Problem, a: Any, b: Any) -> Solution:
    """Return the smallest components: computed alone, or as copies of part of the full result."""
    plan, count = planner.create_plan(problem), problem.options.k or 0
    if solution := run_matrix_engines(plan, a, engines=planner.SMALLEST_ENGINES, b=b):
        return solution
    U, S, Vh, _, diagnostics, info = execute(problem.with_all_components(), a, b)
    trailing = slice(S.shape[-1] - count, None)
    selection = slice(count) if problem.is_hermitian else trailing
    skipped_counts = (0,) * (len(plan.steps) - len(info.step_counts))
    return Solution(
        None if U is None else U[..., selection].copy(),
        S[..., selection].copy(),
        None if Vh is None else Vh[..., selection, :].copy(),
        None,
        diagnostics and diagnostics[..., trailing],
        info._replace(plan=plan, step_counts=skipped_counts + info.step_counts),
    )


def run_matrix_engines(
    plan: Plan,
    a: Any,
    out: Array | None = None,
    engines: tuple[str, ...] = planner.MATRIX_ENGINES,
    b: Any = None,
) -> Solution | None:
    """Run the steps that need no dense copy of ``a``. Return None if none of them solves it."""
    problem = plan.problem
    context = Context(solve_dense, partial(planner.estimate_dense_cost, problem), {}, out, b)
    for index, step in enumerate(plan.steps):
        if step.engine not in engines:
            break
        for candidate in _load_matrix_engine(step.engine)(problem, a, context):
            diagnostics = _canonicalize_candidate(problem, candidate)
            if outputs := candidate.build_outputs(diagnostics):
                counts = tuple(int(i == index) for i in range(len(plan.steps)))
                return Solution(*outputs, diagnostics, ExecutionInfo(plan, counts))
    return None


def _load_matrix_engine(name: str) -> MatrixEngine:
    """Import an engine on first use, since SciPy's sparse matrices are slow to load."""
    return import_module(f"steadysvd._engines.{name}.engine").iter_candidates


def _canonicalize_candidate(problem: Problem, candidate: Candidate) -> Diagnostics:
    factors, count, scales, thresholds, _, long_scores, _, back_transform = candidate
    is_smallest, is_signed = problem.options.which == "smallest", problem.is_hermitian
    stop = factors.values.shape[1] if is_smallest else count
    shape = 1, stop if problem.has_vectors else 0
    diagnostics = allocate_diagnostics(shape, thresholds.tau, get_real_dtype(problem.dtype))
    if not problem.has_vectors:
        if not is_signed:
            zero_null_values(factors.values, *scales, thresholds.noise)
    elif is_smallest and not is_signed:
        apply_convention_to_trailing(factors, scales, thresholds, diagnostics)
    else:
        apply_convention(factors, stop, scales, thresholds, diagnostics, is_signed, long_scores)
    if back_transform:
        back_transform()
        orient_generalized_vectors(factors, scales, diagnostics)
    return diagnostics[0, stop - count :]

"""Every choice of algorithm. It rests on shape, type and options, never on entries or timings."""

import math
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from steadysvd._core.options import ITERATIVE_ENGINES
from steadysvd._core.problem import Plan, Problem, Step
from steadysvd._core.protocols import DenseCost, ProductCost
from steadysvd._core.tolerances import TAU
from steadysvd._kernels.lanes import SIMD_WIDTH
from steadysvd._pipeline import device_planner
from steadysvd._utils import parallel

#: The engines that read one matrix by products or blocks of rows, and never hold a copy of it.
MATRIX_ENGINES = (*ITERATIVE_ENGINES, "tall")
#: The engines that can compute the smallest components alone.
SMALLEST_ENGINES = (*ITERATIVE_ENGINES, "subset")

#: Up to 8 x 8, Jacobi is quick even with its lanes empty, so it runs whatever the batch's size.
_JACOBI_MAX_UNBATCHED_WORK = 8**3
_JACOBI_MIN_BATCH_SIZE = 12
_JACOBI_MAX_ORDER, _JACOBI_MAX_COMPLEX_OR_HERMITIAN_ORDER = 20, 12
#: The compiled engines' workspaces must stay in the second-level cache.
_JACOBI_MAX_ENTRIES, _QR_MAX_ENTRIES = 1 << 9, 1 << 15
_QR_MAX_ORDER, _QR_MAX_ORDER_WITHOUT_VECTORS = 96, 56
_GRAM_MIN_ORDER_WITHOUT_VECTORS = 160
#: LAPACK solves a complex eigenproblem hardly faster than a square complex SVD.
_GRAM_MIN_COMPLEX_ASPECT = 1.25
#: A smaller matrix, or a larger fraction of the components, is quicker decomposed in full. The
#: partial solver has one thread, so it does not pay for one large matrix either.
_PARTIAL_MIN_ENTRIES, _PARTIAL_MAX_FRACTION, _PARTIAL_UNBATCHED_ORDERS = 2500, 1 / 6, range(80, 401)
_LANCZOS_MIN_ORDER = 64
#: From this order, and this multiple of ``k``, a subset is quicker than a full ``eigh``.
_SUBSET_MIN_ORDER, _SUBSET_MIN_ORDER_RATIO = 300, 16
#: The Gram engine gives all of the long side in fewer passes, while the matrix is in cache.
_TALL_MIN_ENTRIES, _TALL_MIN_ENTRIES_WITH_ALL_VECTORS, _TALL_MIN_ASPECT = 1 << 16, 1 << 22, 24
#: The batch engines hold several copies of a matrix, which a larger one cannot afford.
_MAX_COPIED_ENTRIES = 1 << 25
#: A sparse matrix or an operator is converted to a dense array only if it has at most this many
#: entries, or this multiple of the entries of the result.
_MAX_DENSIFIED_ENTRIES, _MAX_DENSIFIED_GROWTH = 1 << 23, 6
#: Past this order no dense engine fits in the memory of an ordinary machine.
_MAX_DENSE_ORDER = 1 << 14
#: Between these sizes each thread gets a few chunks, to keep all of them busy to the end.
_MIN_CHUNK_WORK, _MAX_CHUNK_ENTRIES, _CHUNKS_PER_THREAD = 1 << 14, 1 << 16, 4
#: Up to this many entries, one call of LAPACK takes less time than the pipeline's own steps.
_DIRECT_MAX_ENTRIES = 4096
#: Smaller matrices are faster by Jacobi's method than by a Gram shortcut, unless they are long.
_SHORTCUT_MIN_ORDER, _SHORTCUT_MIN_LONG_ENTRIES = 33, 8192
#: A smaller matrix does not repay the check on a norm of order under 2, unless it is long.
_SHORTCUT_MIN_CHECKED_ORDER = 140
#: Smaller frames of a track are quicker decomposed in full, side by side, than by iteration.
_FRAME_ITERATION_MIN_ORDER = 300
#: Larger matrices would wake the threads of SciPy's BLAS, which compete with those of NumPy's.
MAX_COMPILED_EIG_ORDER = 64
#: Up to this many multiplications, LAPACK is done long before the kernels would have compiled.
_UNCOMPILED_MAX_WORK = 1 << 28

_REQUESTED = "requested with engine="
_LAPACK_FALLBACK = Step("lapack", "solves any matrix that the steps above could not")


@lru_cache(maxsize=256)
def create_plan(problem: Problem) -> Plan:
    """Return the engines to try for ``problem``, in order."""
    if problem.options.which == "smallest":
        _, steps, chunk_size = create_plan(problem.with_all_components())
        return Plan(problem, (*_select_iterations(problem), *steps), chunk_size)
    if problem.storage == "device":
        if not device_planner.runs_on_host(problem):
            return Plan(problem, device_planner.select_device_steps(problem))
        problem = problem._replace(storage="dense", device=None)
    batch_step = _select_batch_engine(problem)
    candidates = (
        *_select_iterations(problem),
        _select_tall(problem),
        _select_partial_gram(problem),
        batch_step,
        None if batch_step.engine == "lapack" else _LAPACK_FALLBACK,
    )
    steps = tuple(step for step in candidates if step)
    return Plan(problem, steps, _compute_chunk_size(problem, batch_step.engine))


def _select_iterations(problem: Problem) -> tuple[Step, ...]:
    operation, shape, _, storage, options, *_ = problem
    is_smallest, has_entries = options.which == "smallest", storage in ("dense", "dask")
    if len(shape) != 2 or options.full_matrices or storage == "device":
        return ()
    if (problem.is_generalized and has_entries) or (is_smallest and operation == "right_vectors"):
        return ()
    if options.engine == "lanczos":
        return (Step("lanczos", _REQUESTED),)
    may_factorize = storage == "sparse" and options.k is not None
    retry = Step("lanczos", "runs to the end if the factorisation fails")
    if options.engine == "shift_invert" and may_factorize:
        return Step("shift_invert", _REQUESTED), retry
    if is_smallest and problem.is_hermitian and storage == "dense" and options.engine == "auto":
        is_few = shape[0] >= max(_SUBSET_MIN_ORDER, _SUBSET_MIN_ORDER_RATIO * (options.k or 0))
        if is_few and options.tau >= TAU:
            return (Step("subset", "LAPACK computes only a few eigenvectors"),)
    is_small = storage == "dense" and min(shape) < _LANCZOS_MIN_ORDER
    # The smallest values of a dense matrix are rarely far enough apart without a shift.
    if (
        options.engine != "auto"
        or not options.truncates
        or is_small
        or (is_smallest and has_entries)
    ):
        return ()
    first = Step(
        "lanczos", "few components are requested; stops if its cost model favours the next"
    )
    second = Step("shift_invert", "a sparse factorisation separates close values, if it is cheap")
    return (first, second, retry) if may_factorize else (first,)


def _select_tall(problem: Problem) -> Step | None:
    operation, shape, _, storage, options, *_ = problem
    if len(shape) != 2 or not math.prod(shape) or storage not in ("dense", "dask"):
        return None
    if problem.is_hermitian or (operation == "right_vectors" and shape[0] < shape[1]):
        return None
    if options.full_matrices or options.nonfinite != "raise" or options.tau < TAU:
        return None
    if options.engine != "auto":
        return Step("tall", _REQUESTED) if options.engine == "tall" else None
    if storage == "dask":
        return Step("tall", "a Dask array is read a block of rows at a time")
    (short, long), entries = sorted(shape), math.prod(shape)
    has_all_vectors = operation == "svd" and not (options.truncates or problem.has_out)
    if entries < (_TALL_MIN_ENTRIES_WITH_ALL_VECTORS if has_all_vectors else _TALL_MIN_ENTRIES):
        return None
    if long >= _TALL_MIN_ASPECT * short:
        return Step("tall", f"one side is at least {_TALL_MIN_ASPECT} times the other")
    if (problem.has_out or entries >= _MAX_COPIED_ENTRIES) and long >= 2 * short:
        return Step("tall", "blocks of rows need no copy of a large matrix")
    return None


def _select_partial_gram(problem: Problem) -> Step | None:
    options, (short, long) = problem.options, sorted(problem.shape[-2:])
    if options.k is None or options.engine != "auto" or options.tau != TAU:
        return None
    is_supported = problem.dtype.kind != "c" and problem.has_vectors and not problem.is_hermitian
    is_few = options.k <= _PARTIAL_MAX_FRACTION * short and short * long >= _PARTIAL_MIN_ENTRIES
    is_batch = _get_batch_size(problem) > 1
    if is_supported and is_few and (is_batch or short in _PARTIAL_UNBATCHED_ORDERS):
        return Step("gram", "few eigenvectors of the Gram matrix give the first k", is_partial=True)
    return None


def _select_batch_engine(problem: Problem) -> Step:
    options, (short, long) = problem.options, sorted(problem.shape[-2:])
    entries, batch_size = short * long, _get_batch_size(problem)
    if options.tau < TAU:
        return Step("lapack", "the faster engines resolve nothing under the default tau")
    if options.engine in ("jacobi", "qr", "lapack") or (
        options.engine == "gram" and not problem.is_hermitian
    ):
        return Step(options.engine, _REQUESTED)
    if options.engine != "auto":
        return Step("lapack", f"solves what engine={options.engine!r} does not")

    if short * entries <= _JACOBI_MAX_UNBATCHED_WORK:
        return Step("jacobi", "the matrices are tiny")
    is_complex = problem.dtype.kind == "c"
    max_order = _JACOBI_MAX_ORDER
    if is_complex or problem.is_hermitian:
        max_order = _JACOBI_MAX_COMPLEX_OR_HERMITIAN_ORDER
    fills_lanes = batch_size >= _JACOBI_MIN_BATCH_SIZE
    if fills_lanes and short <= max_order and entries <= _JACOBI_MAX_ENTRIES:
        return Step("jacobi", "a batch of small matrices fills the vector lanes")
    max_order = _QR_MAX_ORDER if problem.has_vectors else _QR_MAX_ORDER_WITHOUT_VECTORS
    if short * entries <= max_order**3 and entries <= _QR_MAX_ENTRIES:
        return Step("qr", "each matrix fits in cache, where compiled QR iteration is quickest")

    if problem.has_vectors:
        is_gram_faster = not is_complex or long >= _GRAM_MIN_COMPLEX_ASPECT * short
    else:
        # Without vectors the Gram engine is SciPy's, which holds the GIL and cannot be pooled.
        is_gram_faster = batch_size == 1 and short * entries >= _GRAM_MIN_ORDER_WITHOUT_VECTORS**3
    if is_gram_faster and not problem.is_hermitian:
        return Step("gram", "the Gram matrix halves the work, unless the spectrum decays fast")
    return Step("lapack", "no other engine is faster at this size")


def _get_batch_size(problem: Problem) -> int:
    return problem.planned_batch_size or math.prod(problem.shape[:-2])


def _compute_chunk_size(problem: Problem, engine: str) -> int:
    short, long = sorted(problem.shape[-2:])
    entries = max(short * long, 1)
    chunk_count = _CHUNKS_PER_THREAD * (problem.options.workers or parallel.get_core_count())
    balanced_size = math.prod(problem.shape[:-2]) // chunk_count
    min_size = _MIN_CHUNK_WORK // (entries * max(short, 1))
    size = max(1, min(max(balanced_size, min_size), _MAX_CHUNK_ENTRIES // entries))
    return size + -size % SIMD_WIDTH if engine == "jacobi" else size


def estimate_dense_cost(problem: Problem, operator: ProductCost, count: int) -> DenseCost:
    """Return the modelled seconds of the steps that would follow an iterative engine."""
    short, long = sorted(problem.shape)
    max_entries = max(_MAX_DENSIFIED_ENTRIES, _MAX_DENSIFIED_GROWTH * count * (short + long))
    is_feasible = short <= _MAX_DENSE_ORDER and (operator.is_dense or short * long <= max_entries)
    if not is_feasible or problem.options.engine in ITERATIVE_ENGINES:
        return DenseCost(is_feasible, math.inf, math.inf)
    seconds = short**2 * (90e-9 + short * 0.11e-9) * (1 if problem.has_vectors else 0.5)
    if not problem.is_hermitian:
        seconds += long * short * (1e-9 + short * 0.018e-9)
    if problem.dtype.kind == "c":
        seconds *= 3
    if not operator.is_dense:
        seconds += (
            2e-9 * short * long
            if operator.has_exact_products
            else operator.estimate_cost(short) / 2
        )
    seconds += 2 * operator.estimate_cost(1)
    # The Gram engine leaves a steep spectrum to LAPACK; the tall engine does not.
    is_gram = _select_batch_engine(problem).engine == "gram"
    slowdown = 1 + min(1.5, 18 * short / long) if is_gram else 1
    return DenseCost(True, seconds, slowdown * seconds)


def may_skip_compilation(problem: Problem) -> bool:
    """Return whether LAPACK may stand in for kernels that have not been compiled yet."""
    options, entries = problem.options, math.prod(problem.shape)
    is_default = options.engine == "auto" and options.tau == TAU and not problem.is_generalized
    is_single = len(problem.shape) == 2 and problem.summarized_rows is None
    work = entries * (max if options.full_matrices else min)(problem.shape)
    return is_default and is_single and 0 < work <= _UNCOMPILED_MAX_WORK


def create_uncompiled_plan(problem: Problem) -> Plan:
    """Return the plan for a problem that :func:`may_skip_compilation` accepts."""
    return Plan(
        problem, (Step("lapack", "one small problem does not repay compiling the kernels"),)
    )


def may_iterate(a: Any) -> bool:
    """Return whether a plan for few components of ``a`` could start with Lanczos iteration."""
    return len(a.shape) == 2 and not (
        isinstance(a, np.ndarray) and min(a.shape) < _LANCZOS_MIN_ORDER
    )


def may_iterate_on_frame(a: Any, k: int) -> bool:
    """Return whether to solve a frame of a track for its first ``k`` components alone."""
    is_small = isinstance(a, np.ndarray) and min(a.shape[-2:]) < max(
        _FRAME_ITERATION_MIN_ORDER, 10 * k
    )
    return len(a.shape) == 2 and not is_small


def select_shortcut(a: Any, norm_order: float = math.inf) -> Literal["lapack", "gram"] | None:
    """Return the shortcut to a result that does not depend on the basis, if one is quicker."""
    if type(a) is not np.ndarray:
        return None
    if a.size <= _DIRECT_MAX_ENTRIES:
        return "lapack" if a.ndim == 2 and a.size else None
    short, long = sorted(a.shape[-2:])
    is_large = short >= _SHORTCUT_MIN_ORDER or short * long > _SHORTCUT_MIN_LONG_ENTRIES
    repays_check = norm_order >= 2 or short >= _SHORTCUT_MIN_CHECKED_ORDER or long >= 2 * short
    return "gram" if is_large and repays_check and short * long <= _MAX_COPIED_ENTRIES else None

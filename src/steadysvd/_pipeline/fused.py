"""Run a formula that decomposes matrices and multiplies the factors, for any array library.

A formula takes flat batches and uses the operations below. For NumPy arrays it runs on one chunk
at a time, which stays in cache from the solver to the product. For arrays on a device it runs once.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._core.options import Options
from steadysvd._core.problem import Operation, Problem
from steadysvd._core.results import Solution
from steadysvd._core.tolerances import (
    EPSILON,
    MIN_TRUNCATION_GAP,
    TAIL_THRESHOLD,
    get_noise_epsilon,
)
from steadysvd._core.validation import NonFiniteError, check_finite, get_result_dtype
from steadysvd._engines import lapack
from steadysvd._kernels.scales import compute_scales
from steadysvd._kernels.small_products import multiply_batches
from steadysvd._pipeline.chunks import map_chunks
from steadysvd._pipeline.executor import execute
from steadysvd._pipeline.planner import select_shortcut
from steadysvd._pipeline.scaling import is_in_safe_range, scale_to_safe_range
from steadysvd._utils.arrays import COMPLEX128, FLOAT64, Array, DType, as_kernel_array
from steadysvd._utils.namespace import get_namespace, is_complex, replace_zeros

type Formula = Callable[..., tuple[Any, ...]]

_CHUNK_ENTRIES = 1 << 16
#: Products of more multiplications than this go to BLAS, and so do batches of fewer matrices.
_MAX_KERNEL_WORK, _MIN_KERNEL_BATCH_SIZE = 256, 32
_MAX_COFACTOR_ORDER, _MAX_DOT_ENTRIES = 3, 4096
#: Elimination may invert a matrix of up to this Frobenius condition number. Past it, the scales of
#: the rows start to matter. Its residual may be this many epsilons of that number.
_MAX_ELIMINATION_CONDITION, _MAX_RESIDUAL_EPSILONS = 1e8, 8
_NO_WEIGHTS = np.empty((0, 0))
_ANY_THREADS, _ONE_THREAD = Options(), Options(workers=1)


class NonFiniteResultError(ValueError):
    """Finite operands gave NaN or infinity for the matrix at ``batch_index``."""

    def __init__(self, batch_index: tuple[int, ...], dtype: DType) -> None:
        super().__init__(batch_index, dtype)
        self.batch_index, self.dtype = batch_index, dtype

    def __str__(self) -> str:
        index = self.batch_index[0] if len(self.batch_index) == 1 else self.batch_index
        subject = f"the result for matrix {index}" if self.batch_index else "the result"
        return f"{subject} is too large for {self.dtype}: rescale the input"


def run_formula(formula: Formula, output_count: int | None, **operands: Any) -> tuple[Any, ...]:
    """Return the first outputs of ``formula``, in the precision of the operands ``a`` and ``b``.

    The operands have the same batch shape, and two more axes; trailing ones may be None.
    NumPy operands are checked to be finite, and so are their outputs. On a device, where that would
    synchronise, NaN propagates.
    """
    operands = {name: x for name, x in operands.items() if x is not None}
    arrays = list(operands.values())
    batch_shape = tuple(arrays[0].shape[:-2])
    batch_size = math.prod(batch_shape)
    batches = [x.reshape(batch_size, *x.shape[-2:]) for x in arrays]
    is_single = all(get_problem_dtype(operands[x]).char in "fF" for x in "ab" if x in operands)

    def compute_outputs(*chunks: Any) -> tuple[Any, ...]:
        return formula(*chunks)[:output_count]

    if not isinstance(arrays[0], np.ndarray):
        outputs = [_round_on_device(x) if is_single else x for x in compute_outputs(*batches)]
    else:
        try:
            outputs = _run_on_host(compute_outputs, batches, is_single, batch_shape)
        except (NonFiniteError, NonFiniteResultError):
            for name, operand in operands.items():
                check_finite(operand, name)
            raise
    return tuple([x.reshape(batch_shape + x.shape[1:]) for x in outputs])


def _round_on_device(x: Any) -> Any:
    xp = get_namespace(x)
    if xp.isdtype(x.dtype, "integral"):
        return x
    return xp.astype(x, xp.complex64 if is_complex(x) else xp.float32)


def _run_on_host(
    formula: Formula, batches: list[Array], is_single: bool, batch_shape: tuple[int, ...]
) -> list[Array]:
    dtypes = {"f": np.float32, "c": np.complex64} if is_single else {}

    def solve_chunk(chunks: list[Array], first_index: int) -> list[Array]:
        with np.errstate(all="ignore"):
            results = [np.asarray(x, dtypes.get(x.dtype.kind), "C") for x in formula(*chunks)]
        for result in results:
            if not _is_finite(result):
                flat_index = first_index + np.nonzero(~np.isfinite(result))[0][0]
                index = tuple(map(int, np.unravel_index(flat_index, batch_shape)))
                raise NonFiniteResultError(index, result.dtype)
        return results

    batch_size, entries = len(batches[0]), max(x.size for x in batches)
    if batch_size <= 1 or entries <= _CHUNK_ENTRIES // 8:
        return solve_chunk(batches, 0)
    allocated: dict[int, list[Array]] = {}

    def process_chunk(chunk_slice: slice) -> None:
        results = solve_chunk([x[chunk_slice] for x in batches], chunk_slice.start or 0)
        # The first chunk to finish shows the shapes. `setdefault` is atomic.
        outputs = allocated.get(0) or allocated.setdefault(
            0, [np.empty((batch_size, *x.shape[1:]), x.dtype) for x in results]
        )
        for output, result in zip(outputs, results, strict=True):
            output[chunk_slice] = result

    map_chunks(process_chunk, (batch_size, entries // batch_size, 1), _CHUNK_ENTRIES)
    return allocated[0]


def _is_finite(x: Array) -> bool:
    # One dot product is the fastest test of a small array. If it overflows, the scan decides.
    is_proved = x.size <= _MAX_DOT_ENTRIES and cmath.isfinite(np.vdot(x, x))
    return is_proved or bool(np.isfinite(x).all())


def to_double(x: Any) -> Any:
    """Return ``x`` in double precision, without a copy if it is."""
    if isinstance(x, np.ndarray):
        return x.astype(COMPLEX128 if x.dtype.kind == "c" else FLOAT64, copy=False)
    xp = get_namespace(x)
    return xp.astype(x, xp.complex128 if is_complex(x) else xp.float64, copy=False)


def get_problem_dtype(x: Any) -> DType:
    """Return the NumPy dtype of the vectors for an array of any library."""
    return get_result_dtype(x.dtype if isinstance(x.dtype, np.dtype) else _convert_dtype(x.dtype))


def _convert_dtype(torch_dtype: Any) -> DType:
    return np.dtype(str(torch_dtype).removeprefix("torch."))


def decompose_svd(batch: Any, is_canonical: bool, row_count: int | None = None) -> tuple[Any, ...]:
    """Return ``U, S, Vh`` in double precision, with null values 0.

    ``row_count`` is the length of the sums that gave the entries, which sets their round-off.
    """
    if len(batch) == 1 and (factors := _decompose_directly(batch[0])):
        return factors
    problem = _create_chunk_problem("svd", batch, is_canonical, row_count).with_double_results()
    U, S, Vh, *_ = _execute_chunk(problem, batch)
    return (U, S, Vh) if len(problem.shape) == 3 else (U[None], S[None], Vh[None])


def _decompose_directly(a: Any) -> tuple[Array, Array, Array] | None:
    """Return LAPACK's factors of one small matrix, if no formula could depend on their basis."""
    if select_shortcut(a) != "lapack" or not _is_finite(a):
        return None
    if not (factors := lapack.run_gesdd_once(to_double(a), True)):
        return None
    U, S, Vh = factors
    first, last, previous = S[0], S[-1], S[-2] if len(S) > 1 else math.inf
    is_generic = last > TAIL_THRESHOLD * first and previous - last > MIN_TRUNCATION_GAP * first
    return (U[None], S[None], Vh[None]) if is_generic else None


def invert_by_elimination(batch: Any, rtol: Any) -> Array | None:
    """Return the inverses of large square matrices, if they are accurate and drop no value."""
    if batch.shape[1] != batch.shape[2] or select_shortcut(batch) != "gram":
        return None
    min_ratio = max(4 * get_noise_epsilon(batch.dtype), 0 if rtol is None else rtol.max())
    batch = to_double(batch)
    if not has_safe_range(batch):
        return None
    try:
        inverses = np.linalg.inv(batch)
    except np.linalg.LinAlgError:
        return None
    conditions = np.linalg.matrix_norm(batch) * np.linalg.matrix_norm(inverses)
    probe = np.cos(np.arange(batch.shape[1]) ** 2.0)
    residuals = np.abs(np.matvec(batch, inverses @ probe) - probe).max(axis=1)
    is_accurate = (residuals <= _MAX_RESIDUAL_EPSILONS * EPSILON * conditions).all()
    is_conditioned = conditions.max() * max(min_ratio, 1 / _MAX_ELIMINATION_CONDITION) < 1
    return inverses if is_accurate and is_conditioned else None


def has_safe_range(batch: Any) -> bool:
    """Return whether each matrix is known to be finite, and far from overflow and underflow."""
    if not isinstance(batch, np.ndarray):
        return False
    if len(batch) == 1:
        return is_in_safe_range(float(np.vdot(batch, batch).real), FLOAT64)
    squares = np.einsum("bij,bij->b", batch, batch.conj()).real
    return bool(is_in_safe_range(squares, FLOAT64).all())


def decompose_hermitian(batch: Any) -> tuple[Any, Any]:
    """Return ascending eigenvalues and any eigenvectors, in double precision."""
    problem = _create_chunk_problem("eigh", batch, False, None)
    V, w = map(to_double, _execute_chunk(problem, batch)[:2])
    return (w, V) if len(problem.shape) == 3 else (w[None], V[None])


def _create_chunk_problem(
    operation: Operation, batch: Any, is_canonical: bool, row_count: int | None
) -> Problem:
    is_alone = len(batch) == 1  # as a matrix rather than a batch, it may go by blocks of rows
    return Problem(
        operation,
        tuple(batch.shape[is_alone:]),
        get_problem_dtype(batch),
        "dense",
        _ANY_THREADS if is_alone else _ONE_THREAD,
        is_canonical=is_canonical,
        has_diagnostics=False,
        summarized_rows=row_count,
    )


def _execute_chunk(problem: Problem, batch: Any) -> Solution:
    a = batch if len(problem.shape) == 3 else batch[0]
    if isinstance(a, np.ndarray):
        return execute(problem, a)
    from steadysvd._pipeline.device import execute_on_device

    return execute_on_device(problem, a)


def compute_eigenvalue_scales(batch: Any, w: Any, V: Any, input_epsilon: float) -> tuple[Any, Any]:
    """Return the convention's ``scale`` of each eigenpair, and ``input_noise`` as a column."""
    if isinstance(batch, np.ndarray):
        scales, input_noise = np.empty(w.shape), np.empty(len(w))
        matrices, rows, values = (as_kernel_array(x, x.dtype) for x in (to_double(batch), V.mT, w))
        arguments = matrices, rows, values, np.empty((*w.shape, 0), V.dtype), False, 0
        compute_scales(*arguments, input_epsilon, scales, input_noise)
        return scales, input_noise[:, None]
    from steadysvd._convention import vectorized_scales

    xp = get_namespace(w)
    largest = replace_zeros(xp.max(xp.abs(w), axis=1, keepdims=True))
    factors = Factors(V.mT, w / largest, V[..., :0])
    norms = vectorized_scales.compute_squared_norms(batch / largest[..., None])
    scales, input_noise = vectorized_scales.compute_scales(norms, factors, input_epsilon, True)
    return scales, xp.reshape(input_noise, (-1, 1))


def multiply(left: Any, weights: Any, right: Any) -> Any:
    """Return ``left @ diag(weights) @ right`` for flat batches. ``weights`` may be None."""
    batch_size, m, k = left.shape
    n = right.shape[2]
    if (
        batch_size >= _MIN_KERNEL_BATCH_SIZE
        and m * k * n <= _MAX_KERNEL_WORK
        and isinstance(left, np.ndarray)
        and left.dtype == right.dtype
        and (weights is None or weights.dtype == FLOAT64)
    ):
        out = np.empty((batch_size, m, n), left.dtype)
        weights = _NO_WEIGHTS if weights is None else as_kernel_array(weights, FLOAT64)
        multiply_batches(*_as_kernel_operand(left), weights, *_as_kernel_operand(right), out)
        return out
    if weights is not None and m <= n:
        left = left * weights[:, None]
    elif weights is not None:
        right = weights[..., None] * right
    if left.dtype != right.dtype:  # torch does not promote the operands of a product
        xp = get_namespace(left)
        left, right = (xp.astype(x, xp.complex128, copy=False) for x in (left, right))
    return left @ right


def _as_kernel_operand(x: Array) -> tuple[Array, bool]:
    is_transposed = not x.flags.c_contiguous and x.mT.flags.c_contiguous
    return as_kernel_array(x.mT if is_transposed else x, x.dtype), is_transposed


def normalize_range(batch: Any) -> tuple[Any, Any]:
    """Return double-precision matrices whose products cannot overflow, and their divisors."""
    batch = to_double(batch)
    if isinstance(batch, np.ndarray):
        scaled, divisors, _ = scale_to_safe_range(batch)
        return scaled, 1.0 if divisors is None else divisors
    if not math.prod(batch.shape):
        return batch, 1.0
    xp = get_namespace(batch)
    divisors = replace_zeros(xp.max(xp.abs(batch), axis=(1, 2)))
    return batch / divisors[:, None, None], divisors


def compute_determinants(batch: Any) -> Any:
    """Return the determinants of unitary matrices, for which cofactor expansion is stable."""
    order = batch.shape[1]
    if not 0 < order <= _MAX_COFACTOR_ORDER or len(batch) < _MIN_KERNEL_BATCH_SIZE:
        return get_namespace(batch).linalg.det(batch)

    def expand_minor(columns: list[int]) -> Any:
        row = order - len(columns)
        if len(columns) == 1:
            return batch[:, row, columns[0]]
        total = 0
        for i in reversed(range(len(columns))):
            total = batch[:, row, columns[i]] * expand_minor(columns[:i] + columns[i + 1 :]) - total
        return total

    return expand_minor(list(range(order)))

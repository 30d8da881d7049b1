"""Conversion of arguments to numeric matrices, and the errors for invalid arguments.

Code behind this boundary sees only *native* dtypes: booleans, integers, and floating-point
numbers of half, single or double precision. It never sees a masked array.
"""

import cmath
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from numbers import Number
from typing import Any

import numpy as np

from steadysvd._utils import parallel
from steadysvd._utils.arrays import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    iter_slices,
)
from steadysvd._utils.memory import check_memory

_SCAN_ENTRIES = 1 << 18
_MAX_FINITE = {char: float(np.finfo(char).max) for char in "fdFD"}
_NATIVE_TYPES = frozenset(np.dtype(char).type for char in "?efdFD" + np.typecodes["AllInteger"])
_RESULT_DTYPES: dict[str, DType] = {"e": FLOAT32, "f": FLOAT32, "F": COMPLEX64, "D": COMPLEX128}
#: The candidates for a dtype that is not native, in order of preference.
_CONVERSION_DTYPES = np.dtype(np.int8), FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
#: The value of ``dtype.isbuiltin`` for a dtype from another package, such as ml_dtypes.
_USER_DEFINED = 2
_DASK_LAYER_NAME = "steadysvd-input"


class NonFiniteError(np.linalg.LinAlgError):
    """A NaN or an infinity, ``value``, at ``index`` in the argument ``name``.

    NumPy's ``LinAlgError`` is a ``ValueError``, so a handler for either catches this.
    """

    def __init__(self, name: str, index: tuple[int, ...], value: Any) -> None:
        super().__init__(name, index, value)
        self.name, self.index, self.value = name, index, value

    def __str__(self) -> str:
        matrix_name = format_matrix_name(self.name, self.index[:-2])
        return f"{matrix_name} is not finite: entry {self.index[-2:]} is {self.value}"


class NotPositiveDefiniteError(np.linalg.LinAlgError):
    """A matrix that must be positive definite is not. This is also a ``ValueError``."""


@cache
def get_result_dtype(dtype: DType) -> DType:
    """Return the dtype of the vectors that are returned for input of ``dtype``."""
    native_dtype = _find_native_dtype(dtype)
    char = "d" if native_dtype is None else native_dtype.char
    return _RESULT_DTYPES.get(char, FLOAT64)


def get_input_epsilon(a: Any) -> float:
    """Return the machine epsilon of the caller's array or dtype, at least that of float64.

    Call it before conversion, which widens bfloat16 and the 8-bit types to float32. ``a`` is
    a NumPy, sparse, Dask, JAX or torch array, or a dtype. Anything else counts as float64.
    """
    dtype = getattr(a, "dtype", a)
    if is_instance(dtype, "torch", "dtype"):
        if dtype.is_floating_point or dtype.is_complex:
            return float(sys.modules["torch"].finfo(dtype).eps)
    elif isinstance(dtype, np.dtype) and get_result_dtype(dtype).char in "fF":
        library = np if dtype.type in _NATIVE_TYPES else sys.modules.get("ml_dtypes", np)
        return float(library.finfo(dtype).eps)
    return sys.float_info.epsilon


def is_native_array(a: Any) -> bool:
    """Return whether ``a`` is a plain NumPy array that needs no conversion."""
    return type(a) is np.ndarray and a.dtype.type in _NATIVE_TYPES


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """Return ``isinstance(value, module.class_name)`` without importing ``module``."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_sparse(a: Any) -> bool:
    return is_instance(a, "scipy.sparse", "sparray") or is_instance(a, "scipy.sparse", "spmatrix")


def is_operator(a: Any) -> bool:
    """Return whether ``a`` is a matrix-free operator, such as a ``LinearOperator``."""
    return hasattr(a, "matmat") and hasattr(a, "shape")


def is_dask(a: Any) -> bool:
    return is_instance(a, "dask.array", "Array")


def as_numeric_array(value: Any, name: str) -> Array:
    """Return ``value`` as a plain array of a native dtype, without a copy if possible."""
    if is_native_array(value):
        return value
    if is_instance(value, "pandas", "DataFrame"):
        value = _convert_frame(value, name)
    elif is_instance(value, "torch", "Tensor"):
        value = _convert_tensor(value, name)
    elif is_dask(value):
        value = as_dask_input(value, name).compute()
    elif isinstance(value, list | tuple):
        value = _convert_sequence(value, name)
    array = np.asanyarray(value)
    _check_unmasked(array, name)
    array = np.asarray(array)
    return array if is_native_array(array) else _convert_dtype(array, name)


def as_matrices(a: Any, name: str = "a") -> Array:
    """Return ``a`` as a numeric array of shape ``(..., m, n)``. It may hold NaN or infinity."""
    array = as_numeric_array(a, name)
    check_matrix_shape(array.shape, name)
    return array


def check_matrix_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"{name} must be a matrix or a batch of matrices, but its shape is {shape}"
        )


def as_matrix_input(a: Any, name: str = "a") -> Any:
    """Return a sparse matrix, operator or Dask array as such, and anything else as an array."""
    if isinstance(a, np.ndarray):
        return as_matrices(a, name)
    if is_sparse(a) or is_operator(a):
        return a if len(a.shape) == 2 else as_matrices(to_dense(a), name)
    return as_dask_input(a, name) if is_dask(a) and a.ndim >= 2 else as_matrices(a, name)


def as_dask_input(a: Any, name: str = "a") -> Any:
    """Return a Dask array of known shape whose chunks are plain arrays of a native dtype.

    Each chunk is checked when it is computed: the metadata need not show that it is masked.
    """
    if a.name.startswith(_DASK_LAYER_NAME):
        return a
    meta = as_numeric_array(np.empty((0,) * a.ndim, a.dtype), name)
    if math.isnan(sum(a.shape)):
        a = a.copy().compute_chunk_sizes()
    layer_name = f"{_DASK_LAYER_NAME}-{name}-{a.name}"
    return a.map_blocks(_convert_chunk, name, name=layer_name, meta=meta, dtype=meta.dtype)


def check_square(a: Any, name: str = "a") -> None:
    if a.shape[-2] != a.shape[-1]:
        raise ValueError(f"{name} must be square, but its shape is {tuple(a.shape)}")


def as_finite_array(a: Any, name: str = "a", workers: int | None = None) -> Array:
    """Convert a result of :func:`as_matrix_input` to a dense array and check that it is finite."""
    array = to_dense(a)
    check_finite(array, name, workers)
    return array


def to_dense(a: Any, dtype: DType | None = None) -> Array:
    """Convert a sparse matrix, operator or Dask array to a dense array, if it fits in memory."""
    if isinstance(a, np.ndarray):
        return a
    dtype = get_result_dtype(np.dtype(a.dtype)) if dtype is None else dtype
    description = f"a dense copy of the {' x '.join(map(str, a.shape))} matrix"
    check_memory(math.prod(a.shape) * dtype.itemsize, description, "ask for few components with k")
    if is_sparse(a):
        # Cast first: duplicate integer entries would wrap as they are summed.
        return a.astype(dtype).toarray()
    if is_dask(a):
        return as_numeric_array(a, "a")
    return np.asarray(a.toarray() if hasattr(a, "toarray") else _densify_operator(a, dtype), dtype)


def sum_duplicates(csr: Any) -> Any:
    """Return a CSR matrix without duplicate entries, copying ``csr`` only if it has any."""
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


def _densify_operator(a: Any, dtype: DType) -> Array:
    """Multiply an operator by the identity, one block of columns at a time."""
    m, n = a.shape
    out = np.empty((m, n), dtype)
    for columns in iter_slices(n, max(1, _SCAN_ENTRIES // max(n, 1))):
        out[:, columns] = a.matmat(np.eye(n, columns.stop - columns.start, -columns.start, dtype))
    return out


def as_factors(U: Any, S: Any, Vh: Any) -> tuple[Array, Array, Array]:
    """Validate and return the thin, full or truncated factors of a matrix or a batch."""
    U, S, Vh = as_matrices(U, "U"), as_numeric_array(S, "S"), as_matrices(Vh, "Vh")
    check_factor_shapes(U.shape, S.shape, Vh.shape)
    for name, factor in (("U", U), ("S", S), ("Vh", Vh)):
        check_finite(factor, name)
    if S.dtype.kind == "c" or (S < 0).any():
        raise ValueError("S must be real and not negative")
    return U, S, Vh


def check_factor_shapes(U: tuple[int, ...], S: tuple[int, ...], Vh: tuple[int, ...]) -> None:
    """Raise ``ValueError`` unless these can be the shapes of thin, full or truncated factors."""
    if len(S) != len(U) - 1 or not U[:-2] == S[:-1] == Vh[:-2]:
        raise ValueError(
            "S must hold one vector of values for each matrix of U and Vh, "
            f"but the shapes are {U}, {S} and {Vh}"
        )
    (m, u_count), k, (v_count, n) = U[-2:], S[-1], Vh[-2:]
    # A factor can have more vectors than there are values only in a full decomposition.
    max_u_count, max_v_count = (m, n) if k == min(m, n) else (k, k)
    if not (k <= min(m, n) and k <= u_count <= max_u_count and k <= v_count <= max_v_count):
        hint = ": pass Vh, the conjugate transpose of V" if n == k < v_count else ""
        raise ValueError(
            f"U is {m} x {u_count} and Vh is {v_count} x {n}, which does not fit {k} values{hint}"
        )


def _convert_chunk(chunk: Any, name: str) -> Array:
    return as_numeric_array(to_dense(chunk, chunk.dtype) if is_sparse(chunk) else chunk, name)


def _convert_sequence(sequence: Any, name: str) -> Array:
    converted = _convert_nested_arrays(sequence, name)
    try:
        return np.asarray(converted)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows differ in length") from error


def _convert_nested_arrays(value: Any, name: str) -> Any:
    """Check the arrays in nested lists for masks, which ``np.asarray`` would drop."""
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [_convert_nested_arrays(item, name) for item in value]
    _check_unmasked(value, name)
    return as_numeric_array(value, name) if is_dask(value) else value


def _convert_tensor(tensor: Any, name: str) -> Array:
    if tensor.requires_grad:
        raise TypeError(f"{name} requires grad, which this call would lose: pass {name}.detach()")
    is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _convert_frame(frame: Any, name: str) -> Array:
    for label, dtype in frame.dtypes.items():
        if dtype.kind not in "fciub" and dtype != np.dtype(object) and not _is_convertible(dtype):
            raise TypeError(f"column {label!r} of {name} holds {dtype}, not numbers")
    # Nullable and sparse dtypes expose their NumPy dtype under different attribute names.
    dtypes = [getattr(t, "numpy_dtype", getattr(t, "subtype", t)) for t in set(frame.dtypes)]
    dtypes = [get_result_dtype(t) if t.isbuiltin == _USER_DEFINED else t for t in dtypes]
    common = np.result_type(*dtypes) if dtypes else FLOAT64
    if common.kind == "O":
        return frame.to_numpy(object)
    if all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):
        return frame.to_numpy(common)
    return frame.to_numpy(get_result_dtype(common), na_value=np.nan)


def _check_unmasked(value: Any, name: str) -> None:
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill them or drop their rows first")


def _find_native_dtype(dtype: DType) -> DType | None:
    """Return the dtype to which ``dtype`` is converted, or None if it is not numeric."""
    if dtype.type in _NATIVE_TYPES:
        return dtype
    lossless = [target for target in _CONVERSION_DTYPES if np.can_cast(dtype, target)]
    wide = [target for target in (FLOAT64, COMPLEX128) if np.can_cast(dtype, target, "same_kind")]
    return next(iter(lossless + wide), None)


def _is_convertible(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and _find_native_dtype(dtype) is not None


def _convert_dtype(array: Array, name: str) -> Array:
    """Widen a narrow dtype such as bfloat16, or round an extended one such as longdouble."""
    if array.dtype.kind == "O":
        return _convert_objects(array, name)
    if (dtype := _find_native_dtype(array.dtype)) is None:
        content = "text" if array.dtype.kind in "SUT" else array.dtype
        raise TypeError(f"{name} must hold numbers, not {content}")
    check_memory(array.size * dtype.itemsize, f"converting {name} from {array.dtype} to {dtype}")
    with suppress(FloatingPointError), np.errstate(over="raise", under="raise", invalid="ignore"):
        return array.astype(dtype)

    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if (np.isinf(converted) & np.isfinite(array)).any():
        raise ValueError(f"{name} holds a number too large for double precision")
    # Underflow is harmless in a matrix whose largest entry is a normal number.
    max_entries = np.abs(array).max(axis=(-2, -1) if array.ndim > 2 else None)
    if np.any((max_entries > 0) & (max_entries < sys.float_info.min)):
        raise ValueError(f"the entries of {name} are too small for double precision: scale it up")
    return converted


def _convert_objects(array: Array, name: str) -> Array:
    if array.ndim == 0 and not isinstance(array.item(), Number):
        raise TypeError(f"{name} must be an array of numbers, not {type(array.item()).__name__}")
    for index, entry in np.ndenumerate(array):
        if not isinstance(entry, Number | np.bool_):
            raise TypeError(f"{name} must hold numbers, but entry {index} is {entry!r}")
    is_complex = any(isinstance(entry, complex | np.complexfloating) for entry in array.flat)
    try:
        return array.astype(COMPLEX128 if is_complex else FLOAT64)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for double precision") from error


def check_finite(a: Array, name: str = "a", workers: int | None = None, origin: Any = 0) -> None:
    """Raise ``NonFiniteError`` on the first NaN or infinity: LAPACK can loop forever on one.

    If ``a`` is part of a larger array, ``origin`` is the index of its first entry.
    """
    if a.dtype.kind not in "fc":
        return
    # For a small array one dot product is the fastest test. If it overflows, the scan decides.
    if a.size <= 4096 and cmath.isfinite(np.vdot(a, a)):
        return
    views = list(_iter_views(a.T if a.flags.fnc else a))
    if not all(parallel.map_threads(lambda view: bool(np.isfinite(view).all()), views, workers)):
        offset = 0
        for view in _iter_views(a):
            if not (finite_mask := np.isfinite(view)).all():
                index = np.unravel_index(offset + int(finite_mask.argmin()), a.shape)
                raise NonFiniteError(name, tuple(np.add(index, origin).tolist()), a[index])
            offset += view.size


def check_finite_sparse(a: Any) -> None:
    """Raise ``NonFiniteError`` on the first NaN or infinity of a CSR or COO matrix."""
    if not np.isfinite(a.data).all():
        coo = a.tocoo()
        nonfinite_indices = np.flatnonzero(~np.isfinite(coo.data))
        order = np.lexsort((coo.col[nonfinite_indices], coo.row[nonfinite_indices]))
        first = nonfinite_indices[order[0]]
        raise NonFiniteError("a", (int(coo.row[first]), int(coo.col[first])), coo.data[first])


def create_not_hermitian_error(name: str, reason: str) -> ValueError:
    return ValueError(f"{name} is not Hermitian: {reason}; use eig for a general matrix")


def format_matrix_name(name: str, batch_index: tuple[Any, ...]) -> str:
    """Name the matrix at ``batch_index`` in the argument ``name``, for an error message."""
    index = tuple(map(int, batch_index))
    return f"matrix {index[0] if len(index) == 1 else index} of {name}" if index else name


def check_representable(values: Array, dtype: DType) -> None:
    """Raise ``ValueError`` if any of these double-precision values overflows ``dtype``."""
    limit = _MAX_FINITE[dtype.char]
    if values.size <= 16:
        is_in_range = all(-limit <= value <= limit for value in values.ravel().tolist())
    else:
        is_in_range = -limit <= values.min() and values.max() <= limit
    if not is_in_range:
        raise ValueError(f"the matrix's norm is too large for {dtype}: scale it down")


def _iter_views(a: Array) -> Iterator[Array]:
    """Yield views of bounded size that cover ``a`` in row-major order."""
    item_size = math.prod(a.shape[1:])
    if a.size <= _SCAN_ENTRIES:
        yield a
    elif item_size <= _SCAN_ENTRIES:
        yield from (a[items] for items in iter_slices(len(a), _SCAN_ENTRIES // item_size))
    else:
        for item in a:
            yield from _iter_views(item)

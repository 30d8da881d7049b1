"""Matrix-free operators. Only :func:`centred` is public; the engines use the rest."""

from typing import Any

import numpy as np

from steadysvd._core.validation import as_matrix_input, get_result_dtype, is_dask, is_sparse
from steadysvd._utils.arrays import Array, get_double_dtype
from steadysvd.operators.base import Operator, ScaledOperator, ShiftedOperator
from steadysvd.operators.dense import create_dense_operator
from steadysvd.operators.external import DaskOperator, ExternalOperator, unwrap_matrix
from steadysvd.operators.sparse import CentredSparseOperator, create_sparse_operator

__all__ = ["Operator", "centred"]


def as_operator(a: Any) -> Operator:
    """Return an array, sparse matrix, ``LinearOperator`` or Dask array as an ``Operator``."""
    a = unwrap_matrix(a)
    if isinstance(a, Operator):
        return a
    if isinstance(a, np.ndarray):
        return create_dense_operator(a)
    if is_sparse(a):
        return create_sparse_operator(a)
    return DaskOperator(a) if is_dask(a) else ExternalOperator(a)


def centred(a: Any, mean: Array | None = None, scale: Array | None = None) -> Operator:
    """Return the operator ``(a - mean) / scale``, with one mean and one scale for each column.

    A sparse matrix stays sparse. Unless ``a`` is known only by its products, a large mean is
    subtracted from the entries themselves, and so costs no accuracy.

    Parameters
    ----------
    a : array_like, sparse matrix, LinearOperator or Dask array, shape (m, n)
        The matrix. It is not modified.
    mean : array_like, shape (n,), optional
        The number to subtract from each column. By default the column's mean.
    scale : array_like, shape (n,), optional
        The number to divide each centred column by. By default 1.

    Returns
    -------
    Operator
        An input for :func:`steadysvd.svd` and :func:`steadysvd.svdvals`, with ``shape``,
        ``dtype``, ``T``, ``matmat`` and ``toarray``.

    Raises
    ------
    ValueError
        If ``a`` is not two-dimensional, ``mean`` or ``scale`` does not have shape ``(n,)``,
        an entry of ``scale`` is 0, or a sparse ``a`` is not finite.
    TypeError
        If ``mean`` is complex and ``a`` is real, or ``scale`` is complex.

    Examples
    --------
    >>> import steadysvd as ss
    >>> from scipy import sparse
    >>> from steadysvd.operators import centred
    >>> counts = sparse.csr_array([[3.0, 0.0], [0.0, 0.0], [3.0, 8.0], [0.0, 8.0]])
    >>> ss.svdvals(centred(counts), k=2).round(12)
    array([8., 3.])
    """
    a = unwrap_matrix(as_matrix_input(a))
    if len(a.shape) != 2:
        raise ValueError(f"a must be one matrix, but its shape is {a.shape}")
    dtype = get_result_dtype(np.dtype(a.dtype))
    mean = _validate_column_values(
        _compute_column_means(a) if mean is None else mean, a, "mean", get_double_dtype(dtype)
    )
    if scale is not None:
        scale = _validate_column_values(scale, a, "scale", np.float64)
        if not scale.all():
            raise ValueError(f"scale is 0 for column {int(np.abs(scale).argmin())}")

    if isinstance(a, np.ndarray):
        return create_dense_operator(a, mean, scale)
    if is_dask(a):
        return DaskOperator(a - mean if scale is None else (a - mean) / scale, dtype)
    if is_sparse(a):
        return CentredSparseOperator(a, mean, scale)
    shifted = ShiftedOperator(as_operator(a), mean)
    return shifted if scale is None else ScaledOperator(shifted, 1 / scale)


def _compute_column_means(a: Any) -> Array:
    m, double_dtype = a.shape[0], get_double_dtype(np.dtype(a.dtype))
    if not (isinstance(a, np.ndarray) or is_dask(a)):
        return as_operator(a).apply_adjoint(np.full((1, m), 1 / m, double_dtype))[0]
    with np.errstate(invalid="ignore"):
        return np.asarray(a.mean(axis=0, dtype=double_dtype))


def _validate_column_values(values: Any, a: Any, name: str, dtype: Any) -> Array:
    values = np.asarray(values).astype(dtype, casting="same_kind")
    if values.shape != a.shape[1:]:
        raise ValueError(
            f"{name} must hold one number for each of {a.shape[1]} columns, "
            f"but its shape is {values.shape}"
        )
    return values

"""``StreamingSVD``: the singular values and right vectors of rows that are seen only once."""

from typing import Any, Self

import numpy as np

from steadysvd._core.options import validate_fraction, validate_integer, validate_options
from steadysvd._core.results import SVD
from steadysvd._core.tolerances import get_noise_epsilon
from steadysvd._core.validation import (
    as_matrices,
    as_matrix_input,
    as_numeric_array,
    check_representable,
    get_result_dtype,
    is_dask,
    is_sparse,
)
from steadysvd._linalg.partial import (
    RowSummary,
    as_csr_chunks,
    compute_right_vectors,
    has_sparse_chunks,
    summarize_rows,
)
from steadysvd._utils.arrays import FLOAT32, DType, get_real_dtype


class StreamingSVD:
    """The exact ``S`` and ``Vh`` of a matrix whose rows arrive in blocks.

    It holds about ``2 n * n`` numbers for ``n`` columns, however many rows pass. There is no
    ``U``, so ``V`` is oriented alone, as :func:`eigh` orients the vectors of ``A.T @ A``.

    Parameters
    ----------
    k : int, optional
        Keep this many components in the result.
    forgetting : float, default 1.0
        Each new row multiplies the weight of every earlier row's square by this factor, so the
        result follows about the last ``1 / (1 - forgetting)`` rows, however they are batched.

    Raises
    ------
    ValueError
        If ``k`` is under 1, or ``forgetting`` is not above 0 and at most 1.

    Examples
    --------
    >>> StreamingSVD().update([[3.0, 0.0]]).update([[0.0, 4.0]]).result().S
    array([4., 3.])
    >>> StreamingSVD(forgetting=0.25).update([[3.0, 0.0], [0.0, 4.0]]).result().S
    array([4. , 1.5])
    """

    def __init__(self, k: int | None = None, *, forgetting: float = 1.0) -> None:
        self.k = None if k is None else validate_integer(k, "k")
        self.forgetting = validate_fraction(forgetting, "forgetting", allow_one=True)
        self._summary: RowSummary | None = None
        self._dtype: DType = FLOAT32

    @property
    def count(self) -> int:
        """The number of rows so far."""
        return self._summary.row_count if self._summary else 0

    def update(self, rows: Any) -> Self:
        """Add a block of rows, or one row. After an error the state is unchanged.

        Parameters
        ----------
        rows : array_like, sparse matrix or Dask array
            The rows, oldest first.

        Returns
        -------
        StreamingSVD
            This stream.

        Raises
        ------
        ValueError
            If an entry is not finite, or the number of columns differs from that of earlier rows.

        Examples
        --------
        >>> StreamingSVD().update([3.0, 0.0]).update([[0.0, 4.0], [1.0, 1.0]]).count
        3
        """
        if not (is_dask(rows) or is_sparse(rows)):
            rows = as_numeric_array(rows, "rows")
            rows = as_matrices(rows[None] if rows.ndim == 1 else rows, "rows")
        if rows.ndim != 2:
            raise ValueError(f"rows must be one row or a matrix, but its shape is {rows.shape}")
        if is_dask(rows):
            rows = as_csr_chunks(rows) if has_sparse_chunks(rows) else as_matrix_input(rows, "rows")
        elif is_sparse(rows):
            rows = rows.astype(get_result_dtype(rows.dtype), copy=False).tocsr()
        ages = np.arange(rows.shape[0])[::-1] if self.forgetting < 1 else None
        summary = summarize_rows(rows, weights=None if ages is None else self.forgetting**ages)
        self._append_summary(summary, get_result_dtype(rows.dtype))
        return self

    def merge(self, other: "StreamingSVD") -> Self:
        """Add all the rows of another stream, as if they came after the rows of this one.

        Parameters
        ----------
        other : StreamingSVD
            A stream with the same columns and the same ``forgetting``. It is not changed.

        Returns
        -------
        StreamingSVD
            This stream.

        Raises
        ------
        TypeError
            If ``other`` is not a ``StreamingSVD``.
        ValueError
            If its number of columns or its ``forgetting`` differs.

        Examples
        --------
        >>> StreamingSVD().update([3.0]).merge(StreamingSVD().update([4.0])).result().S
        array([5.])
        """
        if not isinstance(other, StreamingSVD):
            raise TypeError(f"other must be a StreamingSVD, not {type(other).__name__}")
        if other.forgetting != self.forgetting:
            raise ValueError(
                f"other has forgetting={other.forgetting}, but this stream has {self.forgetting}"
            )
        if other._summary:
            self._append_summary(other._summary, other._dtype)
        return self

    def result(self) -> SVD:
        """Return the decomposition of the rows so far. More rows may follow.

        Returns
        -------
        SVD
            ``S`` and ``Vh``, with ``U`` None.

        Raises
        ------
        ValueError
            If there are no rows, or fewer rows or columns than ``k``.

        Examples
        --------
        >>> StreamingSVD(1).update([[3.0, 4.0]]).result().Vh
        array([[0.6, 0.8]])
        """
        summary, dtype = self._summary, self._dtype
        if not (summary and summary.row_count):
            raise ValueError("there are no rows yet: call update first")
        solution = compute_right_vectors(
            summary.factor,
            validate_options(summary.factor.shape, self.k),
            summarized_rows=max(round(summary.total_weight), 1),
            data_epsilon=get_noise_epsilon(dtype),
        )
        check_representable(solution.S, dtype)
        S, Vh = solution.S.astype(get_real_dtype(dtype)), solution.Vh.astype(dtype)
        return SVD(None, S, Vh, "streaming", solution.diagnostics, solution.info)

    def _append_summary(self, summary: RowSummary, dtype: DType) -> None:
        if earlier := self._summary:
            if len(summary.mean) != len(earlier.mean):
                raise ValueError(
                    f"these rows have {len(summary.mean)} columns, "
                    f"and earlier ones had {len(earlier.mean)}"
                )
            if self.forgetting < 1:
                earlier = earlier.scale_weights(self.forgetting**summary.row_count)
            summary = earlier.merge(summary)
        self._summary, self._dtype = summary, np.promote_types(self._dtype, dtype)

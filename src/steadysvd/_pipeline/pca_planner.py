"""The choice of algorithm for principal components: a summary of the rows, or an iteration."""

from typing import Any, Literal

from steadysvd._core.validation import is_dask, is_sparse

#: With no ``U`` to keep orthogonal, one Gram matrix serves down to this fraction of the largest
#: value: the noise in a sign decision, ``EPSILON / (2 * SUMMARY_RCOND)``, is far under ``TAU``.
SUMMARY_RCOND = 1 / 150
#: The cost of an iterative solve, in a Gram matrix's multiplications for each entry of the table.
_ITERATION_COST = 700
#: A table of up to this many entries, sparse or not, is quicker decomposed in full.
_MAX_DIRECT_ENTRIES = 1 << 14
#: Every product with a Dask array runs its graph, so one pass is better while its result fits.
_MAX_DASK_SUMMARY_ORDER = 4000
#: All components of a summary up to this order take less time than a few.
_MAX_FULL_SOLVE_ORDER = 64


def select_solved_count(k: int | None, max_count: int) -> int:
    """Return how many components of a summary to compute: at least ``k`` and the one after."""
    return max_count if k is None or max_count <= _MAX_FULL_SOLVE_ORDER else min(k + 1, max_count)


def select_pca_engine(a: Any, k: int | None) -> Literal["auto", "lanczos"] | None:
    """Return the ``engine`` for the leading components of ``a``, or None to summarise its rows.

    With ``"auto"`` the iteration's own cost model may still fall back to the summary.
    """
    row_count, column_count = a.shape
    short, long = sorted(a.shape)
    if short * long <= _MAX_DIRECT_ENTRIES:
        return None
    if is_sparse(a):
        return "auto"
    if is_dask(a):
        # A summary of wide sparse chunks would be their dense copy.
        order = column_count if is_sparse(a._meta) else short
        return "auto" if order > _MAX_DASK_SUMMARY_ORDER else None
    # Even a Krylov basis of all of so short a side costs less than finding every long vector.
    if k and 4 * k <= row_count <= min(column_count / 8, _ITERATION_COST):
        return "lanczos"
    # The Gram matrix costs `short` for each entry, and its eigenvectors the second term.
    return "auto" if short + 12 * short**2 / long > _ITERATION_COST else None

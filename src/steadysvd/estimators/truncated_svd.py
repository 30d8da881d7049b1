"""``TruncatedSVD``: scikit-learn's interface to the leading components of an uncentred table."""

from typing import Any, Self

import numpy as np

from steadysvd._core.options import Options, validate_integer
from steadysvd._core.results import Solution
from steadysvd._core.tolerances import get_noise_epsilon
from steadysvd._core.validation import NonFiniteError, check_representable, get_result_dtype
from steadysvd._linalg.partial import (
    SUMMARY_RCOND,
    compute_right_vectors,
    gather_chunks,
    has_sparse_chunks,
    select_pca_engine,
)
from steadysvd._utils.arrays import Array, adjoint, get_real_dtype
from steadysvd.estimators.base import TableTransformer, check_is_fitted, check_real_target
from steadysvd.estimators.columns import (
    compute_column_norms,
    compute_column_statistics,
    compute_norm,
    summarize_tables,
)
from steadysvd.estimators.data_arrays import label_rows
from steadysvd.estimators.principal import check_component_count
from steadysvd.estimators.projection import project_rows
from steadysvd.estimators.tables import Table, as_table


class TruncatedSVD(TableTransformer):
    """The leading singular vectors of a table that is not centred, computed exactly.

    It takes every kind of table that :class:`PCA` does, and orients each component in the same
    way, by its loadings alone.

    Parameters
    ----------
    n_components : int, default 2
        The number of components.

    Attributes
    ----------
    components_ : ndarray
        The right singular vectors, as rows.
    singular_values_ : ndarray
        The singular values, descending.
    explained_variance_, explained_variance_ratio_ : ndarray
        The variance of each component's scores, dividing by the number of rows as scikit-learn
        does, and its fraction of the columns' total variance. They need not descend.
    diagnostics_ : Diagnostics
        The ``kind``, ``margin`` and ``fragile`` of each component under the convention.
    n_components_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> TruncatedSVD(1).fit([[3, 4], [6, 8]]).components_
    array([[0.6, 0.8]])
    """

    def __init__(self, n_components: int = 2) -> None:
        self.n_components = n_components

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the components of a table.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A row for each observation.
        y : None
            Ignored.

        Returns
        -------
        TruncatedSVD
            This estimator.

        Raises
        ------
        ValueError
            If a cell is missing, infinite or text, or there are too few rows or columns.

        Examples
        --------
        >>> TruncatedSVD(1).fit([[3, 4], [0, 0]]).singular_values_
        array([5.])
        """
        self._fit_table(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Compute the components of a table, and return its scores.

        Parameters
        ----------
        X, y
            As in :meth:`fit`.

        Returns
        -------
        array of shape (rows, components)
            As from :meth:`transform`.

        Examples
        --------
        >>> TruncatedSVD(1).fit_transform([[3, 4], [6, 8]])
        array([[ 5.],
               [10.]])
        """
        return label_rows(self._fit_table(X, y), X)

    def transform(self, X: Any) -> Any:
        """Return the scores of some rows.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Rows with the fitted columns.

        Returns
        -------
        array of shape (rows, components)
            ``X @ components_.conj().T``, which is lazy for a Dask array.

        Examples
        --------
        >>> TruncatedSVD(1).fit([[3, 4]]).transform([[9, 12]])
        array([[15.]])
        """
        table = self._read_new_rows(X)
        return label_rows(project_rows(table, None, adjoint(self.components_)), X)

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows that have these scores.

        Parameters
        ----------
        X : table of shape (rows, components)
            The scores.

        Returns
        -------
        array of shape (rows, columns)
            ``X @ components_``.

        Raises
        ------
        ValueError
            If ``X`` does not have one finite column for each component.

        Examples
        --------
        >>> TruncatedSVD(1).fit([[3, 4]]).inverse_transform([[15]])
        array([[ 9., 12.]])
        """
        check_is_fitted(self)
        table = self._read_scores(X, len(self.components_))
        return self._label_reconstruction(project_rows(table, None, self.components_), X)

    def _fit_table(self, X: Any, y: Any) -> Any:
        """Fit ``X``, and return its scores."""
        check_real_target(y)
        table, k = as_table(X), validate_integer(self.n_components, "n_components")
        table.require_rows(k, f"TruncatedSVD with n_components={k}")
        check_component_count(k, table.values.shape[1], table.name)
        dtype, local_table = get_result_dtype(table.values.dtype), table
        if has_sparse_chunks(table.values) and select_pca_engine(table.values, k):
            local_table = table._replace(values=gather_chunks(table.values))
        solution, real_dtype = _solve_table(local_table, k), get_real_dtype(dtype)
        axes = solution.Vh.astype(dtype, copy=False)
        scores = project_rows(table, None, adjoint(axes))
        score_norms = _compute_centred_norms(Table(scores))
        with np.errstate(over="ignore"):
            variances = np.square(score_norms / np.sqrt(table.values.shape[0]))
        check_representable(variances, real_dtype)
        total_norm = compute_norm(_compute_centred_norms(local_table))
        ratios = np.square(score_norms / (total_norm or np.inf))

        self._record_features(X, table)
        self.components_, self.n_components_, self.diagnostics_ = axes, k, solution.diagnostics
        self.singular_values_ = solution.S.astype(real_dtype)
        self.explained_variance_ = variances.astype(real_dtype)
        self.explained_variance_ratio_ = ratios.astype(real_dtype)
        return scores


def _solve_table(table: Table, k: int) -> Solution:
    values, details = table.values, {}
    if has_sparse_chunks(values):
        epsilon = get_noise_epsilon(values.dtype)
        details = {"summarized_rows": values.shape[0], "data_epsilon": epsilon}
        values = summarize_tables(table, centred=False, k=k + 1, rcond=SUMMARY_RCOND).factor
    try:
        return compute_right_vectors(values, Options(k), **details)
    except NonFiniteError:
        table.require_finite()
        raise


def _compute_centred_norms(table: Table) -> Array:
    if statistics := compute_column_statistics(table):
        return statistics.norms
    return compute_column_norms(summarize_tables(table).factor)

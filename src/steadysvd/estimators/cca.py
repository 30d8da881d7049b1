"""``CCA``: scikit-learn's interface to the canonical pairs."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from steadysvd._core.validation import (
    check_representable,
    get_result_dtype,
    is_instance,
    is_native_array,
)
from steadysvd._utils.arrays import get_real_dtype
from steadysvd.estimators.base import TableTransformer, check_is_fitted, check_real_target
from steadysvd.estimators.canonical import (
    CanonicalPairs,
    check_paired_rows,
    compute_canonical_pairs,
)
from steadysvd.estimators.columns import compute_column_norms, summarize_tables
from steadysvd.estimators.data_arrays import get_variable_axes, is_data_array, label_rows
from steadysvd.estimators.projection import project_rows
from steadysvd.estimators.tables import Table, as_table, check_same_columns

if TYPE_CHECKING:
    import pandas as pd

    from steadysvd.estimators.summaries import CCASummary


class CCA(TableTransformer):
    """Canonical correlation analysis of real or complex tables, solved directly.

    The pairs are sorted by correlation, and do not depend on the order or units of the columns.
    Each variate has unit variance. Collinear and constant columns are allowed.

    Parameters
    ----------
    n_components : int, optional
        How many pairs to keep. By default all: the lesser of the two tables' ranks.
    ridge : float, default 0.0
        Added to the diagonal of each table's correlation matrix. It is needed when the two
        tables together have as many independent columns as rows.

    Attributes
    ----------
    correlations_ : ndarray
        The canonical correlations, descending. A ridge shrinks them.
    sample_correlations_ : ndarray
        The correlation of each pair of variates in the rows that were fitted. Without a ridge
        it is the same.
    x_weights_, y_weights_ : ndarray
        A column for each pair: the variates are ``(X - x_mean_) @ x_weights_`` and likewise.
    x_loadings_, y_loadings_ : ndarray
        The correlation of each column with its own table's variates; 0 for a constant column.
    x_cross_loadings_, y_cross_loadings_ : ndarray
        The same with the other table's variates.
    coef_, intercept_ : ndarray
        A row and a constant for each column of ``y``: :meth:`predict` gives
        ``X @ coef_.T + intercept_``.
    x_mean_, y_mean_, x_rank_, y_rank_
        Each table's column means, and its number of independent columns.
    n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn; the features are those of ``X``.

    Examples
    --------
    >>> CCA().fit([[1], [2], [3], [4]], [2, 1, 4, 3]).correlations_
    array([0.6])
    """

    def __init__(self, n_components: int | None = None, *, ridge: float = 0.0) -> None:
        self.n_components = n_components
        self.ridge = ridge

    def fit(self, X: Any, y: Any) -> Self:
        """Compute the pairs of two tables with the same rows.

        Parameters
        ----------
        X : table of shape (rows, columns)
            The first table, of any kind that :class:`PCA` takes.
        y : table or vector
            The second table. A complex one must have two dimensions.

        Returns
        -------
        CCA
            This estimator.

        Raises
        ------
        ValueError
            If a cell is missing, the rows do not match, or they are too few for the columns.

        Examples
        --------
        >>> CCA().fit([[1], [2], [3], [4]], [2, 1, 4, 3]).coef_
        array([[0.6]])
        """
        check_real_target(y)
        x_table, (y_table, is_vector) = as_table(X), _read_second_table(y)
        pairs = compute_canonical_pairs(x_table, y_table, self.n_components, self.ridge)
        dtype = np.promote_types(*(get_result_dtype(t.values.dtype) for t in (x_table, y_table)))
        check_representable(abs(pairs.weights), dtype)
        self._record_features(X, x_table)
        self._pairs, self._y_is_vector, self._y_axes = pairs, is_vector, get_variable_axes(y)
        self._labels = x_table.columns, y_table.columns
        self.correlations_ = pairs.correlations.astype(get_real_dtype(dtype))
        self.sample_correlations_ = pairs.sample_correlations.astype(get_real_dtype(dtype))
        self.n_components_, self.n_samples_ = len(pairs.correlations), x_table.values.shape[0]
        for name, side in ("x", pairs.x), ("y", pairs.y):
            setattr(self, f"{name}_mean_", side.columns.mean)
            setattr(self, f"{name}_rank_", side.rank)
            for field in "weights", "loadings", "cross_loadings":
                setattr(self, f"{name}_{field}_", getattr(side, field).astype(dtype))
        with np.errstate(over="ignore", invalid="ignore"):  # predict reports an overflow
            self.coef_ = pairs.coefficients.T.astype(dtype)
            self.intercept_ = pairs.y.columns.mean - pairs.x.columns.mean @ pairs.coefficients
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """Return the variates of some rows.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Rows of the first table.
        y : table or vector, optional
            Rows of the second table.

        Returns
        -------
        array or tuple of two arrays
            The variates of ``X`` or, with ``y``, those of both tables.

        Examples
        --------
        >>> CCA().fit([[1], [2], [3]], [1, 3, 2]).transform([[4]])
        array([[2.]])
        """
        if y is None:
            table = self._read_new_rows(X)
            return label_rows(self._get_pairs().x.compute_scores(table), X)
        # set_output wraps this call too, and would leave a second result as it is.
        x_variates, table = self.transform(X), self._read_new_y(y)
        y_variates = self._get_pairs().y.compute_scores(table)
        if is_instance(x_variates, "pandas", "DataFrame"):
            return x_variates, type(x_variates)(y_variates, table.rows, x_variates.columns)
        if is_instance(x_variates, "polars", "DataFrame"):
            return x_variates, type(x_variates)(y_variates, x_variates.columns, orient="row")
        return x_variates, label_rows(y_variates, y)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Compute the pairs, and return the variates of both tables.

        Parameters
        ----------
        X, y
            As in :meth:`fit`.

        Returns
        -------
        tuple of two arrays
            The variates of ``X`` and of ``y``.

        Examples
        --------
        >>> a, b = CCA().fit_transform([[1], [2], [6]], [1, 6, 2])
        >>> a.shape, b.shape
        ((3, 1), (3, 1))
        """
        return self.fit(X, y).transform(X, y)

    def predict(self, X: Any) -> Any:
        """Return the least-squares estimate of ``y`` from the retained variates of ``X``.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Rows of the first table.

        Returns
        -------
        array
            The estimate: a vector if ``y`` was one.

        Examples
        --------
        >>> CCA().fit([[1], [2], [3]], [1, 3, 2]).predict([[4]])
        array([3.])
        """
        table, pairs = self._read_new_rows(X), self._pairs
        estimate = project_rows(table, pairs.x.columns, pairs.coefficients, pairs.y.columns.mean)
        if self._y_axes and is_data_array(X):
            return label_rows(estimate, X, self._y_axes)
        return estimate[:, 0] if self._y_is_vector else estimate

    def score(self, X: Any, y: Any) -> float:
        """Return the mean correlation of the pairs. On held-out rows it can choose a ridge.

        Parameters
        ----------
        X, y
            Rows of the two tables, as in :meth:`fit`.

        Returns
        -------
        float
            The mean correlation; for complex data, its real part.

        Raises
        ------
        ValueError
            If the rows do not match, or there are fewer than two.

        Examples
        --------
        >>> round(CCA().fit([[1], [2], [3]], [1, 3, 2]).score([[1], [2]], [5, 7]), 3)
        1.0
        """
        x_table, y_table, pairs = self._read_new_rows(X), self._read_new_y(y), self._get_pairs()
        check_paired_rows(x_table, y_table)
        variates = Table(pairs.x.compute_scores(x_table)), Table(pairs.y.compute_scores(y_table))
        factor = summarize_tables(*variates).factor
        norms = compute_column_norms(factor)
        x_variates, y_variates = np.hsplit(factor / np.where(norms > 0, norms, np.inf), 2)
        return float(np.vecdot(x_variates.T, y_variates.T).real.mean())

    def significance(self) -> "pd.DataFrame":
        """Test, for each pair, that its correlation and all later ones are zero.

        Read down, and stop at the first pair that is not significant. Wilks's test assumes
        independent rows, and that one table is multivariate normal.

        Returns
        -------
        DataFrame
            The columns are ``correlation``, ``wilks_lambda``, Rao's ``f_value``, ``df1``, ``df2``
            and ``p_value``.

        Raises
        ------
        ValueError
            With a ridge or with complex data, for which the test does not hold.

        Examples
        --------
        >>> model = CCA().fit([[1], [2], [3], [4]], [2, 1, 4, 3])
        >>> model.significance()["p_value"].round(3).tolist()
        [0.4]
        """
        import pandas as pd

        pairs = self._get_pairs()
        return pd.DataFrame(pairs.compute_wilks_tests(), pairs.names)

    def summary(self) -> "CCASummary":
        """Return labelled correlations, tests, weights and loadings.

        Returns
        -------
        CCASummary
            It has the DataFrames ``pairs``, ``weights`` and ``loadings``.

        Examples
        --------
        >>> CCA().fit([[1], [2], [3], [4]], [2, 1, 4, 3]).summary().loadings.shape
        (2, 1)
        """
        from steadysvd.estimators.summaries import create_cca_summary

        return create_cca_summary(self._get_pairs(), *self._labels)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _get_pairs(self) -> CanonicalPairs:
        """Return the result, with any signs that the user has changed in the weights."""
        check_is_fitted(self)
        x, y = self._pairs.x, self._pairs.y
        return self._pairs._replace(
            x=x._replace(weights=self.x_weights_), y=y._replace(weights=self.y_weights_)
        )

    def _read_new_y(self, y: Any) -> Table:
        table, _ = _read_second_table(y)
        column_count, expected_count = table.values.shape[1], len(self._pairs.y.weights)
        if column_count != expected_count:
            raise ValueError(
                f"y has {column_count} columns, but had {expected_count} when CCA was fitted"
            )
        check_same_columns(table, self._labels[1])
        return table


def _read_second_table(y: Any) -> tuple[Table, bool]:
    """Return ``y`` as a table, and whether it was a vector."""
    if y is None:
        raise ValueError("CCA requires y to be passed, but the target y is None")
    if is_instance(y, "pandas", "Series"):
        return as_table(y.to_frame(), "y"), True
    if is_data_array(y) and len(y.dims) == 1:
        return as_table(y.expand_dims("variable", 1), "y"), True
    if not is_native_array(y):
        import narwhals

        wrapped = narwhals.from_native(y, pass_through=True, allow_series=True)
        if isinstance(wrapped, narwhals.Series):
            return as_table(wrapped.to_frame().to_native(), "y"), True
        if isinstance(wrapped, narwhals.DataFrame | narwhals.LazyFrame) or is_data_array(y):
            return as_table(y, "y"), False
        y = y if hasattr(y, "shape") else np.asarray(y, dtype=object)
    is_vector = len(y.shape) == 1
    return as_table(y.reshape(-1, 1) if is_vector else y, "y"), is_vector

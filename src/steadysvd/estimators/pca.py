"""``PCA``: scikit-learn's interface to the principal components."""

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from steadysvd._core.options import validate_bool
from steadysvd._core.validation import check_representable, get_result_dtype
from steadysvd._linalg.partial import RowSummary
from steadysvd._utils.arrays import Array, DType, adjoint, get_double_dtype, get_real_dtype
from steadysvd.estimators.base import (
    TableTransformer,
    check_is_fitted,
    check_real_target,
)
from steadysvd.estimators.columns import summarize_tables
from steadysvd.estimators.data_arrays import label_rows
from steadysvd.estimators.imputation import (
    ImputationReport,
    LatentModel,
    as_dense_without_infinity,
    impute_table,
)
from steadysvd.estimators.principal import (
    Components,
    PCAOptions,
    compute_components,
    compute_summary_components,
    drop_zero_weights,
    validate_pca_options,
    validate_row_weights,
)
from steadysvd.estimators.projection import project_rows
from steadysvd.estimators.tables import Table, as_table

if TYPE_CHECKING:
    from steadysvd.estimators.summaries import PCASummary

#: A summary with more entries than this is too large to keep in case ``partial_fit`` follows.
_MAX_RETAINED_ENTRIES = 1 << 19
_MISSING_HINT = ', or pass missing="impute" to PCA'

_RESULT_NAMES = (
    "_components",
    "components_",
    "diagnostics_",
    "explained_variance_",
    "explained_variance_ratio_",
    "mean_",
    "n_components_",
    "noise_variance_",
    "scale_",
    "singular_values_",
)


class _FitState(NamedTuple):
    """What is known of the rows so far. ``labels`` is their table with no rows left in it."""

    labels: Table
    dtype: DType
    options: PCAOptions
    summary: RowSummary | None
    #: The columns that were fitted, if empty ones were left out.
    column_indices: Array | None = None
    #: The model that filled the missing cells, if there were any.
    latent_model: LatentModel | None = None


class PCA(TableTransformer):
    """Principal component analysis that is exact, with the same signs for every kind of input.

    The data may be real or complex: an array, a pandas, polars or pyarrow frame, an xarray
    ``DataArray``, a sparse matrix, a memory map or a Dask array. They may also arrive in batches,
    through :meth:`partial_fit`. They are never modified.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A count; a fraction of the variance, between 0 and 1; ``"mle"`` for Minka's estimate; or
        None for all.
    scale : bool, default False
        Divide each column by its standard deviation first, as R's ``prcomp(scale. = TRUE)``.
        A constant column gets zero loadings.
    whiten : bool, default False
        Give the scores unit variance. Those of a null component are zero.
    positive : str, int or list, optional
        The name or number of a column that is to load positively on every component, or a list
        with one such column, or None, for each leading component.
    missing : {"raise", "impute"}, default "raise"
        With ``"impute"``, fill each NaN from a low-rank model of the observed cells, and leave
        out the rows and columns that have none.
    rotation : {None, "varimax"}, default None
        Rotate the retained components so that each loads on few columns.
    copy, svd_solver, random_state
        Accepted so that calls written for scikit-learn run. They change nothing.

    Attributes
    ----------
    components_ : ndarray
        The loadings: one unit vector to a row, by descending variance.
    explained_variance_, explained_variance_ratio_, singular_values_, noise_variance_
        As in scikit-learn; with ``scale``, of the scaled columns.
    mean_, scale_ : ndarray
        Each column's mean and standard deviation, in double precision. ``scale_`` is None
        without ``scale``.
    diagnostics_ : Diagnostics
        The ``kind``, ``margin`` and ``fragile`` of each component under the convention.
    imputation_ : ImputationReport or None
        What ``missing="impute"`` filled in or left out.
    n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> PCA().fit([[-6, -8], [3, 4], [3, 4], [-0.8, 0.6], [0.8, -0.6]]).components_
    array([[ 0.6,  0.8],
           [ 0.8, -0.6]])
    """

    imputation_: ImputationReport | None

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        scale: bool = False,
        whiten: bool = False,
        positive: Any = None,
        missing: Literal["raise", "impute"] = "raise",
        rotation: Literal["varimax"] | None = None,
        copy: bool = True,
        svd_solver: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.positive = positive
        self.missing = missing
        self.rotation = rotation
        self.copy = copy
        self.svd_solver = svd_solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the components of a table.

        Parameters
        ----------
        X : table of shape (rows, columns)
            A row for each observation.
        y : None
            Ignored.
        sample_weight : array_like, optional
            How many times each row counts. The weights need not be integers.

        Returns
        -------
        PCA
            This estimator.

        Raises
        ------
        ValueError
            If a cell is missing, infinite or text, or there are too few rows or columns.

        Examples
        --------
        >>> PCA(1).fit([[0.0], [3.0]], sample_weight=[2, 1]).mean_
        array([1.])
        """
        self._fit_table(X, y, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Compute the components of a table, and return its scores.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`.

        Returns
        -------
        array of shape (rows, components)
            As from :meth:`transform`.

        Examples
        --------
        >>> PCA(1).fit_transform([[0, 0], [6, 8]])
        array([[-5.],
               [ 5.]])
        """
        table = self._fit_table(X, y, sample_weight)
        return label_rows(self._get_components().compute_scores(table, self.whiten), X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any number of rows. The result is that of ``fit`` on all rows so far.

        The components are computed when they are next used, so that is also when too few rows
        raise an error.

        Parameters
        ----------
        X, y, sample_weight
            As in :meth:`fit`, but no cell may be missing.

        Returns
        -------
        PCA
            This estimator.

        Raises
        ------
        ValueError
            If the batch is invalid, or an earlier ``fit`` kept no summary of its rows.

        Examples
        --------
        >>> PCA(1).partial_fit([[0, 0]]).partial_fit([[6, 8]]).components_
        array([[0.6, 0.8]])
        """
        state: _FitState | None = self.__dict__.get("_state")
        table = as_table(X) if state is None else self._read_new_rows(X)
        table.require_rows(1, "partial_fit")
        labels, dtype = _drop_rows(table), get_result_dtype(table.values.dtype)
        if state is not None:
            if state.summary is None:
                raise ValueError(
                    "fit kept only the leading components of this table or imputed its cells, and "
                    "cannot take more rows exactly: give every batch to partial_fit of a new PCA"
                )
            labels = state.labels._replace(single_columns=state.labels.is_single | table.is_single)
            dtype = np.promote_types(state.dtype, dtype)
        options = self._validate_options(labels)
        table = table._replace(missing_hint='; missing="impute" needs all the rows in one fit')
        weights = None if sample_weight is None else validate_row_weights(sample_weight, table)
        rows, weights = drop_zero_weights(table, weights)
        summary = summarize_tables(rows, weights=weights)
        if state is not None and state.summary is not None:
            summary = state.summary.merge(summary)
        else:
            self._record_features(X, table)
        self._state = _FitState(labels, dtype, options, summary)
        self.n_samples_, self.imputation_ = summary.row_count, None
        for name in _RESULT_NAMES:
            self.__dict__.pop(name, None)
        return self

    def transform(self, X: Any) -> Any:
        """Return the scores of some rows.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Rows with the fitted columns. With ``missing="impute"`` they may be incomplete.

        Returns
        -------
        array of shape (rows, components)
            ``(X - mean_) / scale_ @ components_.conj().T``. A Dask array gives a lazy array, and a
            ``DataArray`` gives a ``DataArray``.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [6, 8]]).transform([[9, 12]])
        array([[10.]])
        """
        table = self._read_complete_rows(X)
        return label_rows(self._get_components().compute_scores(table, self.whiten), X)

    def inverse_transform(self, X: Any) -> Any:
        """Return the rows, in their own units, that have these scores.

        Parameters
        ----------
        X : table of shape (rows, components)
            The scores.

        Returns
        -------
        array of shape (rows, columns)
            The rows. A column that was left out as empty is NaN.

        Raises
        ------
        ValueError
            If ``X`` does not have one finite column for each component.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [6, 8]]).inverse_transform([[10]])
        array([[ 9., 12.]])
        """
        components = self._get_components()
        table = self._read_scores(X, len(components.axes))
        weights = components.axes * _get_units(components)
        if self.whiten:
            weights *= components.deviations[:, None]
        weights, mean = (self._restore_columns(x, 0) for x in (weights, components.columns.mean))
        rows = project_rows(table, None, weights, mean)
        if self._state.column_indices is not None:
            rows = rows + self._restore_columns(
                np.zeros_like(components.columns.norms, "f"), np.nan
            )
        return self._label_reconstruction(rows, X)

    def get_covariance(self) -> Array:
        """Return the covariance matrix of the probabilistic PCA model, in the columns' own units.

        Returns
        -------
        ndarray of shape (columns, columns)
            The matrix, without any columns that were left out as empty.

        Examples
        --------
        >>> PCA().fit([[0, 0], [6, 8]]).get_covariance()
        array([[18., 24.],
               [24., 32.]])
        """
        components = self._get_principal_components()
        variances, units = np.square(components.deviations), _get_units(components)
        matrix = _build_hermitian(components.axes, variances, components.noise_variance)
        return (matrix * units * units[:, None]).astype(self._state.dtype, copy=False)

    def get_precision(self) -> Array:
        """Return the inverse of :meth:`get_covariance`.

        Returns
        -------
        ndarray of shape (columns, columns)
            The precision matrix.

        Raises
        ------
        ValueError
            If the model has no variance in some direction.

        Examples
        --------
        >>> PCA().fit([[0], [2], [4]]).get_precision()
        array([[0.25]])
        """
        components = self._get_principal_components()
        noise, units = _compute_noise_deviation(components), _get_units(components)
        matrix = _build_hermitian(components.axes, components.deviations**-2, noise**-2)
        return (matrix / units / units[:, None]).astype(self._state.dtype, copy=False)

    def score_samples(self, X: Any) -> Array:
        """Return the log-likelihood of each row under the probabilistic PCA model.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in :meth:`transform`. An incomplete row is filled first.

        Returns
        -------
        ndarray of shape (rows,)
            The log densities; for complex data, of a circular normal distribution.

        Raises
        ------
        ValueError
            If the model has no variance in some direction.

        Examples
        --------
        >>> PCA().fit([[-1], [0], [1]]).score_samples([[0], [1]]).round(3)
        array([-0.919, -1.419])
        """
        table = self._read_complete_rows(X)
        table.require_finite()
        components = self._get_principal_components()
        axes, deviations, units = components.axes, components.deviations, _get_units(components)
        noise = _compute_noise_deviation(components)
        rows = (as_dense_without_infinity(table).values - components.columns.mean) / units
        scores = rows @ adjoint(axes)
        distances = np.square(abs(scores) / deviations).sum(axis=1)
        log_determinant = 2 * (np.log(deviations).sum() + np.log(units).sum())
        if omitted_count := len(units) - len(axes):
            distances += np.square(abs(rows - scores @ axes) / noise).sum(axis=1)
            log_determinant += 2 * omitted_count * math.log(noise)
        exponent = 1 if axes.dtype.kind == "c" else 1 / 2
        log_volume = log_determinant + len(units) * math.log(math.pi / exponent)
        dtype = get_real_dtype(get_result_dtype(table.values.dtype))
        return (-exponent * (distances + log_volume)).astype(dtype, copy=False)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of some rows.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As in :meth:`score_samples`.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of :meth:`score_samples`.

        Examples
        --------
        >>> round(PCA().fit([[-1], [0], [1]]).score([[0], [1]]), 3)
        -1.169
        """
        return float(self.score_samples(X).mean(dtype=float))

    def summary(self) -> "PCASummary":
        """Return labelled variances and loadings, and which components are unstable.

        Returns
        -------
        PCASummary
            It has the DataFrames ``importance`` and ``loadings``, and a list of ``notes``.

        Examples
        --------
        >>> PCA(1).fit([[0, 0], [6, 8]]).summary().loadings
           PC1
        0  0.6
        1  0.8
        """
        from steadysvd.estimators.summaries import create_pca_summary

        components = self._get_components()
        loadings = self._restore_columns(components.axes, np.nan).T
        return create_pca_summary(
            components, loadings, self._state.labels.columns, self.imputation_
        )

    def __getattr__(self, name: str) -> Any:
        """Compute the components that ``partial_fit`` deferred, when one of the results is read."""
        state: _FitState | None = self.__dict__.get("_state")
        if name not in _RESULT_NAMES or state is None or state.summary is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        components = compute_summary_components(state.summary, state.labels, state.options)
        self.__dict__.update(_create_results(components, state))
        return self.__dict__[name]

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _validate_options(self, table: Table) -> PCAOptions:
        validate_bool(self.whiten, "whiten")
        if self.missing not in ("raise", "impute"):
            raise ValueError(f"missing must be 'raise' or 'impute', not {self.missing!r}")
        arguments = self.n_components, self.scale, self.positive, self.rotation
        return validate_pca_options(table, *arguments)

    def _fit_table(self, X: Any, y: Any, sample_weight: Any) -> Table:
        """Fit ``X``, and return it as a complete table of the fitted columns."""
        check_real_target(y)
        imputes = self.missing == "impute"
        original = table = as_table(X, "X", imputes)._replace(missing_hint=_MISSING_HINT)
        options, dtype = self._validate_options(table), get_result_dtype(table.values.dtype)
        weights = None if sample_weight is None else validate_row_weights(sample_weight, table)
        column_indices = latent_model = report = None
        if imputes:
            table, options, weights, latent_model, report = impute_table(table, options, weights)
            if len(report.empty_columns):
                column_indices = np.delete(
                    np.arange(original.values.shape[1]), report.empty_columns
                )
        components, summary = compute_components(table, options, weights)
        max_entries = max(_MAX_RETAINED_ENTRIES, 2 * components.axes.size)
        if table is not original or (summary is not None and summary.factor.size > max_entries):
            summary = None
        labels = _drop_rows(original)
        state = _FitState(labels, dtype, options, summary, column_indices, latent_model)
        results = _create_results(components, state)
        self._record_features(X, original)
        self._state, self.n_samples_, self.imputation_ = state, original.values.shape[0], report
        self.__dict__.update(results)
        return table

    def _read_complete_rows(self, X: Any) -> Table:
        """Return the fitted columns of ``X``, with any missing cells filled if that is allowed."""
        imputes = self.missing == "impute"
        table = self._read_new_rows(X, imputes)._replace(missing_hint=_MISSING_HINT)
        if self._state.column_indices is not None:
            table = table.select_columns(self._state.column_indices)
        if not (imputes and table.find_nonfinite()):
            return table
        model = self._state.latent_model or LatentModel.from_components(self._components)
        return table._replace(values=model.fill_missing(as_dense_without_infinity(table).values))

    def _restore_columns(self, values: Array, fill_value: float) -> Array:
        return _restore_columns(values, self._state, fill_value)

    def _get_components(self) -> Components:
        """Return the result, with any changes that the user has made to the attributes."""
        check_is_fitted(self)
        components: Components = self._components
        indices = slice(None) if self._state.column_indices is None else self._state.column_indices
        axes = np.asarray(self.components_, get_double_dtype(self._state.dtype))[:, indices]
        values, variances = components.values, np.asarray(self.explained_variance_)
        # Unchanged variances are not read back, since they may have been rounded or underflowed.
        if not np.array_equal(variances, _compute_variances(components, self._state.dtype)):
            values = np.sqrt(variances.astype(float) * (components.columns.total_weight - 1))
        return components._replace(
            columns=components.columns._replace(mean=np.asarray(self.mean_)[indices]),
            scale=None if self.scale_ is None else np.asarray(self.scale_)[indices],
            axes=axes,
            values=values,
        )

    def _get_principal_components(self) -> Components:
        components = self._get_components()
        return components.unrotated or components


def _drop_rows(table: Table) -> Table:
    return Table(np.empty((0, table.values.shape[1])), None, table.columns, "X", table.is_single)


def _get_units(components: Components) -> Array:
    return np.ones(components.axes.shape[1]) if components.scale is None else components.scale


def _restore_columns(values: Array, state: _FitState, fill_value: float) -> Array:
    """Return a copy of ``values`` with ``fill_value`` in each column that was left out."""
    if state.column_indices is None:
        return values.copy()
    restored = np.full((*values.shape[:-1], state.labels.values.shape[1]), fill_value, values.dtype)
    restored[..., state.column_indices] = values
    return restored


def _compute_variances(components: Components, dtype: DType) -> Array:
    return np.square(components.deviations).astype(get_real_dtype(dtype))


def _create_results(components: Components, state: _FitState) -> dict[str, Any]:
    largest, real_dtype = float(components.deviations[0]), get_real_dtype(state.dtype)
    check_representable(np.array([largest * largest]), real_dtype)
    scale = components.scale
    return {
        "_components": components,
        "components_": _restore_columns(components.axes, state, 0).astype(state.dtype, copy=False),
        "diagnostics_": components.diagnostics,
        "explained_variance_": _compute_variances(components, state.dtype),
        "explained_variance_ratio_": components.variance_ratios.astype(real_dtype),
        "mean_": _restore_columns(components.columns.mean, state, np.nan),
        "n_components_": len(components.values),
        "noise_variance_": components.noise_variance,
        "scale_": None if scale is None else _restore_columns(scale, state, np.nan),
        "singular_values_": components.values.astype(real_dtype),
    }


def _compute_noise_deviation(components: Components) -> float:
    """Return the model's standard deviation outside the components: infinite if they span all."""
    is_complete = len(components.axes) == components.axes.shape[1]
    if not components.values.all() or not (is_complete or components.noise_variance):
        raise ValueError(
            "the model has no variance in some direction, and so no density or precision "
            "matrix: keep fewer components than the rank of the data"
        )
    return math.inf if is_complete else math.sqrt(components.noise_variance)


def _build_hermitian(axes: Array, eigenvalues: Array, other_eigenvalue: float) -> Array:
    """Return the matrix with ``eigenvalues`` along the axes and one in all other directions."""
    identity = np.eye(axes.shape[1])
    if len(axes) == len(identity):  # subtracting would lose the small eigenvalues
        other_eigenvalue = 0.0
    return (axes.T * (eigenvalues - other_eigenvalue)) @ axes.conj() + other_eigenvalue * identity

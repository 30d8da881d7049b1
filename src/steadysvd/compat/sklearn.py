"""scikit-learn's decomposition estimators, fitted exactly and under the convention.

Each is a subclass that replaces only the fit. The parameters, their validation, and the methods
that use the fitted attributes are scikit-learn's own. Solver options change no result.
"""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse

import steadysvd as ss
from steadysvd._utils import extras
from steadysvd._utils.arrays import Array

with extras.require_extra("stats", "steadysvd.compat.sklearn"):
    from sklearn import cross_decomposition, decomposition
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.validation import check_array, check_consistent_length, validate_data

__all__ = ["CCA", "PCA", "IncrementalPCA", "TruncatedSVD"]

_FLOAT_DTYPES = [np.float64, np.float32]
_COMPONENT_ATTRIBUTES = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
)


class PCA(decomposition.PCA):
    """Replace :class:`sklearn.decomposition.PCA`, with the fit of :class:`steadysvd.PCA`.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A count, a fraction of the variance, or Minka's estimate; by default all.
    copy : bool
        No effect: the input is never modified.
    whiten : bool
        Give the scores unit variance.
    svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        They restrict the other arguments as in scikit-learn, and change no result.

    Examples
    --------
    >>> PCA(1, svd_solver="randomized").fit([[-6, -8], [3, 4], [3, 4]]).components_
    array([[0.6, 0.8]])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the principal components.

        Parameters
        ----------
        X : array_like or sparse matrix
            One sample in each row.
        y : None
            Ignored.

        Returns
        -------
        PCA
            This estimator.

        Raises
        ------
        ValueError
            If ``X`` is invalid, or ``n_components`` does not suit its shape or ``svd_solver``.

        Examples
        --------
        >>> PCA().fit([[0.0], [2.0]]).explained_variance_
        array([2.])
        """
        self._validate_params()
        if sparse.issparse(X) and self.svd_solver in ("full", "randomized"):
            raise TypeError(
                'PCA only support sparse inputs with the "arpack" and "covariance_eigh" solvers, '
                f'while "{self.svd_solver}" was passed'
            )
        X = validate_data(self, X, dtype=_FLOAT_DTYPES, accept_sparse=("csr", "csc"))
        count = self._resolve_component_count(X)
        model = ss.PCA(count or 1).fit(X)
        self.n_components_ = model.n_components_ if count else 0
        _copy_components(model, self, self.n_components_)
        self.mean_, self.n_samples_ = model.mean_.astype(X.dtype), X.shape[0]
        noise_variance = model.noise_variance_
        if not count:  # the first component is noise too
            noise_variance += (model.explained_variance_[0] - noise_variance) / min(X.shape)
        self.noise_variance_ = X.dtype.type(noise_variance)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Compute the principal components, and return the scores.

        Parameters
        ----------
        X : array_like or sparse matrix
            One sample in each row.
        y : None
            Ignored.

        Returns
        -------
        ndarray
            One column for each component.

        Raises
        ------
        ValueError
            As :meth:`fit` does.

        Examples
        --------
        >>> PCA().fit_transform([[0.0], [2.0]]).ravel()
        array([-1.,  1.])
        """
        return self.fit(X).transform(X)

    def _transform(self, X: Any, xp: Any, x_is_centered: bool = False) -> Any:
        # Centring after the product, as scikit-learn does, loses the digits of a large mean.
        if not (x_is_centered or sparse.issparse(X)) and _has_large_mean(self):
            X, x_is_centered = X - self.mean_, True
        scores = super()._transform(X, xp, x_is_centered)
        if self.whiten:  # which would amplify the round-off of a null component
            scores[:, self.explained_variance_ == 0] = 0
        return scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags

    def _resolve_component_count(self, X: Any) -> Any:
        solver = "arpack" if self.svd_solver == "auto" and sparse.issparse(X) else self.svd_solver
        count, max_count = self.n_components, min(X.shape)
        if count is None:
            return max_count - (solver == "arpack")
        min_count = int(solver in ("arpack", "randomized"))
        if count == "mle":
            if min_count:
                raise ValueError(
                    f"n_components='mle' cannot be a string with svd_solver={solver!r}"
                )
            if X.shape[0] < X.shape[1]:
                raise ValueError("n_components='mle' is only supported if n_samples >= n_features")
            return count
        limit = f"min(n_samples, n_features)={max_count} with svd_solver={solver!r}"
        if not min_count <= count <= max_count:
            raise ValueError(f"n_components={count} must be between {min_count} and {limit}")
        if solver == "arpack" and count == max_count:
            raise ValueError(f"n_components={count} must be strictly less than {limit}")
        return int(count) if isinstance(count, Integral) else count


class IncrementalPCA(decomposition.IncrementalPCA):
    """Replace :class:`sklearn.decomposition.IncrementalPCA`, with the result of one exact fit.

    The state is a triangular factor of up to ``n_features**2`` numbers, so the batch sizes and
    their order do not affect the result.

    Parameters
    ----------
    n_components : int, optional
        By default the smaller side of the first batch.
    whiten : bool
        Give the scores unit variance.
    copy : bool
        No effect: the input is never modified.
    batch_size : int, optional
        Sets the default of ``n_components`` in :meth:`fit`.

    Examples
    --------
    >>> IncrementalPCA(1).partial_fit([[0.0], [2.0]]).partial_fit([[4.0]]).explained_variance_
    array([4.])
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Discard the samples so far, and compute the components of ``X``.

        Parameters
        ----------
        X : array_like or sparse matrix
            One sample in each row.
        y : None
            Ignored.

        Returns
        -------
        IncrementalPCA
            This estimator.

        Raises
        ------
        ValueError
            If ``X`` is invalid, or has fewer rows or columns than ``n_components``.

        Examples
        --------
        >>> IncrementalPCA().fit([[0.0], [2.0]]).mean_
        array([1.])
        """
        self._validate_params()
        X = validate_data(self, X, dtype=_FLOAT_DTYPES, accept_sparse=("csr", "csc"))
        self.batch_size_ = self.batch_size or 5 * X.shape[1]
        self._reset_state(X.shape, min(self.batch_size_, *X.shape))
        return self._add_samples(X)

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Add a batch of samples.

        Parameters
        ----------
        X : array_like
            One sample in each row.
        y : None
            Ignored.
        check_input : bool
            No effect: the input is always checked.

        Returns
        -------
        IncrementalPCA
            This estimator.

        Raises
        ------
        TypeError
            If ``X`` is sparse.
        ValueError
            If ``X`` is invalid, or ``n_components`` has changed or exceeds the first batch's shape.

        Examples
        --------
        >>> IncrementalPCA().partial_fit([[0.0], [2.0]]).n_samples_seen_
        2
        """
        self._validate_params()
        if sparse.issparse(X):
            return super().partial_fit(X)  # raises scikit-learn's TypeError
        is_first = not hasattr(self, "_model")
        X = validate_data(self, X, dtype=_FLOAT_DTYPES, reset=is_first)
        if is_first:
            self._reset_state(X.shape, min(X.shape))
        elif self.n_components not in (None, self.n_components_):
            raise ValueError(
                f"n_components has changed from {self.n_components_} to {self.n_components} "
                "between calls to partial_fit"
            )
        return self._add_samples(X)

    def _reset_state(self, shape: tuple[int, int], default_count: int) -> None:
        count = self.n_components or default_count
        if count > shape[1]:
            raise ValueError(
                f"n_components={count} invalid for n_features={shape[1]}, "
                "need more rows than columns for IncrementalPCA processing"
            )
        if count > shape[0]:
            raise ValueError(
                f"n_components={count} must be less or equal to the batch number of samples "
                f"{shape[0]} for the first partial_fit call."
            )
        self.n_components_ = count
        self._model, self._scaler = ss.PCA(count), StandardScaler(with_mean=False)

    def _add_samples(self, X: Any) -> Self:
        model, scaler = self._model.partial_fit(X), self._scaler.partial_fit(X)
        self.n_samples_seen_, self.mean_, self.var_ = model.n_samples_, scaler.mean_, scaler.var_
        if self.n_samples_seen_ > 1:  # one sample has no variance
            _copy_components(model, self, self.n_components_)
            self.noise_variance_ = model.noise_variance_
        return self


class TruncatedSVD(decomposition.TruncatedSVD):
    """Replace :class:`sklearn.decomposition.TruncatedSVD`, with an exact fit.

    Parameters
    ----------
    n_components : int
        The number of components.
    algorithm, n_iter, n_oversamples, power_iteration_normalizer, random_state, tol
        They restrict ``n_components`` as in scikit-learn, and change no result.

    Examples
    --------
    >>> TruncatedSVD(1).fit([[3.0, 0.0], [0.0, 4.0]]).singular_values_
    array([4.])
    """

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Compute the components, and return the scores.

        Parameters
        ----------
        X : array_like or sparse matrix
            One sample in each row. It is not centred.
        y : None
            Ignored.

        Returns
        -------
        ndarray
            One column for each component.

        Raises
        ------
        ValueError
            If ``X`` is invalid or too small for ``n_components``.

        Examples
        --------
        >>> TruncatedSVD(1).fit_transform([[3.0, 0.0], [0.0, 4.0]]).ravel()
        array([0., 4.])
        """
        self._validate_params()
        X = validate_data(self, X, accept_sparse=("csr", "csc"), ensure_min_features=2)
        count = self.n_components
        if self.algorithm == "arpack" and count >= min(X.shape):
            raise ValueError(f"n_components({count}) must be < {min(X.shape)} for 'arpack'")
        if count > X.shape[1]:
            raise ValueError(f"n_components({count}) must be <= n_features({X.shape[1]}).")
        model = ss.TruncatedSVD(min(count, X.shape[0])).set_output(transform="default")
        scores = model.fit_transform(X)
        _copy_components(model, self, count)
        return scores


class CCA(cross_decomposition.CCA):
    """Replace :class:`sklearn.cross_decomposition.CCA`, with the direct solution.

    The attributes have scikit-learn's scaling, which differs from that of :class:`steadysvd.CCA`.

    Parameters
    ----------
    n_components : int
        The number of pairs.
    scale : bool
        Whether the weights refer to standardised columns.
    max_iter, tol, copy
        No effect.

    Examples
    --------
    >>> CCA(1).fit([[1], [2], [3], [4]], [2, 1, 4, 3]).x_weights_
    array([[1.]])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Compute the canonical pairs.

        Parameters
        ----------
        X, y : array_like
            Two tables with the same samples in their rows.

        Returns
        -------
        CCA
            This estimator.

        Raises
        ------
        ValueError
            If a table is invalid or too small for ``n_components``, or if there are so few samples
            that the tables correlate perfectly whatever their entries.

        Examples
        --------
        >>> CCA(1).fit([[1], [2], [3], [4]], [2, 1, 4, 3]).intercept_
        array([2.5])
        """
        self._validate_params()
        check_consistent_length(X, y)
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        y = check_array(y, input_name="y", dtype=np.float64, ensure_2d=False)
        self._predict_1d, y = y.ndim == 1, y.reshape(len(y), -1)
        count = self.n_components
        if count > (max_count := min(*X.shape, y.shape[1])):
            raise ValueError(
                f"`n_components` upper bound is {max_count}. Got {count} instead. "
                "Reduce `n_components`."
            )
        model = ss.CCA().fit(X, y)
        if model.n_components_ < count:
            message = f"only {model.n_components_} pairs exist, so the later components are zero"
            warnings.warn(message, stacklevel=2)
        self._set_table_attributes("x", X, model)
        self._set_table_attributes("y", y, model)
        self.coef_ = (self.x_rotations_ @ self.y_loadings_.T * self._y_std).T / self._x_std
        self.intercept_, self.n_iter_, self._n_features_out = self._y_mean, [1] * count, count
        return self

    def _set_table_attributes(self, prefix: str, table: Array, model: Any) -> None:
        """Convert one table's weights from variates of unit variance to the scaling of NIPALS."""
        count, mean = self.n_components, getattr(model, f"{prefix}_mean_")
        deviations = table.std(axis=0, ddof=1)
        units = np.where(deviations > 0, deviations, 1) if self.scale else np.ones(len(mean))
        directions = getattr(model, f"{prefix}_weights_")[:, :count] * units[:, None]
        correlations = getattr(model, f"{prefix}_loadings_")[:, :count]
        # Deflation leaves each weight vector orthogonal to the earlier ones, and of unit norm.
        Q, R = np.linalg.qr(directions)
        norms = np.abs(R.diagonal())
        fields = {
            f"{prefix}_weights_": Q * np.sign(R.diagonal()),
            f"{prefix}_rotations_": directions / norms,
            f"{prefix}_loadings_": correlations * (deviations / units)[:, None] * norms,
            f"_{prefix}_scores": (table - mean) @ (directions / norms / units[:, None]),
        }
        for name, columns in fields.items():
            setattr(self, name, np.pad(columns, ((0, 0), (0, count - len(norms)))))
        setattr(self, f"_{prefix}_mean", mean)
        setattr(self, f"_{prefix}_std", units)


def _copy_components(source: Any, target: Any, count: int) -> None:
    for name in _COMPONENT_ATTRIBUTES:
        setattr(target, name, getattr(source, name)[:count])


def _has_large_mean(model: PCA) -> bool:
    """Return whether the mean exceeds ten times the least standard deviation of the scores."""
    variances = model.explained_variance_
    return bool(model.mean_ @ model.mean_ > 100 * variances[variances > 0].min(initial=np.inf))

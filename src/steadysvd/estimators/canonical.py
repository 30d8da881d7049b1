"""Canonical correlation analysis, as the SVD of the product of two orthonormal bases."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from steadysvd._core.options import Options, validate_integer, validate_non_negative
from steadysvd._core.tolerances import SINGLE_EPSILON
from steadysvd._linalg.decompositions import svd
from steadysvd._linalg.partial import compute_right_vectors
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.estimators.columns import ColumnStatistics, compute_column_norms, summarize_tables
from steadysvd.estimators.principal import solve_centred_factor
from steadysvd.estimators.projection import project_rows
from steadysvd.estimators.tables import Table

#: Correlations this close are equal, and a sign rule this near to zero is tied. It is above the
#: convention's ``tau`` because whitening magnifies round-off by each table's condition number.
#: It is absolute: the round-off of a cosine does not shrink with the largest correlation.
_TIE_TOLERANCE = 1e-10
#: The same for correlations, if a table is in single precision.
_SINGLE_TIE_TOLERANCE = 4 * SINGLE_EPSILON
#: The weight of a column with a smaller norm could overflow.
_MIN_COLUMN_NORM = 1e-285


class Variates(NamedTuple):
    """One table's side of the pairs. Each matrix has a column for each pair."""

    columns: ColumnStatistics
    rank: int
    weights: Array
    loadings: Array
    cross_loadings: Array

    def compute_scores(self, table: Table) -> Any:
        return project_rows(table, self.columns, self.weights)


class CanonicalPairs(NamedTuple):
    """``spectrum`` holds the correlations of all pairs, and the other fields the retained pairs."""

    spectrum: Array
    sample_correlations: Array
    x: Variates
    y: Variates
    #: The least-squares coefficients of the second table on the first table's columns.
    coefficients: Array
    ridge: float

    @property
    def correlations(self) -> Array:
        return self.spectrum[: len(self.sample_correlations)]

    @property
    def names(self) -> list[str]:
        return [f"CC{i + 1}" for i in range(len(self.correlations))]

    @property
    def weights(self) -> Array:
        """Those of the first table's columns, above those of the second's."""
        return np.vstack([self.x.weights, self.y.weights])

    @property
    def loadings(self) -> Array:
        return np.vstack([self.x.loadings, self.y.loadings])

    def compute_overview(self) -> dict[str, Array]:
        """Return the correlation of each retained pair, with its test if that holds."""
        if not self.ridge and self.coefficients.dtype.kind != "c":
            return self.compute_wilks_tests()
        return {"correlation": self.correlations, "sample_correlation": self.sample_correlations}

    def compute_wilks_tests(self) -> dict[str, Array]:
        """Test by Rao's F, for each retained pair, that it and all later ones are zero."""
        from scipy.special import fdtrc

        if self.ridge or self.coefficients.dtype.kind == "c":
            cause = "with a ridge" if self.ridge else "for complex data"
            raise ValueError(
                f"Wilks's test does not hold {cause}: judge the pairs on held-out rows"
            )
        indices = np.arange(len(self.correlations))
        p, q = self.x.rank - indices, self.y.rank - indices
        power = np.ones(len(indices))
        np.sqrt((p**2 * q**2 - 4) / np.maximum(p**2 + q**2 - 5, 1), out=power, where=p * q > 2)
        df1, row_count = p * q, self.x.columns.total_weight
        df2 = (row_count - (self.x.rank + self.y.rank + 3) / 2) * power - df1 / 2 + 1
        with np.errstate(divide="ignore", over="ignore"):
            log_wilks = np.cumsum(np.log1p(-np.square(self.spectrum))[::-1])[::-1][indices]
            f_values = np.expm1(-log_wilks / power) * df2 / df1 + 0.0
        return {
            "correlation": self.correlations,
            "wilks_lambda": np.exp(log_wilks),
            "f_value": f_values,
            "df1": df1,
            "df2": df2,
            "p_value": fdtrc(df1, df2, f_values),
        }


def compute_canonical_pairs(
    x: Table, y: Table, n_components: Any = None, ridge: Any = 0.0
) -> CanonicalPairs:
    """Return the pairs of two tables. The arguments are those of :class:`CCA`."""
    count = None if n_components is None else validate_integer(n_components, "n_components")
    ridge = validate_non_negative(ridge, "ridge")
    check_paired_rows(x, y)
    row_count, split = x.values.shape

    summary = summarize_tables(x, y)
    left = _Basis.from_factor(x, summary.mean[:split], summary.factor[:, :split], ridge)
    right = _Basis.from_factor(y, summary.mean[split:], summary.factor[:, split:], ridge)
    if not ridge and left.rank + right.rank >= row_count:
        raise ValueError(
            f"{row_count} rows are too few for {left.rank} + {right.rank} independent columns, "
            "and would give a correlation of 1 whatever the data: set ridge, such as 0.1, "
            "or use fewer columns"
        )
    if count is not None and count > (max_count := min(left.rank, right.rank)):
        raise ValueError(
            f"{count} pairs were requested, but there are only {max_count}: {x.name} has "
            f"{left.rank} independent column{'s' * (left.rank > 1)} and {y.name} has {right.rank}"
        )

    # The gains are relative, so that a large ridge does not make all values count as equal.
    p, values, qh = svd(adjoint(left.whitened) @ right.whitened, full_matrices=True)
    is_single = left.columns.is_single.any() or right.columns.is_single.any()
    tolerance = _SINGLE_TIE_TOLERANCE if is_single else _TIE_TOLERANCE
    x_directions, y_directions = _orient_pairs(left, right, adjoint(p), values, qh, tolerance)
    x_variates, x_weights = left.compute_variates(x_directions[:count])
    y_variates, y_weights = right.compute_variates(y_directions[:count])

    regression = adjoint(x_variates) @ summary.factor[:, split:]
    if ridge:  # otherwise the variates are orthonormal
        regression = np.linalg.solve(adjoint(x_variates) @ x_variates, regression)
    with np.errstate(over="ignore", invalid="ignore"):  # the units may be too far apart
        coefficients = x_weights @ regression
    root = math.sqrt(row_count - 1)
    return CanonicalPairs(
        np.minimum(values * left.max_gain * right.max_gain, 1),
        np.vecdot(x_variates.T, y_variates.T).real.clip(0, 1),
        left.create_variates(x_weights * root, x_variates, y_variates),
        right.create_variates(y_weights * root, y_variates, x_variates),
        coefficients,
        ridge,
    )


def check_paired_rows(x: Table, y: Table) -> None:
    """Raise ``ValueError`` unless the two tables have the same rows, and at least two."""
    x_count, y_count = x.values.shape[0], y.values.shape[0]
    if x_count != y_count:
        raise ValueError(f"{x.name} has {x_count} rows and {y.name} has {y_count}: they must match")
    x.require_rows(2, "CCA")
    # Rows are paired by position, which is surely a mistake if their labels are shuffled.
    if x.rows is None or y.rows is None or x.rows is y.rows or x.rows.equals(y.rows):
        return
    if x.rows.is_unique and x.rows.isin(y.rows).all():
        raise ValueError(
            f"{x.name} and {y.name} have the same row labels in different orders: "
            f"pass {y.name}.loc[{x.name}.index] to pair by label, or arrays to pair by position"
        )


class _Basis(NamedTuple):
    """One table, in the coordinates of the factor that summarises the rows of both.

    ``normalized`` is its columns at unit norm, and ``whitened = normalized @ whitening`` has
    orthogonal columns. Their norms are 1, unless a ridge shrinks all but the first.
    """

    columns: ColumnStatistics
    divisors: Array
    normalized: Array
    whitening: Array
    whitened: Array
    #: The factor by which the ridge shrinks the first column.
    max_gain: float

    @classmethod
    def from_factor(cls, table: Table, mean: Array, factor: Array, ridge: float) -> Self:
        row_count = table.values.shape[0]
        columns = ColumnStatistics(row_count, mean, compute_column_norms(factor), table.is_single)
        if not (is_varying := columns.is_varying).any():
            raise ValueError(f"every column of {table.name} is constant")
        divisors = np.where(is_varying, columns.norms, np.inf)
        if divisors.min() < _MIN_COLUMN_NORM:
            column = table.format_column(int(divisors.argmin()))
            raise ValueError(f"{column} of {table.name} is too small to weight: change its units")
        normalized = factor / divisors
        solution = solve_centred_factor(normalized, row_count, columns, divisors, min(factor.shape))
        if not (rank := int(np.count_nonzero(solution.S))):
            raise ValueError(f"every column of {table.name} is constant, but for round-off")
        vectors = adjoint(solution.Vh[:rank] * is_varying)
        # The QR decomposition restores the orthogonality that a small singular value costs.
        basis, triangle = np.linalg.qr(normalized @ vectors)
        values = solution.S[:rank]
        gains = values / np.hypot(values, math.sqrt(ridge))
        relative_gains = gains / gains[0]
        whitening = vectors @ np.linalg.inv(triangle) * relative_gains
        return cls(columns, divisors, normalized, whitening, basis * relative_gains, gains[0])

    @property
    def rank(self) -> int:
        return self.whitening.shape[1]

    def compute_covariances(self, directions: Array) -> Array:
        """Return, for each row of ``directions``, its covariances with the normalised columns."""
        return directions @ (adjoint(self.whitened) @ self.normalized)

    def compute_variates(self, directions: Array) -> tuple[Array, Array]:
        """Return the variates along ``directions`` at unit norm, and the weights that give them."""
        variates = self.whitened @ adjoint(directions)
        norms = np.sqrt(np.vecdot(variates.T, variates.T).real)
        weights = self.whitening @ (adjoint(directions) / norms)
        return variates / norms, weights / self.divisors[:, None]

    def create_variates(self, weights: Array, variates: Array, other_variates: Array) -> Variates:
        loadings = adjoint(self.normalized) @ np.array([variates, other_variates])
        loadings /= np.maximum(abs(loadings), 1)
        return Variates(self.columns, self.rank, weights, loadings[0], loadings[1])


def _orient_pairs(
    left: _Basis, right: _Basis, x_rows: Array, values: Array, y_rows: Array, tolerance: float
) -> tuple[Array, Array]:
    """Fix each pair's directions by its loadings, which depend on no column order or units."""
    count, nonzero_count = len(values), int(np.count_nonzero(values > tolerance))
    x_covariances, y_covariances = (
        left.compute_covariances(x_rows),
        right.compute_covariances(y_rows),
    )
    covariances = np.hstack([x_covariances[:nonzero_count], y_covariances[:nonzero_count]])
    for groups in _find_groups(values[:nonzero_count], tolerance):
        rotations = _compute_rotations(covariances[groups])
        x_rows[groups], y_rows[groups] = rotations @ x_rows[groups], rotations @ y_rows[groups]
    # Nothing links the two sides of an uncorrelated pair, so each is oriented alone.
    if nonzero_count < count:
        for rows, side_covariances in (x_rows, x_covariances), (y_rows, y_covariances):
            rotation = _compute_rotations(side_covariances[None, nonzero_count:])[0]
            rows[nonzero_count:] = rotation @ rows[nonzero_count:]
    return x_rows[:count], y_rows[:count]


def _find_groups(values: Array, tolerance: float) -> list[Array]:
    """Return the indices of the groups of equal values: one array for each size of group.

    As in the convention, a group takes the values within ``tolerance`` of its first.
    """
    groups_by_size: dict[int, list[range]] = {}
    stops, start = np.searchsorted(-values, tolerance - values, "right").tolist(), 0
    while start < len(values):
        groups_by_size.setdefault(stops[start] - start, []).append(range(start, stops[start]))
        start = stops[start]
    return list(map(np.array, groups_by_size.values()))


def _compute_rotations(covariances: Array) -> Array:
    """Return the unitary matrices that turn each set of rows onto its principal axes."""
    _, norms, axes, *_ = compute_right_vectors(covariances, Options(tau=_TIE_TOLERANCE))
    rotations = axes @ adjoint(covariances)
    if norms.shape[-1] == 1:
        return np.sign(rotations)
    u, _, vh = svd(rotations / np.maximum(norms, _TIE_TOLERANCE * norms[:, :1])[..., None])
    return u @ vh

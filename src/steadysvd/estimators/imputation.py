"""Missing cells, filled with their expected values under probabilistic PCA.

The model is ``row = mean + latent @ loadings + noise``. Expectation maximisation fits it to the
observed cells alone. The noise variance acts as a ridge: it keeps the fills bounded on noisy data,
and falls to zero on data of exactly low rank, which are then recovered exactly.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from steadysvd._core.options import Options
from steadysvd._core.validation import get_result_dtype, to_dense
from steadysvd._linalg.partial import compute_right_vectors, gather_chunks, has_sparse_chunks
from steadysvd._utils import progress
from steadysvd._utils.arrays import Array, adjoint, get_double_dtype, iter_slices
from steadysvd._utils.memory import check_memory
from steadysvd.estimators.columns import compute_column_norms
from steadysvd.estimators.principal import Components, PCAOptions, check_component_count
from steadysvd.estimators.tables import Table

#: The iteration stops when the fills move by this fraction of the noise's standard deviation.
_TOLERANCE, _SELECTION_TOLERANCE = 1e-4, 1e-2
_MAX_ITERATIONS, _MAX_SELECTION_ITERATIONS = 1000, 50
#: The number of iterations that refine a model which fits the observed cells exactly.
_EXACT_FIT_ITERATIONS = 5
#: The least noise variance, in units of the median column's variance.
_MIN_NOISE_VARIANCE = 1e-12
#: In a model without noise, this fraction of the least variance balances bias against round-off.
_RELATIVE_RIDGE = 1e-7
#: Keeps a system nonsingular whose row or column has fewer observed cells than the rank.
_DIAGONAL_LOADING = 1e-13
#: Rank selection holds out this fraction of the cells, and stops after this many worse ranks.
_HELD_OUT_FRACTION, _MAX_WORSE_RANKS = 0.1, 2
_BLOCK_ENTRIES = 1 << 20
_WORKSPACE_BYTES_PER_ENTRY = 48


@dataclass(frozen=True, eq=False)
class ImputationReport:
    """What ``PCA(missing="impute")`` filled in or left out.

    Attributes
    ----------
    rows, columns : ndarray
        The row index and the column index of each cell that was filled.
    values : ndarray
        The value that each was filled with.
    empty_rows, empty_columns : ndarray
        The indices of the rows and columns with no observed cell, which were left out.
    rank : int
        The rank of the model that gave the fills.
    iteration_count : int
        The number of iterations.
    converged : bool
        Whether they converged.

    Examples
    --------
    >>> import numpy as np, steadysvd as ss
    >>> x = [[1, 2, 3], [2, 4, 6], [3, 6, np.nan], [4, 8, 12]]
    >>> ss.PCA(1, missing="impute").fit(x).imputation_.values.round(3)
    array([9.])
    """

    rows: Array
    columns: Array
    values: Array
    empty_rows: Array
    empty_columns: Array
    rank: int
    iteration_count: int
    converged: bool

    def __str__(self) -> str:
        count = len(self.values)
        parts = [f"filled {count:,} missing cell{'s' * (count != 1)}"]
        if count:
            parts[0] += f" from a model of rank {self.rank}"
            parts[0] += " that did not converge" * (not self.converged)
        for noun, indices in ("row", self.empty_rows), ("column", self.empty_columns):
            if len(indices):
                parts.append(f"left out {len(indices):,} empty {noun}{'s' * (len(indices) > 1)}")
        return "; ".join(parts)


class LatentModel(NamedTuple):
    """Probabilistic PCA of ``(rows - origin) / units``."""

    mean: Array
    loadings: Array
    noise_variance: float
    origin: Array | float = 0.0
    units: Array | float = 1.0

    @classmethod
    def from_components(cls, components: Components) -> Self:
        """Return the maximum-likelihood model of a complete table."""
        components = components.unrotated or components
        scale = 1.0 if components.scale is None else components.scale
        unit = _compute_typical_deviation(components.columns.deviations / scale)
        noise_variance = (math.sqrt(components.noise_variance) / unit) ** 2
        variances = np.square(components.deviations / unit) - noise_variance
        loadings = (np.sqrt(np.maximum(variances, 0))[:, None] * components.axes)[variances > 0]
        ridge = _RELATIVE_RIDGE * variances.min(initial=1, where=variances > 0)
        mean, noise_variance = (
            components.columns.mean,
            max(noise_variance, ridge, _MIN_NOISE_VARIANCE),
        )
        return cls(np.zeros_like(mean), loadings, noise_variance, mean, unit * scale)

    def fill_missing(self, values: Array) -> Array:
        """Return a copy of ``values`` with each NaN replaced by its expected value."""
        dtype = get_result_dtype(values.dtype)
        values = values.astype(
            np.promote_types(dtype, "F") if self.mean.dtype.kind == "c" else dtype
        )
        indices = np.flatnonzero(np.isnan(values).any(axis=1))
        rows = values[indices]
        is_observed = ~np.isnan(rows)
        data = np.where(is_observed, (rows - self.origin) / self.units, 0)
        estimates = self.estimate_cells(data, is_observed.astype(float))
        values[indices] = np.where(is_observed, rows, estimates * self.units + self.origin)
        return values

    def estimate_cells(self, data: Array, mask: Array) -> Array:
        """Return the expected value of every cell, given those where ``mask`` is 1."""
        latents = [latent for _, latent, _ in self.iter_posteriors(data, mask)]
        return np.vstack(latents) @ self.loadings + self.mean if latents else data

    def iter_posteriors(self, data: Array, mask: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each block's slice, and the mean and covariance of its rows' latent variables."""
        loadings, (rank, column_count) = self.loadings, self.loadings.shape
        products = (loadings[:, None] * loadings.conj()).reshape(rank**2, column_count).T
        for row_slice in iter_slices(len(data), max(_BLOCK_ENTRIES // max(rank**2, 1), 1)):
            block_mask = mask[row_slice]
            systems = (block_mask @ products).reshape(len(block_mask), rank, rank)
            right_sides = np.empty((len(block_mask), rank, rank + 1), loadings.dtype)
            right_sides[..., 0] = (data[row_slice] - block_mask * self.mean) @ adjoint(loadings)
            right_sides[..., 1:] = self.noise_variance * np.eye(rank)
            solutions = np.linalg.solve(
                _load_diagonal(systems, self.noise_variance).mT, right_sides
            )
            yield row_slice, solutions[..., 0], solutions[..., 1:].mT


class Imputation(NamedTuple):
    """A table without its empty columns and with its missing cells filled, and how to fit it."""

    table: Table
    options: PCAOptions
    #: The row weights, which are 0 for an empty row.
    weights: Array | None
    #: None if no cell needed filling.
    model: LatentModel | None
    report: ImputationReport


def impute_table(table: Table, options: PCAOptions, weights: Array | None = None) -> Imputation:
    """Fill the missing cells from a model of rank ``options.k``, or of a cross-validated rank."""
    none = np.empty(0, np.intp)
    if not table.find_nonfinite():
        report = ImputationReport(none, none, np.empty(0), none, none, 0, 0, True)
        return Imputation(table, options, weights, None, report)
    nbytes = _WORKSPACE_BYTES_PER_ENTRY * math.prod(table.values.shape)
    check_memory(nbytes, f"imputing the missing cells of {table.name}", "drop the incomplete rows")
    table = as_dense_without_infinity(table)
    is_missing = np.isnan(table.values)
    is_empty_row = is_missing.all(axis=1)
    row_weights = ~is_empty_row * (1.0 if weights is None else weights)
    is_empty_column = is_missing[row_weights > 0].all(axis=0)
    if is_empty_column.all():
        raise ValueError(f"every cell of {table.name} is missing (NaN)")
    column_indices = np.flatnonzero(~is_empty_column)
    if is_empty_column.any():
        table, is_missing = table.select_columns(column_indices), is_missing[:, column_indices]
        check_component_count(options.k, len(column_indices), f"{table.name} without empty columns")
        options = _reindex_positive(options, column_indices)

    model, rank, iteration_count, converged = None, 0, 0, True
    if is_missing.any():
        rows = table.values[row_weights > 0]
        model, iteration_count, converged = _fit_model(rows, row_weights[row_weights > 0], options)
        table, rank = table._replace(values=model.fill_missing(table.values)), len(model.loadings)
    if not converged:
        message = f"the imputation did not converge in {iteration_count} iterations"
        warnings.warn(f"{message}: keep fewer components", stacklevel=2)
    rows, columns = (is_missing & ~is_empty_row[:, None]).nonzero()
    report = ImputationReport(
        rows,
        column_indices[columns],
        table.values[rows, columns],
        np.flatnonzero(is_empty_row),
        np.flatnonzero(is_empty_column),
        rank,
        iteration_count,
        converged,
    )
    return Imputation(table, options, row_weights if is_empty_row.any() else weights, model, report)


def as_dense_without_infinity(table: Table) -> Table:
    """Return the table as a dense array. It may hold NaN, but infinity raises ``ValueError``."""
    values = table.values
    values = to_dense(gather_chunks(values) if has_sparse_chunks(values) else values)
    if np.isinf(values).any():
        table._replace(values=np.where(np.isnan(values), 0, values)).require_finite()
    return table._replace(values=values)


def _reindex_positive(options: PCAOptions, column_indices: Array) -> PCAOptions:
    new_indices: dict[int | None, int | None] = {None: None}
    new_indices |= {int(old): new for new, old in enumerate(column_indices)}
    if not new_indices.keys() >= set(options.positive):
        raise ValueError("positive names a column that is missing in every row")
    return options._replace(positive=[new_indices[column] for column in options.positive])


def _fit_model(rows: Array, weights: Array, options: PCAOptions) -> tuple[LatentModel, int, bool]:
    is_observed = ~np.isnan(rows)
    mask, dtype = is_observed.astype(float), get_double_dtype(rows.dtype)
    # Subtracting an observed cell first is exact, however large the mean is.
    origin = rows[is_observed.argmax(axis=0), np.arange(rows.shape[1])].astype(dtype)
    data, column_weights = np.where(is_observed, rows - origin, 0), weights @ mask
    offset = weights @ data / column_weights
    data -= mask * offset
    deviations = compute_column_norms(data * np.sqrt(weights)[:, None]) / np.sqrt(column_weights)
    is_varying = deviations > np.finfo(get_result_dtype(rows.dtype)).eps * abs(origin)
    units: Array | float = _compute_typical_deviation(deviations * is_varying)
    if options.scale:
        units = np.where(is_varying, deviations, 1)
    data *= is_varying / units

    # A model of any higher rank would fit the observed cells whatever the fills.
    max_rank = max(min(len(data) - 2, int(is_varying.sum()) - 1), 0)
    rank = min(options.k, max_rank) if options.k else _select_rank(data, mask, weights, max_rank)
    model, iteration_count, converged = _run_em(
        data, mask, weights, rank, _TOLERANCE, _MAX_ITERATIONS
    )
    return model._replace(origin=origin + offset, units=units), iteration_count, converged


def _select_rank(data: Array, mask: Array, weights: Array, max_rank: int) -> int:
    """Return the rank that best predicts a fixed pseudo-random subset of the observed cells."""
    held_out = mask * (np.random.default_rng(0).random(mask.shape) < _HELD_OUT_FRACTION)
    held_out[:, held_out.sum(axis=0) == mask.sum(axis=0)] = 0
    training_data, training_mask = data * (1 - held_out), mask - held_out
    errors: dict[int, float] = {}
    rank = best_rank = min(1, max_rank)
    while rank <= max_rank and sum(tried > best_rank for tried in errors) < _MAX_WORSE_RANKS:
        stopping = _SELECTION_TOLERANCE, _MAX_SELECTION_ITERATIONS
        model, _, _ = _run_em(training_data, training_mask, weights, rank, *stopping)
        residuals = (model.estimate_cells(training_data, training_mask) - data) * held_out
        errors[rank] = weights @ np.vecdot(residuals, residuals).real
        best_rank = min(errors, key=errors.__getitem__)
        if model.noise_variance <= _MIN_NOISE_VARIANCE:
            break
        rank += 1 + rank // 8
    return best_rank


def _run_em(
    data: Array, mask: Array, weights: Array, rank: int, tolerance: float, max_iterations: int
) -> tuple[LatentModel, int, bool]:
    """Return the model, the number of iterations and whether they converged."""
    model, exact_count = _initialize_model(data, mask, weights, rank), 0
    missing_rows, missing_columns = (mask == 0).nonzero()
    missing_weights = weights[missing_rows] / max(weights[missing_rows].sum(), np.finfo(float).tiny)
    missing_indices, previous_fills = missing_rows * mask.shape[1] + missing_columns, 0.0
    for iteration_count in range(1, max_iterations + 1):
        model, estimates = _update_model(model, data, mask, weights)
        fills = estimates.take(missing_indices)
        squared_change = missing_weights @ np.square(abs(fills - previous_fills))
        round_off = np.square(_DIAGONAL_LOADING * abs(model.loadings).max(initial=0))
        if (
            iteration_count > 1
            and squared_change <= tolerance**2 * model.noise_variance + round_off
        ):
            return model, iteration_count, True
        # After an exact fit, only the fills that the observed cells do not determine still move.
        exact_count = exact_count + 1 if model.noise_variance <= _MIN_NOISE_VARIANCE else 0
        if exact_count == _EXACT_FIT_ITERATIONS:
            return model, iteration_count, True
        previous_fills = fills
        progress.report_progress("imputing", iteration_count, None)
    return model, max_iterations, False


def _initialize_model(data: Array, mask: Array, weights: Array, rank: int) -> LatentModel:
    """Start from the principal components of the table with each missing cell at the mean."""
    scaled = data * np.sqrt(weights / weights.sum())[:, None]
    mean = np.zeros(data.shape[1], data.dtype)
    if not rank:
        return LatentModel(mean, np.empty((0, len(mean)), data.dtype), 1.0)
    _, values, axes, *_ = compute_right_vectors(scaled, Options(rank))
    residual = np.vdot(scaled, scaled).real - values @ values
    noise_variance = max(residual / (len(mean) - rank), _MIN_NOISE_VARIANCE)
    return LatentModel(mean, values[:, None] * axes, noise_variance)


def _update_model(
    model: LatentModel, data: Array, mask: Array, weights: Array
) -> tuple[LatentModel, Array]:
    """Take one step, and return the new model with its estimate of every cell."""
    rank, column_count = model.loadings.shape
    # A last latent variable that is always 1 makes the mean one more row of the loadings.
    latents = np.ones((len(data), rank + 1), data.dtype)
    systems = np.zeros((column_count, (rank + 1) ** 2), data.dtype)
    total_moments = np.zeros((rank + 1, rank + 1), data.dtype)
    residual_dof = float(weights @ mask.sum(axis=1) - rank * weights.sum())
    for row_slice, means, covariances in model.iter_posteriors(data, mask):
        block, block_weights = latents[row_slice], weights[row_slice]
        block[:, :rank] = means
        moments = np.einsum("ik,il->ikl", block.conj() * block_weights[:, None], block)
        moments[:, :rank, :rank] += covariances * block_weights[:, None, None]
        systems += mask[row_slice].T @ moments.reshape(len(block), -1)
        total_moments += moments.sum(axis=0)
        residual_dof += np.einsum("i,ikk", block_weights, covariances).real
    systems = _load_diagonal(systems.reshape(column_count, rank + 1, rank + 1), 0.0)
    right_sides = data.T @ (latents.conj() * weights[:, None])
    coefficients = np.linalg.solve(systems, right_sides[..., None])[..., 0].T
    estimates = latents @ coefficients
    residuals = estimates * mask
    residuals -= data
    noise_variance = weights @ np.vecdot(residuals, residuals).real / max(residual_dof, 1e-300)

    # Standardising the latent variables (parameter expansion) keeps the convergence fast when
    # the noise is small, where plain expectation maximisation stalls.
    total_moments /= weights.sum()
    latent_mean = total_moments[rank, :rank]
    covariance = total_moments[:rank, :rank] - np.outer(latent_mean.conj(), latent_mean)
    loadings = (
        np.linalg.cholesky(_load_diagonal(covariance, 1e-300), upper=True) @ coefficients[:rank]
    )
    loadings = adjoint(np.linalg.svd(loadings, full_matrices=False).U) @ loadings
    mean = coefficients[rank] + latent_mean @ coefficients[:rank]
    return LatentModel(mean, loadings, max(noise_variance, _MIN_NOISE_VARIANCE)), estimates


def _load_diagonal(systems: Array, ridge: float) -> Array:
    diagonal = np.einsum("...ii->...i", systems)
    diagonal += _DIAGONAL_LOADING * diagonal + ridge
    return systems


def _compute_typical_deviation(deviations: Array) -> float:
    return float(np.median(deviations[deviations > 0])) if deviations.any() else 1.0

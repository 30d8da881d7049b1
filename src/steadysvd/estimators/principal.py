"""Principal components of a table, from a summary of its rows or by iteration."""

import math
import sys
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.options import Options, validate_bool, validate_fraction, validate_integer
from steadysvd._core.results import JOINED, Diagnostics, Solution
from steadysvd._core.tolerances import MIN_SCALE, SCALE_FACTOR, TAIL_THRESHOLD, TAU
from steadysvd._core.truncation import compute_energy_rank
from steadysvd._core.validation import as_numeric_array, is_sparse
from steadysvd._linalg.partial import (
    SUMMARY_RCOND,
    RowSummary,
    compute_right_vectors,
    create_row_source,
    gather_chunks,
    has_sparse_chunks,
    select_pca_engine,
    select_solved_count,
    solve_without_dense_copy,
)
from steadysvd._utils.arrays import Array, adjoint, get_double_dtype
from steadysvd.estimators.columns import (
    ColumnStatistics,
    compute_column_norms,
    compute_column_statistics,
    compute_norm,
    summarize_tables,
)
from steadysvd.estimators.minka_mle import estimate_rank_by_mle
from steadysvd.estimators.projection import project_rows
from steadysvd.estimators.tables import Table, require_rows

#: A residual under this fraction of a norm has lost half its digits in a subtraction of squares.
_MIN_SUBTRACTED_FRACTION = 1e-4
#: A residual under this fraction of a norm is only the round-off of that subtraction.
_SUBTRACTION_NOISE = 3e-7
#: In columns whose norms differ by less, no real component is smaller than another's round-off.
_MIN_GRADED_RATIO = 1e3
#: Weights count rows, so their sum must stay far from overflow.
_MAX_WEIGHT = 1e100


class PCAOptions(NamedTuple):
    """The validated options of a PCA."""

    k: int | None
    energy: float | None
    uses_mle: bool
    scale: bool
    #: For each leading component, the column that must load positively, or None.
    positive: Sequence[int | None]
    rotation: str | None = None


class Components(NamedTuple):
    """A finished PCA, in double precision.

    Attributes
    ----------
    scale
        What each column was divided by, or None. It is 1 for a constant column.
    axes
        The loadings, one component to a row.
    values
        The 2-norm of each component's scores. It is exactly 0 for a null component.
    next_value, residual_norm, total_norm
        The next singular value; the 2-norm of all that are left out; and that of them all.
    max_count
        The number of components that the table has.
    is_pinned
        Whether ``positive`` chose the component's sign.
    unrotated
        The principal components, if these are a rotation of them.
    """

    columns: ColumnStatistics
    scale: Array | None
    axes: Array
    values: Array
    next_value: float
    residual_norm: float
    total_norm: float
    max_count: int
    diagnostics: Diagnostics
    is_pinned: Array
    unrotated: "Components | None" = None

    @property
    def names(self) -> list[str]:
        return [f"{'RC' if self.unrotated else 'PC'}{i + 1}" for i in range(len(self.values))]

    @property
    def deviations(self) -> Array:
        return self.values / math.sqrt(self.columns.total_weight - 1)

    @property
    def variance_ratios(self) -> Array:
        return np.square(self.values / (self.total_norm or 1))

    @property
    def noise_variance(self) -> float:
        """The mean variance of the components that are left out."""
        divisor = (self.max_count - len(self.values)) * (self.columns.total_weight - 1)
        return self.residual_norm * (self.residual_norm / divisor) if divisor > 0 else 0.0

    def compute_scores(self, table: Table, whiten: bool = False) -> Any:
        """Return the coordinates of these rows. Whitened, those of a null component are 0."""
        weights = adjoint(self.axes)
        with np.errstate(over="ignore"):  # which shows in the scores
            if self.scale is not None:
                weights = weights / self.scale[:, None]
            if whiten:
                weights = weights / np.where(self.values > 0, self.deviations, np.inf)
        return project_rows(table, self.columns, weights)

    def compute_importance(self) -> dict[str, Array]:
        ratios = self.variance_ratios
        return {
            "standard_deviation": self.deviations,
            "share_of_variance": ratios,
            "cumulative_share": np.minimum(ratios.cumsum(), 1),
        }


def validate_pca_options(
    table: Table, n_components: Any, scale: Any, positive: Any, rotation: Any = None
) -> PCAOptions:
    """Validate the arguments of :class:`PCA` for this table."""
    k = energy = None
    uses_mle = isinstance(n_components, str)
    if uses_mle and n_components != "mle":
        raise ValueError(f"n_components must be a count, a fraction or 'mle', not {n_components!r}")
    if isinstance(n_components, Integral):
        k = validate_integer(n_components, "n_components")
    elif n_components is not None and not uses_mle:
        energy = validate_fraction(n_components, "n_components, as a fraction of the variance,")
    if rotation not in (None, "varimax"):
        raise ValueError(f"rotation must be None or 'varimax', not {rotation!r}")
    column_count = table.values.shape[1]
    check_component_count(k, column_count, table.name)
    if isinstance(positive, list | tuple | np.ndarray):
        columns = [None if p is None else table.find_column(p, "positive") for p in positive]
    elif positive is None:
        columns = []
    else:
        columns = [table.find_column(positive, "positive")] * column_count
    return PCAOptions(k, energy, uses_mle, validate_bool(scale, "scale"), columns, rotation)


def check_component_count(k: int | None, column_count: int, name: str) -> None:
    if k is not None and k > column_count:
        raise ValueError(f"{k} components were requested, but {name} has {column_count} column(s)")


def validate_row_weights(weights: Any, table: Table, name: str = "sample_weight") -> Array:
    """Return one finite, non-negative weight for each row."""
    array, row_count = as_numeric_array(weights, name), table.values.shape[0]
    if array.dtype.kind == "c" or array.shape not in ((), (row_count,)):
        raise ValueError(
            f"{name} must hold one real number for each of {row_count} rows, "
            f"but it is {array.dtype} of shape {array.shape}"
        )
    array = np.broadcast_to(array, row_count).astype(float)
    if not (is_valid := (array >= 0) & (array <= _MAX_WEIGHT)).all():
        index = int(is_valid.argmin())
        raise ValueError(
            f"{name} must be between 0 and {_MAX_WEIGHT:g}, but is {array[index]} "
            f"for {table.format_row(index)}"
        )
    if row_count and not array.any():
        raise ValueError(f"{name} is zero for every row")
    return array


def drop_zero_weights(table: Table, weights: Array | None) -> tuple[Table, Array | None]:
    """Return the rows whose weights are positive, and those weights."""
    if weights is None or weights.all():
        return table, weights
    indices = np.flatnonzero(weights)
    rows = indices if table.rows is None else np.asarray(table.rows, object)[indices]
    return table._replace(values=table.values[indices], rows=rows), weights[indices]


def compute_components(
    table: Table, options: PCAOptions, weights: Array | None = None
) -> tuple[Components, RowSummary | None]:
    """Return the components, and the summary of the rows if one was computed."""
    table, weights = drop_zero_weights(table, weights)
    row_count = table.values.shape[0]
    _require_enough_rows(row_count, row_count if weights is None else weights.sum(), table, options)
    if components := _compute_by_iteration(table, options, weights):
        return _apply_orientation(components, options), None
    # The component after the last is needed too, for the gap and for the noise variance.
    summary = summarize_tables(
        table,
        weights=weights,
        k=options.k and options.k + 1,
        is_standardized=options.scale,
        rcond=SUMMARY_RCOND,
    )
    return compute_summary_components(summary, table, options), summary


def compute_summary_components(
    summary: RowSummary, table: Table, options: PCAOptions
) -> Components:
    """Return the components of summarised rows. ``table`` supplies labels and precision."""
    row_count = _require_enough_rows(summary.row_count, summary.total_weight, table, options)
    columns = ColumnStatistics.from_summary(summary, table.is_single)
    divisors = _compute_divisors(columns, options)
    factor = summary.factor / divisors if options.scale else summary.factor
    max_count = min(row_count, factor.shape[1])
    solve = partial(solve_centred_factor, factor, row_count, columns, divisors)
    solution = solve(select_solved_count(options.k, max_count))
    count = options.k or max_count
    if options.uses_mle:
        count = estimate_rank_by_mle(solution.S, columns.total_weight)
    elif options.energy:
        count = compute_energy_rank(solution.S, options.energy)
    components = _create_components(columns, divisors, solution, count, max_count, options)

    if len(solution.S) == max_count or not solution.S[-1]:
        components = components._replace(residual_norm=compute_norm(solution.S[count:]))
    elif components.residual_norm < _MIN_SUBTRACTED_FRACTION * components.total_norm:
        components = components._replace(residual_norm=compute_norm(solve(max_count).S[count:]))
    return _apply_orientation(components, options)


def solve_centred_factor(
    factor: Array, row_count: int, columns: ColumnStatistics, divisors: Any, k: int
) -> Solution:
    """Return ``k`` components of a factor of the centred columns divided by ``divisors``.

    A component that is only the round-off of its own columns becomes null, and moves to the end.
    """

    def solve(factor: Array, k: int | None, data_epsilon: float) -> Solution:
        if k and len(factor) < k:  # weights can make a table count as taller than it is
            factor = np.pad(factor, ((0, k - len(factor)), (0, 0)))
        details = {"summarized_rows": row_count, "data_epsilon": data_epsilon}
        return compute_right_vectors(factor, Options(k), **details)

    solution = solve(factor, k, columns.data_epsilon)
    round_off = columns.compute_round_off(divisors)
    # The convention makes every component after a null one null, though it may be a real one.
    may_hide_components = columns.data_epsilon and not solution.S[-1] and _is_graded(factor)
    if not (may_hide_components or _find_round_off(solution, round_off).any()):
        return solution
    solution = solve(factor, None, 0.0)
    values = np.where(_find_round_off(solution, round_off), 0, solution.S)
    return solve(
        values[:, None] * solution.Vh, k, 0.0 if may_hide_components else columns.data_epsilon
    )


def _find_round_off(solution: Solution, round_off: Array) -> Array:
    """Return which components are not null, but are no larger than their columns' round-off."""
    values = solution.S
    is_suspect = (values > 0) & (values <= round_off.max())
    if is_suspect.any():
        bounds = compute_column_norms((solution.Vh[is_suspect] * round_off).T)
        is_suspect[is_suspect] = values[is_suspect] <= bounds
    return is_suspect


def _is_graded(factor: Array) -> bool:
    norms = compute_column_norms(factor)
    return bool(norms.max() / _MIN_GRADED_RATIO > norms.min(initial=np.inf, where=norms > 0))


def _compute_by_iteration(
    table: Table, options: PCAOptions, weights: Array | None
) -> Components | None:
    """Compute a few components of many columns, by products with the implicitly centred table."""
    engine = select_pca_engine(table.values, options.k) if options.k or options.energy else None
    if not engine or (options.k or 0) > table.values.shape[0]:
        return None
    if has_sparse_chunks(table.values):
        table = table._replace(values=gather_chunks(table.values))
    if not (columns := compute_column_statistics(table, weights)):
        return None
    from steadysvd.operators import centred
    from steadysvd.operators.base import ScaledOperator

    divisors = _compute_divisors(columns, options)
    operator = centred(table.values, columns.mean, divisors if options.scale else None)
    operator.dtype = get_double_dtype(operator.dtype)  # the dtype of the factors
    if weights is not None:
        operator = ScaledOperator(operator.T, np.sqrt(weights)).T
    solver_options = Options(options.k, options.energy, engine=engine)
    solution = solve_without_dense_copy(
        "right_vectors", operator, solver_options, data_epsilon=columns.data_epsilon
    )
    if solution is None:
        return None
    count, row_count = len(solution.S), _count_rows(operator.shape[0], columns.total_weight)
    if _find_round_off(solution, columns.compute_round_off(divisors)).any():
        factor = solution.S[:, None] * solution.Vh
        solution = solve_centred_factor(factor, row_count, columns, divisors, count)
    max_count = min(row_count, operator.shape[1])
    components = _create_components(columns, divisors, solution, count, max_count, options)
    residual_norm = _compute_residual_norm(components, table.values, divisors, weights)
    return components._replace(residual_norm=residual_norm)


def _compute_residual_norm(
    components: Components, values: Any, divisors: Any, weights: Array | None
) -> float:
    """Return the norm of what the components leave of the table, without its round-off."""
    columns, axes, total_norm = components.columns, components.axes, components.total_norm
    if len(axes) == components.max_count or not components.values[-1]:
        return 0.0
    if components.residual_norm > _MIN_SUBTRACTED_FRACTION * total_norm:
        return components.residual_norm
    # Column by column, so that the round-off of a large one does not hide the small ones.
    norms = columns.norms / divisors / total_norm
    if is_sparse(values):
        squares = np.square(norms) - components.variance_ratios @ np.square(abs(axes))
        noise = _SUBTRACTION_NOISE * norms
    else:
        parts = (values,) if weights is None else (values, weights[:, None])
        statistic = partial(_sum_residual_squares, axes, columns.mean, total_norm * divisors)
        squares, noise = create_row_source(parts).reduce_blocks(statistic), TAU * norms
    noise = np.hypot(noise, columns.compute_round_off(divisors) / total_norm)
    return total_norm * math.sqrt(squares.sum(where=squares > np.square(noise)))


def _sum_residual_squares(axes: Array, mean: Array, divisors: Any, block: Array) -> Array:
    residuals = (block[:, : len(mean)] - mean) / divisors
    for _ in range(2):  # the second projection removes the round-off of the first
        residuals -= residuals @ adjoint(axes) @ axes
    weights = block[:, -1].real if block.shape[1] > len(mean) else np.ones(len(block))
    return weights @ np.square(abs(residuals))


def _require_enough_rows(
    row_count: int, total_weight: float, table: Table, options: PCAOptions
) -> int:
    """Return the number of rows that the table counts as, if that is enough."""
    if total_weight < min(row_count, 2):
        raise ValueError(
            f"the row weights sum to {total_weight:g}, but they count rows and PCA needs at "
            "least 2: multiply them so that they sum to the number of observations"
        )
    row_count, min_count = _count_rows(row_count, total_weight), max(options.k or 0, 2)
    purpose = f"PCA with {min_count} components" if min_count > 2 else "PCA"
    require_rows(row_count, min_count, purpose, table.name)
    return row_count


def _count_rows(row_count: int, total_weight: float) -> int:
    """Count a row of weight ``w`` as ``w`` rows, unless that gives fewer than there are."""
    return max(row_count, int(min(total_weight, sys.maxsize)))


def _compute_divisors(columns: ColumnStatistics, options: PCAOptions) -> Any:
    """Return what each column is divided by. Infinity removes the last bits of a constant one."""
    return np.where(columns.is_varying, columns.deviations, np.inf) if options.scale else 1.0


def _create_components(
    columns: ColumnStatistics,
    divisors: Any,
    solution: Solution,
    count: int,
    max_count: int,
    options: PCAOptions,
) -> Components:
    assert solution.diagnostics
    axes, values, norms = solution.Vh[:count].copy(), solution.S[:count], columns.norms / divisors
    if not norms.all():
        axes[np.ix_(values > 0, norms == 0)] = 0
    total_norm = compute_norm(norms)
    residual_ratio = max(1 - np.square(values / (total_norm or 1)).sum(), 0)
    return Components(
        columns,
        np.where(np.isfinite(divisors), divisors, 1) if options.scale else None,
        axes,
        values,
        solution.S[count] if count < len(solution.S) else solution.next_value or 0.0,
        total_norm * math.sqrt(residual_ratio),
        total_norm,
        max_count,
        solution.diagnostics[:count],
        np.zeros(count, bool),
    )


def _apply_orientation(components: Components, options: PCAOptions) -> Components:
    """Apply ``rotation``, then make each ``positive`` loading so, unless it is only round-off."""
    if options.rotation:
        from steadysvd.estimators.varimax import rotate_by_varimax

        axes, values, diagnostics = rotate_by_varimax(
            components.axes, components.values, components.diagnostics
        )
        components = components._replace(
            axes=axes, values=values, diagnostics=diagnostics, unrotated=components
        )
    if not options.positive:
        return components
    gaps = _compute_group_gaps(components.unrotated or components)
    if components.unrotated:  # a rotated vector is as accurate as the span of them all
        gaps[components.values > 0] = gaps[components.values > 0][-1:]
    for i, column in enumerate(options.positive[: len(gaps)]):
        if column is not None and abs(loading := components.axes[i, column]) * gaps[i] > TAU:
            components.axes[i] *= np.sign(loading).conj()
            components.axes[i, column], components.is_pinned[i] = abs(loading), True
    return components


def _compute_group_gaps(components: Components) -> Array:
    """Return the convention's ``gap`` for the group of each component."""
    largest = components.values[0] or 1.0
    values, columns = components.values / largest, components.columns
    norms = columns.norms / (1.0 if components.scale is None else components.scale) / largest
    sizes = compute_column_norms((components.axes * norms).T)
    scales = np.clip(np.maximum(SCALE_FACTOR * sizes, values / TAIL_THRESHOLD), MIN_SCALE, 1)
    is_first = components.diagnostics.flags & JOINED == 0
    drops = -np.diff(values, prepend=np.inf, append=components.next_value / largest)
    edges = np.append(np.flatnonzero(is_first), len(values))
    # No gap after the last group means that it is null, or continues past the components kept.
    drops[-1] = drops[-1] if drops[-1] > TAU * scales[-1] else np.inf
    drops = drops[edges]
    gaps = np.minimum(np.minimum(drops[:-1], drops[1:]) / scales[is_first], 1)
    return gaps[is_first.cumsum() - 1]

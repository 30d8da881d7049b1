"""PCA of each window of a table's rows, with the loadings aligned from one window to the next."""

import copy
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd._convention.alignment import MIN_CONTINUOUS_OVERLAP, TrackerState
from steadysvd._core.options import validate_bool, validate_integer
from steadysvd._core.validation import get_result_dtype, is_instance
from steadysvd._utils.arrays import Array, get_double_dtype
from steadysvd._utils.storage import PathLike
from steadysvd.estimators.principal import compute_components, validate_pca_options
from steadysvd.estimators.rolling_file import load_rolling_pca, save_rolling_pca
from steadysvd.estimators.rolling_solver import RollingState, WindowResults, solve_windows
from steadysvd.estimators.tables import Table, as_table, check_same_columns
from steadysvd.estimators.windows import WindowLayout, WindowStream

if TYPE_CHECKING:
    import pandas as pd

_DATE_PATTERN = re.compile(r"\d{4}-\d\d|\d+/\d+/\d+")


def rolling_pca(
    x: Any,
    window: int,
    *,
    k: int | None = None,
    scale: bool = False,
    expanding: bool = False,
    step: int = 1,
    match: bool = False,
    positive: Any = None,
    workers: int | None = None,
) -> "RollingPCA":
    """Compute the principal components of each window of rows, with no sign jumps between windows.

    Each window is centred on its own mean and uses no later row. The first has the signs that
    :class:`PCA` gives it, and each later one is aligned to the one before.

    Parameters
    ----------
    x : table of shape (rows, columns)
        Real or complex observations, oldest first. The labels of a data frame are kept.
    window : int
        The number of rows in each window or, if ``expanding``, in the first.
    k : int, optional
        The number of components; by default, all that the first window has.
    scale : bool, default False
        Divide each column by its standard deviation within the window. A column that is
        constant there gets zero loadings.
    expanding : bool, default False
        Let every window begin at the first row.
    step : int, default 1
        The number of rows from the end of one window to the end of the next.
    match : bool, default False
        Follow each component when its variance crosses another's, as :func:`track` does.
    positive : str, int or list, optional
        The column that loads positively in the first window, or one for each component.
    workers : int, optional
        The maximum number of threads; by default one for each core.

    Returns
    -------
    RollingPCA
        The results of every window.

    Raises
    ------
    ValueError
        If a cell is missing, dated rows are out of order, or there are too few rows.

    Examples
    --------
    >>> rolling_pca([[0, 0], [1, 1], [2, 2], [3, 4]], 3, k=1).components[:, 0].round(2)
    array([[0.71, 0.71],
           [0.54, 0.84]])
    """
    table = as_table(x, "x")
    window, column_count = validate_integer(window, "window", 2), table.values.shape[1]
    step, expanding = validate_integer(step, "step"), validate_bool(expanding, "expanding")
    max_count = min(window, column_count)
    count = max_count if k is None else validate_integer(k, "k")
    if count > max_count:
        raise ValueError(
            f"k is {count}, but a window of {window} rows and {column_count} columns has only "
            f"{max_count} components"
        )
    table.require_rows(window, f"a window of {window}")
    table.require_finite()
    _check_date_order(table)

    dtype = get_result_dtype(table.values.dtype)
    tracker = TrackerState.create_empty(1, count, column_count, 0, get_double_dtype(dtype))
    options = validate_pca_options(table, count, scale, positive)
    if options.positive:
        first, _ = compute_components(table._replace(values=table.values[:window]), options)
        tracker.short_vectors[0], tracker.started[0] = first.axes, True
    layout = WindowLayout(window, step, expanding, column_count)
    stream = WindowStream.create_empty(layout, get_double_dtype(dtype))
    state = RollingState(stream, tracker, options.scale, validate_bool(match, "match"))
    results, index = solve_windows(table, state, dtype, workers)
    return RollingPCA(*results, index, table.columns, state)


@dataclass(frozen=True, eq=False, repr=False)
class RollingPCA:
    """The result of :func:`rolling_pca`. Every array has one row for each window.

    Attributes
    ----------
    components : ndarray
        The loadings, of shape ``(windows, k, features)``.
    singular_values, explained_variance_ratio : ndarray
        As in :class:`PCA`.
    scores : ndarray
        The coordinates of each window's last row on that window's components.
    overlap : ndarray
        The inner product of each component with the one before; see :attr:`turned`.
    permutation : ndarray
        Each component's index in descending order of variance, which only ``match`` changes.
    mean, scale : ndarray
        What was subtracted from each column, and what it was then divided by.
    index : Index or ndarray
        The label, or else the position, of each window's last row.
    columns : Index, list or None
        The labels of the features.

    Examples
    --------
    >>> rolling_pca([[0, 0], [1, 1], [2, 2], [3, 4]], 3, k=1)
    <RollingPCA: 2 windows, 1 components of 2 features, 0 turns>
    """

    components: Array
    singular_values: Array
    explained_variance_ratio: Array
    scores: Array
    overlap: Array
    permutation: Array
    mean: Array
    scale: Array
    index: Any
    columns: Any
    _state: RollingState

    @property
    def window(self) -> int:
        """The number of rows in each window or, if they expand, in the first."""
        return self._state.stream.layout.window

    @property
    def expanding(self) -> bool:
        """Whether every window begins at the first row."""
        return self._state.stream.layout.expanding

    @property
    def names(self) -> list[str]:
        """The names of the components: ``PC1`` onwards."""
        return [f"PC{i + 1}" for i in range(self.components.shape[1])]

    @property
    def explained_variance(self) -> Array:
        """The variance along each component in each window."""
        values = self.singular_values
        row_counts = self._state.stream.layout.get_row_count(np.arange(len(values)))
        return values * (values / (row_counts[:, None] - 1).astype(values.dtype))

    @property
    def turned(self) -> Array:
        """Whether a component turned by over 45 degrees since the window before."""
        return self.overlap < MIN_CONTINUOUS_OVERLAP

    def turns(self) -> "pd.DataFrame":
        """List the steps at which a component turned by over 45 degrees.

        Returns
        -------
        DataFrame
            The ``component`` and the ``overlap`` of each, indexed by the window's label.

        Examples
        --------
        >>> rolling_pca([[0, 0], [1, 0], [1, 1]], 2, k=1).turns().index.tolist()
        [2]
        """
        import pandas as pd

        windows, components = self.turned.nonzero()
        table = {
            "component": np.array(self.names)[components],
            "overlap": self.overlap[self.turned],
        }
        return pd.DataFrame(table, self.index[windows])

    def loadings(self, component: int = 0) -> "pd.DataFrame":
        """Return the loadings of one component in every window.

        Parameters
        ----------
        component : int, default 0
            The component, counted from 0.

        Returns
        -------
        DataFrame
            A row for each window and a column for each feature, with the table's labels.

        Raises
        ------
        ValueError
            If there is no such component.

        Examples
        --------
        >>> rolling_pca([[0, 0], [3, 4]], 2, k=1).loadings()
             0    1
        1  0.6  0.8
        """
        import pandas as pd

        if validate_integer(component, "component", 0) >= len(self.names):
            raise ValueError(f"component is {component}, but the last is {len(self.names) - 1}")
        return pd.DataFrame(self.components[:, component], self.index, self.columns)

    def extend(self, rows: Any, *, workers: int | None = None) -> "RollingPCA":
        """Return the result of one call on the earlier rows and these. This one does not change.

        Parameters
        ----------
        rows : table or vector
            More rows with the same columns, or one row. Only their windows are computed.
        workers : int, optional
            The maximum number of threads.

        Returns
        -------
        RollingPCA
            The results of all windows so far.

        Raises
        ------
        ValueError
            If the columns differ, a cell is missing, or the dates do not continue the earlier ones.
        TypeError
            If the earlier rows had labels and these have none, or only these are complex.

        Examples
        --------
        >>> rolling_pca([[0, 0], [3, 4]], 2, k=1).extend([3, 6]).index.tolist()
        [1, 2]
        """
        table = as_table(_as_rows(rows), "rows")
        self._check_continuation(table)
        if isinstance(self.index, np.ndarray):
            table = table._replace(rows=None)
        table.require_finite()
        _check_date_order(table)
        stream, tracker, *_ = self._state
        tracker = tracker.astype(tracker.short_vectors.dtype)
        state = self._state._replace(stream=copy.copy(stream), tracker=tracker)
        new_results, index = solve_windows(table, state, self.components.dtype, workers)
        pairs = zip(self._get_results(), new_results, strict=True)
        results = WindowResults._make(map(np.concatenate, pairs))
        index = np.append(self.index, index) if table.rows is None else self.index.append(index)
        return RollingPCA(*results, index, self.columns, state)

    def save(self, path: PathLike) -> None:
        """Write the result to a file, with what :meth:`extend` needs to continue.

        Parameters
        ----------
        path : str or Path
            The file to write. It is an ``.npz`` archive.

        Examples
        --------
        >>> rolling_pca([[0, 0], [3, 4]], 2).save("rolling.npz")
        """
        save_rolling_pca(path, self._get_results(), self.index, self.columns, self._state)

    @classmethod
    def load(cls, path: PathLike) -> "RollingPCA":
        """Read a result that :meth:`save` wrote.

        Parameters
        ----------
        path : str or Path
            The file.

        Returns
        -------
        RollingPCA
            The result, ready for :meth:`extend`.

        Raises
        ------
        ValueError
            If the file is damaged, of another kind, or from a later release.

        Examples
        --------
        >>> rolling_pca([[0, 0], [3, 4]], 2).save("rolling.npz")
        >>> RollingPCA.load("rolling.npz").window
        2
        """
        results, index, columns, state = load_rolling_pca(path)
        return cls(*results, index, columns, state)

    def _get_results(self) -> WindowResults:
        return WindowResults._make(getattr(self, name) for name in WindowResults._fields)

    def _check_continuation(self, table: Table) -> None:
        column_count = self.components.shape[2]
        if table.values.shape[1] != column_count:
            raise ValueError(
                f"rows has {table.values.shape[1]} columns, not the {column_count} so far"
            )
        if table.values.dtype.kind == "c" and self.components.dtype.kind != "c":
            raise TypeError("rows is complex, but the earlier rows were real")
        check_same_columns(table, self.columns)
        if isinstance(self.index, np.ndarray):
            return
        if table.rows is None:
            raise TypeError("rows must be a DataFrame or a Series: the earlier rows had labels")
        boundary = self.index[-1:].append(table.rows[:1])
        _check_date_order(table._replace(rows=boundary))
        if not boundary.is_unique and self.index.is_unique and _parse_dates(boundary) is not None:
            raise ValueError(
                f"{table.format_row(0)} of rows is already the last row so far: pass only new rows"
            )

    def __repr__(self) -> str:
        window_count, component_count, column_count = self.components.shape
        return (
            f"<RollingPCA: {window_count:,} windows, {component_count} components of "
            f"{column_count} features, {self.turned.sum():,} turns>"
        )


def _as_rows(rows: Any) -> Any:
    if is_instance(rows, "pandas", "Series"):
        return rows.to_frame().T
    is_one_row = isinstance(rows, np.ndarray | list | tuple) and np.ndim(rows[:1]) == 1
    return [rows] if is_one_row else rows


def _check_date_order(table: Table) -> None:
    """Raise ``ValueError`` on dates out of order, which would put later data in a window."""
    dates = None if table.rows is None else _parse_dates(table.rows)
    if dates is not None and len(indices := np.flatnonzero(dates[1:] < dates[:-1])):
        raise ValueError(
            f"{table.format_row(indices[0] + 1)} of {table.name} follows "
            f"{table.format_row(indices[0])}, which is later: put the oldest rows first"
        )


def _parse_dates(labels: Any) -> Any:
    """Return the labels as dates, if they are dates or text that parses in only one way."""
    import pandas as pd

    if labels.inferred_type in ("datetime64", "period", "date"):
        return labels
    if labels.inferred_type != "string" or not (
        len(labels) and _DATE_PATTERN.match(str(labels[0]))
    ):
        return None
    formats = ["ISO8601"] if "/" not in labels[0] else ["%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y"]
    candidates = [pd.to_datetime(labels, format=x, errors="coerce", utc=True) for x in formats]
    candidates = [dates for dates in candidates if not dates.hasnans]
    return candidates[0] if len(candidates) == 1 else None

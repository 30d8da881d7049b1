"""Observations in rows and variables in columns, with errors that name the row or column."""

import cmath
import math
from datetime import date, time, timedelta
from difflib import get_close_matches
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import (
    NonFiniteError,
    as_matrix_input,
    as_numeric_array,
    check_finite_sparse,
    get_result_dtype,
    is_dask,
    is_instance,
    is_native_array,
    is_sparse,
)
from steadysvd._utils.arrays import Array
from steadysvd.estimators import data_arrays

_MAX_LISTED_NAMES = 8


class Table(NamedTuple):
    """A matrix of numbers, with the labels of the data frame that it came from, if any.

    ``values`` is an array in its own dtype, a CSR array or a Dask array. It may hold NaN or
    infinity: call :meth:`require_finite`, at the latest when a result shows signs of them.
    """

    values: Any
    rows: Any = None
    columns: Any = None
    name: str = "X"
    #: Which columns of a data frame were in single precision before they joined the others.
    single_columns: Array | None = None
    #: Appended to the error for a missing value, to name the option that would accept it.
    missing_hint: str = ""

    @property
    def is_single(self) -> Array:
        """Whether each column was given in single precision."""
        if self.single_columns is not None:
            return self.single_columns
        return np.full(self.values.shape[1], is_single_dtype(self.values.dtype))

    def format_row(self, i: int) -> str:
        return f"row {format_label(self.rows, i)}"

    def format_column(self, j: int) -> str:
        return f"column {format_label(self.columns, j)}"

    def format_cell(self, i: int, j: int) -> str:
        return f"{self.format_row(i)}, {self.format_column(j)} of {self.name}"

    def select_columns(self, indices: Array) -> "Table":
        """Return these columns. Without labels, they are labelled with their original indices."""
        labels = indices.tolist() if self.columns is None else [self.columns[j] for j in indices]
        is_single = self.is_single[indices]
        return self._replace(
            values=self.values[:, indices], columns=labels, single_columns=is_single
        )

    def find_nonfinite(self) -> NonFiniteError | None:
        """Return the error for the first NaN or infinity, if there is one."""
        # Imported late, since the command's help loads this module and must not load Numba.
        from steadysvd._linalg.partial import create_row_source

        try:
            if is_sparse(self.values):
                check_finite_sparse(self.values)
            else:
                create_row_source((self.values,)).check_finite()
        except NonFiniteError as error:
            return error
        return None

    def require_finite(self, advice: str = "fill it in or drop the row") -> None:
        """Raise ``ValueError`` that names the first missing or infinite cell."""
        if not (error := self.find_nonfinite()):
            return
        i, j = error.index
        message = f"{self.format_cell(i, j)} is missing (NaN): {advice}{self.missing_hint}"
        if not cmath.isnan(error.value):
            message = f"{self.format_cell(i, j)} is infinite ({error.value}): {advice}"
        elif self.values.shape[0] > 1 and self._is_column_missing(j):
            message = (
                f"{self.format_column(j)} of {self.name} is missing (NaN) in every row: "
                f"drop the column{self.missing_hint}"
            )
        raise np.linalg.LinAlgError(message) from None

    def require_rows(self, min_count: int, purpose: str) -> None:
        require_rows(self.values.shape[0], min_count, purpose, self.name)

    def find_column(self, column: Any, option: str) -> int:
        """Return the index of the column with this label, or else of the one with this number."""
        labels = [] if self.columns is None else list(self.columns)
        column_count = self.values.shape[1]
        if isinstance(column, bool) or not isinstance(column, str | Integral):
            raise TypeError(f"{option} must be a column's name or number, not {column!r}")
        if labels.count(column) > 1:
            raise ValueError(f"{option}: {self.name} has several columns named {column!r}")
        if column in labels:
            return labels.index(column)
        if isinstance(column, str):
            raise create_unknown_column_error(column, labels, option, self.name)
        if not -column_count <= int(column) < column_count:
            raise ValueError(
                f"{option} is {column}, but {self.name} has only {column_count} columns"
            )
        return int(column) % column_count

    def _is_column_missing(self, j: int) -> bool:
        from steadysvd._linalg.partial import create_row_source

        rows = create_row_source((self.values[:, j : j + 1],))
        return bool(rows.reduce_blocks(_count_missing) == rows.shape[0])


def as_table(x: Any, name: str = "X", masks_are_missing: bool = False) -> Table:
    """Return ``x`` as a table of numbers. An array that already is one is not copied or read."""
    if isinstance(x, Table):
        return x
    table = Table(x, name=name)
    if masks_are_missing and is_instance(x, "numpy.ma", "MaskedArray"):
        table = table._replace(values=x.astype(get_result_dtype(x.dtype)).filled(np.nan))
    elif data_arrays.is_data_array(x):
        table = Table(*data_arrays.flatten_data_array(x, name), name)
    if not is_native_array(table.values):
        table = _convert_values(table)
    shape = table.values.shape
    if len(shape) != 2:
        raise ValueError(
            f"{name} must be a table of rows and columns, but its shape is {shape}. Reshape your "
            "data, with reshape(-1, 1) for one column or reshape(1, -1) for one row"
        )
    if not shape[1]:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    return table


def require_rows(count: float, min_count: int, purpose: str, name: str) -> None:
    if count < min_count:
        raise ValueError(
            f"{purpose} needs at least {min_count} row{'s' * (min_count > 1)}, "
            f"but {name} has {count:g} sample{'s' * (count != 1)}"
        )


def check_same_columns(table: Table, expected: Any) -> None:
    """Raise ``ValueError`` if both have column labels, and those differ."""
    if expected is None or table.columns is None:
        return
    if hasattr(expected, "equals") and expected.equals(table.columns):
        return
    for j, (label, fitted_label) in enumerate(zip(table.columns, expected, strict=True)):
        if label != fitted_label and str(label) != str(fitted_label):
            raise ValueError(
                f"column {j} of {table.name} is {label!r}, but was {fitted_label!r} when fitted"
            )


def create_unknown_column_error(
    column: str, labels: list[Any], option: str, name: str
) -> ValueError:
    names = [str(label) for label in labels]
    folded_names = {label.casefold(): label for label in names}
    if matches := get_close_matches(column.casefold(), folded_names, n=1):
        hint = f"did you mean {folded_names[matches[0]]!r}?"
    elif names:
        ellipsis = ", ..." * (len(names) > _MAX_LISTED_NAMES)
        hint = f"it has {', '.join(map(repr, names[:_MAX_LISTED_NAMES]))}{ellipsis}"
    else:
        hint = "its columns have no names, so give a number"
    return ValueError(f"{option}: {name} has no column {column!r}; {hint}")


def format_label(labels: Any, index: int) -> str:
    if labels is None:
        return str(index)
    label = labels[index]
    if isinstance(label, str):
        return repr(str(label))
    return str(label).removesuffix(" 00:00:00")


def is_single_dtype(dtype: Any) -> bool:
    return get_result_dtype(dtype).char in "fF"


def _count_missing(block: Array) -> Any:
    return np.isnan(block).sum()


def _convert_values(table: Table) -> Table:
    x, name = table.values, table.name
    if is_sparse(x) or is_dask(x):
        from steadysvd._linalg.partial import as_csr_array, as_csr_chunks, has_sparse_chunks

        if x.ndim != 2:
            return table
        if has_sparse_chunks(x):
            return table._replace(values=as_csr_chunks(x))
        return table._replace(values=as_csr_array(x) if is_sparse(x) else as_matrix_input(x, name))
    if not isinstance(x, np.ndarray | list | tuple) and (frame := as_frame(x)) is not None:
        return _convert_frame(frame, name)
    try:
        return table._replace(values=as_numeric_array(x, name))
    except TypeError:
        cells = np.asarray(x, dtype=object)
        if cells.ndim != 2 or np.asarray(x).dtype.kind in "mM":
            raise
    columns = [_convert_cells(table, j, column) for j, column in enumerate(cells.T)]
    return table._replace(values=np.array(columns).T)


def as_frame(x: Any) -> Any:
    """Return ``x`` in memory if it is a data frame of any library, else None."""
    if is_instance(x, "pandas", "DataFrame"):
        return x
    import narwhals

    frame = narwhals.from_native(x, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    return frame.to_native() if isinstance(frame, narwhals.DataFrame) else None


def _convert_frame(native: Any, name: str) -> Table:
    table = Table(native, name=name)
    if is_instance(native, "pandas", "DataFrame"):
        # Only pandas has row labels, and column labels that are not distinct strings.
        table, dtypes = Table(native, native.index, native.columns, name), native.dtypes.tolist()
        if all(isinstance(dtype, np.dtype) and dtype.kind not in "OmM" for dtype in set(dtypes)):
            # Such a frame is converted as a whole, often without a copy.
            is_single = np.array(list(map(is_single_dtype, dtypes)), bool)
            return table._replace(values=as_numeric_array(native, name), single_columns=is_single)
        native = native.set_axis(list(map(str, range(len(dtypes)))), axis=1)
    import narwhals

    frame = narwhals.from_native(native, eager_only=True)
    table = table._replace(columns=frame.columns if table.columns is None else table.columns)
    columns = [_convert_series(table, j, series) for j, series in enumerate(frame.iter_columns())]
    is_single = np.array([is_single_dtype(column.dtype) for column in columns], bool)
    values = np.array(columns).T if columns else np.empty((len(frame), 0))
    return table._replace(values=values, single_columns=is_single)


def _convert_series(table: Table, j: int, series: Any) -> Array:
    """Return a narwhals series as an array, with NaN for each null."""
    import narwhals

    dtype = series.dtype
    # pandas holds dates as objects, whose type narwhals does not infer.
    first_cells = series.drop_nulls().head(1).to_list() if dtype == narwhals.Object else []
    if dtype.is_temporal() or any(isinstance(x, date | time | timedelta) for x in first_cells):
        raise TypeError(
            f"{table.format_column(j)} of {table.name} holds dates or times, not numbers: "
            "make it the index, or drop it"
        )
    if dtype.is_numeric() or dtype == narwhals.Boolean:
        if not dtype.is_float() and (dtype.is_decimal() or series.null_count()):
            series = series.cast(narwhals.Float64)
        if is_native_array(values := series.to_numpy()):
            return values
    elif dtype == narwhals.Unknown and is_native_array(values := np.asarray(series.to_native())):
        return values  # pandas's complex and sparse columns
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return _convert_cells(table, j, cells)


def _convert_cells(table: Table, j: int, cells: Array) -> Array:
    """Convert a column of objects. Text raises ``ValueError``, even if it spells a number."""
    if text_indices := [i for i, cell in enumerate(cells) if isinstance(cell, str | bytes)]:
        # One stray word turns a whole column of a file into text, and is the cell to report.
        i = next((i for i in text_indices if not _is_numeric_text(cells[i])), text_indices[0])
        raise ValueError(f"{table.format_cell(i, j)} is the text {cells[i][:40]!r}, not a number")
    is_complex = any(isinstance(cell, complex | np.complexfloating) for cell in cells)
    convert = complex if is_complex else float
    numbers = np.empty(len(cells), convert)
    for i, cell in enumerate(cells):
        try:
            numbers[i] = math.nan if cell is None else convert(cell)
        except (TypeError, OverflowError) as error:
            raise TypeError(f"{table.format_cell(i, j)} is not a usable number: {error}") from None
    return numbers


def _is_numeric_text(text: str | bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True

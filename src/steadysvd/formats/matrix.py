"""The options that every reader takes, and the matrix or table that it returns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from steadysvd._core import validation
from steadysvd._utils.arrays import Array
from steadysvd._utils.messages import format_column, format_label, format_list
from steadysvd._utils.storage import FileError
from steadysvd.formats.cells import MISSING

#: A function that loads each variable of a file, by name.
type Loaders = dict[str, Callable[[], Any]]

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Options for reading a file. Each one that is None is inferred from the contents.

    Parameters
    ----------
    var
        The variable or sheet to read from a file that has several.
    header
        Whether the table's first row holds column names.
    labels
        Whether the table's first column holds row labels.
    delimiter
        The character between cells, or 'tab' or 'space'.
    decimal
        The decimal separator.
    encoding
        The text encoding, such as cp1252.
    skip_lines
        The lines of a table to leave out, numbered from 1, such as 1-20,22.

    Examples
    --------
    >>> ReadOptions(decimal=",", skip_lines="1-3").header is None
    True
    """

    var: str | None = None
    header: bool | None = None
    labels: bool | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    skip_lines: str | None = None


DEFAULT_READ_OPTIONS = ReadOptions()


def parse_delimiter(name: str) -> str:
    if len(delimiter := _DELIMITER_NAMES.get(name, name)) != 1 or delimiter in '"\r\n':
        raise FileError(f"--delimiter must be one character, 'tab' or 'space', not {name!r}")
    return delimiter


def is_line_skipped(line: int, options: ReadOptions) -> bool:
    if (text := options.skip_lines) and not re.fullmatch(r"\d+(-\d+)?(, ?\d+(-\d+)?)*", text):
        raise FileError(f"--skip-lines must be line numbers such as 1-20,22, not {text!r}")
    ranges = re.findall(r"(\d+)-?(\d*)", text) if text else ()
    return any(int(first) <= line <= int(last or first) for first, last in ranges)


@dataclass(frozen=True)
class Matrix:
    """An array that was read from a file or is to be written to one, with its labels.

    Parameters
    ----------
    values
        An array, a read-only memory map or a sparse array. A batch has shape ``(..., m, n)``.
    rows, columns
        The labels, or None.
    notes
        What the reader used as header and labels, and what it left out.

    Examples
    --------
    >>> Matrix(np.eye(2), notes=("no header",)).summary()
    '2 x 2 float64; no header'
    """

    values: Any
    rows: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    notes: tuple[str, ...] = ()

    @property
    def is_sparse(self) -> bool:
        """Whether ``values`` is a SciPy sparse array."""
        return not isinstance(self.values, np.ndarray)

    def to_dense(self) -> Any:
        """Convert sparse values, if they fit in memory.

        Returns
        -------
        ndarray
            ``values`` as a NumPy array.

        Examples
        --------
        >>> Matrix(np.eye(2)).to_dense().shape
        (2, 2)
        """
        return validation.to_dense(self.values, self.values.dtype)

    def summary(self) -> str:
        """Describe the matrix.

        Returns
        -------
        str
            One line with the shape, the dtype and the ``notes``.

        Examples
        --------
        >>> Matrix(np.eye(2)).summary()
        '2 x 2 float64'
        """
        shape = " x ".join(map(str, self.values.shape)) or "1 x 1"
        sparse = f", sparse with {self.values.nnz:,} entries" if self.is_sparse else ""
        return "; ".join([f"{shape} {self.values.dtype.name}{sparse}", *self.notes])


@dataclass
class Table:
    """Columns in the file's order: ``texts`` by column index, and ``values`` for the others.

    ``gap`` describes the first missing or infinite number.
    """

    values: Array
    texts: dict[int, list[str]]
    names: list[str] | None
    has_labels: bool = True
    notes: tuple[str, ...] = ()
    gap: str | None = None

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> "Table":
        values = np.atleast_2d(matrix.to_dense().T).T  # a vector is a column
        values = values.astype(int) if values.dtype == bool else values
        names = None if matrix.columns is None else list(matrix.columns)
        if matrix.rows is None:
            return cls(values, {}, names, notes=matrix.notes)
        # An empty first name tells any reader that the first row and column are labels.
        names = names or [str(j + 1) for j in range(values.shape[1])]
        return cls(values, {0: list(matrix.rows)}, ["", *names])

    @classmethod
    def from_frame(cls, frame: Any) -> "Table":
        """Convert a DataFrame. Its index is a text column, unless it only counts the rows."""
        items = list(frame.items())
        if frame.index.name is not None or type(frame.index).__name__ != "RangeIndex":
            items.insert(0, (frame.index.name or "", frame.index.to_flat_index().astype(object)))
        arrays, texts = [], {}
        for j, (_, column) in enumerate(items):
            if column.dtype.kind in "biufc":
                is_cast = column.hasnans or column.dtype.kind == "b"
                arrays.append(np.asarray(column.astype(float) if is_cast else column))
            else:
                texts[j] = column.astype(str).fillna("").tolist()
        values = np.array(arrays).reshape(len(arrays), len(frame)).T
        return cls(values, texts, [str(name) for name, _ in items])

    @property
    def column_count(self) -> int:
        return self.values.shape[1] + len(self.texts)

    @property
    def numeric_indices(self) -> list[int]:
        return [j for j in range(self.column_count) if j not in self.texts]

    @property
    def blank_indices(self) -> list[int]:
        """The columns with neither a name nor a value."""
        unnamed = (j for j in self.texts if not (self.names and self.names[j]))
        return [j for j in unnamed if not any(self.texts[j])]

    @property
    def label_index(self) -> int | None:
        """The column that labels the rows: the first text column with a value."""
        indices = (j for j, cells in self.texts.items() if not MISSING.issuperset(cells))
        return next(indices, None) if self.has_labels else None

    def get_name(self, index: int) -> str:
        return (self.names and self.names[index]) or f"column {index + 1}"

    def get_columns(self) -> list[Any]:
        columns = dict(zip(self.numeric_indices, self.values.T, strict=True)) | self.texts
        return [columns[j] for j in range(self.column_count)]

    def describe_labels(self) -> str:
        j = self.label_index
        return "no row labels" if j is None else f"row labels from {format_label(self.get_name(j))}"

    def find_gap(self) -> tuple[int, str] | None:
        """Return the row index and a description of the first number that is not finite."""
        if (is_finite := np.isfinite(self.values)).all():
            return None
        i, j = divmod(int(is_finite.argmin()), is_finite.shape[1])
        cause = "missing" if np.isnan(self.values[i, j]) else "not finite"
        return i, f"{format_column(self.names, self.numeric_indices[j])}: the value is {cause}"

    def to_matrix(self, allow_missing: bool = False) -> Matrix:
        if not self.values.shape[1]:
            raise FileError("no column holds numbers")
        if self.gap and not allow_missing:
            raise FileError(self.gap)
        rows = None if self.label_index is None else self.texts[self.label_index]
        columns = self.names and list(map(self.get_name, self.numeric_indices))
        notes, unused = self.notes, sorted({*self.texts} - {self.label_index, *self.blank_indices})
        for reason, is_filled in (("text", True), ("empty", False)):
            if names := [self.get_name(j) for j in unused if any(self.texts[j]) == is_filled]:
                notes += (f"left out as {reason}: {format_list(names)}",)
        return Matrix(self.values, rows, columns, notes)

    def to_frame(self) -> Any:
        import pandas as pd

        frame = pd.DataFrame(dict(enumerate(self.get_columns()))).drop(columns=self.blank_indices)
        names = {j: (self.names and self.names[j]) or str(n) for n, j in enumerate(frame, 1)}
        if (j := self.label_index) is not None:
            frame = frame.set_index(j).rename_axis((self.names and self.names[j]) or None)
        frame.columns = [names[j] for j in frame]
        frame.attrs.update(notes=self.notes, gap=self.gap)
        return frame

"""The columns of a file that the user names, as a table for the statistics."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter

from steadysvd import formats
from steadysvd._utils.arrays import Array
from steadysvd._utils.messages import format_count, format_label
from steadysvd.cli.options import Flag
from steadysvd.estimators.tables import Table, as_table, create_unknown_column_error

#: An option that lists columns. It may be repeated.
ColumnList = Annotated[list[str] | None, Parameter(json_list=False)]
DropMissing = Annotated[Flag, Parameter(help="Leave out the rows that have a missing value.")]

_COUNTER_NOTE = "{} counts as a variable, though it may only number the rows"
_KEY_NAMES = re.compile(
    r"(?:fiscal |calendar )?year|yr|jahr|année|año|ano|anno|quarter|month|week"
    r"|(?:obs|observation|case|subject|participant|patient|sample|record)(?:[ _]?(?:no\.?|number))?"
)


class Selection:
    """A file's columns of numbers. Those without names are named by their numbers, from 1.

    A first column that only numbers the rows, such as ``year``, is a variable only if it is named.
    """

    def __init__(self, file: Path, options: formats.ReadOptions) -> None:
        self.file = file
        self._matrix = formats.read_matrix(file, options, allow_missing=True)
        values = self._matrix.values
        if values.ndim != 2 or values.dtype.kind == "c" or not values.shape[1]:
            raise ValueError(f"{file}: it holds {self._matrix.summary()}, not a real table")
        self.names = list(self._matrix.columns or map(str, range(1, values.shape[1] + 1)))
        self.notes = list(self._matrix.notes)
        self._infers_keys = options.labels is None and bool(self._matrix.columns)
        self._keys = _find_keys(self._matrix) if self._infers_keys else None

    def find_columns(self, lists: Sequence[str], option: str) -> list[int]:
        """Return the indices of ``a,b,c``, whose items are names, numbers or ``first:last``."""
        indices = [j for item in self._split_items(lists) for j in self._expand_range(item, option)]
        if not indices:
            raise ValueError(f"{option} names no column")
        return indices

    def select_columns(self, lists: Sequence[str], option: str) -> list[int]:
        """Return the indices as :meth:`find_columns` does, and reject duplicates."""
        indices = self.find_columns(lists, option)
        j, count = Counter(indices).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{option} names column {self.names[j]!r} twice")
        return indices

    def get_remaining_columns(self, indices: Sequence[int]) -> list[int]:
        """Return the columns that are variables by default, other than ``indices``."""
        first = self._keys is not None and bool(
            _KEY_NAMES.fullmatch(_normalize_name(self.names[0]))
        )
        return sorted(set(range(first, len(self.names))).difference(indices))

    def build_table(
        self, indices: list[int], drop_missing: bool, missing_hint: str | None = ""
    ) -> Table:
        """Return these columns. Unlabelled rows are numbered from 1.

        A missing value raises an error that ends in ``missing_hint``, unless that is None.
        """
        values = self._matrix.values
        rows = self._select_row_labels(uses_first=0 in indices) or range(1, values.shape[0] + 1)
        if indices != list(range(len(self.names))):
            values = values[:, indices]
        if drop_missing and len(incomplete_rows := _find_incomplete_rows(values)):
            retained_rows = np.delete(np.arange(len(rows)), incomplete_rows)
            values, rows = values[retained_rows], [str(rows[i]) for i in retained_rows.tolist()]
            self.notes.append(
                f"dropped {format_count(len(incomplete_rows), 'row')} with missing values"
            )
        names = [self.names[j] for j in indices]
        if self._infers_keys and len(rows) > 2:
            self.notes += [
                _COUNTER_NOTE.format(format_label(self.names[j]))
                for j in indices
                if j and _is_counter(self._matrix.values[:, j])
            ]
        table = as_table(values, str(self.file))._replace(rows=rows, columns=names)
        if missing_hint is not None:
            advice = "fill it in, or pass --drop-missing"
            table._replace(missing_hint=missing_hint).require_finite(advice)
        return table

    def _select_row_labels(self, uses_first: bool) -> Sequence[str] | None:
        """Return the row labels, and note how a first column of keys was used."""
        rows, name = self._matrix.rows, format_label(self.names[0])
        if self._keys is None:
            return rows
        if uses_first:
            self.notes.append(_COUNTER_NOTE.format(name))
        elif rows:
            self.notes.append(f"left out as numbering: {name}")
        else:
            label_note = f"row labels from {name}"
            self.notes = [label_note if note == "no row labels" else note for note in self.notes]
            return [f"{key:.0f}" for key in self._keys.tolist()]
        return rows

    def _split_items(self, lists: Sequence[str]) -> list[str]:
        items = []
        for text in lists:
            is_single_name = text in self.names or not text.isprintable()
            items += (
                [text] if is_single_name else next(csv.reader([text], skipinitialspace=True), [])
            )
        return [item for item in items if item.strip()]

    def _expand_range(self, item: str, option: str) -> range:
        first, colon, last = item.partition(":")
        if item in self.names or not colon:
            first = last = item
        start, stop = self._find_index(first, option), self._find_index(last, option)
        if start > stop:
            raise ValueError(f"{option}: {last!r} comes before {first!r} in {self.file}")
        return range(start, stop + 1)

    def _find_index(self, name: str, option: str) -> int:
        if name not in self.names:
            matches = [
                known_name
                for known_name in self.names
                if _normalize_name(known_name) == _normalize_name(name)
            ]
            name = matches[0] if len(matches) == 1 else name.strip()
        if self.names.count(name) > 1:
            raise ValueError(f"{option}: {self.file} has several columns {name!r}; give a number")
        if name in self.names:
            return self.names.index(name)
        if name.isdecimal() and 1 <= float(name) <= len(self.names):
            return int(name) - 1
        for note in self.notes:
            if name in note.removeprefix("row labels from ").rpartition(": ")[2].split(", "):
                raise ValueError(f"{option}: {name!r} of {self.file} is not a variable ({note})")
        raise create_unknown_column_error(name, self.names, option, str(self.file))


def get_row_labels(table: Table) -> Sequence[str] | None:
    """Return the row labels, or None if they are only the row numbers."""
    return None if isinstance(table.rows, range) else table.rows


def _find_keys(matrix: formats.Matrix) -> Array | None:
    """Return a first column of distinct integers, if its name or its steps mark it as a key."""
    row_count, column_count = matrix.values.shape
    if not matrix.columns or column_count < 2 or row_count < 3:
        return None
    keys = matrix.values[:, 0].astype(float)
    if not np.isfinite(keys).all() or (keys != keys.round()).any():
        return None
    is_named = (
        _KEY_NAMES.fullmatch(_normalize_name(matrix.columns[0]))
        and len(np.unique(keys)) == row_count
    )
    return keys if is_named or _is_counter(keys) else None


def _is_counter(column: Array) -> bool:
    return bool(column[1] == column[0] + 1 and (np.diff(column) == 1).all())


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _find_incomplete_rows(values: Array) -> Array:
    # A product with zeros is NaN exactly where a row is not finite, in a sparse matrix too.
    with np.errstate(invalid="ignore"):
        return np.flatnonzero(np.isnan((values * 0).sum(axis=1)))

"""Reading a matrix or a table from a path. A file's signature takes precedence over its suffix."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steadysvd._utils.memory import check_memory
from steadysvd._utils.messages import format_list
from steadysvd._utils.storage import FileError, PathLike, wrap_read_errors
from steadysvd.formats import delimited, excel, json_files, matlab, numpy_files, parquet
from steadysvd.formats.matrix import DEFAULT_READ_OPTIONS, Loaders, Matrix, ReadOptions, Table
from steadysvd.formats.text import get_format_suffix, read_utf8

if TYPE_CHECKING:
    import pandas as pd


class _Format(NamedTuple):
    name: str
    suffixes: str
    signature: bytes
    read: Callable[[Path, ReadOptions], Matrix | Table | Loaders]


_FORMATS = (
    _TEXT := _Format("a table of text", "", rb"(?!)", delimited.read_table),
    _SHEET := _Format("a spreadsheet", excel.SUFFIXES, rb"PK\03\04(?!.*\.npy)", excel.read_sheets),
    _Format("a .npz file", ".npz", rb"PK\03\04", numpy_files.read_npz),
    _Format("a .npy file", ".npy", rb"\x93NUMPY", numpy_files.read_npy),
    _Format("a MAT-file", ".mat", rb"MATLAB [57]", matlab.read_mat),
    _Format("a Parquet file", ".parquet", rb"PAR1\x15", parquet.read_table),
    _Format("a Matrix Market file", ".mtx", rb"(?i:%%MatrixMarket)", numpy_files.read_market),
    _Format("Octave's text format", "", matlab.OCTAVE_SIGNATURE, matlab.read_octave),
    _Format("JSON", json_files.SUFFIXES, rb'\s*(?:\[\s*)?\{\s*"', json_files.read_json),
)
_UNSUPPORTED_SUFFIXES = {
    "Stata": ".dta",
    "SPSS": ".sav",
    "SAS": ".sas7bdat .xpt",
    "R data": ".rds .rda .rdata",
    "HDF5 or NetCDF": ".h5 .hdf5 .h5ad .nc",
    "Arrow": ".feather .arrow",
    "pickle": ".pkl .pickle .pt",
    "zip, bzip2, xz or zstd": ".zip .bz2 .xz .zst",
    "sound": ".wav .flac .mp3",
    "image": ".png .jpg .jpeg .tif .tiff",
}


class Source:
    """An open file, which gives each of its variables as a matrix or a DataFrame.

    Parameters
    ----------
    path
        A file in any supported format.
    options
        How to read it.

    Attributes
    ----------
    names
        The numeric variables or sheets. A single unnamed matrix has the name ``""``.

    Raises
    ------
    ValueError
        If the format is not supported, or the file is damaged.

    Examples
    --------
    >>> source = Source("examples/drinks.csv")
    >>> source.matrix(source.names[0]).values.shape
    (10, 5)
    """

    def __init__(self, path: PathLike, options: ReadOptions = DEFAULT_READ_OPTIONS) -> None:
        self.path = Path(path)
        self._format = _detect_format(self.path)
        with wrap_read_errors(self.path, self._format.name):
            contents = self._format.read(self.path, options)
        self._loaders: Any = contents if isinstance(contents, dict) else {"": lambda: contents}
        self.names: list[str] = list(self._loaders)

    def select_variable(self, var: str | None) -> str:
        """Choose a variable or sheet.

        Parameters
        ----------
        var
            Its name in any letter case, or None for the file's one matrix.

        Returns
        -------
        str
            One of ``names``.

        Raises
        ------
        ValueError
            If there is no such variable, or ``var`` is None and there are several.

        Examples
        --------
        >>> Source("examples/drinks.csv").select_variable(None)
        ''
        """
        if not (names := self.names):
            raise ValueError(f"{self.path}: it holds no numeric array")
        if var is not None:
            if name := find_variable_name(names, [var]):
                return name
            contents = (
                f"it has {format_list(names)}" if any(names) else "it holds one unnamed matrix"
            )
            raise ValueError(f"{self.path}: there is no numeric variable {var!r}; {contents}")
        if self._format is _SHEET:
            return max(names, key=lambda name: self._loaders[name].priority)
        default = find_variable_name(names, "Aa")
        if len(names) == 1 or (default and self._is_candidate(default)):
            return default or names[0]
        matrices = [*filter(self._is_candidate, names)] or ([default] if default else names)
        if len(matrices) > 1:
            raise ValueError(f"{self.path}: choose a variable with --var: {format_list(matrices)}")
        return matrices[0]

    def matrix(self, name: str, allow_missing: bool = False) -> Matrix:
        """Read a variable as :func:`read_matrix` does.

        Parameters
        ----------
        name
            One of ``names``.
        allow_missing
            Give NaN for missing cells, instead of an error.

        Returns
        -------
        Matrix
            The numbers, with their labels.

        Examples
        --------
        >>> Source("examples/drinks.csv").matrix("").values.shape
        (10, 5)
        """
        with self._load(name) as loaded:
            return loaded.to_matrix(allow_missing) if isinstance(loaded, Table) else loaded

    def frame(self, name: str) -> "pd.DataFrame":
        """Read a variable as :func:`read_frame` does.

        Parameters
        ----------
        name
            One of ``names``.

        Returns
        -------
        pandas.DataFrame
            Every column, text included.

        Raises
        ------
        ValueError
            If the variable is a batch of matrices.

        Examples
        --------
        >>> Source("examples/drinks.csv").frame("").shape
        (10, 5)
        """
        with self._load(name) as loaded:
            if loaded.values.ndim > 2:
                raise FileError(f"it holds a batch of {loaded.values.shape}, not a table")
            return (loaded if isinstance(loaded, Table) else Table.from_matrix(loaded)).to_frame()

    @contextmanager
    def _load(self, name: str) -> Iterator[Matrix | Table]:
        """Yield a validated variable. Errors name the file and the variable."""
        title = f"{'sheet' if self._format is _SHEET else 'variable'} {name}"
        others = format_list([other for other in self.names if other != name], 3)
        notes = [f"{title} (not {others})" if others else title] if name else []
        with wrap_read_errors(self.path, self._format.name):
            try:
                item = self._loaders[name]()
                yield replace(item, values=_validate(item.values), notes=(*notes, *item.notes))
            except FileError as error:
                raise FileError(f"{title}, {error}" if name else error) from None

    def _is_candidate(self, name: str) -> bool:
        """Return whether ``name`` is a matrix. One that fails to load may be, so it counts."""
        with suppress(ValueError), wrap_read_errors(self.path, self._format.name):
            values = self._loaders[name]().values
            return values.dtype.kind in "biufc" and values.ndim > 1 and min(values.shape[-2:]) > 1
        return True


def find_variable_name(names: Collection[str], requested: Collection[str]) -> str | None:
    """Return the first of ``requested`` that is a variable, or else a field of only one struct."""
    fields = ([name for name in names if name.endswith(f".{field}")] for field in requested)
    exact = (name for name in requested if name in names)
    return next(exact, None) or next((matches[0] for matches in fields if len(matches) == 1), None)


def _detect_format(path: Path) -> _Format:
    suffix, start = get_format_suffix(path), b""
    if path.is_file():  # a pipe can be read only once
        with path.open("rb") as stream:
            start = stream.read(80)
    if suffix == ".mat" and re.fullmatch(rb"[\s\d.eE+-]+", start):
        return _TEXT  # as MATLAB's save -ascii writes it
    matches = [kind for kind in _FORMATS if re.match(kind.signature, start, re.S)]
    for name, suffixes in _UNSUPPORTED_SUFFIXES.items():
        if suffix in suffixes.split() and matches[:1] in ([], [_SHEET]):
            raise ValueError(f"{path}: {name} files are not read as matrices: use .csv or .npy")
    return max(matches or _FORMATS, key=lambda kind: suffix in kind.suffixes.split())


def _validate(values: Any) -> Any:
    """Return a numeric array. A sparse one becomes CSR with valid indices, as SciPy assumes."""
    if values.dtype.kind not in "biufc":
        raise FileError(f"it holds {values.dtype} values, not numbers")
    if isinstance(values, np.ndarray):
        return values
    from scipy.sparse import csr_array

    m, n = values.shape
    check_memory(8 * (m + n), f"a {m:,} x {n:,} matrix")
    if hasattr(values, "check_format"):
        if (np.diff(values.indptr) < 0).any():
            raise FileError("its sparse matrix is damaged")
        values.check_format(full_check=True)
    # Integers are cast before duplicates are summed, or they could overflow.
    return csr_array(values if values.dtype.kind in "fc" else values.astype(float))


def read_text(path: PathLike, encoding: str | None = None) -> str:
    with wrap_read_errors(path, "text"):
        return str(read_utf8(Path(path), encoding, is_prose=True)[0], "utf-8")


def read_matrix(
    path: PathLike, options: ReadOptions = DEFAULT_READ_OPTIONS, *, allow_missing: bool = False
) -> Matrix:
    """Read the matrix, or batch of matrices, in a file of any supported format.

    Parameters
    ----------
    path
        The file.
    options
        How to read it.
    allow_missing
        Whether a table may have missing or infinite cells, which become NaN or infinity.

    Returns
    -------
    Matrix
        The numeric columns, their labels, and notes on what was left out.

    Raises
    ------
    ValueError
        If the file is invalid or ambiguous. The message gives the line, or the deciding option.

    Examples
    --------
    >>> read_matrix("examples/drinks.csv").values.shape
    (10, 5)
    """
    source = Source(path, options)
    return source.matrix(source.select_variable(options.var), allow_missing)


def read_frame(path: PathLike, options: ReadOptions = DEFAULT_READ_OPTIONS) -> "pd.DataFrame":
    """Read the table in a file, with its text columns.

    Parameters
    ----------
    path, options
        As for :func:`read_matrix`.

    Returns
    -------
    pandas.DataFrame
        Row labels are the index, unnamed columns are numbered from 1 and missing cells are NaN.
        ``attrs["gap"]`` locates the first missing cell, and ``attrs["notes"]`` has the notes.

    Raises
    ------
    ValueError
        If the file is invalid or ambiguous, or holds a batch.

    Examples
    --------
    >>> read_frame("examples/drinks.csv").attrs["gap"] is None
    True
    """
    source = Source(path, options)
    return source.frame(source.select_variable(options.var))

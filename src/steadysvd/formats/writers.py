"""Writing arrays in the format that a path's suffix names."""

import math
from codecs import getwriter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np

from steadysvd._utils import storage
from steadysvd._utils.arrays import Array, DType, adjoint
from steadysvd._utils.storage import PathLike, create_atomic_path
from steadysvd.formats import delimited, excel, json_files, matlab, numpy_files, parquet
from steadysvd.formats.matrix import Matrix, Table

FACTOR_NAMES = ("U", "S", "Vh")

_WRITERS: dict[str, Callable[[Any, Any], object]] = {
    ".npz": storage.write_members,
    ".mat": matlab.write_mat,
    ".json": lambda stream, arrays: json_files.write_json(getwriter("ascii")(stream), arrays),
    ".xlsx": excel.write_sheets,
    **dict.fromkeys(delimited.DELIMITERS, delimited.write_table),
    ".parquet": parquet.write_table,
    ".npy": numpy_files.write_npy,
    ".mtx": numpy_files.write_market,
}
SUFFIXES = tuple(_WRITERS)
_CONTAINER_SUFFIXES = (".npz", ".mat", ".json", ".xlsx")
_TABLE_SUFFIXES = (".xlsx", ".parquet", *delimited.DELIMITERS)
_BATCH_SUFFIXES = (".npz", ".npy", ".mat", ".json")


def get_output_paths(path: PathLike, names: Collection[str] = ()) -> list[Path]:
    """Return the files for arrays called ``names``: ``path``, or ``stem_name.suffix`` for each."""
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    if len(names) < 2 or path.suffix.lower() in _CONTAINER_SUFFIXES:
        return [path]
    return [path.with_stem(f"{path.stem}_{name}") for name in names]


def check_output_shape(path: PathLike | None, shape: Sequence[int]) -> None:
    """Raise ``ValueError`` if the format of ``path`` cannot hold an array of ``shape``."""
    suffix = Path(path or "").suffix.lower()
    if path is not None and len(shape) > 2 and suffix not in _BATCH_SUFFIXES:
        raise ValueError(f"{path}: {suffix} cannot hold a batch; use {', '.join(_BATCH_SUFFIXES)}")
    if suffix == ".xlsx" and (math.prod(shape[:1]) >= 1 << 20 or math.prod(shape[1:]) >= 1 << 14):
        raise ValueError(f"{path}: a sheet holds 1,048,576 rows and 16,384 columns; use .csv")


def write_arrays(path: PathLike, arrays: Mapping[str, Any]) -> list[Path]:
    """Write named arrays, and return the paths. If one file fails, none is changed.

    Each value is an array or a :class:`Matrix`, whose labels are written beside the numbers of
    a table, or as ``NAME_rows`` and ``NAME_columns`` in ``.npz``, ``.mat`` and ``.json``.
    """
    paths, suffix = get_output_paths(path, arrays), Path(path).suffix.lower()
    contents = {name: _convert_value(path, value) for name, value in arrays.items()}
    for name, matrix in list(contents.items()) if suffix not in _TABLE_SUFFIXES else ():
        contents[name] = matrix.values if suffix in (".mat", ".mtx") else matrix.to_dense()
        for side, labels in (("rows", matrix.rows), ("columns", matrix.columns)):
            if labels is not None and suffix in _CONTAINER_SUFFIXES:
                contents[f"{name}_{side}"] = np.array(labels, dtype=str)
    files = [contents] if suffix in _CONTAINER_SUFFIXES else contents.values()
    with ExitStack() as stack:
        for target, content in zip(paths, files, strict=True):
            with stack.enter_context(create_atomic_path(target)).open("wb") as stream:
                _WRITERS[suffix](stream, content)
    return paths


def _convert_value(path: PathLike, value: Any) -> Any:
    """Return an array, a matrix or a table as the ``Table`` or ``Matrix`` that ``path`` holds."""
    if not isinstance(value, Matrix | Table):
        value = Matrix(value if hasattr(value, "nnz") else np.asarray(value))
    check_output_shape(path, value.values.shape)
    if Path(path).suffix.lower() in _TABLE_SUFFIXES:
        return value if isinstance(value, Table) else Table.from_matrix(value)
    return value.to_matrix() if isinstance(value, Table) else value


def write_frame(path: PathLike, frame: Any, name: str = "table") -> list[Path]:
    """Write a DataFrame, with its index as row labels unless that only counts the rows."""
    return write_arrays(path, {name: Table.from_frame(frame)})


def write_factors(
    path: PathLike,
    factors: Any,
    rows: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    *,
    matrix: Matrix | None = None,
    extra: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write ``factors``, which unpack as ``U, S, Vh``, with the labels of their matrix.

    A ``.mat`` file gets MATLAB's form, in which ``A = U * S * V'``. A format that holds several
    arrays in one file also gets ``matrix``, as ``A``. Every format gets the ``extra`` arrays.
    """
    u, s, vh = map(np.asarray, factors)
    suffix = Path(path).suffix.lower()
    arrays = {"U": Matrix(u, rows), "S": Matrix(s)}
    if suffix == ".mat":
        diagonal = np.zeros((*s.shape[:-1], u.shape[-1], vh.shape[-2]), s.dtype)
        diagonal[..., range(s.shape[-1]), range(s.shape[-1])] = s
        arrays.update(S=Matrix(diagonal), V=Matrix(adjoint(vh), columns))
    else:
        arrays["Vh"] = Matrix(vh, None, columns)
    if matrix is not None and suffix in _CONTAINER_SUFFIXES:
        arrays["A"] = matrix
    return write_arrays(path, {**arrays, **(extra or {})})


class FactorWriter(ExitStack):
    """:func:`write_factors` for a ``U`` that may be too large for memory. ``path`` may be None."""

    def __init__(self, path: Path | None, *labels: Sequence[str] | None) -> None:
        super().__init__()
        self._path, self._labels, self._is_u_mapped = path, labels, False

    def map_u(self, shape: tuple[int, int], dtype: DType) -> Array:
        """Return a memory map for ``U``: its own ``.npy`` file, or else a temporary file."""
        if (path := self._path) and path.suffix.lower() == ".npy":
            self._is_u_mapped = True
            file = self.enter_context(create_atomic_path(get_output_paths(path, FACTOR_NAMES)[0]))
        else:
            directory = path.parent if path else gettempdir()
            file = self.enter_context(storage.create_temporary_path(directory, ".npy"))
            file.touch(0o600, exist_ok=False)
        return numpy_files.create_npy_memmap(file, shape, dtype)

    def write(self, factors: Any) -> list[Path]:
        if self._path and self._is_u_mapped:
            write_arrays(self._path, {"S": factors.S, "Vh": factors.Vh})
            return get_output_paths(self._path, FACTOR_NAMES)
        return write_factors(self._path, factors, *self._labels) if self._path else []

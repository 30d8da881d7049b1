"""MAT-files of version 4 to 7.3, and the text that Octave saves under the same suffix.

Members of structs and cell arrays are named ``s.field`` and ``c{2}``. MATLAB's batch axes are the
last and NumPy's are the first, so they are moved.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from steadysvd._utils import extras
from steadysvd._utils.arrays import Array
from steadysvd._utils.isolation import run_isolated
from steadysvd._utils.storage import FileError
from steadysvd.formats.matrix import Loaders, Matrix, ReadOptions
from steadysvd.formats.text import read_utf8

OCTAVE_SIGNATURE = rb"# (?:Created by Octave|name: .{1,40}\n# type: )"
_NUMERIC_CLASSES = (b"double", b"single", b"logical", b"int", b"uint")
_OCTAVE_NUMERIC_TYPE = re.compile(
    r"(global )?(sparse )?(float |u?int\d+ )?(complex )?(bool|scalar|(bool |diagonal )?matrix)"
)


def read_mat(path: Path, _: ReadOptions) -> Loaders:
    from scipy.io.matlab import loadmat, matfile_version

    if matfile_version(str(path), appendmat=False)[0] == 2:
        with extras.require_extra("files", "reading a -v7.3 MAT-file"):
            import h5py
        arrays = run_isolated(lambda: dict(_iter_hdf5(h5py.File(path, locking=False), "")), path)
    else:
        arrays = run_isolated(lambda: dict(_iter_arrays(loadmat(path, spmatrix=False))), path)
    return {name: partial(_convert_array, values) for name, values in arrays.items()}


def _convert_array(values: Any) -> Matrix:
    if values.ndim <= 2:
        return Matrix(values)
    return Matrix(np.moveaxis(values, (0, 1), (-2, -1)), notes=("each page is one matrix",))


def _iter_arrays(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if name.startswith("__") or not hasattr(value, "dtype"):
            continue
        if value.dtype.kind in "biufc":
            yield prefix + name, value
        elif value.dtype.names and value.size == 1 and type(value) is np.ndarray:  # not an object
            members = {field: value[field].item() for field in value.dtype.names}
            yield from _iter_arrays(members, f"{prefix}{name}.")
        elif value.dtype.kind == "O":
            cells = {f"{name}{{{i}}}": cell for i, cell in enumerate(value.ravel("F"), 1)}
            yield from _iter_arrays(cells, prefix)


def _iter_hdf5(node: Any, name: str) -> Iterator[tuple[str, Any]]:
    from h5py import HardLink
    from scipy import sparse

    matlab_class = np.bytes_(node.attrs.get("MATLAB_class", b"double"))
    if "MATLAB_sparse" in node.attrs:
        keys = ("data", "ir", "jc")  # a matrix of zeros has only the last
        data, rows, starts = (_read_dataset(node[k]) if k in node else np.empty(0) for k in keys)
        shape = int(node.attrs["MATLAB_sparse"]), len(starts) - 1
        yield name, sparse.csc_array((data, rows.astype(int), starts.astype(int)), shape)
    elif hasattr(node, "keys"):
        for key in node:
            if not key.startswith("#") and isinstance(node.get(key, getlink=True), HardLink):
                yield from _iter_hdf5(node[key], f"{name}.{key}".removeprefix("."))
    elif matlab_class == b"cell" and node.dtype.kind == "O":  # references, in column-major order
        for i, reference in enumerate(_read_dataset(node).ravel(), 1):
            yield from _iter_hdf5(node.file[reference], f"{name}{{{i}}}")
    elif matlab_class.startswith(_NUMERIC_CLASSES) and node.dtype.kind != "O":
        values = _read_dataset(node)
        if not node.attrs.get("MATLAB_empty"):
            yield name, values.T
        elif not values.all():  # an empty array is stored as its shape
            yield name, np.empty(values.tolist())


def _read_dataset(dataset: Any) -> Array:
    if dataset.external or dataset.is_virtual:
        raise FileError("it refers to other files, which MATLAB's own never do")
    values = dataset[...]
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def read_octave(path: Path, options: ReadOptions) -> Loaders:
    text = str(read_utf8(path, options.encoding)[0], "utf-8")
    blocks = iter(re.split(r"(?m)^(?=# name: )", text)[1:])
    return dict(variable for block in blocks for variable in _iter_octave(block, blocks))


def _iter_octave(block: str, next_blocks: Iterator[str], name: str = "") -> Iterator[Any]:
    """Yield each numeric variable's name and loader. A struct's or cell's members follow it."""
    keywords = dict(re.findall(r"(?m)^# (\w+): (.*\S)", block))
    if keywords["name"] != "<cell-element>":
        name = f"{name}.{keywords['name']}".removeprefix(".")
    if _OCTAVE_NUMERIC_TYPE.fullmatch(kind := keywords["type"]):
        yield name, partial(_parse_octave_array, keywords, block)
    elif kind.endswith(("struct", "cell")):
        count = int(keywords.get("length") or int(keywords["rows"]) * int(keywords["columns"]))
        for i, member in zip(range(1, count + 1), next_blocks, strict=False):
            yield from _iter_octave(member, next_blocks, name + f"{{{i}}}" * kind.endswith("cell"))


def _parse_octave_array(keywords: dict[str, str], block: str) -> Matrix:
    from scipy import sparse

    kind, rank = keywords["type"], int(keywords.get("ndims", 0))
    words = re.sub(r"(?m)^#.*|[(),]", " ", block).replace("NA", "nan").split()
    shape = [*map(int, words[:rank] or (keywords.get(key, 1) for key in ("rows", "columns")))]
    count = int(keywords.get("nnz", min(shape) if "diagonal" in kind else math.prod(shape)))
    entry_length = 1 + ("complex" in kind) + 2 * ("sparse" in kind)
    if len(words) - rank < count * entry_length:
        raise FileError("it is cut short: it has fewer entries than its header claims")
    entries = np.array(words[rank:], float).reshape(count, entry_length)
    values = entries[:, -2:].copy().view(complex)[:, 0] if "complex" in kind else entries[:, -1]
    if "float" in kind:
        values = values.astype(np.complex64 if "complex" in kind else np.float32)
    if "sparse" in kind:
        return Matrix(sparse.coo_array((values, entries[:, :2].T.astype(int) - 1), tuple(shape)))
    if "diagonal" in kind:
        return Matrix(Matrix(sparse.diags_array(values, shape=tuple(shape))).to_dense())
    return _convert_array(values.reshape(shape, order="F" if rank else "C"))


def write_mat(stream: Any, arrays: Mapping[str, Any]) -> None:
    from scipy.io import savemat

    variables = dict(arrays)
    for name, values in arrays.items():
        if isinstance(values, np.ndarray) and values.nbytes >= 1 << 31:
            raise ValueError(f"{name} is over the 2 GB that a MAT-file variable holds: use .npz")
        if values.dtype.kind == "U":
            variables[name] = values.astype(object)  # a cell array, so that nothing is padded
        elif values.ndim > 2:
            variables[name] = np.moveaxis(values, (-2, -1), (0, 1))
    savemat(stream, variables, oned_as="column")

"""The array files of NumPy and SciPy: ``.npy``, ``.npz`` and Matrix Market."""

import os
import re
import sys
from functools import partial
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np

from steadysvd._utils import parallel, storage
from steadysvd._utils.arrays import Array, DType
from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import FileError
from steadysvd.formats.matrix import Loaders, Matrix, ReadOptions

#: A larger ``.npy`` file is mapped, not loaded.
MAPPED_BYTES = 1 << 26
_REAL = rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?|nan))"
_BLOCK_BYTES = 1 << 20


def read_npy(path: Path, _: ReadOptions) -> Matrix:
    size = path.stat().st_size
    with path.open("rb") as stream:
        storage.check_npy_header(*storage.read_npy_header(stream), size - stream.tell())
    return Matrix(np.load(path, mmap_mode="r" if size > MAPPED_BYTES else None))


def read_npz(path: Path, _: ReadOptions) -> Loaders | Matrix:
    def read_member(member: str) -> Matrix:
        with storage.open_zip(path) as archive:
            return Matrix(storage.read_member(archive, member))

    with storage.open_zip(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        if not {"format.npy", "shape.npy", "data.npy"} <= set(members):
            return {member.removesuffix(".npy"): partial(read_member, member) for member in members}
        for member in members:
            storage.check_member(archive, member)
    from scipy import sparse

    return Matrix(sparse.load_npz(path))


def write_npy(stream: IO[bytes], values: Array) -> None:
    # Given a real file, NumPy does not notice when its last bytes fail to be written.
    np.save(SimpleNamespace(write=stream.write), values, allow_pickle=False)


def create_npy_memmap(path: Path, shape: tuple[int, ...], dtype: DType) -> Array:
    """Map a new file and allocate its space now: a full disk would later raise ``SIGBUS``."""
    try:
        mapped = np.lib.format.open_memmap(path, "w+", dtype, shape)
        if sys.platform == "linux":
            with path.open("r+b") as stream:
                os.posix_fallocate(stream.fileno(), 0, path.stat().st_size)
    except OSError as error:
        raise storage.attach_filename(path, error) from error
    return mapped


def read_market(path: Path, _: ReadOptions) -> Matrix:
    from scipy.io import mminfo, mmread

    data = storage.read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    data = data if data.endswith(b"\n") else data + b"\n"
    m, n, entry_count, layout, field, symmetry = mminfo(BytesIO(data))
    is_sparse = layout == "coordinate"
    if 2 * (entry_count if is_sparse or symmetry == "general" else (m * n - m) // 2) > len(data):
        raise FileError(f"it is cut short or damaged: its header claims {entry_count:,} entries")
    if symmetry != "general" and m != n:
        raise FileError(f"its header says {symmetry}, but its shape is {m} x {n}")
    check_memory(8 * (m + n), f"a {m:,} x {n:,} matrix")
    start = next(re.finditer(rb"(?m)^[ \t]*\d.*\n", data)).end()
    # Fortran exponents, decimal commas and fractions in an integer matrix are accepted.
    if any(data.find(code, start) >= 0 for code in b"dD," + b".eE" * (field == "integer")):
        body = data[start:].translate(bytes.maketrans(b"dD,", b"ee."))
        data = re.sub(rb"(?i)integer", b"real   ", data[:start]) + body
    # SciPy ignores whatever follows a valid prefix of a line, so every line is checked first.
    cells = [rb"\d+"] * 2 * is_sparse + [_REAL] * {"pattern": 0, "complex": 2}.get(field, 1)
    pattern = rb"(?:[ \t]*(?:%s[ \t]*)?\r*\n)*" % rb"[ \t]+".join(cells)
    if not _match_lines(data, start, pattern):
        line = data.count(b"\n", 0, next(re.compile(pattern + b"+").finditer(data, start)).end())
        raise FileError(f"line {line + 1} is not an entry of a {field} {layout} matrix")
    return Matrix(mmread(BytesIO(data), spmatrix=False))


def _match_lines(data: bytes, start: int, pattern: bytes) -> bool:
    """Match the lines after ``start`` on all cores with RE2, which is far faster than ``re``."""
    import pyarrow as pa
    from pyarrow.compute import match_substring_regex

    starts = [data.find(b"\n", i - 1) + 1 for i in range(start, len(data), _BLOCK_BYTES)]
    buffers = [None, pa.py_buffer(np.array([*starts, len(data)], np.int64)), pa.py_buffer(data)]
    blocks = pa.Array.from_buffers(pa.large_binary(), len(starts), buffers)
    match = partial(match_substring_regex, pattern=b"^%s$" % pattern)
    slices = (blocks[i : i + 1] for i in range(len(starts)))
    return all(result.true_count for result in parallel.map_threads(match, slices))


def write_market(stream: IO[bytes], values: Any) -> None:
    from scipy.io import mmwrite

    mmwrite(stream, values if values.ndim == 2 else values.reshape(-1, 1), symmetry="general")

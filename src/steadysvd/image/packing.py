"""Lossless compression of rows of integers."""

import zlib

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd._utils.storage import FileError

_MAX_BYTES = 8


def pack_codes(rows: Array) -> Array:
    """Return one zlib stream of the rows' byte planes, least significant first.

    A smooth row is stored as differences, which an extra first entry indicates.
    """
    differences = np.diff(rows, axis=1, prepend=0)
    is_smooth = np.abs(differences).sum(axis=1, keepdims=True) < np.abs(rows).sum(
        axis=1, keepdims=True
    )
    signed = np.hstack([is_smooth, np.where(is_smooth, differences, rows)])
    zigzag = (signed << 1) ^ (signed >> 63)  # 0, -1, 1, -2, ... become 0, 1, 2, 3, ...
    shifts = range(0, max(int(zigzag.max(initial=0)).bit_length(), 1), 8)
    planes = np.stack([(zigzag >> shift).astype(np.uint8) for shift in shifts])
    # Only runs repeat in such data. Searching for other matches is slow, and adds 10% in size.
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return np.frombuffer(deflater.compress(planes.tobytes()) + deflater.flush(), np.uint8)


def unpack_codes(packed: Array, row_count: int, length: int) -> Array:
    """Return the rows that were passed to :func:`pack_codes`."""
    zigzag, inflater = np.zeros((row_count, 1 + length), np.int64), zlib.decompressobj()
    data = inflater.decompress(packed.tobytes(), _MAX_BYTES * zigzag.size + 1)
    depth, remainder = divmod(len(data), max(zigzag.size, 1))
    if remainder or not inflater.eof or bool(depth) != bool(row_count):
        raise FileError("the file is damaged: its codes do not match its shape and ranks")
    for plane in np.frombuffer(data, np.uint8).reshape(depth, *zigzag.shape)[::-1]:
        zigzag <<= 8
        zigzag |= plane
    signed = (zigzag >> 1) ^ -(zigzag & 1)
    is_smooth, rows = signed[:, 0] != 0, signed[:, 1:]
    rows[is_smooth] = rows[is_smooth].cumsum(axis=1)
    return rows

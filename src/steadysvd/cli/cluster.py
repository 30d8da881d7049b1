"""A file's matrix as a Dask array on the cluster that ``--scheduler`` names."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from steadysvd._utils import extras
from steadysvd._utils.arrays import Array
from steadysvd.formats import Matrix

_CHUNK_BYTES, _CHUNKS_PER_THREAD = 1 << 26, 2
_TIMEOUT_SECONDS = 10


@contextmanager
def open_on_cluster(matrix: Matrix, address: str) -> Iterator[Any]:
    """Yield the matrix as a Dask array chunked by rows. Workers read a mapped file by its path."""
    with extras.require_extra("dask", "--scheduler"):
        import dask.array
        from dask.distributed import Client

    values = matrix.values
    if matrix.is_sparse or values.ndim != 2 or not values.size:
        raise ValueError(f"--scheduler takes one dense matrix, not {matrix.summary()}")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # failures also raise exceptions
    try:
        client = Client(address, timeout=_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"--scheduler {address}: cannot connect: {error}") from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            client.wait_for_workers(1, timeout=_TIMEOUT_SECONDS)
        except TimeoutError:
            raise ValueError(f"--scheduler {address}: the cluster has no workers") from None
        rows_per_task = len(values) // (_CHUNKS_PER_THREAD * sum(client.nthreads().values()))
        chunk_row_count = max(min(rows_per_task + 1, _CHUNK_BYTES // values[0].nbytes), 1)
        if isinstance(values, np.memmap):
            chunks = dask.array.core.normalize_chunks((chunk_row_count, -1), values.shape)
            read_chunk = partial(_read_rows, str(values.filename))
            yield dask.array.map_blocks(
                read_chunk, chunks=chunks, meta=np.empty((0, 0), values.dtype), dtype=values.dtype
            )
        else:
            yield dask.array.from_array(values, chunks=(chunk_row_count, -1))


def _read_rows(path: str, block_info: Any = None) -> Array:
    start, stop = block_info[None]["array-location"][0]
    return np.array(np.load(path, mmap_mode="r")[start:stop])

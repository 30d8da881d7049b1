"""Work on a batch a few matrices at a time, on the thread pool."""

from collections.abc import Callable

from steadysvd._utils import parallel
from steadysvd._utils.arrays import iter_slices


def map_chunks[Result](
    task: Callable[[slice], Result],
    shape: tuple[int, ...],
    chunk_entries: int,
    workers: int | None = None,
) -> list[Result]:
    """Run ``task`` on chunks of about ``chunk_entries`` entries of a flat batch."""
    batch_size, m, n = shape
    chunk_size = chunk_entries // max(m * n, 1) + 1
    if batch_size <= chunk_size and workers != 1:
        return [task(slice(None))]
    with parallel.limit_blas_threads():
        return parallel.map_threads(
            task, iter_slices(batch_size, chunk_size), workers, "decomposing"
        )

"""One thread pool for the whole library, safe under concurrent callers and after a fork.

Kernels are serial and release the GIL. Numba's own threading layers are not used: GNU OpenMP
kills forked children, and the fallback layer aborts when two threads call it at once.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import LibController, ThreadpoolController

from steadysvd._utils import progress

_MAX_THREADS = 256


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "process_cpu_count"):  # absent from Python 3.12, on the GPU test machine
        return os.process_cpu_count() or 1
    return os.cpu_count() or 1


def map_threads[Item, Result](
    task: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int | None = None,
    label: str | None = None,
) -> list[Result]:
    """Return ``[task(item) for item in items]``, computed on up to ``workers`` threads.

    The calling thread is one of them. The first exception, including ``KeyboardInterrupt``,
    cancels the items that have not started. Progress is reported under ``label``, if given.
    """
    pending = deque(enumerate(items))
    item_count = len(pending)
    results: list[Any] = [None] * item_count

    def drain_queue() -> None:
        try:
            while True:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = task(item)
                if label:
                    progress.report_progress(label, item_count - len(pending), item_count)
        finally:
            pending.clear()

    def run_worker() -> None:
        # A thread-local BLAS limit is not inherited from the calling thread.
        with limit_blas_threads() if _shared_limit.holder_count else nullcontext():
            drain_queue()

    thread_count = min(workers or get_core_count(), item_count)
    futures = [_get_pool().submit(run_worker) for _ in range(thread_count - 1)]
    try:
        drain_queue()
    finally:
        # A future that never started is not awaited, so nested calls cannot deadlock.
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return results


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="steadysvd")


class _BlasLibraries(NamedTuple):
    """The loaded BLAS libraries, by the scope of their thread count."""

    process_wide: list[LibController]
    thread_local: list[LibController]
    empty_controller: ThreadpoolController

    def set_thread_count(self, library: LibController, thread_count: int) -> None:
        # threadpoolctl ignores every other thread's changes to OpenBLAS until the thread that
        # last changed it leaves a `limit` block. This empty block releases that ownership.
        with self.empty_controller.limit():
            library.set_num_threads(thread_count)


@cache
def _find_blas_libraries(scipy_is_loaded: bool) -> _BlasLibraries:
    """Return the BLAS libraries in this process. SciPy loads its own, hence the cache key."""
    controller = ThreadpoolController()
    libraries = _BlasLibraries([], [], controller.select(user_api=[]))
    for library in controller.select(user_api="blas").lib_controllers:
        is_thread_local = library.internal_api == "mkl" or (
            library.internal_api == "openblas" and library.threading_layer == "openmp"
        )
        (libraries.thread_local if is_thread_local else libraries.process_wide).append(library)
    return libraries


class _BlasLimit:
    """A reference-counted limit of one thread. The last holder restores the thread counts."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holder_count = 0
        self._saved_counts: list[tuple[_BlasLibraries, LibController, int]] = []

    def acquire(self, libraries: _BlasLibraries, selected: list[LibController]) -> None:
        with self.lock:
            self.holder_count += 1
            for library in selected:
                if (thread_count := library.num_threads or 1) > 1:
                    libraries.set_thread_count(library, 1)
                    # The change is ignored while another thread is in a threadpoolctl block.
                    if library.num_threads == 1:
                        self._saved_counts.append((libraries, library, thread_count))

    def release(self) -> None:
        with self.lock:
            self.holder_count -= 1
            if not self.holder_count:
                self.restore_thread_counts()

    def restore_thread_counts(self) -> None:
        while self._saved_counts:
            libraries, library, thread_count = self._saved_counts.pop()
            libraries.set_thread_count(library, thread_count)


_shared_limit = _BlasLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that it does not oversubscribe the cores with our pool."""
    libraries = _find_blas_libraries("scipy.linalg" in sys.modules)
    shared_limit, local_limit = _shared_limit, _BlasLimit()
    try:
        shared_limit.acquire(libraries, libraries.process_wide)
        local_limit.acquire(libraries, libraries.thread_local)
        yield
    finally:
        local_limit.restore_thread_counts()
        shared_limit.release()


def _reset_after_fork() -> None:
    """Drop the state of the parent's threads, which do not exist in the child."""
    global _shared_limit
    _get_pool.cache_clear()
    _shared_limit.lock.release()
    _shared_limit.restore_thread_counts()
    _shared_limit = _BlasLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _shared_limit.lock.acquire(),
        after_in_parent=lambda: _shared_limit.lock.release(),
        after_in_child=_reset_after_fork,
    )

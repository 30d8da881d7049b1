import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import steadysvd as ss
from steadysvd._utils import parallel

TIMEOUT_SECONDS = 60


@pytest.fixture
def get_thread_counts():
    """Give BLAS two threads, and return a function that reads the distinct thread counts."""
    import scipy.linalg  # noqa: F401

    controller = ThreadpoolController().select(user_api="blas")
    if {info.get("threading_layer") for info in controller.info()} != {"pthreads"}:
        pytest.skip("needs a BLAS with a process-wide thread count")
    limiter = controller.limit(limits=2)
    with controller.limit():  # releases this thread's ownership of the count
        pass
    yield lambda: {info["num_threads"] for info in controller.info()}
    with limiter:
        pass


def test_the_last_holder_restores_the_count_from_another_thread(get_thread_counts):
    first_limit, second_limit = parallel.limit_blas_threads(), parallel.limit_blas_threads()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(first_limit.__enter__).result()
        second.submit(second_limit.__enter__).result()
        first.submit(first_limit.__exit__, None, None, None).result()
        assert get_thread_counts() == {1}
        second.submit(second_limit.__exit__, None, None, None).result()
        assert get_thread_counts() == {2}
        with ThreadpoolController().limit(limits=1):
            assert get_thread_counts() == {1}


def test_concurrent_decompositions_preserve_the_count(get_thread_counts):
    a = np.random.default_rng(0).standard_normal((30_000, 8))
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: ss.svd(a, k=2), range(16)))
        assert get_thread_counts() == {2}


def test_a_limit_owned_by_another_thread_is_not_made_permanent(get_thread_counts):
    limit = parallel.limit_blas_threads()
    with ThreadPoolExecutor(1) as executor:
        with ThreadpoolController().limit(limits=3):
            executor.submit(limit.__enter__).result()
        executor.submit(limit.__exit__, None, None, None).result()
    assert get_thread_counts() == {2}


def test_an_exception_restores_the_count(get_thread_counts):
    with pytest.raises(KeyError), parallel.limit_blas_threads():
        raise KeyError
    assert get_thread_counts() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_restores_the_count(get_thread_counts):
    with parallel.limit_blas_threads():
        if not (pid := os.fork()):
            os._exit(get_thread_counts() != {2})
    assert os.waitpid(pid, 0)[1] == 0


class ThreadLocalBlas(threading.local):
    """A library with MKL's behaviour."""

    num_threads = 8

    def set_num_threads(self, num_threads):
        self.num_threads = num_threads


def test_a_thread_local_count_is_limited_in_every_worker(monkeypatch):
    library, barrier = ThreadLocalBlas(), threading.Barrier(3)
    libraries = parallel._BlasLibraries([], [library], ThreadpoolController().select(user_api=[]))
    monkeypatch.setattr(parallel, "_find_blas_libraries", lambda _: libraries)

    def get_thread_count(_):
        barrier.wait(TIMEOUT_SECONDS)
        return library.num_threads

    with parallel.limit_blas_threads():
        assert parallel.map_threads(get_thread_count, range(3), 3) == [1, 1, 1]
    assert parallel.map_threads(get_thread_count, range(3), 3) == [8, 8, 8]


def test_map_threads_preserves_order_and_propagates_exceptions():
    assert parallel.map_threads(lambda x: x * x, range(5), 3) == [0, 1, 4, 9, 16]
    with pytest.raises(ZeroDivisionError):
        parallel.map_threads(lambda x: 1 / x, [2, 1, 0], 3)


def test_the_core_count_is_that_of_the_process(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 7, raising=False)
    assert parallel.get_core_count() == 7

"""The kernel cache, forking, and the private parts of Numba that ``jit.py`` depends on."""

import importlib.util
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from steadysvd._kernels.jit import compile_allocating, compile_helper

KERNEL_SOURCE = """
from steadysvd._kernels.jit import compile_kernel

@compile_kernel
def add_offset(x):
    return x + {offset}
"""

FORK_SCRIPT = """
import os, signal, threading, time
import numba
from numba.core import event
from steadysvd._kernels.jit import compile_kernel

compiling = threading.Event()

class SlowListener(event.Listener):
    def on_start(self, _):
        if not compiling.is_set():
            compiling.set()
            time.sleep(0.3)
    def on_end(self, _):
        pass

event.register("numba:compile", SlowListener())
threading.Thread(target=compile_kernel(lambda: 1)).start()
compiling.wait()
if not (pid := os.fork()):
    signal.alarm(60)
    # The main thread goes first: a new thread may reuse the identifier of the lock's owner.
    results = [compile_kernel(lambda: 1.0)()]
    thread = threading.Thread(target=lambda: results.append(compile_kernel(lambda: 2)()))
    thread.start()
    thread.join()
    os._exit(results != [1, 2])
assert os.waitpid(pid, 0)[1] == 0
assert compile_kernel(lambda: 3)() == 3
"""


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports a kernel as a new process would, with a private cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    path = tmp_path / "cached_kernel.py"

    def import_kernel(offset=1):
        source = KERNEL_SOURCE.format(offset=offset)
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module.add_offset

    return import_kernel


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_corrupt_cache_file_is_replaced(load_kernel, tmp_path, suffix, corrupt):
    load_kernel()(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert load_kernel()(1) == 2
    kernel = load_kernel()
    assert kernel(1) == 2
    assert kernel.stats.cache_hits


@pytest.mark.parametrize("max_file_size", [0, 2000], ids=["index", "data"])
def test_a_failed_write_is_ignored_and_leaves_no_outdated_entry(load_kernel, max_file_size):
    resource = pytest.importorskip("resource")
    load_kernel(offset=1)(1)
    kernel = load_kernel(offset=20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, limits[1]))
    try:
        result = kernel(1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == 21
    assert load_kernel(offset=20)(1) == 21


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_during_compilation_can_compile():
    subprocess.run([sys.executable, "-c", FORK_SCRIPT], check=True, timeout=120)


@pytest.mark.parametrize(
    ("decorator", "counts_references"), [(compile_helper, False), (compile_allocating, True)]
)
def test_the_private_nrt_option_disables_reference_counting(decorator, counts_references):
    def select_array(a, b, flag):
        return a if flag else b

    helper = decorator(select_array)
    signature = numba.typeof(np.ones(1)), numba.typeof(np.ones(1)), numba.boolean
    helper.compile(signature)
    assert ("NRT_incref" in helper.inspect_llvm(signature)) == counts_references

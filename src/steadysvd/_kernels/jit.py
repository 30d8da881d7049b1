"""Decorators that compile kernels lazily, without the GIL, and with a disk cache if possible."""

import os
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import ffi
from numba.core import caching, event
from numba.core.compiler_lock import global_compiler_lock

from steadysvd._utils import progress

# NumPy's error model omits the zero test before each division, which prevents vectorisation.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Without an allocator there is no reference counting, whose atomic operations on each array
# argument would cost more than a small matrix's arithmetic.
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
_PACKAGE = __name__.rpartition(".")[0]


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    # Numba's cache misses edits to callees in other files, so their digest is part of the name.
    function.__qualname__ += f"_{_compute_callee_digest(function.__module__):08x}"
    kernel = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        kernel._cache = _FaultTolerantCache(function)
    return kernel


def compile_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and that allocates arrays."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def compile_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and that allocates no array."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that is always inlined, because a call would cost more than its body."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)


def compile_reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inlined helper whose sums may be reordered, so that they vectorise."""
    fastmath_flags = {"reassoc", "contract"}
    return numba.njit(forceinline=True, fastmath=fastmath_flags, **_HELPER_OPTIONS)(function)


@cache
def _compute_callee_digest(module_name: str) -> int:
    """Return a checksum of the kernel modules that a module imports from, transitively."""
    members = vars(sys.modules[module_name]).values()
    dependencies = {getattr(member, "__module__", "") for member in members} - {module_name, None}
    digest = 0
    for dependency in sorted(name for name in dependencies if name.startswith(_PACKAGE)):
        source = Path(sys.modules[dependency].__file__ or "").read_bytes()
        digest = zlib.crc32(source, digest ^ _compute_callee_digest(dependency))
    return digest


class _FaultTolerantCache(caching.FunctionCache):
    """Numba's disk cache, except that a corrupt file is a miss and a failed write is ignored."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # a corrupt file can raise any exception
            return super().load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        for _ in range(2):  # the second attempt replaces a corrupt index
            with suppress(Exception):
                super().save_overload(sig, data)
                return
            # Numba writes the index first, so it may now refer to an outdated data file.
            with suppress(OSError):
                os.unlink(self._cache_file._index_path)


class _CompileListener(event.Listener):
    def on_start(self, compile_event: event.Event) -> None:
        if compile_event.data["dispatcher"].py_func.__module__.startswith(_PACKAGE):
            progress.report_notice(
                "compiling kernels for this machine; later runs reuse them if cached"
            )

    def on_end(self, compile_event: event.Event) -> None:
        pass


def _acquire_compiler_locks() -> None:
    global_compiler_lock.acquire()
    ffi.lib._lock.__enter__()  # finalisers call LLVM without the compiler lock


def _release_compiler_locks() -> None:
    ffi.lib._lock.__exit__()
    global_compiler_lock.release()


event.register("numba:compile", _CompileListener())

# A fork waits for another thread's compilation: the child would inherit its locks as held.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_compiler_locks,
        after_in_parent=_release_compiler_locks,
        after_in_child=_release_compiler_locks,
    )

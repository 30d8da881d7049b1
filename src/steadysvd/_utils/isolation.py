"""Running a compiled parser in a child process, because damaged files can crash or hang them."""

import faulthandler
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import psutil

from steadysvd._utils.memory import get_memory_limit
from steadysvd._utils.storage import FileError, get_max_unpacked_size

_MIN_TIMEOUT, _MIN_THROUGHPUT = 10, 200_000  # seconds; bytes per second


def run_isolated[T](parse: Callable[[], T], path: Path) -> T:
    """Return ``parse()``, limited to the time and memory that a valid file of this size needs."""
    if not hasattr(os, "fork"):
        return parse()
    read_fd, write_fd = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # the child takes no lock of another thread
        if not (child_pid := os.fork()):
            try:
                os.close(read_fd)
                _run_child(parse, path.stat().st_size, write_fd)
            finally:
                os._exit(0)
    os.close(write_fd)
    try:
        with open(read_fd, "rb") as pipe:
            result = pickle.load(pipe)  # written by our own child, never taken from the file
    except (EOFError, pickle.UnpicklingError):
        raise FileError("it is damaged, or unpacks to far more than its size") from None
    finally:
        os.kill(child_pid, signal.SIGKILL)
        os.waitpid(child_pid, 0)
    if isinstance(result, Exception):
        raise result
    return result


def _run_child(parse: Callable[[], object], size: int, write_fd: int) -> None:
    import resource

    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: _MIN_TIMEOUT + size // _MIN_THROUGHPUT}
    if sys.platform == "linux":
        headroom = min(2 * get_max_unpacked_size(size), get_memory_limit())
        limits[resource.RLIMIT_AS] = psutil.Process().memory_info().vms + headroom
    for key, limit in limits.items():
        soft, hard = resource.getrlimit(key)
        if soft == resource.RLIM_INFINITY or limit < soft:
            resource.setrlimit(key, (limit, hard))
    try:
        result = parse()
    except MemoryError:
        return
    except Exception as error:
        result = error if isinstance(error, FileError) else ValueError(str(error))
    with open(write_fd, "wb") as pipe:
        pickle.dump(result, pipe, protocol=5)

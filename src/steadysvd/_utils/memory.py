"""Checks that reject work that cannot fit in memory, before any of it is allocated."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_MAX_UNCHECKED_BYTES = 1 << 26
_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_CGROUP_MOUNT_PATH = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the smallest of physical memory, the cgroup limit and ``RLIMIT_AS``, in bytes."""
    if sys.platform != "win32":
        import resource

        address_space_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space_limit != resource.RLIM_INFINITY:
            return min(address_space_limit, _get_system_limit())
    return _get_system_limit()


def check_memory(nbytes: int, description: str, advice: str = "") -> None:
    """Raise ``ValueError`` if ``nbytes``, needed for ``description``, exceeds the memory limit.

    The operating system overcommits memory and kills the process when it touches the pages, so
    waiting for a ``MemoryError`` is not enough.
    """
    if nbytes > _MAX_UNCHECKED_BYTES and nbytes > (limit := get_memory_limit()):
        raise ValueError(
            f"{description} needs {nbytes / 1e9:,.1f} GB of memory "
            f"and the limit is {limit / 1e9:,.1f} GB" + (f": {advice}" if advice else "")
        )


@cache
def _get_system_limit() -> int:
    return min([psutil.virtual_memory().total, *_iter_cgroup_limits()])


def _iter_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, in versions 1 and 2."""
    try:
        memberships = _CGROUP_MEMBERSHIP_PATH.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if not controllers:
            mount_path, filename = _CGROUP_MOUNT_PATH, "memory.max"
        elif "memory" in controllers.split(","):
            mount_path, filename = _CGROUP_MOUNT_PATH / controllers, "memory.limit_in_bytes"
        else:
            continue
        # A container may mount its own cgroup as the root, so some directories can be missing.
        cgroup = PurePosixPath(name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # version 2 writes "max" for no limit
                yield int((mount_path / directory / filename).read_bytes())

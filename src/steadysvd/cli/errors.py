"""The command's error messages: one line that names the file and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from cyclopts import CycloptsError, UnusedCliTokensError


@contextmanager
def prefix_errors(name: object) -> Iterator[None]:
    """Prefix the message of a ``ValueError`` or ``TypeError`` with ``name``, usually a path."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error


def format_error(error: Exception) -> str:
    """Return the message to print for ``error``."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory: {error}" if str(error) else "out of memory"
    if isinstance(error, UnusedCliTokensError):
        return f"too many arguments: {' '.join(error.unused_tokens or ())}"
    if isinstance(error, ValueError | TypeError | ImportError | OSError | CycloptsError):
        return str(error)
    return f"internal error, please report it: {type(error).__name__}: {error}"

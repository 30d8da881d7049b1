"""Progress reports from long operations to an optional listener. The library never prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class Listener(Protocol):
    """The receiver of progress reports."""

    def show_progress(self, task: str, completed_count: int, total_count: int | None) -> None:
        """Show that ``task`` has completed some of its steps. ``total_count`` may be unknown."""

    def show_notice(self, message: str) -> None:
        """Show the reason for a delay."""

    def clear_progress(self) -> None:
        """Remove the progress display, if there is one."""


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def report_to(listener: Listener) -> Iterator[None]:
    """Send the current thread's reports to ``listener`` until the block ends."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(task: str, completed_count: int, total_count: int | None = None) -> None:
    """Pass a progress report to the current listener, if there is one."""
    if listener := _listener.get():
        listener.show_progress(task, completed_count, total_count)


def clear_progress() -> None:
    """Tell the current listener to remove its display, before something else is printed."""
    if listener := _listener.get():
        listener.clear_progress()


def report_notice(message: str) -> None:
    """Pass a notice to the current listener, if there is one."""
    if listener := _listener.get():
        listener.show_notice(message)

"""Notices and progress on standard error."""

import sys
import time
from typing import TYPE_CHECKING, Self

from steadysvd.cli.output import escape_control_characters, print_error

if TYPE_CHECKING:
    from rich.progress import Progress

_INITIAL_DELAY_SECONDS, _REFRESH_SECONDS = 1.0, 0.1


class TerminalListener:
    """Prints each notice once and, on a terminal, a progress bar for long operations."""

    def __init__(self) -> None:
        self._printed_notices: set[str] = set()
        self._next_refresh_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._display: Progress | None = None
        self._task: tuple[str, int | None] | None = None

    def show_progress(self, task: str, completed_count: int, total_count: int | None) -> None:
        if completed_count == total_count or self._task != (task, total_count):
            self.clear_progress()
        now = time.monotonic()
        if completed_count != total_count and now >= self._next_refresh_time:
            self._next_refresh_time = now + _REFRESH_SECONDS
            if self._display is None and sys.stderr.isatty():
                self._display, self._task = _start_display(task, total_count), (task, total_count)
            if display := self._display:
                display.update(display.task_ids[0], completed=completed_count, refresh=True)

    def clear_progress(self) -> None:
        if self._display is not None:
            self._display.stop()
            self._display = None

    def show_notice(self, message: str) -> None:
        if message not in self._printed_notices:
            self._printed_notices.add(message)
            self.clear_progress()
            print_error(message)

    def show_warning(self, message: Warning | str, *_: object, **__: object) -> None:
        """Print a warning as a notice. This replaces ``warnings.showwarning``."""
        if str(message).startswith("Glyph "):  # Matplotlib warns once per character
            message = "the plot's font lacks some characters: set font.family in a matplotlibrc"
        self.show_notice(f"warning: {message}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear_progress()


def _start_display(task: str, total_count: int | None) -> "Progress":
    # Imported here, so that a short command does not pay for loading rich.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.completed:,}"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    display.add_task(escape_control_characters(task), total=total_count)
    display.start()
    display.console.show_cursor()  # an exit forced by a signal could not restore it
    return display

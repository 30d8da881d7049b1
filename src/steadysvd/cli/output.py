"""Printing of lines, small labelled tables and JSON, with control characters escaped."""

import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steadysvd._utils import progress
from steadysvd._utils.messages import format_count
from steadysvd.formats.json_files import write_json

_MAX_LABEL_WIDTH = 28


def escape_control_characters(text: str) -> str:
    """Return ``text`` with line breaks and other control characters as backslash escapes."""
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp") else c
        for c in text
    )


def print_lines(*blocks: str) -> None:
    """Print each block of lines."""
    progress.clear_progress()
    for block in blocks:
        for line in block.split("\n"):
            print(escape_control_characters(line))


def print_json(fields: Mapping[str, Any]) -> None:
    """Print one JSON object. Arrays become lists; see :func:`write_json` for other types."""
    progress.clear_progress()
    write_json(sys.stdout, fields)


def print_written_paths(paths: Iterable[Path | None], unwritten: str = "") -> None:
    """Print the written paths, and a hint if the output called ``unwritten`` was not saved."""
    if names := [str(path) for path in paths if path]:
        print_lines(f"wrote {', '.join(names)}")
    if unwritten:
        print_lines(f"no {unwritten} was written: name a file with -o")


def print_error(message: str) -> None:
    """Print one line on standard error."""
    print(
        f"steadysvd: {escape_control_characters(' '.join(message.splitlines()))}", file=sys.stderr
    )


def format_table(
    values: ArrayLike,
    rows: Sequence[object] | None = None,
    columns: Sequence[object] | None = None,
    *,
    corner: str = "",
    number_format: str = ".6g",
    max_rows: int = 12,
    max_columns: int = 8,
) -> str:
    """Format the top left of a table as aligned text, and count the omitted rows and columns.

    ``values`` is a 2-D array, or a list of rows that may mix numbers and text. Rows and columns
    without labels are numbered from 1.
    """
    grid = values if isinstance(values, np.ndarray) else np.array(values, dtype=object, ndmin=2)
    visible = grid[:max_rows, :max_columns]
    row_count, column_count = visible.shape
    lines = [[_format_label(corner), *_format_labels(columns, column_count)]]
    for label, row in zip(_format_labels(rows, row_count), visible, strict=True):
        lines.append([label, *(_format_cell(value, number_format) for value in row)])
    widths = [max(map(_get_display_width, column)) for column in zip(*lines, strict=True)]
    text = [_align_cells(line, widths) for line in lines]
    omitted_counts = {"row": grid.shape[0] - row_count, "column": grid.shape[1] - column_count}
    if omissions := [format_count(n, f"more {noun}") for noun, n in omitted_counts.items() if n]:
        text.append(f"... {' and '.join(omissions)}")
    return "\n".join(text)


def _format_labels(labels: Sequence[object] | None, count: int) -> list[str]:
    return [
        _format_label(label)
        for label in (range(1, count + 1) if labels is None else labels[:count])
    ]


def _format_label(label: object) -> str:
    text = escape_control_characters(str(label))
    return text if len(text) <= _MAX_LABEL_WIDTH else text[: _MAX_LABEL_WIDTH - 3] + "..."


def _format_cell(value: Any, number_format: str) -> str:
    if isinstance(value, float | complex | np.inexact):
        return format(value + 0, number_format)  # adding zero turns -0 into 0
    return _format_label(value)


def _get_display_width(text: str) -> int:
    wide_count = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide_count - sum(unicodedata.combining(c) > 0 for c in text)


def _align_cells(cells: list[str], widths: list[int]) -> str:
    pads = [
        " " * (width - _get_display_width(cell)) for cell, width in zip(cells, widths, strict=True)
    ]
    right = (pad + cell for pad, cell in zip(pads[1:], cells[1:], strict=True))
    return "  ".join([cells[0] + pads[0], *right]).rstrip()

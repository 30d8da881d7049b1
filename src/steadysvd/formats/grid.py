"""Conversion of rows of cells, from text, a sheet or JSON records, to a table."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd._utils.messages import format_column, format_skipped
from steadysvd._utils.storage import FileError
from steadysvd.formats.cells import MISSING, Row, format_cell, is_number, parse_cell
from steadysvd.formats.layout import TOTAL_LABEL, Layout, find_header, infer_columns
from steadysvd.formats.matrix import ReadOptions, Table, is_line_skipped

#: Rows are rejected if padding them to the column count multiplies their size by more than this.
_MAX_PADDING_RATIO = 20


class Block(NamedTuple):
    """Converted records: the line number of each, the numeric columns and the text columns."""

    lines: Sequence[int]
    values: Array
    texts: list[list[str]]


def convert_grid(rows: list[Row], options: ReadOptions, header: Row | None = None) -> Table:
    """Return the table in ``rows``. Below a known ``header``, the first row is a record."""
    rows = [row for row in rows if not is_line_skipped(row.line, options)]
    layout = infer_columns(rows[:: 1 + len(rows) // 200], options)
    if header:
        layout.set_header([header], rows, options)
    else:
        find_header(layout, rows, options)
    return build_table(layout, lambda: (rows, []), options)


def build_table(
    layout: Layout, read_lines: Callable[[], tuple[list[Row], list[Block]]], options: ReadOptions
) -> Table:
    """Merge the rows of cells and the converted blocks that ``read_lines`` returns."""
    rows, blocks = read_lines()
    header, starts = layout.header, [block.lines[0] for block in blocks]
    # The header recurs where files were concatenated. One of numbers alone could equal a record.
    repeated = header.cells if header and not all(map(is_number, header.cells)) else None
    records = [row for row in rows if row.cells != repeated and layout.is_in_body(row)]
    tail = [row for row in records if row.line > max(starts[-1:], default=0)]
    del records[len(records) - len(tail) + layout.find_footer(tail) :]
    used_lines = {row.line for row in records} | {header and header.line}
    skipped_lines = [row.line for row in rows if row.line not in used_lines]

    decimal = options.decimal or detect_decimal(layout, records, options.delimiter) or "."
    for _, run in groupby(records, lambda row: bisect(starts, row.line)):
        blocks.append(_convert_rows(layout, list(run), decimal))
    lines, values, columns = zip(*sorted(blocks, key=lambda block: block.lines[0]), strict=True)
    texts = {j: [*chain(*parts)] for j, *parts in zip(layout.text_indices, *columns, strict=True)}
    if layout.decide_columns(texts):
        return build_table(layout, read_lines, options)

    table = Table(np.concatenate(values), texts, layout.names, options.labels is not False)
    # Without a header, a blank column at the edge may have been meant to hold data.
    used = {*range(table.column_count)}.difference(blank := table.blank_indices)
    blank = [j + 1 for j in blank if not header or min(used) < j < max(used)]
    table.notes = (
        f"header from line {header.line}" if header else "no header",
        table.describe_labels(),
        *format_skipped("line", [*skipped_lines, *filter(None, [options.skip_lines])]),
        *format_skipped("empty column", blank),
        *["decimal commas"] * (decimal == ","),
    )
    _drop_totals(table)
    if gap := table.find_gap():
        line = next(islice(chain(*lines), gap[0], None))
        table.gap = f"line {line}, {gap[1]}"
        count = next((len(row.cells) for row in records if row.line == line), table.column_count)
        if count <= layout.numeric[-1]:
            table.gap = f"line {line} has {count} of {table.column_count} cells, as if cut short"
    return table


def _drop_totals(table: Table) -> None:
    """Remove a last row that is labelled as a total and equals the sum of the others."""
    j, values = table.label_index, table.values
    if j is not None and len(values) > 2 and TOTAL_LABEL.fullmatch(table.texts[j][-1]):
        with np.errstate(all="ignore"):
            is_sum = np.isclose(values[-1], np.nansum(values[:-1], axis=0), 0.01, 0)
        if 2 * is_sum.sum() >= max(np.isfinite(values[-1]).sum(), 1):
            table.values, table.texts = values[:-1], {j: c[:-1] for j, c in table.texts.items()}
            table.notes += ("skipped the row of totals",)


def detect_decimal(layout: Layout, rows: Iterable[Row], delimiter: str | None) -> Any:
    """Return the decimal separator, or None if no cell has one. ``1,234`` alone is ambiguous."""
    ambiguous: dict[str, tuple[int, str]] = {}
    has_integers = False
    for line, cell in ((row.line, cell) for row in rows for cell in row.get_cells(layout.numeric)):
        if not isinstance(cell, str) or cell in MISSING:
            continue
        if "," not in cell and "." not in cell:
            has_integers = True
        elif len(valid := [d for d in ".," if parse_cell(cell, d) is not None]) == 1:
            return valid[0]
        elif valid:
            ambiguous.setdefault("," if "," in cell else ".", (line, cell))
    # Semicolons go with decimal commas, and a fixed number of decimal places leaves no integers.
    if ambiguous.keys() <= {"."} and not (ambiguous and delimiter == ";" and has_integers):
        return "." if ambiguous else None
    if ambiguous.keys() == {","} and delimiter == ("," if has_integers else ";"):
        return "." if has_integers else ","
    line, cell = min(ambiguous.values())
    readings = f"the separator in {cell} may be for decimals or for thousands"
    raise FileError(f"line {line}: {readings}: pass --decimal . or --decimal ,")


def _convert_rows(layout: Layout, rows: list[Row], decimal: str) -> Block:
    width = layout.column_count
    if len(rows) * width > _MAX_PADDING_RATIO * sum(len(row.cells) for row in rows) + 1000:
        raise FileError(f"it is not a table: some lines have {width:,} cells and most have few")
    for row in rows:
        if len(row.cells) > width and row.width > width:
            raise FileError(f"line {row.line} has {row.width} cells, and most lines have {width}")
    texts = [[format_cell(row.get_cell(j)) for row in rows] for j in layout.text_indices]
    cells = [cell for row in rows for cell in row.get_cells(layout.numeric)]
    if None not in (values := [parse_cell(cell, decimal) for cell in cells]):
        return Block([row.line for row in rows], np.array(values).reshape(len(rows), -1), texts)
    i, j = divmod(position := values.index(None), len(layout.numeric))
    cell, line, index = str(cells[position]), rows[i].line, layout.numeric[j]
    advice = f": correct it, or pass --skip-lines {line}"
    if is_number(cell):
        advice = f" when the decimal separator is {decimal!r}; if it is not, pass --decimal"
    elif not cell.isascii():
        advice += "; if it is garbled, pass --encoding"
    elif index == layout.first_index:
        advice += "; if this column holds row labels, pass --labels"
    column = format_column(layout.names, index)
    raise FileError(f"line {line}, {column}: {cell[:40]!r} is not a number{advice}")

"""Reading and writing tables of text, of any size.

The first and last lines, which may hold titles and notes, are split into cells. pyarrow converts
the blocks between them. A block that it rejects is split into cells too, so the same rules apply.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from steadysvd._utils import parallel, progress
from steadysvd._utils.arrays import Array
from steadysvd._utils.storage import FileError
from steadysvd.formats.cells import MISSING, Row, format_cell, is_text
from steadysvd.formats.grid import Block, build_table, detect_decimal
from steadysvd.formats.layout import MIN_BODY_ROWS, Layout, find_header, infer_columns
from steadysvd.formats.matrix import ReadOptions, Table, is_line_skipped
from steadysvd.formats.text import Buffer, read_utf8
from steadysvd.formats.tokenizer import Tokenizer, normalize_printed_matrix

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}

_HEAD_BYTES, _TAIL_BYTES, _SAMPLE_BYTES, _BLOCK_BYTES = 1 << 10, 1 << 8, 1 << 11, 1 << 20
_CELLS_PER_CHUNK, _MIN_CHUNK_ROWS = 1 << 15, 128
_NEEDS_QUOTES = re.compile(r'[,;\t|"\r\n]')


def read_table(path: Path, options: ReadOptions) -> Table:
    data, encoding = read_utf8(path, options.encoding)
    if options.skip_lines:
        lines = enumerate(data[:].splitlines(), 1)
        data = b"\n".join(b"" if is_line_skipped(n, options) else line for n, line in lines)
    data, stop = normalize_printed_matrix(data), 0
    for _ in range(MIN_BODY_ROWS + 1):
        stop = _find_record_end(data, stop, stop)
    stop = _find_record_end(data, stop, _HEAD_BYTES) if stop < _HEAD_BYTES else stop
    sampled_lines = _sample_lines(data, stop)
    tokenizer = Tokenizer((data[:stop] + sampled_lines).decode(), options)
    sample, delimiter = tokenizer.split(sampled_lines), tokenizer.delimiter
    while True:  # extend the head past a long preamble
        head = tokenizer.split(data[:stop])
        layout = infer_columns(head + sample, options)
        if stop == len(data) or sum(map(layout.is_record, head)) >= MIN_BODY_ROWS:
            break
        stop = _find_record_end(data, stop, 2 * stop)
    if options.header is None and _has_quoted_header(data[:stop], head[0]):
        options = replace(options, header=True)
    find_header(layout, head, options)
    decimal: Any = options.decimal
    if sample and not decimal:
        records = filter(layout.is_record, [*filter(layout.is_in_body, head), *sample])
        with suppress(FileError):  # if the sample is ambiguous, all the rows decide
            default = None if delimiter == ";" else "."
            decimal = detect_decimal(layout, records, delimiter) or default
    options = replace(options, delimiter=delimiter, decimal=decimal)

    offsets, tail_start = [stop], data.rfind(b"\n", 0, -_TAIL_BYTES)
    while (offset := offsets[-1]) < tail_start:
        offsets.append(_find_record_end(data, offset, min(offset + _BLOCK_BYTES, tail_start)))
    *slices, tail = (slice(*bounds) for bounds in pairwise([*offsets, len(data)]))

    def read_lines() -> tuple[list[Row], list[Block]]:
        convert = partial(_convert_block, data, layout, options)
        results = parallel.map_threads(convert, slices, label="reading")
        rows, blocks, line = head.copy(), [], 1 + len(data[:stop].splitlines())
        for block, part in zip([*results, None], [*slices, tail], strict=True):
            if block:
                blocks.append(block._replace(lines=range(line, line + len(block.lines))))
            else:
                rows += tokenizer.split(data[part], line)
            line += len(block.lines if block else data[part].splitlines())
        return rows, blocks

    table = build_table(layout, read_lines, options)
    if not options.encoding and not encoding.startswith(("ascii", "utf")):
        table.notes += (f"encoding {encoding}",)
    return table


def _find_record_end(data: Buffer, start: int, offset: int) -> int:
    """Return the first line end after ``offset`` that is not in a quote opened after ``start``."""
    quote_count = 0
    while stop := data.find(b"\n", offset) + 1:
        if data.find(b'"', start, stop) >= 0:
            quote_count += data[start:stop].count(b'"')
        if not quote_count % 2:
            return stop
        start = offset = stop
    return len(data)


def _sample_lines(data: Buffer, start: int) -> bytes:
    """Return complete lines at evenly spaced offsets after ``start``, including the last."""
    if not (line_length := _find_record_end(data, start, start) - start):
        return b""
    offsets = np.linspace(start, len(data) - 1, np.clip(_SAMPLE_BYTES // line_length, 4, 100))
    starts = sorted({data.rfind(b"\n", 0, int(offset)) + 1 for offset in offsets})
    lines = (data[i : data.find(b"\n", i) + 1 or None] for i in starts)
    return b"".join(line for line in lines if not line.count(b'"') % 2)


def _has_quoted_header(data: bytes, first_row: Row) -> bool:
    """Return whether the first line has quoted numbers, and the second has unquoted ones."""
    first, second, *_ = [line.rstrip() for line in data.split(b"\n", 2)] + [b""]
    is_quoted = first[:1] == first[-1:] == b'"' and first != b'""' and second[-1:].isalnum()
    return is_quoted and not any(map(is_text, first_row.cells))


def _convert_block(data: Buffer, layout: Layout, options: Any, part: slice) -> Block | None:
    """Convert with pyarrow, or return None unless every line is a record of simple numbers."""
    codes, delimiter = np.frombuffer(data, np.uint8)[part], options.delimiter
    if delimiter == " ":  # keep only a single space between cells
        if data.find(b"\t", part.start, part.stop) >= 0:
            codes = np.where(codes == ord("\t"), ord(" "), codes)
        for shift in (-1, 1):
            is_kept = (codes != ord(" ")) | (np.roll(codes, shift) > ord(" "))
            codes = codes if is_kept.all() else codes[is_kept]
    is_bare = all(c == delimiter or ord(c) not in codes[:99] for c in ' "')  # of padding and quotes
    with suppress(ValueError):
        if options.decimal and is_bare and not layout.text_indices:
            # pyarrow casts decimal points only. A point (46) and a comma (44) are swapped by XOR.
            digits = codes if options.decimal == "." else codes ^ np.uint8(2) * ((codes | 2) == 46)
            return _cast_cells(digits, delimiter, layout.column_count)
    with suppress(ValueError):
        return _read_csv(codes, layout, delimiter, options.decimal)
    return None


def _cast_cells(codes: Array, delimiter: str, column_count: int) -> Block:
    """Cast the cells in place, in two thirds of the time that pyarrow's CSV reader takes."""
    import pyarrow as pa

    is_end = codes == ord("\n")
    is_end |= codes == ord(delimiter)
    if (is_end[1:] & is_end[:-1]).any() or ord("N") in codes:
        raise ValueError("a cell is empty or NA")
    ends, separators = np.flatnonzero(is_end), (delimiter * (column_count - 1) + "\n").encode()
    if codes.take(ends).tobytes() != separators * (len(ends) // column_count):
        raise ValueError("the lines have different cell counts")
    # Every other string is a delimiter or a line end, and is marked as null.
    offsets = np.empty(2 * len(ends) + 1, np.int32)
    offsets[0], offsets[1::2] = 0, ends
    np.add(offsets[1::2], 1, out=offsets[2::2])
    line_ends = offsets[2 * column_count - 1 :: 2 * column_count]
    line_ends -= codes.take(line_ends - 1) == ord("\r")
    buffers = [pa.py_buffer(b) for b in (b"\x55" * (len(ends) // 4 + 1), offsets, codes)]
    numbers = pa.Array.from_buffers(pa.string(), 2 * len(ends), buffers).cast(pa.float64())
    values = np.frombuffer(numbers.buffers()[1], count=2 * len(ends))[::2].copy()
    return Block(range(len(line_ends)), values.reshape(-1, column_count), [])


def _read_csv(codes: Array, layout: Layout, delimiter: str, decimal: str | None) -> Block | None:
    import pyarrow as pa
    from pyarrow import compute, csv

    names = list(map(str, range(layout.column_count)))
    types = dict.fromkeys(names, pa.string()) | {str(j): pa.float64() for j in layout.numeric}
    (arrow,) = csv.read_csv(
        pa.py_buffer(codes),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(codes) + 1),
        csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=decimal or "\1"),
    ).to_batches()
    values = arrow.select(layout.numeric).to_tensor(null_to_nan=True).to_numpy()
    has_multiline_cells = len(arrow) != np.count_nonzero(codes == ord("\n"))
    if has_multiline_cells or np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():
        return None  # a row without numbers may be a blank line or a note
    texts = []
    for j in layout.text_indices:
        column = compute.utf8_trim_whitespace(arrow[j])
        initials = {c for c in "\"#'" if compute.starts_with(column, c).true_count}
        cells, name = column.to_pylist(), layout.header and layout.header.get_cell(j)
        if '"' in initials or (layout.has_dates and "#" in initials) or (name and name in cells):
            return None  # a quote after a space, a comment or a repeated header
        texts.append(list(map(format_cell, cells)) if "'" in initials else cells)
    return Block(range(len(values)), values, texts)


def write_table(stream: IO[bytes], table: Table) -> None:
    """Write every digit, with the delimiter for the suffix of the file's name."""
    delimiter, row_count = DELIMITERS[Path(stream.name).suffix.lower()], len(table.values)
    if table.names:
        is_numeric = not any(map(is_text, table.names))  # quotes distinguish them from data
        stream.write(delimiter.encode().join(_quote(n, is_numeric) for n in table.names) + b"\n")
    step = max(_MIN_CHUNK_ROWS, _CELLS_PER_CHUNK // max(table.column_count, 1))
    chunks = [slice(1), *(slice(i, i + step) for i in range(1, row_count, step))]
    for batch in batched(chunks, 4 * parallel.get_core_count()):
        stream.writelines(parallel.map_threads(partial(_format_rows, table, delimiter), batch))
        progress.report_progress("writing", min(batch[-1].stop, row_count), row_count)


def _format_rows(table: Table, delimiter: str, rows: slice) -> bytes:
    text, separator = _format_numbers(table.values[rows], delimiter), delimiter.encode()
    for j, labels in table.texts.items():
        splits = (line.split(separator, j) for line in text.splitlines())
        pairs = zip(splits, map(_quote, labels[rows]), strict=True)
        text = b"".join(separator.join([*s[:j], label, *s[j:]]) + b"\n" for s, label in pairs)
    return text


def _format_numbers(values: Array, delimiter: str) -> bytes:
    # pyarrow writes 1.0 as 1, and a first row of integers above fractions reads as a header.
    if len(values) < 2 or not values.size or values.dtype.char not in "fdilq":
        rows = (map(str, row) for row in values)
        return "".join(delimiter.join(row) + "\n" for row in rows).encode().translate(None, b"()")
    import pyarrow as pa
    from pyarrow import csv

    columns = np.ascontiguousarray(values.T, values.dtype.name)
    dtype, sink = pa.from_numpy_dtype(columns.dtype), pa.BufferOutputStream()
    arrays = [pa.Array.from_buffers(dtype, len(c), [None, pa.py_buffer(c)]) for c in columns]
    options = csv.WriteOptions(include_header=False, delimiter=delimiter)
    csv.write_csv(pa.Table.from_arrays(arrays, [""] * len(arrays)), sink, options)
    return sink.getvalue().to_pybytes()


def _quote(text: str, always: bool = False) -> bytes:
    """Return a label as a cell. An apostrophe keeps a spreadsheet from evaluating it."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and is_text(text):
        text = f"'{text}"
    needs_quotes = always or _NEEDS_QUOTES.search(text)
    return ('"' + text.replace('"', '""') + '"' if needs_quotes else text).encode()

"""Finding a table's numeric block, and then its header and its row labels."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from math import nan

from steadysvd._utils.messages import format_list
from steadysvd._utils.storage import FileError
from steadysvd.formats.cells import MISSING, Row, format_cell, is_integer, is_number, is_text
from steadysvd.formats.matrix import ReadOptions

#: A first row of numbers is compared with this many rows below it.
MIN_BODY_ROWS = 6
TOTAL_LABEL = re.compile(r"(?i)(?:grand )?(?:total[se]?|sum|summe|gesamt|totaal|合计|合計|итого):?")
_COMMENT_MARKER = re.compile(r"(?:#+|%+|//|```|sep=)\s*")
_DATE = re.compile(r"\d+[-/.:]\w")
_WORD = re.compile(r"\D+")
_QUANTITY = re.compile(
    r"[<>~\u2248\xa1-\u02ff] ?[-+]?[\d.,]+|[-+]?[\d.,]+(?: [^\d\s]{1,6}| ?[*\u00b0][CF*]*)"
)
_CODE = re.compile(r"0\d\d+")
_RULE = re.compile(r"[-:= ]*")
_MALFORMED_NUMBER = re.compile(r"(?<![^\s<>~])-?\d+[.,]\w|^[<>] ?\d")
_UNIT = re.compile(
    r"[(\[].*[)\]]|%|°.?|(?i:units?)|\S+/\S+|[kcmµnMG]?(?:[mgslLVAWJNK]|Hz|Pa|mol|dB)\d?(?: .*)?"
)
_LABEL_NAME = re.compile(
    r"(?i)(?:sample|country|name|id|label|region|state|city|gene|subject|item|variable|indicator"
    r"|species|site|date|time|year|wavelength)s?(?:[ _]?(?:name|id|code))?"
)
_KEY_NAME = re.compile(
    r"(?i)unnamed: 0|index|idx|date|datum|timestamp|\w*(?-i:[a-z]I[Dd])|(?:[\w ]+[ _.-]|user|item"
    r"|row|case|customer|client|patient|subject|sample|product|order|person|student|movie)?id"
)
_FIRST_KEY_NAME = re.compile(r"(?i)#|row|nr\.?|no\.|(?-i:[Nn]o)|label")


@dataclass
class Layout:
    """The columns of a table, its header, and the line on which its records start.

    ``numeric`` holds the indices of the numeric columns, ``undecided`` those of columns with no
    value in the sample, and ``first_index`` that of the first column in use.
    """

    column_count: int
    numeric: list[int]
    undecided: list[int]
    first_index: int
    has_dates: bool
    header: Row | None = None
    names: list[str] | None = None
    start_line: int = 1

    @property
    def text_indices(self) -> list[int]:
        return sorted(set(range(self.column_count)).difference(self.numeric))

    def set_header(self, headers: list[Row], body: list[Row], options: ReadOptions) -> None:
        """Name the columns, and treat as text those of identifiers such as ``id`` or ``00123``."""
        self.start_line, variables = body[0].line, []
        if headers:
            self.header, self.names = headers[-1], _join_names(self, headers)
            self.column_count = len(self.names)
        for j in self.numeric if options.labels is not False else ():
            cells = [row.get_cell(j) for row in body[:MIN_BODY_ROWS]]
            name, is_first = self.names and self.names[j], j == self.first_index
            is_code = (headers or is_first) and any(_CODE.fullmatch(str(cell)) for cell in cells)
            is_key = is_code or (name and is_key_name(name, is_first))
            is_key = is_key and all(map(is_integer, filter(is_number, cells)))
            if not is_key and not (is_first and name == ""):
                variables.append(j)
        self.numeric = variables or self.numeric

    def decide_columns(self, texts: dict[int, list[str]]) -> bool:
        """Classify the undecided columns by all their cells, and return whether any is numeric."""
        late = [j for j in self.undecided if _is_numeric_column({*texts[j]} - MISSING, j)]
        self.numeric, self.undecided = sorted(self.numeric + late), []
        return bool(late)

    def count_types(self, row: Row) -> tuple[int, int]:
        """Return how many of the numeric columns hold a number in ``row``, and how many text."""
        cells = [cell for cell in row.get_cells(self.numeric) if cell not in MISSING]
        number_count = sum(map(is_number, cells))
        return number_count, len(cells) - number_count

    def is_record(self, row: Row) -> bool:
        """Return whether ``row`` is certainly part of the numeric block."""
        number_count, text_count = self.count_types(row)
        is_numeric = 2 * number_count > len(self.numeric) and not text_count
        return is_numeric and not self.has_key(row) and not self.is_comment(row)

    def has_distinct_names(self, header: Row) -> bool:
        return len(set(header.get_cells(self.numeric))) == len(self.numeric)

    def is_in_body(self, row: Row) -> bool:
        return row.line >= self.start_line and not self.is_comment(row)

    def has_key(self, row: Row) -> bool:
        """Return whether ``row`` starts with a word where records have a number or a date."""
        cell = row.get_cell(self.first_index)
        is_typed = self.has_dates or self.first_index in self.numeric
        return is_typed and is_text(cell) and bool(_WORD.fullmatch(str(cell)))

    def is_comment(self, row: Row) -> bool:
        """Return whether ``row`` is a comment, and not a record with a label such as ``% men``."""
        if not _has_comment_marker(row):
            return False
        number_count, text_count = self.count_types(row)
        has_label = 0 not in self.numeric and not (self.has_dates and "#" in str(row.cells[0]))
        has_values = number_count > text_count or (not text_count and len(row.filled_indices) > 1)
        return not (has_label and has_values and len(row.cells) >= self.column_count)

    def is_note(self, row: Row) -> bool:
        """Return whether ``row``, which is above or below the records, is a title or a note."""
        filled = row.filled_indices
        first = row.cells[filled[0]]
        if self.is_comment(row) or (TOTAL_LABEL.fullmatch(str(first)) and self.has_key(row)):
            return True
        if not is_text(first) or self.has_wrong_delimiter(row):
            return False
        if self.column_count == 1:  # other text in a single column is a malformed record
            return ": " in str(first)
        is_key_value = str(first).endswith(":") or (len(filled) == 2 and self.has_key(row))
        if len(filled) == 1 or (is_key_value and len(filled) < len(self.numeric)):
            return True
        is_short = len(row.cells) < self.column_count or 2 * len(filled) <= len(self.numeric)
        return is_short and not any(map(is_number, row.cells))

    def has_wrong_delimiter(self, row: Row) -> bool:
        """Return whether ``row`` would be a record if it were split at another delimiter."""
        words = re.split(r"[\s;,|]+", " ".join(map(str, row.cells)))
        has_numbers = sum(map(is_number, words)) >= max(len(self.numeric), 2)
        return has_numbers and sum(map(is_text, words)) <= 1

    def find_footer(self, rows: list[Row]) -> int:
        """Return the index of the first row of the notes that end ``rows``."""
        start = len(rows)
        for i in reversed(range(1, len(rows))):
            is_note = self.is_note(rows[i])
            if not is_note and not self.has_key(rows[i]):
                break
            if is_note or rows[i].line > rows[i - 1].line + 1:
                start = i
        return start


def infer_columns(sample: list[Row], options: ReadOptions) -> Layout:
    """Classify the columns from the run of consecutive rows that holds the most numbers."""
    for rows in ([row for row in sample if not _has_comment_marker(row)], sample):
        counts = ((sum(map(is_number, row.cells)), row) for row in rows)
        runs = [list(run) for is_run, run in groupby(counts, lambda pair: pair[0] > 0) if is_run]
        if runs:
            break
    else:
        raise FileError("it has no rows of numbers")
    block = max(runs, key=lambda run: sum(number_count for number_count, _ in run))
    weights: Counter[int] = Counter()
    for number_count, row in block:
        weights[len(row.cells)] += number_count
    column_count = max(weights, key=lambda length: (weights[length], length))
    rows = [row for _, row in block if 2 * len(row.cells) > column_count]
    grid = zip(*(row.get_cells(range(column_count)) for row in rows), strict=True)
    columns = [[cell for cell in cells if cell not in MISSING] for cells in grid]
    numeric = [j for j, cells in enumerate(columns) if _is_numeric_column(cells, j)]
    undecided = [j for j, cells in enumerate(columns) if not cells]
    if not numeric:
        raise FileError("no column holds numbers")
    first_index = next(j for j, cells in enumerate(columns) if cells)
    if options.labels and numeric[0] == first_index and numeric[1:]:
        del numeric[0]
    labels = [] if first_index in numeric else columns[first_index]
    has_dates = 2 * sum(bool(_DATE.match(str(cell))) for cell in labels) > len(labels)
    return Layout(column_count, numeric, undecided, first_index, has_dates)


def _is_numeric_column(cells: Collection[str | float], index: int) -> bool:
    """Count ``12 kg`` or a garbled ``£5`` as a number: an error is safer than a text column."""
    count = sum(is_number(cell) or bool(index and _QUANTITY.fullmatch(str(cell))) for cell in cells)
    return 2 * count >= max(len(cells), 1)


def _has_comment_marker(row: Row) -> bool:
    return row.cells[0] not in MISSING and bool(_COMMENT_MARKER.match(str(row.cells[0])))


def is_key_name(name: str, is_first: bool) -> bool:
    """Return whether a column of integers with this name identifies the rows."""
    return bool(_KEY_NAME.fullmatch(name) or (is_first and _FIRST_KEY_NAME.fullmatch(name)))


def find_header(layout: Layout, rows: list[Row], options: ReadOptions) -> None:
    """Add the header and the first record's line to ``layout``. ``rows`` start the file."""
    block_start = next((i for i, row in enumerate(rows) if layout.is_record(row)), len(rows) - 1)
    start = _skip_preamble(layout, rows[: block_start + 1])
    may_have_header = options.header is not False
    headers = _select_name_row(layout, rows[start:block_start]) if may_have_header else []
    if headers:
        start = rows.index(headers[0]) + 1
        if options.header is None:
            _check_header(layout, headers[0])
    is_preamble = partial(_is_header_continuation, layout) if headers else layout.is_note
    start = next((i for i in range(start, block_start) if not is_preamble(rows[i])), block_start)
    body = [row for row in rows[start : block_start + MIN_BODY_ROWS] if not layout.is_comment(row)]
    if body and may_have_header and not (headers and layout.has_distinct_names(headers[0])):
        is_forced = options.header and not headers
        headers += [body.pop(0)] if is_forced or _is_numeric_header(layout, body, headers) else []
    if not body:
        raise FileError("it has a header and no rows" if headers else "it has no rows of numbers")
    above = [row for row in rows[: block_start + 1] if row.line < body[0].line]
    if not headers and options.header is None and above:
        headers = _parse_commented_header(layout, above[-1])
    if headers and not layout.has_distinct_names(headers[0]):
        levels = (row for row in above if abs(row.line - headers[0].line) <= 1)
        headers = [row for row in levels if row in headers or layout.count_types(row)[1]] or headers
    if len(headers) > 1 and body[1:] and body[0].filled_indices == [layout.first_index]:
        del body[0]  # pandas writes the name of the index below a two-level header
    layout.set_header(headers, body, options)


def _skip_preamble(layout: Layout, rows: list[Row]) -> int:
    """Return the index after the last ``key, number`` line that is apart from the first record."""
    is_apart = False
    for i in reversed(range(len(rows) - 1)):
        has_number = any(map(is_number, rows[i].cells))
        is_apart |= rows[i + 1].line > rows[i].line + 1 or not has_number
        if is_apart and has_number and layout.has_key(rows[i]) and len(rows[i].filled_indices) == 2:
            return i + 1
    return 0


def _select_name_row(layout: Layout, rows: list[Row]) -> list[Row]:
    """Return the row that names the most numeric columns. Titles are above it, units below."""
    scores = {}
    run_start = max((b.line for a, b in pairwise(rows) if b.line > a.line + 1), default=0)
    for i, row in enumerate(rows):
        number_count, text_count = layout.count_types(row)
        is_filled = 2 * len(row.filled_indices) > len(layout.numeric)
        if text_count and is_filled and not layout.is_comment(row):
            words = [str(cell) for cell in row.cells if is_text(cell)]
            is_name = not all(_UNIT.fullmatch(word) or _RULE.fullmatch(word) for word in words)
            is_shifted = len(row.cells) == layout.column_count - 1  # as R writes a header
            name_count = min(number_count + text_count + is_shifted, len(layout.numeric))
            fits, order = row.width <= layout.column_count, i if len(words) == 1 else -i
            scores[i] = fits, name_count, is_name, row.line >= run_start, text_count, order
    return [rows[max(scores, key=scores.__getitem__)]] if scores else []


def _check_header(layout: Layout, header: Row) -> None:
    """Raise ``FileError`` if ``header`` could be a first record with a malformed cell."""
    words = list(map(str, filter(is_text, header.get_cells(layout.numeric))))
    line, values = header.line, header.get_numbers(layout.numeric)
    is_axis = len(values) > 1 and layout.has_key(header) and _is_monotonic(values)
    malformed_count = sum(bool(_MALFORMED_NUMBER.search(word)) for word in words)
    is_record = len(words) <= max(len(values), malformed_count == 1)
    if (is_record or layout.has_wrong_delimiter(header)) and not (is_axis or _are_years(values)):
        readings = f"may be a header, or data with the invalid cell {words[0][:40]!r}"
        raise FileError(f"line {line} {readings}: fix it, pass --header or --skip-lines {line}")


def _is_header_continuation(layout: Layout, row: Row) -> bool:
    """Return whether ``row``, below the header, holds units or names and is not a record."""
    if layout.is_comment(row):
        return True
    cells = [str(cell) for cell in row.get_cells(layout.numeric) if not _RULE.fullmatch(str(cell))]
    if not all(is_text(cell) and not _MALFORMED_NUMBER.search(cell) for cell in cells):
        return False
    if layout.column_count == 1:  # a dash alone is a missing value
        return bool(cells)
    label = str(row.get_cell(layout.first_index))
    is_unlabelled = bool(_RULE.fullmatch(label)) or (layout.has_dates and layout.has_key(row))
    # One word in every column, such as "error", may be a marker for missing values.
    return is_unlabelled or len(set(cells)) > 1 or any(map(_UNIT.fullmatch, [label, *cells]))


def _is_numeric_header(layout: Layout, body: list[Row], word_headers: list[Row]) -> bool:
    """Return whether a first row of numbers names the columns, or raise if that is ambiguous."""
    first, *records = body
    corner, *labels = (row.get_cell(layout.first_index) for row in body)
    is_corner_empty = corner == "" and "" not in labels
    indices = [j for j in layout.numeric if j != layout.first_index or not is_corner_empty]
    cells = first.get_cells(indices)
    if not records or not cells or not all(map(is_number, cells)):
        return False
    values, are_integers = first.get_numbers(indices), all(map(is_integer, cells))
    range_start = values[0] if values == [values[0] + j for j in range(len(values))] else None
    has_labels = layout.first_index not in layout.numeric
    if is_corner_empty:
        return has_labels or range_start in (0, 1) or _are_years(values)
    is_named = has_labels and bool(layout.has_key(first) or _LABEL_NAME.fullmatch(str(corner)))
    is_axis = len(values) > 1 and _is_monotonic(values)
    if word_headers or is_named == is_axis:
        return is_named and not word_headers
    below = [cell for row in records for cell in row.get_cells(indices) if is_number(cell)]
    below_values = [value for row in records for value in row.get_numbers(indices)]
    integer_fraction = sum(map(is_integer, below)) / max(len(below), 1)
    are_years = are_integers and _are_years(values)
    if are_years and 2 * sum(1000 <= value <= 4000 for value in below_values) < len(below):
        return True
    if are_integers and range_start == 0 and not integer_fraction and records[1:]:
        return True  # pandas numbers its columns from 0, and writes every float with a point
    steps = [abs(b - a) for a, b in pairwise(values)]
    is_grid = len(values) + has_labels > 2 and max(steps, default=0) < 2 * min(steps, default=0)
    is_outlier = min(map(abs, values)) > 10 * max(map(abs, below_values), default=nan)
    is_integer_axis = are_integers and len(values) > 2 and integer_fraction < 0.25
    is_distinct = len(records) + has_labels > 2 and (is_integer_axis or (is_grid and is_outlier))
    if is_named or is_distinct or (is_grid and are_years):
        line = f"line {first.line} ({format_list(list(map(format_cell, cells)), 3)})"
        raise FileError(f"{line} may be column names or data: pass --header or --no-header")
    return False


def _is_monotonic(values: list[float]) -> bool:
    return all(a < b for a, b in pairwise(values)) or all(a > b for a, b in pairwise(values))


def _are_years(values: list[float]) -> bool:
    is_year = (1800 <= value <= 2200 and value.is_integer() for value in values)
    return bool(values) and all(is_year) and _is_monotonic(values)


def _parse_commented_header(layout: Layout, row: Row) -> list[Row]:
    """Return the names in a comment, as ``numpy.savetxt`` writes them, or nothing."""
    first, *others = map(str, row.cells)
    is_part_of_name = any(map(_COMMENT_MARKER.match, others))  # as in "% men,% women"
    name = first if is_part_of_name else _COMMENT_MARKER.sub("", first, count=1)
    cells = others if not name and len(others) == layout.column_count else [name, *others]
    header = Row(row.line, [*cells])
    is_named = all(is_text(header.get_cell(j)) for j in layout.numeric if j or name)
    fits = header.width == layout.column_count > 1
    return [header] if _has_comment_marker(row) and is_named and fits else []


def _join_names(layout: Layout, headers: list[Row]) -> list[str]:
    """Return one name for each column. A group name extends over the empty cells to its right."""
    levels = []
    for row in headers:
        names = list(map(format_cell, row.cells))
        if len(names) == layout.column_count - 1 and len(names) not in layout.undecided:
            names.insert(0, "")  # R omits the name of the column of row labels
        width = max(layout.column_count, headers[-1].width)
        names = (names + [""] * width)[:width]
        for j in range(1, width) if row is not headers[-1] else ():
            names[j] = names[j] or names[j - 1]
        levels.append(names)
    return [" ".join(parts).strip() if parts[-1] else "" for parts in zip(*levels, strict=True)]

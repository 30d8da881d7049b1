"""Splitting text into rows of cells: at a delimiter, at spaces, or as a matrix is printed."""

import csv
import io
import re
from statistics import mode

from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import FileError
from steadysvd.formats.cells import Row, is_integer, is_number, is_text
from steadysvd.formats.matrix import ReadOptions, parse_delimiter
from steadysvd.formats.text import Buffer

#: The bytes of memory that one byte of text takes after it is split into Python strings.
_EXPANSION = 16
_SPACED_IMAGINARY = re.compile(r"(?<=\d) ([+-]) (?=[\d.]+(?:[eE][+-]?\d+)?(?:[ij]|im)\b)")
_LITERAL = re.compile(
    rb"\s*(?:\w+ *= *)?(?:[\w.]+\(\s*)?\[(?=[\s\[]*[-+.\dni])(.*)\](?:,[^\]]*\)|\))?;?\s*", re.S
)
_DISPLAY = re.compile(
    rb"\s*(?:>>.*\s*)?(?:\w+ *=\s*)?(?:1\.0+(e[+-]\d+) \*\s|(?=Columns 1 (?:through|and) \d+:?\s))"
)
_PANEL_TITLE = re.compile(rb"Columns? \d+(?: (?:through|and) \d+)?:?")


def detect_delimiter(sample: str, options: ReadOptions) -> str:
    """Return the delimiter that leaves the most digits in numbers, or else a space."""
    if options.delimiter is not None:
        return parse_delimiter(options.delimiter)
    candidates = "\t;|" if options.decimal == "," and '"' not in sample else "\t;|,"
    grids, scores = {d: split_rows(sample, d) for d in candidates if d in sample}, {}
    for delimiter, rows in grids.items():
        numbers = (str(cell) for _, cells in rows if cells[1:] for cell in filter(is_number, cells))
        scores[delimiter] = sum(map("".join(numbers).count, "0123456789"))
    best = max(scores, key=scores.__getitem__, default=" ")
    if not scores.get(best) or _is_space_delimited(grids[best], best):
        return " "
    are_pairs = [len(cells) == 2 and all(map(is_integer, cells)) for _, cells in grids[best]]
    has_title = len(grids[best][0].cells) == 1 and best == "," and not options.decimal
    if has_title and are_pairs == [len(cells) > 1 for _, cells in grids[best]]:
        readings = "one column with decimal commas, or two columns under a title"
        raise FileError(f"it may be {readings}: pass --decimal , or --delimiter ,")
    return best


def _is_space_delimited(rows: list[Row], delimiter: str) -> bool:
    """Return whether ``delimiter`` occurs only in titles, in numbers or as alignment."""
    words = {line: " ".join(map(str, cells)).split() for line, cells in rows}
    rows = [row for row in rows if any(map(is_number, words[row.line]))]
    start = 0 if delimiter == "\t" else 1  # a row label may be "2020 01"
    unsplit = (len(c) == 1 or any(map(_has_several_numbers, c[start:])) for _, c in rows)
    if 2 * sum(unsplit) > len(rows):
        return True
    word_counts = {len(words[row.line]) for row in rows}
    return delimiter == "\t" and len(word_counts) == 1 < len({row.width for row in rows})


def _has_several_numbers(cell: str | float) -> bool:
    return " " in str(cell) and is_text(cell) and all(map(is_number, str(cell).split()))


def split_rows(text: str, delimiter: str, first_line: int = 1, strict: bool = False) -> list[Row]:
    """Return the non-empty records of ``text``, with their cells stripped of whitespace."""
    lines = io.StringIO(text, newline=None).readlines()
    if delimiter == " ":  # pandas writes "" for a missing value in a single column
        lines = ["NA" if line == '""\n' else line.replace("\t", " ") for line in lines]
        lines = [_SPACED_IMAGINARY.sub(r"\1", line).strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows, line = [], first_line
    try:
        for cells in reader:
            rows.append(Row(line, list(map(str.strip, cells))))
            line = first_line + reader.line_num
    except csv.Error:
        raise FileError(f"line {line} has a quotation that does not close with its cell") from None
    return [row for row in rows if any(row.cells)]


class Tokenizer:
    """Splits the parts of one file alike, with the delimiter and column count of a sample."""

    def __init__(self, sample: str, options: ReadOptions) -> None:
        self.delimiter, self._split_bytes = detect_delimiter(sample, options), 0
        rows = split_rows(sample, " ") if self.delimiter == " " else []
        records = [cells for _, cells in rows if not is_text(cells[-1])]
        labelled = [cells for cells in records if is_text(cells[0])]
        self._has_labels = 2 * len(labelled) > len(records)
        self._column_count = mode(map(len, records)) if records else 0
        if self._has_labels and len(set(map(len, labelled))) > 1:
            trailing_counts = (list(map(is_text, cells[::-1])).index(True) for cells in labelled)
            self._column_count = 1 + mode(trailing_counts)

    def split(self, data: bytes, first_line: int = 1) -> list[Row]:
        self._split_bytes += len(data)
        check_memory(_EXPANSION * self._split_bytes, "reading this much text", "save it as .npy")
        rows = split_rows(text := data.decode(), self.delimiter, first_line)
        record_end = re.compile(rf"{re.escape(self.delimiter)} *[-+]?\d[\d.eE+-]* *\n")
        for line, cells in rows if '"' in text else ():
            if any("\n" in cell and record_end.search(cell) for cell in map(str, cells)):
                raise FileError(f"line {line} opens a quotation that it does not close")
        if not self._column_count:
            return rows
        lines = io.StringIO(text, newline=None).readlines()
        return [self._join_words(row, lines[row.line - first_line].strip()) for row in rows]

    def _join_words(self, row: Row, text: str) -> Row:
        """Rejoin the labels and names that contain spaces, in space-delimited text."""
        line, cells = row
        label_length = len(cells) - self._column_count + 1
        if label_length < 1 or not is_text(cells[0]):
            return row
        if not is_text(cells[-1]) and all(map(is_text, cells[:label_length])):
            return Row(line, [" ".join(map(str, cells[:label_length])), *cells[label_length:]])
        if text.startswith(("#", "%")):
            return row
        if text.endswith(("=", ":")):  # a title such as "A ="
            return Row(line, [text])
        names = re.split(r" {2,}", text)
        if self._column_count - self._has_labels <= len(names) <= self._column_count:
            return row if '"' in text else Row(line, [*names])
        is_record = self._has_labels and any(map(is_number, cells[label_length:]))
        return Row(line, [text]) if label_length > 1 and not is_record else row


def normalize_printed_matrix(data: Buffer) -> Buffer:
    """Return ``data`` without brackets, line wrapping or a scale factor, if it is such a matrix."""
    if match := _DISPLAY.match(data):
        text = data[match.end() :].rstrip(b"> \r\n")
        text = re.sub(rb"(?<![\d.])\d+\.\d+", rb"\g<0>" + match[1], text) if match[1] else text
        panels = [panel.strip().splitlines() for panel in _PANEL_TITLE.split(text) if panel.strip()]
        if len(set(map(len, panels))) > 1:
            raise FileError("it is cut short: its groups of columns have different row counts")
        return b"\n".join(map(b" ".join, zip(*panels, strict=True)))
    if not (match := _LITERAL.fullmatch(data)):
        return data
    text = re.sub(rb"(?<=[\d.]) +(?=[+-][\d.]+(?:e[+-]\d+)? *j)", b"", match[1])  # "1. +2.j"
    if b"[" in text:
        if b"..." in text or re.search(rb"\[\s*\[", text):
            raise FileError("it is a printed array with omitted entries or three axes: use .npy")
        rows = text.replace(b"[", b"").split(b"]")
        return b"\n".join(b" ".join(row.split()).removeprefix(b",") for row in rows)
    text = re.sub(rb"(?:(,)|\.\.\.) *\r?\n", rb"\1 ", text)  # continuation lines
    *lines, _ = text.splitlines()
    is_bare = b";" not in text and data[:99].lstrip()[:1] == b"["
    if is_bare and lines and all(60 < len(line) < 75 for line in lines):
        raise FileError("it may be a matrix or a vector that NumPy wrapped: end each row with ;")
    return re.sub(rb";[ \t]*\r?\n?", b"\n", text)

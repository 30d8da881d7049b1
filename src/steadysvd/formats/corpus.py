"""Documents from a directory of files, the lines of one file, or a column of a table."""

import csv
import io
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from steadysvd._utils import progress
from steadysvd._utils.messages import format_label, format_list, format_skipped
from steadysvd._utils.storage import FileError, wrap_read_errors
from steadysvd.formats import excel, json_files, parquet
from steadysvd.formats.cells import Row, format_cell, is_number
from steadysvd.formats.matrix import ReadOptions, is_line_skipped, parse_delimiter
from steadysvd.formats.readers import read_text
from steadysvd.formats.text import get_format_suffix, read_utf8
from steadysvd.formats.tokenizer import split_rows

_TABLE_SUFFIXES = f".csv .tsv .tab .parquet {json_files.SUFFIXES} {excel.SUFFIXES}".split()
#: A cell with more words or characters than this is a document, not a column name.
_MAX_NAME_WORDS, _MAX_NAME_CHARACTERS = 3, 32
_SAMPLE_CHARACTERS, _MAX_CELL_CHARACTERS = 1 << 18, 2**31 - 1

#: The column names, the records and the notes of a table.
type _Grid = tuple[list[str], list[Row], list[str]]


class Corpus(NamedTuple):
    """Texts, a label for each, the files that hold them, and notes on how those were read."""

    texts: list[str]
    labels: list[str]
    paths: list[Path]
    notes: list[str]


def read_corpus(
    path: Path, options: ReadOptions, column: str | None, id_column: str | None, lines: bool
) -> Corpus:
    """Return the documents at ``path``. A file is a table if its suffix or an option says so."""
    has_columns, suffix = bool(column or id_column or options.delimiter), get_format_suffix(path)
    if has_columns and (lines or path.is_dir()):
        raise ValueError(f"{path}: only a table has columns, not a directory or a file of lines")
    if path.is_dir():
        corpus = _read_directory(path, options.encoding)
    elif has_columns or (suffix in _TABLE_SUFFIXES and not lines):
        with wrap_read_errors(path, "a table"):
            corpus = _select_column(path, _read_grid(path, options), column, id_column)
    else:
        texts = _split_lines(read_text(path, options.encoding))
        labels = [f"line {number}" for number in texts]
        corpus = Corpus([*texts.values()], labels, [path], ["one for each line"])
    if not corpus.texts:
        raise ValueError(f"{path}: there are no documents in it")
    return corpus


def _split_lines(text: str) -> dict[int, str]:
    """Return the lines that are not blank, by line number."""
    lines = enumerate(io.StringIO(text, newline=None), 1)
    return {number: line.rstrip("\n") for number, line in lines if not line.isspace()}


def _read_directory(directory: Path, encoding: str | None) -> Corpus:
    names = sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    texts = {}
    for i, name in enumerate(names, 1):
        try:
            texts[name] = read_text(directory / name, encoding)
        except ValueError:
            if encoding and (directory / name).stat().st_size:
                raise
        progress.report_progress("reading", i, len(names))
    notes = ["one for each file"]
    if skipped := [name for name in names if name not in texts]:
        notes.append(f"skipped as empty or not plain text: {format_list(skipped, 4)}")
    labels, paths = [name.as_posix() for name in texts], [directory / name for name in texts]
    return Corpus([*texts.values()], labels, paths, notes)


def _read_grid(path: Path, options: ReadOptions) -> _Grid:
    if (suffix := get_format_suffix(path)) in json_files.SUFFIXES.split():
        if not isinstance(items := json_files.load_document(path, options.encoding, True), list):
            raise FileError("it must hold a list of texts or of objects")
        records = [item if isinstance(item, dict) else {"text": item} for item in items]
        return *json_files.flatten_records(records), []
    if suffix == ".parquet":
        table = parquet.read_table(path, options)
        grid = enumerate(zip(*table.get_columns(), strict=True), 1)
        return table.names or [], [Row(line, [*cells]) for line, cells in grid], []
    if suffix not in excel.SUFFIXES.split():
        text = str(read_utf8(path, options.encoding, is_prose=True)[0], "utf-8")
        return _split_header(_split_text(text, suffix, options), options, is_text_file=True)
    sheets = excel.read_sheets(path, options)
    if options.var and options.var not in sheets:
        raise FileError(f"there is no sheet {options.var!r}; it has {format_list(list(sheets))}")
    name = options.var or max(sheets, key=lambda n: (sheets[n].is_visible, len(sheets[n].rows)))
    names, rows, notes = _split_header(sheets[name].rows, options, is_text_file=False)
    return names, rows, [f"sheet {name}"] * (len(sheets) > 1) + notes


def _split_text(text: str, suffix: str, options: ReadOptions) -> list[Row]:
    """Split at the delimiter that gives the most rows one length: prose is full of commas."""

    def score_delimiter(delimiter: str) -> float:
        rows = split_rows(text[:_SAMPLE_CHARACTERS], delimiter)
        lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(max(lengths.values(), default=0) / max(len(rows), 1), 0.5)

    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    candidates = ",;\t|" if suffix == ".csv" else "\t,;|"
    delimiter = parse_delimiter(options.delimiter or max(candidates, key=score_delimiter))
    lines = _split_lines(text) if delimiter == "\t" else {}
    tab_counts = Counter(line.count("\t") for line in lines.values() if "\t" in line)
    if len(tab_counts) == 1 and (tab_counts.total() == len(lines) or '\t"' not in text):
        # Tab-separated files are often unquoted, so a text may hold a single quotation mark.
        return [Row(n, list(map(_unquote, line.split("\t")))) for n, line in lines.items()]
    return split_rows(text, delimiter, strict=True)


def _unquote(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _split_header(rows: list[Row], options: ReadOptions, is_text_file: bool) -> _Grid:
    if not (rows := [row for row in rows if not is_line_skipped(row.line, options)]):
        return [], [], []
    width = mode(row.width for row in rows)
    start = next(i for i, row in enumerate(rows) if row.filled_indices[1:] or row.width >= width)
    stop = len(rows)
    while width > 1 and len(cells := rows[stop - 1].cells) == 1 and not is_number(cells[0]):
        stop -= 1
    notes = format_skipped("line", [row.line for row in rows[:start] + rows[stop:]])
    first, *body = rows[start:stop]
    for row in body if is_text_file else ():
        is_fragment = width > 1 and len(row.cells) == 1 and " " in str(row.cells[0])
        if is_fragment or row.width > len(first.cells):
            cause = f"lines {first.line} and {row.line} have {len(first.cells)} and {row.width}"
            raise FileError(f"{cause} cells: quote the texts, or pass --lines for one on each line")
    if not (_is_header(first, body) if options.header is None else options.header):
        return [], [first, *body], [*notes, "no header"]
    body = [row for row in body if row.cells != first.cells]  # it recurs in concatenated files
    return list(map(format_cell, first.cells)), body, [*notes, f"header from line {first.line}"]


def _is_header(first: Row, body: list[Row]) -> bool:
    """Names are short and not numbers, and the text column's is much shorter than its texts."""
    name = str(first.get_cell(j := _find_text_column(body or [first])))
    is_long = len(name.split()) > _MAX_NAME_WORDS or len(name) > _MAX_NAME_CHARACTERS
    if is_long or any(map(is_number, first.cells)):
        return False
    if len(name.split()) == 1 or any(is_number(cell) for row in body[:1] for cell in row.cells):
        return True
    return all(len(str(row.get_cell(j))) > 2 * len(name) for row in body)


def _find_text_column(rows: list[Row]) -> int:
    sample, width = rows[:: 1 + len(rows) // 200], max(len(row.cells) for row in rows)
    columns = ("".join(str(row.get_cell(j))[:2000] for row in sample) for j in range(width))
    return max(enumerate(columns), key=lambda item: sum(map(str.isalpha, item[1])))[0]


def _select_column(path: Path, grid: _Grid, column: str | None, id_column: str | None) -> Corpus:
    names, rows, notes = grid
    if not rows:
        return Corpus([], [], [path], [])
    indices = range(max(len(names), *(len(row.cells) for row in rows)))
    names = [name or str(j + 1) for j, name in zip_longest(indices, names)]

    def get_cells(j: int) -> list[str]:
        return [format_cell(row.get_cell(j)) for row in rows]

    text_index = _find_column(names, column, "--column") if column else _find_text_column(rows)
    if not column and all(map(is_number, filter(None, get_cells(text_index)))):
        raise FileError(f"no column holds text; it has {format_list(names)}")
    notes.append(f"texts from column {format_label(names[text_index])}")
    keys = (j for j in indices if j != text_index and len(set(get_cells(j)) - {""}) == len(rows))
    key = _find_column(names, id_column, "--id-column") if id_column else next(keys, None)
    labels = [f"row {i + 1}" for i in range(len(rows))] if key is None else get_cells(key)
    notes += [] if key is None else [f"labels from column {format_label(names[key])}"]
    return Corpus(get_cells(text_index), labels, [path], notes)


def _find_column(names: list[str], name: str, option: str) -> int:
    if matches := [j for j, other in enumerate(names) if other.casefold() == name.casefold()]:
        return names.index(name) if name in names else matches[0]
    if name.isdecimal() and 1 <= int(name) <= len(names):
        return int(name) - 1
    raise FileError(f"{option}: there is no column {name!r}; it has {format_list(names)}")

"""Strict JSON: complex numbers are ``{"real": ..., "imag": ...}``; NaN and infinity are null."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from steadysvd._utils.arrays import iter_slices
from steadysvd._utils.storage import FileError
from steadysvd.formats.cells import Row
from steadysvd.formats.grid import convert_grid
from steadysvd.formats.matrix import Loaders, Matrix, ReadOptions, Table
from steadysvd.formats.text import get_format_suffix, read_utf8

SUFFIXES = ".json .jsonl .ndjson"
_NUMBERS_PER_WRITE = 1 << 16


def write_json(stream: Any, value: Any, end: str = "\n") -> None:
    """Write ``value``, and a large array in it a few rows at a time to limit memory."""
    if isinstance(value, Mapping) and value:
        for i, (key, item) in enumerate(value.items()):
            stream.write(f"{', ' if i else '{'}{json.dumps(str(key))}: ")
            write_json(stream, item, "")
        stream.write("}" + end)
    elif not isinstance(value, np.ndarray) or value.size <= _NUMBERS_PER_WRITE:
        stream.write(_encode(value) + end)
    elif value.dtype.kind == "c":
        write_json(stream, _to_builtin(value), end)
    else:
        for rows in iter_slices(len(value), max(_NUMBERS_PER_WRITE * len(value) // value.size, 1)):
            stream.write((", " if rows.start else "[") + _encode(value[rows])[1:-1])
        stream.write("]" + end)


def _encode(value: Any) -> str:
    text = json.dumps(value, default=_to_builtin)
    is_strict = "NaN" not in text and "Infinity" not in text
    return text if is_strict else json.dumps(json.loads(text, parse_constant=lambda _: None))


def _to_builtin(value: Any) -> Any:
    if np.iscomplexobj(value):
        return {"real": value.real, "imag": value.imag}
    return str(value) if isinstance(value, Path) else np.asarray(value).tolist()


def load_document(path: Path, encoding: str | None, is_prose: bool = False) -> Any:
    """Return the document in a file, or the list of the documents on its lines."""
    text = str(read_utf8(path, encoding, is_prose)[0], "utf-8")
    if get_format_suffix(path) not in (".jsonl", ".ndjson"):
        return json.loads(text)
    try:  # line breaks stay, so that an error has the file's line number
        return json.loads("[" + re.sub(r"(?<=\S)(?=[ \t]*[\r\n]\s*\S)", ",", text) + "]")
    except json.JSONDecodeError as error:
        raise FileError(f"line {error.lineno} is not JSON: {error.msg}") from None


def flatten_records(records: list[dict[str, Any]]) -> tuple[list[str], list[Row]]:
    """Return the field names of JSON objects, and one row for each object."""
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) > 10 * max(map(len, records), default=0):
        raise FileError("its objects have too few fields in common to be a table")
    grid = (["" if x is None else str(x) for x in map(record.get, names)] for record in records)
    return names, [Row(line, [*cells]) for line, cells in enumerate(grid, 1)]


def read_json(path: Path, options: ReadOptions) -> Loaders:
    """Find the nested lists of numbers and the lists of records in a JSON document."""
    document = load_document(path, options.encoding)
    is_object = isinstance(document, dict) and not _is_complex(document)
    loaders: Loaders = {}
    for name, value in (document if is_object else {"": document}).items():
        first = value
        while isinstance(first, list) and first:
            first = 0 if first[0] is None else first[0]
        if isinstance(value, list) and isinstance(first, dict):
            loaders[name] = partial(_convert_records, value, options)
        elif _is_complex(first) or first == [] or isinstance(first, int | float):
            loaders[name] = partial(_convert_lists, value)
    return loaders


def _is_complex(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"real", "imag"}


def _convert_lists(value: Any) -> Matrix:
    try:
        if _is_complex(value):
            return Matrix(np.array(value["real"], float) + 1j * np.array(value["imag"], float))
        return Matrix(np.array(value, float))
    except (ValueError, TypeError):
        raise FileError("its lists must hold only numbers, in rows of equal length") from None


def _convert_records(records: list[dict[str, Any]], options: ReadOptions) -> Table:
    names, rows = flatten_records(records)
    table = convert_grid(rows, replace(options, decimal=options.decimal or "."), Row(0, [*names]))
    return replace(table, notes=("header from the keys", *table.notes[1:]))

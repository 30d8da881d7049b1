"""Spreadsheets. Each sheet is a variable, whose layout is detected like that of a text file."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steadysvd._utils import extras
from steadysvd._utils.isolation import run_isolated
from steadysvd._utils.storage import open_zip
from steadysvd.formats.cells import Cell, Row, is_number
from steadysvd.formats.grid import convert_grid
from steadysvd.formats.matrix import ReadOptions, Table

SUFFIXES = ".xlsx .xlsm .xlsb .xls .ods"


class Sheet(NamedTuple):
    """The rows of a sheet that have any cells. Calling it converts them to a table."""

    rows: list[Row]
    is_visible: bool
    options: ReadOptions

    @property
    def priority(self) -> tuple[bool, bool]:
        """Whether it is visible, and has two rows of two numbers, whatever its other cells."""
        rows = (row for row in self.rows if sum(map(is_number, row.cells)) > 1)
        return self.is_visible, bool(next(rows, None) and next(rows, None))

    def __call__(self) -> Table:
        # Our own sheets store numeric column names as text, above numbers stored as numbers.
        first, second, *_ = [*self.rows[:2], Row(0, [])]
        names = first.get_cells(j for j, cell in enumerate(second.cells) if isinstance(cell, float))
        are_text = bool(names) and all(isinstance(name, str) and is_number(name) for name in names)
        header = (are_text or None) if self.options.header is None else self.options.header
        return convert_grid(self.rows, replace(self.options, header=header))


def read_sheets(path: Path, options: ReadOptions) -> dict[str, Any]:
    """Return the sheets that have any cells."""
    with extras.require_extra("files", "reading a spreadsheet"):
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

    def parse_workbook() -> dict[str, Sheet]:
        with path.open("rb") as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        sheets = {}
        for sheet in workbook.sheets_metadata:
            grid = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            rows = (Row(line, list(map(_convert_cell, row))) for line, row in enumerate(grid, 1))
            if retained := [row for row in rows if row.width]:
                sheets[sheet.name] = Sheet(
                    retained, sheet.visible == SheetVisibleEnum.Visible, options
                )
        return sheets

    # open_zip rejects a truncated file and a decompression bomb.
    with path.open("rb") as file, open_zip(path) if file.read(2) == b"PK" else nullcontext():
        return run_isolated(parse_workbook, path)


def _convert_cell(value: Any) -> Cell:
    is_numeric = isinstance(value, float | int)
    return float(value) if is_numeric else str(value).strip().removesuffix(" 00:00:00")


def write_sheets(stream: Any, tables: Mapping[str, Table]) -> None:
    with extras.require_extra("files", "writing a spreadsheet"):
        from openpyxl import Workbook
        from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def create_cell(sheet: Any, value: Any) -> Any:
        # The type is explicit: openpyxl would store "=..." as a formula, and round a float.
        if isinstance(value, np.floating) and not np.isfinite(value):
            return None
        text = value if isinstance(value, str) else str(value.item()).strip("()")
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", text))
        cell.data_type = "s" if isinstance(value, str | np.complexfloating) else "n"
        return cell

    workbook = Workbook(write_only=True)
    for name, table in tables.items():
        sheet = workbook.create_sheet(name[:31])
        rows = zip(*table.get_columns(), strict=True)
        for row in chain([table.names] if table.names else [], rows):
            sheet.append([create_cell(sheet, value) for value in row])
    workbook.save(stream)

"""Cells and rows, and the notations for a number: separators, signs, currency, complex."""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import inf, nan
from typing import NamedTuple

#: Text from a file, or a number that a spreadsheet has already parsed.
type Cell = str | float

_MARKERS = (
    r"NA N/A N.A. #N/A #NA #NV <NA> NaN -NaN null None missing nil n.d. n/d BDL \N ? . .. ... "
    "- -- \u2013 \u2014 #DIV/0! #VALUE! #NUM! #REF! #NAME? #NULL!"
)
MISSING = frozenset(["", *f"{_MARKERS} {_MARKERS.lower()} {_MARKERS.upper()}".split()])

_KEYWORDS = {"true": 1.0, "false": 0.0, "inf": inf, "infinity": inf, "\u221e": inf}
_MAX_CHARACTERS = 800  # the exact decimal expansion of a double has up to 767 digits
_TO_ASCII = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_TO_ASCII |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width forms
_SYMBOL = r"(?:(?:US|R|A|C)?[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY)"
_CURRENCY = re.compile(rf"^(\(?[+-]?) ?{_SYMBOL} *| *{_SYMBOL}(\)?)$")
_SIMPLE_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d{1,3})?")
_IMAGINARY_UNIT = re.compile(r"\*?(?:im|[ijI])$")
_COMPLEX_SEPARATOR = re.compile(r"(?<=[\d.fnN]) ?(?=[+-])")
_REAL_PATTERNS = {
    decimal: re.compile(
        rf"(?P<sign>[+-]?) ?(?=[{decimal}]?\d)"
        rf"(?P<integer>[1-9]\d{{0,2}}(?P<group>[{group} '])(?:\d{{2,3}}(?P=group))*\d{{3}}|\d*)"
        rf"(?:[{decimal}](?P<fraction>\d*))?(?<!,)(?:[eEdD](?P<exponent>[+-]?\d{{1,4}}))?"
        r"(?P<trailing_sign>-?)(?P<percent> ?%)?"
    )
    for decimal, group in (".,", ",.")
}


class Row(NamedTuple):
    """The cells of one record, and the number of the line on which it starts."""

    line: int
    cells: list[Cell]

    def get_cell(self, index: int) -> Cell:
        return self.cells[index] if index < len(self.cells) else ""

    def get_cells(self, indices: Iterable[int]) -> list[Cell]:
        return [self.cells[j] if j < len(self.cells) else "" for j in indices]

    def get_numbers(self, indices: Iterable[int]) -> list[float]:
        """Return the values of the cells that are numbers, each read by its own separator."""
        cells = filter(is_number, self.get_cells(indices))
        values = (parse_cell(cell, "," if "," in str(cell) else ".") for cell in cells)
        return [value if isinstance(value, float) else nan for value in values]

    @property
    def filled_indices(self) -> list[int]:
        return [j for j, cell in enumerate(self.cells) if cell != ""]

    @property
    def width(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next((j for j in range(len(self.cells), 0, -1) if self.cells[j - 1] != ""), 0)


def parse_cell(cell: Cell, decimal: str) -> float | complex | None:
    """Return the value of ``cell`` for a decimal separator: NaN if missing, None if text."""
    if not isinstance(cell, str):
        return cell
    if decimal == "." and _SIMPLE_NUMBER.fullmatch(cell):
        return float(cell)
    if cell in MISSING:
        return nan
    if len(cell) > _MAX_CHARACTERS:
        return None
    text = cell if cell.isascii() else cell.translate(_TO_ASCII)
    text, has_currency = _CURRENCY.subn(r"\1\2", text, count=1)
    if has_currency and text.rstrip("? ") == "-":
        return 0.0  # Excel's accounting format
    is_enclosed = text[:1] == "(" and text[-1] == ")"
    text = text[1:-1] if is_enclosed else text
    if (value := _parse_real(text, decimal)) is not None:
        return -abs(value) if is_enclosed else value
    if unit := _IMAGINARY_UNIT.search(text):
        parts = _COMPLEX_SEPARATOR.split(text[: unit.start()])
        real, imaginary = [0.0, *(_parse_real(part, decimal) for part in parts)][-2:]
        if len(parts) <= 2 and real is not None and imaginary is not None:
            return complex(real, imaginary)
    return None


def _parse_real(text: str, decimal: str) -> float | None:
    if not (match := _REAL_PATTERNS[decimal].fullmatch(text)):
        value = _KEYWORDS.get(text.lower().lstrip("+-"))
        return -value if value and text[0] == "-" else value
    sign = match["sign"] + match["trailing_sign"]
    if len(sign) > 1 or re.fullmatch(r"\d+[dD]\d+", text):  # 3D7 is a name, 3.0D7 is Fortran
        return None
    integer = match["integer"].replace(match["group"] or " ", "")
    exponent = int(match["exponent"] or 0) - 2 * bool(match["percent"])
    return float(f"{sign}{integer}.{match['fraction'] or ''}e{exponent}")


@lru_cache(1 << 15)  # layout detection classifies the same cells many times
def is_number(cell: Cell) -> bool:
    """Return whether ``cell`` is a number for either decimal separator."""
    is_valid = parse_cell(cell, ".") is not None or parse_cell(cell, ",") is not None
    return is_valid and cell not in MISSING


def is_text(cell: Cell) -> bool:
    return cell not in MISSING and not is_number(cell)


def is_integer(cell: Cell) -> bool:
    return format_cell(cell).removeprefix("-").isdecimal()


def format_cell(cell: Cell) -> str:
    """Return ``cell`` as a label, without the apostrophe that escapes a spreadsheet formula."""
    if not isinstance(cell, str):
        return str(cell).removesuffix(".0")
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell

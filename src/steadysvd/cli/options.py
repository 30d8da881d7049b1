"""Options that commands share, and the checks on output paths that run before any work.

Cyclopts rounds ``2.7`` to an integer and accepts ``nan``, so numbers have converters of their own.
"""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter, Token

from steadysvd import formats
from steadysvd.formats.writers import SUFFIXES
from steadysvd.plot.canvas import PLOT_SUFFIXES, require_matplotlib


def parse_integer(_: Any, tokens: Sequence[Token]) -> int:
    try:
        return int(tokens[0].value)
    except ValueError:
        raise ValueError("it must be an integer") from None


def parse_real(_: Any, tokens: Sequence[Token]) -> float:
    try:
        value = float(tokens[0].value)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise ValueError("it must be a number")
    return value


Integer = Annotated[int, Parameter(converter=parse_integer)]
OptionalInteger = Annotated[int | None, Parameter(converter=parse_integer)]
Real = Annotated[float, Parameter(converter=parse_real)]
OptionalReal = Annotated[float | None, Parameter(converter=parse_real)]
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]

Json = Annotated[Flag, Parameter(name="--json", help="Print one JSON object, not a summary.")]
Output = Annotated[
    Path | None,
    Parameter(name=["--output", "-o"], help="Write the result, in the format of this suffix."),
]
Plot = Annotated[
    Path | None, Parameter(name="--plot", help="Draw the result: .png, .svg, .pdf or .jpg.")
]

#: Declare it as ``reading: Reading = DEFAULT_READ_OPTIONS`` and pass it to ``formats.read_matrix``.
Reading = Annotated[formats.ReadOptions, Parameter(name="*", group=Group("Reading files"))]
DEFAULT_READ_OPTIONS = formats.DEFAULT_READ_OPTIONS


def check_output_path(
    path: Path | None, inputs: Iterable[Path | None], suffixes: Collection[str] | None = None
) -> None:
    """Raise if ``path`` has none of ``suffixes``, cannot be written, or is an input."""
    if path is None:
        return
    if suffixes is not None and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the name must end in one of {', '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ValueError(f"{path}: there is no directory {path.parent}")
    if path.is_dir():
        raise ValueError(f"{path}: this is a directory; name a file")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"{path}: no permission to write there")
    if path.exists() and any(p and p.exists() and path.samefile(p) for p in inputs):
        raise ValueError(f"{path}: this is an input, and is never overwritten; choose another name")


def check_output(
    path: Path | None, inputs: Collection[Path | None], names: Collection[str] = ()
) -> None:
    """Check every file that writing the arrays called ``names`` to ``path`` would create."""
    if path is not None:
        for destination in formats.get_output_paths(path, names):
            check_output_path(destination, inputs)


def check_archive(
    path: Path | None,
    inputs: Iterable[Path | None],
    default_suffix: str,
    other_suffixes: Collection[str] = (),
) -> None:
    """Check the path of one of our archives. Its suffix must not name another format."""
    check_output_path(path, inputs)
    suffix = path.suffix.lower() if path else ""
    if suffix in (*SUFFIXES, *PLOT_SUFFIXES, ".gif") and suffix not in (".npz", *other_suffixes):
        raise ValueError(
            f"{path}: this is not written as {suffix}; end the name in {default_suffix}"
        )


def check_plot(path: Path | None, inputs: Iterable[Path | None]) -> None:
    """Check the path given to ``--plot``, and that Matplotlib is installed."""
    check_output_path(path, inputs, PLOT_SUFFIXES)
    if path is not None:
        require_matplotlib()

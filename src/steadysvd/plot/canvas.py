"""Helpers for every plot: axes, colours, label escaping and saving."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd._core.validation import as_numeric_array
from steadysvd._utils import extras
from steadysvd._utils.arrays import Array
from steadysvd._utils.storage import PathLike, open_buffered

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")

#: Colours that remain distinct with colour-vision deficiency.
CANONICAL_COLOR, RAW_COLOR, DATA_COLOR = "#0072b2", "#d55e00", "#8c8c8c"

_DEFAULT_SIZE = (7.0, 4.5)


def require_matplotlib() -> None:
    with extras.require_extra("plot", "plotting"):
        import matplotlib  # noqa: F401


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.figure(figsize=_DEFAULT_SIZE, layout="constrained").add_subplot()


@contextmanager
def open_figure(path: PathLike, size: tuple[float, float] = _DEFAULT_SIZE) -> Iterator[Figure]:
    """Yield a figure that needs no display, and save it to ``path`` when the block ends."""
    require_matplotlib()
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    yield figure
    with open_buffered(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=150)


def escape_label(label: object) -> str:
    """Escape a user's label, so that Matplotlib does not parse it as mathtext."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text.replace("$", r"\$")


def as_real_array(values: Any, name: str) -> Array:
    """Convert ``values`` to a float64 array. A tensor is detached and copied to the host."""
    if hasattr(values, "detach"):
        values = values.detach()
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values * 1.0, np.nan)
    array = as_numeric_array(values, name)
    if array.dtype.kind == "c":
        raise TypeError(f"{name} must hold real numbers to be drawn, not {array.dtype}")
    return array.astype(float, copy=False)

"""xarray input: the first dimension holds the observations, and the others the variables."""

import math
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import is_instance

COMPONENT_DIMENSION = "component"


class Axes(NamedTuple):
    """Some dimensions of a ``DataArray``, with the coordinates that depend on no others."""

    sizes: dict[Any, int]
    coords: Any


def is_data_array(x: Any) -> bool:
    return is_instance(x, "xarray", "DataArray") or is_instance(x, "xarray", "Dataset")


def flatten_data_array(x: Any, name: str) -> tuple[Any, Any, Any]:
    """Return the values as a matrix, with its row labels and its column labels."""
    import pandas as pd

    if is_instance(x, "xarray", "Dataset"):
        raise TypeError(f"{name} is a Dataset: select one variable, or call to_stacked_array")
    if x.ndim < 2:
        return x.data, None, None
    rows, *levels = map(x.get_index, x.dims)
    if len(levels) == 1:
        return x.data, rows, levels[0]
    values = x.data.reshape(len(rows), math.prod(x.shape[1:]))
    return values, rows, pd.MultiIndex.from_product(levels)


def get_variable_axes(x: Any) -> Axes | None:
    """Return the dimensions after the first, or None if ``x`` is not a ``DataArray``."""
    return _select_axes(x, x.dims[1:]) if is_data_array(x) else None


def label_rows(values: Any, x: Any, axes: Axes | None = None) -> Any:
    """If ``x`` is a ``DataArray``, return ``values`` as one with the same first dimension.

    The columns become ``axes`` or, by default, components numbered from 1.
    """
    if not is_data_array(x):
        return values
    import xarray

    if axes is None:
        numbers = np.arange(1, values.shape[1] + 1)
        axes = Axes({COMPONENT_DIMENSION: len(numbers)}, {COMPONENT_DIMENSION: numbers})
    rows = _select_axes(x, x.dims[:1])
    sizes = rows.sizes | axes.sizes
    labelled = xarray.DataArray(values.reshape(*sizes.values()), rows.coords, tuple(sizes))
    return labelled.assign_coords(axes.coords)


def _select_axes(x: Any, dimensions: tuple[Any, ...]) -> Axes:
    other_dimensions = [dimension for dimension in x.dims if dimension not in dimensions]
    coords = x.coords.to_dataset().drop_dims(other_dimensions, errors="ignore").coords
    return Axes({dimension: x.sizes[dimension] for dimension in dimensions}, coords)

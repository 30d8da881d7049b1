"""How much each variable takes part in each component."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd._core.options import validate_integer
from steadysvd._utils.arrays import Array
from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: How many components are drawn unless the user chooses.
DEFAULT_COMPONENT_COUNT = 3
_MAX_BARS = 30
_TICK_COUNT = 12
_COLORS = (
    canvas.CANONICAL_COLOR,
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    canvas.RAW_COLOR,
    canvas.DATA_COLOR,
)


def loadings(
    model: Any,
    *,
    components: int | Sequence[int] | None = None,
    labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the loadings of a few components: as bars, or for many variables as lines.

    Parameters
    ----------
    model
        A fitted ``PCA`` or ``CCA``, the result of ``svd``, or an array with a component to a row.
    components
        The component or components to draw, counted from 1. By default, the first three.
    labels
        The variables' names. By default, those of the DataFrame that was fitted.
    ax
        The axes to draw on, or None for a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If ``model`` is not fitted or is complex, or ``components`` or ``labels`` do not fit it.

    Examples
    --------
    >>> ss.plot.loadings(ss.PCA(1).fit([[0, 0], [3, 4]])).get_ylabel()
    'loading'
    """
    boundary, prefix = None, get_component_prefix(model)
    if hasattr(model, "x_cross_loadings_"):
        frame, boundary, prefix = model.summary().loadings, len(model.x_loadings_), "CC"
        rows = canvas.as_real_array(frame.to_numpy().T, "model")
        fitted_labels = [
            f"{side}{label}" if isinstance(label, int) else label for side, label in frame.index
        ]
        labels = fitted_labels if labels is None else labels
    else:
        rows = get_components(model)
    indices = select_component_indices(components, len(rows), DEFAULT_COMPONENT_COUNT)
    names = get_variable_names(model, labels, rows.shape[1])
    return draw_loadings(ax, rows[indices], names, [f"{prefix}{i + 1}" for i in indices], boundary)


def draw_loadings(
    ax: Axes | None,
    rows: Array,
    variables: Sequence[object],
    names: Sequence[str],
    boundary: int | None = None,
) -> Axes:
    """Draw one component for each of ``rows``, and a dividing line before ``boundary``."""
    ax = canvas.get_or_create_axes(ax)
    positions, width = np.arange(len(variables)), 0.8 / len(rows)
    as_bars = len(variables) <= _MAX_BARS
    for i, (row, name) in enumerate(zip(rows, names, strict=True)):
        color = _COLORS[i % len(_COLORS)]
        if as_bars:
            ax.bar(positions + (i + 0.5) * width - 0.4, row, width, color=color, label=name)
        else:
            ax.plot(positions, row, color=color, lw=1, label=name)
    ticks = positions if as_bars else positions[:: len(positions) // _TICK_COUNT]
    ax.set_xticks(ticks, [format_short_label(variables[j]) for j in ticks], rotation=45, ha="right")
    ax.axhline(0, color="black", lw=0.6)
    if boundary is not None:
        ax.axvline(boundary - 0.5, color=canvas.DATA_COLOR, ls="--", lw=1)
    ax.set_ylabel("loading")
    ax.legend(frameon=False, ncols=min(len(rows), 6), loc="lower left", bbox_to_anchor=(0, 1))
    return ax


def get_component_prefix(model: Any) -> str:
    if getattr(model, "rotation", None):
        return "RC"
    return "PC" if hasattr(model, "noise_variance_") else "component "


def get_components(model: Any) -> Array:
    """Return the components of an estimator or an SVD, one to a row."""
    if hasattr(model, "fit") and not hasattr(model, "components_"):
        raise ValueError(f"model: this {type(model).__name__} has no fitted components")
    vectors = getattr(model, "components_", getattr(model, "Vh", model))
    rows = np.atleast_2d(canvas.as_real_array(vectors, "model"))
    if rows.ndim != 2 or not rows.size:
        raise ValueError(f"model must have a component to a row, but its shape is {rows.shape}")
    return rows


def select_component_indices(components: Any, count: int, default: int) -> list[int]:
    """Return the indices of the components that the user counts from 1."""
    if components is None:
        return list(range(min(count, default)))
    numbers = [validate_integer(n, "components") for n in np.atleast_1d(components)]
    if not numbers or max(numbers) > count:
        raise ValueError(f"components must lie between 1 and {count}, not {components}")
    return [n - 1 for n in numbers]


def get_variable_names(model: Any, labels: Any, count: int) -> list[object]:
    names = list(getattr(model, "feature_names_in_", range(count)) if labels is None else labels)
    if len(names) != count:
        raise ValueError(f"labels has {len(names)} names, but there are {count} variables")
    return names


def format_short_label(label: object, max_length: int = 24) -> str:
    text = str(label)
    return canvas.escape_label(text if len(text) <= max_length else text[: max_length - 3] + "...")

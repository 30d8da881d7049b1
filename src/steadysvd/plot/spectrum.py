"""The singular values, or the variance that each component explains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd._core.results import SVD
from steadysvd._utils.arrays import Array
from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Values that span more than this ratio are drawn on a logarithmic scale.
_LOG_SCALE_RATIO = 1e3
_MAX_MARKERS = 60


def spectrum(source: Any, *, log: bool | None = None, ax: Axes | None = None) -> Axes:
    """Draw singular values or explained variance against the component's number.

    Parameters
    ----------
    source
        Singular values; the result of ``svd``, whose margins and fragile components are drawn
        too; or a fitted estimator. A batch is drawn as its median and its range.
    log
        Use a logarithmic scale. By default it is used when the values span over three decades.
    ax
        The axes to draw on, or None for a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    ValueError
        If the estimator is not fitted, or ``source`` has no finite values.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.plot.spectrum([1e4, 10.0, 1.0]).get_yscale()
    'log'
    """
    values, quantity = _extract_values(source)
    ax = canvas.get_or_create_axes(ax)
    component_numbers = np.arange(1, values.shape[-1] + 1)
    marker = "o" if len(component_numbers) <= _MAX_MARKERS else None
    medians = np.median(values, axis=0)
    label = quantity if len(values) == 1 else f"median of {len(values):,} matrices"
    ax.plot(component_numbers, medians, color=canvas.CANONICAL_COLOR, marker=marker, label=label)
    if len(values) > 1:
        low, high = values.min(axis=0), values.max(axis=0)
        ax.fill_between(
            component_numbers,
            low,
            high,
            color=canvas.CANONICAL_COLOR,
            alpha=0.2,
            lw=0,
            label="range",
        )
    elif isinstance(source, SVD) and len(component_numbers):
        _draw_margins(ax, source, component_numbers, medians)
    elif hasattr(source, "explained_variance_ratio_"):
        ax.plot(
            component_numbers,
            medians.cumsum(),
            color=canvas.DATA_COLOR,
            marker=marker,
            label="cumulative",
        )
        ax.yaxis.set_major_formatter("{x:.0%}")
        log = bool(log)
    positive = medians[medians > 0]
    if log is None:
        log = len(positive) > 0 and positive.max() / _LOG_SCALE_RATIO > positive.min()
    if log:
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.set_ylim(bottom=min(0, values.min(initial=0)))
    ax.set(xlabel="component", ylabel=quantity)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    if len(ax.get_legend_handles_labels()[1]) > 1:
        ax.legend(frameon=False)
    return ax


def _extract_values(source: Any) -> tuple[Array, str]:
    """Return one row of values for each matrix whose values are finite, and the axis label."""
    quantity = "singular value"
    if hasattr(source, "explained_variance_ratio_"):
        source, quantity = source.explained_variance_ratio_, "explained variance ratio"
    elif hasattr(source, "correlations_"):
        source, quantity = source.correlations_, "canonical correlation"
    elif hasattr(source, "fit"):
        if not hasattr(source, "singular_values_"):
            raise ValueError(f"source: this {type(source).__name__} is not fitted")
        source = source.singular_values_
    elif hasattr(source, "Vh"):
        source = source.S
    values = np.atleast_2d(canvas.as_real_array(source, "source"))
    values = values.reshape(int(np.prod(values.shape[:-1])), values.shape[-1])
    values = values[np.isfinite(values).all(axis=1)]
    if not len(values):
        raise ValueError("source has no finite values to draw")
    return values, quantity


def _draw_margins(ax: Axes, result: SVD, component_numbers: Array, values: Array) -> None:
    if (diagnostics := getattr(result, "diagnostics", None)) is None:
        return
    margins = np.minimum(diagnostics.margin.ravel(), 1) * values[0]
    ax.plot(
        component_numbers, margins, ".", color=canvas.DATA_COLOR, label="margin, in the same units"
    )
    if (fragile := diagnostics.fragile.ravel()).any():
        ax.plot(
            component_numbers[fragile],
            values[fragile],
            "x",
            color=canvas.RAW_COLOR,
            ms=10,
            label="fragile",
        )

"""Rows as points and variables as arrows, in the plane of two components."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd.plot import canvas
from steadysvd.plot.loadings import (
    format_short_label,
    get_component_prefix,
    get_components,
    get_variable_names,
    select_component_indices,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ARROWS = 20
_MAX_LABELLED_POINTS = 60
#: More points than this are drawn as an image, to keep a PDF or SVG small.
_MAX_VECTOR_POINTS = 5000


def biplot(
    model: Any,
    X: Any = None,
    *,
    components: Sequence[int] = (1, 2),
    labels: Sequence[object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the scores of some rows, and an arrow for each variable.

    An arrow is the variable's loadings times the components' standard deviations, so angles
    between arrows suggest correlations. Among points, all arrows are stretched by one factor.
    Of many variables, only the 20 with the longest arrows are drawn.

    Parameters
    ----------
    model
        A fitted ``PCA``.
    X
        The rows to draw; a DataFrame's index names them. Without it only the arrows are drawn.
    components
        The two components, counted from 1.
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
        If ``model`` is not a fitted real PCA with both of these components.

    Examples
    --------
    >>> x = [[0, 0, 1], [1, 2, 0], [3, 1, 1], [4, 4, 3]]
    >>> ss.plot.biplot(ss.PCA(2).fit(x), x).get_xlabel()[:3]
    'PC1'
    """
    if not hasattr(model, "explained_variance_"):
        raise ValueError(f"model must be a fitted PCA, and this {type(model).__name__} is not")
    rows = get_components(model)
    if len(rows) < 2:
        raise ValueError("a biplot needs two components, and the model has one")
    if len(plane := select_component_indices(components, len(rows), 2)) != 2:
        raise ValueError(f"components must be a pair, such as (1, 2), not {components}")
    arrows = rows[plane].T * np.sqrt(model.explained_variance_[plane])
    scores = np.empty((0, 2)) if X is None else np.asarray(model.transform(X))[:, plane]
    index = X.index if hasattr(X, "iloc") and type(X.index).__name__ != "RangeIndex" else None
    variables = get_variable_names(model, labels, len(arrows))
    ratios, prefix = model.explained_variance_ratio_, get_component_prefix(model)
    titles = [format_axis_title(f"{prefix}{i + 1}", ratios[i]) for i in plane]
    return draw_biplot(ax, scores, index, arrows, variables, titles)


def format_axis_title(name: str, variance_ratio: float) -> str:
    return f"{name} ({variance_ratio:.1%} of variance)"


def draw_biplot(
    ax: Axes | None,
    scores: Array,
    rows: Sequence[object] | None,
    arrows: Array,
    variables: Sequence[object],
    titles: Sequence[str],
) -> Axes:
    """Draw ``scores`` and ``arrows``, of two columns each, labelled ``rows`` and ``variables``."""
    ax = canvas.get_or_create_axes(ax)
    is_dense = len(scores) > _MAX_VECTOR_POINTS
    ax.plot(*scores.T, ".", color=canvas.DATA_COLOR, ms=1 if is_dense else 5, rasterized=is_dense)
    if rows is not None and len(scores) <= _MAX_LABELLED_POINTS:
        for row, point in zip(rows, scores, strict=True):
            ax.annotate(
                format_short_label(row),
                point,
                (3, 2),
                textcoords="offset points",
                size=7,
                alpha=0.7,
            )

    lengths = np.hypot(*arrows.T)
    if len(scores) and lengths.any() and (radius := np.quantile(np.hypot(*scores.T), 0.95)):
        arrows = arrows * (radius / lengths.max())
    for j in np.sort(np.argsort(-lengths, kind="stable")[:_MAX_ARROWS]):
        x, y = tip = tuple(arrows[j])
        style = {"arrowstyle": "->", "color": canvas.CANONICAL_COLOR, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tip, (0, 0), arrowprops=style)
        ha, va = "left" if x >= 0 else "right", "bottom" if y >= 0 else "top"
        ax.text(
            x,
            y,
            format_short_label(variables[j]),
            color=canvas.CANONICAL_COLOR,
            ha=ha,
            va=va,
            weight="bold",
        )
    ax.update_datalim(np.vstack([1.2 * arrows, [0, 0]]))
    ax.autoscale_view()
    for line in ax.axhline, ax.axvline:
        line(0, color=canvas.DATA_COLOR, lw=0.5)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    ax.set_aspect("equal", "datalim")
    return ax

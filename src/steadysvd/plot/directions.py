"""Data vectors in the plane, with a solver's raw singular vectors and the canonical ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

import steadysvd as ss
from steadysvd._utils.arrays import Array
from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.singular_vectors import Axes

_MAX_VECTORS = 2000


def directions(a: Any, *, raw: Any = None, k: int = 1, ax: Axes | None = None) -> Axes:
    """Draw 2-D data as thin lines, a solver's direction dashed, and the canonical one solid.

    Parameters
    ----------
    a
        A real matrix with two columns, whose rows are drawn, or with two rows, whose columns are.
    raw
        The factors ``U, S, Vh`` of ``a`` from another solver. The default is NumPy's.
    k
        The number of components to draw, 1 or 2.
    ax
        The axes to draw on, or None for a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    ValueError
        If ``a`` has neither two columns nor two rows, or ``raw`` does not match it.
    TypeError
        If ``a`` is not real.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ax = ss.plot.directions([[3.0, 4.0], [1.0, 2.0], [2.0, 2.0]])
    >>> [line.get_label() for line in ax.lines]
    ['data', 'steadysvd', 'raw solver']
    """
    data = canvas.as_real_array(a, "a")
    if data.ndim != 2 or 2 not in data.shape or not data.size:
        raise ValueError(f"a must have two columns or two rows, not shape {data.shape}")
    canonical = ss.svd(data, k=k)
    raw = np.linalg.svd(data, full_matrices=False) if raw is None else raw
    vectors_are_rows = data.shape[1] == 2
    vectors = data if vectors_are_rows else data.T
    lengths = np.hypot(*vectors.T).max() * np.maximum(canonical.S / (canonical.S[0] or 1), 0.25)

    ax = canvas.get_or_create_axes(ax)
    sampled_vectors = vectors[:: -(-len(vectors) // _MAX_VECTORS)]
    _draw_vectors(ax, sampled_vectors, color=canvas.DATA_COLOR, lw=0.6, alpha=0.6, label="data")
    for factors, style in (
        (canonical, {"color": canvas.CANONICAL_COLOR, "lw": 3.5, "label": "steadysvd"}),
        (raw, {"color": canvas.RAW_COLOR, "lw": 2, "ls": "--", "label": "raw solver"}),
    ):
        u, _, vh = (canvas.as_real_array(factor, "raw") for factor in factors)
        singular_vectors = (vh if vectors_are_rows else u.T)[:k]
        if singular_vectors.shape != (k, 2):
            raise ValueError(f"raw must be the factors U, S, Vh of a, with {k} or more components")
        _draw_vectors(
            ax, singular_vectors * lengths[:, None], marker="o", markevery=(1, 3), **style
        )
    names = list(getattr(a, "columns" if vectors_are_rows else "index", "xy"))
    ax.set(xlabel=canvas.escape_label(names[0]), ylabel=canvas.escape_label(names[1]))
    ax.set_aspect("equal", adjustable="datalim")
    ax.legend(frameon=False)
    return ax


def _draw_vectors(ax: Axes, endpoints: Array, **style: Any) -> None:
    """Draw lines from the origin, as one path with NaN separators."""
    points = np.stack(
        [np.zeros_like(endpoints), endpoints, np.full_like(endpoints, np.nan)], axis=1
    )
    ax.plot(*points.reshape(-1, 2).T, **style)

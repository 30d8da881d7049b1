"""The entries of one component's vector, frame by frame or window by window."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd._core.factors import Factors
from steadysvd._core.options import validate_integer
from steadysvd._core.validation import as_matrices, is_instance
from steadysvd._utils.arrays import Array
from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: One for each colour of Matplotlib's cycle. Of more entries, the largest are drawn.
_MAX_LINES = 10
_MAX_TICKS = 6


def tracks(source: Any, *, component: int = 0, raw: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each entry of one component's vector as a line, and mark where it really turned.

    Parameters
    ----------
    source : tuple, RollingPCA or array_like
        The result of ``track`` or ``rolling_pca``, or any factors ``U, S, Vh`` of a sequence of
        frames. An array of frames is drawn twice: as NumPy decomposes it, and tracked.
    component : int
        Which component, counted from 0. Its vector is that of ``V``, or of ``U`` for wide
        frames. Of complex vectors the real part is drawn.
    raw : tuple, optional
        Factors of the same frames from another solver, to draw dashed behind.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on, or None for a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If ``source`` is not one sequence of frames, or has no such ``component``.

    Examples
    --------
    >>> tracks([[[3.0, t], [0.0, 1.0]] for t in (0, 1, 2)]).get_xlabel()
    'frame'
    """
    component = validate_integer(component, "component", minimum=0)
    is_rolling = hasattr(source, "components")
    if not is_rolling and not isinstance(source, tuple):
        from steadysvd.tracking import track

        frames = as_matrices(source, "source")
        source = track(frames)
        raw = np.linalg.svd(frames, full_matrices=False) if raw is None else raw
    vectors = _get_vectors(source, component, "source")
    raw_vectors = None if raw is None else _get_vectors(raw, component, "raw")
    if raw_vectors is not None and raw_vectors.shape != vectors.shape:
        raise ValueError("raw must be the factors of the same frames as source")

    ax = canvas.get_or_create_axes(ax)
    positions = _get_x_positions(ax, source.index) if is_rolling else np.arange(len(vectors))
    labels = getattr(source, "columns", None)
    shown = np.sort(np.argsort(-np.abs(vectors).sum(axis=0), stable=True)[:_MAX_LINES])
    marker = "o" if len(positions) == 1 else None
    handles, names = [], []
    for colour, entry in enumerate(shown):
        style: dict[str, Any] = {"color": f"C{colour}", "marker": marker}
        handles += ax.plot(positions, vectors[:, entry].real, lw=1.6, zorder=3, **style)
        names.append(f"entry {entry + 1}" if labels is None else canvas.escape_label(labels[entry]))
        if raw_vectors is not None:
            ax.plot(positions, raw_vectors[:, entry].real, lw=0.8, ls="--", alpha=0.45, **style)
    if raw_vectors is not None:
        handles += ax.plot([], [], color=canvas.DATA_COLOR, lw=0.8, ls="--")
        names.append("raw solver")
    if hasattr(source, "turned") and (turned := source.turned[:, component]).any():
        marks = positions[turned], np.full(turned.sum(), 0.98)
        handles += ax.plot(*marks, "kv", ms=5, transform=ax.get_xaxis_transform(), zorder=4)
        names.append("turned")

    y_label = (
        f"loading on PC{component + 1}" if is_rolling else f"vector of component {component + 1}"
    )
    ax.set_ylabel(f"{y_label}, real part" if vectors.dtype.kind == "c" else y_label)
    ax.set_xlabel("last row of the window" if is_rolling else "frame")
    ax.margins(x=0.01, y=0.08)
    title = f"{len(shown)} of {vectors.shape[1]:,}" if len(shown) < vectors.shape[1] else None
    ax.legend(
        handles,
        names,
        title=title,
        frameon=False,
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    return ax


def _get_vectors(source: Any, component: int, name: str) -> Array:
    """Return one row for each frame."""
    if hasattr(source, "components"):
        rows = source.components
    elif isinstance(source, tuple | list) and len(source) == 3:
        U, Vh = as_matrices(source[0], name), as_matrices(source[2], name)
        rows = Factors.from_svd(U, source[1], Vh).short_vectors
    else:
        raise TypeError(f"{name} must be the factors U, S, Vh of a sequence of frames")
    if rows.ndim != 3 or not len(rows):
        raise ValueError(
            f"{name} must hold one sequence of frames, but its batch has shape {rows.shape[:-2]}"
        )
    if component >= rows.shape[1]:
        raise ValueError(f"component is {component}, but {name} has only {rows.shape[1]}")
    return rows[:, component]


def _get_x_positions(ax: Axes, index: Any) -> Array:
    """Return each window's position. Labels that are neither dates nor numbers become ticks."""
    if is_instance(index, "pandas", "PeriodIndex"):
        index = index.to_timestamp()
    if index.dtype.kind == "M":
        from matplotlib import dates

        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return index.tz_localize(None).to_numpy()
    if index.dtype.kind in "iuf" and (index[1:] > index[:-1]).all():
        return np.asarray(index)
    ticks = np.unique(np.linspace(0, len(index) - 1, _MAX_TICKS).round().astype(int))
    ax.set_xticks(ticks, [canvas.escape_label(index[tick]) for tick in ticks], fontsize="small")
    return np.arange(len(index))

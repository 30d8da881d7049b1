"""Eigenvalues: in the complex plane or, if all are real, in order."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LARGE_MARKERS = 500


def eigenvalues(source: Any, *, ax: Axes | None = None) -> Axes:
    """Draw eigenvalues in the complex plane or, if all are real, against their index.

    Parameters
    ----------
    source
        An array of eigenvalues, or the result of ``eig`` or ``eigh``.
    ax
        The axes to draw on, or None for a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    TypeError
        If ``source`` does not hold numbers.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.plot.eigenvalues(ss.eig([[0.0, -2.0], [2.0, 0.0]])).get_ylabel()
    'imaginary part'
    """
    values = np.atleast_1d(getattr(source, "eigenvalues", source))
    real, imaginary = (canvas.as_real_array(part, "source") for part in (values.real, values.imag))
    ax, is_dense = canvas.get_or_create_axes(ax), values.size > _MAX_LARGE_MARKERS
    ax.axhline(0, color=canvas.DATA_COLOR, lw=0.5)
    if imaginary.any():
        x, y = real, imaginary
        ax.axvline(0, color=canvas.DATA_COLOR, lw=0.5)
        ax.set(xlabel="real part", ylabel="imaginary part")
    else:
        x, y = np.broadcast_arrays(np.arange(1, values.shape[-1] + 1), real)
        ax.set(xlabel="number", ylabel="eigenvalue")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.plot(
        x.ravel(),
        y.ravel(),
        "o",
        color=canvas.CANONICAL_COLOR,
        ms=1 if is_dense else 5,
        rasterized=is_dense,
    )
    return ax

"""An image beside its approximations of several ranks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from steadysvd.image import Compressed

_PANEL_GAP = 0.03
_MAX_DISPLAY_SIZE = 1600


def ranks(
    pixels: Any,
    ks: Sequence[int] | None = None,
    *,
    compressed: Compressed | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an image, and its approximations of several ranks, each labelled with its PSNR.

    Parameters
    ----------
    pixels
        An image in any form that ``image.compress`` accepts.
    ks
        The ranks. The default is the rank of ``compressed``, or 64, divided by 16, 4 and 1.
    compressed
        The compressed image, to avoid compressing it again.
    ax
        The axes to draw on, or None for a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that hold the plot.

    Raises
    ------
    ValueError
        If ``compressed`` and ``pixels`` differ in shape, or a rank is out of range.

    Examples
    --------
    >>> import steadysvd as ss
    >>> pixels = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    >>> len(ss.plot.ranks(pixels, [2, 8]).images)
    3
    """
    from steadysvd.image import compress
    from steadysvd.image.raster import Raster, as_raster

    original = as_raster(pixels)
    m, n = original.pixels.shape[:2]
    if compressed is None:
        compressed = compress(original, k=min(m, n, 64) if ks is None else max(ks))
    if compressed.shape != original.pixels.shape:
        raise ValueError(f"compressed has shape {compressed.shape}, unlike pixels")
    if ks is None:
        ks = sorted({max(1, compressed.rank // divisor) for divisor in (16, 4, 1)})

    ax, labels = canvas.get_or_create_axes(ax), ["original"]
    step = math.ceil(max(m, n) / _MAX_DISPLAY_SIZE)
    low, high, peak = compressed.levels
    # Sensors often fill only part of a 16-bit range, and would be drawn nearly black.
    black, white = min(low, 0), (peak if compressed.dtype == np.uint8 else max(high, 1))

    def draw_panel(index: int, panel_pixels: Any) -> None:
        raster, left = Raster(panel_pixels[::step, ::step]), index * (1 + _PANEL_GAP) * n
        rgba = np.ones((*raster.pixels.shape[:2], 4))
        rgba[..., :3] = (raster.colours.astype(float) - black) / (white - black)
        if raster.alpha is not None:
            rgba[..., 3] = raster.alpha / (65535 if compressed.dtype == np.uint16 else peak)
        ax.imshow(rgba.clip(0, 1), extent=(left, left + n, m, 0))

    draw_panel(0, original.pixels)
    for index, k in enumerate(ks, 1):
        approximation = compressed.truncate(k).measure_psnr(original)
        draw_panel(index, approximation.decompress())
        quality = f"{approximation.psnr:.1f} dB, ratio {approximation.ratio:.2g}"
        labels.append(f"rank {approximation.rank}\n{quality}")
    left_edges = np.arange(len(labels)) * (1 + _PANEL_GAP) * n
    ax.set_xticks(left_edges + n / 2, labels)
    ax.set(xlim=(0, left_edges[-1] + n), ylim=(m, 0), yticks=[], frame_on=False)
    ax.tick_params(length=0)
    return ax

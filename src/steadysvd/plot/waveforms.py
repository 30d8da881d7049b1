"""Waveforms on a common scale, zoomed overlays that show polarity, and spectrograms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steadysvd._core.options import validate_real
from steadysvd._utils.arrays import Array
from steadysvd.plot import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: A longer signal is drawn as the minimum and maximum sample in each of this many columns.
_ENVELOPE_COLUMN_COUNT = 2000
_ZOOM_SECONDS = 0.015
_SPECTROGRAM_FRAME_SECONDS, _SPECTROGRAM_COLUMN_COUNT, _SPECTROGRAM_RANGE_DB = 0.032, 500, 70


def waveforms(
    signals: Any,
    sample_rate: float | None = None,
    *,
    zoom: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw waveforms on a common scale: one above the other, or zoomed and overlaid.

    Parameters
    ----------
    signals : mapping or array_like
        A mapping from labels to signals, one signal, or an array ``(samples, channels)``.
    sample_rate : float, optional
        The sample rate in hertz. Without it, time is measured in samples.
    zoom : (float, float), optional
        The start and end of a range of time in which to overlay the signals, with an amplitude
        scale. A range of about 15 ms shows the polarity of speech.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    ValueError
        If a signal is not one channel of finite real samples, or ``zoom`` lies outside it.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from steadysvd import plot
    >>> tone = np.sin(np.arange(8000) / 5)
    >>> signals = {"raw": tone, "flipped": -tone}
    >>> ax = plot.waveforms(signals, 8000, zoom=(0.5, 0.515), ax=Figure().add_subplot())
    >>> len(ax.lines)
    2
    """
    if sample_rate is not None and not 0 < validate_real(sample_rate, "sample_rate") < np.inf:
        raise ValueError(f"sample_rate must be positive, not {sample_rate}")
    labelled, rate = _validate_signals(signals), sample_rate or 1
    if zoom is not None:
        zoom_slice = _validate_zoom(zoom, rate, min(map(len, labelled.values())))
    ax = canvas.get_or_create_axes(ax)
    labels = [canvas.escape_label(label) for label in labelled]
    if zoom is None:
        envelopes = [_compute_envelope(signal) for signal in labelled.values()]
        spacing = 2.1 * max(abs(values).max() for _, values in envelopes) or 1.0
        for row, (indices, values) in enumerate(envelopes):
            ax.plot(indices / rate, values / spacing - row, color=canvas.CANONICAL_COLOR, lw=0.5)
        ax.set_yticks(-np.arange(len(labels)), labels)
        ax.set_ylim(0.5 - len(labels), 0.5)
    else:
        for signal in labelled.values():
            indices, values = _compute_envelope(signal[zoom_slice])
            ax.plot((zoom_slice.start + indices) / rate, values, lw=1.0)
        ax.legend(ax.lines[-len(labels) :], labels, loc="upper right")
        ax.set_ylabel("amplitude")
    ax.set_xlabel("seconds" if sample_rate else "samples")
    ax.margins(x=0)
    return ax


def draw_signal_comparison(
    figure: Figure, signals: Mapping[str, Array], sample_rate: float
) -> None:
    """Draw one row for each signal: its waveform, a zoomed overlay, and its spectrogram.

    The signals have one length. The first is the reference that every overlay shows in grey, and
    its peak selects the zoomed range. Each column has one scale.
    """
    reference_label, reference = next(iter(signals.items()))
    zoom_length = min(max(round(_ZOOM_SECONDS * sample_rate), 2), len(reference))
    start = np.clip(abs(reference).argmax() - zoom_length // 2, 0, len(reference) - zoom_length)
    zoom_slice, duration = slice(start, start + zoom_length), len(reference) / sample_rate
    milliseconds = 1000 / sample_rate * np.arange(zoom_length)
    levels = [_compute_spectrogram_levels(signal, sample_rate) for signal in signals.values()]
    max_level = max(each.max() for each in levels)

    grid = figure.subplots(len(signals), 3, sharex="col", sharey="col", squeeze=False)
    for (label, signal), row, level in zip(signals.items(), grid, levels, strict=True):
        waveform_ax, zoom_ax, spectrogram_ax = row
        color = canvas.DATA_COLOR if signal is reference else canvas.CANONICAL_COLOR
        indices, values = _compute_envelope(signal)
        waveform_ax.plot(indices / sample_rate, values, color=color, lw=0.5)
        waveform_ax.axvline((start + zoom_length / 2) / sample_rate, color=canvas.RAW_COLOR, lw=0.8)
        waveform_ax.set(ylabel=canvas.escape_label(label), xmargin=0)
        zoom_ax.plot(milliseconds, reference[zoom_slice], color=canvas.DATA_COLOR, lw=2, alpha=0.6)
        if signal is not reference:
            zoom_ax.plot(milliseconds, signal[zoom_slice], color=color, lw=1.1)
        zoom_ax.axhline(0, color="black", lw=0.4)
        zoom_ax.set(xmargin=0)
        image = spectrogram_ax.imshow(
            level - max_level,
            extent=(0, duration, 0, sample_rate / 2000),
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=-_SPECTROGRAM_RANGE_DB,
            vmax=0,
        )
        spectrogram_ax.set_ylabel("kHz")

    overlay_title = f"Zoom at the red line; {canvas.escape_label(reference_label)} in grey"
    titles = "Amplitude", overlay_title, "Spectrogram"
    time_labels = "seconds", f"milliseconds after {start / sample_rate:.3f} s", "seconds"
    for column, title, time_label in zip(grid.T, titles, time_labels, strict=True):
        column[0].set_title(title)
        column[-1].set_xlabel(time_label)
    for ax in grid[0, :2]:
        limit = max(map(abs, ax.get_ylim()))
        ax.set_ylim(-limit, limit)
    figure.colorbar(image, ax=grid[:, 2], label="dB relative to the peak", aspect=8 * len(signals))


def _validate_signals(signals: Any) -> dict[object, Array]:
    if not isinstance(signals, Mapping):
        array = np.asarray(signals)
        if array.ndim not in (1, 2) or array.size > len(array) ** 2:
            raise ValueError(f"signals must have the shape (samples, channels), not {array.shape}")
        signals = {"": array} if array.ndim == 1 else dict(enumerate(array.T))
    if not signals:
        raise ValueError("signals is empty")
    labelled = {label: np.asarray(signal) for label, signal in signals.items()}
    for label, signal in labelled.items():
        if signal.ndim != 1 or not len(signal) or signal.dtype.kind not in "fiu":
            raise ValueError(f"signal {label!r} must be one channel of real samples")
        if not np.isfinite([signal.min(), signal.max()]).all():
            raise ValueError(f"signal {label!r} holds NaN or infinity")
    return labelled


def _validate_zoom(zoom: Any, rate: float, sample_count: int) -> slice:
    if np.shape(zoom) != (2,):
        raise ValueError(f"zoom must be (start, end), not {zoom!r}")
    start, end = (validate_real(time, "zoom") * rate for time in zoom)
    if not 0 <= start <= end - 1 < sample_count:
        raise ValueError(f"zoom must be a range within 0 to {sample_count / rate:g}, not {zoom!r}")
    return slice(int(start), int(end) + 1)


def _compute_envelope(signal: Array) -> tuple[Array, Array]:
    """Return the sample indices and values of a line that looks like the whole ``signal``."""
    indices = np.arange(0, len(signal), max(len(signal) // _ENVELOPE_COLUMN_COUNT, 1))
    extremes = np.minimum.reduceat(signal, indices), np.maximum.reduceat(signal, indices)
    return indices.repeat(2), np.stack(extremes, axis=1, dtype=float).ravel()


def _compute_spectrogram_levels(signal: Array, sample_rate: float) -> Array:
    """Return decibels ``(bins, columns)`` of evenly spaced frames, so any length costs the same."""
    frame_length = min(max(round(_SPECTROGRAM_FRAME_SECONDS * sample_rate), 4), len(signal))
    frames = sliding_window_view(signal, frame_length)
    starts = np.linspace(0, len(frames) - 1, _SPECTROGRAM_COLUMN_COUNT).astype(int)
    magnitudes = abs(np.fft.rfft(frames[starts] * np.hanning(frame_length)))
    return 20 * np.log10(np.maximum(magnitudes, np.finfo(float).tiny)).T

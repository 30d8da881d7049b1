"""Waveform plots."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from steadysvd import plot
from steadysvd.plot.waveforms import draw_signal_comparison

TONE = np.sin(2 * np.pi * 1000 / 8000 * np.arange(8000)) * np.hanning(8000)


def test_envelopes_preserve_peaks_levels_and_labels():
    click = np.zeros(100_000)
    click[54_321] = 1
    ax = plot.waveforms({"$a$": click, "half": -click / 2}, 1000, ax=Figure().add_subplot())
    loud, half = ax.lines
    assert np.ptp(loud.get_ydata()) == pytest.approx(2 * np.ptp(half.get_ydata()))
    assert loud.get_xdata()[loud.get_ydata().argmax()] == pytest.approx(54.3, abs=0.05)
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$a\$", "half"]


def test_zoom_overlays_the_samples():
    signals = {"raw": TONE, "flipped": -TONE}
    ax = plot.waveforms(signals, 8000, zoom=(0.5, 0.51), ax=Figure().add_subplot())
    for line, signal in zip(ax.lines, signals.values(), strict=True):
        times, values = line.get_data()
        assert (times[0], times[-1]) == pytest.approx((0.5, 0.51))
        assert_allclose(values, signal[np.rint(8000 * times).astype(int)])
    assert [text.get_text() for text in ax.get_legend().texts] == list(signals)


def test_comparison_shows_polarity_and_spectrogram_levels():
    figure = Figure()
    draw_signal_comparison(figure, {"reference": TONE, "flipped": -TONE / 10}, 8000)
    _, zoom_ax, spectrogram_ax = figure.axes[3:6]
    reference, flipped = (line.get_ydata() for line in zoom_ax.lines[:2])
    assert abs(reference).max() > 0.99
    assert_allclose(flipped, -reference / 10)
    levels = spectrogram_ax.images[0].get_array()
    assert levels.max() == pytest.approx(-20)
    assert levels.max(axis=1).argmax() / (len(levels) - 1) * 4000 == 1000


@pytest.mark.parametrize(
    ("signals", "zoom", "message"),
    [
        (np.ones((3, 8000)), None, r"\(samples, channels\)"),
        ({}, None, "signals is empty"),
        ({"a": [1, np.nan]}, None, "NaN or infinity"),
        (TONE, (0.9, 1.5), "within 0 to 1"),
        (TONE, (0.5, 0.5), "within 0 to 1"),
        (TONE, 0.5, r"\(start, end\)"),
    ],
)
def test_invalid_argument_is_named(signals, zoom, message):
    with pytest.raises(ValueError, match=message):
        plot.waveforms(signals, 8000, zoom=zoom, ax=Figure().add_subplot())

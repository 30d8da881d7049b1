"""Faults of real recordings, added to a mixture in which the talker starts after one second.

Each function takes ``(x, sample_rate, level, rng)``, where ``level`` is the talker's RMS, and
returns a :class:`FaultyRecording`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.signal import butter, sosfilt


class FaultyRecording(NamedTuple):
    samples: np.ndarray
    #: Samples that were inserted, and are removed from the output before it is scored.
    inserted: slice = slice(0, 0)
    #: The channels of the original that are intact: the fair array to compare with.
    intact_channels: slice = slice(None)


def _create_lowpass_noise(shape, sample_rate, cutoff, rng):
    warmup_count = round(10 * sample_rate / cutoff)
    white = rng.standard_normal((shape[0] + warmup_count, shape[1]))
    noise = sosfilt(butter(8, cutoff, fs=sample_rate, output="sos"), white, axis=0)[warmup_count:]
    return noise / noise.std()


def add_hum(x, sample_rate, level, rng, harmonics=(1,)):
    """Add 50 or 60 Hz mains, 20 dB above the talker, with these amplitudes of its harmonics."""
    frequency = rng.choice([50, 60]) + rng.uniform(-0.03, 0.03)
    phase = 2 * np.pi * frequency / sample_rate * np.arange(len(x))
    hum = sum(gain * np.sin(k * phase + rng.uniform(0, 7)) for k, gain in enumerate(harmonics, 1))
    gains = np.r_[1, rng.uniform(0.5, 1.5, x.shape[1] - 1)]
    return FaultyRecording(x + 10 * level * np.outer(hum / hum.std(), gains))


def add_rumble(x, sample_rate, level, rng):
    """Add noise below 50 Hz, independent in each channel and 10 dB above the talker."""
    return FaultyRecording(
        x + 10**0.5 * level * _create_lowpass_noise(x.shape, sample_rate, 50, rng)
    )


def add_drift(x, sample_rate, level, rng):
    """Add a slowly varying offset to each channel, 20 dB above the talker."""
    cycles = np.outer(np.arange(len(x)) / sample_rate, rng.uniform(0.1, 1, x.shape[1]))
    drift = np.sin(2 * np.pi * (cycles + rng.random(x.shape[1])))
    return FaultyRecording(x + 10 * level * drift / drift.std())


def _insert_samples(x, index, samples):
    return FaultyRecording(np.insert(x, index, samples, axis=0), slice(index, index + len(samples)))


def prepend_dither(x, sample_rate, level, rng):
    """Prepend one second of 16-bit dither, as from a muted input."""
    return _insert_samples(x, 0, rng.integers(-1, 2, (sample_rate, x.shape[1])) / 32768)


def insert_stuck_samples(x, sample_rate, level, rng):
    """Hold every channel at its last value for one second, in mid-sentence."""
    index = 2 * sample_rate
    return _insert_samples(x, index, np.tile(x[index - 1], (sample_rate, 1)))


def interrupt_last_channel(x, sample_rate, level, rng):
    """Mute the last channel for 0.75 s, in mid-sentence."""
    samples = x.copy()
    samples[2 * sample_rate : 11 * sample_rate // 4, -1] = 0
    return FaultyRecording(samples, intact_channels=slice(-1))


def add_hiss_to_last_channel(x, sample_rate, level, rng):
    """Add white noise, 10 dB above the talker, to the last channel."""
    samples = x.copy()
    samples[:, -1] += 10**0.5 * level * rng.standard_normal(len(x))
    return FaultyRecording(samples, intact_channels=slice(-1))


def disconnect_last_channel(x, sample_rate, level, rng):
    """Replace the last channel by 16-bit dither on an offset."""
    samples = x.copy()
    samples[:, -1] = 0.01 + rng.integers(-1, 2, len(x)) / 32768
    return FaultyRecording(samples, intact_channels=slice(-1))


FAULTS = {
    "hum": add_hum,
    "hum with harmonics": partial(add_hum, harmonics=(1, 0.1, 0.1)),
    "rumble": add_rumble,
    "drift": add_drift,
    "muted start": prepend_dither,
    "stuck second": insert_stuck_samples,
    "channel dropout": interrupt_last_channel,
    "hissing channel": add_hiss_to_last_channel,
    "dead channel": disconnect_last_channel,
}

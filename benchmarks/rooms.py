"""Seeded random rooms with a microphone array, a talker and noise (pyroomacoustics)."""

from typing import NamedTuple

import numpy as np
import pyroomacoustics as pra
from scipy.signal import fftconvolve, lfilter

SAMPLE_RATE = 16_000
SCENE_KINDS = ("point noise", "second talker", "diffuse noise", "moving talker")
#: A scene is one second without the talker, then three with.
SAMPLE_COUNT = 4 * SAMPLE_RATE
_WAYPOINT_COUNT = 8
_MAX_REFLECTION_ORDER = 40


class Scene(NamedTuple):
    #: ``(samples, microphones)``
    mixture: np.ndarray
    #: The talker alone at microphone 0, with reverberation.
    target: np.ndarray
    snr_db: float
    design_rt60: float


def get_scene_kind(seed):
    return SCENE_KINDS[seed % len(SCENE_KINDS)]


def _draw_array_geometry(rng):
    """Return the positions, relative to the array's centre, of a line, a ring or a scatter."""
    mic_count, layout = rng.choice([2, 3, 4, 4, 6, 6, 8]), rng.choice(["line", "ring", "scatter"])
    indices = np.arange(mic_count)
    if layout == "line":
        points = (indices - indices.mean()) * rng.uniform(0.03, 0.08) + 0j
    elif layout == "ring":
        points = rng.uniform(0.03, 0.1) * np.exp(2j * np.pi * indices / mic_count)
    else:
        points = rng.uniform(-0.25, 0.25, (mic_count, 2)) @ [1, 1j]
    return np.column_stack([points.real, points.imag, np.zeros(mic_count)])


def _propagate_signal(signal, source_position, mic_positions, room_size, rt60):
    """Return ``signal``, emitted at ``source_position``, at each microphone."""
    absorption, order = pra.inverse_sabine(rt60, room_size)
    room = pra.ShoeBox(
        room_size,
        SAMPLE_RATE,
        materials=pra.Material(absorption),
        max_order=min(order, _MAX_REFLECTION_ORDER),
    )
    room.add_source(source_position).add_microphone_array(mic_positions.T).compute_rir()
    return np.column_stack([fftconvolve(signal, rir[0])[: len(signal)] for rir in room.rir])


def simulate_scene(seed, utterances, noise_recording):
    """Simulate the scene of kind ``get_scene_kind(seed)``.

    ``utterances`` are at least three mono recordings of speech. Half of the noise sources play
    ``noise_recording``, and half play stationary low-pass noise, like a fan.
    """
    rng, kind = np.random.default_rng(seed), get_scene_kind(seed)
    room_size = rng.uniform([4.5, 4.5, 2.6], [8, 7, 3.2])
    rt60, snr_db = np.exp(rng.uniform(np.log(0.16), np.log(1.1))), rng.uniform(-5, 30)
    centre = np.r_[room_size[:2] / 2 + rng.uniform(-0.3, 0.3, 2), 1.1]
    mic_positions = centre + _draw_array_geometry(rng)
    talker_azimuth, talker_distance = rng.uniform(0, 2 * np.pi), rng.uniform(0.8, 1.6)
    is_stationary = rng.random() < 0.5

    def propagate(signal, relative_azimuth, distance):
        azimuth = talker_azimuth + relative_azimuth
        position = centre + np.array([distance * np.cos(azimuth), distance * np.sin(azimuth), 0.4])
        return _propagate_signal(signal, position, mic_positions, room_size, rt60)

    def draw_noise(recording, stationary):
        # It starts a second early, so that its reverberation has built up when the scene begins.
        length = SAMPLE_COUNT + SAMPLE_RATE
        if stationary:
            return lfilter([1], [1, -0.95], rng.standard_normal(length))
        return np.resize(np.roll(recording, rng.integers(len(recording))), length)

    utterance, *other_utterances = (utterances[i] for i in rng.permutation(len(utterances)))
    speech = np.r_[np.zeros(SAMPLE_RATE), utterance, np.zeros(SAMPLE_COUNT)][:SAMPLE_COUNT]
    if kind == "moving talker":  # one radian round the array, cross-faded between waypoints
        path = np.linspace(-(_WAYPOINT_COUNT - 1) / 3, _WAYPOINT_COUNT - 1, SAMPLE_COUNT)
        target = sum(
            propagate(speech * np.clip(1 - abs(path - i), 0, 1), fraction, talker_distance)
            for i, fraction in enumerate(np.linspace(0, 1, _WAYPOINT_COUNT))
        )
    else:
        target = propagate(speech, 0, talker_distance)

    azimuths = np.linspace(0.5, 6, 6) if kind == "diffuse noise" else [rng.uniform(1.8, 4.5)]
    if kind == "second talker":
        noise_recording, is_stationary = np.concatenate(other_utterances), False
    noise = sum(propagate(draw_noise(noise_recording, is_stationary), a, 1.8) for a in azimuths)
    noise = noise[SAMPLE_RATE:]

    # Sensor noise is 15 to 30 dB below the room's noise, and at most 45 dB below the talker.
    sensor_db = min(rng.uniform(15, 30), 45 - snr_db)
    sensor_noise = rng.standard_normal(noise.shape) * 10 ** (-sensor_db / 20)
    noise = noise / noise[SAMPLE_RATE:, 0].std() + sensor_noise
    target *= 0.05 / target[SAMPLE_RATE:, 0].std()
    noise *= 0.05 / noise[SAMPLE_RATE:, 0].std() * 10 ** (-snr_db / 20)
    return Scene(target + noise, target[:, 0], snr_db, rt60)

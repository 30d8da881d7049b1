"""Synthesise a small scene, beamform it, and show the effect of a steering vector's signs.

    python examples/beamform_scene.py [DIRECTORY]

With a directory, mixture.wav and target.wav are saved there for ``steadysvd beamform``.
"""

import sys
from pathlib import Path

import numpy as np

import steadysvd as ss

SPEED_OF_SOUND, ARRAY_RADIUS = 343.0, 0.05
#: The direct path and three reflections: relative azimuth in radians, delay in seconds, gain.
PATHS = [(0, 1e-3, 1), (1.1, 4e-3, 0.4), (2.9, 7e-3, 0.3), (4.4, 0.011, 0.2)]


def synthesize_voice(rng, sample_rate, seconds):
    """Return one second of silence, then syllables of a harmonic tone with a varying pitch."""
    time = np.arange(round(seconds * sample_rate)) / sample_rate
    pitch = 150 + 35 * np.sin(2 * np.pi * 0.9 * time) + 15 * np.sin(2 * np.pi * 3.1 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / sample_rate
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 19))
    envelope = np.clip(np.sin(2 * np.pi * 2 * time) + 0.5, 0, 1) * (time >= 1)
    return (tone + 0.2 * rng.standard_normal(len(time))) * envelope


def propagate_signal(signal, sample_rate, mic_count, azimuth):
    """Return ``signal``, arriving from ``azimuth`` radians, at each microphone of a ring."""
    frequencies = np.fft.rfftfreq(2 * len(signal), 1 / sample_rate)[:, None]
    mic_azimuths = 2 * np.pi * np.arange(mic_count) / mic_count
    response = 0
    for offset, delay, gain in PATHS:
        delays = delay - ARRAY_RADIUS * np.cos(mic_azimuths - azimuth - offset) / SPEED_OF_SOUND
        response += gain * np.exp(-2j * np.pi * frequencies * delays)
    spectrum = np.fft.rfft(signal, 2 * len(signal))[:, None] * response
    return np.fft.irfft(spectrum, axis=0)[: len(signal)]


def scene(rate=16_000, seconds=4.0, mics=4, walk=0.0, seed=0):
    """Return a mixture (samples, mics) at an SNR of 0 dB, and its talker at each microphone.

    The talker moves ``walk`` radians round the array.
    """
    rng = np.random.default_rng(seed)
    speech = synthesize_voice(rng, rate, seconds)
    waypoint_count = 9 if walk else 1
    path = np.linspace(0, waypoint_count - 1, len(speech))
    talker = sum(
        propagate_signal(
            speech * np.clip(1 - abs(path - index), 0, 1), rate, mics, walk * index / waypoint_count
        )
        for index in range(waypoint_count)
    )
    talker *= 0.05 / talker[rate:].std()
    fan_source = np.convolve(rng.standard_normal(len(speech)), [1, 0.9], "same")
    fan = propagate_signal(fan_source, rate, mics, azimuth=4)
    sensor_noise = 0.003 * rng.standard_normal(talker.shape)
    return talker + 0.05 * fan / fan.std() + sensor_noise, talker


def main(output_directory=None, rate=16_000):
    mixture, talker = scene(rate)
    target = talker[:, 0]
    output = ss.audio.beamform(mixture, rate, noise=(0, 1))
    for name, signal in [("unprocessed", mixture[:, 0]), ("beamformed", output)]:
        print(f"{name:12}{ss.audio.si_sdr(signal[rate:], target[rate:]):7.1f} dB")
    print("\nsteered by the principal singular vector, with its signs:")
    for name, variant in ss.audio.sign_study(mixture, rate, noise=(0, 1), target=target).items():
        print(f"{name:12}{variant.si_sdr:7.1f} dB")
    if output_directory:
        import soundfile

        Path(output_directory).mkdir(exist_ok=True)
        soundfile.write(Path(output_directory, "mixture.wav"), mixture, rate)
        soundfile.write(Path(output_directory, "target.wav"), target, rate)


if __name__ == "__main__":
    main(*sys.argv[1:2])

"""A synthetic scene whose clean talker is known, shared by the audio tests."""

from functools import cache

import pytest

from examples import beamform_scene
from steadysvd import audio

SAMPLE_RATE = 8000
parametrize_online = pytest.mark.parametrize("online", [False, True])
parametrize_noise = pytest.mark.parametrize("noise", [(0, 1), None])


@cache
def get_scene(sample_rate=SAMPLE_RATE, seconds=3.0, **options):
    """Return a read-only mixture at 0 dB, and its talker, who starts after one second."""
    x, talker = beamform_scene.scene(sample_rate, seconds, **options)
    x.flags.writeable = False
    return x, talker


def compute_score(signal, target, sample_rate=SAMPLE_RATE):
    return audio.si_sdr(signal[sample_rate:], target[sample_rate:])


def score_beamformer(x, target, sample_rate=SAMPLE_RATE, **options):
    return compute_score(audio.beamform(x, sample_rate, **options), target, sample_rate)


def compute_oracle_mask(mixture, target, frame, hop):
    speech, noise = (abs(audio.stft(y, frame, hop)) ** 2 for y in (target, mixture - target))
    return speech / (speech + noise + 1e-30)

"""Beamforming: extraction of one talker from a recording by several microphones."""

from steadysvd.audio.beamformer import beamform
from steadysvd.audio.framing import istft, stft
from steadysvd.audio.online import OnlineBeamformer
from steadysvd.audio.quality import si_sdr
from steadysvd.audio.steps import (
    apply_weights,
    covariance,
    mvdr_weights,
    positive_part,
    steering_vector,
    weights,
)
from steadysvd.audio.study import sign_study

__all__ = [
    "OnlineBeamformer",
    "apply_weights",
    "beamform",
    "covariance",
    "istft",
    "mvdr_weights",
    "positive_part",
    "si_sdr",
    "sign_study",
    "steering_vector",
    "stft",
    "weights",
]
